"""Embeddings, activations, tokenising and the routes that describe the server."""

import base64

import numpy as np
import pytest

from tests import tiny as reference
from tests.server.support import TEMPLATE


def unpacked(text):
    return np.frombuffer(base64.b64decode(text), "<f4")


def test_embeddings_are_transformers_pooled_states_with_length_one(client, tiny):
    texts = [f"text {n} " * (1 + n % 17) for n in range(40)]  # several batches
    states = [reference.run(tiny.reference, tiny.model.encode(reference.END + x))[1] for x in texts]
    answer = client.ok("/v1/embeddings", input=texts, dimensions=32)
    assert [each["index"] for each in answer["data"]] == list(range(40))
    means = np.array([each[-1, 1:].mean(0) for each in states])
    found = [each["embedding"] for each in answer["data"]]
    np.testing.assert_allclose(found, means / np.linalg.norm(means, axis=1)[:, None], atol=1e-5)
    assert answer["usage"]["prompt_tokens"] == sum(1 + len(text) for text in texts)

    options = {"layer": 1, "pooling": "last", "normalize": False, "encoding_format": "base64"}
    ids = tiny.model.encode(texts[3])
    [one] = client.ok("/v1/embeddings", input=ids, own_token_ids=True, **options)["data"]
    np.testing.assert_allclose(unpacked(one["embedding"]), states[3][1, -1], atol=1e-4)


def test_activations_are_transformers_states(client, tiny):
    answer = client.ok("/v1/activations", prompt="Hello", capture="blocks.*.hook_resid_pre")
    assert (answer["tokens"], answer["token_ids"]) == (list("Hello"), tiny.model.encode("Hello"))
    assert list(answer["activations"]) == [f"blocks.{n}.hook_resid_pre" for n in range(3)]
    found = [each["data"] for each in answer["activations"].values()]
    expected = reference.run(tiny.reference, answer["token_ids"])[1][:-1]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_masked_scores_are_null_in_json_and_exact_in_base64(client, model):
    name = "blocks.1.attn.hook_attn_scores"
    expected = model.forward("abc", capture=name).activations[name]
    plain, packed = (
        client.ok("/v1/activations", prompt="abc", capture=[name], encoding_format=encoding)
        for encoding in ("float", "base64")
    )
    assert plain["activations"][name]["data"][0][0] == [
        pytest.approx(expected[0, 0, 0]),
        None,
        None,
    ]
    own = packed["activations"][name]
    np.testing.assert_allclose(unpacked(own["data"]).reshape(own["shape"]), expected, atol=1e-5)


def test_activations_show_an_edit(client):
    name = "blocks.1.hook_resid_pre"
    edit = {"name": name, "value": list(range(32)), "positions": -1, "add": True}
    before, after = (
        client.ok("/v1/activations", prompt="abc", capture=name, edits=edits)["activations"][name]
        for edits in ([], [edit])
    )
    change = np.subtract(after["data"], before["data"])
    np.testing.assert_allclose(change, [[0] * 32, [0] * 32, range(32)], atol=1e-4)


def test_an_edit_may_choose_neurons(client):
    name = "blocks.1.mlp.hook_post"
    edits = [{"name": name, "value": 50, "neurons": [3, -1]}]
    answer = client.ok("/v1/activations", prompt="abc", capture=name, edits=edits)
    found = np.array(answer["activations"][name]["data"])
    assert np.argwhere(found == 50).tolist() == [[t, n] for t in range(3) for n in (3, 127)]


def test_tokenising_goes_there_and_back_beyond_the_context(client):
    text = "naïve 🙂\n" * 50
    answer = client.ok("/tokenize", prompt=text, add_special_tokens=False)
    assert answer["tokens"] == reference.byte_tokenizer().encode(text)
    assert client.ok("/detokenize", tokens=answer["tokens"]) == {"prompt": text}
    info = client.ok("/tokenizer_info")
    assert (info["eos_token"], info["chat_template"]) == (reference.END, TEMPLATE)


def test_models_and_health(client):
    [card] = client.ok("/v1/models")["data"]
    assert (card["id"], card["max_model_len"]) == ("tiny", 160)
    assert client.ok("/v1/models/tiny") == card
    assert client.send("/v1/models/other").error(404)["code"] == "model_not_found"
    assert client.ok("/health") == {"status": "ok"}


def test_metrics_count_requests_and_tokens(client):
    def counts():
        names = "prompt_tokens_total", "generated_tokens_total", "first_token_seconds_count"
        routes = [("/v1/completions", "200"), ("/v1/completions", "400"), ("other", "404")]
        return [client.metric(f"gptkit_{name}") for name in names] + [
            client.metric("gptkit_requests_total", route=route, status=status)
            for route, status in routes
        ]

    before = counts()
    client.complete("Hello", max_tokens=7, ignore_eos=True)
    client.send("/v1/completions", {})
    client.send("/nowhere")
    assert np.subtract(counts(), before).tolist() == [5, 7, 1, 1, 1, 1]
