"""The whole model. Every back end, and the list of activations, comes from these functions.

Each `tap` names an activation as TransformerLens does. A back end may keep it or change it there.
Shapes leave out the batch: t is tokens, and s is the tokens that they attend to.
"""

from gptkit.architecture.ops import Ops, Value


def transformer(ops: Ops[Value], ids: Value) -> Value:
    """Token ids [t] -> the states that the unembedding reads, [t, width]."""
    x = embed(ops, ids)
    for layer in range(ops.config.n_layer):
        x = block(ops, layer, x)
    return final_norm(ops, x)


def embed(ops: Ops[Value], ids: Value) -> Value:
    """[t] -> [t, width]"""
    x = ops.tap("hook_embed", ops.embed_tokens(ids))
    if ops.config.rotary:
        return x
    return ops.add(x, ops.tap("hook_pos_embed", ops.embed_positions()))


def block(ops: Ops[Value], layer: int, x: Value) -> Value:
    """[t, width] -> [t, width]"""
    at, h = f"blocks.{layer}", f"h.{layer}"
    x = ops.tap(f"{at}.hook_resid_pre", x)
    normed = ops.tap(f"{at}.ln1.hook_out", ops.norm(f"{h}.ln_1", x))
    z = attention(ops, layer, normed)
    if layer == ops.config.n_layer - 1:  # no other token reads what follows
        x, z = ops.narrow(x), ops.narrow(z)

    mid = ops.add(x, ops.tap(f"{at}.hook_attn_out", project(ops, layer, z)))
    if not ops.config.parallel:  # else the MLP reads what the attention read
        x = mid = ops.tap(f"{at}.hook_resid_mid", mid)
    normed = ops.tap(f"{at}.ln2.hook_out", ops.norm(f"{h}.ln_2", x))
    mlp_out = ops.tap(f"{at}.hook_mlp_out", mlp(ops, layer, normed))
    return ops.tap(f"{at}.hook_resid_post", ops.add(mid, mlp_out))


def attention(ops: Ops[Value], layer: int, x: Value) -> Value:
    """[t, width] -> the heads' outputs side by side, [t, heads * head size]."""
    packed = ops.linear(f"h.{layer}.attn.c_attn", x)
    z = ops.attend_at_once(layer, packed)
    return ops.tap(f"blocks.{layer}.attn.hook_z", attend(ops, layer, packed) if z is None else z)


def attend(ops: Ops[Value], layer: int, packed: Value) -> Value:
    """Queries, keys and values side by side -> [t, heads * head size]"""
    at, config = f"blocks.{layer}.attn", ops.config
    q, k, v = unpack(ops, layer, packed)
    if config.rotary:
        q = ops.tap(f"{at}.hook_rot_q", ops.rotate(q, config.n_head))
        k = ops.tap(f"{at}.hook_rot_k", ops.rotate(k, config.n_kv_head))
    keys, values = ops.remember(layer, k, v)
    scores = ops.tap(f"{at}.hook_attn_scores", ops.scores(q, keys, config.attention_scale(layer)))
    pattern = ops.causal_softmax(scores, config.window(layer))  # [heads, t, s]
    return ops.mix(ops.tap(f"{at}.hook_pattern", pattern), values)


def unpack(ops: Ops[Value], layer: int, packed: Value) -> tuple[Value, Value, Value]:
    """The queries, keys and values, before any rotation."""
    at, h, config = f"blocks.{layer}.attn", f"h.{layer}.attn", ops.config
    q, k, v = ops.split_heads(packed, config.output_widths("attn.c_attn"))
    q, k, v = ops.tap(f"{at}.hook_q", q), ops.tap(f"{at}.hook_k", k), ops.tap(f"{at}.hook_v", v)
    if config.qk_norm:
        q = ops.tap(f"{at}.hook_q_normed", ops.norm_heads(f"{h}.q_norm", q, config.n_head))
        k = ops.tap(f"{at}.hook_k_normed", ops.norm_heads(f"{h}.k_norm", k, config.n_kv_head))
    return q, k, v


def project(ops: Ops[Value], layer: int, z: Value) -> Value:
    """What the heads write to the residual stream: [t, heads * head size] -> [t, width]"""
    name, result = f"h.{layer}.attn.c_proj", f"blocks.{layer}.attn.hook_result"
    if not ops.is_tapped(result):
        return ops.linear(name, z)
    return ops.sum_heads(name, ops.tap(result, ops.linear_by_head(name, z)))


def mlp(ops: Ops[Value], layer: int, x: Value) -> Value:
    """[t, width] -> [t, width]"""
    at, h = f"blocks.{layer}.mlp", f"h.{layer}.mlp"
    pre = ops.linear(f"{h}.c_fc", x)
    if ops.config.gated:
        pre, linear = ops.split(pre, ops.config.output_widths("mlp.c_fc"))
    post = ops.activate(ops.tap(f"{at}.hook_pre", pre))
    if ops.config.gated:
        post = ops.multiply(post, ops.tap(f"{at}.hook_pre_linear", linear))
    return ops.linear(f"{h}.c_proj", ops.tap(f"{at}.hook_post", post))


def final_norm(ops: Ops[Value], x: Value) -> Value:
    """[t, width] -> [t, width]"""
    return ops.tap("ln_final.hook_out", ops.norm("ln_f", x))
