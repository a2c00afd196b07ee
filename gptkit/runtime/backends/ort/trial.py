"""Choose among ONNX Runtime's providers. An accelerator must load, agree and be faster."""

import platform
import time
from functools import cache as once

import numpy as np
import onnxruntime as ort

from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError
from gptkit.bundle import Bundle
from gptkit.files import cache as memos
from gptkit.runtime.backends.ort import providers
from gptkit.runtime.backends.ort.backend import OrtBackend
from gptkit.runtime.backends.protocol import Backend, Feed
from gptkit.runtime.fidelity import compare

PREFERRED = ("cuda", "coreml")
_TRIAL_PROMPT, _TRIAL_STEPS = 8, 12
_MAX_KL = 0.01
_TWIN_GAIN = 1.7  # only the CPU speculates, and the trial's single steps do not show that


def best(bundle: Bundle, threads: int, again: bool = False) -> tuple[str, str]:
    """What `auto` takes, and why. The trial's outcome is remembered, unless asked for `again`."""
    candidates = [name for name in PREFERRED if name in providers.installed()]
    if not candidates:
        return "cpu", "neither CUDA nor CoreML is installed"
    machine = (platform.node(), platform.platform(), ort.__version__, candidates, threads)
    memo = memos.key_of("trial", bundle.digest, machine)
    if not again and (known := memos.recall(memo)):
        return known[0], f"{known[1]}, in an earlier trial; `gptkit providers -m MODEL` tries again"
    name, reason, conclusive = _trial(bundle, candidates, threads)
    memos.remember(memo, (name, reason) if conclusive else None)
    return name, reason


def _trial(bundle: Bundle, candidates: list[str], threads: int) -> tuple[str, str, bool]:
    """Also whether all that were tried ran. One that did not may run once its libraries come."""
    on_cpu = once(lambda: try_out(OrtBackend(bundle, providers.find("cpu"), threads)))
    reasons, conclusive = [], True
    for name in candidates:
        try:
            logits, seconds = try_out(OrtBackend(bundle, providers.find(name), threads))
        except GptkitError as error:
            reasons.append(str(error).rstrip("."))
            conclusive = False
            continue
        expected, cpu_seconds = on_cpu()
        gain = cpu_seconds / seconds / (_TWIN_GAIN if bundle.has_twin else 1)
        if not agrees(logits, expected):
            reasons.append(f"{name} disagreed with the CPU")
        elif gain <= 1:
            reasons.append(f"{name} ran at {gain:.2f}x the CPU's speed")
        else:
            return name, f"it agreed with the CPU and ran at {gain:.1f}x its speed", conclusive
    return "cpu", "; ".join(reasons), conclusive


def try_out(backend: Backend) -> tuple[Array, float]:
    """The logits [2, vocab] of a prefill and a decoding step, and a step's median seconds."""
    config = backend.config
    ids = (np.arange(_TRIAL_PROMPT + _TRIAL_STEPS) * 37 % config.vocab_size).tolist()
    ids = ids[: config.n_positions]
    start = min(_TRIAL_PROMPT, len(ids) // 2)
    cache = backend.cache()
    slot = cache.join(len(ids))
    logits, seconds = [], []
    for tokens in filter(None, (ids[:start], *([token] for token in ids[start:]))):
        before = time.perf_counter()
        logits.append(cache.feed([Feed(slot, tokens, 1)])[0].logits[0])
        seconds.append(time.perf_counter() - before)
    return np.array(logits[:2]), float(np.median(seconds))


def agrees(logits: Array, expected: Array) -> bool:
    return bool(np.isfinite(logits).all()) and compare(expected, logits).kl <= _MAX_KL
