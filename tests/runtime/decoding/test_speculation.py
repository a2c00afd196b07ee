"""Speculation changes how many passes a text takes, and nothing else."""

from collections import Counter

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import chisquare

import gptkit
from gptkit.export import build
from gptkit.graphs.integer_kernels import IntegerKernels
from gptkit.runtime.backends.ort.passes import Passes
from gptkit.runtime.decoding import drafts, guesses
from gptkit.runtime.decoding.sequence import Sequence
from tests.tiny import relative_error, run

PROMPTS = ["Rain", "abcabcabcabc", "x" * 130]


def unrounded_product(self, name, x, bias, inputs):
    """int8 weights on float inputs.

    Passes of different sizes differ in a float's last digit, which on some CPUs moves an input
    across a rounding step. That is no doing of speculation's.
    """
    g = self.g
    product = g.op("MatMul", x, g.cast(g.weight(f"{name}.weight"), np.float32))
    product = g.op("Mul", product, g.weight(f"{name}.scale"))
    return g.op("Add", product, bias) if bias else product


@pytest.fixture(scope="module", params=[("fp32", True), ("fp32", False), ("int8", True)])
def pair(request, make_tiny):
    """A model that speculates, and the same one without. The fp32 one has a twin."""
    precision, tied = request.param
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "MIN_WEIGHTS_FOR_TWIN", 0)
        if precision == "int8":  # the bundle ships the graph that is written now
            patch.setattr(IntegerKernels, "_product", unrounded_product)
        made = make_tiny(precision, tie_word_embeddings=tied)
    assert made.model.bundle.has_twin == (precision == "fp32")
    return made.model, gptkit.load(made.bundle, provider="cpu", threads=1, speculate=False)


@pytest.fixture
def passes(monkeypatch):
    """Counts the passes of the model, and of its twin."""
    counts, run = Counter(), Passes.run

    def counted(self, feeds):
        if self._decoding:  # and not the trial of kernels
            counts["twin" if self._storage.backend.is_twin else "model"] += 1
        return run(self, feeds)

    monkeypatch.setattr(Passes, "run", counted)
    return counts


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"repetition_penalty": 1.3},
        {"temperature": 2, "seed": 1},
        {"temperature": 3, "top_k": 5, "top_p": 0.9, "seed": 2},
    ],
)
@pytest.mark.parametrize("prompt", PROMPTS)
def test_the_same_text_states_and_stream(pair, prompt, options, monkeypatch):
    monkeypatch.setattr(guesses, "_COST", -1)  # so that the ridge never gives up
    fast, plain = pair
    options = options | {"max_new_tokens": 60, "hidden_states": True}
    free = plain.generate(prompt, **options)
    for stop in ([], [free.text[len(free.text) // 2 :][:2]]):
        expected, found = (model.generate(prompt, stop=stop, **options) for model in (plain, fast))
        assert found == expected
        assert relative_error(found.hidden_states, expected.hidden_states) < 1e-5
        assert "".join(p.text for p in fast.stream(prompt, stop=stop, **options)) == expected.text


@pytest.mark.parametrize("options", [{}, {"temperature": 0.8, "top_k": 40, "seed": 0}])
def test_real_gpt2_gives_the_same_tokens_in_few_passes(gpt2, passes, options):
    prompt, options = "The harbour was quiet, and", options | {"max_new_tokens": 48}
    found = gpt2.generate(prompt, **options)
    assert passes["model"] <= 12
    assert [found] * 2 == gpt2.generate_batch([prompt] * 2, **options)  # a batch takes no drafts


def test_the_twin_takes_a_short_repeat_in_one_pass(gpt2, passes):
    """Each line repeats the last but for its number, so the context alone would guess wrong."""
    prompt = "".join(f"Room {n} is on the second floor.\n" for n in range(1, 5))
    found = gpt2.generate(prompt, max_new_tokens=45)
    assert found.text == "".join(f"Room {n} is on the second floor.\n" for n in range(5, 10))
    assert passes["model"] <= 6
    assert passes["twin"] <= 22


def test_a_short_completion_does_not_load_the_twin(gpt2_bundle, passes):
    gptkit.load(gpt2_bundle, provider="cpu").generate("Rain", max_new_tokens=6)
    assert list(passes.values()) == [6]


def test_a_twin_that_guesses_badly_drafts_less(pair, passes, monkeypatch):
    fast, plain = pair
    if not fast.bundle.has_twin:
        pytest.skip("only fp32 has a twin")
    monkeypatch.setattr("gptkit.runtime.decoding.sampling.Sampler.with_lead", lambda *_: (0, 9.0))
    options = {"max_new_tokens": 100, "temperature": 5, "seed": 0, "ignore_eos": True}
    assert fast.generate("Rain", **options) == plain.generate("Rain", **options)
    assert passes["twin"] < 200


def accept_any_likely_guess(row, logits, draft):
    """A plausible rule, and a wrong one: it favours the draft."""
    for scores, guess in zip(logits, [*draft, None], strict=True):
        likely = guess in np.argsort(-scores)[:2]
        row.take(guess if likely else row.sampler(scores, row.ids), scores)
        if row.finish_reason or not likely:
            return


@pytest.mark.parametrize("rule", [Sequence.advance, accept_any_likely_guess])
def test_drafted_samples_have_the_models_distribution(tiny, monkeypatch, rule):
    """Three tokens are drawn. The second has a draft that is the same whatever the seed."""
    start = tiny.model.generate("Rain", max_new_tokens=1).token_ids
    prompt, temperature = tiny.model.encode("Rain"), 2

    def odds(ids):
        logits = run(tiny.reference, prompt + ids)[0][-1].astype(float)
        top = np.argsort(-logits)[:2].tolist()
        return dict(zip(top, softmax(logits[top] / temperature), strict=True))

    expected = {(): 1.0}
    for _ in range(3):
        expected = {
            (*ids, token): p * q for ids, p in expected.items() for token, q in odds([*ids]).items()
        }
    draft = list(odds(start))[:1]
    monkeypatch.setattr(drafts.Drafter, "propose", lambda _, ids: draft * (len(ids) == 5))
    monkeypatch.setattr(Sequence, "advance", rule)
    options = {"max_new_tokens": 3, "temperature": temperature, "top_k": 2, "ignore_eos": True}
    seen = Counter(
        tuple(tiny.model.generate(prompt, seed=seed, **options).token_ids) for seed in range(600)
    )
    fit = chisquare([seen[ids] for ids in expected], [600 * p for p in expected.values()])
    assert fit.pvalue < 1e-6 if rule is accept_any_likely_guess else fit.pvalue > 0.01
