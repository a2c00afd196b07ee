"""A bundle's tensors in the layouts of `c/products.h` and `c/head.h`, in the order of their use."""

from collections.abc import Callable, Iterator

import numpy as np

from gptkit.architecture.config import Config
from gptkit.architecture.layers import Linear
from gptkit.base.arrays import Array
from gptkit.bundle.integers import INT4_BLOCK, Fold, mixer
from gptkit.bundle.layout import HEAD, HEAD_INPUT, MEAN_ROW, ROTARY, Ridge
from gptkit.runtime.backends.native.library import GROUP, PLANES, TILE, round_up

Tensors = Iterator[tuple[str, Array]]

RIDGE = "ridge."  # before the names of its tensors
_TOKENS_AT_ONCE = 4096  # of the head, to bound memory


class BadTensor(Exception):
    """A tensor is missing, or is not what the model's configuration calls for."""


class CheckedTensors:
    """A bundle's tensors, each checked as it is read."""

    def __init__(self, names: set[str], read: Callable[[str], Array]) -> None:
        self.names, self._read = names, read

    def __call__(self, name: str, dtype: str, *shape: int) -> Array:
        """A size of -1 may be any."""
        if name not in self.names:
            raise BadTensor(f"it does not list the tensor {name!r}")
        tensor = self._read(name)
        sizes = zip(shape, tensor.shape, strict=False)
        fits = tensor.ndim == len(shape) and all(due in (-1, size) for due, size in sizes)
        if not fits or tensor.dtype != dtype:
            raise BadTensor(f"its tensor {name!r} has the wrong shape or type")
        return tensor

    def floats(self, name: str, *shape: int) -> Array:
        return self(name, "float32", *shape)


def packed_tensors(config: Config, source: CheckedTensors) -> Tensors:
    width = config.n_embd
    for name, layer in config.layers.items():
        pack = _linear if isinstance(layer, Linear) else _norm
        yield from pack(source, name, *layer.shape)
    yield from _head(source, config)
    if RIDGE + Ridge.TOKENS in source.names:
        yield from _ridge(source, width)
    if config.rotary:
        for name in ROTARY:
            yield name, source.floats(name, config.n_positions, config.rotary.size // 2)
    else:
        yield "wpe.weight", source.floats("wpe.weight", config.n_positions, width)
    yield from _embedding(source, config)


def _norm(source: CheckedTensors, name: str, width: int) -> Tensors:
    yield f"{name}.weight", source.floats(f"{name}.weight", width)
    biased = f"{name}.bias" in source.names
    yield f"{name}.bias", source.floats(f"{name}.bias", width) if biased else _zeros(width)
    if f"{name}.spread" in source.names:
        yield from ((f"{name}.{x}", source.floats(f"{name}.{x}", width)) for x in Fold._fields)


def _linear(source: CheckedTensors, name: str, inputs: int, outputs: int) -> Tensors:
    if f"{name}.spikes" in source.names:
        spikes = source(f"{name}.spikes", "int64", -1)
        yield f"{name}.spikes", spikes
        yield f"{name}.rest", source.floats(f"{name}.rest", inputs)
        yield f"{name}.exact", source.floats(f"{name}.exact", len(spikes), outputs)
    yield f"{name}.bias", _padded(source.floats(f"{name}.bias", outputs), TILE)
    if f"{name}.zero" in source.names:
        yield from _int4(source, name, inputs, outputs)
    else:
        yield from _int8(source, name, inputs, outputs)


def _int8(source: CheckedTensors, name: str, inputs: int, outputs: int) -> Tensors:
    matrix = _padded(source(f"{name}.weight", "int8", inputs, outputs), GROUP, TILE)
    pairs = matrix[0::2].astype(np.int16) + matrix[1::2]
    if np.abs(pairs).max() > 128:
        raise BadTensor(f"its tensor {name!r} has weights that would saturate")
    yield f"{name}.scale", _padded(source.floats(f"{name}.scale", outputs), TILE)
    yield f"{name}.sums", pairs.sum(0, np.int32)
    yield f"{name}.bytes", _planes(_lines(_by_output(matrix)))


def _int4(source: CheckedTensors, name: str, inputs: int, outputs: int) -> Tensors:
    groups = -(-inputs // INT4_BLOCK)
    codes = _nibbles(source(f"{name}.weight", "uint8", outputs, groups, INT4_BLOCK // 2))
    zeros = _nibbles(source(f"{name}.zero", "uint8", outputs, -(-groups // 2)))[:, :groups]
    scales = source.floats(f"{name}.scale", outputs, groups).view(np.uint32) >> 4 << 4 | zeros
    yield f"{name}.grids", _lines(_padded(scales, TILE, 1).view(np.uint8)).view(np.float32)[..., 0]
    yield f"{name}.nibbles", _nibble_planes(_padded(codes, TILE, 1))


def _head(source: CheckedTensors, config: Config) -> Tensors:
    width, vocab = config.n_embd, config.vocab_size
    mean, spread = (source.floats(f"{HEAD_INPUT}.{part}", width) for part in ("mean", "spread"))
    mean_row = source.floats(MEAN_ROW, width, 1).ravel()
    tokens = round_up(vocab, TILE)
    high = np.empty((PLANES, tokens // TILE, round_up(width, GROUP) // 32, 4 * TILE), np.uint8)
    low = np.empty((vocab, round_up(width, 2 * GROUP) // 2), np.uint8)
    scale = _zeros(tokens)
    for start, rows, scales in _head_rows(source, config, mean_row, spread):
        end = start + len(rows)
        unsigned = rows.view(np.uint8) ^ 0x80
        planes = _nibble_planes(_padded(unsigned >> 4, TILE, GROUP))
        first, second = np.split(_padded(unsigned & 15, 1, 2 * GROUP), 2, axis=1)
        high[:, start // TILE : round_up(end, TILE) // TILE] = planes
        low[start:end], scale[start:end] = first | second << 4, scales
    yield from _standardiser(HEAD_INPUT, mean, spread)
    yield MEAN_ROW, mean_row
    yield f"{HEAD}.scale", scale
    yield f"{HEAD}.bias", _padded(source.floats(f"{HEAD}.bias", vocab), TILE)
    yield f"{HEAD}.high", high
    yield f"{HEAD}.low", low


def _head_rows(
    source: CheckedTensors, config: Config, mean_row: Array, spread: Array
) -> Iterator[tuple[int, Array, Array]]:
    """A part of the vocabulary at a time: its first token, int8 [tokens, width], and scales."""
    width, vocab = config.n_embd, config.vocab_size
    starts = range(0, vocab, _TOKENS_AT_ONCE)
    if f"{HEAD}.zero" not in source.names:
        matrix = source(f"{HEAD}.weight", "int8", width, vocab)
        scale = source.floats(f"{HEAD}.scale", vocab)
        for start in starts:
            part = slice(start, start + _TOKENS_AT_ONCE)
            yield start, _by_output(matrix[:, part]), scale[part]
        return
    # A twin's head has 4 bits. Its model's own is at hand, to be folded as the quantiser would.
    table, hadamard = source.floats(config.unembedding, vocab, width), mixer(width)
    for start in starts:
        rows = (table[start : start + _TOKENS_AT_ONCE] - mean_row) * spread
        rows = (rows.reshape(-1, len(hadamard)) @ hadamard).reshape(rows.shape)
        scale = np.maximum(np.abs(rows).max(1) / 127, 1e-30)
        yield start, np.rint(rows / scale[:, None]).astype(np.int8), scale


def _embedding(source: CheckedTensors, config: Config) -> Tensors:
    """The table in fp16, or what undoes the folding of a head that stands in for it."""
    shape = config.vocab_size, config.n_embd
    is_twin = f"{HEAD}.zero" in source.names
    if is_twin and not config.tie_word_embeddings:
        table = np.clip(source.floats("wte.weight", *shape), -65504, 65504)
        yield "wte.weight", table.astype(np.float16)
    elif not is_twin and ("wte.weight" in source.names or not config.tie_word_embeddings):
        yield "wte.weight", source("wte.weight", "float16", *shape)
    else:
        yield "wte.gains", 1 / source.floats(f"{HEAD_INPUT}.spread", config.n_embd)


def _ridge(source: CheckedTensors, width: int) -> Tensors:
    tokens = source(RIDGE + Ridge.TOKENS, "int64", -1)
    mean, spread = (source.floats(RIDGE + name, 2 * width) for name in (Ridge.MEAN, Ridge.SPREAD))
    yield RIDGE + Ridge.TOKENS, tokens
    yield from _standardiser(f"{RIDGE}state", mean[:width], spread[:width])
    yield from _standardiser(f"{RIDGE}token", mean[width:], spread[width:])
    yield f"{RIDGE}next.scale", spread[:width]
    yield f"{RIDGE}next.bias", mean[:width]
    yield from _int4(source, RIDGE + Ridge.STEP, 2 * width, width)
    yield from _linear(source, RIDGE + Ridge.HEAD, width, len(tokens))


def _standardiser(name: str, mean: Array, spread: Array) -> Tensors:
    yield f"{name}.scale", 1 / spread
    yield f"{name}.bias", -mean / spread


def _zeros(count: int) -> Array:
    return np.zeros(count, np.float32)


def _padded(tensor: Array, *units: int) -> Array:
    """With zeros, until the size of each axis divides by its unit."""
    shape = tuple(map(round_up, tensor.shape, units))
    if shape == tensor.shape:
        return np.ascontiguousarray(tensor)
    padded = np.zeros(shape, tensor.dtype)
    padded[tuple(map(slice, tensor.shape))] = tensor
    return padded


def _by_output(matrix: Array) -> Array:
    """[inputs, outputs] -> [outputs, inputs], in strips that the CPU's cache can hold."""
    turned = np.empty(matrix.shape[::-1], matrix.dtype)
    for start in range(0, len(matrix), GROUP):
        turned[:, start : start + GROUP] = matrix[start : start + GROUP].T
    return turned


def _nibbles(packed: Array) -> Array:
    """[outputs, ...] -> [outputs, codes]. The earlier of two codes is in the low bits."""
    return np.stack([packed & 15, packed >> 4], axis=-1).reshape(len(packed), -1)


def _lines(matrix: Array) -> Array:
    """Bytes [outputs, inputs] -> [outputs / 16, inputs / 4, 16, 4]"""
    words = matrix.view(np.uint32).reshape(len(matrix) // TILE, TILE, -1)
    return np.ascontiguousarray(words.swapaxes(1, 2))[..., None].view(matrix.dtype)


def _planes(lines: Array) -> Array:
    """[tiles, lines, 16, 4] -> [4, tiles, lines / 4, 64]"""
    dealt = lines.reshape(len(lines), -1, PLANES, 4 * TILE)
    return np.ascontiguousarray(np.moveaxis(dealt, 2, 0))


def _nibble_planes(codes: Array) -> Array:
    """[outputs, inputs] -> [4, outputs / 16, inputs / 32, 64], with two codes in each byte."""
    lines = _lines(codes)
    return _planes(lines[:, 0::2] | lines[:, 1::2] << 4)
