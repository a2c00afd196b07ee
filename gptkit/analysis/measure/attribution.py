"""Split a logit difference among all that writes to the last token's residual stream.

The stream is a sum, and once the last norm's scale is held at its value in the run, all that
follows is linear. So each part has a share of its own, and the shares add up.
"""

from dataclasses import dataclass

import numpy as np

from gptkit.analysis.measure.recording import Network, prompt_batches
from gptkit.analysis.task import EncodedTask
from gptkit.architecture.activations import in_blocks, residual_stream
from gptkit.base.arrays import Array
from gptkit.base.progress import track
from gptkit.runtime.logits import check_finite


@dataclass(frozen=True, eq=False)
class Shares:
    """In logits, for each prompt."""

    heads: Array  # [prompts, layers, heads]
    mlps: Array  # [prompts, layers], each with its own bias
    embeddings: Array  # [prompts]
    biases: Array  # of the attention layers' outputs and of the last norm
    total: Array  # from the model's own logits


def direct_shares(task: EncodedTask) -> Shares:
    model, directions = task.model, task.directions
    config, network = model.config, Network.of(model)
    z, mlp = in_blocks(config, "attn.hook_z"), in_blocks(config, "hook_mlp_out")
    stream = residual_stream(config)
    count, layers = len(task), config.n_layer
    shares = Shares(
        np.empty((count, layers, config.n_head)), np.empty((count, layers)), *np.empty((3, count))
    )
    final_bias = network.weights.get("ln_f.bias", np.zeros(config.n_embd))
    for batch in track(prompt_batches(task.clean), "Attributing"):
        prompts, names = [task.clean[n] for n in batch], [*z, *mlp, stream[0], stream[-1]]
        outputs = model.forward_batch(prompts, capture=names, logits="last")
        last = {name: np.array([out.activations[name][-1] for out in outputs]) for name in names}
        _, scale = network.ops.standardise(last[stream[-1]])
        reader = directions[batch] * network.weights["ln_f.weight"] / scale  # [batch, width]
        if not config.rms_norm:
            reader -= reader.mean(-1, keepdims=True)
        for layer, matrix in enumerate(model.weights.W_O):
            reading = (matrix @ reader.T).transpose(2, 0, 1)  # [batch, heads, head size]
            shares.heads[batch, layer] = np.vecdot(last[z[layer]], reading)
            shares.mlps[batch, layer] = np.vecdot(last[mlp[layer]], reader)
        shares.embeddings[batch] = np.vecdot(last[stream[0]], reader)
        shares.biases[batch] = reader @ model.weights.b_O.sum(0) + directions[batch] @ final_bias
        for n, out in zip(batch, outputs, strict=True):
            shares.total[n] = out.logits[-1, task.answers[n]] - out.logits[-1, task.foils[n]]
    check_finite(shares.total.sum())
    return shares
