"""What the two generating routes answer, against transformers and the library."""

import json
import re

import numpy as np
import pytest
from scipy.special import log_softmax

import gptkit
from tests import tiny as reference
from tests.server.support import serving

END = reference.VOCAB - 1
CHAT = "/v1/chat/completions"
MESSAGES = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}]
RENDERED = "<system>Be brief\n<user>Hi\n<assistant>"


def log_probs(tiny, ids):
    return log_softmax(reference.run(tiny.reference, ids)[0], axis=-1)


def texts(answer):
    assert [each["index"] for each in answer["choices"]] == list(range(len(answer["choices"])))
    return [each["text"] for each in answer["choices"]]


def test_greedy_text_is_that_of_transformers(client, tiny):
    ids = tiny.model.encode("Hello")
    for _ in range(16):
        ids.append(int(log_probs(tiny, ids)[-1].argmax()))
    answer = client.complete("Hello", temperature=0, model="any name")
    assert texts(answer) == [tiny.model.decode(ids[5:])]
    assert (answer["object"], answer["model"]) == ("text_completion", "tiny")
    assert answer["choices"][0]["finish_reason"] == "length"
    assert answer["choices"][0]["logprobs"] is None
    assert [answer["usage"][f"{x}_tokens"] for x in ("prompt", "completion", "total")] == [
        5,
        16,
        21,
    ]


def test_a_prompt_has_four_forms(client, model):
    words = ["one", "and two"]
    expected = [model.generate(word, max_new_tokens=16).text for word in words]
    ids = list(map(model.encode, words))
    for prompt, count in ((words[0], 1), (ids[0], 1), (words, 2), (ids, 2)):
        assert texts(client.complete(prompt, temperature=0)) == expected[:count]


def test_samples_are_in_order_and_count_their_prompt_once(client, model):
    answer = client.complete(["ab", "cde"], n=3, seed=7, max_tokens=5, ignore_eos=True)
    options = {"temperature": 1, "max_new_tokens": 5, "ignore_eos": True}
    expected = [model.generate(x, seed=7 + n, **options) for x in ("ab", "cde") for n in range(3)]
    assert texts(answer) == [each.text for each in expected]
    assert (answer["usage"]["prompt_tokens"], answer["usage"]["completion_tokens"]) == (5, 30)


@pytest.mark.parametrize(
    "option",
    [
        {"temperature": 3},
        {"top_k": 2},
        {"top_p": 0.1},
        {"min_p": 0.9},
        {"presence_penalty": -2},
        {"frequency_penalty": -2},
        {"repetition_penalty": 0.3},
        {"no_repeat_ngram_size": 1},
        {"logit_bias": {"70": 20}},
        {"regex": "[a-c]{4}"},
        {"choices": ["yes", "no"]},
    ],
    ids=lambda option: next(iter(option)),
)
def test_each_option_reaches_the_library(client, model, option):
    plain = {"temperature": 1, "seed": 1, "ignore_eos": not {"regex", "choices"} & option.keys()}
    [text] = texts(client.complete("Hello", max_tokens=40, **plain | option))
    assert text == model.generate("Hello", max_new_tokens=40, **plain | option).text
    assert text != model.generate("Hello", max_new_tokens=40, **plain).text


@pytest.mark.parametrize("as_schema", [False, True])
def test_the_likeliest_choice_is_taken_whole(client, tiny, as_schema):
    quote, model = '"' * as_schema, tiny.model
    prompt = model.encode("Hello" + quote)
    letters = sorted("abcdefgh", key=lambda x: log_probs(tiny, prompt)[-1, model.encode(x)[0]])
    choices = [letters[-1] + "qzx", letters[-2]]  # the longer has the likelier first token

    def total(choice):
        ids = model.encode(f"Hello{quote}{choice}{quote}")
        return log_probs(tiny, ids)[np.arange(4, len(ids) - 1), ids[5:]].sum()

    wanted = {"type": "json_schema", "json_schema": {"schema": {"enum": choices}}}
    options = {"response_format": wanted} if as_schema else {"choices": choices}
    [choice] = client.complete("Hello", temperature=0, logprobs=0, **options)["choices"]
    assert total(choices[1]) > total(choices[0])
    assert choice["text"] == quote + choices[1] + quote
    assert sum(choice["logprobs"]["token_logprobs"]) == pytest.approx(total(choices[1]), abs=1e-3)


def test_no_stop_string_counts_before_min_tokens(client):
    answer = client.complete(
        "Hello", regex="(ab)+", stop="a", min_tokens=8, ignore_eos=True, logprobs=0
    )
    [choice] = answer["choices"]
    assert (choice["text"], choice["finish_reason"]) == ("abababab", "stop")
    assert choice["logprobs"]["tokens"] == list("abababab")


def test_the_ways_to_end(client):
    def end(prompt="Hello", **options):
        answer = client.complete(prompt, temperature=0, **options)
        return answer["choices"][0]["finish_reason"], answer["usage"]["completion_tokens"]

    assert end(logit_bias={END: 100}) == ("stop", 0)
    assert end(logit_bias={END: 100}, min_tokens=3) == ("stop", 3)
    assert end(logit_bias={END: 100}, ignore_eos=True) == ("length", 16)
    assert end(choices=["one two three"], stop=[" t"]) == ("stop", 5)
    assert end(max_tokens=0) == ("length", 0)
    assert end("x" * 155, ignore_eos=True) == ("length", 5)


def test_nulls_and_defaults_that_clients_send_change_nothing(client):
    sent = {"stop": None, "suffix": None, "logit_bias": {}, "best_of": 1, "n": 1, "user": "me"}
    assert texts(client.complete("a", seed=-5, **sent)) == texts(client.complete("a", seed=-5))


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_echo_scores_the_prompt_as_transformers_does(client, tiny, max_tokens):
    ids = np.random.default_rng(0).integers(0, 94, 160 - max_tokens).tolist()  # ASCII
    options = {"temperature": 0, "echo": True, "logprobs": 2, "max_tokens": max_tokens}
    [choice] = client.complete(ids, **options)["choices"]
    found, expected = choice["logprobs"], log_probs(tiny, ids)
    assert choice["text"].startswith(tiny.model.decode(ids))
    assert {len(column) for column in found.values()} == {160}
    assert found["token_logprobs"][0] is found["top_logprobs"][0] is None
    own = expected[np.arange(len(ids) - 1), ids[1:]]
    np.testing.assert_allclose(found["token_logprobs"][1 : len(ids)], own, atol=1e-4)
    for n, top in enumerate(found["top_logprobs"][1:]):
        np.testing.assert_allclose(sorted(top.values())[-2:], np.sort(expected[n])[-2:], atol=1e-4)
        assert top[found["tokens"][n + 1]] == found["token_logprobs"][n + 1]
    assert found["text_offset"] == list(range(160))


def test_the_end_token_has_an_entry(client):
    options = {"echo": True, "logprobs": 1, "max_tokens": 1, "logit_bias": {END: 100}}
    [choice] = client.complete("ab", **options)["choices"]
    assert (choice["text"], choice["logprobs"]["tokens"]) == ("ab", ["a", "b", reference.END])


def test_parts_of_a_character_are_spelt_out_and_share_its_offset(client):
    [choice] = client.complete("é!", choices=["ñx"], echo=True, logprobs=0)["choices"]
    assert choice["text"] == "é!ñx"
    assert choice["logprobs"]["tokens"][:3] == ["bytes:\\xc3", "bytes:\\xa9", "!"]
    assert choice["logprobs"]["text_offset"] == [0, 0, 1, 2, 2, 3]


def test_a_broken_character_has_an_offset_of_its_own(client, model):
    ids = [model.encode("é")[0], *model.encode("aé")]
    [choice] = client.complete(ids, max_tokens=0, echo=True, logprobs=0)["choices"]
    assert (choice["text"], choice["logprobs"]["text_offset"]) == ("\ufffdaé", [0, 1, 2, 2])


def test_a_stream_joins_to_the_whole_answer(client):
    options = {"n": 2, "seed": 3, "echo": True, "logprobs": 1, "max_tokens": 30}
    whole = client.complete(["a", "bc"], **options)
    usage = {"stream_options": {"include_usage": True}}
    *events, last = client.complete(["a", "bc"], stream=True, **usage, **options)
    assert (last["choices"], last["usage"]) == ([], whole["usage"])
    assert len({event["id"] for event in events}) == 1
    for choice in whole["choices"]:
        parts = [x for event in events for x in event["choices"] if x["index"] == choice["index"]]
        assert "".join(part["text"] for part in parts) == choice["text"]
        *before, reason = (part["finish_reason"] for part in parts)
        assert (any(before), reason) == (False, choice["finish_reason"])
        for key in ("tokens", "text_offset"):
            assert [x for part in parts for x in part["logprobs"][key]] == choice["logprobs"][key]


def test_chat_follows_the_template(client, tiny):
    options = {"max_completion_tokens": 6, "temperature": 0, "logprobs": True, "top_logprobs": 3}
    answer = client.ok(CHAT, messages=MESSAGES, **options)
    [choice], done = answer["choices"], tiny.model.generate(RENDERED, max_new_tokens=6)
    assert answer["object"] == "chat.completion"
    assert choice["message"] == {"role": "assistant", "content": done.text}
    expected = log_probs(tiny, done.prompt_ids + done.token_ids)[-7:-1]
    for entry, token, row in zip(
        choice["logprobs"]["content"], done.token_ids, expected, strict=True
    ):
        assert bytes(entry["bytes"]) == tiny.model.tokenizer.token_bytes(token)
        assert entry["logprob"] == pytest.approx(row[token], abs=1e-4)
        top = [each["logprob"] for each in entry["top_logprobs"]]
        np.testing.assert_allclose(top, np.sort(row)[:-4:-1], atol=1e-4)


def test_a_chat_stream_takes_parts_and_names_its_role_first(client, model):
    parts = [{"type": "text", "text": "H"}, {"type": "text", "text": "i"}]
    messages = [{"role": "developer", "content": "Be brief"}, {"role": "user", "content": parts}]
    events = client.ok(CHAT, messages=messages, temperature=0, max_tokens=20, stream=True)
    deltas = [event["choices"][0]["delta"] for event in events]
    assert {event["object"] for event in events} == {"chat.completion.chunk"}
    assert [delta.get("role") for delta in deltas] == ["assistant"] + [None] * (len(deltas) - 1)
    assert "".join(x["content"] for x in deltas) == model.generate(RENDERED, max_new_tokens=20).text


def test_a_reply_has_no_entry_for_the_end_token_and_one_for_each_other(client):
    def entries(**options):
        [choice] = client.ok(CHAT, messages=MESSAGES, logprobs=True, **options)["choices"]
        return [entry["token"] for entry in choice["logprobs"]["content"]]

    assert entries(logit_bias={END: 100}) == []
    assert entries(choices=["yes"]) == ["y", "e", "s"]


def test_a_second_turn_does_not_read_the_history_again(client):
    history = [{"role": "user", "content": "A long first message, " * 4}]
    first = client.ok(CHAT, messages=history, max_tokens=4, regex="[a-z]+")
    history += [first["choices"][0]["message"], {"role": "user", "content": "And?"}]
    second = client.ok(CHAT, messages=history, max_tokens=4)
    cached = [each["usage"]["prompt_tokens_details"]["cached_tokens"] for each in (first, second)]
    assert cached[0] == 0 and cached[1] >= 64


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("stop", "text"), [("é!", "abé "), ("a", ""), ("!?", "abé é!")])
def test_log_probabilities_are_those_of_the_text_before_a_stop(client, stream, stop, text):
    def parts(path, **body):
        answer = client.ok(path, regex="abé é!", stop=stop, stream=stream, **body)
        return [each["choices"][0]["logprobs"] for each in (answer if stream else [answer])]

    chat = parts(CHAT, messages=MESSAGES, logprobs=True)
    assert b"".join(bytes(x["bytes"]) for part in chat for x in part["content"]) == text.encode()
    plain = parts("/v1/completions", prompt="x", logprobs=0)
    assert sum(len(part["tokens"]) for part in plain) == len(text.encode())


def test_a_chat_stops_at_the_context_whatever_its_max_tokens(client):
    options = {"ignore_eos": True, "logprobs": True, "top_logprobs": 20}
    answer = client.ok(CHAT, messages=MESSAGES, max_tokens=128_000, **options)
    assert answer["choices"][0]["finish_reason"] == "length"
    assert answer["usage"]["total_tokens"] == 160


def test_options_that_ask_for_nothing_missing_change_nothing(client, subtests):
    def replies(messages=MESSAGES, **options):
        return client.ok(CHAT, messages=messages, n=2, seed=0, max_tokens=5, **options)["choices"]

    sent_back = {"name": "Ines", "parsed": {}, "refusal": None, "annotations": [], "tool_calls": []}
    plain = replies()
    for options in [
        {"messages": [message | sent_back for message in MESSAGES]},
        {"tools": [], "tool_choice": "auto", "parallel_tool_calls": False},
        {"tools": [{"type": "function", "function": {"name": "f"}}], "tool_choice": "none"},
        {"store": True, "metadata": {"a": "b"}, "service_tier": "auto", "safety_identifier": "x"},
        {"modalities": ["text"], "stream_options": {"include_obfuscation": False}},
        {"top_k": -1, "stop": "", "best_of": 2, "add_generation_prompt": True},
        {"stop": [""], "prompt_cache_key": "a", "prompt_cache_retention": "24h"},
    ]:
        with subtests.test(str(options)):
            assert replies(**options) == plain
    assert replies(top_p=0) == replies(temperature=0) != plain


def test_a_message_stays_text_and_the_last_can_be_continued(client, model):
    messages = [{"role": "user", "content": reference.END}, {"role": "assistant", "content": "It"}]
    options = {"continue_final_message": True, "add_generation_prompt": False, "temperature": 0}
    answer = client.ok(CHAT, messages=messages, max_tokens=8, **options)
    ids = [n for letter in f"<user>{reference.END}\n<assistant>It" for n in model.encode(letter)]
    assert answer["usage"]["prompt_tokens"] == len(ids)
    assert answer["choices"][0]["message"]["content"] == model.generate(ids, max_new_tokens=8).text


@pytest.mark.parametrize(
    "options", [{"chat_template_kwargs": {"enable_thinking": False}}, {"reasoning_effort": "none"}]
)
def test_thinking_can_be_turned_off(client, options):
    plain, told = (client.ok(CHAT, messages=MESSAGES, max_tokens=1, **x) for x in ({}, options))
    assert told["usage"]["prompt_tokens"] - plain["usage"]["prompt_tokens"] == len("Done.")


def test_a_model_without_a_template_says_so(tiny):
    with serving(tiny.model) as client:
        assert "template" in client.send(CHAT, {"messages": MESSAGES}).error(400)["message"]


def test_response_format_holds_the_reply_to_json(client):
    def reply(wanted, **options):
        answer = client.ok(CHAT, messages=MESSAGES, response_format=wanted, seed=0, **options)
        return answer["choices"][0]["message"]["content"], answer["choices"][0]["finish_reason"]

    fields = {"properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    schema = {"type": "object", **fields, "additionalProperties": False}
    wanted = {"type": "json_schema", "json_schema": {"name": "x", "strict": True, "schema": schema}}
    text, reason = reply(wanted)
    assert (json.loads(text), reason) in [({"ok": True}, "stop"), ({"ok": False}, "stop")]
    assert reply(wanted, max_tokens=3)[1] == "length"
    assert re.match(r"\s*\{", reply({"type": "json_object"}, max_tokens=8)[0])


def test_steering_and_edits_are_the_librarys(client, model):
    vector = model.steering_vector("good", "bad", 1)
    plain = model.generate("Hello", max_new_tokens=16).text
    name = "blocks.0.attn.hook_z"
    for sent, edit in [
        (
            {"steer": {"toward": "good", "away": "bad", "strength": 4}},
            gptkit.AddVector(1, 4 * vector),
        ),
        (
            {"edits": [{"name": name, "value": 0, "heads": [1, 2]}]},
            gptkit.Patch(name, 0, None, [1, 2]),
        ),
    ]:
        [text] = texts(client.complete("Hello", temperature=0, **sent))
        assert plain != text == model.generate("Hello", max_new_tokens=16, edits=[edit]).text
