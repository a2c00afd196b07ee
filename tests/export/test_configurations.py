"""Models of every shape, saved in every way, through every graph."""

import copy
import random
import re

import numpy as np
import onnx
import pytest
import torch

import gptkit
from gptkit.bundle import Bundle
from gptkit.bundle.integers import INT4_BLOCK
from gptkit.export import rounding
from gptkit.export.verify import graphs_of, run_graph
from gptkit.graphs.spec import Form
from tests import tiny
from tests.drawn import draw_model, family_for
from tests.graphs import in_form

ERRORS = {"fp32": 1e-4, "fp16": 0.03, "int8": 0.1}
INT4_MARGIN = 1.25  # it also rounds activations, and the other matrices to 8 bits


@pytest.fixture(autouse=True)
def _drafts_for_tiny_models(monkeypatch):
    monkeypatch.setattr("gptkit.export.build.MIN_WEIGHTS_FOR_TWIN", 0)


def draw_checkpoint(draw, family, folder, narrowest):
    dtype = draw.choice([torch.float32, torch.float16, torch.bfloat16])
    reference = draw_model(draw, family)
    while min(min(matrix.shape) for matrix in matrices_for_int4(reference)) < narrowest:
        reference = draw_model(draw, family)
    tiny.save(
        copy.deepcopy(reference).to(dtype), folder, max_shard_size=draw.choice(["8KB", "1GB"])
    )
    for parameter in reference.parameters():  # not the buffers: no checkpoint holds the angles
        parameter.data = parameter.data.to(dtype).float()
    return reference


def export(seed, precision, folder, narrowest=1):
    draw = random.Random(seed)
    reference = draw_checkpoint(draw, family_for(seed), folder / "in", narrowest)
    return draw, reference, gptkit.export_model(folder / "in", folder / "out", precision=precision)


def check(seed, precision, tmp_path):
    draw, reference, folder = export(seed, precision, tmp_path)
    bundle = Bundle(folder)
    ids = draw.choices(range(tiny.VOCAB), k=bundle.config.n_positions)
    expected_logits, expected_states = tiny.run(reference, ids)

    for graph in graphs_of(bundle):
        logits, states = run_graph(bundle, graph, ids, threads=1)
        for actual, expected in zip(
            [*states, logits], [*expected_states, expected_logits], strict=True
        ):
            # A very narrow LayerNorm blows up the rounding of the odd token.
            summary = np.max if precision == "fp32" else np.median
            error = summary(list(map(tiny.relative_error, actual, expected)))
            assert error < ERRORS[precision], graph

    prompt = ids[: len(ids) // 3 + 1]
    model = gptkit.load(folder, provider="cpu", threads=1)
    done = model.generate(prompt, max_new_tokens=12, ignore_eos=True)
    assert len(done.token_ids) == min(12, len(ids) - len(prompt))
    if precision == "fp32":
        room_to_guess = bundle.config.n_positions > 2
        assert bundle.has_twin == room_to_guess
        onnx.checker.check_model(folder / "onnx/model.onnx")
        logits = tiny.run(reference, prompt + done.token_ids[:-1])[0]
        assert done.token_ids == logits[len(prompt) - 1 :, : tiny.VOCAB].argmax(-1).tolist()


def matrices_for_int4(model):
    """Each as [inputs, outputs]."""
    for name, parameter in model.named_parameters():
        if parameter.ndim == 2 and re.search(r"mlp|c_proj|o_proj|out_proj|dense", name):
            yield parameter.data if model.config.model_type == "gpt2" else parameter.data.T


def plainly_rounded(reference):
    """With each of their weights on the nearest of its block's 16 levels."""
    rounded = copy.deepcopy(reference)
    for matrix in matrices_for_int4(rounded):
        for block in matrix.split(INT4_BLOCK):
            low, high = block.amin(0).clamp(max=0), block.amax(0).clamp(min=0)
            step = (high - low) / 15
            block[:] = ((block - low) / step).round() * step + low
    return rounded


def int4_over_plain_rounding(seed, tmp_path):
    """int4's error as a multiple of that of plain rounding, in the worst layer and graph.

    No fixed bound would do: the error of four bits is from 0.03 to 0.3 in these models. In a
    very narrow one it is also luck, and varies sixfold with where the levels happen to fall.
    """
    draw, reference, folder = export(seed, "int4", tmp_path, narrowest=32)
    context = reference.config.max_position_embeddings
    prompts = [draw.choices(range(256), k=context) for _ in range(1 + 64 // context)]
    expected = [tiny.run(reference, ids) for ids in prompts]

    def errors(results):
        """The median over tokens, for the logits and each state after the embedding."""
        by_token = [
            list(map(tiny.relative_error, [ours[t], *a[1:, t]], [theirs[t], *b[1:, t]]))
            for (ours, a), (theirs, b) in zip(results, expected, strict=True)
            for t in range(context)
        ]
        return np.median(by_token, axis=0)

    plain = plainly_rounded(reference)
    allowed = errors([tiny.run(plain, ids) for ids in prompts])
    batches = (in_form(folder, form).forward_batch(prompts) for form in (Form.FUSED, Form.PORTABLE))
    found = [errors([(out.logits, out.hidden_states) for out in batch]) for batch in batches]
    return np.max(found / allowed)


@pytest.mark.parametrize("seed", range(18))
def test_every_graph_agrees_with_transformers(seed, tmp_path):
    check(seed, "fp32", tmp_path)


@pytest.mark.parametrize("seed", range(100, 112))
def test_lower_precisions_stay_near_it(seed, tmp_path):
    check(seed, ["fp16", "int8"][seed // 6 % 2], tmp_path)


@pytest.mark.parametrize(
    "seed", [*range(200, 206), *(pytest.param(n, marks=pytest.mark.slow) for n in range(206, 224))]
)
def test_int4_is_as_good_as_plain_rounding(seed, tmp_path):
    assert int4_over_plain_rounding(seed, tmp_path) < INT4_MARGIN


def test_that_check_notices_a_lost_bit(tmp_path, monkeypatch):
    pack = rounding._pack
    monkeypatch.setattr(rounding, "_pack", lambda codes: pack(codes & 14))
    assert int4_over_plain_rounding(201, tmp_path) > INT4_MARGIN


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1000, 1135))
def test_many_more_configurations(seed, tmp_path):
    check(seed, list(ERRORS)[seed // 6 % 3], tmp_path)
