"""Token surprise, against transformers."""

import numpy as np
import pytest
from scipy.special import log_softmax

from gptkit import GptkitError, analysis
from tests.tiny import run


def test_the_numbers_match_transformers(tiny):
    numbers = analysis.surprise("Surprise!", tiny.model).to_dict()
    ids = numbers["token_ids"]
    expected = log_softmax(run(tiny.reference, ids)[0][:-1], -1)
    assert numbers["log_probs"][0] is None
    np.testing.assert_allclose(numbers["log_probs"][1:], expected[range(8), ids[1:]], atol=1e-4)
    assert numbers["top_ids"][1:] == np.argsort(-expected)[:, :5].tolist()


def test_a_long_text_is_drawn_in_stretches(tiny):
    result = analysis.surprise("Longer than the context. " * 40, tiny.model, stride=100)
    assert len(result.table().rows) == 999
    (steps,) = result.figure().axes[0].patches
    bits, edges, _ = steps.get_data()
    assert np.average(bits, weights=np.diff(edges)) == pytest.approx(
        np.log2(result.score.perplexity), 1e-4
    )


@pytest.mark.parametrize(
    ("length", "cause"), [(0, "empty"), (1, "two tokens"), (100_001, "takes 100,000 tokens")]
)
def test_too_little_or_too_much_is_refused(tiny, length, cause):
    with pytest.raises(GptkitError, match=cause):
        analysis.surprise("a" * length, tiny.model)


def test_the_page_keeps_the_spaces_and_joiners_of_ordinary_prose(tiny):
    text = "10\xa0km 中\u3000文 👩\u200d💻"
    spans = analysis.surprise(text + "\u202e", tiny.model)._view_data()["spans"]
    assert "".join(shown for shown, _ in spans) == text + "\\u202e"
