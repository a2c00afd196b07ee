"""What `generate`, `generate_batch` and `stream` promise."""

import math
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest

import numpy as np
import pytest
import torch

import gptkit
from gptkit import GptkitError
from tests import tiny as tiny_models
from tests.graphs import FORMS, in_form

SAMPLED = {"temperature": 1.5, "seed": 7, "max_new_tokens": 30, "ignore_eos": True}
LONG = "Twenty tokens, here."


@pytest.fixture(params=FORMS)
def model(request, tiny):
    return in_form(tiny.bundle, request.param)


@pytest.mark.parametrize("options", [{"max_new_tokens": 30}, SAMPLED, {"repetition_penalty": 1.5}])
def test_each_row_of_a_batch_is_as_when_alone(model, options):
    prompts = [LONG, "R", "x" * 150, "Rain"]  # the third ends first, at the context
    alone = [model.generate(prompt, **options) for prompt in prompts]
    assert model.generate_batch(prompts, **options) == alone
    assert alone[2].finish_reason == "context"


def test_more_prompts_than_one_batch_keep_their_order(tiny):
    prompts = [f"{n} " * (1 + n % 7) for n in range(70)]
    alone = [tiny.model.generate(prompt, max_new_tokens=3) for prompt in prompts]
    assert tiny.model.generate_batch(iter(prompts), max_new_tokens=3) == alone
    assert tiny.model.generate_batch([]) == []


def test_the_end_token_ends_a_row_and_is_not_shown(make_tiny, tiny):
    free = tiny.model.generate(LONG, **SAMPLED).token_ids
    ending = make_tiny(eos_token_id=free[5]).model
    options = SAMPLED | {"ignore_eos": False, "hidden_states": True}
    done, other = ending.generate_batch([LONG, "Rain"], **options)
    assert (done.token_ids, done.finish_reason) == (free[: free.index(free[5])], "eos")
    assert done.hidden_states.shape[1] == 20 + len(done.token_ids)
    assert other == ending.generate("Rain", **options)
    assert ending.generate(LONG, **SAMPLED).token_ids == free


@pytest.mark.parametrize("count", [0, 1, 12])
def test_hidden_states_equal_a_pass_over_the_whole_text(model, tiny, count):
    prompts = ["Rain", LONG, "x" * 155]
    for done in model.generate_batch(prompts, max_new_tokens=count, hidden_states=True):
        _, expected = tiny_models.run(tiny.reference, done.prompt_ids + done.token_ids)
        assert done.hidden_states.shape == expected.shape
        assert tiny_models.relative_error(done.hidden_states, expected) < 1e-5


def test_an_empty_prompt_starts_from_the_start_token(tiny):
    done = tiny.model.generate("", max_new_tokens=4)
    assert (done.prompt, done.prompt_ids) == ("", [256])
    assert done.token_ids == tiny.model.generate([256], max_new_tokens=4).token_ids


def test_an_empty_prompt_needs_a_start_token(make_tiny):
    with pytest.raises(GptkitError, match="no start token"):
        make_tiny(bos_token_id=None).model.generate("")


@pytest.mark.parametrize(
    ("length", "asked", "given", "reason"),
    [(156, 10, 4, "context"), (156, 4, 4, "length"), (160, 10, 0, "context"), (5, 0, 0, "length")],
)
def test_the_context_limit(model, length, asked, given, reason):
    done = model.generate("x" * length, max_new_tokens=asked, ignore_eos=True)
    assert (len(done.token_ids), done.finish_reason) == (given, reason)


def test_a_prompt_past_the_context_is_refused_at_once(tiny):
    with pytest.raises(GptkitError, match=r"161 tokens.*160"):
        tiny.model.stream("x" * 161)
    with pytest.raises(GptkitError, match=r"161 tokens.*160"):
        tiny.model.forward(iter([0] * 161))
    with pytest.raises(GptkitError, match="1,000,000 characters"):
        tiny.model.generate("x" * 1_000_001)


@pytest.mark.parametrize("seed", range(5))
def test_a_stream_joins_to_the_one_shot_text(tiny, seed):
    options = SAMPLED | {"seed": seed, "temperature": 5}
    pieces = list(tiny.model.stream("Rain", **options))
    done = tiny.model.generate("Rain", **options)
    assert "".join(piece.text for piece in pieces) == done.text == tiny.model.decode(done.token_ids)
    assert pieces[-1].completion == done


def test_a_stop_string_ends_the_text(gpt2):
    options = {"max_new_tokens": 6, "stop": ["ly Gr", "never"]}
    done = gpt2.generate("The T in GPT stands for", **options)
    assert (done.text, done.token_ids, done.finish_reason) == (
        ' "Tru',
        [366, 51, 34715, 3878],
        "stop",
    )
    assert "".join(piece.text for piece in gpt2.stream(done.prompt, **options)) == done.text


def test_the_repetition_penalty_is_that_of_transformers(gpt2, gpt2_reference):
    prompts = ["The cat and the cat and", "Rain"]  # GPT-2's logits are all negative
    for done in gpt2.generate_batch(prompts, max_new_tokens=8, repetition_penalty=1.05):
        ids = torch.tensor([done.prompt_ids])
        expected = gpt2_reference.generate(ids, max_new_tokens=8, repetition_penalty=1.05)
        assert done.prompt_ids + done.token_ids == expected[0].tolist()


def test_text_makes_an_exact_round_trip(gpt2):
    text = "wait , it 's here ?\t\r\n  日本語 🙂<|endoftext|> "
    assert gpt2.decode(gpt2.encode(text)) == text


def test_logits_that_are_not_numbers_are_an_error(tmp_path):
    broken = tiny_models.make_model()
    with torch.no_grad():
        broken.transformer.ln_f.weight.fill_(3e38)  # finite, but the logits overflow
    model = gptkit.load(tiny_models.save(broken, tmp_path))
    for call in (model.generate, model.score, lambda text: model.generate(text, top_k=3)):
        with pytest.raises(GptkitError, match="NaN"):
            call("Rain")


def test_a_seed_gives_one_text_and_no_seed_gives_many(tiny):
    def text(seed):
        return tiny.model.generate("Rain", **SAMPLED | {"seed": seed}).text

    assert text(7) == text(7) != text(8)
    assert text(None) != text(None)


def test_interleaved_streams_and_threads_are_as_alone(model):
    prompts = ["Rain", LONG]
    alone = [model.generate(prompt, **SAMPLED) for prompt in prompts]
    rounds = list(zip_longest(*(model.stream(prompt, **SAMPLED) for prompt in prompts)))
    texts = [
        "".join(piece.text for piece in pieces if piece) for pieces in zip(*rounds, strict=True)
    ]
    assert texts == [done.text for done in alone]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda p: model.generate(p, **SAMPLED), prompts * 4)) == alone * 4


@pytest.mark.parametrize(
    "options",
    [
        *({name: math.nan} for name in ("temperature", "top_p", "min_p", "repetition_penalty")),
        *({name: -1} for name in ("max_new_tokens", "temperature", "top_k", "min_p", "seed")),
        {"top_p": 0},
        {"top_p": 1.1},
        {"top_k": 2.5},
        {"temperature": math.inf},
        {"repetition_penalty": 0},
        {"stop": [""]},
        {"stop": 3},
        {"topk": 3},
    ],
)
def test_a_bad_option_is_refused_by_name(tiny, options):
    with pytest.raises(GptkitError, match=next(iter(options))):
        tiny.model.generate("Rain", **options)


@pytest.mark.parametrize("prompt", [[257], [-1], [1.5], ["a"], None, 3, b"Rain", [[1, 2]]])
def test_a_bad_prompt_is_refused(tiny, prompt):
    with pytest.raises(GptkitError, match="token id"):
        tiny.model.generate(prompt)


def test_a_prompt_may_be_an_array(tiny):
    assert tiny.model.generate(np.array([1, 2, 3])) == tiny.model.generate([1, 2, 3])


@pytest.mark.parametrize("prompts", ["Rain", [1, 2], None])
def test_one_prompt_is_not_a_batch(tiny, prompts):
    with pytest.raises(GptkitError, match="list of prompts"):
        tiny.model.generate_batch(prompts)


def test_results_too_large_for_memory_are_refused_before_any_work(gpt2):
    with pytest.raises(GptkitError, match="limit is 4 GiB"):
        gpt2.forward_batch([[0] * 1024] * 30)
    with pytest.raises(GptkitError, match="limit is 4 GiB"):
        gpt2.generate_batch([[0]] * 200, max_new_tokens=1000, hidden_states=True)


def test_a_loaded_model_never_mixes_two_exports(tiny, make_tiny, tmp_path):
    model = gptkit.load(gptkit.export_model(tiny.checkpoint, tmp_path / "b"), provider="cpu")
    before = model.generate("Rain")
    gptkit.export_model(make_tiny(seed=1).checkpoint, tmp_path / "b", force=True)
    assert model.generate("Rain") == before
    with pytest.raises(GptkitError, match="Load it again"):
        model.forward("Rain", attentions=True)


@pytest.mark.parametrize(("least", "text"), [(0, ""), (2, "ab"), (3, "ab"), (4, "abab")])
def test_no_stop_string_ends_a_text_within_its_least_length(tiny, least, text):
    """As in vLLM: a stop counts if a later token completes it."""
    options = {"regex": "(ab){9}", "stop": "ab", "min_new_tokens": least}
    done = tiny.model.generate("Rain", **options)
    assert (done.text, done.finish_reason) == (text, "stop")
    assert "".join(piece.text for piece in tiny.model.stream("Rain", **options)) == text
