"""Real Pythia, SmolLM2 and GPT-Neo against transformers."""

import numpy as np
import pytest
import torch
import transformers

import gptkit
from gptkit.bundle import Bundle
from gptkit.export.verify import recorded
from gptkit.graphs.spec import Form
from gptkit.runtime.backends.protocol import Feed
from gptkit.runtime.logits import log_softmax
from tests import texts
from tests.graphs import in_form
from tests.tiny import run

pytestmark = pytest.mark.slow

STEPS = 8  # the last tokens of each text go through the cache one at a time


@pytest.fixture(scope="module")
def expected(real_family):
    """Three texts' ids and log-probabilities, and how far from those a result may be."""
    name, bundle = real_family
    options = {"attn_implementation": "eager", "dtype": torch.float32}
    reference = transformers.AutoModelForCausalLM.from_pretrained(name, **options)
    prose, code = map(Bundle(bundle).tokenizer.encode, (texts.prose(), texts.code()))
    rows = [prose[:320], code[:90], prose[300:320]]
    assert len(rows[0]) > 256 + STEPS  # GPT-Neo's window
    single = [log_softmax(run(reference, ids)[0]) for ids in rows]
    double = [log_softmax(run(reference.double(), ids)[0]) for ids in rows]
    rounding = max(np.abs(a - b).max() for a, b in zip(single, double, strict=True))
    return rows, single, max(2e-3, 2 * rounding)


@pytest.mark.parametrize("form", [Form.FUSED, Form.PORTABLE])
def test_log_probabilities_in_a_ragged_batch_and_through_the_cache(real_family, expected, form):
    rows, log_probs, limit = expected
    cache = in_form(real_family[1], form, threads=None).backend.cache()
    slots = [cache.join(len(ids)) for ids in rows]
    passes = []
    for left in range(STEPS, -1, -1):
        parts = (ids[slot.length : len(ids) - left] for slot, ids in zip(slots, rows, strict=True))
        passes.append(cache.feed([Feed(s, p, len(p)) for s, p in zip(slots, parts, strict=True)]))
    for theirs, *outputs in zip(log_probs, *passes, strict=True):
        ours = log_softmax(np.concatenate([output.logits for output in outputs]))
        assert np.abs(ours - theirs).max() < limit


def test_scoring(real_family, expected):
    [ids, *_], [log_probs, *_], limit = expected
    found = gptkit.load(real_family[1], provider="cpu").score(ids)
    theirs = log_probs[np.arange(len(ids) - 1), ids[1:]]
    assert np.abs(found.log_probs - theirs).max() < limit


def test_every_graph_is_verified(real_family, tmp_path):
    bundle = gptkit.export_model(real_family[0], tmp_path / "out", verify=True, draft=False)
    assert list(recorded(Bundle(bundle)).kl) == [
        *("model", "portable", "probe", "fused", "static_decode")
    ]
