"""Write the files of a bundle: weights, graphs, and last the manifest."""

from pathlib import Path
from typing import Any

from gptkit.bundle import Bundle, layout
from gptkit.bundle.manifest import Manifest, describe_file
from gptkit.bundle.weights_file import Index, write_weights
from gptkit.export.checkpoint.model import Checkpoint
from gptkit.export.floats import Tensors
from gptkit.export.loader_files import write_loader_files
from gptkit.files.atomic import write_file
from gptkit.graphs.spec import shipped
from gptkit.graphs.store import source_digest
from gptkit.graphs.write import write_graph


class BundleWriter:
    """Fills an empty folder. It is a whole bundle after each call of `seal`."""

    def __init__(self, checkpoint: Checkpoint, folder: Path, precision: str) -> None:
        self._checkpoint, self._folder, self._precision = checkpoint, folder, precision
        self._tensors: dict[str, Index] = {}
        self._graphs: dict[str, str] = {}
        self._files: dict[str, dict[str, Any]] = {}
        self.scratch = folder / "scratch"  # no part of the bundle. Its user removes it
        (folder / layout.GRAPH_FOLDER).mkdir(parents=True)
        write_loader_files(checkpoint, folder, precision)

    def write_model(self, tensors: Tensors) -> None:
        path = self._folder / layout.weights_file(self._precision)
        self._tensors["model"] = write_weights(path, tensors)

    def write_twin(self, tensors: Tensors) -> None:
        """Add the int8 twin. What `tensors` leaves out, it shares with the model."""
        self._tensors["twin"] = write_weights(self._folder / layout.TWIN_WEIGHTS, tensors)

    def write_ridge(self, tensors: Tensors) -> None:
        self._tensors["ridge"] = write_weights(self._folder / layout.RIDGE_WEIGHTS, tensors)

    def seal(self, fidelity: dict[str, Any] | None = None) -> Bundle:
        self._write_graphs()
        for path in sorted(self._folder.rglob("*")):
            name = path.relative_to(self._folder).as_posix()
            is_new = name not in (layout.MANIFEST, *self._files)
            if path.is_file() and is_new and not path.is_relative_to(self.scratch):
                self._files[name] = describe_file(path)
        Manifest(
            self._checkpoint.source,
            self._checkpoint.revision,
            self._precision,
            self._graphs,
            self._files,
            fidelity,
            graph_source=source_digest(),
            tensors=self._tensors,
        ).write(self._folder)
        return Bundle(self._folder)

    def _write_graphs(self) -> None:
        config, tensors = self._checkpoint.config, self._tensors
        for graph in shipped(config, self._precision, "twin" in tensors):
            if graph.name not in self._graphs:
                stored = tensors["model"] | tensors["twin"] if graph.twin else tensors["model"]
                file = self._graphs[graph.name] = layout.graph_file(graph.name, self._precision)
                write_file(self._folder / file, write_graph(graph, config, stored))
