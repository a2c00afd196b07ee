"""Run each job here, and then on two worker nodes: one loses its actor midway, and one dies."""

import os
import signal
import sys
import time
from pathlib import Path
from unittest import mock

import gptkit
from gptkit import datasets
from gptkit.datasets.jobs.score import ScoreJob


class Dying(ScoreJob):
    def __call__(self, model, task):
        node = Path(os.environ["GPTKIT_HOME"])
        if node.name == "second":
            (node / "killed").touch()
            os.kill(os.getppid(), signal.SIGKILL)  # the node's own process, which started this one
            os.kill(os.getpid(), signal.SIGKILL)
        for _ in range(6000):  # leave some work for the other node
            if node.with_name("second").joinpath("killed").exists():
                break
            time.sleep(0.1)
        if (node / "begun").exists() and not (node / "killed").exists():
            (node / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        (node / "begun").touch()
        return super().__call__(model, task)


def run_the_others(model, prefix, **where):
    few = [f"Row {n}" for n in range(70)]
    datasets.embed(few, model, layer=[0, 2], output=f"{prefix}-vectors.jsonl", **where)
    datasets.extract(few, model, capture="blocks.1.attn.*", output=f"{prefix}-shards", **where)
    options = {"top_k": 9, "seed": 1, "max_new_tokens": 3}
    datasets.generate(few, model, **options, output=f"{prefix}-completions.csv", **where)


def main():
    # Ray stays on loopback, reports to no one, and asks no metadata server where it is.
    Path("ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(
        HOME=str(Path.cwd()),
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="nowhere",
    )
    import ray
    from ray.cluster_utils import Cluster

    model = gptkit.load(sys.argv[1], provider="cpu", threads=1)
    datasets.score("in.csv", model, by="word", output="here-words.csv")
    run_the_others(model, "here")

    cluster, sizes = Cluster(), {"object_store_memory": 200 << 20, "memory": 2 << 30}
    try:
        cluster.add_node(num_cpus=0, include_dashboard=False, **sizes)
        for name in ("first", "second"):
            with mock.patch.dict(os.environ, GPTKIT_HOME=str(Path(name).resolve())):
                cluster.add_node(num_cpus=1, **sizes)
        with mock.patch("gptkit.datasets.api.ScoreJob", Dying):
            datasets.score("in.csv", model, by="word", output="ray-words.csv", ray=cluster.address)
        with ray.init(cluster.address):
            run_the_others(model, "ray", ray=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    main()
