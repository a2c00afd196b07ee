"""Where each attention head looks, and which heads do two well-known jobs."""

import base64
import io
import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gptkit.analysis.figures.attention import attention_figure
from gptkit.analysis.labels import quoted
from gptkit.analysis.measure.heads import SEQUENCES, HeadScores, score_heads
from gptkit.analysis.origin import ModelLike, Origin, as_model, edit_notes
from gptkit.analysis.prompt import labels_in_text, text_ids
from gptkit.analysis.result import Result
from gptkit.analysis.table import Table
from gptkit.architecture.config import Config
from gptkit.base.arrays import Array
from gptkit.base.checks import check_int
from gptkit.base.defaults import DEFAULT_MODEL
from gptkit.runtime.edits import Edits
from gptkit.runtime.logits import check_finite

MAX_TOKENS = 256
_MAX_WEIGHTS = 20_000_000  # in all heads' maps, which the page holds: 129 tokens of GPT-2 XL


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Attention(Result):
    name = "attention"
    title = "Attention"
    template = "attention.html"
    guide = (
        "In each map, a row is a token, and shows how that token shares its attention among itself "
        "and the tokens before it. Shades follow the square root of the weight. A strong first "
        "column is a head at rest. A previous-token head looks one step back; an induction head "
        "looks at what followed the same token the last time. Choose a head, and point at the map "
        "or the text. Click a token, or press Enter, to keep it chosen, and again to let it go."
    )

    token_ids: list[int]
    tokens: list[str]  # their labels
    maps: Array  # [layers, heads, tokens, tokens]
    scores: HeadScores  # `.previous_token` and `.induction`, each [layers, heads]
    layer: int  # the block of the head that is shown in detail
    head: int  # that head

    def table(self) -> Table:
        """The heads, those with the highest score of either kind first."""
        previous, induction = self.scores.previous_token, self.scores.induction
        heads = sorted(np.ndindex(previous.shape), key=lambda h: -max(previous[h], induction[h]))
        rows = [(*head, float(previous[head]), float(induction[head])) for head in heads]
        return Table(("layer", "head", "previous-token score", "induction score"), rows)

    def _files(self) -> dict[str, bytes]:
        """The usual files, and all the maps as `attention.npy`."""
        maps = io.BytesIO()
        np.save(maps, self.maps)
        return super()._files() | {f"{self.name}.npy": maps.getvalue()}

    def _numbers(self) -> dict[str, Any]:
        return {
            "token_ids": self.token_ids,
            "tokens": self.tokens,
            "layer": self.layer,
            "head": self.head,
            "attention": self.maps[self.layer, self.head].tolist(),
            "previous_token_scores": self.scores.previous_token.tolist(),
            "induction_scores": self.scores.induction.tolist(),
        }

    def _draw(self) -> Figure:
        return attention_figure(self.tokens, self.maps, (self.layer, self.head), self._scores())

    def _view_data(self) -> dict[str, Any]:
        triangles = self.maps[:, :, *np.tril_indices(len(self.tokens))]
        fractions = np.rint(triangles.clip(0, 1) * 65535).astype("<u2")
        return {
            "tokens": self.tokens,
            "maps": base64.b64encode(fractions.tobytes()).decode(),
            "scores": {name: values.tolist() for name, values in self._scores().items()},
            "layer": self.layer,
            "head": self.head,
        }

    def _scores(self) -> dict[str, Array]:
        return {"previous-token": self.scores.previous_token, "induction": self.scores.induction}


def attention(
    text: str,
    model: ModelLike = DEFAULT_MODEL,
    *,
    layer: int | None = None,
    head: int | None = None,
    edits: Edits = (),
) -> Attention:
    """Every head's attention over `text`, and its scores, which do not depend on the text.

    `layer` and `head` choose the one to draw in detail: by default the best previous-token head.
    `edits` change the pass over `text`, and not the scores.
    """
    loaded = as_model(model)
    config = loaded.config
    layers, heads = _choices("layer", layer, config.n_layer), _choices("head", head, config.n_head)
    ids = text_ids(loaded, text, _token_limit(config), "the attention view")
    out = loaded.forward(ids, attentions=True, edits=edits, logits="none")
    maps = np.ascontiguousarray(out.attentions)
    scores = score_heads(loaded)
    check_finite(maps.sum() + scores.induction.sum())
    chosen = max(product(layers, heads), key=lambda at: scores.previous_token[at])
    note = (
        f"The scores are mean weights on {SEQUENCES} sequences of {scores.period} random tokens, "
        f"each given twice. They do not depend on this text{' or on the edits' if edits else ''}."
    )
    return Attention(
        origin=Origin.of("attention", model, loaded, [text], layer=layer, head=head),
        notes=(*edit_notes(edits), note),
        token_ids=ids,
        tokens=labels_in_text(loaded.tokenizer, ids),
        maps=maps,
        scores=scores,
        layer=chosen[0],
        head=chosen[1],
        _caption=quoted(text),
    )


def _choices(name: str, given: int | None, count: int) -> list[int]:
    return list(range(count)) if given is None else [check_int(name, given, 0, count - 1)]


def _token_limit(config: Config) -> int:
    fitting = math.isqrt(_MAX_WEIGHTS // (config.n_layer * config.n_head))
    return min(MAX_TOKENS, fitting, config.n_positions)
