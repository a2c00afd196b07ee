"""The likeliest tokens, against a full sort."""

import numpy as np
import pytest

from gptkit.runtime.logits import highest_first


@pytest.mark.parametrize("size", [1, 7, 300, 5000])
@pytest.mark.parametrize("count", [0, 1, 5, 300])
def test_the_highest_come_first_and_ties_in_their_order(size, count):
    random = np.random.default_rng(size + count)
    tied = random.integers(0, 40, size).astype(np.float32)
    for scores in (random.normal(size=size), tied, np.where(tied < 39, -np.inf, tied)):
        expected = np.argsort(-scores, kind="stable")[:count]
        np.testing.assert_array_equal(highest_first(scores, count), expected)
