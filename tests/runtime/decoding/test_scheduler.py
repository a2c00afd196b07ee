"""Rows that come and go, share what they read, fail, and slide."""

import gc
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.special import log_softmax

import gptkit
from gptkit import GptkitError
from gptkit.runtime.backends.ort.cache import OrtCache
from gptkit.runtime.backends.protocol import MAX_TREE
from gptkit.runtime.batching import cache_bytes
from gptkit.runtime.decoding.options import Options
from tests.graphs import FORMS, in_form
from tests.tiny import run

SAMPLED = {"temperature": 1.5, "max_new_tokens": 8, "ignore_eos": True}
TEXT = np.random.default_rng(0).integers(256, size=400).tolist()


@pytest.fixture
def fed(monkeypatch):
    """How many tokens each step has read."""
    counts, feed = [], OrtCache.feed

    def counted(self, feeds):
        counts.append(sum(len(each.tokens) for each in feeds))
        return feed(self, feeds)

    monkeypatch.setattr(OrtCache, "feed", counted)
    return counts


def load(tiny, **options):
    return gptkit.load(tiny.bundle, provider="cpu", threads=1, speculate=False, **options)


@pytest.fixture(scope="module")
def forgetful(tiny):
    return load(tiny, prefix_cache=0)


@pytest.fixture(scope="module")
def int8(make_tiny):
    return make_tiny("int8")


def test_each_prompt_may_have_its_own_seed(tiny):
    prompts, seeds = ["Rain", "Snow falls", "Rain"], np.array([1, 2, 3])
    alone = [tiny.model.generate(p, seed=s, **SAMPLED) for p, s in zip(prompts, seeds, strict=True)]
    assert tiny.model.generate_batch(prompts, seed=seeds, **SAMPLED) == alone
    assert alone[0] != alone[2]
    for wrong in ([1, 2], [1, 2, 3, 4], [1, 2, -3]):
        with pytest.raises(GptkitError, match="seed"):
            tiny.model.generate_batch(prompts, seed=wrong)


@pytest.mark.parametrize(("length", "count", "n"), [(5, 8, 4), (140, 8, 4), (9, 1, 4), (9, 3, 32)])
def test_samples_share_one_reading_of_the_prompt(forgetful, fed, length, count, n):
    options = SAMPLED | {"max_new_tokens": count}
    found = forgetful.generate_samples(TEXT[:length], n, seed=5, **options)
    assert sum(fed) == length + n * (count - 1)
    assert found == [forgetful.generate(TEXT[:length], seed=5 + k, **options) for k in range(n)]


def test_samples_keep_their_edits_and_states(tiny):
    options = SAMPLED | {"edits": [gptkit.AddVector(1, np.arange(32.0))]}
    for more in ({}, {"hidden_states": True}):
        found = tiny.model.generate_samples("Rain", 2, seed=0, **options | more)[1]
        alone = tiny.model.generate("Rain", seed=1, **options | more)
        assert found == alone != tiny.model.generate("Rain", seed=1, **SAMPLED)
    np.testing.assert_allclose(found.hidden_states, alone.hidden_states, atol=1e-4)


@pytest.mark.parametrize(
    ("n", "options"), [(2, {}), (0, SAMPLED), (129, SAMPLED), (3, {"beams": 2})]
)
def test_samples_that_make_no_sense_are_refused(tiny, n, options):
    with pytest.raises(GptkitError, match="samples"):
        tiny.model.generate_samples("Rain", n, **options)


def test_a_batch_reads_its_preamble_once(forgetful, fed):
    prompts = [TEXT[:100] + [n] * n for n in range(1, 6)]
    found = forgetful.generate_batch(prompts, max_new_tokens=1)
    assert sum(fed) == 100 + 15
    assert found == [forgetful.generate(prompt, max_new_tokens=1) for prompt in prompts]


@pytest.mark.parametrize("form", FORMS)
def test_a_second_turn_reads_little_more_than_what_is_new(each_family, fed, form):
    model = in_form(each_family.bundle, form)
    first = model.generate(TEXT[:70], seed=0, **SAMPLED | {"max_new_tokens": 30})
    prompt = first.prompt_ids + first.token_ids + TEXT[:10]
    fed.clear()
    second = model.generate(prompt, max_new_tokens=1, logprobs=3)
    assert fed == [110 - 99]
    expected = log_softmax(run(each_family.reference, prompt)[0][-1])
    np.testing.assert_allclose(second.top_log_probs[0], -np.sort(-expected)[:3], atol=1e-4)


@pytest.mark.parametrize("length", [32, 48, 49, 100])
def test_in_int8_the_same_call_gives_the_same_bits_again(int8, fed, length):
    model = load(int8)
    options = SAMPLED | {"seed": 0, "logprobs": 0}
    first = model.generate(TEXT[:length], **options)
    fed.clear()
    np.testing.assert_array_equal(
        model.generate(TEXT[:length], **options).log_probs, first.log_probs
    )
    assert sum(fed) < 32


def test_a_stream_that_is_dropped_leaves_what_it_read(tiny, fed):
    model = load(tiny)
    next(model.stream(TEXT[:100], regex="a+"))
    fed.clear()
    model.generate(TEXT[:101], max_new_tokens=1)
    assert fed == [1]


def test_an_edited_text_neither_takes_from_the_cache_nor_adds_to_it(tiny, forgetful):
    model, edits = load(tiny), [gptkit.AddVector(0, np.arange(32.0))]
    for options in ({"edits": edits}, {}, {"edits": edits}):
        found, expected = (m.generate(TEXT[:80], logprobs=0, **options) for m in (model, forgetful))
        np.testing.assert_allclose(found.log_probs, expected.log_probs, atol=1e-4)


def test_the_cache_keeps_to_its_bound_and_forgets_the_ends_of_old_texts_first(tiny, fed):
    budget = cache_bytes(tiny.model.config, 150)
    model = load(tiny, prefix_cache=budget / 2**20)

    def read(prompt):
        fed.clear()
        model.generate(prompt, max_new_tokens=1)
        texts = model._prefixes._texts
        held = sum(block.values.nbytes for block in {b for text in texts for b in text.blocks})
        held += sum(text.opening.nbytes for text in texts if text.opening is not None)
        assert held == model._prefixes.nbytes <= budget
        return sum(fed)

    old, new = TEXT[:100], TEXT[200:280]
    assert [read(text) for text in (old, new, new, old)] == [100, 80, 0, 100 - 64]
    assert [read(TEXT[240:399]) for _ in range(2)] == [159, 159 - 144]


def salted(model, prompt, salt, count=4, n=1):
    seqs = model.sequences(prompt, Options(**SAMPLED | {"max_new_tokens": count, "seed": 0}), n)
    for seq in seqs:
        seq.salt = seq.request = salt
    return seqs


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("guess", [TEXT[:80], [*TEXT[:64], 1, 2], TEXT[:90]])
def test_a_guess_at_anothers_prompt_is_not_confirmed(tiny, guess, together):
    for salt, shares in (("theirs", True), ("mine", False)):
        model = load(tiny)
        seqs = [*salted(model, TEXT[:80], "theirs"), *salted(model, guess, salt)]
        for batch in [seqs] if together else [seqs[:1], seqs[1:]]:
            list(model.scheduler().run(batch))
        assert seqs[1].reused >= 64 if shares else seqs[1].reused == 0


def test_who_knows_a_whole_turn_may_continue_it_and_learns_nothing_of_the_next(tiny):
    model = load(tiny)

    def run(prompt, salt):
        [seq] = salted(model, prompt, salt)
        list(model.scheduler().run([seq]))
        return seq

    first = run(TEXT[:50], 1)
    assert run(first.ids + TEXT[100:160], 2).reused == 53
    assert run(first.ids + TEXT[100:150], 3).reused == 53
    assert run([*first.ids[:-1], 256, 7], 4).reused == 0


@pytest.mark.parametrize("budget", [1 << 28, 150_000])
@pytest.mark.parametrize("prompt", [[1, 2], TEXT[:40]])
def test_a_request_of_128_samples_lets_another_in_at_once(tiny, forgetful, budget, prompt):
    model = load(tiny)
    scheduler, many = model.scheduler(budget, prefill=128), salted(model, prompt, 1, 12, n=128)
    for seq in many:
        scheduler.add(seq)
    for _ in range(4):
        scheduler.step()
    [single] = salted(model, TEXT[:9], 2, count=1)
    scheduler.add(single)
    scheduler.step()
    assert single.done and scheduler.waiting > 90
    list(scheduler.run([]))
    expected = forgetful.generate_samples(prompt, 128, seed=0, **SAMPLED | {"max_new_tokens": 12})
    assert [seq.completion() for seq in many] == expected  # those that made way lost nothing


def test_many_long_requests_let_a_short_one_in_at_once(forgetful):
    scheduler = forgetful.scheduler(prefill=128)
    many = [seq for n in range(34) for seq in salted(forgetful, [n], n, count=80)]
    for seq in many:
        scheduler.add(seq)
    for _ in range(4):
        scheduler.step()
    assert not any(seq.pieces for seq in many[32:])  # equals wait their turn
    [single] = salted(forgetful, TEXT[:9], "other", count=1)
    scheduler.add(single)
    scheduler.step()
    assert single.done
    list(scheduler.run([]))
    options = SAMPLED | {"max_new_tokens": 80, "seed": 0}
    expected = forgetful.generate_batch([[n] for n in range(34)], **options)
    assert [seq.completion() for seq in many] == expected


def test_a_prompt_waits_for_only_one_of_anothers_many_long_prompts(forgetful):
    scheduler = forgetful.scheduler(prefill=16)
    many = [seq for n in range(20) for seq in salted(forgetful, TEXT[n : n + 64], 1, count=1)]
    [other] = salted(forgetful, TEXT[:64], 2, count=1)
    for seq in [*many, other]:
        scheduler.add(seq)
    for _ in range(8):
        scheduler.step()
    assert [seq for seq in [*many, other] if seq.done] == [many[0], other]


def test_long_choices_keep_the_steps_short_and_survive_making_way(tiny, forgetful, fed):
    choices = ["ab" * 30 + end for end in "xyz"]
    options = {"choices": choices, "temperature": 2, "max_new_tokens": 70, "logprobs": 0, "seed": 0}
    scheduler = forgetful.scheduler(prefill=MAX_TREE)
    many = forgetful.sequences("Rain", Options(**options), n=32)
    for seq in many:
        scheduler.add(seq)
    for _ in range(2):
        scheduler.step()
    others = salted(forgetful, [1], "other", count=1, n=16)
    list(scheduler.run(others))
    assert max(fed) <= MAX_TREE + 16
    found = [seq.completion() for seq in many]
    assert found == forgetful.generate_samples("Rain", 32, **options)
    for done in {done.text: done for done in found}.values():
        ids = done.prompt_ids + done.token_ids
        expected = log_softmax(run(tiny.reference, ids)[0][:-1], axis=1)[range(64), ids[1:]]
        np.testing.assert_allclose(done.log_probs, expected[3:], atol=1e-4)


def test_requests_share_the_places_equally(forgetful):
    scheduler = forgetful.scheduler()
    requests = [salted(forgetful, [n], n, count=50, n=64) for n in range(4)]
    for request in requests:
        for seq in request:
            scheduler.add(seq)
        scheduler.step()
    scheduler.step()
    moved = set(scheduler.step())
    assert [len(moved.intersection(request)) for request in requests] == [8] * 4


def test_threads_share_a_cache_that_is_too_small_for_them_all(tiny, forgetful):
    model = load(tiny, prefix_cache=cache_bytes(tiny.model.config, 200) / 2**20)
    prompts = [TEXT[start : start + length] for start in (0, 9, 50) for length in (40, 70, 100)]
    expected = [forgetful.generate(prompt, seed=0, **SAMPLED) for prompt in prompts]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda p: model.generate(p, seed=0, **SAMPLED), prompts * 3))
    assert found == expected * 3


def test_a_bad_size_of_cache_is_refused(tiny):
    with pytest.raises(GptkitError, match="prefix_cache"):
        load(tiny, prefix_cache=-1)


@pytest.mark.parametrize(("length", "count"), [(1, 2), (50, 0), (50, 3), (160, 1)])
def test_a_prompt_is_scored_as_it_is_read(tiny, fed, length, count):
    model = load(tiny)
    model.generate(TEXT[:length], max_new_tokens=1)
    options = Options(count, logprobs=2, ignore_eos=True)
    rows = model.sequences(TEXT[:length], options, n=2, score_prompt=True)
    fed.clear()
    list(model.scheduler(prefill=16).run(rows))
    assert sum(fed) == length + 2 * len(rows[0].scores[1:])
    expected = log_softmax(run(tiny.reference, rows[0].ids)[0][:-1], axis=1)
    for row in rows:
        scores = row.prompt_scores + row.scores
        assert [score.token for score in scores] == row.ids[1:]
        found = [score.log_prob for score in scores]
        np.testing.assert_allclose(found, expected[range(len(found)), row.ids[1:]], atol=1e-4)
        assert [score.top_ids for score in scores] == np.argsort(-expected)[:, :2].tolist()


def test_long_prompts_stall_neither_a_live_row_nor_a_short_prompt(forgetful, fed):
    scheduler, options = forgetful.scheduler(prefill=16), Options(40, ignore_eos=True)
    live, *long, short = (
        forgetful.sequences(ids, options)[0] for ids in ([1], TEXT[:100], TEXT[100:200], TEXT[:9])
    )
    for row in (live, *long, short):
        scheduler.add(row)
    for _ in range(5):
        scheduler.step()
    assert [len(row.pieces) for row in (live, *long, short)] == [5, 0, 0, 5]
    assert max(fed) == 1 + 16 + 9


@pytest.mark.parametrize("form", FORMS)
def test_rows_that_come_go_and_fail_at_random_leave_the_others_as_alone(tiny, forgetful, form):
    model, chance = in_form(tiny.bundle, form), random.Random(0)
    scheduler = model.scheduler(budget=cache_bytes(model.config, 600), prefill=32)
    overflow = [gptkit.Patch("hook_embed", 3e38, add=True)] * 2
    faults = [{"edits": overflow}, {"logits_processor": lambda *_: 1 / 0}]
    sound, faulty, dropped = [], [], set()
    for number in range(60):
        start = chance.choice([0, 0, 7])
        prompt = TEXT[start : start + chance.choice([2, 20, 40, 41, 90])]
        fault = faults[number % 2] if number % 5 == 0 else {}
        options = Options(**SAMPLED | fault | {"seed": number})
        for row in model.sequences(prompt, options, n=chance.choice([1, 1, 3])):
            (faulty if fault else sound).append(row)
            scheduler.add(row)
        for _ in range(chance.randrange(6)):
            scheduler.step()
        if number % 4 == 3:
            dropped.add(row := chance.choice(sound[-5:]))
            scheduler.remove(row)
    while scheduler.busy:
        scheduler.step()
    assert not scheduler._cache._places
    assert all(row.done and row.error for row in faulty)
    assert sum(row.reused for row in sound) > 1000
    for row in set(sound) - dropped:
        assert not row.error
        alone = forgetful.generate(row.ids[: row.start], seed=row.options.seed, **SAMPLED)
        assert row.completion() == alone


@pytest.mark.parametrize("length", [150, 160, 390])
def test_a_sliding_text_is_read_in_the_windows_of_scoring(each_family, length):
    options = SAMPLED | {"max_new_tokens": 100, "seed": 0, "logprobs": 0}
    done = each_family.model.generate(TEXT[:length], overflow="slide", **options)
    assert (done.finish_reason, len(done.token_ids)) == ("length", 100)
    ids = done.prompt_ids + done.token_ids
    np.testing.assert_allclose(
        done.log_probs, each_family.model.score(ids).log_probs[-100:], atol=1e-4
    )
    window = ids[(len(ids) - 81) // 80 * 80 :]
    expected = log_softmax(run(each_family.reference, window)[0][-2])[ids[-1]]
    assert done.log_probs[-1] == pytest.approx(expected, abs=1e-4)


def test_an_edit_keeps_its_place_in_a_sliding_text(tiny):
    edits = [gptkit.AddVector(0, np.arange(32.0), positions=[3, 100, 170])]
    options = {"max_new_tokens": 40, "ignore_eos": True, "logprobs": 0, "edits": edits}
    done = tiny.model.generate(TEXT[:150], overflow="slide", **options)
    expected = tiny.model.score(done.prompt_ids + done.token_ids, edits=edits).log_probs
    np.testing.assert_allclose(done.log_probs, expected[-40:], atol=1e-4)


@pytest.mark.parametrize("provider", ["cpu", "native"])
def test_a_model_and_its_caches_go_as_soon_as_they_are_dropped(int8, provider, monkeypatch):
    model = gptkit.load(int8.bundle, provider=provider, threads=1)
    kind, caches = type(model.backend.cache()), weakref.WeakSet()
    monkeypatch.setattr(kind, "feed", lambda *a, feed=kind.feed: caches.add(a[0]) or feed(*a))
    gc.disable()
    try:
        model.generate_batch([TEXT[:40], TEXT[:50]], max_new_tokens=5, hidden_states=True)
        assert not caches
        backend, model = weakref.ref(model.backend), None
        assert backend() is None
    finally:
        gc.enable()
