"""Edits on the native kernels, against the same assignments in torch's hooks."""

import numpy as np
import pytest

import gptkit
from gptkit import Patch
from gptkit.architecture.activations import is_map
from gptkit.runtime.backends.protocol import MAX_TREE
from gptkit.runtime.logits import log_softmax
from tests.hooks import run_hooked
from tests.runtime.backends.native.workout import same_bits, text
from tests.tiny import relative_error

IDS = text(262)
PLACES = [3, 254, 255, 256, 257, 261]  # on both sides of the end of a pass
SCORES = "blocks.1.attn.hook_attn_scores"


def assigning(name, index, value):
    def edit(here, x):
        if here == name:
            x[index] = value

    return edit


@pytest.mark.parametrize(
    ("which", "block"),
    [("gpt2-int8", 0), ("gpt_neox-int4", 1), ("llama-int8", 1), ("qwen3-int8", 1)],
)
def test_every_activation_takes_a_patch(odd_model, which, block):
    odd, random = odd_model(which), np.random.default_rng(0)
    cpu = gptkit.load(odd.bundle, provider="cpu", threads=1)
    _, source = run_hooked(odd.reference, IDS)
    unedited = odd.model.forward(IDS).logits
    for name in odd.model.activation_names:
        if name.startswith(f"blocks.{1 - block}."):
            continue
        heads = [0] if ".attn." in name else None
        index = (0, PLACES) if is_map(name) else (PLACES, 0) if heads else (PLACES,)
        value = 3 * random.standard_normal(source[name].shape, np.float32)
        value = value / 20 if name.endswith("pattern") else value
        logits, _ = run_hooked(odd.reference, IDS, assigning(name, index, value[index]))
        edits = [Patch(name, value, PLACES, heads)]
        out = odd.model.forward(IDS, edits=edits, capture=name)

        seen = np.isfinite(source[SCORES.replace("1", str(block))][index]) if is_map(name) else ...
        assert same_bits(out.activations[name][index][seen], value[index][seen]), name
        assert same_bits(out.logits[:3], unedited[:3]) or name.endswith("result"), name
        ours, theirs, without = (
            relative_error(own[PLACES], logits[PLACES])
            for own in (out.logits, cpu.forward(IDS, edits=edits).logits, unedited)
        )
        assert ours < 1.5 * theirs, name  # six tokens are noisy
        assert ours < without, name


def test_looking_changes_no_bit(odd):
    assert same_bits(odd.model.forward(IDS, capture="*").logits, odd.model.forward(IDS).logits)


def test_a_knocked_out_key_gets_no_attention(odd):
    hidden = np.where(np.arange(len(IDS)) % 2, -np.inf, 0)
    edits = [Patch(SCORES, hidden, add=True)]
    out = odd.model.forward(IDS, edits=edits, capture=SCORES, attentions=True)
    assert np.isneginf(out.activations[SCORES][..., 1::2]).all()
    assert not out.attentions[1, ..., 1::2].any()
    np.testing.assert_allclose(out.attentions[1].sum(-1), 1, atol=1e-5)


def test_an_edit_of_a_new_token_falls_where_it_does_in_one_pass(odd):
    model, prompt = odd.model, IDS[:7] * 2
    edits = [Patch("blocks.0.hook_mlp_out", 2.5, [15, 16, 20])]
    done = model.generate(prompt, edits=edits, max_new_tokens=12, ignore_eos=True)
    logits = model.forward(prompt + done.token_ids, edits=edits).logits
    assert done.token_ids == logits[13:-1, :257].argmax(-1).tolist()


def test_a_choice_may_be_longer_than_a_tree(odd):
    choices = ["x" * 2 * MAX_TREE + end for end in "ab"]
    last = odd.model.forward("Hi" + choices[0][:-1]).logits[-1]
    best = max(choices, key=lambda choice: last[odd.model.encode(choice)[-1]])
    assert odd.model.generate("Hi", choices=choices, max_new_tokens=100).text == best


def test_an_edit_of_choices_falls_on_each_branch_alike(odd):
    model, prompt, choices = odd.model, IDS[:5], ["abcd", "abxy", "azcd", "wxyz"]
    vector = 3 * np.random.default_rng(0).standard_normal(model.config.n_embd)
    edits = [Patch("blocks.0.hook_resid_post", vector, [6, 7])]

    def log_prob(choice):
        ids = model.encode(choice)
        logits = model.forward(prompt + ids, edits=edits).logits[4:-1]
        return log_softmax(logits)[range(len(ids)), ids].sum()

    ranked = model.generate_samples(prompt, 4, beams=4, choices=choices, edits=edits)
    assert [done.text for done in ranked] == sorted(choices, key=log_prob, reverse=True)
