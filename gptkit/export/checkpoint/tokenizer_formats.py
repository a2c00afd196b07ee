"""The formats from before `tokenizer.json`, each read into a tokenizer."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers

from gptkit.base.errors import GptkitError
from gptkit.base.extras import missing_extra
from gptkit.bundle.tokenizer_settings import END
from gptkit.export.checkpoint.pickle_file import read_pickle
from gptkit.export.checkpoint.source import Source

BERT_ROLES = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}
_QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)",
    r"[^\r\n\p{L}\p{N}]?\p{L}+",  # letters, with the space or mark before them
    r"\p{N}",  # each digit alone
    r" ?[^\s\p{L}\p{N}]+[\r\n]*",
    r"\s*[\r\n]+",
    r"\s+(?!\S)",
    r"\s+",
)


def from_merges(source: Source, words: str, rules: str) -> tokenizers.Tokenizer:
    """GPT-2's own two files."""
    source.path(words)
    vocabulary = source.json(words)
    lines = source.text(rules).split("\n")
    pairs = [line.split() for line in lines if line.strip() and not line.startswith("#version")]
    merges = [(pair[0], pair[1]) for pair in pairs if len(pair) == 2]
    # A shorter list of merges is still a tokenizer, but of other ids.
    unmade = vocabulary.keys() - {left + right for left, right in merges}
    if len(merges) < len(pairs) or any(_is_pair(token, vocabulary) for token in unmade):
        raise GptkitError(
            f"{source.path(rules)} is cut off, or does not belong with {words}. "
            "Copy both again, or save the tokenizer as tokenizer.json."
        )
    tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    if END in vocabulary:
        tokenizer.add_special_tokens([END])
    return tokenizer


def split_as_qwen(tokenizer: tokenizers.Tokenizer) -> None:
    """Qwen keeps its vocabulary in GPT-2's two files, but finds its words by other rules."""
    words = pre_tokenizers.Split(tokenizers.Regex("|".join(_QWEN_WORDS)), "isolated")
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])


def _is_pair(token: str, vocabulary: dict[str, Any]) -> bool:
    """Whether `token` looks like the result of a merge, not like <pad> or [CLS]."""
    halves = ((token[:cut], token[cut:]) for cut in range(1, len(token)))
    return token[:1] not in "<[" and any(a in vocabulary and b in vocabulary for a, b in halves)


def from_characters(path: Path) -> tokenizers.Tokenizer:
    """nanoGPT's `meta.pkl`, in which `stoi` gives each character its id."""
    contents = read_pickle(path)
    ids = contents.get("stoi") if isinstance(contents, dict) else None
    if not isinstance(ids, dict) or not all(isinstance(key, str) and len(key) == 1 for key in ids):
        raise GptkitError(
            f"{path} has no `stoi` that maps single characters to ids. "
            "Name the model's tokenizer with --tokenizer."
        )
    tokenizer = tokenizers.Tokenizer(models.BPE(ids, []))
    tokenizer.decoder = decoders.Fuse()
    return tokenizer


def from_word_pieces(text: str, unknown: str, settings: dict[str, Any]) -> tokenizers.Tokenizer:
    """BERT's `vocab.txt`, a token a line, as Chinese GPT-2s have it."""
    lines = text.removesuffix("\n").split("\n")  # `splitlines` would cut at tokens such as U+2028
    ids = {token: number for number, token in enumerate(lines)}
    if unknown not in ids:
        raise ValueError(f"a WordPiece vocabulary has a line {unknown}, and this has none")
    tokenizer = tokenizers.Tokenizer(models.WordPiece(ids, unk_token=unknown))
    tokenizer.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        strip_accents=settings.get("strip_accents"),
        lowercase=settings.get("do_lower_case", True),
    )
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


def from_transformers(path: Path, kind: str) -> tuple[tokenizers.Tokenizer, dict[str, Any]]:
    """A SentencePiece model, or a vocabulary of the class `kind`, and its special tokens."""
    if not all(map(find_spec, ("transformers", "sentencepiece"))):
        raise missing_extra("torch", f"Converting the tokenizer in {path}")
    import transformers

    options = {"trust_remote_code": False, "local_files_only": True}
    if kind:  # without one, it would take the model's usual class, and make an empty tokenizer
        loaded = transformers.AutoTokenizer.from_pretrained(path.parent, **options)
    else:
        loaded = transformers.TokenizersBackend.from_pretrained(path.parent, vocab_file=str(path))
    tokenizer = tokenizers.Tokenizer.from_str(loaded.backend_tokenizer.to_str())
    return tokenizer, dict(loaded.special_tokens_map)
