"""/v1/classify, against transformers."""

import numpy as np
import pytest

from tests.runtime.decoding.test_choices import expected

PROMPTS, CHOICES = ["Rain", "Snow in the hills"], [" ab", " ba", "c"]


def test_each_choice_gets_its_probability(client, tiny):
    answer = client.ok("/v1/classify", prompt=PROMPTS, choices=CHOICES)
    wanted = expected(tiny, PROMPTS, CHOICES)
    np.testing.assert_allclose([x["probabilities"] for x in answer["data"]], wanted, atol=1e-4)
    assert [x["choice"] for x in answer["data"]] == [CHOICES[n] for n in wanted.argmax(1)]
    assert answer["usage"]["prompt_tokens"] == len("".join(PROMPTS))
    assert client.held() == (0, 0, 0)


def test_it_takes_edits(client):
    edit = {"name": "blocks.0.attn.hook_z", "value": 0}
    plain, edited = (
        client.ok("/v1/classify", prompt="Rain", choices=CHOICES, edits=edits)["data"][0]
        for edits in ([], [edit])
    )
    assert edited["probabilities"] != pytest.approx(plain["probabilities"], rel=0.01)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"choices": []}, "list of strings"),
        ({"choices": ["a", "a"]}, "the same"),
        ({"choices": ["a", "ab"]}, "never be the likelier"),
        ({"prompt": "x" * 159}, "maximum context length"),
        ({"prompt": ["x"] * 41}, "limit is 40"),
        ({"prompt": ["x"] * 40, "choices": [f"{n:03}." for n in range(200)]}, "fewer prompts"),
    ],
)
def test_what_is_refused(client, body, message):
    reply = client.send("/v1/classify", {"prompt": "Rain", "choices": CHOICES} | body)
    assert message in reply.error(400)["message"]
    assert client.held() == (0, 0, 0)
