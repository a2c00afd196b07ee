"""Every way in which a tokenizer is saved, turned into one `tokenizer.json`."""

from typing import Any, NamedTuple

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from gptkit.architecture.families import FAMILIES
from gptkit.base.checks import check_int
from gptkit.base.errors import GptkitError
from gptkit.base.progress import log
from gptkit.bundle.layout import MANIFEST
from gptkit.bundle.tokenizer_classes import apply_class, infer_class, set_template
from gptkit.bundle.tokenizer_settings import END, ROLES, special_tokens
from gptkit.export.checkpoint import tokenizer_formats as formats
from gptkit.export.checkpoint.chat_template import read_chat_templates
from gptkit.export.checkpoint.source import Source

_WHOLE = "tokenizer.json"
_SETTINGS = "tokenizer_config.json"
_SPECIAL = "special_tokens_map.json"
_ADDED = "added_tokens.json"
CHARACTERS = "meta.pkl"
_PAIRS = (("vocab.json", "merges.txt"), ("encoder.json", "vocab.bpe"))
_LAYOUTS = (
    *(_WHOLE, *_PAIRS[0], *_PAIRS[1], "vocab.txt", "spiece.model", "tokenizer.model", CHARACTERS),
    *(f"*[._-]{_WHOLE}", "*-vocab.json"),  # as aitextgen and `tokenizers` name their own
    "sentencepiece*.model",
)
# The start and end tokens of a tokenizer that does not say, the likelier last.
_USUAL = ({"bos_token": "<s>", "eos_token": "</s>"}, dict.fromkeys(ROLES[:2], END))
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_MOST_PADDING = 1024
_NAME_ONE = (
    "Name the one that it was trained with, which is often its base model's: for a fine-tune of "
    "GPT-2, `gptkit export MODEL --tokenizer gpt2`."
)


class Vocabulary(NamedTuple):
    """The contents of `tokenizer.json`, and its special tokens by role and chat template."""

    definition: str
    settings: dict[str, Any]


def has_vocabulary(source: Source) -> bool:
    """Whether `source` holds a tokenizer, or a part of one."""
    return bool(_find(source))


def read_vocabulary(source: Source, rows: int, file: str | None = None) -> Vocabulary:
    """The tokenizer in `source`, for an embedding of `rows` rows. `file` picks one of several."""
    files = [file] if file else _find(source)
    if len(files) > 1:
        raise GptkitError(
            f"{source.label} has several tokenizers: {', '.join(files)}. Name one with --tokenizer."
        )
    if not files:
        raise source.missing(
            f"tokenizer ({_WHOLE}, or vocab.json and merges.txt)",
            _NAME_ONE,
        )
    settings = source.json(_SETTINGS)
    if "added_tokens_decoder" not in settings:  # which replaced this file
        settings |= source.json(_SPECIAL)
    try:
        tokenizer, settings = _read(source, files[0], settings)
    except (GptkitError, OSError):
        raise
    except Exception as error:  # the library's errors have no type of their own
        raise GptkitError(
            f"The tokenizer in {source.label} ({files[0]} and its settings) cannot be read: "
            f"{error}. Save it again, or name another with --tokenizer."
        ) from None
    _check_size(tokenizer, rows, source)
    # A training script's settings are saved with its tokenizer.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    if isinstance(tokenizer.model, models.BPE):
        tokenizer.model.dropout = None
    usual = (item for roles in _USUAL for item in roles.items())
    roles = {role: text for role, text in usual if tokenizer.token_to_id(text) is not None}
    roles |= special_tokens(settings)
    return Vocabulary(tokenizer.to_str(), roles | read_chat_templates(source, settings))


def _find(source: Source) -> list[str]:
    """The files of the most complete layout that `source` has."""
    found = (source.matching(layout) if "*" in layout else [layout] for layout in _LAYOUTS)
    return next(filter(None, (list(filter(source.has, files)) for files in found)), [])


def _read(source: Source, file: str, settings: dict[str, Any]) -> tuple[Tokenizer, dict[str, Any]]:
    """The tokenizer in `file`, and `settings` with the roles that its format implies."""
    if file.endswith(".pkl"):
        return formats.from_characters(source.path(file)), {}
    kind = _class_name(source, settings)
    # These classes read no older format. They are left over from a base model.
    kind = "" if kind in ("GPT2Tokenizer", "GPTNeoXTokenizer", "PreTrainedTokenizer") else kind
    if pair := next((pair for pair in _PAIRS if file.endswith(pair)), None):
        prefix = file.removesuffix(pair[0]).removesuffix(pair[1])
        tokenizer = formats.from_merges(source, *(prefix + name for name in pair))
        if kind == "Qwen2Tokenizer":
            formats.split_as_qwen(tokenizer)
    elif file.endswith(".txt") and kind in ("", "BertTokenizer"):
        kind, settings = "BertTokenizer", formats.BERT_ROLES | settings
        unknown = special_tokens(settings)["unk_token"]
        tokenizer = formats.from_word_pieces(source.text(file), unknown, settings)
    elif file.endswith((".txt", ".model")):
        for companion in filter(source.has, (_ADDED, _SPECIAL)):
            source.path(companion)
        tokenizer, roles = formats.from_transformers(source.path(file), kind)
        apply_class(tokenizer, "", settings)  # transformers has applied its own
        return tokenizer, roles | settings
    else:
        source.json(file)  # for its account of what is wrong
        tokenizer = Tokenizer.from_str(source.text(file))
    _apply_settings(tokenizer, settings, source)
    if pair and settings.get("add_bos_token"):  # beside a tokenizer.json, transformers ignores it
        set_template(tokenizer, f"{special_tokens(settings).get('bos_token', END)} $A")
    if source.has(MANIFEST):
        infer_class(tokenizer)
    apply_class(tokenizer, kind, settings)
    return tokenizer, settings


def _class_name(source: Source, settings: dict[str, Any]) -> str:
    """That of the class which transformers would read the tokenizer with, if any says."""
    if not (name := settings.get("tokenizer_class")):
        model = source.json("config.json")
        family = FAMILIES.get(str(model.get("model_type")))
        name = model.get("tokenizer_class") or (family.tokenizer_class if family else "")
    return str(name).removesuffix("Fast")


def _apply_settings(tokenizer: Tokenizer, settings: dict[str, Any], source: Source) -> None:
    """Add what transformers keeps in the files beside the vocabulary."""
    if "add_prefix_space" in settings and isinstance(
        tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel
    ):
        tokenizer.pre_tokenizer.add_prefix_space = bool(settings["add_prefix_space"])
    added = {
        check_int(f"The id of {token!r} in {source.path(_ADDED)}", number, 0): token
        for token, number in source.json(_ADDED).items()
    }
    added |= {int(n): token for n, token in settings.get("added_tokens_decoder", {}).items()}
    known = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    for number, token in sorted((number, _token(saved)) for number, saved in added.items()):
        if token.content not in known:
            tokenizer.add_tokens([token])
            known.add(token.content)
        if tokenizer.token_to_id(token.content) != number:
            raise ValueError(f"the added token {token.content!r} cannot have the id {number}")
    special = [settings[role] for role in ROLES if settings.get(role)]
    for key in ("additional_special_tokens", "extra_special_tokens"):
        more = settings.get(key) or []
        special += more.values() if isinstance(more, dict) else more
    tokenizer.add_special_tokens([t for t in map(_token, special) if t.content not in known])


def _token(saved: str | dict[str, Any]) -> AddedToken:
    if isinstance(saved, str):
        return AddedToken(saved)
    return AddedToken(saved["content"], **{key: saved[key] for key in _TOKEN_FLAGS if key in saved})


def _check_size(tokenizer: Tokenizer, rows: int, source: Source) -> None:
    size = tokenizer.get_vocab_size()
    if size <= len(tokenizer.get_added_tokens_decoder()) and not isinstance(
        tokenizer.decoder, decoders.Fuse | None
    ):
        # transformers 5 makes, and will save, such a one for a folder that had none.
        raise GptkitError(f"The tokenizer in {source.label} is empty. {_NAME_ONE}")
    if not size <= rows <= size + _MOST_PADDING:
        log.warning(
            "The tokenizer has %s tokens, but the model has rows for %s. "
            "Check that it is the one that the model was trained with.",
            f"{size:,}",
            f"{rows:,}",
        )
