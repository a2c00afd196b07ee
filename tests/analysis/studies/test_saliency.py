"""Integrated gradients, against torch with many even steps, and the quadrature by closed forms."""

import numpy as np
import pytest
import torch
import transformers

import gptkit
from gptkit import GptkitError, analysis
from gptkit.analysis.stats.quadrature import integrate

TEXT = "a cat"


def line(reference, ids, shares):
    """The last logits at those shares of the way from the manual's baseline, with their inputs."""
    matrix = reference.get_input_embeddings().weight.detach()
    start = matrix.mean(0).repeat(len(ids), 1)
    start[0] = matrix[reference.config.bos_token_id]
    moves = matrix[ids] - start
    x = (start + shares[:, None, None] * moves).requires_grad_()
    return reference(inputs_embeds=x, logits_to_keep=1).logits[:, -1], x, moves


def readings(model):
    y, n, m = model.encode("ynm")
    return {
        "logit difference": ({"answer": "y", "foil": "n"}, lambda x: x[:, y] - x[:, n]),
        "log-probability": ({"answer": "y"}, lambda x: x.log_softmax(1)[:, y]),
        "probability difference": (
            {"answer": {"y", "m"}, "foil": "n"},
            lambda x: x.softmax(1)[:, [y, m]].sum(1) - x.softmax(1)[:, n],
        ),
    }


@pytest.mark.parametrize(
    "metric", ["logit difference", "log-probability", "probability difference"]
)
def test_scores_are_the_integral(each_family, metric):
    model, reference = each_family.model, each_family.reference
    tokens, read = readings(model)[metric]
    result = analysis.saliency(TEXT, model, **tokens)
    logits, x, moves = line(reference, model.encode(TEXT), (torch.arange(500) + 0.5) / 500)
    (gradient,) = torch.autograd.grad(read(logits).sum(), x)
    expected = (gradient.mean(0) * moves).sum(1).numpy()
    assert result.metric == metric
    assert np.abs(result.scores - expected).sum() < 0.005 * np.abs(expected).sum()

    start, end = read(line(reference, model.encode(TEXT), torch.tensor([0.0, 1]))[0]).tolist()
    assert (result.baseline, result.value) == pytest.approx((start, end), rel=1e-4, abs=1e-5)
    assert result.scores.sum() == pytest.approx(end - start, rel=1e-4, abs=1.1e-3)


def test_gpt2_looks_at_the_subject_and_the_scores_add_up(gpt2, gpt2_reference):
    text, (are, is_) = "The keys to the cabinet", gpt2.encode(" are is")
    result = analysis.saliency(text, gpt2, answer=" are", foil=" is")
    with torch.no_grad():
        logits = line(gpt2_reference, gpt2.encode(text), torch.tensor([0.0, 1]))[0]
    start, end = (logits[:, are] - logits[:, is_]).tolist()
    assert result.scores.sum() == pytest.approx(end - start, rel=1e-4, abs=1.1e-3)
    assert result.table().rows[0][1] == "␣keys"


@pytest.mark.slow
def test_other_real_models_scores_are_the_integral_and_add_up(real_family):
    """In float32, Pythia's never would."""
    name, bundle = real_family
    model, text = gptkit.load(bundle), "The king lost"
    result = analysis.saliency(text, model, answer=" his", foil=" her")
    assert result.scores.sum() == pytest.approx(
        result.value - result.baseline, rel=1e-4, abs=1.1e-3
    )

    reference = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float64)
    his, her = model.encode(" his her")
    logits, x, moves = line(reference, model.encode(text), (torch.arange(500) + 0.5) / 500)
    (gradient,) = torch.autograd.grad((logits[:, his] - logits[:, her]).sum(), x)
    expected = (gradient.mean(0) * moves).sum(1).numpy()
    assert np.abs(result.scores - expected).sum() < 0.005 * np.abs(expected).sum()


def test_the_default_is_the_likeliest_token_and_a_start_token_scores_nothing(tiny):
    text = "<|endoftext|>ab"
    result, logits = analysis.saliency(text, tiny.model), tiny.model.forward(text).logits[-1]
    assert result.value == pytest.approx(logits.max() - np.log(np.exp(logits).sum()), abs=1e-4)
    assert result.foil is None and result.scores[0] == 0 and result.scores[1:].all()


def test_a_prompt_that_is_its_own_baseline(tiny, tmp_path):
    result = analysis.saliency("<|endoftext|>", tiny.model)
    assert result.scores.tolist() == [0] and len(result.save(tmp_path)) == 5


def test_tokens_that_share_a_character_are_shaded_together(tiny):
    result = analysis.saliency("a猫\x1b", tiny.model)
    texts, sums = zip(*result.spans(), strict=True)
    assert texts == ("a", "猫", r"\x1b")
    assert sums[1] == pytest.approx(result.scores[1:4].sum())


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "empty"),
        (["a", "b"], {}, "Expected text"),
        ("a" * 161, {}, "161 tokens.*could cost"),
        ("a", {"answer": "yes"}, "must be one token"),
        ("a", {"answer": "y", "foil": "y"}, "both"),
    ],
)
def test_bad_input(tiny, text, options, message):
    with pytest.raises(GptkitError, match=message):
        analysis.saliency(text, tiny.model, **options)


def step(x, at, width):
    """A rise of 2, and its slope."""
    value = np.tanh((x - at) / width)
    return value, (1 - value**2) / width


def test_a_spike_between_all_the_first_points_is_found():
    def sample(x):
        value, slope = step(x, 0.3, 1e-4)
        return value + x**2, np.stack([slope, 2 * x], 1)

    found = integrate(sample, 1e-6, 300)
    np.testing.assert_allclose(found.parts, [2, 1], rtol=2e-3)


def test_errors_that_cancel_in_the_sum_are_found():
    def sample(x):
        slope = step(x, 0.3, 0.01)[1]
        return x, np.stack([1 + slope, -slope], 1)

    np.testing.assert_allclose(integrate(sample, 1e-6, 300).parts, [3, -2], rtol=2e-3)


@pytest.mark.parametrize("steps", [100, 10_000])
def test_a_jump_is_refused_rather_than_shared_out_wrongly(steps):
    with pytest.raises(GptkitError, match="do not add up"):
        integrate(lambda x: (1.0 * (x > 0.3), np.zeros((len(x), 1))), 1e-6, steps)
