"""Settle a model's start and end tokens. A fine-tune often keeps those of another tokenizer."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import tokenizers

from gptkit.architecture.config import Config
from gptkit.base.progress import log
from gptkit.bundle.tokenizer_settings import END
from gptkit.export.checkpoint.vocabulary import Vocabulary


def with_end_tokens(config: Config, settings: Mapping[str, Any], vocabulary: Vocabulary) -> Config:
    """`config`, read from `settings`, with the tokenizer's tokens in place of stale ones."""
    tokenizer = tokenizers.Tokenizer.from_str(vocabulary.definition)
    special = {n for n, token in tokenizer.get_added_tokens_decoder().items() if token.special}

    def settle(role: str, what: str, most: int | None) -> list[int]:
        default = config.family.settings[f"{role}_id"][1]
        saved = settings.get(f"{role}_id", default)
        named = [n for n in (saved if isinstance(saved, list) else [saved]) if type(n) is int]
        usable = [n for n in named if 0 <= n < config.vocab_size]
        text = vocabulary.settings.get(role)
        own = tokenizer.token_to_id(text) if text else None
        own = own if own is not None and own < config.vocab_size else None
        if not named or own in usable:
            return usable[:most]

        def is_stale(token: int) -> bool:
            found = tokenizer.id_to_token(token)
            if found == END:  # the base model's, which is right until the tokenizer has another
                return own is not None
            return found is None or (token == default and token not in special)

        ids = [token for token in usable if not is_stale(token)]
        if own is not None and special.issuperset(ids):  # any other token was chosen on purpose
            ids.append(own)
        ids = ids[:most]
        if ids != usable[:most] and f"{role}_id" in settings:
            now = ", ".join(f"{tokenizer.id_to_token(n)!r} (id {n})" for n in ids) or "none"
            log.warning(
                "The configuration's %s token, id %s, is not the tokenizer's. Using %s.",
                *(what, ", ".join(map(str, named)), now),
            )
        return ids

    starts, ends = settle("bos_token", "start", 1), settle("eos_token", "end", None)
    return replace(config, bos_token_id=next(iter(starts), None), eos_token_ids=tuple(ends))
