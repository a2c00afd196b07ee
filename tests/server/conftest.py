import json
import shutil
import threading

import pytest

import gptkit
from gptkit.runtime.decoding.scheduler import Scheduler
from tests.server.support import TEMPLATE, serving


@pytest.fixture(scope="session")
def chat_bundle(tiny, tmp_path_factory):
    bundle = shutil.copytree(tiny.bundle, tmp_path_factory.mktemp("chat") / "bundle")
    file = bundle / "tokenizer_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"chat_template": TEMPLATE}))
    return bundle


@pytest.fixture(scope="session")
def model(chat_bundle):
    return gptkit.load(chat_bundle, provider="cpu", threads=1, speculate=False)


@pytest.fixture(scope="module")
def client(model):
    with serving(model, queue=40) as client:
        yield client


class Gate:
    """While it is shut, the scheduler takes only the steps that it is allowed."""

    def __init__(self):
        self.shut, self.passes, self.steps = True, threading.Semaphore(0), 0

    def allow(self, steps):
        self.passes.release(steps)

    def open(self):
        self.shut = False


@pytest.fixture
def gate(monkeypatch):
    gate, step = Gate(), Scheduler.step

    def gated(self):
        if threading.current_thread().name != "scheduler":
            return step(self)
        if gate.shut and not gate.passes.acquire(timeout=0.005):
            return []
        moved = step(self)
        gate.steps += 1
        return moved

    monkeypatch.setattr(Scheduler, "step", gated)
    yield gate
    gate.open()
