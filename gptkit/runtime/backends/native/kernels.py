"""Choose the instruction set. Each must give the scalar kernel's bits before it is trusted."""

import hashlib
import math
import os
from functools import cache

import numpy as np

from gptkit.architecture.config import Config
from gptkit.base.arrays import Array
from gptkit.base.checks import check_choice
from gptkit.base.errors import GptkitError
from gptkit.base.progress import log
from gptkit.bundle.layout import HEAD, HEAD_INPUT, MEAN_ROW
from gptkit.runtime.backends.native.cache import NativeCache
from gptkit.runtime.backends.native.library import GROUP, library
from gptkit.runtime.backends.native.machine import Target
from gptkit.runtime.backends.native.packed_model import PackedModel
from gptkit.runtime.backends.native.packing import CheckedTensors, packed_tensors
from gptkit.runtime.backends.protocol import Feed

NAMES = ("avx512vnni", "avxvnni", "avx2", "neon", "scalar")  # the best first

_SIZES = {"vocab_size": 40, "n_positions": 32, "n_embd": 96, "n_inner": 80, "n_head": 3}


def address(name: str) -> int | None:
    """None if this CPU or this build lacks it."""
    found: int | None = library().gptkit_kernel(name.encode())
    return found


def chosen() -> str:
    """The one that GPTKIT_SIMD names, or else the best."""
    if pinned := os.environ.get("GPTKIT_SIMD"):
        check_choice("The variable GPTKIT_SIMD", pinned, NAMES)
        if not address(pinned):
            here = ", ".join(filter(address, NAMES))
            raise GptkitError(f"GPTKIT_SIMD is {pinned}, and this machine has only {here}.")
        if not agrees(pinned):
            raise GptkitError(f"The {pinned} kernel gives wrong results here. Unset GPTKIT_SIMD.")
        return pinned
    return next(name for name in NAMES if address(name) and agrees(name))


def is_worth_running() -> bool:
    """The scalar kernel is slower than ONNX Runtime, so it runs only where it is asked for."""
    return bool(os.environ.get("GPTKIT_SIMD")) or chosen() != "scalar"


@cache
def agrees(name: str) -> bool:
    same = name == "scalar" or _trial(name) == _trial("scalar")
    if not same:
        log.warning("The %s kernel disagrees with the plain one, and is not used.", name)
    return same


def _trial(name: str) -> bytes:
    """The logits of a small model with both kinds of matrix, from passes of every size of band."""
    config, packed = _small_model()
    cache = NativeCache(
        PackedModel(Target(config, config.vocab_size, address(name) or 0, 1), packed)
    )
    slot, results = cache.join(config.n_positions), []
    for count in range(1, 8):
        feed = Feed(slot, range(count, 2 * count), count, top=3 if count == 7 else 0)
        results.append(cache.feed([feed])[0].logits.tobytes())
    return b"".join(results)


@cache
def _small_model() -> tuple[Config, dict[str, Array]]:
    config = Config.from_dict(_SIZES | {"n_layer": 1})
    width, vocab = config.n_embd, config.vocab_size
    shapes = config.weight_shapes() | {
        f"{HEAD}.weight": (width, vocab),
        f"{HEAD}.bias": (vocab,),
        f"{HEAD_INPUT}.mean": (width,),
        f"{HEAD_INPUT}.spread": (width,),
        MEAN_ROW: (width, 1),
    }
    del shapes["wte.weight"]
    tensors = {name: _floats(name, *shape) for name, shape in shapes.items()}
    for name in ("h.0.attn.c_attn", "h.0.attn.c_proj", HEAD):
        inputs, outputs = shapes[f"{name}.weight"]
        # From -64 to 63, so that neighbours reach the limit of their sum.
        tensors[f"{name}.weight"] = _noise(name, inputs, outputs).view(np.int8) >> 1
        tensors[f"{name}.scale"] = _floats(name, outputs) / 400
    for name in ("h.0.mlp.c_fc", "h.0.mlp.c_proj"):
        inputs, outputs = shapes[f"{name}.weight"]
        groups = -(-inputs // GROUP)
        tensors[f"{name}.weight"] = _noise(name, outputs, groups, GROUP // 2)
        tensors[f"{name}.zero"] = _noise(name, outputs, -(-groups // 2))
        tensors[f"{name}.scale"] = _floats(name, outputs, groups) / 50
    return config, dict(packed_tensors(config, CheckedTensors(set(tensors), tensors.__getitem__)))


def _noise(seed: str, *shape: int) -> Array:
    """From a hash, since NumPy's generators are slow to import."""
    stream = hashlib.shake_128(seed.encode()).digest(math.prod(shape))
    return np.frombuffer(stream, np.uint8).reshape(shape)


def _floats(seed: str, *shape: int) -> Array:
    """From -1 to 1, and never 0."""
    return (_noise(seed, *shape).astype(np.float32) - 127.5) / 128
