"""Small tokenizers of every kind, and random text for them."""

import json
import random
from collections import Counter
from functools import cache

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from gptkit.bundle.tokenizer import Tokenizer as Ours
from gptkit.bundle.tokenizer_classes import apply_class

WORDS = ["cat", "dog", "cats", "doghouse", "the", "it's", "a", "aaaa", "2024", "café", ",", "."]
RARE = ["猫", "犬", "🙂", "ß"]  # no token of their own, where a tokenizer can spell them in bytes
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
SPECIAL = ["<unk>", "</s>", "<two words>"]


def random_text(draw, words, gaps=(" ", " ", " ", "", "  ", "\n")):
    choices = WORDS + RARE + SPECIAL[1:]
    return "".join(draw.choice(choices) + draw.choice(gaps) for _ in range(words))


def _merged(pre_tokenizer, alphabet):
    """A BPE vocabulary and its merges, learnt from WORDS."""
    tokenizer, draw = Tokenizer(models.BPE()), random.Random(0)
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=len(alphabet) + 70, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([" ".join(draw.choices(WORDS, k=9)) for _ in range(99)], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return sorted(model["vocab"]), list(map(tuple, model["merges"]))


def _numbered(tokens):
    return {token: number for number, token in enumerate(dict.fromkeys(tokens))}


def _byte_level(prefix=False):
    split = pre_tokenizers.ByteLevel(add_prefix_space=prefix)
    tokens, merges = _merged(split, pre_tokenizers.ByteLevel.alphabet())
    # Tokens that end or begin inside a character, as GPT-2 has.
    [(odd, _)] = pre_tokenizers.ByteLevel(False, use_regex=False).pre_tokenize_str(" 猫犬")
    more = [(odd[0], odd[1]), (odd[3], odd[4])]
    model = models.BPE(_numbered(tokens + ["".join(pair) for pair in more]), merges + more)
    return model, None, split, decoders.ByteLevel()


def _llama_decoder():
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    return decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])


def _fallback_bpe():
    """As Llama 2's: a space is put before the text, which is then one long word."""
    tokens, merges = _merged(pre_tokenizers.Metaspace(split=False), [])
    vocabulary = _numbered(["<unk>", *BYTES, *tokens])
    model = models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True, fuse_unk=True)
    spaces = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    return model, spaces, None, _llama_decoder()


def _unigram(fallback):
    counts = Counter("".join(WORDS) + "▁") + Counter(WORDS + [f"▁{word}" for word in WORDS])
    rest = BYTES if fallback else [*RARE, "\n"]
    pieces = [(piece, -1 - 1 / n) for piece, n in counts.items()] + [(r, -9.0) for r in rest]
    model = models.Unigram([("<unk>", 0.0), *pieces], 0, fallback)
    decoder = _llama_decoder() if fallback else decoders.Metaspace()
    return model, None, pre_tokenizers.Metaspace(prepend_scheme="first"), decoder


def _word_piece():
    letters = sorted(set("".join(WORDS + RARE)))
    tokens = ["<unk>", *WORDS, *letters, *(f"##{piece}" for piece in (*letters, "house"))]
    model = models.WordPiece(_numbered(tokens), unk_token="<unk>")
    clean = normalizers.BertNormalizer(strip_accents=False)
    return model, clean, pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()


def _characters():
    letters = sorted(set("".join(WORDS + RARE) + " \n"))
    return models.BPE(_numbered(letters), []), None, None, decoders.Fuse()


KINDS = {
    "byte-level": _byte_level,
    "byte-level with a prefix": lambda: _byte_level(prefix=True),
    "BPE with fallback": _fallback_bpe,
    "unigram with fallback": lambda: _unigram(fallback=True),
    "unigram": lambda: _unigram(fallback=False),
    "WordPiece": _word_piece,
    "characters": _characters,
}


@cache
def make(kind):
    """The library's tokenizer, and gptkit's."""
    model, *steps = KINDS[kind]()
    library = Tokenizer(model)
    library.normalizer, library.pre_tokenizer, library.decoder = steps
    library.add_special_tokens(SPECIAL[1:])
    exported = Tokenizer.from_str(library.to_str())
    apply_class(exported, "PreTrainedTokenizer", {})
    return library, Ours(exported.to_str(), library.get_vocab_size())
