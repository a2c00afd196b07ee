"""Each route, for a model whose texts begin with `<s>` and a space that is not shown."""

import numpy as np
import pytest
from scipy.special import log_softmax

from tests import tiny
from tests.server.support import make_llama, serving

TEXT = "Ines buys ten pens"


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return make_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def client(llama):
    with serving(llama.model) as client:
        yield client


def echoed(client, prompt, **options):
    options = {"max_tokens": 0} | options
    [choice] = client.complete(prompt, echo=True, logprobs=0, **options)["choices"]
    return choice["logprobs"]


@pytest.mark.parametrize("typed", ["", "<s>"])
def test_a_prompt_is_scored_after_one_start_token(client, llama, typed):
    ids = llama.tokenizer(TEXT).input_ids
    expected = log_softmax(tiny.run(llama.reference, ids)[0], -1)[range(4), ids[1:]]
    found = echoed(client, typed + TEXT)
    assert found["tokens"] == ["<s>", " Ines", " buys", " ten", " pens"]
    np.testing.assert_allclose(found["token_logprobs"][1:], expected, atol=1e-4)


def test_offsets_point_into_the_text(client, llama):
    ids = llama.tokenizer(TEXT).input_ids
    assert echoed(client, TEXT)["text_offset"] == [0, 0, 4, 9, 13]
    assert echoed(client, ids[1:])["text_offset"] == [0, 4, 9, 13]
    more = echoed(client, "Ines buys", max_tokens=2, regex="( ten)+", logit_bias={ids[3]: 100})
    assert more["text_offset"] == [0, 0, 4, 9, 13]


def test_tokenize_adds_it_when_asked(client, llama):
    for add in (False, True):
        found = client.ok("/tokenize", prompt=TEXT, add_special_tokens=add)["tokens"]
        assert found == llama.tokenizer(TEXT, add_special_tokens=add).input_ids
    assert client.ok("/tokenizer_info")["bos_token"] == "<s>"


def test_the_other_routes_read_it_once(client, llama):
    ids, messages = llama.tokenizer(TEXT).input_ids, [{"role": "user", "content": TEXT}]
    name = "blocks.0.hook_resid_pre"
    assert client.ok("/v1/activations", prompt=TEXT, capture=name)["token_ids"] == ids
    assert client.ok("/v1/embeddings", input=TEXT)["usage"]["prompt_tokens"] == len(ids)
    assert len(client.ok("/workbench/view", view="attention", prompt=TEXT)["tokens"]) == len(ids)
    expected = llama.tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    usage = client.ok("/v1/chat/completions", messages=messages, max_tokens=1)["usage"]
    assert usage["prompt_tokens"] == len(expected["input_ids"])
