"""The tokens whose vectors lie nearest a word's, or a given vector."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gptkit.analysis.figures.tokens import neighbors_figure
from gptkit.analysis.labels import shorten, token_labels, visible
from gptkit.analysis.measure.words import encode_word
from gptkit.analysis.origin import ModelLike, Origin, as_model, inputs_of
from gptkit.analysis.result import Result
from gptkit.analysis.table import Table
from gptkit.analysis.weights import Nearest, embedding, nearest, read_direction, unembedding
from gptkit.base.arrays import Array
from gptkit.base.checks import check_choice, check_int
from gptkit.base.defaults import DEFAULT_MODEL
from gptkit.base.errors import GptkitError

MAX_TOP = 100_000

_SPACES = {"embedding": embedding, "unembedding": unembedding}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Neighbors(Result):
    name = "neighbors"
    title = "Nearest tokens"
    guide = (
        "Every token has a row in the embedding, which reads it in, and in the unembedding, which "
        "predicts it. These tokens' rows point most nearly the way of the word's, or of the given "
        "vector: a cosine of 1 is the same direction, and 0 is a right angle. ␣ is a space."
    )

    word: str | None  # None for a vector
    word_ids: list[int]  # the word's tokens
    space: str
    nearest: Nearest  # `.rows` (token ids) and `.cosines`, the nearest first
    labels: list[str]  # of those tokens

    def table(self) -> Table:
        ranks = range(1, len(self.labels) + 1)
        columns = ranks, self.labels, self.nearest.rows.tolist(), self.nearest.cosines.tolist()
        return Table(("rank", "token", "id", "cosine"), list(zip(*columns, strict=True)))

    def _numbers(self) -> dict[str, Any]:
        found = [{"token": row[1], "id": row[2], "cosine": row[3]} for row in self.table().rows]
        return {
            "word": self.word,
            "word_ids": self.word_ids,
            "space": self.space,
            "neighbors": found,
        }

    @property
    def _heading(self) -> str:
        subject = "the vector" if self.word is None else shorten(visible(self.word))
        return f"Nearest to {subject} in the {self.space}"

    def _draw(self) -> Figure:
        return neighbors_figure(self._heading, self.labels, self.nearest.cosines)


def neighbors(
    word: str | Array | os.PathLike[str],
    model: ModelLike = DEFAULT_MODEL,
    *,
    space: str = "embedding",
    top: int = 15,
) -> Neighbors:
    """The `top` tokens nearest to `word` by cosine, in the `embedding` or the `unembedding`.

    In place of a word it takes a vector [width], such as a state or a probe's direction, or the
    `Path` of a `.npy` file that holds one.
    """
    check_choice("space", space, _SPACES)
    check_int("top", top, 1, MAX_TOP)
    if word is None or (np.isscalar(word) and not isinstance(word, str)):
        raise GptkitError(f"Expected text or a vector, not {type(word).__name__}.")
    loaded = as_model(model)
    matrix = _SPACES[space](loaded)
    text = word if isinstance(word, str) else None
    ids = [] if text is None else encode_word(loaded, text)
    vector = read_direction(loaded, word) if text is None else matrix[ids].mean(0)
    found = nearest(matrix, vector, top, skip=ids)
    notes = []
    if text and len(ids) > 1:
        pieces = " ".join(token_labels(loaded.tokenizer, ids))
        notes.append(
            f"{visible(text)} is {len(ids)} tokens ({pieces}), so its vector is the mean of "
            "their rows. Those tokens are left out of the list."
        )
    if space == "unembedding" and loaded.config.tie_word_embeddings:
        notes.append("This model's head is tied, so its unembedding is its embedding.")
    path = word if isinstance(word, os.PathLike) else None
    texts, file = ([], path or "YOUR-VECTOR.npy") if text is None else ([text], None)
    return Neighbors(
        origin=Origin.of("neighbors", model, loaded, texts, vector=file, space=space, top=top),
        inputs=inputs_of(path),
        notes=tuple(notes),
        word=text,
        word_ids=ids,
        space=space,
        nearest=found,
        labels=token_labels(loaded.tokenizer, found.rows),
    )
