"""Activation patching, against one hooked run of transformers for each cell."""

import numpy as np
import pytest

from gptkit import GptkitError, ReplaceState, analysis
from gptkit.analysis.measure import patching
from tests.hooks import run_edited

CLEAN = "When John and Mary went to the shops, John gave the bag to"
CORRUPTED = "When John and Mary went to the shops, Mary gave the bag to"


def with_hooks(reference, clean, corrupted, answer, foil, cells):
    stream = run_edited(reference, clean)[1]
    edits = ([ReplaceState(*cell, stream[cell])] for cell in cells)
    logits = np.array([run_edited(reference, corrupted, own)[0][-1] for own in edits])
    return logits[:, answer] - logits[:, foil]


def check_every_cell(tiny, clean, corrupted):
    result = analysis.patch(clean, corrupted, tiny.model, answer="y", foil="n")
    assert result.patched.shape == (tiny.model.config.n_layer + 1, len(clean))
    ids = [result.to_dict()[side] for side in ("clean_ids", "corrupted_ids")]
    cells = np.ndindex(result.patched.shape)
    expected = with_hooks(tiny.reference, *ids, *tiny.model.encode("yn"), cells)
    np.testing.assert_allclose(result.patched.ravel(), expected, atol=2e-4)


@pytest.mark.parametrize("corrupted", ["Xbcdef", "abXdef", "abcdeX", "aXcdYf", "UVWXYZ"])
@pytest.mark.parametrize("rows_at_once", [1, 2048])
def test_every_cell_matches_hooks(tiny, monkeypatch, corrupted, rows_at_once):
    monkeypatch.setattr(patching, "_ROWS_AT_ONCE", rows_at_once)
    check_every_cell(tiny, "abcdef", corrupted)


@pytest.mark.parametrize(
    "settings",
    [
        {"n_layer": 1, "activation_function": "relu"},
        {"tie_word_embeddings": False, "scale_attn_by_inverse_layer_idx": True, "n_inner": 48},
    ],
)
def test_other_configurations_match_hooks(make_tiny, monkeypatch, settings):
    monkeypatch.setattr(patching, "_ROWS_AT_ONCE", 1)
    tiny = make_tiny(**settings)
    check_every_cell(tiny, "abcd", "aXcd")
    check_every_cell(tiny, "a", "b")


def test_the_share_runs_from_the_corrupted_prompt_to_the_clean_one(tiny):
    result = analysis.patch("abcdef", "abXdef", tiny.model, answer="y", foil="n")
    assert result.tokens == ["a", "b", "X→c", "d", "e", "f"]
    np.testing.assert_allclose(result.recovered[:, :2], 0, atol=1e-6)
    np.testing.assert_allclose(result.recovered[0], [0, 0, 1, 0, 0, 0], atol=1e-4)
    np.testing.assert_allclose(result.recovered[-1], [0, 0, 0, 0, 0, 1], atol=1e-4)


def test_gpt2_moves_the_name_to_the_last_position_in_layers_7_to_9(gpt2, gpt2_reference):
    result = analysis.patch(CLEAN, CORRUPTED, gpt2)
    assert [result.to_dict()[side] for side in ("answer", "foil")] == ["␣Mary", "␣John"]
    name, last = result.recovered[:, 9], result.recovered[:, -1]
    assert name[:8].min() > 0.85 and name[9:].max() < 0.2
    assert last[:8].max() < 0.05 and last[9:].min() > 0.75

    cells = [(4, 9), (8, 9), (7, 10), (8, 13), (11, 13)]
    ids = map(gpt2.encode, (CLEAN, CORRUPTED))
    expected = with_hooks(gpt2_reference, *ids, *gpt2.encode(" Mary John"), cells)
    np.testing.assert_allclose([result.patched[cell] for cell in cells], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("clean", "corrupted", "options", "cause"),
    [
        ("abc", "abcd", {}, "3 tokens and the corrupted one 4"),
        ("abc", "abc", {}, "the same"),
        ("", "", {}, "empty"),
        ("a" * 129, "b" * 129, {}, "129 tokens, and patching takes 128"),
        ("abc", "abd", {"answer": "yes"}, "answer must be one token"),
        ("abc", "abd", {"foil": ""}, "foil must be one token"),
        ("abc", "abd", {"answer": "y", "foil": "y"}, "both y"),
    ],
)
def test_bad_input_is_refused(tiny, clean, corrupted, options, cause):
    with pytest.raises(GptkitError, match=cause):
        analysis.patch(clean, corrupted, tiny.model, **options)


def test_prompts_with_the_same_effect_leave_nothing_to_recover(tiny, monkeypatch):
    weights = dict(tiny.model.bundle.weights())
    weights["ln_f.weight"] = 0 * weights["ln_f.weight"]
    monkeypatch.setattr(tiny.model.bundle, "weights", lambda: weights)
    with pytest.raises(GptkitError, match="nothing to recover"):
        analysis.patch("abc", "abd", tiny.model, answer="y", foil="n")
