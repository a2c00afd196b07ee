"""A graph for any purpose: the bundle's own, or one that is written on first use and kept.

A kept graph is only ever a short cut. It is used while the code that wrote it is unchanged.
"""

import contextlib
import hashlib
from functools import cache as once
from pathlib import Path

from gptkit import architecture
from gptkit.base.errors import GptkitError
from gptkit.bundle import Bundle
from gptkit.bundle.layout import CONFIG, MANIFEST
from gptkit.bundle.manifest import damaged
from gptkit.files import cache
from gptkit.files.atomic import replacing
from gptkit.graphs.spec import Graph, shipped

_MOST_KEPT = 256  # each takes about 0.1 MB


def graph_bytes(bundle: Bundle, graph: Graph) -> bytes:
    """The ONNX model. Its weights are external, in the folder of the bundle's own graphs."""
    bundle.check_unchanged()
    manifest = bundle.manifest
    own = manifest.graph_source == source_digest() and manifest.graphs.get(graph.name)
    if own and graph in shipped(bundle.config, bundle.precision, bundle.has_twin):
        return (bundle.folder / own).read_bytes()

    facts = {k: sorted(v) if isinstance(v, frozenset) else v for k, v in vars(graph).items()}
    index = bundle.index(graph.twin)
    weights = bundle.digest, manifest.files[CONFIG], index
    key = cache.key_of(source_digest(), weights, facts)
    path = cache.home() / cache.GRAPHS / f"{key}.graph"  # a checksum, then the model
    with contextlib.suppress(OSError):
        kept = path.read_bytes()
        if _checksum(kept[32:]) == kept[:32]:
            return kept[32:]

    from gptkit.graphs.write import write_graph

    try:
        written = write_graph(graph, bundle.config, index, key)
    except KeyError as error:
        raise damaged(bundle.folder, f"{MANIFEST} does not list the tensor {error}") from None
    with contextlib.suppress(OSError, GptkitError):  # it is written again when next needed
        _keep(path, written)
    return written


@once
def source_digest() -> str:
    """Identifies the code that graphs are written from."""
    folders = Path(architecture.__file__).parent, Path(__file__).parent
    files = [file for folder in folders for file in sorted(folder.rglob("*.py"))]
    return _checksum(b"".join(file.read_bytes() for file in files)).hex()[:16]


def _checksum(contents: bytes) -> bytes:
    return hashlib.sha256(contents).digest()


def _keep(path: Path, graph: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(_checksum(graph) + graph)
    cache.keep_newest(path, _MOST_KEPT)
