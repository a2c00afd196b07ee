"""Each form of graph holds only what the providers that get it can run."""

import numpy as np
import onnx
import pytest

from gptkit.architecture import activations
from gptkit.graphs.spec import Form, Graph, always_captured
from gptkit.graphs.store import graph_bytes
from gptkit.graphs.write import write_rearrange
from gptkit.runtime.backends.ort import providers
from gptkit.runtime.backends.ort.static_pass import CHUNK
from tests.tiny import FAMILIES

STATIC = [Graph(Form.STATIC, tokens=tokens, capacity=160) for tokens in (1, CHUNK)]

# From ONNX Runtime's coreml_supported_mlprogram_ops.md, and Gather, which that list forgets.
COREML_OPERATORS = {
    *("Add", "Concat", "Div", "Gather", "Gelu", "LayerNormalization", "MatMul", "Mul"),
    *("ReduceMean", "Relu", "Reshape", "Sigmoid", "Softmax", "Split", "Sqrt", "Sub", "Transpose"),
}
F16, F32, I64 = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
BOOL = onnx.TensorProto.BOOL
# From its OperatorKernels.md: which of our types of data each CUDA kernel takes.
CUDA_KERNELS = {
    "GroupQueryAttention": {F16},
    "And": {BOOL},
    **dict.fromkeys(
        [
            *("Gelu", "Gemm", "LayerNormalization", "MatMul", "Pad", "ReduceMean", "Relu"),
            *("Sigmoid", "SimplifiedLayerNormalization", "Softmax", "Sqrt"),
            *("Abs", "Greater", "GreaterOrEqual"),
        ],
        frozenset({F16, F32}),
    ),
    **dict.fromkeys(
        [
            *("Add", "Cast", "Concat", "Div", "Flatten", "Gather", "Identity", "Mul", "ReduceSum"),
            *("Reshape", "ScatterND", "Slice", "Split", "Sub", "Transpose", "Unsqueeze", "Where"),
        ],
        frozenset({F16, F32, I64}),
    ),
}


def load(bundle, graph):
    model = onnx.load_from_string(graph_bytes(bundle, graph))
    onnx.load_external_data_for_model(model, str(bundle.folder / "onnx"))
    return model


def with_every_tap(form, config):
    names = frozenset(activations.features(config))
    return Graph(form, captured=names.difference(always_captured(config)), edited=names)


def test_graphs_of_standard_operators_pass_the_checker(each_family):
    bundle = each_family.model.bundle
    tapped = with_every_tap(Form.PORTABLE, bundle.config)
    for graph in (Graph(Form.STANDARD), Graph(Form.PORTABLE), tapped, *STATIC):
        model = load(bundle, graph)
        onnx.checker.check_model(model, full_check=True)
        assert {node.domain for node in model.graph.node} == {""}


@pytest.mark.parametrize("graph", STATIC, ids=["decode", "prefill"])
def test_static_graphs_hold_only_what_coreml_takes(each_family, graph):
    typed = onnx.shape_inference.infer_shapes(load(each_family.model.bundle, graph)).graph
    assert {node.op_type for node in typed.node} <= COREML_OPERATORS
    shapes = {
        value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim]
        for value in (*typed.input, *typed.value_info, *typed.output)
    }
    computed = [name for node in typed.node for name in node.output]
    for name in (*(value.name for value in typed.input), *computed):
        assert 1 <= len(shapes[name]) <= 5
        assert min(shapes[name]) >= 1  # an unknown size reads as 0


def test_coreml_never_takes_one_compiled_model_for_another(tiny, make_tiny):
    others = make_tiny(seed=1), make_tiny(scale_attn_weights=False)  # the last has tiny's weights
    keys = [
        {entry.key: entry.value for entry in load(made.model.bundle, graph).metadata_props}[
            "COREML_CACHE_KEY"
        ]
        for made in (tiny, *others)
        for graph in (*STATIC, Graph(Form.STATIC, tokens=1, capacity=128))
    ]
    assert len(set(keys)) == 9
    assert all(key.isalnum() and len(key) < 64 for key in keys)


def without_cuda_kernel(graph):
    """The operators that would fall to the CPU, or whose operator or type is not known here.

    onnx's own inference stops at ONNX Runtime's operators, so the types are followed by hand.
    """
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    types |= {value.name: value.type.tensor_type.elem_type for value in graph.input}
    lacking = set()
    for node in graph.node:
        kind = types.get(node.input[1 if node.op_type == "Where" else 0])
        if kind not in CUDA_KERNELS.get(node.op_type, ()):
            lacking.add(node.op_type)
        if node.op_type == "Cast":
            kind = onnx.helper.get_node_attr_value(node, "to")
        if node.op_type.startswith("Greater"):
            kind = BOOL
        types |= dict.fromkeys(node.output, kind)
    wrong = (each for each in graph.output if types[each.name] != each.type.tensor_type.elem_type)
    return lacking | {each.name for each in wrong}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_node_that_cuda_gets_has_a_kernel_there(make_tiny, family, precision):
    bundle = make_tiny(precision, family=family, tie_word_embeddings=True).model.bundle
    form = providers.table()["cuda"].form(bundle)
    graphs = [load(bundle, g).graph for g in (Graph(form), with_every_tap(form, bundle.config))]
    for graph in graphs:
        assert not without_cuda_kernel(graph)
        for node in graph.node:
            if node.op_type.endswith("LayerNormalization"):
                assert onnx.helper.get_node_attr_value(node, "stash_type") == F32


@pytest.mark.parametrize(
    ("dtype", "lacking"), [(np.float32, set()), (np.float16, set()), (np.int8, {"Pad", "Gather"})]
)
def test_cuda_can_rearrange_a_cache_of_floats(dtype, lacking):
    assert without_cuda_kernel(onnx.load_from_string(write_rearrange(dtype)).graph) == lacking


def test_the_check_of_cuda_fails_on_a_wrong_or_unknown_type(tiny):
    graph = load(tiny.model.bundle, Graph(Form.FUSED)).graph
    assert without_cuda_kernel(graph) == {"GroupQueryAttention"}  # in fp32
    graph.node[-1].input[0] = "a value that nothing gives"
    assert graph.node[-1].op_type in without_cuda_kernel(graph)
