"""Fill a folder with a bundle. Lower precisions are tuned and measured on the fp32 model."""

import shutil
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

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
from gptkit.runtime.decoding.samples import sample_sequences
from gptkit.runtime.fidelity import Totals
from gptkit.runtime.scoring.comparison import compare_on_texts

# A smaller model sits in the CPU's caches, where a twin is hardly faster than the model itself.
MIN_WEIGHTS_FOR_TWIN = 20_000_000

_CHECK_SAMPLES = (16, 33)  # count and length, drawn apart from those for calibration
_RIDGE_TOP_K = 100
_EXPECTED_KL = {"fp16": 0.001, "int8": 0.01, "int4": 0.15}


_TWIN = Recipe((32, 16), head_bits=4, compensate=False)  # quick, since its errors cost only speed
_RECIPES = {"int8": Recipe((32, 128)), "int4": Recipe((32, 128), block_bits=4)}


class _Samples(NamedTuple):
    """Text that a model wrote."""

    ids: Array  # [count, tokens]
    states: Array  # [count, tokens, width], after the final norm


def build_bundle(checkpoint: Checkpoint, folder: Path, precision: str, draft: bool = True) -> None:
    """Write a whole bundle in the empty `folder`.

    With `draft` it gets what guesses its tokens: an int8 twin in fp32, and in integers a ridge.
    """
    writer, config = BundleWriter(checkpoint, folder, precision), checkpoint.config
    draft = draft and config.weight_count >= MIN_WEIGHTS_FOR_TWIN and config.n_positions > 2
    if precision == "fp32":
        _write_exact(writer, checkpoint, twin=draft)
        writer.seal()
    else:
        writer.seal(_write_rounded(writer, checkpoint, precision, ridge=draft))


def _write_exact(writer: BundleWriter, checkpoint: Checkpoint, twin: bool) -> None:
    config = checkpoint.config
    count = len(config.weight_shapes()) + len(ROTARY) * bool(config.rotary)
    writer.write_model(track(fp32_tensors(config, checkpoint.weights), "Writing", count))
    if twin:
        text = _draw(on_cpu(writer.seal(), usable_cores(), briefly=True), _TWIN.samples, seed=0)
        writer.write_twin(_quantised(checkpoint, text.ids, _TWIN))


def _write_rounded(
    writer: BundleWriter, checkpoint: Checkpoint, precision: str, ridge: bool
) -> dict[str, Any]:
    """Returns the manifest's record of its fidelity."""
    config, weights, recipe = checkpoint.config, checkpoint.weights, _RECIPES.get(precision)
    build_bundle(checkpoint, writer.scratch, "fp32", draft=False)
    # Packed, the weights sample a third faster, and take their size again in memory.
    briefly = not recipe or config.is_large
    exact = on_cpu(Bundle(writer.scratch), usable_cores(), briefly)
    check = _draw(exact, _CHECK_SAMPLES, seed=1).ids
    text = _draw(exact, recipe.samples, seed=0) if recipe else None
    del exact

    if recipe and text:
        quantised = _quantised(checkpoint, text.ids, recipe)
        writer.write_model(chain(unquantised_tensors(config, weights), quantised))
    else:
        writer.write_model(fp16_tensors(config, weights))
    rounded = on_cpu(writer.seal(), usable_cores(), briefly=True)
    if ridge and text and rounded.name == NATIVE:  # no other back end runs a ridge
        writer.write_ridge(_ridge(checkpoint, rounded, text))
    fidelity = _measure(rounded, Bundle(writer.scratch), check)
    shutil.rmtree(writer.scratch)
    return fidelity


def _ridge(checkpoint: Checkpoint, backend: Backend, text: _Samples) -> Tensors:
    """From the `text` of calibration and more, until each of its inputs has about eight tokens."""
    count, length = text.ids.shape
    wanted = min(-(-checkpoint.config.n_embd // 8), 192)
    more = _draw(backend, (max(1, wanted - count), length), seed=2, top_k=_RIDGE_TOP_K)
    ids, states = map(np.concatenate, zip(text, more, strict=True))
    return ridge_tensors(checkpoint.config, checkpoint.weights, ids, states)


def _quantised(checkpoint: Checkpoint, samples: Array, recipe: Recipe) -> Tensors:
    tokens = samples.ravel()
    # Joined to fill the context: the last positions have inputs of their own.
    length = min(checkpoint.config.n_positions, len(tokens))
    windows = tokens[: len(tokens) // length * length].reshape(-1, length)
    return quantised_tensors(checkpoint.config, checkpoint.weights, recipe, windows)


def _measure(backend: Backend, exact: Bundle, samples: Array) -> dict[str, Any]:
    """The manifest's record of how far a bundle is from fp32."""
    reference, totals = on_cpu(exact, usable_cores(), briefly=True), Totals()
    texts = ((number, [ids]) for number, ids in enumerate(samples.tolist()))
    for stretch in compare_on_texts(reference, backend, texts):
        totals.add(stretch.differences)
    bundle, found = backend.bundle, totals.fidelity()
    log.info("Against fp32: KL %.2g, same top token %.1f%%.", found.kl, 100 * found.top1)
    if not found.kl <= _EXPECTED_KL[bundle.precision]:
        log.warning(
            "This model loses more than most in %s (KL %.2g, where up to %g is usual). "
            "Compare its text with fp32's before you rely on it.",
            *(bundle.precision, found.kl, _EXPECTED_KL[bundle.precision]),
        )
    return {"kl": found.kl, "top1": found.top1, "tokens": totals.count, "text": "own samples"}


def _draw(backend: Backend, size: tuple[int, int], seed: int, top_k: int = 0) -> _Samples:
    count, length = size[0], min(size[1], backend.config.n_positions)
    seqs = sample_sequences(backend, count, length, seed, top_k, capture=[FINAL])
    states = [seq.captured.named()[FINAL] for seq in seqs]
    return _Samples(np.array([seq.ids for seq in seqs]), np.array(states))
