"""The attention view, and the heads' scores."""

from dataclasses import replace

import numpy as np
import pytest

from gptkit import GptkitError, analysis
from gptkit.analysis.measure.heads import repeated_tokens, score_heads
from gptkit.analysis.studies.attention import _token_limit
from tests.hooks import run_edited


def best(scores, count):
    order = np.argsort(-scores, axis=None)[:count]
    return {divmod(int(index), scores.shape[1]) for index in order}


def test_gpt2s_known_heads_come_out_on_top(gpt2):
    result = analysis.attention("Hello there", gpt2)
    assert best(result.scores.previous_token, 1) == {(4, 11)} == {(result.layer, result.head)}
    assert best(result.scores.induction, 5) == {(5, 1), (5, 5), (6, 9), (7, 2), (7, 10)}


def test_scores_follow_their_definitions(tiny):
    previous, induction = [], []
    for ids in repeated_tokens(tiny.model).tolist():
        maps = run_edited(tiny.reference, ids)[2]
        for at in range(2, len(ids)):
            previous.append(maps[:, :, at, at - 1])
            if ids[at] in ids[1:at]:
                induction.append(maps[:, :, at, ids.index(ids[at], 1) + 1])
    scores = score_heads(tiny.model)
    np.testing.assert_allclose(scores.previous_token, np.mean(previous, 0), atol=1e-5)
    np.testing.assert_allclose(scores.induction, np.mean(induction, 0), atol=1e-5)


def test_a_short_context_with_no_start_token_is_enough(make_tiny):
    tiny = make_tiny(n_positions=8, bos_token_id=None, eos_token_id=None)
    assert analysis.attention("a", tiny.model).scores.period == 3


def test_the_files_hold_transformers_maps(tiny, tmp_path):
    result = analysis.attention("Look back", tiny.model, layer=2, head=1)
    expected = run_edited(tiny.reference, result.token_ids)[2]
    assert tmp_path / "attention.npy" in result.save(tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "attention.npy"), expected, atol=1e-4)
    np.testing.assert_allclose(result.to_dict()["attention"], expected[2, 1], atol=1e-4)


def test_the_overview_fills_its_panel(tiny):
    overview = analysis.attention("Look back", tiny.model).figure().axes[0]
    assert (overview.get_xlim(), overview.get_ylim()) == ((-0.5, 3.5), (2.5, -0.5))


def test_a_layer_alone_shows_its_best_previous_token_head(tiny):
    result = analysis.attention("ab", tiny.model, layer=1)
    assert (result.layer, result.head) == (1, result.scores.previous_token[1].argmax())


def test_a_model_with_more_heads_takes_fewer_tokens(gpt2):
    assert _token_limit(gpt2.config) == 256
    assert _token_limit(replace(gpt2.config, n_layer=48, n_head=25)) == 129
    with pytest.raises(GptkitError, match="257 tokens, and the attention view takes 256"):
        analysis.attention(" a" * 257, gpt2)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("", {}, "empty"),
        ("a" * 2_000_000, {}, "characters"),
        ("a", {"layer": 3}, "layer .* 0 to 2"),
        ("a", {"head": -1}, "head .* 0 to 3"),
    ],
    ids=["empty", "huge", "layer", "head"],
)
def test_bad_input_is_refused(tiny, text, options, cause):
    with pytest.raises(GptkitError, match=cause):
        analysis.attention(text, tiny.model, **options)
