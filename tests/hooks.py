"""gptkit's activations and edits, read from and made on a transformers model with torch hooks."""

import sys
from contextlib import ExitStack
from unittest import mock

import numpy as np
import torch

from gptkit import AddVector, ReplaceState, SilenceHead

# The embedding, the blocks and the final norm; then, in a block: the attention, its output layer,
# the second norm, and the MLP's first and last layers.
MODULES = {
    "gpt2": "wte h ln_f attn c_proj ln_2 c_fc c_proj",
    "gpt_neox": "embed_in layers final_layer_norm attention dense post_attention_layernorm "
    "dense_h_to_4h dense_4h_to_h",
    "llama": "embed_tokens layers norm self_attn o_proj post_attention_layernorm "
    "gate_proj down_proj",
    "gpt_neo": "wte h ln_f attn.attention out_proj ln_2 c_fc c_proj",
}
MODULES["qwen2"] = MODULES["qwen3"] = MODULES["llama"]


def states_of(output):
    """GPT-Neo's block returns its attention too."""
    return output[0] if isinstance(output, tuple) else output


def first_norm(block):
    return block.ln_1 if hasattr(block, "ln_1") else block.input_layernorm


@torch.no_grad()
def run_hooked(model, ids, edit=lambda name, x: None):
    """The logits, and each activation by name. `edit` may write to each, as a NumPy array."""
    found = {}

    def tap(name, x):
        edit(name, x.numpy())
        found[name] = x.numpy().copy()

    with ExitStack() as undo:
        _Hooks(model, tap, undo).install()
        logits = model(torch.tensor([list(ids)]), use_cache=False).logits
    return logits[0].numpy(), found


class _Hooks:
    """Each hands `tap` a view of transformers' own tensor, so that writing to it takes effect."""

    def __init__(self, model, tap, undo):
        self.body, self.config, self.tap, self.undo = model.base_model, model.config, tap, undo
        self.family, self.heads = self.config.model_type, self.config.num_attention_heads
        self.names = MODULES[self.family].split()
        self.at = None  # the block that is running

    def install(self):
        embedding, blocks, norm = (getattr(self.body, name) for name in self.names[:3])
        self.after(embedding, lambda x: self.tap("hook_embed", x))
        if hasattr(self.body, "wpe"):
            self.after(self.body.wpe, lambda x: self.tap("hook_pos_embed", x))
        for layer, block in enumerate(blocks):
            self.before(block, lambda _, at=f"blocks.{layer}": setattr(self, "at", at))
            self.block(block)
        self.after(norm, lambda x: self.tap("ln_final.hook_out", x))
        self.inside_attention()

    def block(self, block):
        attention, project, norm, first, last = self.names[3:]
        attention = block.get_submodule(attention)
        self.before(block, self.named("hook_resid_pre"))
        self.after(first_norm(block), self.named("ln1.hook_out"))
        self.after(getattr(block, norm), self.named("ln2.hook_out"))
        self.queries_keys_values(attention)
        if hasattr(attention, "q_norm"):
            self.after(attention.q_norm, self.named("attn.hook_q_normed"))
            self.after(attention.k_norm, self.named("attn.hook_k_normed"))
        self.projection(getattr(attention, project))
        if not getattr(self.config, "use_parallel_residual", False):
            self.before(getattr(block, norm), self.named("hook_resid_mid"))
        self.after(getattr(block.mlp, first), self.named("mlp.hook_pre"))
        if hasattr(block.mlp, "up_proj"):
            self.after(block.mlp.up_proj, self.named("mlp.hook_pre_linear"))
        self.before(getattr(block.mlp, last), self.named("mlp.hook_post"))
        self.after(block.mlp, self.named("hook_mlp_out"))
        self.after(block, self.named("hook_resid_post"))

    def queries_keys_values(self, attention):
        for n, part in enumerate("qkv"):
            tap = self.named(f"attn.hook_{part}")
            if self.family == "gpt2":
                layer, shape, index = attention.c_attn, (3, self.heads, -1), np.s_[:, n]
            elif self.family == "gpt_neox":
                layer, shape, index = attention.query_key_value, (self.heads, 3, -1), np.s_[:, :, n]
            else:
                layer, shape, index = (
                    getattr(attention, f"{part}_proj"),
                    (-1, attention.head_dim),
                    (),
                )
            self.after(layer, lambda x, tap=tap, s=shape, i=index: tap(x.unflatten(1, s)[i]))

    def projection(self, layer):
        def by_head(_, inputs, output):
            matrix = layer.weight if self.family == "gpt2" else layer.weight.T
            z, matrix = (x.unflatten(0, (self.heads, -1)) for x in (inputs[0][0].T, matrix))
            result = torch.einsum("hdt,hdw->thw", z, matrix)
            edited = result.clone()
            self.named("attn.hook_result")(edited)
            output += (edited - result).sum(1)

        self.before(layer, lambda x: self.named("attn.hook_z")(x.unflatten(1, (self.heads, -1))))
        self.undo.enter_context(layer.register_forward_hook(by_head))
        self.after(layer, self.named("hook_attn_out"))

    def inside_attention(self):
        """No module holds these steps, so the functions that take them are wrapped."""
        source = sys.modules[type(self.body).__module__]
        attend = getattr(source, "eager_attention_forward", None)  # GPT-Neo has none
        softmax = torch.nn.functional.softmax

        def tapped_attend(module, query, key, *rest, **options):
            if self.family != "gpt2":
                self.named("attn.hook_rot_q")(query[0].transpose(0, 1))
                self.named("attn.hook_rot_k")(key[0].transpose(0, 1))
            return attend(module, query, key, *rest, **options)

        def tapped_softmax(scores, *rest, **options):
            hidden = scores < -1e38  # by transformers' own mask
            self.named("attn.hook_attn_scores")(scores.masked_fill_(hidden, -torch.inf)[0])
            pattern = softmax(scores.masked_fill(hidden, -torch.inf), *rest, **options)
            self.named("attn.hook_pattern")(pattern[0])
            return pattern.masked_fill(hidden, 0)  # no edit lets a token see those

        if attend:
            self.undo.enter_context(mock.patch.object(source, attend.__name__, tapped_attend))
        self.undo.enter_context(mock.patch("torch.nn.functional.softmax", tapped_softmax))

    def named(self, kind):
        return lambda x: self.tap(f"{self.at}.{kind}", x)

    def before(self, module, use):
        self.undo.enter_context(module.register_forward_pre_hook(lambda _, x: use(x[0][0])))

    def after(self, module, use):
        self.undo.enter_context(module.register_forward_hook(lambda _, __, x: use(states_of(x)[0])))


def run_edited(model, ids, edits=()):
    """The logits, the residual stream [layers + 1, tokens, width] and the attention maps."""
    blocks = [f"blocks.{layer}" for layer in range(model.config.num_hidden_layers)]
    stream = [*(f"{block}.hook_resid_pre" for block in blocks), f"{blocks[-1]}.hook_resid_post"]

    def make(name, x):
        for edit in edits:
            if isinstance(edit, SilenceHead) and name == f"blocks.{edit.layer}.attn.hook_z":
                x[:, edit.head] = 0
            if isinstance(edit, AddVector) and name == stream[edit.layer]:
                chosen = range(len(ids)) if edit.positions is None else edit.positions
                x[[position for position in chosen if position < len(ids)]] += edit.vector
            if isinstance(edit, ReplaceState) and name == stream[edit.layer]:
                x[edit.position : edit.position + 1] = edit.state

    logits, found = run_hooked(model, ids, make)
    maps = [found[f"{block}.attn.hook_pattern"] for block in blocks]
    return logits, np.array([found[name] for name in stream]), np.array(maps)


def generate_edited(model, ids, edits, count):
    """Greedy tokens, each from a whole pass with no cache."""
    ids = list(ids)
    for _ in range(count):
        ids.append(int(run_edited(model, ids, edits)[0][-1].argmax()))
    return ids[-count:]
