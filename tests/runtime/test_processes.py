"""Models in other processes: by fork, by spawn and by pickle."""

import pickle
import shutil
import subprocess
import sys

import pytest

import gptkit
from gptkit import GptkitError

PROGRAM = """
import gc, multiprocessing, os, signal, sys
import gptkit

def text(model):
    return model.generate("Some words", max_new_tokens=6).text

def inherited(_):
    return text(model)

def loaded(_):
    global model
    for _ in range(2):
        model = gptkit.load(sys.argv[1], threads=2)  # which frees the one before
        found = text(model)
        gc.collect()
    return found

def expire():
    if hasattr(signal, "alarm"):  # a hang must not outlive the test
        signal.alarm(300)

if __name__ == "__main__":
    expire()
    model = gptkit.load(sys.argv[1], threads=2)
    expected = text(model)
    for work in (text, inherited, loaded) if sys.argv[2] == "fork" else (text,):
        with model.backend.sessions._lock:  # as if another thread were opening a session just then
            pool = multiprocessing.get_context(sys.argv[2]).Pool(1, expire)
        with pool:
            assert pool.map(work, [model]) == [expected]
    if sys.argv[2] == "fork":
        stream = model.stream("Some words", max_new_tokens=6)
        first = next(stream).text
        child = os.fork()
        expire()
        assert first + "".join(piece.text for piece in stream) == expected
        # The child ends as a program does, by freeing all that it has.
        assert not child or os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.parametrize("method", ["spawn"] if sys.platform == "win32" else ["fork", "spawn"])
def test_a_worker_uses_or_loads_a_model_of_two_threads(tiny, tmp_path, method):
    (tmp_path / "program.py").write_text(PROGRAM)
    subprocess.run([sys.executable, tmp_path / "program.py", tiny.bundle, method], check=True)


def test_a_model_is_pickled_as_its_bundle_and_options(tiny, tmp_path, monkeypatch):
    shutil.copytree(tiny.bundle, tmp_path / "bundle")
    monkeypatch.chdir(tmp_path)
    model = gptkit.load("bundle", threads=3)
    expected, sent = model.generate("a").text, pickle.dumps(model)
    monkeypatch.chdir(tiny.checkpoint)
    arrived = pickle.loads(sent)
    assert (arrived.generate("a").text, arrived.backend.threads) == (expected, 3)
    assert len(sent) < 5000


def test_a_pickled_model_never_arrives_as_another(tiny, make_tiny, tmp_path):
    sent = pickle.dumps(gptkit.load(shutil.copytree(tiny.bundle, tmp_path / "bundle")))
    shutil.copytree(make_tiny(seed=1).bundle, tmp_path / "bundle", dirs_exist_ok=True)
    with pytest.raises(GptkitError, match="that bundle is not there"):
        pickle.loads(sent)


def test_results_edits_and_errors_travel_too(tiny):
    edit = pickle.loads(pickle.dumps(gptkit.SilenceHead(0, 1)))
    done = tiny.model.generate("a", edits=[edit], max_new_tokens=3)
    sent = done, tiny.model.forward("ab"), tiny.model.score("abc"), GptkitError("why")
    completion, forward, score, error = pickle.loads(pickle.dumps(sent))
    assert (completion.text, score.n_tokens, str(error)) == (done.text, 2, "why")
    assert (forward.logits == sent[1].logits).all()
