"""Strided scoring against a window-by-window computation in transformers."""

import numpy as np
import pytest
from scipy.special import log_softmax

from gptkit import GptkitError
from tests.graphs import FORMS, in_form
from tests.tiny import run

CONTEXT = 160
IDS = np.random.default_rng(1).integers(0, 256, 500).tolist()


def reference(model, ids, stride):
    """Each token's distribution comes from the first window that holds it."""
    rows = {}
    for start in range(0, len(ids), stride):
        logits, _ = run(model, ids[start : start + CONTEXT])
        for position, row in enumerate(log_softmax(logits[:-1], axis=-1), start + 1):
            rows.setdefault(position, row)
    return np.array([rows[position] for position in range(1, len(ids))])


@pytest.mark.parametrize("length", [2, 159, 160, 161, 240, 500])
@pytest.mark.parametrize(("stride", "used"), [(None, 80), (37, 37), (160, 159)])
def test_every_token_but_the_first_is_scored_once(tiny, length, stride, used):
    ids = IDS[:length]
    expected = reference(tiny.reference, ids, used)[np.arange(length - 1), ids[1:]]
    score = tiny.model.score(ids, stride)
    assert (score.token_ids.tolist(), score.n_tokens) == (ids, length - 1)
    np.testing.assert_allclose(score.log_probs, expected, atol=1e-3)
    assert score.perplexity == pytest.approx(np.exp(-expected.mean()), rel=1e-3)


@pytest.mark.parametrize("graph", FORMS)
def test_alternatives_are_the_likeliest_tokens(tiny, graph):
    expected = reference(tiny.reference, IDS[:200], 80)
    score = in_form(tiny.bundle, graph).score(IDS[:200], alternatives=3)
    np.testing.assert_array_equal(score.top_ids, np.argsort(-expected)[:, :3])
    np.testing.assert_allclose(score.top_log_probs, -np.sort(-expected)[:, :3], atol=1e-3)


@pytest.mark.parametrize("text", ["", "Hello"])
def test_the_first_token_gets_no_probability(gpt2, text):
    with pytest.raises(GptkitError, match="the first has nothing before it"):
        gpt2.score(text)


@pytest.mark.parametrize("stride", [0, 161, 1.5])
def test_a_bad_stride_is_refused(tiny, stride):
    with pytest.raises(GptkitError, match="stride"):
        tiny.model.score("Rain", stride)
