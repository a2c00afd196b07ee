"""Split a task's metric among all that writes to the last token's residual stream.

The stream is a sum, and once the last norm's scale is held at its value in the run, the logits are
linear in it. So each part has its own share of a logit difference, and the shares add up. For a
probability, a part's share is what it adds as all the parts grow together from nothing: that is
integrated gradients, and those shares add up too.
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
    """In the units of the task's metric, for each prompt."""

    heads: Array  # [prompts, layers, heads]
    mlps: Array  # [prompts, layers], each with its own bias
    embeddings: Array  # [prompts]
    biases: Array  # of the attention layers' outputs and of the last norm
    total: Array  # the metric itself


def direct_shares(task: EncodedTask) -> Shares:
    model, metric = task.model, task.metric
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
        outputs = model.forward_batch(prompts, capture=names, logits="none")
        last = {name: np.array([out.activations[name][-1] for out in outputs]) for name in names}
        _, scale = network.ops.standardise(last[stream[-1]])
        normed = network.normed(last[stream[-1]])
        directions = metric.mean_gradient(normed, batch)
        reader = directions * network.weights["ln_f.weight"] / scale  # [batch, width]
        if not config.rms_norm:
            reader -= reader.mean(-1, keepdims=True)
        for layer, matrix in enumerate(model.weights.W_O):
            reading = (matrix @ reader.T).transpose(2, 0, 1)  # [batch, heads, head size]
            shares.heads[batch, layer] = np.vecdot(last[z[layer]], reading)
            shares.mlps[batch, layer] = np.vecdot(last[mlp[layer]], reader)
        shares.embeddings[batch] = np.vecdot(last[stream[0]], reader)
        with_no_state = metric(np.zeros_like(normed), batch)  # all tokens are then as likely
        biases = reader @ model.weights.b_O.sum(0) + directions @ final_bias
        shares.biases[batch] = biases + with_no_state
        shares.total[batch] = metric(normed, batch)
    check_finite(shares.total.sum())
    return shares
