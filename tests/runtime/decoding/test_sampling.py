"""The sampler against transformers' logits processors."""

import numpy as np
import pytest
import torch
import transformers
from scipy.special import softmax
from scipy.stats import chisquare

from gptkit.runtime.decoding.options import Options
from gptkit.runtime.decoding.sampling import Sampler

WARPERS = {
    "temperature": transformers.TemperatureLogitsWarper,
    "top_k": transformers.TopKLogitsWarper,
    "top_p": transformers.TopPLogitsWarper,
    "min_p": transformers.MinPLogitsWarper,
}


def reference(logits, options):
    scores = torch.tensor(logits[None]).double()
    for name, warper in WARPERS.items():
        if name in options:
            scores = warper(options[name])(None, scores)
    return scores.softmax(-1)[0].numpy()


@pytest.mark.parametrize("spread", [0.5, 4])
@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.7},
        {"top_k": 40},
        {"top_k": 5000},
        {"top_p": 0.9},
        {"top_p": 1e-6},
        {"min_p": 0.1},
        {"temperature": 1.3, "top_k": 300, "top_p": 0.8, "min_p": 0.02},
    ],
)
def test_filters_keep_the_same_tokens_with_the_same_odds(options, spread):
    logits = np.random.default_rng(0).normal(-100, spread, 2000).astype(np.float32)
    tokens, scores = Sampler(Options(**options), 2000).candidates(logits)
    found = np.zeros(2000)
    found[tokens] = softmax(scores)
    np.testing.assert_allclose(found, reference(logits, options), rtol=1e-4)


def test_draws_follow_the_distribution_at_every_position():
    logits, options = np.linspace(0, 3, 12, dtype=np.float32), {"temperature": 0.8, "top_k": 8}
    sampler = Sampler(Options(seed=0, **options), 12)
    counts = np.bincount([sampler(logits, [0] * length) for length in range(1, 3001)])
    assert not counts[:4].any()
    assert chisquare(counts[4:], 3000 * reference(logits, options)[4:]).pvalue > 0.01


@pytest.mark.parametrize("temperature", [0.5, 1, 2])
def test_with_no_filter_the_far_tail_wins_as_it_would_among_all_tokens(temperature):
    """One token has about a third of the probability, and the rest are 9 nats behind it."""
    logits = np.full(20000, -9 * temperature, np.float32)
    logits[[7, 8]] = 0, -np.inf
    samplers = (
        Sampler(Options(seed=0, temperature=temperature, top_k=k), 20000) for k in (None, 20000)
    )
    quick, full = ([sampler(logits, [0] * n) for n in range(100)] for sampler in samplers)
    assert quick == full and 10 < quick.count(7) < 50


@pytest.mark.parametrize("options", [{}, {"temperature": 2}, {"temperature": 1e-320}])
def test_rows_without_a_token_are_never_chosen(options):
    assert Sampler(Options(**options), 2)(np.array([0.0, 90.0, 999.0], np.float32), [0]) == 1
