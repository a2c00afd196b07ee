"""Statistics of each linear layer's inputs, from running the model over its own samples."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gptkit import numpy_block
from gptkit.arrays import Array, Weights
from gptkit.config import Config
from gptkit.export.layers import HEAD

_OPENINGS = 64  # tokens that are also run alone, since any token may begin a text


@dataclass(frozen=True)
class Inputs:
    """What one linear layer is fed. Position 0 is an outlier, so it is kept apart."""

    mean: Array  # [inputs], over the later positions
    later: Array  # [samples, inputs], less the mean
    first: Array  # [openings, inputs], less the same mean

    @classmethod
    def of(cls, openings: Array, *windows: Array) -> "Inputs":
        """From [openings, 1, inputs], and [1, tokens, inputs] for each window."""
        later = np.concatenate([window[0, 1:] for window in windows])
        mean = later.mean(0)
        later -= mean
        return cls(mean, later, openings[:, 0] - mean)


def block_inputs(config: Config, weights: Weights, windows: Array) -> Iterator[dict[str, Inputs]]:
    """For each block, then for the head, the inputs by layer name. windows: [count, tokens]."""
    embedding = {name: weights[name] for name in ("wte.weight", "wpe.weight")}
    openings = windows.reshape(-1, 1)[:: max(1, windows.size // _OPENINGS)]
    states = [numpy_block.embed(embedding, ids) for ids in (openings, *windows[:, None])]
    del embedding
    for layer in range(config.n_layer):
        prefix = f"h.{layer}."
        own = {name: weights[name] for name in config.weight_shapes() if name.startswith(prefix)}
        seen: dict[str, list[Array]] = {}
        for n, x in enumerate(states):
            trace = numpy_block.run_block(config, own, layer, x)
            states[n] = trace.output
            for name, values in {
                "attn.c_attn": trace.ln_1.output,
                "attn.c_proj": trace.attended,
                "mlp.c_fc": trace.ln_2.output,
                "mlp.c_proj": trace.activated,
            }.items():
                seen.setdefault(prefix + name, []).append(values)
        yield {name: Inputs.of(*seen.pop(name)) for name in list(seen)}
    final = [numpy_block.layer_norm(config, weights, "ln_f", x).output for x in states]
    yield {HEAD: Inputs.of(*final)}
