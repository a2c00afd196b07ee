"""A tied embedding in int8 is read from the head's integers."""

import numpy as np
import pytest

import gptkit
from gptkit.bundle import Bundle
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


def test_every_channel_is_kept(muted):
    bundle, table = muted
    rows = embedding.embedding_rows(bundle)(EVERY_ID)
    assert max(map(relative_error, rows.T, table.T)) < 0.04


def test_a_row_is_the_same_alone(muted):
    rows = embedding.embedding_rows(muted[0])
    np.testing.assert_array_equal([rows(np.array([[n]]))[0, 0] for n in EVERY_ID], rows(EVERY_ID))
