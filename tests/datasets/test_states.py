"""`embed` and `extract`, against hooks on transformers."""

import json

import numpy as np
import pytest

from gptkit import GptkitError, datasets
from gptkit.datasets.jobs import states
from tests.hooks import run_hooked
from tests.tiny import VOCAB, run

START = VOCAB - 1
TEXTS = ["It rains.", "", "x", "café and more"]
LONG = "It pours on and on. " * 11


@pytest.mark.parametrize(("pooling", "pool"), [("mean", np.s_[1:]), ("first", [1]), ("last", [-1])])
def test_several_layers_are_pooled_without_the_start_token(tiny, pooling, pool):
    rows = datasets.embed([*TEXTS, LONG], tiny.model, layer=[1, -1], pooling=pooling)
    empty = rows.pop(1)
    assert empty["embedding_1"] is None and "empty" in empty["error"]
    for row in rows:
        ids = [START, *tiny.model.encode(row["text"])]
        hidden = run(tiny.reference, ids[:160])[1]
        if len(ids) > 160:
            hidden = np.hstack([hidden, run(tiny.reference, ids[80:])[1][:, 80:]])
        for layer in (1, -1):
            expected = hidden[layer][pool].mean(0)
            np.testing.assert_allclose(row[f"embedding_{layer}"], expected, atol=1e-3)


def test_one_layer_is_as_the_model_embeds_it(tiny):
    for options in ({}, {"start_token": False}):
        [row] = datasets.embed(["rain"], tiny.model, **options)
        np.testing.assert_array_equal(row["embedding"], tiny.model.embed(["rain"], **options)[0])
    with pytest.raises(GptkitError, match="layer must be"):
        datasets.embed(["rain"], tiny.model, layer=4)


def mapped(folder, name):
    shards = json.loads((folder / "extract.json").read_text())["shards"]
    arrays = [np.load(folder / name / f"{shard}.npy", mmap_mode="r") for shard in shards]
    assert list(map(len, arrays)) == list(shards.values())
    return arrays


def test_each_vector_has_its_row_position_and_token(each_family, tmp_path, monkeypatch):
    monkeypatch.setattr(states, "_SHARD_BYTES", 5000)
    names = ["blocks.1.attn.hook_z", "blocks.2.mlp.hook_post", "blocks.0.attn.hook_pattern"]
    folder = tmp_path / "a" / "b"
    summary = datasets.extract([*TEXTS, LONG], each_family.model, capture=names, output=folder)
    assert summary == {"rows": 5, "errors": 2, "n_tokens": 27}
    shards = list(zip(*(mapped(folder, name) for name in (*states.INDEX, *names)), strict=True))
    assert [sorted(set(shard[0])) for shard in shards] == [[0], [2, 3]]
    for rows, positions, tokens, z, post, pattern in shards:
        for row in set(rows):
            own, ids = rows == row, [START, *each_family.model.encode(TEXTS[row])]
            assert (tokens[own].tolist(), positions[own].tolist()) == (ids, list(range(len(ids))))
            _, expected = run_hooked(each_family.reference, ids)
            by_head = pattern[own].swapaxes(0, 1)
            for name, found in zip(
                names, (z[own], post[own], by_head[..., : len(ids)]), strict=True
            ):
                np.testing.assert_allclose(found, expected[name], atol=1e-3)
            assert not by_head[..., len(ids) :].any()
    listed = [json.loads(line) for line in (folder / "rows.jsonl").read_text().splitlines()]
    assert [row["n_tokens"] for row in listed] == [10, None, 2, 15, None]
    assert "attention can be kept only" in listed[4]["error"]


def test_a_long_row_is_windowed_and_a_folder_is_never_mixed(tiny, tmp_path):
    options = {"capture": "ln_final.hook_out", "output": tmp_path, "start_token": False}
    summary = datasets.extract([LONG], tiny.model, **options)
    ids = tiny.model.encode(LONG)
    parts = run(tiny.reference, ids[:160])[1][-1], run(tiny.reference, ids[80:])[1][-1, 80:]
    np.testing.assert_allclose(mapped(tmp_path, options["capture"])[0], np.vstack(parts), atol=1e-3)
    assert datasets.extract([LONG], tiny.model, **options) == summary
    with pytest.raises(GptkitError, match="not empty"):
        datasets.extract(["other"], tiny.model, **options)
