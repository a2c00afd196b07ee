"""One client can neither learn another's prompt nor hold it up."""

import re
import threading

import pytest

from benchmarks.serving.fairness import wait_in_crowd
from benchmarks.serving.load import Request
from gptkit.runtime.decoding.grammar import Grammar
from tests.server.support import PATIENCE, finish, serving, wait_until

TEXT = "/v1/completions"
SECRET = "My secret, which fills several blocks of the cache before it ends, is that "


def cached(client, prompt, **options):
    answer = client.complete(prompt, max_tokens=2, **options)
    return answer["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize(
    ("first", "second", "shared"),
    [
        ({}, {}, False),
        ({"user": "me"}, {"user": "me"}, False),
        ({"cache_salt": ""}, {"cache_salt": ""}, False),
        ({"cache_salt": "a"}, {}, False),
        ({"cache_salt": "b"}, {"cache_salt": "c"}, False),
        ({"cache_salt": "d"}, {"cache_salt": "d"}, True),
        ({"prompt_cache_key": "e"}, {"prompt_cache_key": "e"}, True),
        ({"prompt_cache_key": "f", "cache_salt": "g"}, {"prompt_cache_key": "f"}, False),
    ],
)
def test_a_guess_is_confirmed_only_under_the_same_key(client, first, second, shared):
    for guess in ("right", "wrong"):
        cached(client, f"{guess}: {SECRET}right", **first)
        found = cached(client, f"{guess}: {SECRET}{guess}", **second)
        assert found >= 64 if shared else found == 0


def test_a_prompt_that_is_still_running_is_not_shared(client, gate):
    first = client.begin(TEXT, {"prompt": SECRET, "max_tokens": 50, "ignore_eos": True})
    gate.allow(2)
    wait_until(lambda: gate.steps == 2)
    guesses = [client.begin(TEXT, {"prompt": x, "max_tokens": 1}) for x in (SECRET, SECRET + "a")]
    wait_until(lambda: client.held() == (3, 1, 2))
    gate.open()
    for usage in (finish(each).json["usage"] for each in (first, *guesses)):
        assert usage["prompt_tokens_details"]["cached_tokens"] == 0


def test_an_operator_may_share_all_but_what_has_a_salt(model):
    with serving(model, share_prefixes=True) as client:
        assert cached(client, "Shared. " + SECRET + "one") == 0
        assert cached(client, "Shared. " + SECRET + "two") >= 64
        assert cached(client, "Shared. " + SECRET + "two", cache_salt="mine") == 0


def test_one_token_takes_at_most_three_steps_beside_128_samples(model, gate):
    with serving(model) as client:
        crowd = client.begin(TEXT, {"prompt": "a", "n": 128, "max_tokens": 150, "ignore_eos": True})
        gate.allow(5)
        wait_until(lambda: gate.steps == 5)
        single = client.begin(TEXT, {"prompt": "Hello", "max_tokens": 1, "ignore_eos": True})
        wait_until(lambda: client.held() == (129, 32, 97))
        gate.allow(3)
        wait_until(lambda: gate.steps == 8)
        assert client.metric("gptkit_first_token_steps_count") == 2
        assert finish(single).json["usage"]["completion_tokens"] == 1
        crowd.close()


def test_two_requests_that_fill_the_queue_do_not_shut_out_a_third(model, gate):
    short = {"prompt": "a", "max_tokens": 1}
    with serving(model) as client:
        crowds = [client.begin(TEXT, short | {"n": 128}) for _ in range(2)]
        wait_until(lambda: client.held()[0] == 256)
        client.send(TEXT, short | {"n": 2}).error(429)
        assert client.send("/tokenize", {"prompt": "a"}).status == 200
        single = client.begin(TEXT, short)
        wait_until(lambda: client.held()[0] == 257)
        gate.open()
        assert [finish(each).status for each in (single, *crowds)] == [200] * 3


def test_a_full_queue_has_spare_places_for_other_addresses_and_no_more(model, gate):
    def begin(address):  # as a proxy on this machine names its client
        return client.begin(TEXT, {"prompt": "a", "max_tokens": 1}, {"X-Forwarded-For": address})

    with serving(model, queue=8) as client:
        taken = [begin("192.0.2.1") for _ in range(8)]
        wait_until(lambda: client.held()[0] == 8)
        finish(begin("192.0.2.1")).error(429)
        taken += [begin("192.0.2.2"), begin("192.0.2.3")]
        wait_until(lambda: client.held()[0] == 10)
        finish(begin("192.0.2.4")).error(429)
        gate.open()
        assert [finish(each).status for each in taken] == [200] * 10
        wait_until(lambda: client.held() == (0, 0, 0))


def test_the_benchmark_counts_those_steps(model):
    with serving(model) as client:
        assert 1 <= wait_in_crowd(client.port, Request([1, 2], 150), [3, 4]).steps <= 3


@pytest.mark.parametrize("written", [0, 3])
def test_a_slow_pattern_holds_up_only_its_own_request(tiny, monkeypatch, written):
    """This model has a draft model, which asks for masks too."""
    stuck, free, mask = threading.Event(), threading.Event(), Grammar._mask
    slow = {"prompt": "Slow", "regex": "[a-z]{9}", "n": 2, "seed": 0}

    def stalling(self, ids):
        if ids[0] == tiny.model.encode("S")[0] and len(ids) >= 4 + written:
            stuck.set()
            assert free.wait(PATIENCE)
        return mask(self, ids)

    expected = tiny.model.generate_samples("Slow", 2, regex="[a-z]{9}", seed=0, temperature=1)
    monkeypatch.setattr(Grammar, "_mask", stalling)
    with serving(tiny.model) as client:
        waiting = client.begin(TEXT, slow)
        assert stuck.wait(PATIENCE)
        assert client.complete("a", ignore_eos=True)["usage"]["completion_tokens"] == 16
        assert re.fullmatch(
            "[0-9]{9}", client.complete("a", regex="[0-9]{9}")["choices"][0]["text"]
        )
        free.set()
        texts = [choice["text"] for choice in finish(waiting).json["choices"]]
    assert texts == [each.text for each in expected]
