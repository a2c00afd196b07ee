"""The compiled kernels, and the structures of `c/engine.h`."""

import ctypes
from ctypes import c_char_p, c_float, c_int, c_int32, c_int64, c_size_t, c_void_p
from enum import IntEnum
from functools import cache
from importlib.util import find_spec

from gptkit.base.errors import GptkitError

LAYOUT = 3
TILE, GROUP, PLANES = 16, 64, 4
QUERIES, MAX_TOP, MAX_THREADS = 6, 320, 64
MOST_REPEATS, GUESSES = 32, 4

NOT_BUILT = (
    "gptkit's own kernels were not built when it was installed. They need gcc or clang, on Linux "
    "or macOS. Install one, and repeat gptkit's `pip install` with --force-reinstall --no-deps "
    "--no-cache-dir."
)


class Operation(IntEnum):
    (
        TOKEN_ROW, HEAD_ROW, POSITION_ROW, ADD, MULTIPLY, AFFINE, LAYER_NORM, RMS_NORM,
        GELU_TANH, GELU_ERF, RELU, SILU, MIX, ROUND_BYTES, ROUND_NIBBLES, ROUND_HALVES,
        ADD_SPIKES, DOT, ROTATE,
        REMEMBER, GATHER, BYTES, NIBBLES, SCORES, SOFTMAX, WEIGH, HEAD, SHORTLIST,
    ) = range(28)  # fmt: skip


class Rows(IntEnum):
    ALL, STATE, LOGIT = range(3)


class Instruction(ctypes.Structure):
    _fields_ = (
        *((name, c_int32) for name in ("operation", "rows", "y", "x", "other")),
        *((name, c_int32) for name in ("inputs", "outputs", "size", "window")),
        ("number", c_float),
        *((name, c_void_p) for name in ("weights", "extra", "scale", "bias")),
    )


# `Row` and `Wanted` are rows of 64-bit integers in NumPy arrays.
ROW_FIELDS, WANTED_FIELDS = 7, 5


class Pass(ctypes.Structure):
    _fields_ = (
        ("program", c_void_p),
        ("arena", c_void_p),
        ("stride", c_int64),
        ("counts", c_int64 * 3),
        *((name, c_void_p) for name in ("rows", "states", "wanted")),
        *((name, c_int64) for name in ("heads", "key_heads", "head_size", "tokens")),
        ("maps", c_void_p),
        ("places", c_int64),
        ("scratch", c_void_p),
        ("scratch_stride", c_int64),
        ("threads", c_int64),
    )


class Race(ctypes.Structure):
    """As in `c/guess.c`."""

    _fields_ = (
        ("logits", c_void_p),
        ("tokens", c_void_p),
        ("count", c_int64),
        ("repeats", c_int64 * (2 * MOST_REPEATS)),
        ("repeat_count", c_int64),
        ("temperature", ctypes.c_double),
        ("noise", ctypes.c_uint64),
        ("guesses", c_int32 * GUESSES),
        ("chances", c_float * GUESSES),
    )


def is_built() -> bool:
    return _path() is not None


@cache
def library() -> ctypes.CDLL:
    """Its functions run without the interpreter's lock."""
    path = _path()
    if path is None:
        raise GptkitError(NOT_BUILT)
    try:
        loaded = ctypes.CDLL(path)
    except OSError as error:
        raise GptkitError(f"gptkit's own kernels cannot be loaded: {error}.") from None
    if not hasattr(loaded, "gptkit_layout") or loaded.gptkit_layout() != LAYOUT:
        raise GptkitError("gptkit's own kernels were built from other sources. Install it again.")
    signatures = {
        "gptkit_kernel": (c_void_p, [c_char_p]),
        "gptkit_run": (None, [c_void_p, c_void_p, c_int, c_int]),
        "gptkit_guess": (c_int, [c_void_p]),
        "gptkit_block_bytes": (c_size_t, [c_int]),
        "gptkit_move": (None, [c_void_p, *[c_int] * 5]),
    }
    for name, (result, arguments) in signatures.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


def round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _path() -> str | None:
    spec = find_spec(f"{__package__}._kernels")
    return spec.origin if spec else None
