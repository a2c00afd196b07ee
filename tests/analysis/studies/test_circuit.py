"""Edges' scores against torch autograd, and circuits against patching them in transformers."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch

from gptkit import GptkitError, analysis
from gptkit.analysis.measure import recording
from gptkit.analysis.measure.edges import EdgeGraph
from tests.edges import CLEAN, CORRUPTED, SETS, TOKENS, encoded, encoded_with_sets, run_by_edges

# 3 blocks of 4 heads. In a parallel block, the MLP does not read its own block's heads.
EDGES = {"gpt2": 262, "gpt_neox": 250, "llama": 262, "gpt_neo": 262, "qwen3": 262}
each_metric = pytest.mark.parametrize(
    ("tokens", "encode"), [(TOKENS, encoded), (SETS, encoded_with_sets)], ids=["logits", "sets"]
)


def by_autograd(reference, clean, corrupted, difference, steps):
    """Each edge's score, by (sender, receiver, input)."""
    with torch.no_grad():
        new, old = (run_by_edges(reference, ids)[1] for ids in (clean, corrupted))
    scores = defaultdict(float)
    for step in range(steps):
        x = torch.lerp(old["embeddings"], new["embeddings"], (step + 0.5) / steps).requires_grad_()
        seen = {}

        def read(receiver, x, senders, seen=seen):
            seen[receiver] = senders
            return x.clone()

        logits, _, inputs = run_by_edges(reference, clean, read, x)
        gradients = torch.autograd.grad(difference(logits), list(inputs.values()))
        for receiver, gradient in zip(inputs, gradients, strict=True):
            for sender in seen[receiver]:
                change = new[sender] - old[sender]
                scores[sender, *receiver] += (change * gradient).sum().item() / steps
    return scores


@each_metric
def test_every_edges_score_matches_autograd(each_family, monkeypatch, tokens, encode):
    monkeypatch.setattr(recording, "_TOKENS_AT_ONCE", 10)  # a padded batch of two, and one more
    model = each_family.model
    count = EDGES[model.config.model_type]
    result = analysis.circuit(CLEAN, CORRUPTED, model, **tokens, edges=count, steps=2)
    pairs = [by_autograd(each_family.reference, *pair, 2) for pair in encode(model)]
    assert {edge[:3] for edge in result.edges} == set(pairs[0])

    effect = result.clean - result.corrupted
    expected = np.array([[pair[edge[:3]] for pair in pairs] for edge in result.edges]) / effect
    scores, spreads = np.transpose([edge[3:] for edge in result.edges])
    np.testing.assert_allclose(scores, expected.mean(1), atol=2e-4)
    np.testing.assert_allclose(spreads, expected.std(1, ddof=1), atol=2e-4)
    assert (np.diff(np.abs(scores)) <= 0).all()
    leaving = [
        sum(e.score for e in result.edges if e.sender == f"head {a}.{b}") for a, b in result.heads
    ]
    assert leaving == pytest.approx([result.head_scores[at] for at in result.heads])
    assert len(leaving) == 12 and (np.diff(np.abs(leaving)) <= 0).all()


@torch.no_grad()
def by_patching(reference, circuit, pairs):
    """Each pair's gain on its corrupted prompt: with only the circuit's edges, and with all."""
    kept, gains = {edge[:3] for edge in circuit.edges}, []
    for clean, corrupted, difference in pairs:
        logits, old, _ = run_by_edges(reference, corrupted)

        def read(receiver, x, senders, old=old):
            cut = [name for name in senders if (name, *receiver) not in kept]
            return x + sum(old[name] - senders[name] for name in cut)

        runs = run_by_edges(reference, clean, read), run_by_edges(reference, clean)
        gains.append([(difference(run[0]) - difference(logits)).item() for run in runs])
    return np.transpose(gains)


@each_metric
def test_the_share_kept_is_that_of_really_patching_the_other_edges(each_family, tokens, encode):
    model, reference = each_family.model, each_family.reference
    result = analysis.circuit(CLEAN, CORRUPTED, model, **tokens, edges=70)
    gains, effects = by_patching(reference, result, encode(model))
    found = result.kept_by_pair[:, result.sizes.index(70)] * (result.clean - result.corrupted)
    np.testing.assert_allclose(found, gains, atol=5e-4 * min(1, np.abs(effects).max()))
    assert result.clean - result.corrupted == pytest.approx(effects.mean(), rel=1e-3)
    assert (
        result.margin[[0, -1]] == pytest.approx([0, 0])
        and result.margin[result.sizes.index(70)] > 0
    )
    assert result.kept_on_test is None and "the 3 pairs that found it" in result.notes[1]


@each_metric
def test_test_pairs_are_patched_with_the_edges_that_others_found(each_family, tokens, encode):
    model, pair = each_family.model, {"answer": "0..9" if tokens is SETS else "y", "foil": "n"}
    table = {"clean": CLEAN, "corrupted": CORRUPTED, **tokens}
    result = analysis.circuit("uvw", "uVx", model, **pair, test_pairs=table, edges=70)
    assert result.edges == analysis.circuit("uvw", "uVx", model, **pair, edges=70).edges
    gains, effects = by_patching(each_family.reference, result, encode(model))
    share = result.kept_on_test[result.sizes.index(70)]
    assert share == pytest.approx(gains.sum() / effects.sum(), abs=2e-3)
    assert f"keeps {share:z.0%} ± " in result.notes[1] and "on 3 held-out pairs" in result.notes[1]


def test_with_many_steps_all_of_the_effect_leaves_the_embeddings(tiny):
    result = analysis.circuit("abcd", "aXcd", tiny.model, answer="y", foil="n", edges=262, steps=60)
    total = sum(edge.score for edge in result.edges if edge.sender == "embeddings")
    assert total == pytest.approx(1, abs=0.01) and "rough" not in result.notes[-1]


def test_scores_that_do_not_add_up_to_the_effect_are_called_rough(tiny, monkeypatch):
    monkeypatch.setattr("gptkit.analysis.studies.circuit._ROUGH", 0.01)
    result = analysis.circuit("abcd", "aXcd", tiny.model, answer="y", foil="n", edges=262, steps=1)
    total = sum(edge.score for edge in result.edges if edge.sender == "embeddings")
    assert f"miss a pair's effect by {abs(total - 1):.0%}" in result.notes[-1]


def test_by_default_steps_are_added_until_the_scores_hold_or_cost_too_much(tiny, monkeypatch):
    def run(**options):
        result = analysis.circuit(
            "abcd", "aXcd", tiny.model, answer="y", foil="n", edges=262, **options
        )
        total = sum(edge.score for edge in result.edges if edge.sender == "embeddings")
        return result, abs(total - 1)

    allowed = run(steps=5)[1] / 2
    monkeypatch.setattr("gptkit.analysis.studies.circuit._ROUGH", allowed)
    result, error = run()
    assert result.steps > 5 and error <= allowed and "rough" not in result.notes[-1]
    monkeypatch.setattr("gptkit.analysis.cost.MAX_FLOPS", 1)  # which one pair may always pass
    result, _ = run()
    assert result.steps == 5 and "rough" in result.notes[-1]


def test_by_default_the_circuit_is_the_first_that_keeps_enough(tiny):
    result = analysis.circuit(CLEAN, CORRUPTED, tiny.model, **TOKENS)
    assert result.sizes == [0, 10, 20, 50, 100, 200, 262]
    at = result.sizes.index(len(result.edges))
    assert result.kept[:at].max() < 0.8 <= result.kept[at]


def test_gpt2_has_32491_edges(gpt2):
    assert EdgeGraph(gpt2.config).exists.sum() == 32_491


@pytest.mark.slow
def test_gpt2s_circuit_for_years_runs_through_its_late_mlps(gpt2):
    result = analysis.circuit(model=gpt2, pairs=Path(__file__).parents[3] / "examples/years.csv")
    last = [edge.sender for edge in result.edges if edge.receiver == "logits"]
    assert {"MLP 9", "MLP 10"} <= set(last[:4])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"edges": 263}, "from 1 to 262"),
        ({"steps": 0}, "steps"),
        ({"corrupted": None}, "corrupted"),
    ],
)
def test_bad_choices_are_refused(tiny, options, cause):
    with pytest.raises(GptkitError, match=cause):
        analysis.circuit(**{"clean": "abc", "corrupted": "abd"} | options, model=tiny.model)
