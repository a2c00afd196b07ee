"""A bundle whose files change under a loaded model gives the same results, or an error."""

import os
import shutil
import sys

import pytest

import gptkit
from gptkit import GptkitError
from gptkit.bundle import Bundle
from gptkit.bundle.layout import WEIGHTS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it locks a mapped file")


@pytest.fixture
def model(tiny, tmp_path):
    return loaded_copy(tiny.bundle, tmp_path)


def loaded_copy(bundle, folder, **options):
    model = gptkit.load(shutil.copytree(bundle, folder / "bundle"), threads=1, **options)
    text_of(model)
    return model


def text_of(model):
    return model.generate("Some words", max_new_tokens=8).text


def write_over(path):
    """Other contents, of the same size and date, as `cp -p` might leave."""
    before = path.stat()
    path.write_bytes(path.read_bytes()[::-1])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("change", [write_over, lambda path: path.write_bytes(b"")])
def test_weights_that_are_written_over_are_refused_until_put_back(tiny, model, change):
    stream = model.stream("a", max_new_tokens=50, ignore_eos=True)
    next(stream)
    assert model.weights.W_E.size
    change(model.bundle.folder / WEIGHTS)
    uses = [model.generate, model.forward, model.score, lambda text: model.embed([text])]
    for use in (
        *uses,
        lambda _: list(stream),
        lambda _: model.bundle.weights(),
        lambda _: model.weights,
    ):
        with pytest.raises(GptkitError, match="written over while in use"):
            use("Some words")
    shutil.copyfile(tiny.bundle / WEIGHTS, model.bundle.folder / WEIGHTS)
    assert text_of(model) == text_of(tiny.model)


def test_so_are_quantised_weights(make_tiny, tmp_path):
    model = loaded_copy(make_tiny("int8").bundle, tmp_path, provider="cpu")
    native = gptkit.load(model.bundle.folder, threads=1)
    before = text_of(native)
    (model.bundle.folder / model.bundle.manifest.weights_file).write_bytes(b"")
    with pytest.raises(GptkitError, match="written over while in use"):
        text_of(model)
    assert text_of(native) == before  # it runs its own packed copy


def test_a_change_during_the_last_pass_is_noticed(model, monkeypatch):
    def run(*arguments):
        real(*arguments)
        write_over(model.bundle.folder / WEIGHTS)

    real = gptkit.runtime.backends.ort.session.ort.InferenceSession.run_with_iobinding
    monkeypatch.setattr("onnxruntime.InferenceSession.run_with_iobinding", run)
    with pytest.raises(GptkitError, match="written over while in use"):
        model.forward("a")


@pytest.mark.parametrize("change", [os.utime, os.unlink, lambda path: path.chmod(0o400)])
def test_a_change_that_keeps_the_contents_does_no_harm(tiny, model, change):
    change(model.bundle.folder / WEIGHTS)
    assert text_of(model) == text_of(tiny.model)


def test_weights_that_are_moved_into_place_never_reach_a_new_graph(tiny, model, tmp_path):
    write_over(shutil.copyfile(tiny.bundle / WEIGHTS, tmp_path / "other"))
    (tmp_path / "other").replace(model.bundle.folder / WEIGHTS)
    assert text_of(model) == text_of(tiny.model)
    with pytest.raises(GptkitError, match="written over while in use"):
        model.forward("a", attentions=True)


def test_large_weights_of_the_same_size_and_date_are_hashed_again(make_tiny):
    folder = make_tiny(n_embd=128, n_layer=6).bundle
    write_over(folder / WEIGHTS)
    with pytest.raises(GptkitError, match="does not match its checksum"):
        Bundle(folder)
