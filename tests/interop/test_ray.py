"""The jobs on Ray give what they give here. Each test has its own cluster, on loopback."""

import os
import subprocess
from pathlib import Path

import pytest

from benchmarks.environments import RAY, ROOT

pytestmark = pytest.mark.interop

# Imported by every Python process of a cluster.
GUARD = """
import os, sys

def guard(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in (None, "", "localhost", "127.0.0.1", "::1"):
        with open(os.environ["OUTSIDE"], "a") as file:
            print(host, sys.argv[0], file=file)
        raise OSError("This test stays on loopback.")

sys.addaudithook(guard)
"""


@pytest.fixture
def on_ray(tmp_path):
    """Run Python in Ray's environment, and see that nothing tried to reach another host."""
    (tmp_path / "sitecustomize.py").write_text(GUARD)
    lines = (f"{n:05},{n // 7},{f'Row {n} of many.' * (n % 4)}\n" for n in range(3600))
    (tmp_path / "in.csv").write_text("id,story,text\n" + "".join(lines))
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"} | {
        "PYTHONPATH": os.pathsep.join(map(str, [tmp_path, ROOT])),
        "OUTSIDE": str(tmp_path / "outside"),
    }

    def run(*words):
        command = [RAY.python(), *words]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert not (tmp_path / "outside").exists(), (tmp_path / "outside").read_text()
        assert done.returncode == 0, done.stderr
        return done

    return run


def contents(path):
    files = [path] if path.is_file() else sorted(filter(Path.is_file, path.rglob("*")))
    return [(file.relative_to(path), file.read_bytes()) for file in files]


@pytest.mark.parametrize("options", [[], ["--group", "story"]], ids=["rows", "groups"])
def test_with_no_address_it_starts_a_cluster_of_its_own(on_ray, cli, tiny, tmp_path, options):
    words = ["score", tmp_path / "in.csv", "--column", "text", "-m", tiny.bundle, "--threads", "1"]
    words += options
    done = on_ray("-m", "gptkit", *words, "--json", "-o", "ray.csv", "--ray")
    assert done.stdout == cli(*words, "--json", "-o", tmp_path / "here.csv").stdout
    assert contents(tmp_path / "ray.csv") == contents(tmp_path / "here.csv")


def test_two_nodes_give_the_same_output_though_an_actor_and_a_node_are_killed(
    on_ray, tiny, tmp_path
):
    on_ray(Path(__file__).with_name("two_nodes.py"), tiny.bundle)
    for name in ("words.csv", "vectors.jsonl", "shards", "completions.csv"):
        assert contents(tmp_path / f"ray-{name}") == contents(tmp_path / f"here-{name}") != []
    for node in ("first", "second"):
        assert (tmp_path / node / "killed").exists()
        assert list((tmp_path / node / "bundles").glob("ray-*/gptkit.json"))
