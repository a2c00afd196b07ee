"""The one description of GPT-2, from which every graph is written."""

from collections.abc import Mapping

import numpy as np
import onnx

from gptkit.bundle import STATIC_CHUNK, Graph, Tensor
from gptkit.config import Config
from gptkit.export import attention
from gptkit.export.attention import BATCH, TOKENS
from gptkit.export.builder import Builder, Shape, Value
from gptkit.export.layers import LAYERS
from gptkit.export.weights_file import Stored

# graph: (its attention, the shape of its tokens)
_FORMS: dict[Graph, tuple[type[attention.Attention], Shape]] = {
    Graph.STANDARD: (attention.PortableAttention, (BATCH, TOKENS)),
    Graph.PORTABLE: (attention.PortableAttention, (BATCH, TOKENS)),
    Graph.PROBE: (attention.ProbeAttention, (BATCH, TOKENS)),
    Graph.FUSED: (attention.FusedAttention, (BATCH, TOKENS)),
    Graph.DRAFT: (attention.FusedAttention, (BATCH, TOKENS)),
    Graph.STATIC_PREFILL: (attention.StaticAttention, (1, STATIC_CHUNK)),
    Graph.STATIC_DECODE: (attention.StaticAttention, (1, 1)),
}
_CHOOSES_ROWS = (Graph.PORTABLE, Graph.PROBE, Graph.FUSED, Graph.DRAFT)


def describe(
    graph: Graph, config: Config, precision: str, stored: Mapping[str, Stored]
) -> onnx.ModelProto:
    """Write `graph` over the `stored` weights of one precision."""
    g = Builder(f"gpt2_{graph.value}", stored)
    form, tokens = _FORMS[graph]
    layers = LAYERS[precision](g, config)
    ids = g.input(Tensor.INPUT_IDS, np.int64, tokens)
    attend = form(g, config, layers.dtype, tokens)
    positions = g.input(Tensor.POSITION_IDS, np.int64, tokens)
    rows = tokens

    def expose(name: str, x: Value) -> None:
        g.output(name, x, layers.dtype, [*rows, config.n_embd])

    def edit(layer: int, x: Value) -> Value:
        if graph is not Graph.PROBE:
            return x
        keep, add = Tensor.edit(layer)
        kept = g.op("Mul", x, g.input(keep, layers.dtype, [*rows, 1]))
        return g.op("Add", kept, g.input(add, layers.dtype, [*rows, config.n_embd]))

    x = layers.embed(ids, positions)
    for layer in range(config.n_layer):
        block = f"h.{layer}"
        x = edit(layer, x)
        expose(Tensor.hidden(layer), x)

        packed = layers.linear(f"{block}.attn.c_attn", layers.norm(f"{block}.ln_1", x))
        attended = attend(layer, packed)
        if layer == config.n_layer - 1 and graph in _CHOOSES_ROWS:
            # No later token reads what follows, so it runs only where the caller will.
            rows = ["state_count"]
            chosen = g.input(Tensor.STATE_ROWS, np.int64, rows)
            x, attended = (
                g.op("Gather", g.op("Flatten", value, axis=2), chosen) for value in (x, attended)
            )
        x = g.op("Add", x, layers.linear(f"{block}.attn.c_proj", attended))

        inner = layers.linear(f"{block}.mlp.c_fc", layers.norm(f"{block}.ln_2", x))
        x = g.op("Add", x, layers.linear(f"{block}.mlp.c_proj", layers.activate(inner)))

    x = edit(config.n_layer, x)
    final = layers.norm("ln_f", x)
    expose(Tensor.hidden(config.n_layer), final)
    if graph is not Graph.STANDARD:
        expose(Tensor.FINAL_RESIDUAL, x)
    if graph in _CHOOSES_ROWS:
        rows = ["logit_count"]
        final = g.op("Gather", final, g.input(Tensor.LOGIT_ROWS, np.int64, rows))
    logits = layers.head(final, flat=len(rows) == 1)
    g.output(Tensor.LOGITS, logits, np.float32, [*rows, config.vocab_size], first=True)
    return g.finish()
