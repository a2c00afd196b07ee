"""How surprising each token of a text is to the model, and what it expected instead."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gptkit.analysis.figures.along_text import along_text
from gptkit.analysis.labels import quoted, token_label
from gptkit.analysis.origin import ModelLike, Origin, as_model, edit_notes
from gptkit.analysis.prompt import labels_in_text, text_ids
from gptkit.analysis.result import Result
from gptkit.analysis.spans import text_spans
from gptkit.analysis.table import Table
from gptkit.base.defaults import DEFAULT_MODEL
from gptkit.runtime.edits import Edits
from gptkit.runtime.results import Score

MAX_TOKENS = 100_000
ALTERNATIVES = 5

_DARKEST = math.log(1e-6)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Surprise(Result):
    name = "surprise"
    title = "Token surprise"
    template = "surprise.html"
    guide = (
        "The stronger a token's shade, the less the model expected it after the text before it. "
        "Point at one, or move with the arrow keys, for its probability and the tokens that were "
        "likelier. Choose a row of the ranking to go to its token. Tokens that share a character "
        "are shaded together. Nothing comes before the first token, so it is not scored."
    )

    score: Score  # as from `Model.score`
    tokens: list[str]  # their labels
    pieces: list[bytes]
    labels: dict[int, str]  # of the alternatives

    def table(self) -> Table:
        score = self.score
        columns = (
            range(1, len(self.tokens)),
            self.tokens[1:],
            score.log_probs.tolist(),
            [self.labels[token] for token in score.top_ids[:, 0]],
            score.top_log_probs[:, 0].tolist(),
        )
        header = ("position", "token", "log-probability", "likeliest", "its log-probability")
        return Table(header, list(zip(*columns, strict=True)))

    def _numbers(self) -> dict[str, Any]:
        score = self.score
        return {
            "perplexity": score.perplexity,
            "n_tokens": score.n_tokens,
            "token_ids": score.token_ids.tolist(),
            "tokens": self.tokens,
            "log_probs": [None, *score.log_probs.tolist()],
            "top_ids": [None, *score.top_ids.tolist()],
            "top_log_probs": [None, *score.top_log_probs.tolist()],
        }

    def _draw(self) -> Figure:
        title = f"{self.title}: perplexity {self.score.perplexity:.4g}"
        bits = -self.score.log_probs / math.log(2)
        return along_text(title, self.tokens[1:], bits, "Surprise in bits")

    def _view_data(self) -> dict[str, Any]:
        tokens = [(self.tokens[0], None, ()), *self._scored()]
        spans = text_spans(self.pieces)
        return {"spans": spans, "tokens": tokens, "labels": self.labels, "darkest": _DARKEST}

    def _scored(self) -> Iterator[tuple[str, float, list[tuple[int, float]]]]:
        """Each scored token's label and log-probability, and the tokens that were likelier."""
        arrays = self.score.log_probs, self.score.top_ids, self.score.top_log_probs
        rows = zip(self.tokens[1:], *(array.tolist() for array in arrays), strict=True)
        for label, own, ids, values in rows:
            others = zip(ids, values, strict=True)
            yield label, round(own, 4), [(n, round(value, 4)) for n, value in others if value > own]


def surprise(
    text: str, model: ModelLike = DEFAULT_MODEL, *, stride: int | None = None, edits: Edits = ()
) -> Surprise:
    """Score `text` as `Model.score` does, and keep the likeliest tokens at each position."""
    loaded = as_model(model)
    tokenizer = loaded.tokenizer
    ids = text_ids(loaded, text, MAX_TOKENS, "the surprise view")
    score = loaded.score(ids, stride, ALTERNATIVES, edits=edits)
    return Surprise(
        origin=Origin.of("surprise", model, loaded, [text], stride=stride),
        notes=(
            f"Perplexity {score.perplexity:.3f} over {score.n_tokens:,} tokens.",
            *edit_notes(edits),
        ),
        score=score,
        tokens=labels_in_text(tokenizer, ids),
        pieces=[tokenizer.token_bytes(token) for token in ids],
        labels={int(token): token_label(tokenizer, token) for token in np.unique(score.top_ids)},
        _caption=quoted(text),
    )
