"""Choose the kernel that multiplies a few rows by an int8 matrix: it depends on the CPU.

Many rows always go to the integer kernel, unless the variable GPTKIT_KERNEL names one for all.
"""

import math
import os
import platform
import time

import onnxruntime as ort

from gptkit.base.checks import check_choice
from gptkit.base.errors import GptkitError
from gptkit.base.progress import log
from gptkit.bundle import Bundle
from gptkit.files import cache as memos
from gptkit.files.atomic import WriteError
from gptkit.graphs.blockwise import blockwise_index
from gptkit.graphs.spec import Kernel
from gptkit.runtime.backends.ort import providers
from gptkit.runtime.backends.ort.backend import OrtBackend
from gptkit.runtime.backends.ort.cache import Cache
from gptkit.runtime.backends.protocol import Feed

_LEAST_WEIGHTS = 20_000_000  # a smaller model sits in the CPU's caches, and gains nothing
_TRIAL_STEPS = 12
_LEAST_GAIN = 1.08  # a closer trial might end otherwise the next time


def pinned_kernel() -> Kernel | None:
    name = os.environ.get("GPTKIT_KERNEL") or "auto"
    check_choice("The variable GPTKIT_KERNEL", name, ["auto", *Kernel])
    return None if name == "auto" else Kernel(name)


def kernel_for_few_rows(bundle: Bundle, threads: int) -> Kernel:
    """For a quantised bundle, or an fp32 one's twin. One trial serves every model on a machine."""
    if bundle.config.weight_count < _LEAST_WEIGHTS:
        return Kernel.INTEGER
    memo = memos.key_of("kernel", platform.node(), platform.machine(), ort.__version__, threads)
    known = memos.recall(memo)
    if known == Kernel.INTEGER:
        return Kernel.INTEGER
    try:
        blockwise_index(bundle, bundle.has_twin)
    except WriteError as error:
        log.info("The blockwise kernel needs a cache that can be written. %s", error)
        return Kernel.INTEGER
    if known != Kernel.BLOCKWISE:
        integer, blockwise = (_step_seconds(bundle, threads, kernel) for kernel in Kernel)
        known = Kernel.BLOCKWISE if integer > _LEAST_GAIN * blockwise else Kernel.INTEGER
        log.info("On this CPU, int8 decodes faster with the %s kernel.", known)
        memos.remember(memo, known)
    return Kernel(known)


def _step_seconds(bundle: Bundle, threads: int, kernel: Kernel) -> float:
    """The shortest time, which other programs disturb least."""
    backend = OrtBackend(bundle, providers.find("cpu"), threads, kernel=kernel)
    cache = Cache(backend.twin if bundle.has_twin else backend)
    slot, seconds = cache.join(_TRIAL_STEPS), []
    try:
        for _ in range(min(_TRIAL_STEPS, bundle.config.n_positions)):
            before = time.perf_counter()
            cache.feed([Feed(slot, [0], 1)])
            seconds.append(time.perf_counter() - before)
    except GptkitError:  # this build of ONNX Runtime lacks the kernel
        return math.inf
    return min(seconds)
