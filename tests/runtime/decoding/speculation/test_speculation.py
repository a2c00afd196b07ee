"""Speculation changes how many passes a text takes, and nothing else."""

from collections import Counter

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import chisquare

import gptkit
from gptkit.export import build
from gptkit.runtime.backends.native.cache import NativeCache
from gptkit.runtime.backends.ort.cache import OrtCache
from gptkit.runtime.decoding.running import Running
from gptkit.runtime.decoding.speculation import drafter
from gptkit.runtime.decoding.tree import Tree
from tests.tiny import relative_error, run

PROMPTS = ["Rain", "abcabcabcabc", "x" * 130]
# The precision, whether the embedding is tied, and the provider.
KINDS = [
    ("fp32", True, "auto"),
    ("fp32", False, "cpu"),
    ("int8", True, "auto"),
    ("int4", False, "auto"),
]


@pytest.fixture(scope="module", params=KINDS, ids=str)
def pair(request, make_tiny):
    """A model that speculates, and the same one without. It has a twin or a ridge."""
    precision, tied, provider = request.param
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "MIN_WEIGHTS_FOR_TWIN", 0)
        made = make_tiny(precision, tie_word_embeddings=tied)
    assert (
        made.model.bundle.has_twin
        if precision == "fp32"
        else "ridge" in made.model.bundle.manifest.tensors
    )
    return [
        gptkit.load(made.bundle, provider=provider, threads=1, speculate=x) for x in (True, False)
    ]


@pytest.fixture
def passes(monkeypatch):
    """Counts the passes of a model in floats, and of one in integers."""
    counts = Counter()

    def count(kind, name):
        def counted(self, feeds, feed=kind.feed):
            counts[name(self)] += 1
            return feed(self, feeds)

        monkeypatch.setattr(kind, "feed", counted)

    count(OrtCache, lambda cache: "twin" if cache._sessions.twin else "model")
    count(NativeCache, lambda _: "twin")
    return counts


@pytest.fixture
def many_guesses(monkeypatch):
    """A random model's guesses are poor, so they would be few."""
    monkeypatch.setattr(drafter.Room, "takes", lambda _, chance, guesses: guesses < 12)


@pytest.fixture(scope="module")
def gpt2(gpt2_bundle):
    return gptkit.load(gpt2_bundle)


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
def test_the_same_text_states_and_stream(pair, prompt, options, many_guesses):
    fast, plain = pair
    options = options | {"max_new_tokens": 60, "hidden_states": True}
    free = plain.generate(prompt, **options)
    for stop in ([], [free.text[len(free.text) // 2 :][:2]]):
        expected, found = (model.generate(prompt, stop=stop, **options) for model in (plain, fast))
        assert found == expected
        error = relative_error(found.hidden_states, expected.hidden_states)
        assert error == 0 if fast.provider == "native" else error < 1e-5
        assert "".join(p.text for p in fast.stream(prompt, stop=stop, **options)) == expected.text


def test_drafts_in_a_batch_and_past_the_context_change_nothing(pair, many_guesses):
    options = {"max_new_tokens": 60, "top_k": 3, "seed": 0, "overflow": "slide", "ignore_eos": True}
    found, expected = (model.generate_batch(PROMPTS, **options) for model in pair)
    assert found == expected


def test_rivals_save_passes(pair, many_guesses, passes):
    fast, _ = pair
    fast.generate("Rain", max_new_tokens=100, top_k=3, seed=0, ignore_eos=True)
    assert passes["twin" if fast.provider == "native" else "model"] < 90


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
    gptkit.load(gpt2_bundle).generate("Rain", max_new_tokens=6)
    assert list(passes.values()) == [6]


def test_a_twin_that_guesses_badly_drafts_less(pair, passes, monkeypatch):
    fast, plain = pair
    if not fast.bundle.has_twin:
        pytest.skip("only fp32 has a twin")
    monkeypatch.setattr("gptkit.runtime.decoding.sampling.Sampler.with_lead", lambda *_: (0, 9.0))
    options = {"max_new_tokens": 100, "temperature": 5, "seed": 0, "ignore_eos": True}
    assert fast.generate("Rain", **options) == plain.generate("Rain", **options)
    assert passes["twin"] < 200


def accept_any_likely_guess(running, tree, output):
    """A plausible rule, and a wrong one: it favours the draft."""
    seq, path = running.seq, [0]
    for scores, guess in zip(output.logits, [*tree.tokens[1:], None], strict=True):
        likely = guess in np.argsort(-scores)[:2]
        seq.take(guess if likely else seq.sampler(scores, seq.ids), scores)
        if seq.finish_reason or not likely:
            return path
        path.append(len(path))


@pytest.mark.parametrize("rule", [Running._take_draft, accept_any_likely_guess])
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

    def fixed(_, ids, *__):
        tree = Tree()
        tree.add(-1, ids[-1:] + draft * (len(ids) == 5))
        return tree

    monkeypatch.setattr(drafter.Drafter, "draft", fixed)
    monkeypatch.setattr(Running, "_take_draft", rule)
    options = {"max_new_tokens": 3, "temperature": temperature, "top_k": 2, "ignore_eos": True}
    seen = Counter(
        tuple(tiny.model.generate(prompt, seed=seed, **options).token_ids) for seed in range(600)
    )
    fit = chisquare([seen[ids] for ids in expected], [600 * p for p in expected.values()])
    assert fit.pvalue < 1e-6 if rule is accept_any_likely_guess else fit.pvalue > 0.01
