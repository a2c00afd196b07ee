"""C checks nothing, so whatever is wrong must be refused or mended before it runs."""

import json
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest

import gptkit
from gptkit import GptkitError
from gptkit.bundle.layout import CONFIG, GRAPH_FOLDER, MANIFEST, Ridge
from gptkit.bundle.manifest import describe_file
from gptkit.files import cache
from gptkit.runtime.backends.native import kernels
from gptkit.runtime.backends.protocol import MAX_TOP, MAX_TREE, Feed
from tests.odd import CONTEXT
from tests.runtime.backends.native.workout import digest

SPIKES = "h.0.mlp.c_proj.spikes"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("GPTKIT_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


class Copy:
    """A bundle whose checksums are made to fit any damage, as a faulty writer's would."""

    def __init__(self, bundle, tmp_path):
        self.folder = shutil.copytree(bundle, tmp_path / "bundle")
        self.manifest = json.loads((self.folder / MANIFEST).read_text())

    def tensor(self, part, name):
        file, offset, dtype, shape = self.manifest["tensors"][part][name]
        return np.memmap(self.folder / GRAPH_FOLDER / file, dtype, "r+", offset, tuple(shape))

    def run(self):
        files = {name: describe_file(self.folder / name) for name in self.manifest["files"]}
        (self.folder / MANIFEST).write_text(json.dumps(self.manifest | {"files": files}))
        model = gptkit.load(self.folder, provider="native", threads=1)
        return model.generate([256, 1, 2, 1], max_new_tokens=8, ignore_eos=True)


def test_any_tensor_of_the_wrong_shape_or_type_is_named(odd, tmp_path):
    copy = Copy(odd.bundle, tmp_path)
    for index in copy.manifest["tensors"].values():
        for name, (file, offset, dtype, shape) in list(index.items()):
            if name.startswith("h.1."):
                continue
            shorter = [file, offset, dtype, [shape[0] - 1, *shape[1:]]]
            retyped = [file, offset, "int8" if dtype == "uint8" else "uint8", shape]
            for index[name] in (shorter, retyped):
                with pytest.raises(GptkitError, match=r"is damaged: its tensor .* wrong shape"):
                    copy.run()
            index[name] = [file, offset, dtype, shape]
    assert copy.run().token_ids


def test_a_tensor_that_is_not_listed_is_named(odd, tmp_path):
    copy = Copy(odd.bundle, tmp_path)
    del copy.manifest["tensors"]["model"]["h.1.mlp.c_fc.scale"]
    with pytest.raises(GptkitError, match=r"does not list the tensor 'h\.1\.mlp\.c_fc\.scale'"):
        copy.run()


@pytest.mark.parametrize("key", ["vocab_size", "n_positions", "n_inner", "n_layer"])
def test_so_is_one_that_is_smaller_than_the_configuration_says(odd_model, key, tmp_path):
    copy = Copy(odd_model("gpt2-int8").bundle, tmp_path)
    config = json.loads((copy.folder / CONFIG).read_text())
    (copy.folder / CONFIG).write_text(json.dumps(config | {key: config[key] + 1}))
    with pytest.raises(GptkitError, match=r"is damaged: .* tensor"):
        copy.run()


@pytest.mark.parametrize("value", [-1, 45, 2**32])
def test_a_spike_outside_its_layer(odd_model, value, tmp_path):
    copy = Copy(odd_model("llama-int8").bundle, tmp_path)
    copy.tensor("model", SPIKES)[0] = value
    with pytest.raises(GptkitError, match="a neuron that does not exist"):
        copy.run()


@pytest.mark.parametrize("value", [-1, 259, 2**32])
def test_a_ridge_outside_the_vocabulary(odd_model, value, tmp_path):
    copy = Copy(odd_model("gpt2-ridge-int4").bundle, tmp_path)
    copy.tensor("ridge", Ridge.TOKENS)[-1] = value
    with pytest.raises(GptkitError, match="tokens that do not exist"):
        copy.run()


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_ridge_of_nonsense_costs_only_time(odd_model, value, tmp_path):
    copy = Copy(odd_model("gpt2-ridge-int4").bundle, tmp_path)
    expected = copy.run().token_ids
    copy.tensor("ridge", f"{Ridge.HEAD}.bias")[::2] = value
    assert copy.run().token_ids == expected


def test_weights_that_would_saturate_on_some_cpus(odd_model, tmp_path):
    copy = Copy(odd_model("gpt2-int8").bundle, tmp_path)
    copy.tensor("model", "h.0.attn.c_attn.weight")[:2, 0] = 64, 65
    with pytest.raises(GptkitError, match="would saturate"):
        copy.run()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_random_bytes_in_any_tensor_give_a_text_or_an_error(odd, tmp_path):
    copy, draw, errors = Copy(odd.bundle, tmp_path), random.Random(0), 0
    tensors = [(part, name) for part, index in copy.manifest["tensors"].items() for name in index]
    for part, name in (pair for pair in tensors if not pair[1].startswith("h.1.")):
        raw = copy.tensor(part, name).reshape(-1).view(np.uint8)
        sound = raw.copy()
        raw[:] = np.frombuffer(draw.randbytes(len(raw)), np.uint8)
        try:
            assert max(copy.run().token_ids) < 257
        except GptkitError:
            errors += 1
        raw[:] = sound
    assert errors


def test_a_damaged_twin_is_refused_too(odd_model, tmp_path):
    copy = Copy(odd_model("gpt2-twin-fp32").bundle, tmp_path)
    copy.manifest["tensors"]["twin"]["h.0.mlp.c_fc.weight"][3][0] -= 1
    with pytest.raises(GptkitError, match="is damaged"):
        copy.run()
        gptkit.load(copy.folder, provider="native").backend.draft_model.cache()


def rewrite_memo(change):
    def damage(packed, memo):
        version, index = json.loads(memo.read_text())
        memo.write_text(json.dumps([version, change(index)]))

    return damage


DAMAGE = {
    "removed": lambda packed, memo: packed.unlink(),
    "emptied": lambda packed, memo: packed.write_bytes(b""),
    "cut off": lambda packed, memo: packed.write_bytes(packed.read_bytes()[:-64]),
    "zeroed": lambda packed, memo: packed.write_bytes(bytes(packed.stat().st_size)),
    "no memo": lambda packed, memo: memo.unlink(),
    "half a memo": lambda packed, memo: memo.write_text(memo.read_text()[:99]),
    "another kind of memo": lambda packed, memo: memo.write_text("true"),
    "a list for an index": rewrite_memo(list),
    "a tensor lost": rewrite_memo(lambda index: dict(list(index.items())[1:])),
    "negative offsets": rewrite_memo(
        lambda index: {name: [file, -(2**40), *rest] for name, (file, _, *rest) in index.items()}
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_packed_weights_are_packed_again(odd_model, home, damage):
    odd = odd_model("gpt2-int8")
    gptkit.load(odd.bundle, provider="native")
    [packed] = (home / cache.PACKED).iterdir()
    whole = packed.read_bytes()
    DAMAGE[damage](packed, home / cache.MEMOS / f"{packed.stem}.json")
    assert digest(gptkit.load(odd.bundle, provider="native", threads=1)) == digest(odd.model)
    assert packed.read_bytes() == whole


def test_sound_ones_are_packed_once_and_outlive_their_file(odd_model, home):
    odd = odd_model("gpt2-int8")
    gptkit.load(odd.bundle, provider="native")
    [packed] = (home / cache.PACKED).iterdir()
    written = packed.stat().st_ino, packed.stat().st_mtime_ns
    model = gptkit.load(odd.bundle, provider="native", threads=1)
    assert (packed.stat().st_ino, packed.stat().st_mtime_ns) == written
    shutil.rmtree(home)
    assert digest(model) == digest(odd.model)


def test_a_cache_that_cannot_be_written_is_done_without(odd, home):
    home.write_text("A file is in its way, which stops even root.")
    assert digest(gptkit.load(odd.bundle, provider="native", threads=2)) == digest(odd.model)


@pytest.mark.parametrize(
    "fields",
    [
        {"tokens": [-1]},
        {"tokens": [263]},
        {"tokens": [1] * CONTEXT},
        {"tokens": [1] * (MAX_TREE + 1), "parents": [-1] * (MAX_TREE + 1)},
        {"tokens": [1], "top": MAX_TOP + 1},
        {"tokens": [1], "top": -1},
    ],
)
def test_a_feed_that_c_would_follow_out_of_its_tables(odd_model, fields):
    own = odd_model("gpt2-int8").model.backend.cache()
    sound, slot = own.join(CONTEXT), own.join(CONTEXT)
    own.feed([Feed(slot, [1])])
    with pytest.raises(GptkitError):
        own.feed([Feed(sound, [1]), Feed(slot, logits=1, **fields)])
    assert (sound.length, slot.length) == (0, 1)


def test_an_instruction_set_that_is_unknown_or_absent(odd_model, monkeypatch):
    bundle = odd_model("gpt2-int8").bundle
    monkeypatch.setenv("GPTKIT_SIMD", "sse9")
    with pytest.raises(GptkitError, match=r"GPTKIT_SIMD .*avx2"):
        gptkit.load(bundle, provider="native")
    monkeypatch.setenv("GPTKIT_SIMD", "avx2" if kernels.address("neon") else "neon")
    with pytest.raises(GptkitError, match=r"this machine has only .*scalar"):
        gptkit.load(bundle, provider="native")
    assert gptkit.load(bundle, provider="cpu").provider == "cpu"


@pytest.fixture
def faulty_kernels(monkeypatch):
    """In their trial, all but the plain one have an epsilon that is a little off."""
    target = kernels.Target

    def faulty(config, tokens, kernel, threads):
        if kernel != kernels.address("scalar"):
            config = replace(config, layer_norm_epsilon=1.1 * config.layer_norm_epsilon)
        return target(config, tokens, kernel, threads)

    monkeypatch.setattr(kernels, "Target", faulty)
    kernels.agrees.cache_clear()
    yield
    kernels.agrees.cache_clear()


def test_a_kernel_that_disagrees_is_not_used(odd_model, request, monkeypatch, caplog):
    odd = odd_model("gpt2-int8")
    best = odd.model.backend.kernel
    if best == "scalar":
        pytest.skip("this machine has only the plain kernel")
    request.getfixturevalue("faulty_kernels")
    monkeypatch.delenv("GPTKIT_SIMD", raising=False)
    assert gptkit.load(odd.bundle, provider="native").backend.kernel == "scalar"
    assert gptkit.load(odd.bundle).provider == "cpu"  # which is faster than the plain kernel
    assert f"The {best} kernel disagrees" in caplog.text
    monkeypatch.setenv("GPTKIT_SIMD", best)
    with pytest.raises(GptkitError, match="gives wrong results"):
        gptkit.load(odd.bundle, provider="native")
