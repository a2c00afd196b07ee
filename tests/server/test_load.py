"""Many requests at once. The scheduler is stepped by hand, so that nothing depends on timing."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gptkit.runtime.decoding.scheduler import Scheduler
from gptkit.server import listen
from tests.server.support import finish, serving, wait_until

TEXT = "/v1/completions"
LONG = {"prompt": "a", "max_tokens": 150, "ignore_eos": True}


def test_a_seeded_request_gives_the_same_text_alone_and_under_load(client):
    def text(n):
        options = {"seed": n, "max_tokens": 10 + n, "top_p": [1, 0.9][n % 2], "n": 1 + n % 3}
        if n % 7 == 0:
            options["steer"] = {"toward": "up", "away": "down"}
        prompt = "A preamble that several of these prompts share. " * (n % 3) + str(n)
        return [choice["text"] for choice in client.complete(prompt, **options)["choices"]]

    alone = list(map(text, range(24)))
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(text, range(24))) == alone


def test_requests_share_steps_and_a_late_one_joins_them(client, gate):
    first = [client.begin(TEXT, LONG | {"prompt": str(n)}) for n in range(8)]
    wait_until(lambda: client.held() == (8, 0, 8))
    gate.allow(5)
    wait_until(lambda: gate.steps == 5)
    late = client.begin(TEXT, LONG | {"max_tokens": 3})
    wait_until(lambda: client.held() == (9, 8, 1))
    gate.allow(3)
    assert finish(late).json["usage"]["completion_tokens"] == 3
    gate.open()
    assert {finish(each).json["usage"]["completion_tokens"] for each in first} == {150}
    assert gate.steps <= 151


def test_a_stream_goes_on_while_a_long_prompt_is_read(make_tiny, gate):
    with serving(make_tiny(n_positions=1024).model) as client:
        long = client.begin(TEXT, {"prompt": "x" * 1000, "max_tokens": 1})
        wait_until(lambda: client.held() == (1, 0, 1))
        short = client.begin(TEXT, LONG | {"stream": True, "logprobs": 0})
        wait_until(lambda: client.held() == (2, 0, 2))
        stream = short.getresponse()
        for _ in range(5):
            gate.allow(1)
            event = json.loads(stream.readline().removeprefix(b"data: "))
            assert (len(event["choices"][0]["logprobs"]["tokens"]), stream.readline()) == (1, b"\n")
        assert client.held() == (2, 2, 0)
        gate.open()
        assert finish(long).status == 200
        short.close()


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_slots_and_places(client, gate, stream):
    left = client.metric("gptkit_requests_total", status="499")
    connection = client.begin(TEXT, LONG | {"n": 36, "stream": stream})
    wait_until(lambda: client.held() == (36, 0, 36))
    gate.allow(3)
    wait_until(lambda: gate.steps == 3)
    assert client.held() == (36, 32, 4)
    connection.close()
    wait_until(lambda: client.held() == (0, 0, 0))
    assert client.metric("gptkit_requests_total", status="499") == left + 1


def test_a_full_queue_refuses_at_once_and_recovers(client, gate):
    short = {"prompt": "a", "max_tokens": 2}
    most = client.begin(TEXT, short | {"n": 39})
    wait_until(lambda: client.held()[0] == 39)
    reply = client.send(TEXT, short | {"n": 2})
    assert (reply.error(429)["type"], reply.headers["Retry-After"]) == ("rate_limit_error", "1")
    last = client.begin(TEXT, short)
    wait_until(lambda: client.held()[0] == 40)
    client.send("/v1/embeddings", {"input": "a"}).error(429)
    assert client.send("/health").status == 200
    gate.open()
    assert [finish(most).status, finish(last).status, client.send(TEXT, short).status] == [200] * 3


def unread(client, body):
    """A socket on which a request has been sent, and which takes in little of the answer."""
    raw, sock = json.dumps(body).encode(), socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    sock.connect(("127.0.0.1", client.port))
    head = f"POST {TEXT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(raw)}\r\n\r\n"
    sock.sendall(head.encode() + raw)
    return sock


@pytest.fixture
def small_buffers(monkeypatch):
    """So that a short answer is enough to stall."""
    bind = listen.bind

    def small(*address):
        listener = bind(*address)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1024)
        return listener

    monkeypatch.setattr(listen, "bind", small)


WORDY = LONG | {"n": 20, "max_tokens": 100, "logprobs": 20, "stream": True}


def test_places_are_freed_as_sequences_end_though_nobody_reads(model, small_buffers):
    with serving(model, queue=20) as client, unread(client, WORDY):
        wait_until(lambda: client.metric("gptkit_generated_tokens_total") == 2000)
        wait_until(lambda: client.held() == (1, 0, 0))
        assert len(client.complete("a", n=19, max_tokens=1)["choices"]) == 19
        assert client.held() == (1, 0, 0)


def test_a_stalled_reader_is_dropped(model, small_buffers, monkeypatch, caplog):
    monkeypatch.setattr(listen, "STALL_SECONDS", 0.05)
    with serving(model) as client, unread(client, WORDY):
        wait_until(lambda: client.metric("gptkit_requests_total", route=TEXT))
        assert client.metric("gptkit_requests_total", route=TEXT, status="499") == 1
        wait_until(lambda: client.held() == (0, 0, 0))
    assert not caplog.text


def test_a_request_that_overflows_fails_alone(client, gate):
    edits = [{"name": "blocks.0.hook_resid_pre", "value": 3e38, "add": True}] * 2
    bodies = [{"edits": edits}, {"edits": edits, "stream": True}, {"seed": 0}]
    connections = [client.begin(TEXT, LONG | body) for body in bodies]
    wait_until(lambda: client.held() == (3, 0, 3))
    gate.open()
    whole, streamed, bystander = map(finish, connections)
    assert "NaN" in whole.error(400)["message"]
    assert streamed.events == [whole.json]
    assert bystander.json["choices"] == client.ok(TEXT, **LONG, seed=0)["choices"]


def test_the_server_outlives_a_fault_in_its_loop(client, monkeypatch, caplog):
    def broken(self):
        assert threading.current_thread().name == "scheduler"
        raise KeyError("/a/private/path")

    with monkeypatch.context() as patch:
        patch.setattr(Scheduler, "step", broken)
        error = client.send(TEXT, LONG).error(500)
    assert error["type"] == "server_error"
    assert "private" not in error["message"] and "private" in caplog.text
    assert client.send(TEXT, LONG).status == 200
    wait_until(lambda: client.held() == (0, 0, 0))
