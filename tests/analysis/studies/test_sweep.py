"""Patching many pairs, heads and paths, and ablation, against a run of transformers a cell."""

import numpy as np
import pytest
import torch

from benchmarks.inside import ioi
from gptkit import GptkitError, analysis
from gptkit.analysis.measure import patching, recording
from gptkit.runtime import metric
from tests.edges import (
    CLEAN,
    CORRUPTED,
    SETS,
    TOKENS,
    encoded,
    encoded_with_sets,
    run_by_edges,
    ungrouped,
)
from tests.hooks import run_hooked

KINDS = {
    "residual": "hook_resid_pre",
    "attention": "hook_attn_out",
    "mlp": "hook_mlp_out",
    "heads": "attn.hook_z",
    "queries": "attn.hook_q",
    "keys": "attn.hook_k",
    "values": "attn.hook_v",
}


def with_hooks(reference, ids, source, difference, target, shape):
    """The grid, with `source`'s activations put into a run of `ids`."""
    logits, plain = run_hooked(reference, ids)
    grid = np.full(shape, difference(logits), float)
    for layer, column in np.ndindex(shape):
        name = f"blocks.{layer}.{KINDS[target]}" if layer < 3 else "blocks.2.hook_resid_post"
        position = column - shape[1] + len(ids)  # prompts are lined up at their ends
        at = np.s_[:, column] if "attn." in name else [position] * (position >= 0)
        if np.array_equal(source[name][at], plain[name][at]):
            continue

        def edit(tapped, x, name=name, at=at):
            if tapped == name:
                x[at] = source[name][at]

        grid[layer, column] = difference(run_hooked(reference, ids, edit)[0])
    return grid


@pytest.mark.parametrize("target", KINDS)
def test_every_cell_of_every_pair_matches_hooks(each_family, target):
    reference = ungrouped(each_family.reference)
    result = analysis.patch(CLEAN, CORRUPTED, each_family.model, target=target, **TOKENS)
    shape = {"residual": (4, 6), "attention": (3, 6), "mlp": (3, 6)}.get(target, (3, 4))
    expected, ends = [], []
    for clean, corrupted, difference in encoded(each_family.model):
        logits, source = run_hooked(reference, clean)
        ends.append([difference(logits), difference(run_hooked(reference, corrupted)[0])])
        expected.append(with_hooks(reference, corrupted, source, difference, target, shape))
    np.testing.assert_allclose(result.each.patched, expected, atol=3e-4)

    clean, corrupted = np.transpose(ends)
    shares = (expected - corrupted[:, None, None]) / (clean - corrupted).mean()
    np.testing.assert_allclose(result.recovered, shares.mean(0), atol=1e-3)
    np.testing.assert_allclose(result.spread, shares.std(0, ddof=1), atol=1e-3)


@pytest.mark.parametrize(("target", "shape"), [("residual", (4, 6)), ("heads", (3, 4))])
def test_sets_of_tokens_give_the_probability_difference(each_family, monkeypatch, target, shape):
    monkeypatch.setattr(metric, "_ROWS_AT_ONCE", 7)
    model, reference = each_family.model, each_family.reference
    result = analysis.patch(CLEAN, CORRUPTED, model, target=target, **SETS)
    for n, (clean, corrupted, difference) in enumerate(encoded_with_sets(model)):
        logits, source = run_hooked(reference, clean)
        expected = with_hooks(reference, corrupted, source, difference, target, shape)
        np.testing.assert_allclose(result.each.patched[n], expected, rtol=1e-3, atol=1e-6)
        assert result.each.clean[n] == pytest.approx(difference(logits).item(), rel=1e-3)
    assert result.to_dict()["probability_difference"] == result.patched.tolist()
    assert "probability difference" in result.table().header


def test_batching_changes_nothing(tiny, monkeypatch):
    whole = analysis.patch(CLEAN, CORRUPTED, tiny.model, target="mlp", **TOKENS)
    monkeypatch.setattr(patching, "_ROWS_AT_ONCE", 5)
    monkeypatch.setattr(recording, "_TOKENS_AT_ONCE", 1)
    apart = analysis.patch(CLEAN, CORRUPTED, tiny.model, target="mlp", **TOKENS)
    np.testing.assert_allclose(apart.each.patched, whole.each.patched, atol=1e-4)


@pytest.mark.parametrize(
    ("ablate", "target", "twins"),
    [("zero", "heads", None), ("mean", "mlp", None), ("mean", "values", CORRUPTED)],
)
def test_ablation_matches_hooks(each_family, ablate, target, twins):
    model, reference = each_family.model, ungrouped(each_family.reference)
    result = analysis.patch(CLEAN, twins, model, target=target, ablate=ablate, **TOKENS)
    runs = [run_hooked(reference, model.encode(text))[1] for text in twins or CLEAN]

    def mean(name, position, length):
        back = length - position
        rows = [run[name] for run in runs]
        alike = [x[-back] for x in rows if len(x) > back] if position else [x[0] for x in rows]
        return np.mean(alike, 0) * (ablate == "mean")

    for n, (ids, _, difference) in enumerate(encoded(model)):
        names = (name for name in runs[0] if name.endswith(KINDS[target]))
        source = {x: np.array([mean(x, at, len(ids)) for at in range(len(ids))]) for x in names}
        expected = with_hooks(reference, ids, source, difference, target, result.patched.shape)
        np.testing.assert_allclose(result.each.patched[n], expected, atol=3e-4)
    lost = 1 - result.patched / result.clean
    np.testing.assert_allclose(result.to_dict()["lost"], lost, atol=1e-9)


@pytest.mark.parametrize(
    ("to", "inputs"),
    [
        ("2.1.k", [("head 2.1", "k")]),
        (["1.3", "2.0.v"], [*(("head 1.3", kind) for kind in "qkv"), ("head 2.0", "v")]),
        ("logits", [("logits", "")]),
    ],
)
@torch.no_grad()
def test_paths_match_a_model_whose_heads_have_their_own_inputs(each_family, to, inputs):
    result = analysis.patch(CLEAN, CORRUPTED, each_family.model, to=to, **TOKENS)
    clean, corrupted, difference = next(encoded(each_family.model))
    new = run_by_edges(each_family.reference, clean)[1]
    _, old, stream = run_by_edges(each_family.reference, corrupted)
    for at in np.ndindex(3, 4):
        sender = "head {}.{}".format(*at)

        def read(receiver, x, senders, sender=sender):
            changed = receiver in inputs and sender in senders
            return stream[receiver] + new[sender] - old[sender] if changed else x

        expected = difference(run_by_edges(each_family.reference, corrupted, read)[0])
        assert result.each.patched[0, *at] == pytest.approx(expected.item(), abs=3e-4)
    assert np.abs(result.recovered[0]).min() > 1e-5


def test_a_list_of_one_pair_is_that_pair(tiny):
    alone = analysis.patch("abc", "aXc", tiny.model, answer="y", foil="n")
    listed = analysis.patch(["abc"], ["aXc"], tiny.model, answer=["y"], foil=["n"])
    assert listed.to_dict() == alone.to_dict()


@pytest.mark.slow
def test_gpt2s_heads_match_hooks(gpt2, gpt2_reference):
    clean, corrupted, tokens = (
        ioi.CLEAN[:1],
        ioi.CORRUPTED[:1],
        {"answer": " Mary", "foil": " John"},
    )
    result = analysis.patch(clean, corrupted, gpt2, target="heads", **tokens)
    answer, foil = gpt2.encode(" Mary John")
    source = run_hooked(gpt2_reference, gpt2.encode(clean[0]))[1]
    for layer, head in [(5, 5), (10, 7)]:

        def edit(name, z, layer=layer, head=head):
            if name == f"blocks.{layer}.attn.hook_z":
                z[:, head] = source[name][:, head]

        logits = run_hooked(gpt2_reference, gpt2.encode(corrupted[0]), edit)[0][-1]
        assert result.patched[layer, head] == pytest.approx(logits[answer] - logits[foil], abs=1e-3)


@pytest.mark.slow
def test_gpt2_does_nearly_as_well_without_its_strongest_head(gpt2):
    result = analysis.patch(ioi.CLEAN, None, gpt2, target="heads", ablate="zero", **ioi.TOKENS)
    assert result.patched[9, 9] == pytest.approx(2.930, abs=0.01)


@pytest.mark.parametrize(
    ("corrupted", "options", "cause"),
    [
        (None, {}, "needs a corrupted prompt"),
        (None, {"ablate": "mean"}, "over one prompt"),
        ("abc", {"ablate": "mean"}, "over one prompt"),
        ("abd", {"ablate": "half"}, "zero, mean"),
        ("abd", {"target": "head"}, "one of residual"),
        ("abd", {"to": "2.1", "target": "mlp"}, "lead from heads"),
        ("abd", {"to": 2.1}, "named as '9.6'"),
        ("abd", {"to": ["2.1", "logits"]}, "'logits' alone"),
        ("abd", {"to": "0.1"}, "from 1 to 2"),
        ("abd", {"to": "2.4.q"}, "from 0 to 3"),
    ],
)
def test_bad_choices_are_refused(tiny, corrupted, options, cause):
    with pytest.raises(GptkitError, match=cause):
        analysis.patch("abc", corrupted, tiny.model, **options)
