"""Write the files of a bundle: weights, graphs, and last the manifest."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import onnx

from gptkit import bundle, cache
from gptkit.bundle import Graph, Manifest
from gptkit.config import Config
from gptkit.export.checkpoint.model import Checkpoint
from gptkit.export.floats import Tensors
from gptkit.export.gpt2 import describe
from gptkit.export.loader_files import write_loader_files
from gptkit.export.weights_file import Stored, WeightsFile

_STATIC = (Graph.STATIC_PREFILL, Graph.STATIC_DECODE)


def can_fuse(config: Config) -> bool:
    """Whether GroupQueryAttention takes this model's heads."""
    return config.head_size % 8 == 0


class BundleWriter:
    """Fills an empty folder. It is a whole bundle after each call of `seal`."""

    def __init__(self, checkpoint: Checkpoint, folder: Path, precision: str) -> None:
        self._checkpoint, self._folder, self._precision = checkpoint, folder, precision
        self._stored: dict[str, Stored] = {}
        self._graphs: dict[str, str] = {}
        self._files: dict[str, dict[str, Any]] = {}
        (folder / bundle.GRAPH_FOLDER).mkdir(parents=True)
        write_loader_files(checkpoint, folder, precision)

    def write_model(self, tensors: Tensors) -> None:
        self._stored = self._write_weights(bundle.WEIGHTS, tensors)
        graphs = [Graph.PORTABLE, Graph.PROBE]
        if can_fuse(self._checkpoint.config):
            graphs.append(Graph.FUSED)
        if self._precision == "fp32":
            graphs += [Graph.STANDARD, *_STATIC]
        self._write_graphs(graphs, self._precision, self._stored)

    def write_draft(self, tensors: Tensors) -> None:
        """Add the int8 twin. What `tensors` leaves out, it shares with the model."""
        stored = self._stored | self._write_weights(bundle.DRAFT_WEIGHTS, tensors)
        self._write_graphs([Graph.DRAFT], "draft", stored)

    def seal(self, fidelity: dict[str, Any] | None = None) -> bundle.Bundle:
        for path in sorted(self._folder.rglob("*")):
            name = path.relative_to(self._folder).as_posix()
            if path.is_file() and name not in (bundle.MANIFEST, *self._files):
                self._files[name] = bundle.describe_file(path)
        source = self._checkpoint
        Manifest(
            source.source, source.revision, self._precision, self._graphs, self._files, fidelity
        ).write(self._folder)
        return bundle.Bundle(self._folder)

    def _write_weights(self, name: str, tensors: Tensors) -> dict[str, Stored]:
        with (self._folder / name).open("wb") as file:
            weights = WeightsFile(file)
            for named in tensors:
                weights.add(*named)
        self._files[name] = bundle.describe_file(self._folder / name)
        return weights.tensors

    def _write_graphs(
        self, graphs: Iterable[Graph], precision: str, stored: Mapping[str, Stored]
    ) -> None:
        for graph in graphs:
            model = describe(graph, self._checkpoint.config, precision, stored)
            if graph in _STATIC:
                # CoreML finds its compiled copy by this key alone, so it must cover everything.
                key = cache.key_of(self._files[bundle.WEIGHTS], model.SerializeToString().hex())
                onnx.helper.set_model_props(model, {"COREML_CACHE_KEY": key})
            (self._folder / graph.file).write_bytes(model.SerializeToString())
            self._graphs[graph.value] = graph.file
