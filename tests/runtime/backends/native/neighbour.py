"""Programs that need a process of their own: `python -m ... NAME BUNDLE`. Each asserts."""

import contextlib
import os
import signal
import sys
import threading
import time
import warnings
from pathlib import Path

import gptkit
from gptkit.runtime.backends.protocol import Feed
from tests.runtime.backends.native.workout import alone, same_bits, text

IDS = text(280)


def threads():
    return set(Path("/proc/self/task").iterdir())


def status(thread):
    lines = (thread / "status").read_text().splitlines()
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def start(bundle):
    """A back end of three threads, its logits, and its workers."""
    gptkit.load(bundle, threads=1)  # the tokenizer starts threads of its own
    before = threads()
    backend = gptkit.load(bundle, provider="native", threads=3).backend
    expected, workers = alone(backend, IDS), threads() - before
    assert len(workers) == 2
    return backend, expected, workers


def sleep_when_idle(bundle):
    backend, expected, workers = start(bundle)

    def look():
        """A thread that polled would be switched out each time."""
        return [(own["State"][0], own["voluntary_ctxt_switches"]) for own in map(status, workers)]

    def asleep():
        while True:  # until the alarm
            before = look()
            time.sleep(0.1)
            if look() == before and all(state == "S" for state, _ in before):
                return before

    before = asleep()
    assert same_bits(alone(backend, IDS), expected)
    assert asleep() != before, "they did not wake"


def survive_forks_in_the_middle_of_a_pass(bundle):
    backend, expected, _ = start(bundle)
    done, verdicts = threading.Event(), []

    def work():
        while not done.is_set():
            verdicts.append(same_bits(alone(backend, IDS), expected))

    busy = threading.Thread(target=work, daemon=True)
    busy.start()
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    for _ in range(8):
        time.sleep(0.003)
        if not (child := os.fork()):
            signal.alarm(120)
            sound = same_bits(alone(backend, IDS), expected) and len(threads()) == 3
            os._exit(0 if sound else 1)
        assert os.waitpid(child, 0)[1] == 0
    done.set()
    busy.join()
    assert verdicts and all(verdicts)


def answer_ctrl_c(bundle):
    backend, expected, workers = start(bundle)
    assert all(int(status(own)["SigBlk"], 16) >> signal.SIGINT - 1 & 1 for own in workers)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    cache = backend.cache()
    for turn in range(8):
        slots = [cache.join(len(IDS)) for _ in range(400)]
        with contextlib.suppress(KeyboardInterrupt):
            threading.Timer(0.01 * turn, os.kill, [os.getpid(), signal.SIGINT]).start()
            cache.feed([Feed(slot, IDS, 1) for slot in slots])
        assert not any(slot.length for slot in slots), "the whole feed ran first"
        assert same_bits(cache.feed([Feed(slots[0], IDS, len(IDS))])[0].logits, expected)
        for slot in slots:
            cache.leave(slot)


if __name__ == "__main__":
    signal.alarm(300)  # a hang must not outlive the test
    globals()[sys.argv[1]](sys.argv[2])
