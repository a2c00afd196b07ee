"""What the studies' views draw, for token ids, from one pass that serves them all."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from gptkit.analysis.labels import token_label
from gptkit.analysis.measure.heads import score_heads
from gptkit.analysis.measure.readout import read_out
from gptkit.analysis.origin import Origin
from gptkit.analysis.prompt import labels_in_text
from gptkit.analysis.studies.attention import Attention
from gptkit.analysis.studies.lens import Lens
from gptkit.runtime.edits import Edit
from gptkit.runtime.model import Model
from gptkit.runtime.prompts import one_token
from gptkit.runtime.results import Forward

_scores = lru_cache(1)(score_heads)  # they do not depend on the text


@lru_cache(2)  # with edits, and without
def _read(model: Model, ids: tuple[int, ...], edits: tuple[Edit, ...], salt: Hashable) -> Forward:
    """The page asks for both views at once, and one pass serves those with an equal `salt`."""
    return model.forward(ids, attentions=True, edits=edits, logits="last")


def lens(
    model: Model, ids: list[int], edits: Sequence[Edit], salt: Hashable, token: str | None
) -> dict[str, Any]:
    """It follows `token`, or else the unedited model's next, so that edits can be compared."""
    tokenizer = model.tokenizer
    if token is None:
        followed = int(_read(model, tuple(ids), (), salt).logits[0, : tokenizer.size].argmax())
    else:
        followed = one_token(tokenizer, "followed token", token)
    out = _read(model, tuple(ids), tuple(edits), salt)
    readout = read_out(model, out.residual_stream, out.hidden_states[-1], followed)
    shown = {followed, *np.unique(readout.top_ids).tolist()}
    return Lens(
        origin=Origin.of("lens", model, model),
        kind="logit",
        regress_frequency=None,
        token_ids=ids,
        tokens=labels_in_text(tokenizer, ids),
        layers=list(range(model.config.n_layer + 1)),
        token_id=followed,
        readout=readout,
        labels={each: token_label(tokenizer, each) for each in shown},
        vocab_size=tokenizer.size,
    )._view_data()


def attention(
    model: Model, ids: list[int], edits: Sequence[Edit], salt: Hashable
) -> dict[str, Any]:
    out, scores = _read(model, tuple(ids), tuple(edits), salt), _scores(model)
    layer, head = divmod(int(scores.previous_token.argmax()), model.config.n_head)
    return Attention(
        origin=Origin.of("attention", model, model),
        token_ids=ids,
        tokens=labels_in_text(model.tokenizer, ids),
        maps=np.asarray(out.attentions),
        scores=scores,
        layer=layer,
        head=head,
    )._view_data()
