"""What transformers' tokenizer classes do otherwise than a `tokenizer.json` says.

An export writes it into the file. Earlier exports did not, and did not keep the class's name, so
there the class is told by the file's layout.
"""

from collections.abc import Mapping
from typing import Any

from tokenizers import Tokenizer, decoders, normalizers, pre_tokenizers, processors

_SPACE = "▁"
_LLAMAS = "LlamaTokenizer", "CodeLlamaTokenizer"
_LLAMA_2 = normalizers.Prepend(_SPACE), normalizers.Replace(" ", _SPACE)


def apply_class(tokenizer: Tokenizer, name: str, settings: Mapping[str, Any]) -> None:
    """Make `tokenizer` what the class `name` makes of it, in a layout that `infer_class` leaves."""
    if name in _LLAMAS and _SPACE in _saved(tokenizer.normalizer) + _saved(tokenizer.pre_tokenizer):
        _as_llama(tokenizer, settings)
    elif _has_llamas_layout(tokenizer):
        tokenizer.normalizer = normalizers.Sequence(list(_LLAMA_2[::-1]))  # to the same effect
    elif _has_berts_layout(tokenizer):
        template = "[CLS] $A [SEP]" if name == "BertTokenizer" else "$A"
        set_template(tokenizer, template)


def infer_class(tokenizer: Tokenizer) -> None:
    """Complete the tokenizer of an earlier export, with its class's default settings."""
    if _has_llamas_layout(tokenizer):
        apply_class(tokenizer, "LlamaTokenizer", {})
    elif _has_berts_layout(tokenizer):
        apply_class(tokenizer, "BertTokenizer", {})


def set_template(tokenizer: Tokenizer, template: str) -> None:
    """Put tokens around each text, which `template` calls `$A`."""
    tokens = [(name, tokenizer.token_to_id(name)) for name in template.split() if name != "$A"]
    tokenizer.post_processor = processors.TemplateProcessing(template, "$A $B:1", tokens)


def _as_llama(tokenizer: Tokenizer, settings: Mapping[str, Any]) -> None:
    """A space goes before the text and, only under `legacy`, after each special token too."""
    spaced = settings.get("add_prefix_space") is not False
    scheme = ("always" if settings.get("legacy") else "first") if spaced else "never"
    tokenizer.normalizer = None
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(_SPACE, scheme, split=False)
    steps = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps + [decoders.Strip(" ", left=1)] * spaced)


def _has_llamas_layout(tokenizer: Tokenizer) -> bool:
    published = normalizers.Sequence(list(_LLAMA_2))
    return tokenizer.pre_tokenizer is None and _saved(tokenizer.normalizer) == _saved(published)


def _has_berts_layout(tokenizer: Tokenizer) -> bool:
    """As read from a `vocab.txt`, which does not say what goes around a text."""
    return (
        isinstance(tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
        and tokenizer.post_processor is None
        and None not in map(tokenizer.token_to_id, ("[CLS]", "[SEP]"))
    )


def _saved(step: Any) -> str:
    return "" if step is None else str(step.__getstate__().decode())
