"""The same tasks on Ray Data, which places the actors and runs a lost task again.

Only the driver reads the table and writes the results. Tasks, results and the bundle travel through
Ray's object store, so the nodes need share no disk.
"""

import contextlib
import logging
import os
import pickle
import site
import tempfile
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gptkit.base.errors import GptkitError
from gptkit.base.extras import from_extra
from gptkit.bundle import Bundle, store
from gptkit.bundle.layout import MANIFEST
from gptkit.datasets.jobs.job import Part, TableJob, Task
from gptkit.files import cache
from gptkit.files.atomic import folder_made, replacing, write_file
from gptkit.runtime.model import Model

_PIECE_BYTES = 1 << 26
_WORKING_BYTES = 1 << 29  # that an actor needs beside its weights


class Cluster(NamedTuple):
    """With no address: the one that this process has joined, RAY_ADDRESS's, or a new one here."""

    address: str = ""
    provider: str = "auto"
    threads: int = 1  # the CPUs of each actor


def import_ray() -> Any:
    return from_extra("ray", "ray", "--ray")


def run_on_ray(
    job: TableJob, tasks: Iterable[Task], bundle: Bundle, cluster: Cluster, scratch: Path
) -> Generator[Part, None, None]:
    """The tasks' results, in any order. They wait in `scratch` until an actor is free."""
    with (
        _connected(cluster.address) as (ray, here),
        tempfile.TemporaryDirectory(dir=scratch, prefix="tasks-") as folder,
    ):
        paths: list[str] = []
        for task in tasks:
            paths.append(str(Path(folder, str(len(paths))).resolve()))
            write_file(Path(paths[-1]), pickle.dumps(task))
        count = len(paths)
        gpus = int(cluster.provider == "cuda")
        cpus = ray.cluster_resources().get("CPU", 0)
        width = ray.cluster_resources().get("GPU", 0) if gpus else cpus // cluster.threads
        if here and not width:
            raise GptkitError("This machine lacks the cores or the GPU that one actor asks for.")
        data = from_extra("ray.data", "ray", "--ray")
        # Only the driver's node has the files, and it may have no CPUs to give.
        pickled = data.from_items(paths, override_num_blocks=count).map(
            lambda row: {"task": Path(row["item"]).read_bytes()},
            label_selector={"ray.io/node-id": ray.get_runtime_context().get_node_id()},
            num_cpus=0,
            concurrency=min(2, count),
        )
        results = pickled.map_batches(
            _Worker,
            fn_constructor_args=(job, bundle.folder if here else _send(ray, bundle), cluster),
            compute=data.ActorPoolStrategy(
                min_size=1, initial_size=int(max(1, min(width, count))), max_size=count
            ),
            num_cpus=cluster.threads,
            num_gpus=gpus,
            memory=bundle.size + _WORKING_BYTES,
        )
        results.context.enable_progress_bars = False
        try:
            for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
                yield from map(pickle.loads, batch["part"])
        except ray.exceptions.RayError as error:
            raise GptkitError(f"The job failed on Ray: {str(error).strip()[-1000:]}") from error


class _Worker:
    """An actor, with its own model."""

    def __init__(self, job: TableJob, bundle: Path | tuple[str, Any], cluster: Cluster) -> None:
        folder = bundle if isinstance(bundle, Path) else _receive(*bundle)
        self._job, self._model = job, Model(Bundle(folder), cluster.provider, cluster.threads)

    def __call__(self, batch: dict[str, Any]) -> Iterator[dict[str, Any]]:
        for task in batch["task"]:
            part = pickle.dumps(self._job(self._model, pickle.loads(task)))
            yield {"part": np.array([part], object)}


def _send(ray: Any, bundle: Bundle) -> tuple[str, dict[str, list[Any]]]:
    """A name for the bundle, and the pieces of its files. The driver owns them, so none is lost."""
    files: dict[str, list[Any]] = {}
    for name in (*bundle.manifest.files, MANIFEST):
        with (bundle.folder / name).open("rb") as file:
            files[name] = []
            while piece := file.read(_PIECE_BYTES):
                files[name].append(ray.put(piece))
    return f"ray-{cache.key_of(bundle.manifest.files)}", files


def _receive(key: str, files: dict[str, list[Any]]) -> Path:
    """The bundle in this node's cache. Its manifest comes last, and marks it as whole."""
    folder = cache.home() / cache.BUNDLES / key
    with store.locked(folder):
        for name, pieces in () if (folder / MANIFEST).exists() else files.items():
            with folder_made((folder / name).parent), replacing(folder / name) as file:
                file.writelines(map(import_ray().get, pieces))
    return folder


@contextlib.contextmanager
def _connected(address: str) -> Iterator[tuple[Any, bool]]:
    """Ray, and whether its cluster was started here for this job."""
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    if address.startswith("ray://"):
        raise GptkitError(
            "Ray Data does not run over ray:// addresses. Run this on a node of the cluster, "
            "with --ray auto or the head's HOST:PORT."
        )
    here = address == "local"
    with contextlib.ExitStack() as stack:
        with _private(stack) if here else contextlib.nullcontext():
            ray = import_ray()
            joined = ray.is_initialized()
            own = {"include_dashboard": False} if here else {}
            if not joined:
                from_extra("ray.data", "ray", "--ray")
                logging.getLogger("ray.data").setLevel(logging.ERROR)
                try:
                    ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own)
                except (ConnectionError, ValueError, RuntimeError) as error:
                    raise GptkitError(f"Cannot reach Ray at {address}: {error}") from error
                stack.callback(ray.shutdown)
        yield ray, here and not joined


@contextlib.contextmanager
def _private(stack: contextlib.ExitStack) -> Iterator[None]:
    """A cluster that starts within this listens on loopback only, and contacts no other host.

    Even with its statistics off, Ray asks the clouds' metadata servers where it is, unless its home
    folder describes the cluster. So it gets a home of its own.
    """
    home = stack.enter_context(tempfile.TemporaryDirectory(prefix="gptkit-"))
    write_file(Path(home, "ray_bootstrap_config.yaml"), b"{}")
    settings = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means loopback
        "RAY_USAGE_STATS_ENABLED": "0",
        "GPTKIT_HOME": str(cache.home()),
        "PYTHONUSERBASE": site.getuserbase(),
        "HOME": home,
        "USERPROFILE": home,
    }
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)
