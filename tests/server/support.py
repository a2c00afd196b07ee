"""A server of our own on a free loopback port, and a plain client for it."""

import json
import re
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from types import SimpleNamespace

import transformers
from prometheus_client.parser import text_string_to_metric_families

import gptkit
from gptkit.server import listen
from gptkit.server.settings import ServerSettings
from tests import tiny

PATIENCE = 45  # seconds; only a failing test waits that long
TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
    "{% if enable_thinking is false %}Done.{% endif %}"
)


def make_llama(folder):
    """A tiny chat model whose tokenizer, as Llama 2's, puts `<s>` and a space before a text."""
    words = ["▁Ines", "▁buys", "▁ten", "▁pens"]
    merges = [(word[:n], word[n]) for word in words for n in range(1, len(word))]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokens += [*sorted(set("".join(words))), *map("".join, merges)]
    vocab = {token: n for n, token in enumerate(tokens)}
    tokenizer = transformers.LlamaTokenizer(vocab=vocab, merges=merges, add_bos_token=True)
    tokenizer.chat_template = "{{ bos_token }}" + TEMPLATE
    sizes = {"vocab_size": len(vocab), "max_position_embeddings": 1024}
    reference = tiny.make_model(family="llama", bos_token_id=1, eos_token_id=2, **sizes)
    for part in (reference, tokenizer):
        part.save_pretrained(folder / "checkpoint")
    bundle = gptkit.export_model(folder / "checkpoint", folder / "bundle", draft=False)
    model = gptkit.load(bundle, provider="cpu", threads=1)
    return SimpleNamespace(
        reference=reference, tokenizer=tokenizer, checkpoint=folder / "checkpoint", model=model
    )


@dataclass
class Reply:
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def events(self):
        *events, done, rest = self.body.decode().split("\n\n")
        assert (done, rest) == ("data: [DONE]", "")
        return [json.loads(event.removeprefix("data: ")) for event in events]

    def error(self, status):
        assert self.status == status, self.body
        assert self.json["error"].keys() == {"message", "type", "param", "code"}
        return self.json["error"]


@dataclass
class Client:
    port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def begin(self, path, body=None, headers=None, method=None):
        """An open connection on which the request has been sent."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        raw = json.dumps(body).encode() if isinstance(body, dict | list) else body
        connection.request(method or ("GET" if body is None else "POST"), path, raw, headers or {})
        return connection

    def send(self, *arguments, **options):
        return finish(self.begin(*arguments, **options))

    def ok(self, path, **body):
        reply = self.send(path, body or None)
        assert reply.status == 200, reply.body
        return reply.events if body.get("stream") else reply.json

    def complete(self, prompt, **options):
        return self.ok("/v1/completions", prompt=prompt, **options)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.send("/metrics").body.decode())
        samples = [each for family in families for each in family.samples if each.name == name]
        assert samples or labels
        return sum(each.value for each in samples if labels.items() <= each.labels.items())

    def held(self):
        """The places in the queue, and the sequences that run and wait."""
        names = "queue_places", "sequences_running", "sequences_waiting"
        return tuple(self.metric(f"gptkit_{name}") for name in names)


def finish(connection):
    with closing(connection):
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextmanager
def serving(model, port=0, **settings):
    """In a thread of this process."""
    with listen.bind("127.0.0.1", port) as listener:
        client = Client(listener.getsockname()[1])
        server = listen.make_server(model, ServerSettings("tiny", **settings), listener)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def command(bundle, *options):
    """`gptkit serve` as a process, with a client for it."""
    words = ["serve", "-m", bundle, "--port", 0, "--provider", "cpu", "--threads", 1, *options]
    arguments = [sys.executable, "-m", "gptkit", *map(str, words)]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            found = re.fullmatch(r"Serving .+ at http://127\.0\.0\.1:(\d+)/v1\n", line)
            assert found, line
            yield process, Client(int(found[1]))
        finally:
            process.kill()
