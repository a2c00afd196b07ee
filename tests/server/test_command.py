"""`gptkit serve` itself: starting, stopping, and lasting."""

import gc
import json
import random
import signal
import socket
import struct
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import gptkit.server
from gptkit.runtime.decoding.sequence import Sequence
from gptkit.server import listen
from gptkit.server.loop import Watch
from tests.server.support import command, finish, serving, wait_until
from tests.server.test_refusals import BAD_REQUESTS, CHAT, EDIT, TEXT


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_sigterm_lets_requests_finish(tiny):
    body = {"prompt": "a", "max_tokens": 150, "ignore_eos": True, "n": 4}
    raw = json.dumps(body).encode()

    def refuses():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", client.port)) != 0

    with command(tiny.bundle) as (process, client):
        unsent = client.begin(TEXT, raw[:-1], {"Content-Length": str(len(raw))})
        assert client.ok("/v1/models")["data"][0]["id"] == "bundle"
        stream = client.begin(TEXT, body | {"stream": True}).getresponse()
        process.send_signal(signal.SIGTERM)
        wait_until(refuses)
        unsent.send(raw[-1:])
        assert finish(unsent).json["usage"]["completion_tokens"] == 600
        assert stream.read().count(b'"finish_reason":"length"') == 4
        assert (process.wait(), process.stderr.read()) == (0, "")


@pytest.mark.parametrize(
    ("loopback", "key", "warned"), [(True, None, False), (False, None, True), (False, "k", False)]
)
def test_it_warns_when_opened_wider_with_no_key(cli, tiny, monkeypatch, loopback, key, warned):
    monkeypatch.setattr(listen, "is_loopback", lambda _: loopback)
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setenv("GPTKIT_API_KEY", key or "")
    result = cli("serve", "-m", tiny.bundle, "--port", 0, "--provider", "cpu")
    assert "at http://127.0.0.1:" in result.stderr
    assert ("--api-key" in result.stderr) == warned


def test_only_a_loopback_address_counts_as_one():
    with socket.socket() as unbound, listen.bind("127.0.0.1", 0) as own:
        assert (listen.is_loopback(unbound), listen.is_loopback(own)) == (False, True)


def test_a_port_in_use_is_reported_before_the_model_is_sought(cli):
    with listen.bind("127.0.0.1", 0) as taken:
        result = cli("serve", "-m", "./absent", "--port", taken.getsockname()[1])
    assert result.exit_code == 1 and "another --host or --port" in result.stderr


def test_without_the_extra_it_says_what_to_install(cli, monkeypatch):
    monkeypatch.delattr(gptkit.server, "listen")
    monkeypatch.delitem(sys.modules, "gptkit.server.listen")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "'uvicorn>=" in cli("serve").stderr


def mixed_request(client, seed):
    """Send one request of some kind, check what can be checked, and name the kind."""
    chance = random.Random(seed)
    text = "A shared preamble, which is long enough to be kept. " * chance.randrange(2)
    text += "".join(chance.choices("abcdé \n", k=chance.randint(1, 40)))
    body = {"max_tokens": chance.randint(0, 24), "n": chance.choice([1, 1, 3]), "seed": seed}
    body["stream"] = chance.random() < 0.5
    schema = {"properties": {f"k{seed}": {"type": "boolean"}}, "type": "object"}
    body |= chance.choice(
        [
            {},
            {"temperature": 0, "stop": ["a", "bc"], "frequency_penalty": 1},
            {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}},
            {"steer": {"toward": text, "away": "b"}},
            {"edits": [EDIT | {"positions": 0}]},
        ]
    )
    good = {
        "text": (TEXT, body | {"prompt": text}),
        "scored": (TEXT, body | {"prompt": [text, "b"], "echo": True, "logprobs": 2}),
        "chat": (CHAT, body | {"messages": [{"role": "user", "content": text}]}),
        "embed": ("/v1/embeddings", {"input": [text, "b"]}),
        "activations": ("/v1/activations", {"prompt": text, "capture": "*.1.attn.hook_z"}),
        "tokenize": ("/tokenize", {"prompt": text}),
    }
    kind = chance.choice([*good, "bad", "bad", "drop", "drop midway", "drop unsent"])
    if kind in good:
        reply = client.send(*good[kind])
        assert reply.status == 200, reply.body
        parts = reply.events if good[kind][1].get("stream") else [reply.json]
        assert not any("error" in part for part in parts)
    elif kind == "bad":
        client.send(*chance.choice(BAD_REQUESTS)[:2]).error(400)
    else:
        body |= {"prompt": text[:30], "max_tokens": 100, "stream": body["stream"] or "way" in kind}
        raw = json.dumps(body).encode()
        sent = raw[: len(raw) // 2] if kind == "drop unsent" else raw
        connection = client.begin(TEXT, sent, {"Content-Length": str(len(raw))})
        if chance.random() < 0.5 and sys.platform != "win32":  # a reset, not an orderly close
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        if kind == "drop midway":
            assert connection.getresponse().readline().startswith(b"data: ")
        connection.close()
    return kind


def soak(client, seeds):
    with ThreadPoolExecutor(12) as pool:
        kinds = Counter(pool.map(lambda seed: mixed_request(client, seed), seeds))
    assert len(kinds) == 10
    wait_until(lambda: client.held() == (0, 0, 0))
    assert client.metric("gptkit_requests_total", status="500") == 0


def test_mixed_requests_leave_nothing_behind(model):
    """In this process, where what is left can be counted."""

    def alive():
        gc.collect()
        return sum(type(each) in (Sequence, Watch) for each in gc.get_objects())

    with serving(model) as client:
        before = alive()
        soak(client, range(120))
        assert alive() <= before


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="The process's metrics need /proc")
def test_5000_mixed_requests_leave_no_stuck_slot_and_no_growth(chat_bundle):
    with command(chat_bundle, "--prefix-cache", 4) as (process, client):  # full within a round
        before = client.complete("Hello", seed=0)["choices"]
        memory, files = [], []
        for start in range(0, 5000, 1000):  # the first thousand fill the caches and the allocator
            soak(client, range(start, start + 1000))
            memory.append(client.metric("process_resident_memory_bytes") / 2**20)
            files.append(client.metric("process_open_fds"))
        print("MiB after each thousand:", [round(each, 1) for each in memory], "files:", files)
        assert memory[-1] <= 1.05 * memory[0]
        assert files[-1] <= files[0] + 2
        assert client.complete("Hello", seed=0)["choices"] == before
        process.terminate()
        assert (process.wait(), process.stderr.read()) == (0, "")
