"""Workers, driven with classes from the standard library."""

import os
import sys

import pytest

from gptkit import GptkitError
from gptkit.bench.spread import Spread
from gptkit.bench.worker import Worker


def console(**variables):
    """A worker that runs any Python that it is given."""
    return Worker("code:InteractiveInterpreter", {}, variables=variables)


def test_the_object_keeps_its_state_between_calls():
    with Worker("collections:Counter", {"a": 2}) as worker:
        worker.call("update", "ab", b=4)
        assert worker.call("most_common").value == [("b", 5), ("a", 3)]


def test_what_a_library_prints_does_not_spoil_the_replies():
    with console() as worker:
        reply = worker.call("runsource", "import os; print('x' * 99_999); os.write(1, b'noise')")
        assert reply.value is False  # the source was complete


def test_peak_memory_is_the_workers_own_and_outlasts_what_is_freed():
    ballast = b"x" * 300_000_000
    with console() as worker:
        before = worker.call("runsource", "pass").peak_memory
        after = worker.call("runsource", "len(b'x' * 100_000_000)").peak_memory
    assert before < len(ballast) / 3
    assert after - before == pytest.approx(100e6, rel=0.1)


def test_an_exception_becomes_one_message():
    with Worker("collections:Counter", {}) as worker, pytest.raises(GptkitError, match=r"^KeyErr"):
        worker.call("pop", "absent")


def test_a_failure_to_build_the_object_is_told_at_the_first_call():
    with Worker("no_such_module:X", {}) as worker, pytest.raises(GptkitError, match="no_such_mod"):
        worker.call("anything", b"more than a pipe holds" * 99_999)


def test_a_crash_is_told_with_its_last_words():
    crash = "import os; os.write(2, os.environ['WORDS'].encode()); os._exit(7)"
    with console(WORDS="no driver") as worker, pytest.raises(GptkitError, match=r"7\..*no driver"):
        worker.call("runsource", crash)


@pytest.mark.skipif(sys.platform == "win32", reason="signal 0 means something else there")
def test_leaving_ends_the_process():
    with Worker("os:getpid", {}) as worker:
        process = worker.call("__int__").value
        os.kill(process, 0)
    with pytest.raises(ProcessLookupError):
        os.kill(process, 0)


@pytest.mark.parametrize(
    ("samples", "text"),
    [
        ([130.2, 9, 120.4], "120 (9-130)"),
        ([0.01234, 0.02, 0.01], "0.0123 (0.0100-0.0200)"),
        ([1, 2, 3, 10], "2.50 (1.00-10.00)"),
        ([1234.6], "1235"),
        ([0], "0.00"),
    ],
)
def test_a_spread_shows_the_median_and_the_extremes(samples, text):
    assert str(Spread.of(samples)) == text
