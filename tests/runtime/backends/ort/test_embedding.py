"""A tied embedding in int8 is read from the head's integers."""

import os

import numpy as np
import pytest

import gptkit
from gptkit.bundle import Bundle
from gptkit.graphs import copies
from gptkit.runtime.backends.ort import embedding
from tests.tiny import VOCAB, make_model, relative_error, save

EVERY_ID = np.arange(VOCAB)


@pytest.fixture(scope="module")
def muted(tmp_path_factory):
    """A bundle and its true embedding. Its head has no use for some channels."""
    folder, reference = tmp_path_factory.mktemp("muted"), make_model(n_layer=1, n_embd=64)
    reference.transformer.ln_f.weight.data[::4] = 0
    gptkit.export_model(save(reference, folder / "in"), folder / "out", precision="int8")
    return Bundle(folder / "out"), reference.transformer.wte.weight.data.numpy()


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty cache, which even a tiny model uses."""
    monkeypatch.setenv("GPTKIT_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(embedding, "_MOST_IN_MEMORY", 0)
    return tmp_path / "home"


def test_every_channel_is_kept(muted):
    bundle, table = muted
    rows = embedding.embedding_rows(bundle)(EVERY_ID)
    assert max(map(relative_error, rows.T, table.T)) < 0.04


def test_a_row_is_the_same_alone_and_without_a_cache(muted, home):
    home.write_text("not a folder")
    expected = embedding.embedding_rows(muted[0])(EVERY_ID)
    home.unlink()
    rows = embedding.embedding_rows(muted[0])
    assert list(copies.folder().glob("*.rows"))
    np.testing.assert_array_equal([rows(np.array([[n]]))[0, 0] for n in EVERY_ID], expected)


def test_the_copy_in_the_cache_is_written_once_and_again_if_changed(muted, home):
    expected = embedding.embedding_rows(muted[0])(EVERY_ID)
    [copy] = copies.folder().glob("*.rows")
    written = copy.stat().st_mtime_ns
    embedding.embedding_rows(muted[0])
    assert copy.stat().st_mtime_ns == written
    copy.write_bytes(bytes(copy.stat().st_size))
    os.utime(copy, ns=(written, written + 10**9))
    np.testing.assert_array_equal(embedding.embedding_rows(muted[0])(EVERY_ID), expected)
