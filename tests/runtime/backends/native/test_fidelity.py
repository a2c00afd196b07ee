"""The native kernels against transformers, and against ONNX Runtime on the same integers."""

import random

import numpy as np
import pytest

import gptkit
from gptkit.runtime.fidelity import compare
from tests import tiny
from tests.drawn import draw_model, family_for
from tests.hooks import run_hooked
from tests.odd import CONTEXT
from tests.runtime.backends.native.workout import alone, text

NOISE = 1.25  # the two round their activations differently, and either may be the luckier
LONG = [256, *text(CONTEXT - 1)]  # the start token is where a Llama's neuron spikes


def error(found, expected):
    """Of a typical token: a very narrow norm blows up the rounding of the odd one."""
    return np.median(list(map(tiny.relative_error, found, expected)))


def on_cpu(bundle):
    return gptkit.load(bundle, provider="cpu", threads=1)


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 72))]
)
def test_a_drawn_model_is_as_near_to_transformers_as_on_onnx_runtime(seed, tmp_path):
    draw = random.Random(seed)
    reference = draw_model(draw, family_for(seed))
    checkpoint = tiny.save(reference, tmp_path / "in")
    precision = ["int8", "int4"][(seed + seed // 6) % 2]  # each family gets both
    bundle = gptkit.export_model(checkpoint, tmp_path / "out", precision=precision)
    context = reference.config.max_position_embeddings
    prompts = [text(context, n) for n in range(1 + 200 // context)]
    expected = np.concatenate([tiny.run(reference, ids)[0] for ids in prompts])
    native, cpu = (
        error(np.concatenate([out.logits for out in model.forward_batch(prompts)]), expected)
        for model in (gptkit.load(bundle, provider="native", threads=1), on_cpu(bundle))
    )
    assert native < NOISE * cpu


def test_so_is_every_activation_of_a_text_that_takes_two_passes(odd):
    logits, expected = run_hooked(odd.reference, LONG)
    native, cpu = (model.forward(LONG, capture="*") for model in (odd.model, on_cpu(odd.bundle)))
    assert error(native.logits, logits) < NOISE * error(cpu.logits, logits)
    assert error(native.logits[-40:], logits[-40:]) < NOISE * error(cpu.logits[-40:], logits[-40:])
    assert native.activations.keys() == expected.keys()
    for name, exact in expected.items():
        seen = np.isfinite(exact)
        assert np.array_equal(np.isfinite(native.activations[name]), seen), name
        ours, theirs = (
            tiny.relative_error(out.activations[name][seen], exact[seen]) for out in (native, cpu)
        )
        assert ours < NOISE * theirs + 1e-6, name


def test_the_models_have_what_they_are_there_for(odd_model):
    assert "h.0.mlp.c_proj.spikes" in odd_model("llama-int8").model.bundle.index()
    assert "ridge" in odd_model("gpt2-ridge-int4").model.bundle.manifest.tensors


def test_a_spike_does_not_drown_its_token(odd_model):
    llama = odd_model("llama-int8")
    assert error(llama.model.forward([256]).logits, tiny.run(llama.reference, [256])[0]) < 0.1


def test_floats_stay_on_onnx_runtime_and_their_twin_runs_natively(odd_model):
    fp32 = odd_model("gpt2-twin-fp32")
    cpu, expected = on_cpu(fp32.bundle), tiny.run(fp32.reference, LONG)[0]
    twins = fp32.model.backend.draft_model, cpu.backend.draft_model
    assert [fp32.model.provider, *(twin.name for twin in twins)] == ["cpu", "native", "cpu"]
    assert error(alone(twins[0], LONG), expected) < error(alone(twins[1], LONG), expected)
    done = fp32.model.generate(LONG[:9], max_new_tokens=40, ignore_eos=True)
    logits = tiny.run(fp32.reference, LONG[:9] + done.token_ids[:-1])[0]
    assert done.token_ids == logits[8:, : tiny.VOCAB].argmax(-1).tolist()


def test_real_gpt2s_twin_follows_it(gpt2):
    twin = gptkit.load(gpt2.bundle.folder, provider="native").backend.draft_model
    ids = gpt2.encode("It was the best of times, it was the worst of times, it was the age of")
    assert compare(gpt2.forward(ids).logits, alone(twin, ids)).kl < 0.01
