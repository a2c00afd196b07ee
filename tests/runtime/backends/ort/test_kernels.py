"""The two kernels for int8 matrices, and the choice between them."""

import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import gptkit
from gptkit.export import build
from gptkit.graphs import copies
from gptkit.graphs.spec import Kernel
from gptkit.runtime.backends.ort import kernel_choice
from gptkit.runtime.backends.ort.backend import OrtBackend
from gptkit.runtime.backends.ort.cache import Cache
from gptkit.runtime.backends.protocol import Feed
from gptkit.runtime.fidelity import compare
from tests.tiny import run

FILES = Path(__file__).parents[1] / "released" / "files"
IDS = np.random.default_rng(0).integers(0, 256, 100).tolist()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("GPTKIT_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="module")
def int8(make_tiny):
    return make_tiny("int8")


@pytest.fixture
def load(monkeypatch):
    def with_kernel(bundle, kernel):
        monkeypatch.setenv("GPTKIT_KERNEL", kernel)
        return gptkit.load(bundle, provider="cpu", threads=1, speculate=False)

    return with_kernel


@pytest.fixture
def trials(monkeypatch):
    """A tiny model takes part in trials, which take the seconds that the test sets."""
    seconds = {Kernel.INTEGER: 2, Kernel.BLOCKWISE: 1}
    monkeypatch.setattr(kernel_choice, "_LEAST_WEIGHTS", 0)
    monkeypatch.setattr(kernel_choice, "_step_seconds", lambda _, __, kernel: seconds.pop(kernel))
    return seconds


def kernels_of(model, work):
    used, session = Counter(), OrtBackend.session
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OrtBackend, "session", lambda *a: used.update([a[1].kernel]) or session(*a))
        work(model)
    return set(used)


def decode(model):
    model.generate("Rain", max_new_tokens=3)


@pytest.mark.parametrize(
    ("precision", "settings"),
    [
        ("int8", {"n_embd": 40, "n_inner": 512}),  # a block that is padded, and two whole ones
        ("int8", {"family": "llama", "tie_word_embeddings": False}),
        ("int4", {"family": "gpt_neox"}),
    ],
)
def test_the_blockwise_kernel_is_no_further_from_transformers(make_tiny, load, precision, settings):
    made = make_tiny(precision, **settings)
    expected = run(made.reference, IDS)[0]
    integer, in_blocks = (
        compare(expected, load(made.bundle, kernel).forward(IDS).logits).kl for kernel in Kernel
    )
    assert in_blocks != integer
    assert in_blocks < 1.1 * integer


@pytest.mark.parametrize("tied", [True, False])
def test_the_twin_takes_either_kernel(make_tiny, load, monkeypatch, tied):
    monkeypatch.setattr(build, "MIN_WEIGHTS_FOR_TWIN", 0)
    made = make_tiny(tie_word_embeddings=tied)
    expected = run(made.reference, IDS)[0]
    for kernel in Kernel:
        cache = Cache(load(made.bundle, kernel).backend.twin)
        [output] = cache.feed([Feed(cache.join(100), IDS, 100)])
        assert compare(expected, output.logits).top1 > 0.85


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_a_bundle_of_format_1_takes_either_kernel(load, precision):
    integer, in_blocks = (
        load(FILES / precision, kernel).forward("Rain").logits for kernel in Kernel
    )
    assert 0 < compare(integer, in_blocks).kl < 0.02


def test_only_decoding_a_few_rows_takes_the_winner(int8, load, trials):
    model = load(int8.bundle, "auto")
    assert kernels_of(model, lambda m: m.score(IDS[:9])) == {Kernel.INTEGER}
    assert len(trials) == 2  # which scoring did not need
    assert kernels_of(model, decode) == {Kernel.BLOCKWISE}
    assert kernels_of(model, lambda m: m.generate(IDS, max_new_tokens=1)) == {Kernel.INTEGER}
    prompts = [[n] for n in range(9)]
    batch = kernels_of(
        model, lambda m: m.generate_batch(prompts, max_new_tokens=2, ignore_eos=True)
    )
    assert batch == {Kernel.INTEGER}
    assert not trials
    assert kernels_of(load(int8.bundle, "auto"), decode) == {Kernel.BLOCKWISE}  # remembered


def test_a_close_trial_keeps_the_integer_kernel(int8, load, trials):
    trials[Kernel.BLOCKWISE] = 1.95
    assert kernels_of(load(int8.bundle, "auto"), decode) == {Kernel.INTEGER}


@pytest.mark.parametrize("kernel", Kernel)
def test_a_pinned_kernel_gives_a_prompt_the_same_text_in_any_batch(int8, load, trials, kernel):
    model, options = load(int8.bundle, kernel), {"temperature": 1, "seed": 3, "max_new_tokens": 20}
    prompts = [IDS[n : 2 * n] for n in range(1, 12)]
    alone = [model.generate(prompt, **options) for prompt in prompts]
    assert model.generate_batch(prompts, **options) == alone
    assert len(trials) == 2


def test_an_unknown_kernel_is_refused(int8, load):
    with pytest.raises(gptkit.GptkitError, match=r"GPTKIT_KERNEL.*blockwise"):
        load(int8.bundle, "fast")


def test_a_cache_that_cannot_be_written_leaves_the_integer_kernel(int8, load, trials, home):
    home.write_text("not a folder")
    assert kernels_of(load(int8.bundle, "auto"), decode) == {Kernel.INTEGER}


def test_the_copy_in_the_cache_is_written_once_and_again_if_changed(int8, load):
    expected = load(int8.bundle, "blockwise").forward(IDS).logits
    [copy] = copies.folder().glob("*.weights")
    written = copy.stat().st_mtime_ns
    load(int8.bundle, "blockwise").forward(IDS)
    assert copy.stat().st_mtime_ns == written
    copy.write_bytes(bytes(copy.stat().st_size))
    os.utime(copy, ns=(written, written + 10**9))
    np.testing.assert_array_equal(load(int8.bundle, "blockwise").forward(IDS).logits, expected)
