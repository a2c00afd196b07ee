"""Guesses from n-gram lookup and from the ridge, and how many rows they are given."""

import numpy as np
import pytest

import gptkit
from gptkit.export import build
from gptkit.export.ridge import ridge_tensors
from gptkit.runtime.backends.protocol import Draw, Guess
from gptkit.runtime.decoding.options import Options
from gptkit.runtime.decoding.sampling import Sampler
from gptkit.runtime.decoding.speculation import ngrams
from gptkit.runtime.decoding.speculation.drafter import Drafter, Room

GREEDY = Sampler(Options(), 256)
STATE = np.zeros(1)


@pytest.fixture(autouse=True)
def _tiny_models_get_drafters(monkeypatch):
    monkeypatch.setattr(build, "MIN_WEIGHTS_FOR_TWIN", 0)


class Fixed:
    """A cache whose ridge always guesses the same."""

    def __init__(self, *chances):
        self.chances = list(chances)

    def guess(self, state, *_):
        return Guess([200 + n for n in range(len(self.chances))], self.chances, state)


def test_repeats_against_a_plain_search():
    random = np.random.default_rng(0)
    for length in range(1, 60):
        ids = random.integers(3, size=length).tolist()
        expected = {}
        for size in range(1, ngrams.LONGEST + 1):
            for end in range(size, length):
                if ids[end - size : end] == ids[-size:]:
                    expected[ids[end]] = ngrams.Repeat(size, end)
        assert ngrams.repeats(ids) == expected


def test_a_longer_repeat_is_followed_further_and_round_a_short_cycle():
    def guesses(ids, depth=99):
        return Drafter(None, GREEDY).draft(ids, None, depth, Room(0, 0.3)).tokens[1:]

    assert guesses([9, 1, 2, 3, 1]) == []
    assert guesses([9, 1, 2, 1, 2, 1]) == [2]
    assert guesses([1, 2] * 20) == [1, 2] * 7 + [1]
    assert guesses([1, 2] * 20, depth=3) == [1, 2, 1]


@pytest.mark.parametrize(
    ("chances", "paths"),
    [
        ((0.3, 0.2, 0.1), [[200], [201]]),  # rivals take the free rows
        ((0.3, 0.25, 0.22), [[200], [201], [202]]),  # and a third is worth a further one
        ((0.7, 0.05), [[200], [200, 200]]),  # a sure guess is built on
        ((0.05, 0.05), []),
    ],
)
def test_the_likeliest_guesses_get_the_rows(chances, paths):
    tree = Drafter(Fixed(*chances), GREEDY).draft([1, 2], STATE, 9, Room(2, 0.2))
    assert [tree.path(node)[1:] for node in range(1, len(tree))] == paths


def test_guesses_that_miss_are_given_up_and_taken_up_again():
    ridge, ids, made = Fixed(0.4), list(range(200)), []
    drafter = Drafter(ridge, GREEDY)
    for length in range(1, 120):
        right = length > 80
        ridge.guess = lambda *_, token=length * right: Guess([token], [0.4], STATE)
        made.append(len(drafter.draft(ids[:length], STATE, 1, Room(2, 0.2))) > 1)
    assert all(made[:5]) and not any(made[60:80]) and all(made[-20:])


def test_a_batch_drafts_only_while_it_pays(tiny, make_tiny):
    native = gptkit.load(make_tiny("int8").bundle).backend
    rooms = [Room.among(count, native) for count in (1, 2, 4, 8)]
    assert rooms[0].free > rooms[1].free and rooms[1].least < rooms[2].least and rooms[3] is None
    assert Room.among(1, tiny.model.backend) and not Room.among(2, tiny.model.backend)


@pytest.fixture(scope="module")
def ruled(tiny, tmp_path_factory):
    """A ridge for states of which each is a known mix of the last and its token's embedding."""
    random, weights = np.random.default_rng(0), tiny.model.bundle.weights()
    ids, table = random.integers(256, size=(40, 50)), weights["wte.weight"]
    mix = random.normal(0, 0.1, (32, 32)).astype(np.float32)
    states = np.zeros((40, 50, 32), np.float32)
    for t in range(1, 50):
        states[:, t] = 0.3 + states[:, t - 1] @ mix + 2 * table[ids[:, t]][:, ::-1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "MIN_WEIGHTS_FOR_TWIN", 0)
        patch.setattr(
            build, "_ridge", lambda *_: ridge_tensors(tiny.model.config, weights, ids, states)
        )
        folder = tmp_path_factory.mktemp("ruled") / "bundle"
        gptkit.export_model(tiny.checkpoint, folder, precision="int8")
    return gptkit.load(folder).backend.cache(), ids[0].tolist(), states[0], table


def test_the_ridge_finds_a_linear_rule(ruled):
    cache, ids, states, table = ruled
    for t in (5, 20, 48):
        guess = cache.guess(states[t], ids[t + 1], {}, Draw(0, 0))
        assert np.corrcoef(guess.state, states[t + 1])[0, 1] > 0.98
        assert (table @ states[t + 1]).argmax() in guess.tokens
        assert guess.chances == sorted(guess.chances, reverse=True) and sum(guess.chances) < 1


def test_the_ridge_foresees_the_samplers_noise(ruled):
    cache, ids, states, table = ruled
    hits = {True: 0, False: 0}
    for seed in range(200):
        t = seed % 48 + 1
        sampler, other = (
            Sampler(Options(temperature=2, top_k=40, seed=seed + n), 257) for n in (0, 999)
        )
        token = sampler(table @ states[t + 1], ids[:t])
        for same, source in ((True, sampler), (False, other)):
            hits[same] += cache.guess(states[t], ids[t + 1], {}, source.draw(t)).tokens[0] == token
    assert hits[True] > 120 and hits[False] < 40


def test_a_model_loaded_by_name_gets_its_drafter_unless_it_is_left_out(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("GPTKIT_HOME", str(tmp_path / "home"))
    assert gptkit.load(tiny.checkpoint).bundle.has_twin
    assert "ridge" in gptkit.load(tiny.checkpoint, precision="int8").bundle.manifest.tensors
    bare = gptkit.export_model(tiny.checkpoint, tmp_path / "bare", precision="int8", draft=False)
    assert "ridge" not in gptkit.load(bare).bundle.manifest.tensors
