"""The far end of a `Worker`: builds one object, then times its methods on request.

It is run by path and imports only the standard library, so it serves any environment and adds
almost nothing to the start-up time and the memory that it reports.
"""

import os
import pickle
import sys
import time
from importlib import import_module

_IDLE_STEP = 0.01
_IDLE_STEPS = 100


def serve() -> None:
    # Libraries print as they please, so the replies get a descriptor of their own.
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def send(message: object) -> None:
        pickle.dump(message, replies)
        replies.flush()

    try:
        path, arguments = pickle.load(requests)
        module, name = path.split(":")
        subject = getattr(import_module(module), name)(**arguments)
        while requests.peek():
            method, positional, named = pickle.load(requests)
            start = time.perf_counter()
            value = getattr(subject, method)(*positional, **named)
            send((value, time.perf_counter() - start))
            del value
            wait_until_idle()
            send(peak_memory())
    except Exception as error:
        expected = type(error).__name__ == "GptkitError"
        send(RuntimeError(str(error) if expected else f"{type(error).__name__}: {error}"))


def wait_until_idle() -> None:
    """Thread pools spin for a while after their work, and would slow the next worker down."""
    for _ in range(_IDLE_STEPS):
        before = time.process_time()
        time.sleep(_IDLE_STEP)
        if time.process_time() - before < _IDLE_STEP / 4:
            return


def peak_memory() -> int:
    """The most bytes that this process has had resident, mapped files included."""
    if sys.platform == "linux":
        # ru_maxrss will not do here: it starts from the parent's peak.
        with open("/proc/self/status", "rb") as status:  # noqa: PTH123
            return 1024 * next(int(line.split()[1]) for line in status if b"VmHWM:" in line)
    elif sys.platform == "win32":
        import ctypes

        # PROCESS_MEMORY_COUNTERS: two 32-bit fields, then PeakWorkingSetSize and seven more.
        counters = (ctypes.c_uint64 * 9)()
        this_process = ctypes.c_void_p(-1)
        ctypes.windll.psapi.GetProcessMemoryInfo(this_process, counters, ctypes.sizeof(counters))
        return int(counters[1])
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # macOS counts in bytes


if __name__ == "__main__":
    serve()
