"""Log-probabilities, and what changes logits, against transformers or a plain loop over it."""

from collections import Counter

import numpy as np
import pytest
import torch
from scipy.special import log_softmax

import gptkit
from gptkit import GptkitError
from gptkit.export import build
from gptkit.runtime.decoding.options import Options
from gptkit.runtime.decoding.processors import built_in, process
from tests.tiny import run

PROMPTS = ["Rain", "abcabcabcabc", "A prompt long enough to be kept by the prefix cache."]


def only_odd(ids, logits):
    logits[len(ids) % 2 :: 2] = -np.inf
    return logits


CONTROLS = [
    {"no_repeat_ngram_size": 2},
    {"min_new_tokens": 9, "logit_bias": {256: 100}},
    {"presence_penalty": 1.5, "frequency_penalty": -0.3, "repetition_penalty": 1.2},
    {"logits_processor": only_odd},
    {"regex": "[a-f]{5}( [a-f]{2,5})+"},
    {"overflow": "slide", "max_new_tokens": 200, "frequency_penalty": 0.1, "ignore_eos": True},
]


def greedy_with(reference, ids, change, count):
    ids = list(ids)
    for _ in range(count):
        ids.append(int(change(ids, run(reference, ids)[0][-1]).argmax()))
    return ids[-count:]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        *(({"no_repeat_ngram_size": size},) * 2 for size in (1, 2, 3)),
        (
            {"logit_bias": {256: 100}, "min_new_tokens": 7},
            {"sequence_bias": {(256,): 100.0}, "min_new_tokens": 7},
        ),
        (
            {"logit_bias": {5: 4, "9": 3.5}, "repetition_penalty": 1.3},
            {"sequence_bias": {(5,): 4.0, (9,): 3.5}, "repetition_penalty": 1.3},
        ),
    ],
)
def test_the_tokens_are_those_of_transformers(tiny, ours, theirs):
    found = tiny.model.generate_batch(PROMPTS, max_new_tokens=24, **ours)
    assert found != tiny.model.generate_batch(PROMPTS, max_new_tokens=24)
    for done in found:
        ids = torch.tensor([done.prompt_ids])
        [expected] = tiny.reference.generate(ids, max_new_tokens=24, **theirs).tolist()
        assert done.prompt_ids + done.token_ids + [256] * (done.finish_reason == "eos") == expected


def test_presence_and_frequency_count_only_the_new_tokens(tiny):
    prompt = tiny.model.generate("Rain", max_new_tokens=8)
    prompt = prompt.prompt_ids + prompt.token_ids

    def penalise(ids, logits):
        for token, count in Counter(ids[len(prompt) :]).items():
            logits[token] -= 0.7 + 0.2 * count
        return logits

    options = {"presence_penalty": 0.7, "frequency_penalty": 0.2, "ignore_eos": True}
    found = tiny.model.generate(prompt, max_new_tokens=30, **options).token_ids
    assert found == greedy_with(tiny.reference, prompt, penalise, 30)
    assert found != tiny.model.generate(prompt, max_new_tokens=30, ignore_eos=True).token_ids


def test_a_seen_token_is_penalised_once_whatever_its_sign():
    chosen = built_in(Options(repetition_penalty=2), 1, (), 3)
    assert process(chosen, [0, 0, 1, 7], np.array([-2.0, 3, 5])).tolist() == [-4, 1.5, 5]


def test_a_users_processors_run_in_order_on_their_own_copies(tiny):
    def vandal(ids, logits):
        ids.clear()
        return -logits

    done = tiny.model.generate("Rain", max_new_tokens=9, logits_processor=[vandal, only_odd])
    expected = greedy_with(tiny.reference, done.prompt_ids, lambda i, x: only_odd(i, -x), 9)
    assert done.token_ids == expected


@pytest.mark.parametrize(
    "function",
    [lambda *_: None, lambda _, x: x[1:], lambda _, x: x * np.nan, lambda _, x: x + np.inf],
)
def test_a_processor_that_returns_no_logits_is_named(tiny, function):
    with pytest.raises(GptkitError, match="logits_processor must return"):
        tiny.model.generate("Rain", logits_processor=function)


def test_a_processors_own_error_reaches_its_author(tiny):
    with pytest.raises(ZeroDivisionError):
        tiny.model.generate("Rain", logits_processor=lambda *_: 1 / 0)


def test_options_that_leave_no_token_say_so(tiny):
    with pytest.raises(GptkitError, match="rule out every token"):
        tiny.model.generate("Rain", regex="a+b{9}", no_repeat_ngram_size=1)


def test_logprobs_are_the_models_own_whatever_the_options(each_family):
    options = {"temperature": 2, "top_k": 20, "seed": 1, "frequency_penalty": 1, "logprobs": 5}
    for done in each_family.model.generate_batch(PROMPTS, max_new_tokens=12, **options):
        logits, _ = run(each_family.reference, done.prompt_ids + done.token_ids)
        expected = log_softmax(logits[len(done.prompt_ids) - 1 : -1], axis=1)
        chosen = expected[range(len(expected)), done.token_ids]
        np.testing.assert_allclose(done.log_probs, chosen, atol=1e-4)
        np.testing.assert_array_equal(done.top_ids, np.argsort(-expected)[:, :5])
        np.testing.assert_allclose(done.top_log_probs, -np.sort(-expected)[:, :5], atol=1e-4)


def test_logprobs_have_a_row_for_each_of_token_ids(tiny):
    assert tiny.model.generate("Rain").log_probs is None
    ended = tiny.model.generate("Rain", logprobs=0, min_new_tokens=3, logit_bias={256: 100})
    assert (ended.finish_reason, ended.log_probs.shape, ended.top_ids.shape) == (
        "eos",
        (3,),
        (3, 0),
    )
    assert tiny.model.generate("Rain", logprobs=2, max_new_tokens=0).top_ids.shape == (0, 2)


@pytest.fixture(scope="module")
def twinned(make_tiny):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "MIN_WEIGHTS_FOR_TWIN", 0)
        made = make_tiny()
    return made.model, gptkit.load(made.bundle, provider="cpu", threads=1, speculate=False)


@pytest.mark.parametrize("sampling", [{}, {"temperature": 1.5, "top_p": 0.95, "seed": 3}])
@pytest.mark.parametrize("control", CONTROLS)
def test_a_control_gives_one_text_alone_drafted_batched_and_streamed(twinned, control, sampling):
    fast, plain = twinned
    options = {"max_new_tokens": 40, "logprobs": 1} | control | sampling
    expected = [plain.generate(prompt, **options) for prompt in PROMPTS[1:]]
    assert fast.generate_batch(PROMPTS[1:], **options) == expected
    for done in expected:
        *pieces, last = fast.stream(done.prompt, **options)
        assert last.completion == done
        assert "".join(piece.text for piece in pieces) == done.text
        np.testing.assert_allclose(last.completion.log_probs, done.log_probs, atol=1e-4)


def test_a_users_processor_sees_each_token_once_and_no_guess(twinned):
    seen = []

    def note(ids, logits):
        seen.append(ids)
        return logits

    done = twinned[0].generate("Rain", temperature=2, seed=0, logits_processor=note)
    calls = len(done.token_ids) + (done.finish_reason == "eos")
    assert seen == [done.prompt_ids + done.token_ids[:n] for n in range(calls)]


@pytest.mark.parametrize(
    "options",
    [
        {"logprobs": 101},
        {"logprobs": True},
        {"min_new_tokens": 9, "max_new_tokens": 8},
        {"no_repeat_ngram_size": -1},
        {"presence_penalty": 3},
        {"frequency_penalty": float("nan")},
        {"logit_bias": [1]},
        {"logit_bias": {"cat": 1}},
        {"logit_bias": {257: 1}},
        {"logit_bias": {1: 101}},
        {"logits_processor": "f"},
        {"overflow": "wrap"},
        {"hidden_states": True, "overflow": "slide"},
        {"beams": 33},
        {"beams": 2, "top_k": 5},
        {"length_penalty": 2},
        {"regex": "a", "choices": ["a"]},
        {"seed": [1, 2]},
    ],
)
def test_a_bad_control_is_refused_by_name(tiny, options):
    with pytest.raises(GptkitError, match=next(iter(options))):
        tiny.model.stream("Rain", **options)
