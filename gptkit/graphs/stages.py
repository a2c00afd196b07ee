"""Cut a graph at its hooks. ONNX Runtime cannot call Python, so Python runs between the stages."""

from collections.abc import Iterator
from typing import NamedTuple

import onnx
from numpy.typing import DTypeLike

from gptkit.graphs.builder import onnx_type
from gptkit.graphs.spec import Tensor


class Stage(NamedTuple):
    model: bytes
    has_weights: bool


def cut_at_hooks(whole: bytes, dtype: DTypeLike) -> Iterator[Stage]:
    """Graphs to run in turn. A value that a later one reads is an output, and then an input.

    Hooks lie between the block's operations, so every such value is an activation, of `dtype`.
    """
    model = onnx.load_from_string(whole)
    graph = model.graph
    parts: list[list[onnx.NodeProto]] = [[]]
    for node in graph.node:
        parts[-1].append(node)
        if node.output[0].startswith(Tensor.TO_HOOK):
            parts.append([])

    weights = {tensor.name: tensor for tensor in graph.initializer}
    declared = {value.name: value for value in (*graph.input, *graph.output)}
    last_read = {name: n for n, nodes in enumerate(parts) for x in nodes for name in x.input}

    def describe(name: str) -> onnx.ValueInfoProto:
        return declared.get(name) or onnx.helper.make_tensor_value_info(
            name, onnx_type(dtype), None
        )

    for n, nodes in enumerate(parts):
        made = {name for node in nodes for name in node.output}
        read = {name for node in nodes for name in node.input if name} - made
        inputs = read - weights.keys()
        outputs = {name for name in made if name in declared or last_read.get(name, n) > n}
        own = [weights[name] for name in sorted(read - inputs)]
        takes, gives = ([describe(name) for name in sorted(names)] for names in (inputs, outputs))
        stage = onnx.helper.make_model(
            onnx.helper.make_graph(nodes, f"{graph.name}_{n}", takes, gives, own),
            opset_imports=model.opset_import,
            ir_version=model.ir_version,
        )
        yield Stage(stage.SerializeToString(), any(tensor.external_data for tensor in own))
