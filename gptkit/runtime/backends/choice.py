"""Choose the provider. An accelerator is kept only if it loads, agrees and is faster."""

import platform
import time
from collections import Counter
from functools import cache as once
from functools import partial

import numpy as np
import onnxruntime as ort

from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError
from gptkit.base.progress import log
from gptkit.bundle import Bundle
from gptkit.files import cache as memos
from gptkit.graphs.spec import Form, Graph
from gptkit.runtime.backends.ort import providers, static_pass
from gptkit.runtime.backends.ort.backend import OrtBackend
from gptkit.runtime.backends.ort.cache import Cache
from gptkit.runtime.backends.ort.kernel_choice import kernel_for_few_rows, pinned_kernel
from gptkit.runtime.backends.ort.session import Session
from gptkit.runtime.backends.protocol import Feed
from gptkit.runtime.fidelity import compare

PREFERRED = ("cuda", "coreml")
_TRIAL_PROMPT, _TRIAL_STEPS = 8, 12
_MAX_KL = 0.01
_TWIN_GAIN = 1.7  # only the CPU speculates, and the trial's single steps do not show that


def choose(bundle: Bundle, name: str, threads: int) -> OrtBackend:
    """The backend for the provider called `name`, or for the best that works if it is `auto`."""
    if name != "auto":
        return _start(bundle, name, threads)
    name, reason = best(bundle, threads)
    try:
        backend = _start(bundle, name, threads)
    except GptkitError:  # the device has gone since the trial
        name, reason = best(bundle, threads, again=True)
        backend = _start(bundle, name, threads)
    log.info("Provider: %s (%s).", name, reason)
    return backend


def _start(bundle: Bundle, name: str, threads: int) -> OrtBackend:
    kernel = pinned_kernel() or once(partial(kernel_for_few_rows, bundle, threads))
    backend = OrtBackend(bundle, providers.find(name), threads, kernel=kernel)
    if backend.provider.name != "cpu":
        backend.session(step_graph(backend))  # so that a provider that cannot start is refused now
    return backend


def step_graph(backend: OrtBackend) -> Graph:
    """The graph that takes a plain decoding step."""
    if backend.form is Form.STATIC:
        return Graph(Form.STATIC, tokens=1, capacity=static_pass.capacity_for(backend.config, 1))
    return Graph(backend.form)


def node_counts(bundle: Bundle, provider: providers.Provider) -> dict[str, Counter[str]]:
    """For each provider that takes a part of that graph, how many nodes of each operator."""
    graph = step_graph(OrtBackend(bundle, provider, 1))
    return Session(graph, bundle, provider, 1).node_counts()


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


def try_out(backend: OrtBackend) -> tuple[Array, float]:
    """The logits [2, vocab] of a prefill and a decoding step, and a step's median seconds."""
    config = backend.config
    ids = (np.arange(_TRIAL_PROMPT + _TRIAL_STEPS) * 37 % config.vocab_size).tolist()
    ids = ids[: config.n_positions]
    start = min(_TRIAL_PROMPT, len(ids) // 2)
    cache = Cache(backend)
    slot = cache.join(len(ids))
    logits, seconds = [], []
    for tokens in filter(None, (ids[:start], *([token] for token in ids[start:]))):
        before = time.perf_counter()
        logits.append(cache.feed([Feed(slot, tokens, 1)])[0].logits[0])
        seconds.append(time.perf_counter() - before)
    return np.array(logits[:2]), float(np.median(seconds))


def agrees(logits: Array, expected: Array) -> bool:
    return bool(np.isfinite(logits).all()) and compare(expected, logits).kl <= _MAX_KL
