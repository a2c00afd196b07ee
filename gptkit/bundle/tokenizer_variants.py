"""Changed copies of a tokenizer, each as the text of a `tokenizer.json`."""

import json
from typing import Any

from tokenizers import Tokenizer

_STEPS = "normalizer", "pre_tokenizer"
# By the type of a step, the settings with which it leaves the start of a text alone.
_NO_FIRST_SPACE: dict[str, dict[str, Any]] = {
    "Prepend": {"prepend": ""},
    "Strip": {"strip_left": False},
    "Metaspace": {"prepend_scheme": "never"},
    "ByteLevel": {"add_prefix_space": False},
}


def puts_space_first(tokenizer: Tokenizer) -> bool:
    """Whether the first word of a text is read otherwise than it would be further on."""
    steps = (getattr(tokenizer, name) for name in _STEPS)
    saved = [json.loads(step.__getstate__()) for step in steps if step is not None]
    return bool(_without_first_space(saved) != saved)


def without_first_space(tokenizer: Tokenizer) -> str:
    """A tokenizer for text that follows other text."""
    saved = json.loads(tokenizer.to_str())
    return json.dumps(saved | {name: _without_first_space(saved[name]) for name in _STEPS})


def renamed(tokenizer: Tokenizer, names: dict[str, str]) -> str:
    """A tokenizer in which some added tokens have new `names`, and their old ids."""
    saved = json.loads(tokenizer.to_str())
    for token in saved["added_tokens"]:
        if name := names.get(token["content"]):
            token |= {"content": name, "normalized": False, "single_word": False}
    model = saved["model"]
    if isinstance(model["vocab"], dict):
        model["vocab"] = {names.get(piece, piece): n for piece, n in model["vocab"].items()}
    else:
        model["vocab"] = [[names.get(piece, piece), score] for piece, score in model["vocab"]]
    if model.get("unk_token") in names:
        model["unk_token"] = names[model["unk_token"]]
    if "merges" in model:
        model["merges"] = [m for m in model["merges"] if names.keys().isdisjoint([*m, "".join(m)])]
    return json.dumps(saved)


def _without_first_space(saved: Any) -> Any:
    if isinstance(saved, list):
        return list(map(_without_first_space, saved))
    if isinstance(saved, dict):
        step = {key: _without_first_space(value) for key, value in saved.items()}
        return step | _NO_FIRST_SPACE.get(step.get("type", ""), {})
    return saved
