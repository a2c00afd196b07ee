"""`model.chat` and `gptkit chat`, against transformers' rendering of the same template."""

import json
import os
import pty
import shutil
import subprocess
import sys

import pytest
import transformers
from click.testing import CliRunner

import gptkit
from gptkit import GptkitError
from gptkit.cli.main import main

TEMPLATE = """{{ bos_token }}
{% for message in messages %}
    {% if message.role == "tool" %}{{ raise_exception("No tools, please.") }}{% endif %}
    {% if not message.content %}{% continue %}{% endif %}
    {% generation %}{{ message.role[0] }}:{{ message.content | trim }}{% endgeneration %}
    {% if message.extra %}{{ message.extra | tojson(indent=1) }}{% endif %};
{% endfor %}
{% if tools is not none %}?{% endif %}
{% if add_generation_prompt %}a:{% endif %}
"""
MESSAGES = [
    {"role": "system", "content": "<b>{{ 7 * 7 }}</b>"},
    {"role": "assistant", "content": ""},
    {"role": "user", "content": " Hi 猫\n", "extra": {"é": "<'>"}},
]
REPLY = {"regex": "[a-z]{8}"}


@pytest.fixture(scope="module")
def with_template(tiny, tmp_path_factory):
    def make(template):
        folder = shutil.copytree(tiny.checkpoint, tmp_path_factory.mktemp("chat") / "checkpoint")
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        tokenizer.chat_template = template
        tokenizer.save_pretrained(folder)
        return gptkit.load(folder, provider="cpu", threads=1), tokenizer

    return make


@pytest.fixture(scope="module")
def chatty(with_template):
    return with_template(TEMPLATE)


def chat(model, *arguments, input=None):
    flags = ["chat", "-m", model.bundle.folder, "--provider", "cpu", "--regex", REPLY["regex"]]
    return CliRunner().invoke(main, [*map(str, flags), *arguments], input, catch_exceptions=False)


def test_the_prompt_is_that_of_transformers(chatty):
    model, tokenizer = chatty
    expected = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    done = model.chat(MESSAGES, max_new_tokens=5)
    assert done.prompt_ids == expected
    assert done.token_ids == model.generate(expected, max_new_tokens=5).token_ids


def test_a_model_with_no_template_says_so(cli, tiny):
    with pytest.raises(GptkitError, match="no chat template"):
        tiny.model.chat(MESSAGES)
    result = cli("chat", "-m", tiny.bundle)
    assert result.exit_code == 1 and "no chat template" in result.stderr


@pytest.mark.parametrize(
    ("messages", "said"),
    [
        ("Hi", "list of messages"),
        ([], "list of messages"),
        (MESSAGES[0], "list of messages"),
        ([*MESSAGES, {"role": "user", "text": "Hi"}], r"messages\[3\]"),
        ([{"role": "tool", "content": "4"}], "refuses these messages: No tools, please"),
    ],
)
def test_bad_messages_are_refused(chatty, messages, said):
    with pytest.raises(GptkitError, match=said):
        chatty[0].chat(messages)


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{% include 'config.json' %}", "failed"),
        ("{% if %}", "failed"),
        (
            "{% for a in range(99999) %}{% for b in range(99999) %}ab{% endfor %}{% endfor %}",
            "over",
        ),
    ],
)
def test_a_template_stays_in_its_sandbox(chatty, monkeypatch, template, said):
    monkeypatch.setitem(vars(chatty[0].bundle), "chat_template", template)
    messages = list(MESSAGES)
    with pytest.raises(GptkitError, match=said):
        chatty[0].chat(messages)
    assert messages == MESSAGES


@pytest.mark.parametrize(
    ("template", "said"),
    [
        (
            "{% set n = range(99999) %}{% for a in n %}{% for b in n %}{% endfor %}{% endfor %}",
            "ran for over",
        ),
        (
            "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}"
            "{{ f(60) }}",
            "ran for over",
        ),
        (
            "{% set n = namespace(s='ab') %}{% for a in range(60) %}{% set n.s = n.s ~ n.s %}"
            "{% endfor %}",
            "dialogue has over|ran for over",
        ),
        ("{{ 'ab' * 10 ** 11 }}", "dialogue has over"),
        ("{{ 9 ** (9 ** 11) }}", "too large"),
    ],
)
def test_a_template_that_would_not_end_is_stopped(chatty, monkeypatch, template, said):
    monkeypatch.setitem(vars(chatty[0].bundle), "chat_template", template)
    monkeypatch.setattr("gptkit.runtime.sandbox.MAX_SECONDS", 0.05)
    with pytest.raises(GptkitError, match=said):
        chatty[0].chat(MESSAGES)


def test_a_typed_special_token_stays_text(chatty):
    model, typed = chatty[0], "a<|endoftext|>"
    [line] = chat(model, "--json", typed).stdout.splitlines()
    assert json.loads(line)["prompt_ids"].count(256) == 1  # the template's own
    assert typed in model.decode(json.loads(line)["prompt_ids"])


def test_a_last_message_that_the_template_drops_cannot_be_continued(chatty, monkeypatch):
    monkeypatch.setitem(vars(chatty[0].bundle), "chat_template", "{{ messages[0].content }}")
    with pytest.raises(GptkitError, match="cannot be continued"):
        chatty[0].chat(MESSAGES, continue_final_message=True)


def test_each_line_is_a_turn_that_sees_those_before(chatty):
    model, messages = chatty[0], [{"role": "system", "content": "Be brief"}]
    for line in ("One", "Two"):
        messages.append({"role": "user", "content": line})
        messages.append({"role": "assistant", "content": model.chat(messages, **REPLY).text})
    result = chat(model, "--system", "Be brief", input="\ufeffOne\r\n\r\nTwo")
    assert result.stdout.splitlines() == [each["content"] for each in messages[2::2]]
    assert chat(model, "--system", "Be brief", "One").stdout == messages[2]["content"] + "\n"


def test_a_long_dialogue_loses_its_oldest_turns_but_not_its_instructions(chatty):
    lines = "".join(f"Turn {n}\n" for n in range(12))
    result = chat(chatty[0], "--system", "Be brief", "--json", input=lines)
    records = [json.loads(line) for line in result.stdout.splitlines()]
    assert [record["finish_reason"] for record in records] == ["eos"] * 12
    assert all(text in records[-1]["prompt"] for text in ("Be brief", "Turn 10", "Turn 11"))
    assert "Turn 0" not in records[-1]["prompt"]
    assert "oldest turns are left out" in result.stderr


def test_at_a_terminal_a_bad_turn_does_not_end_the_dialogue(chatty):
    ours, theirs = pty.openpty()
    flags = ["-m", chatty[0].bundle.folder, "--provider", "cpu", "--regex", REPLY["regex"]]
    command = [sys.executable, "-m", "gptkit", "chat", *flags]
    with subprocess.Popen(
        command, stdin=theirs, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        os.write(ours, b"x" * 200 + b"\nHi\n\x04")
        printed, notes = process.communicate()
    os.close(ours)
    os.close(theirs)
    assert process.returncode == 0
    assert printed == chatty[0].chat([{"role": "user", "content": "Hi"}], **REPLY).text + "\n"
    assert "Warning: The prompt has" in notes


@pytest.mark.slow
def test_a_real_model_replies_as_in_transformers():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model, tokenizer = gptkit.load(name), transformers.AutoTokenizer.from_pretrained(name)
    reference = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    messages = []
    for line in ("What is the capital of France?", "And of Italy?"):
        messages.append({"role": "user", "content": line})
        done = model.chat(messages, max_new_tokens=20)
        given = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        [expected] = reference.generate(**given, max_new_tokens=20).tolist()
        ended = [tokenizer.eos_token_id] * (done.finish_reason == "eos")
        assert done.prompt_ids + done.token_ids + ended == expected
        messages.append({"role": "assistant", "content": done.text})


@pytest.mark.parametrize("thinking", [None, True, False])
def test_the_template_is_told_whether_to_think(with_template, cli, thinking):
    template = TEMPLATE + "{{ enable_thinking if enable_thinking is defined else 'unsaid' }}"
    model, tokenizer = with_template(template)
    options = {} if thinking is None else {"enable_thinking": thinking}
    messages = [{"role": "user", "content": "Hi"}]
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True, **options)
    assert model.chat(messages, max_new_tokens=1, **options).prompt_ids == expected["input_ids"]
    flags = {None: [], True: ["--thinking"], False: ["--no-thinking"]}[thinking]
    done = cli("chat", "Hi", "-m", model.bundle.folder, "-n", 1, "--json", *flags)
    assert json.loads(done.stdout)["prompt_ids"] == expected["input_ids"]
