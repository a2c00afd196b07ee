"""Table jobs under edits, against torch hooks on transformers."""

import numpy as np
import pytest

from gptkit import GptkitError, Hook, Patch, datasets
from gptkit.datasets.jobs.job import TableJob
from gptkit.datasets.table import Size
from gptkit.runtime.logits import log_softmax
from tests.hooks import run_hooked
from tests.tiny import VOCAB

TEXTS = ["It rains.", "It rained a lot.", "It is."]
NAME, FINAL = "blocks.1.hook_mlp_out", "ln_final.hook_out"
EDITS = [Hook(NAME, lambda x, _: x.clip(0)), Patch(NAME, 2, positions=-2, neurons=[3])]


def reference(tiny, text):
    def edit(name, x):
        if name == NAME:
            x[:] = x.clip(0)
            x[-2, 3] = 2

    ids = [VOCAB - 1, *tiny.model.encode(text)]
    return ids, *run_hooked(tiny.reference, ids, edit)


def test_each_row_is_edited_from_its_own_end(tiny, tmp_path):
    scores = datasets.score(TEXTS, tiny.model, edits=EDITS)
    vectors = datasets.embed(TEXTS, tiny.model, edits=EDITS)
    datasets.extract(TEXTS, tiny.model, capture=FINAL, output=tmp_path / "out", edits=EDITS)
    states = []
    for text, score, vector in zip(TEXTS, scores, vectors, strict=True):
        ids, logits, found = reference(tiny, text)
        expected = log_softmax(logits)[range(len(ids) - 1), ids[1:]].sum()
        assert score["log_prob"] == pytest.approx(expected, abs=1e-3)
        np.testing.assert_allclose(vector["embedding"], found[FINAL][1:].mean(0), atol=1e-4)
        states.append(found[FINAL])
    saved = np.load(tmp_path / "out" / FINAL / "000000.npy")
    np.testing.assert_allclose(saved, np.concatenate(states), atol=1e-4)
    same = tiny.model.embed(TEXTS, edits=EDITS)
    np.testing.assert_array_equal(same, [row["embedding"] for row in vectors])


def test_positions_count_through_a_long_rows_windows(tiny):
    text, patch = "It pours on and on. " * 11, Patch(FINAL, 7, positions=-1)
    [row] = datasets.embed([text], tiny.model, pooling="last", edits=[patch])
    assert (row["embedding"] == 7).all()


@pytest.mark.parametrize("job", [datasets.score, datasets.embed, datasets.generate])
def test_a_hook_that_fails_spoils_one_row_and_no_row_is_run_again(tiny, job):
    openings = []

    def picky(x, positions):
        openings.extend(positions[positions == 0])
        if len(x) > 12:
            raise ValueError("too long")

    rows = job(TEXTS, tiny.model, edits=[Hook(NAME, picky)])
    assert [row["error"] is None for row in rows] == [True, False, True]
    assert f"hook picky at {NAME}" in rows[1]["error"]
    assert len(openings) == 3


def test_the_saved_activations_of_a_row_whose_hook_failed_are_nan(tiny, tmp_path):
    hook = Hook(NAME, lambda x, _: x[:12])
    summary = datasets.extract(
        TEXTS, tiny.model, capture=FINAL, output=tmp_path / "o", edits=[hook]
    )
    saved, rows = (np.load(tmp_path / "o" / name / "000000.npy") for name in (FINAL, "row"))
    assert summary["errors"] == 1
    np.testing.assert_array_equal(np.isnan(saved).any(1), rows == 1)


@pytest.mark.parametrize("job", [datasets.score, datasets.embed, datasets.generate])
def test_a_wrong_name_is_refused_before_any_row(tiny, job):
    with pytest.raises(GptkitError, match="nearest"):
        job(TEXTS, tiny.model, edits=[Patch("blocks.1.mlp_out", 0)])


def test_a_table_takes_no_captures(tiny):
    with pytest.raises(GptkitError, match="`extract` saves them"):
        datasets.generate(TEXTS, tiny.model, capture=NAME)


def test_one_functions_results_are_never_taken_for_anothers(tiny, tmp_path, monkeypatch):
    def run(output, fn):
        datasets.extract(TEXTS, tiny.model, capture=FINAL, output=output, edits=[Hook(NAME, fn)])

    def interrupted(x, _):
        if len(x) > 12:
            raise KeyboardInterrupt

    run(tmp_path / "whole", lambda x, _: x)
    with pytest.raises(GptkitError, match="not empty"):
        run(tmp_path / "whole", lambda x, _: -x)

    monkeypatch.setattr(TableJob, "size", lambda *_: Size(1, 1000))
    options = {"output": tmp_path / "out.csv", "edits": [Hook(NAME, interrupted)]}
    with pytest.raises(KeyboardInterrupt):
        datasets.score(TEXTS, tiny.model, **options)
    with pytest.raises(GptkitError, match="Cannot resume: a hook"):
        datasets.score(TEXTS, tiny.model, **options)
