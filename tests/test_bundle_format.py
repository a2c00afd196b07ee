"""A bundle written today must open in every later release, so its format is pinned here.

After a change made on purpose, decide whether older releases can still read the result. If not,
raise FORMAT_VERSION. Then rewrite the description with `python -m tests.test_bundle_format`.
"""

import json
import tempfile
from pathlib import Path
from unittest import mock

import onnx

import gptkit
from gptkit.bundle import CONFIG, MANIFEST
from gptkit.defaults import PRECISIONS
from tests import tiny

PINNED = Path(__file__).with_name("bundle_format.txt")


def describe_values(values):
    for value in values:
        kind = value.type.tensor_type
        shape = ", ".join(str(size.dim_param or size.dim_value) for size in kind.shape.dim)
        yield f"{value.name}: {onnx.TensorProto.DataType.Name(kind.elem_type).lower()}[{shape}]"


def describe(folder):
    """What a reader of the bundle relies on: names, types and shapes, but no values."""
    manifest = json.loads((folder / MANIFEST).read_text())
    files = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.*"))
    yield f"{manifest['precision']} bundle, format {manifest['format_version']}"
    yield f"  files: {' '.join(files)}"
    yield f"  manifest: {' '.join(manifest)}"
    yield f"  file entry: {' '.join(manifest['files'][CONFIG])}"
    yield f"  config: {' '.join(json.loads((folder / CONFIG).read_text()))}"
    for name, file in manifest["graphs"].items():
        model = onnx.load(folder / file, load_external_data=False)
        opsets = (f"{opset.domain or 'ai.onnx'} {opset.version}" for opset in model.opset_import)
        yield f"  graph {name}: {file}, IR {model.ir_version}, {', '.join(opsets)}"
        yield from (f"    in  {line}" for line in describe_values(model.graph.input))
        yield from (f"    out {line}" for line in describe_values(model.graph.output))
        if name == "model":  # the analyses find the weights by these names
            stored = (t for t in model.graph.initializer if t.external_data)
            yield from sorted(f"    stored {tensor.name}: {list(tensor.dims)}" for tensor in stored)


def describe_all(folder):
    source = tiny.save(tiny.make_model(n_layer=1, n_positions=16), folder / "checkpoint")
    with mock.patch("gptkit.workflows.build.MIN_WEIGHTS_FOR_DRAFT", 0):
        bundles = [gptkit.export_model(source, folder / p, precision=p) for p in PRECISIONS]
    return [line for bundle in bundles for line in describe(bundle)]


def test_the_format_has_not_changed(tmp_path):
    assert describe_all(tmp_path) == PINNED.read_text().splitlines()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        PINNED.write_text("\n".join(describe_all(Path(scratch))) + "\n")
