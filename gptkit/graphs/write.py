"""Run the block over ONNX operators, which writes a graph."""

import numpy as np
import onnx
from numpy.typing import DTypeLike

from gptkit.architecture.block import transformer
from gptkit.architecture.config import Config
from gptkit.bundle.layout import HEAD
from gptkit.bundle.weights_file import Index
from gptkit.graphs.builder import Builder
from gptkit.graphs.integer_kernels import IntegerKernels
from gptkit.graphs.kernels import FloatKernels
from gptkit.graphs.onnx_ops import OnnxOps
from gptkit.graphs.spec import Form, Graph, Tensor


def write_graph(graph: Graph, config: Config, stored: Index, key: str = "") -> bytes:
    """`graph` over the `stored` weights. `key` must differ for any other graph or weights."""
    g = Builder(f"{config.model_type}_{graph.name}", stored)
    kernels = (IntegerKernels if f"{HEAD}.scale" in stored else FloatKernels)(g, config, graph)
    ops = OnnxOps(kernels)
    rows = ops.past.tokens
    final = transformer(ops, kernels.tokens(rows))
    if ops.chooses_rows:
        rows = ["logit_count"]
        chosen = g.input(Tensor.LOGIT_ROWS, np.int64, rows)
        final = g.op("Gather", g.op("Flatten", final, axis=2), chosen)
    logits = kernels.head(final, flat=ops.chooses_rows)
    g.output(Tensor.LOGITS, logits, np.float32, [*rows, config.vocab_size], first=True)

    model = g.finish()
    if graph.form is Form.STATIC:  # CoreML finds its compiled copy by this key alone
        onnx.helper.set_model_props(model, {"COREML_CACHE_KEY": key})
    written: bytes = model.SerializeToString()
    return written


def write_rearrange(dtype: DTypeLike) -> bytes:
    """A graph that moves a cache's slots on a device, where NumPy cannot reach them.

    `arranged` is `cache` with zeros added as `pads` says, and its slots in `order`.
    """
    g = Builder("rearrange", {})
    cache = g.input("cache", dtype, [None] * 5)
    padded = g.op("Pad", cache, g.input("pads", np.int64, [10]))
    arranged = g.op("Gather", padded, g.input("order", np.int64, [None]), axis=1)
    g.output("arranged", arranged, dtype, [None] * 5)
    written: bytes = g.finish().SerializeToString()
    return written
