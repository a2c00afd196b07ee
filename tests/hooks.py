"""gptkit's edits, made on a transformers model with torch hooks."""

from contextlib import ExitStack
from functools import partial

import torch

from gptkit import AddVector, ReplaceState, SilenceHead


@torch.no_grad()
def run_edited(model, ids, edits=()):
    """The logits, the residual stream [layers + 1, tokens, width] and the attention maps."""
    body = model.transformer
    stream = []

    def edit_stream(layer, _module, inputs):
        state = inputs[0].clone()
        for edit in edits:
            if isinstance(edit, AddVector) and edit.layer == layer:
                for position in range(len(ids)):
                    if edit.positions is None or position in edit.positions:
                        state[0, position] += torch.as_tensor(edit.vector)
            if isinstance(edit, ReplaceState) and edit.layer == layer and edit.position < len(ids):
                state[0, edit.position] = torch.as_tensor(edit.state)
        stream.append(state)
        return state, *inputs[1:]

    def silence(head, _module, inputs):
        heads = inputs[0].unflatten(-1, (model.config.n_head, -1)).clone()
        heads[:, :, head] = 0
        return heads.flatten(-2)

    with ExitStack() as hooks:
        for layer, reader in enumerate([*body.h, body.ln_f]):
            hooks.enter_context(reader.register_forward_pre_hook(partial(edit_stream, layer)))
        for edit in edits:
            if isinstance(edit, SilenceHead):
                reader = body.h[edit.layer].attn.c_proj
                hooks.enter_context(reader.register_forward_pre_hook(partial(silence, edit.head)))
        out = model(torch.tensor([list(ids)]), output_attentions=True, use_cache=False)
    return out.logits[0].numpy(), torch.cat(stream).numpy(), torch.cat(out.attentions).numpy()


def generate_edited(model, ids, edits, count):
    """Greedy tokens, each from a whole pass with no cache."""
    ids = list(ids)
    for _ in range(count):
        ids.append(int(run_edited(model, ids, edits)[0][-1].argmax()))
    return ids[-count:]
