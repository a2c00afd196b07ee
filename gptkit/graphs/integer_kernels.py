"""The same layers on int8 and int4 tensors. No scale is shared by rows, so rows are independent."""

import numpy as np

from gptkit.bundle.integers import mixer
from gptkit.bundle.layout import HEAD, HEAD_INPUT, MEAN_ROW
from gptkit.graphs.builder import MICROSOFT, Shape, Value
from gptkit.graphs.kernels import FloatKernels
from gptkit.graphs.spec import Form, Tensor

_SHORTLIST = 64  # tokens that the twin's head scores exactly


class IntegerKernels(FloatKernels):
    def tokens(self, shape: Shape) -> Value:
        if self.graph.twin or self.graph.form is Form.STANDARD:
            return super().tokens(shape)
        return self.g.input(Tensor.EMBEDDED, np.float32, [*shape, self.config.n_embd])

    def embed(self, table: str, indices: Value) -> Value:
        if indices == Tensor.EMBEDDED:
            return self.g.op("Identity", indices)  # an input cannot also be an output
        if table == "wte" and Tensor.EMBEDDING not in self.g.stored:
            return self._rows_of_head(indices)
        return super().embed(table, indices)

    def _rows_of_head(self, ids: Value) -> Value:
        """A tied embedding is stored only as the head. This undoes what was folded into that."""
        g = self.g
        columns = g.op("Gather", g.weight(f"{HEAD}.weight"), ids, axis=1)
        rows = g.op("Transpose", g.cast(columns, np.float32), perm=[1, 2, 0])
        rows = self._mix(rows, self.config.n_embd, 0, 0)  # which is its own inverse
        scales = g.reshape(g.op("Gather", g.weight(f"{HEAD}.scale"), ids), 0, 0, 1)
        rows = g.op("Div", g.op("Mul", rows, scales), g.weight(f"{HEAD_INPUT}.spread"))
        return g.op("Add", rows, g.reshape(g.weight(MEAN_ROW), -1))

    def linear(self, name: str, x: Value, bias: bool = True) -> Value:
        g = self.g
        if f"{name}.spikes" not in g.stored:
            return self._rounded_linear(name, x, bias)
        spikes = g.op("Gather", x, g.weight(f"{name}.spikes"), axis=-1)
        rest = self._rounded_linear(name, g.op("Mul", x, g.weight(f"{name}.rest")), bias)
        return g.op("Add", rest, g.op("MatMul", spikes, g.weight(f"{name}.exact")))

    def _rounded_linear(self, name: str, x: Value, bias: bool) -> Value:
        offset = self.g.weight(f"{name}.bias") if bias else ""
        layer = self.config.linears[name]
        if layer.mixed and not self._has_blocks(name):
            x = self._mix(x, layer.inputs, 0, 0)
        return self._product(name, x, offset, layer.inputs)

    def head(self, x: Value, flat: bool) -> Value:
        g, config = self.g, self.config
        centred = g.op("Sub", x, g.weight(f"{HEAD_INPUT}.mean"))
        even = g.op("Div", centred, g.weight(f"{HEAD_INPUT}.spread"))
        even = self._mix(even, config.n_embd, *[0] * (1 if flat else 2))
        logits = self._product(HEAD, even, g.weight(f"{HEAD}.bias"), config.n_embd)
        logits = self._add_mean_logit(logits, x)
        return self._rescore(logits, x) if self.graph.twin else logits

    def _rescore(self, rough: Value, x: Value) -> Value:
        """The twin's 4-bit head makes a shortlist, which the model's own scores."""
        g, config = self.g, self.config
        count = g.constant([min(_SHORTLIST, config.vocab_size)])
        _, shortlist = g.ops(2, "TopK", rough, count, sorted=0)
        rows = g.op("Gather", g.weight(config.unembedding), shortlist)
        exact = g.op("MatMul", rows, g.op("Unsqueeze", x, g.constant([2])))
        return g.op("ScatterElements", rough, shortlist, g.op("Flatten", exact), axis=1)

    def _mix(self, x: Value, width: int, *rows: int) -> Value:
        """`rows` stands for the axes before the last, as Reshape takes them."""
        g, matrix = self.g, mixer(width)
        groups = g.reshape(x, *rows, width // len(matrix), len(matrix))
        return g.reshape(g.op("MatMul", groups, g.constant(matrix, np.float32)), *rows, width)

    def _has_blocks(self, name: str) -> bool:
        return f"{name}.zero" in self.g.stored

    def _product(self, name: str, x: Value, bias: Value, inputs: int) -> Value:
        """Round each row of x to bytes, by a scale of its own, and multiply."""
        g = self.g
        if self._has_blocks(name):
            return self._int4_product(name, x, bias, inputs)
        reach = g.op("ReduceMax", g.op("Abs", x), g.constant([-1]))
        step, zero = g.constant(1 / 127, np.float32), g.constant(128, np.uint8)
        codes = g.op("QuantizeLinear", g.op("Div", x, reach), step, zero)
        weight, scale = g.weight(f"{name}.weight"), g.weight(f"{name}.scale")
        product = g.op("MatMulIntegerToFloat", codes, weight, step, scale, zero, domain=MICROSOFT)
        product = g.op("Mul", product, reach)
        return g.op("Add", product, bias) if bias else product

    def _int4_product(self, name: str, x: Value, bias: Value, inputs: int) -> Value:
        g = self.g
        outputs, _, block_bytes = g.stored[f"{name}.weight"].shape
        weight, scale, zero = (g.weight(f"{name}.{part}") for part in ("weight", "scale", "zero"))
        return g.op(
            "MatMulNBits",
            *(x, weight, scale, zero, "", bias),
            domain=MICROSOFT,
            K=inputs,
            N=outputs,
            bits=4,
            block_size=2 * block_bytes,
            accuracy_level=4,  # multiply in int8
        )
