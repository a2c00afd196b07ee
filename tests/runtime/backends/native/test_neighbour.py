"""The kernels' threads among the rest of a program's."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import gptkit
from benchmarks.environments import ROOT
from tests.odd import INTEGERS
from tests.runtime.backends.native import neighbour
from tests.runtime.backends.native.workout import digest


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(
    "name", ["sleep_when_idle", "survive_forks_in_the_middle_of_a_pass", "answer_ctrl_c"]
)
def test_the_workers(odd_model, name):
    command = [sys.executable, "-m", neighbour.__name__, name, odd_model("gpt2-ridge-int4").bundle]
    subprocess.run(command, cwd=ROOT, check=True)


def test_python_threads_share_models_and_the_workers(odd_model):
    odds = list(map(odd_model, INTEGERS))
    models = [
        gptkit.load(odd.bundle, provider="native", threads=2 + n % 2) for n, odd in enumerate(odds)
    ]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(digest, models * 3)) == [digest(odd.model) for odd in odds] * 3


def test_a_model_is_pickled_without_its_addresses(odd):
    arrived = pickle.loads(pickle.dumps(odd.model))
    assert (arrived.provider, digest(arrived)) == ("native", digest(odd.model))
