"""Bad requests, the limits, and who may call."""

import codecs
import json
import urllib.request

import pytest

from gptkit.base.errors import GptkitError
from gptkit.server import completions, endpoint, inputs, vectors
from gptkit.server.app import make_app
from gptkit.server.settings import MAX_BODY_BYTES, ServerSettings
from tests.server.support import finish, serving

TEXT, CHAT = "/v1/completions", "/v1/chat/completions"
GOOD = {"prompt": "a", "max_tokens": 1}
USER = {"role": "user", "content": "Hi"}
EDIT = {"name": "blocks.0.hook_resid_pre", "value": 0}
OVERFLOW = [EDIT | {"value": 3e38, "add": True}] * 2

BAD_OPTIONS = [
    ({"prompt": None}, "prompt", "required"),
    ({"prompt": []}, "prompt", "must be a string"),
    ({"prompt": 5}, "prompt", "must be a string"),
    ({"prompt": ["a", 5]}, "prompt", "must be a string"),
    ({"prompt": [257]}, None, "token id"),
    ({"prompt": [[1.5]]}, None, "token id"),
    ({"prompt": "\ud800"}, None, "UTF-8"),
    ({"prompt": "x" * 161}, "prompt", "160 tokens"),
    ({"prompt": "x " * 1_000_000}, "prompt", "160 tokens"),
    ({"prompt": ["a"] * 129}, "prompt", "limit is 128"),
    ({"prompt": ["a"] * 7, "n": 20}, "n", "140 choices"),
    ({"max_tokens": 160}, "max_tokens", "maximum context length is 160 tokens"),
    ({"max_tokens": -1}, "max_tokens", "0"),
    ({"max_tokens": "3"}, "max_tokens", "integer"),
    ({"n": 0}, "n", "1"),
    ({"n": 129}, "n", "128"),
    ({"logprobs": 21}, "logprobs", "20"),
    ({"logprobs": True}, "logprobs", "integer"),
    ({"temperature": -1}, None, "temperature"),
    ({"temperature": float("nan")}, "temperature", "finite"),
    ({"stop": ["a", 1]}, "stop.1", "string"),
    ({"logit_bias": {"cat": 1}}, None, "logit_bias"),
    ({"logit_bias": {"999": 1}}, None, "logit_bias"),
    ({"regex": "("}, None, "regex"),
    ({"regex": "a", "response_format": {"type": "json_object"}}, None, "only one"),
    ({"response_format": {"type": "json_schema"}}, "response_format", "json_schema"),
    ({"suffix": "b"}, "suffix", "not supported"),
    ({"best_of": 2}, "best_of", "1 or `n`"),
    ({"\ud800": 1}, "\ud800", "not supported"),
    ({"stream_options": {"other": 1}}, "other", "not supported"),
    ({"steer": {"toward": "a", "away": "b", "layer": 9}}, None, "layer"),
    ({"edits": [EDIT | {"name": "nothing"}]}, None, "no activation"),
    ({"edits": [EDIT | {"value": [1, 2]}]}, None, "shape"),
    ({"edits": [EDIT | {"value": {"a": 1}}]}, "edits", "numbers"),
    ({"edits": [EDIT | {"positions": [0] * 500}]}, "edits", "more positions"),
]
BAD_REQUESTS = [(TEXT, GOOD | option, *rest) for option, *rest in BAD_OPTIONS] + [
    (TEXT, b"{", None, "not JSON"),
    (TEXT, b"\xff\xfe\xfd", None, "not JSON"),
    (TEXT, b"[" * 100_000, None, "not JSON"),
    (TEXT, [], None, "JSON object"),
    (CHAT, {"messages": []}, "messages", "at least 1"),
    (CHAT, {"messages": [USER], "tools": [{}]}, "tools", "Builtin Tools"),
    (CHAT, {"messages": [USER], "tool_choice": "required"}, "tools", "not call tools"),
    (CHAT, {"messages": [{"role": "assistant", "tool_calls": [{}]}]}, "tool_calls", "not call"),
    (CHAT, {"messages": [USER], "modalities": ["audio"]}, "modalities", 'except as ["text"]'),
    (CHAT, {"messages": [USER], "add_generation_prompt": False}, None, "continue_final_message"),
    (CHAT, {"messages": [USER], "min_tokens": 150}, "messages", "maximum context length is"),
    (CHAT, {"messages": [USER], "top_logprobs": 2}, None, "needs"),
    (CHAT, {"messages": [USER], "max_tokens": 2, "max_completion_tokens": 3}, None, "not both"),
    (CHAT, {"messages": [USER | {"role": "tool"}]}, "messages.0.role", "assistant"),
    (
        CHAT,
        {"messages": [USER | {"content": [{"type": "x"}]}]},
        "messages.0.content.0.type",
        "text",
    ),
    (CHAT, {"messages": [USER] * 30}, "messages", "160 tokens"),
    ("/v1/embeddings", {"input": ["a", ""]}, "input", "empty"),
    ("/v1/embeddings", {"input": ["a"] * 2049}, "input", "2,048"),
    ("/v1/embeddings", {"input": "a", "dimensions": 8}, "dimensions", "32 dimensions"),
    ("/v1/embeddings", {"input": [[1, 2]]}, "input", "check_embedding_ctx_length=False"),
    ("/v1/embeddings", {"input": [1, 2]}, "input", "own_token_ids"),
    ("/v1/embeddings", {"input": "a" * 160}, "input", "maximum context length is 160"),
    ("/v1/embeddings", {"input": "a", "pooling": "max"}, None, "pooling"),
    ("/v1/activations", {"prompt": "a", "capture": "z"}, None, "hook_z"),
    ("/v1/activations", {"prompt": ["a", "b"], "capture": "*"}, "prompt", "limit is 1"),
    ("/v1/activations", {"prompt": "a", "capture": "*", "edits": OVERFLOW}, None, "NaN"),
    ("/detokenize", {"tokens": [-1]}, None, "token id"),
]


def test_a_bad_request_gets_a_400_that_names_the_cause(client, subtests):
    for path, body, param, words in BAD_REQUESTS:
        with subtests.test(f"{body!r:.100}"):
            error = client.send(path, body).error(400)
            assert words in error["message"]
            assert (error["param"], error["type"]) == (param, "invalid_request_error")
    assert "limit is 40" in client.send(TEXT, GOOD | {"n": 41}).error(400)["message"]  # the queue's
    assert client.held() == (0, 0, 0)


@pytest.mark.parametrize(
    ("module", "limit", "path", "body"),
    [
        (completions, "MAX_LOGPROBS", TEXT, {"prompt": "a", "logprobs": 20}),
        (inputs, "MAX_ACTIVATIONS", TEXT, {"prompt": "a", "edits": [EDIT]}),
        (vectors, "MAX_WRITTEN_OUT", "/v1/activations", {"prompt": "a", "capture": "*"}),
        (vectors, "MAX_PASS_TOKENS", "/v1/embeddings", {"input": "a" * 101}),
    ],
)
def test_the_limits_that_a_tiny_model_cannot_reach(client, monkeypatch, module, limit, path, body):
    assert client.send(path, body).status == 200
    monkeypatch.setattr(module, limit, 100)
    assert "100" in client.send(path, body).error(400)["message"]


def test_json_as_windows_tools_save_it(client):
    text = json.dumps({"prompt": "é"}, ensure_ascii=False)
    for raw in (codecs.BOM_UTF8 + text.encode(), text.encode("utf-16")):
        assert client.send("/tokenize", raw).json["count"] == 2


def test_unknown_routes_and_methods(client):
    for path in ("/v1/images", "/chat/completions", "/v1/responses"):
        assert "/v1/chat/completions" in client.send(path, {}).error(404)["message"]
    client.send(TEXT).error(405)


def test_a_large_body_is_refused_however_it_comes(client):
    finish(client.begin(TEXT, b"", {"Content-Length": str(10**12)})).error(413)
    client.send(TEXT, iter([b" " * MAX_BODY_BYTES, b"{}"])).error(413)
    # This client asks for the connection to be closed, and reads only once it has sent everything.
    with pytest.raises(urllib.request.HTTPError) as refused:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.open(client.url + TEXT, b" " * 8 * MAX_BODY_BYTES)
    assert refused.value.code == 413


def test_a_body_that_never_comes(client, monkeypatch):
    monkeypatch.setattr(endpoint, "BODY_SECONDS", 0.05)
    finish(client.begin(TEXT, b"{", {"Content-Length": "10"})).error(408)


def test_a_request_cannot_name_a_file(client, make_tiny, tmp_path):
    other = make_tiny(seed=1).bundle
    plain, named = (client.complete("a", seed=0, model=name) for name in (None, str(other)))
    assert (named["model"], named["choices"]) == ("tiny", plain["choices"])

    file = tmp_path / "schema.json"
    file.write_text('{"const": "secret"}')
    for schema in ({"$ref": file.as_uri()}, {"$ref": str(file)}, str(file)):
        wanted = {"type": "json_schema", "json_schema": {"schema": schema}}
        client.send(TEXT, GOOD | {"response_format": wanted}).error(400)


def test_a_page_from_another_origin_is_refused(client):
    for origin in ("https://example.com", "null", "http://127.0.0.1:1", client.url + "0"):
        reply = client.send(TEXT, GOOD, {"Origin": origin, "Content-Type": "text/plain"})
        assert reply.error(403)["code"] == "origin_not_allowed"
        assert "Access-Control-Allow-Origin" not in reply.headers
    assert client.send(TEXT, GOOD, {"Origin": client.url}).status == 200


def test_a_name_that_was_pointed_at_this_machine_is_refused(client):
    for host in ("example.com", "localhost.example.com:80", "127.0.0.1.example.com", "[x"):
        assert (
            client.send("/v1/models", None, {"Host": host}).error(403)["code"] == "host_not_allowed"
        )
    for host in ("localhost:8000", "LOCALHOST", "[::1]:8000"):
        assert client.send("/v1/models", None, {"Host": host}).status == 200


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_opened_wider_it_takes_any_name_but_trusts_no_page_for_it(model):
    from starlette.testclient import TestClient  # it calls the app, and opens no socket

    client = TestClient(make_app(model, ServerSettings(), loopback=False), "http://example.com")
    assert client.get("/v1/models").status_code == 200
    assert client.get("/v1/models", headers={"Origin": "http://example.com"}).status_code == 403


def test_the_key_and_what_has_been_allowed(model):
    page = {"Origin": "https://example.com"}
    key = {"Authorization": "Bearer s3cret"}
    with serving(model, api_key="s3cret", origins=[page["Origin"]], hosts=["proxy.test"]) as client:
        for sent in ("", "Bearer", "Bearer s3cre", "Basic s3cret", "Bearer é"):
            assert client.send(TEXT, GOOD, {"Authorization": sent}).error(401)
        for path in ("/metrics", "/v1/models", "/tokenizer_info", "/nowhere"):
            client.send(path).error(401)
        assert client.send("/health").status == 200
        assert client.send(TEXT, GOOD, key | {"Host": "proxy.test:443"}).status == 200

        asking = {"Access-Control-Request-Method": "POST"}
        asking["Access-Control-Request-Headers"] = "authorization"
        replies = [
            client.send(TEXT, None, page | asking, "OPTIONS"),
            client.send(TEXT, GOOD, page | key),
            client.send(TEXT, GOOD, page),
        ]
        assert [reply.status for reply in replies] == [200, 200, 401]
        assert {x.headers["Access-Control-Allow-Origin"] for x in replies} == {page["Origin"]}
        client.send(TEXT, GOOD, key | {"Origin": "http://example.com"}).error(403)


@pytest.mark.parametrize(
    "setting",
    [
        {"api_key": ""},
        {"api_key": "two words"},
        {"origins": ["example.com"]},
        {"origins": ["https://example.com/page"]},
        {"origins": ["https://*.example.com"]},
        {"queue": 0},
    ],
)
def test_settings_that_would_not_do_what_was_meant(setting):
    with pytest.raises(GptkitError):
        ServerSettings(**setting)
