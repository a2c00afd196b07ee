"""One vector for each word, at any layer."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from gptkit.analysis.weights import embedding
from gptkit.base.arrays import Array
from gptkit.base.checks import check_choice, check_int
from gptkit.base.errors import GptkitError
from gptkit.base.progress import track
from gptkit.runtime.embedding import POOLINGS, embed, embedding_ids
from gptkit.runtime.logits import check_finite
from gptkit.runtime.model import Model

# An index of the hidden states, or the token embedding before positions are added.
Layer = int | Literal["static"]

MAX_WORD_CHARS = 200

_WORDS_AT_ONCE = 256


def check_layer(model: Model, layer: object) -> Layer:
    """`static`, or a hidden state's index. A negative one counts from the end."""
    if layer == "static":
        return "static"
    states = model.config.n_layer + 1
    return check_int("layer, unless it is static,", layer, -states, states - 1) % states


def encode_word(model: Model, word: str) -> list[int]:
    """A word's ids, as typed. One that brings its own space is given no other."""
    if isinstance(word, str) and len(word) > MAX_WORD_CHARS:
        raise GptkitError(
            f"{word[:20]!r}... has {len(word):,} characters, and a word may have {MAX_WORD_CHARS}."
        )
    spaced = isinstance(word, str) and word.startswith(" ")
    if not (ids := model.tokenizer.encode_continuation(word) if spaced else model.encode(word)):
        raise GptkitError(f"The word {word!r} has no tokens. Give one with letters in it.")
    if len(ids) >= model.config.n_positions:  # a start token needs room too
        raise GptkitError(
            f"{word[:20]!r}... is {len(ids)} tokens, too many for the model's context. Shorten it."
        )
    return ids


def word_vectors(
    model: Model,
    words: Sequence[Sequence[int]],
    layers: Sequence[Layer],
    pooling: str = "mean",
    start_token: bool = False,
) -> Array:
    """Pool the states of each word's own tokens: [layers, words, width]."""
    pooled = POOLINGS[check_choice("pooling", pooling, POOLINGS)]
    vectors = np.empty((len(layers), len(words), model.config.n_embd), np.float32)
    if "static" in layers:
        rows = embedding(model)
        vectors[layers.index("static")] = [rows[list(ids[pooled])].mean(0) for ids in words]
    slots = [slot for slot, layer in enumerate(layers) if layer != "static"]
    if not slots:
        return vectors

    if start_token and model.bundle.start_token is None:
        raise GptkitError("This model has no start token. Leave that option out.")
    hidden = [int(layers[slot]) for slot in slots]
    # Words of one length share a batch, which then has no padding.
    order = sorted(range(len(words)), key=lambda word: len(words[word]))
    for first in track(range(0, len(order), _WORDS_AT_ONCE), "Embedding words"):
        batch = order[first : first + _WORDS_AT_ONCE]
        ids = [embedding_ids(model.bundle, words[word], start_token) for word in batch]
        found = embed(model.backend, ids, hidden, pooling, start_token)
        vectors[np.ix_(slots, batch)] = found.swapaxes(0, 1)
    check_finite(vectors.sum(dtype=np.float64))
    return vectors
