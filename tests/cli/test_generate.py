"""`gptkit generate` and `gptkit score`, as a user runs them."""

import json
import os
import pty
import signal
import subprocess
import sys

import numpy as np
import pytest

from gptkit.cli.output import printable

GPTKIT = [sys.executable, "-m", "gptkit"]


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def test_the_reference_sentence(cli, gpt2_bundle):
    result = cli("generate", "The T in GPT stands for", "-n", 6, "-m", gpt2_bundle)
    assert result.stdout == 'The T in GPT stands for "Truly Great Power".\n'
    assert "Provider: " in result.stderr


def test_json_holds_what_the_api_gives(cli, tiny):
    flags = ("--temperature", 2, "--top-k", 9, "--top-p", 0.9, "--min-p", 0.01, "--seed", 3)
    result = cli("generate", "Rain", "-m", tiny.bundle, *flags, "--provider", "cpu", "--json")
    done = tiny.model.generate("Rain", temperature=2, top_k=9, top_p=0.9, min_p=0.01, seed=3)
    keys = ("prompt", "text", "prompt_ids", "token_ids", "finish_reason")
    assert records(result.stdout) == [
        {key: getattr(done, key) for key in keys} | {"provider": "cpu"}
    ]


def test_notes_on_a_final_space_and_on_the_context(cli, gpt2_bundle, tiny):
    result = cli("generate", "Rain ", "-n", 1, "-m", gpt2_bundle, "--json")
    assert "ends in a space" in result.stderr
    assert records(result.stdout)[0]["prompt_ids"] == [31443, 220]
    assert "context limit of 160" in cli("generate", "x" * 158, "-m", tiny.bundle).stderr


def test_hidden_states_are_saved(cli, tiny, tmp_path):
    cli("generate", "Rain", "-n", 5, "-m", tiny.bundle, "--hidden-states", tmp_path / "é s.npz")
    saved = np.load(tmp_path / "é s.npz")
    expected = tiny.model.forward(saved["token_ids"]).hidden_states
    assert (saved["prompt_length"], expected.shape[1]) == (4, 9)
    np.testing.assert_allclose(saved["hidden_states"], expected, atol=1e-3)


def test_a_failure_keeps_the_old_states_file(cli, tiny, tmp_path):
    (tmp_path / "s.npz").write_text("old")
    cli("generate", "x" * 200, "-m", tiny.bundle, "--hidden-states", tmp_path / "s.npz")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    (tmp_path / "p.txt").write_text("x" * 200)
    files = ("--prompts", tmp_path / "p.txt", "--hidden-states", tmp_path / "s.npz")
    assert "1 of the prompts failed" in cli("generate", *files, "-m", tiny.bundle).stderr
    assert (tmp_path / "s.npz").read_text() == "old"


@pytest.mark.parametrize("saved", ["one\ncafé\n", "\ufeffone\r\n\r\n  \r\ncafé"])
def test_a_file_of_prompts_however_it_was_saved(cli, tiny, tmp_path, saved):
    (tmp_path / "my prompts.txt").write_bytes(saved.encode())
    result = cli("generate", "--prompts", tmp_path / "my prompts.txt", "-m", tiny.bundle, "--json")
    expected = [(done.prompt, done.text) for done in tiny.model.generate_batch(["one", "café"])]
    assert [(row["prompt"], row["text"]) for row in records(result.stdout)] == expected


def test_a_bad_line_is_named_and_the_others_are_kept(cli, tiny, tmp_path):
    lines = [f"prompt {n}" for n in range(300)]
    lines[140] = "x" * 200
    lines[200] = "café"
    (tmp_path / "p.txt").write_text("\n".join(lines), encoding="latin-1")
    files = ("--prompts", tmp_path / "p.txt", "--hidden-states", tmp_path / "s.npz")
    result = cli("generate", *files, "-n", 1, "-m", tiny.bundle, "--json")
    assert result.exit_code == 1
    assert "Line 141: The prompt has 200 tokens" in result.stderr
    assert "Line 201: The text is not valid UTF-8" in result.stderr
    assert [row["prompt"] for row in records(result.stdout)] == [
        line for line in lines if "prompt" in line
    ]
    assert np.load(tmp_path / "s.npz")["prompt_length_300"] == len(lines[299])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["generate", "a", "--temperature", "nan"], "temperature must be"),
        (["generate", "a", "--threads", "0"], "threads must be"),
        (["generate", "a", "--prompts", "p.txt"], "not both"),
        (["generate", "a", "--steer-layer", "1"], "need --steer"),
        (["generate", "a", "--steer", "b", "c", "--steer-layer", "9"], "layer must be"),
        (["generate", "a", "--hidden-states", "no/s.npz"], "Cannot write"),
        (["generate", "a", "--hidden-states", "empty.txt"], "must end in .npz"),
        (["generate", "--prompts", "missing.txt"], "Cannot read missing.txt"),
        (["generate", "--prompts", "empty.txt"], "no prompts"),
        (["generate", "--prompts", "utf16.txt"], "UTF-8"),
        (["score", "utf16.txt"], "UTF-8"),
        (["score", "empty.txt"], "at least two tokens"),
    ],
)
def test_bad_input_gets_one_message(cli, tiny, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.txt").touch()
    (tmp_path / "utf16.txt").write_text("café", encoding="utf-16-le")
    result = cli(*arguments, "-m", tiny.bundle)
    assert result.exit_code != 0
    assert message in result.stderr
    assert not result.stdout


def test_score_streams_a_file_to_the_same_result(cli, tiny, tmp_path):
    text = "\n".join(["Some words, and more."] * 30)
    (tmp_path / "t.txt").write_bytes(f"\ufeff{text}\n".replace("\n", "\r\n").encode())
    (found,) = records(cli("score", tmp_path / "t.txt", "-m", tiny.bundle, "--json").stdout)
    assert found["n_tokens"] == len(text) - 1
    assert found["perplexity"] == pytest.approx(tiny.model.score(text).perplexity)


def test_standard_input_and_a_pipe_stay_exact_in_any_locale(tiny):
    prompt = "日本 \x1b[2J\nnext"
    result = subprocess.run(
        [*GPTKIT, "generate", "-m", tiny.bundle, "-n", "5"],
        input=f"{prompt}\n".encode(),
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        check=True,
    )
    expected = tiny.model.generate(prompt, max_new_tokens=5).text
    assert result.stdout.decode() == f"{prompt}{expected}\n"


def test_text_cannot_drive_a_terminal_that_is_not_utf8(tiny):
    terminal, line = pty.openpty()
    command = [*GPTKIT, "generate", "é日\x1b[2J", "-m", tiny.bundle, "-n", "0"]
    subprocess.run(
        command, stdout=line, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, check=True
    )
    assert os.read(terminal, 1000) == b"\xe9\\u65e5\\x1b[2J\r\n"
    assert printable("a\tb\n\r\x9b\x07") == "a\tb\n\\x0d\\x9b\\x07"


@pytest.mark.parametrize(("how", "code"), [("pipe", 141), ("interrupt", 130)])
def test_a_closed_pipe_and_ctrl_c_end_quietly(tiny, tmp_path, how, code):
    (tmp_path / "p.txt").write_text("Rain\n" * 100_000)
    command = [*GPTKIT, "generate", "--prompts", tmp_path / "p.txt", "-m", tiny.bundle]
    with subprocess.Popen(
        [*command, "--provider", "cpu"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        if how == "pipe":
            process.stdout.close()
        else:
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        assert (process.stderr.read(), process.wait()) == (b"", code)


@pytest.mark.parametrize(
    ("arguments", "banned"),
    [
        (["--help"], {"onnx", "onnxruntime", "scipy", "matplotlib", "numpy"}),
        (["generate", "a", "-m"], {"onnx", "scipy", "matplotlib", "torch", "huggingface_hub"}),
    ],
)
def test_commands_import_only_what_they_need(tiny, arguments, banned):
    command = [sys.executable, "-X", "importtime", "-m", "gptkit", *arguments, tiny.bundle]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "click" in imported
    assert not banned & imported
