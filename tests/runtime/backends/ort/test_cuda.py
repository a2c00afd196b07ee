"""CUDA against transformers. With no GPU, the CPU runs the graphs that it would get."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import gptkit
from gptkit.runtime.backends.ort import providers
from gptkit.runtime.backends.ort.backend import OrtBackend
from gptkit.runtime.backends.protocol import Feed
from tests.tiny import relative_error, run

HAS_CUDA = "cuda" in providers.installed()
needs_cuda = pytest.mark.skipif(not HAS_CUDA, reason="needs onnxruntime-gpu and a GPU")
IDS = np.random.default_rng(0).integers(0, 256, 160).tolist()
BOUND = {"fp32": 1e-5, "fp16": 0.02}


@pytest.fixture(scope="module", params=["gpt2", "gpt_neox", "llama"])
def family(request):
    return request.param


@pytest.fixture(scope="module", params=["fp32", "fp16"])
def made(request, family, make_tiny):
    return make_tiny(request.param, family=family)


@pytest.fixture
def model(made):
    if HAS_CUDA:
        return gptkit.load(made.bundle, provider="cuda")
    model = gptkit.load(made.bundle, provider="cpu", threads=1, speculate=False)
    cuda = providers.table()["cuda"]
    like_cuda = replace(model.backend.provider, forms=cuda.forms)
    model.backend = OrtBackend(model.bundle, like_cuda, 1)
    return model


def test_steps_follow_slots_that_fork_and_leave(model, made):
    cache = model.backend.cache()
    texts = {cache.join(160): IDS[:5], cache.join(160): IDS[20:31]}
    cache.feed([Feed(slot, ids) for slot, ids in texts.items()])
    for step in range(30):
        if step == 10:
            first = next(iter(texts))
            texts[cache.fork(first)] = list(texts[first])
        if step == 20:
            cache.leave(first)
            del texts[first]
        for n, ids in enumerate(texts.values()):
            ids.append(IDS[40 * n + step])
        outputs = cache.feed([Feed(slot, ids[-1:], 1) for slot, ids in texts.items()])
        for ids, output in zip(texts.values(), outputs, strict=True):
            expected = run(made.reference, ids)[0][-1]
            assert relative_error(output.logits[0], expected) < BOUND[model.bundle.precision]


def test_later_calls_and_other_threads_get_the_right_states(model, made):
    def error(start):
        options = {"max_new_tokens": 12, "temperature": 1, "ignore_eos": True}
        done = model.generate(IDS[start : 2 * start + 1], hidden_states=True, **options)
        expected = run(made.reference, [*done.prompt_ids, *done.token_ids])[1]
        return relative_error(done.hidden_states, expected)

    errors = list(map(error, range(6)))
    with ThreadPoolExecutor(3) as pool:
        errors += pool.map(error, range(6))
    assert max(errors) < BOUND[model.bundle.precision]


@needs_cuda
def test_every_activation_and_an_edit_agree_with_the_cpu(model, made):
    edits = [gptkit.Patch("blocks.1.attn.hook_z", 0, heads=[1])]
    prompts = [IDS[:30], IDS[5:6], IDS[10:80]]
    found, expected = (
        each.forward_batch(prompts, capture="*", edits=[edits] * 3) for each in (model, made.model)
    )
    for ours, theirs in zip(found, expected, strict=True):
        for name, values in theirs.activations.items():
            seen = np.isfinite(values)
            error = relative_error(ours.activations[name][seen], values[seen])
            assert error < BOUND[model.bundle.precision], name


@needs_cuda
def test_scores_and_ragged_batches_agree_with_the_cpu(model, made):
    bound = BOUND[model.bundle.precision]
    assert (
        relative_error(model.score(IDS * 2).log_probs, made.model.score(IDS * 2).log_probs) < bound
    )
    prompts = [IDS[:30], IDS[5:6], IDS[10:150]]
    for done in model.generate_batch(prompts, max_new_tokens=40, hidden_states=True):
        expected = run(made.reference, [*done.prompt_ids, *done.token_ids])[1]
        assert relative_error(done.hidden_states, expected) < bound


@needs_cuda
def test_no_node_falls_to_the_cpu(model):
    counts = model.backend.node_counts()
    assert list(counts) == ["CUDAExecutionProvider"], counts
