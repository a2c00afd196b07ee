"""Fill a folder with a bundle. Lower precisions are tuned and measured on the fp32 model."""

import shutil
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from gptkit.architecture.activations import FINAL
from gptkit.base.arrays import Array
from gptkit.base.progress import log, track
from gptkit.bundle import Bundle
from gptkit.bundle.layout import ROTARY
from gptkit.export.checkpoint.model import Checkpoint
from gptkit.export.floats import Tensors, fp16_tensors, fp32_tensors, unquantised_tensors
from gptkit.export.quantise import Recipe, quantised_tensors
from gptkit.export.ridge import ridge_tensors
from gptkit.export.writer import BundleWriter
from gptkit.runtime.backends.choice import NATIVE, on_cpu
from gptkit.runtime.backends.protocol import Backend
from gptkit.runtime.cores import usable_cores
from gptkit.runtime.decoding.samples import sample_sequences, sample_windows
from gptkit.runtime.fidelity import compare
from gptkit.runtime.forward import read_prompts

# A smaller model sits in the CPU's caches, where a twin is hardly faster than the model itself.
MIN_WEIGHTS_FOR_TWIN = 20_000_000

_MOST_WEIGHTS_TO_PACK = 200_000_000
_CHECK_SAMPLES = (16, 32)  # count and length, drawn apart from those for calibration
_RIDGE_LENGTH, _RIDGE_TOP_K = 86, 100
_EXPECTED_KL = {"fp16": 0.001, "int8": 0.01, "int4": 0.15}


_TWIN = Recipe((32, 16), head_bits=4, compensate=False)  # quick, since its errors cost only speed
_RECIPES = {"int8": Recipe((32, 128)), "int4": Recipe((32, 128), block_bits=4)}


def build_bundle(checkpoint: Checkpoint, folder: Path, precision: str, draft: bool = True) -> None:
    """Write a whole bundle in the empty `folder`.

    With `draft` it gets what guesses its tokens: an int8 twin in fp32, and in integers a ridge.
    """
    writer, config = BundleWriter(checkpoint, folder, precision), checkpoint.config
    draft = draft and config.weight_count >= MIN_WEIGHTS_FOR_TWIN and config.n_positions > 2
    if precision == "fp32":
        _write_exact(writer, checkpoint, twin=draft)
        writer.seal()
        return
    samples, expected = _write_rounded(writer, checkpoint, folder / "fp32", precision)
    backend = on_cpu(writer.seal(), usable_cores(), briefly=True)
    fidelity = _measure(backend, samples, expected)
    if draft and backend.name == NATIVE:  # no other back end runs a ridge
        writer.write_ridge(_ridge(checkpoint, backend))
    del backend  # which may hold the files open
    writer.seal(fidelity)


def _write_exact(writer: BundleWriter, checkpoint: Checkpoint, twin: bool) -> None:
    config = checkpoint.config
    count = len(config.weight_shapes()) + len(ROTARY) * bool(config.rotary)
    writer.write_model(track(fp32_tensors(config, checkpoint.weights), "Writing", count))
    if twin:
        text = _draw(on_cpu(writer.seal(), usable_cores(), briefly=True), _TWIN.samples, seed=0)
        writer.write_twin(_quantised(checkpoint, text, _TWIN))


def _write_rounded(
    writer: BundleWriter, checkpoint: Checkpoint, scratch: Path, precision: str
) -> tuple[Array, Array]:
    """Returns samples on which to measure it, and their logits in fp32."""
    config, weights = checkpoint.config, checkpoint.weights
    build_bundle(checkpoint, scratch, "fp32", draft=False)
    # Packed, the weights sample a third faster, and take their size again in memory.
    briefly = precision == "fp16" or config.weight_count > _MOST_WEIGHTS_TO_PACK
    exact = on_cpu(Bundle(scratch), usable_cores(), briefly)
    samples = _draw(exact, _CHECK_SAMPLES, seed=1)
    expected = _logits(exact, samples)
    if precision == "fp16":
        tensors = fp16_tensors(config, weights)
    else:
        recipe = _RECIPES[precision]
        quantised = _quantised(checkpoint, _draw(exact, recipe.samples, seed=0), recipe)
        tensors = chain(unquantised_tensors(config, weights), quantised)
    del exact
    shutil.rmtree(scratch)
    writer.write_model(tensors)
    return samples, expected


def _ridge(checkpoint: Checkpoint, backend: Backend) -> Tensors:
    config = checkpoint.config
    count = min(-(-config.n_embd // 6), 256)  # about seven tokens for each of its inputs
    length = min(_RIDGE_LENGTH, config.n_positions)
    rows = sample_sequences(backend, count, length, seed=2, top_k=_RIDGE_TOP_K, capture=[FINAL])
    ids = np.array([row.ids for row in rows])
    states = np.array([row.captured.named()[FINAL] for row in rows])
    return ridge_tensors(checkpoint.config, checkpoint.weights, ids, states)


def _quantised(checkpoint: Checkpoint, samples: Array, recipe: Recipe) -> Tensors:
    tokens = samples.ravel()
    # Joined to fill the context: the last positions have inputs of their own, which would clip.
    length = min(checkpoint.config.n_positions, len(tokens))
    windows = tokens[: len(tokens) // length * length].reshape(-1, length)
    return quantised_tensors(checkpoint.config, checkpoint.weights, recipe, windows)


def _measure(backend: Backend, samples: Array, expected: Array) -> dict[str, Any]:
    """The manifest's record of how far a bundle is from fp32."""
    bundle, found = backend.bundle, compare(expected, _logits(backend, samples))
    log.info("Against fp32: KL %.2g, same top token %.1f%%.", found.kl, 100 * found.top1)
    if not found.kl <= _EXPECTED_KL[bundle.precision]:
        log.warning(
            "This model loses more than most in %s (KL %.2g, where up to %g is usual). "
            "Compare its text with fp32's before you rely on it.",
            *(bundle.precision, found.kl, _EXPECTED_KL[bundle.precision]),
        )
    return {"kl": found.kl, "top1": found.top1, "tokens": samples.size, "text": "own samples"}


def _draw(backend: Backend, samples: tuple[int, int], seed: int) -> Array:
    count, length = samples
    return sample_windows(backend, count, min(length, backend.config.n_positions), seed)


def _logits(backend: Backend, samples: Array) -> Array:
    """[samples.size, vocab]"""
    outputs = dict(read_prompts(backend, samples.tolist(), logits=samples.shape[1]))
    return np.concatenate([outputs[n].logits for n in range(len(samples))])
