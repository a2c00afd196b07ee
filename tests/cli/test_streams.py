"""Commands among pipes, redirections and files that are both read and written."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from gptkit.runtime.decoding.scheduler import Scheduler

GPTKIT = [sys.executable, "-m", "gptkit"]


def test_each_prompt_is_answered_as_its_line_arrives(tiny):
    command = [*GPTKIT, "generate", "--prompts", "-", "--json", "-n", "3", "-m", tiny.bundle]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, bufsize=0, **pipes) as child:
        for sent, prompt in (
            (b"a\n", "a"),
            (b"\nbad\0\ntwo\r\ncaf\xc3", "two"),
            (b"\xa9\n", "café"),
        ):
            child.stdin.write(sent)
            if b"\0" in sent:
                assert json.loads(child.stdout.readline()).keys() == {"line", "error"}
            answer = json.loads(child.stdout.readline())
            assert answer["text"] == tiny.model.generate(prompt, max_new_tokens=3).text
        child.stdin.write(b"far too long " * 99 + b"\n")
        refusal = json.loads(child.stdout.readline())
    assert (answer["line"], refusal["line"], child.returncode) == (5, 6, 1)
    assert "context" in refusal["error"]


def test_a_file_is_batched_and_a_nul_costs_only_its_line(cli, tiny, tmp_path, monkeypatch):
    step, waiting = Scheduler.step, []
    monkeypatch.setattr(Scheduler, "step", lambda self: waiting.append(self.waiting) or step(self))
    (tmp_path / "p.txt").write_bytes(b"\0one\ntwo\nthr\0ee\nfour\nfive\n")
    result = cli("generate", "--prompts", tmp_path / "p.txt", "-m", tiny.bundle, "--json")
    assert [json.loads(row)["line"] for row in result.stdout.splitlines()] == [2, 4, 5]
    assert "Line 3: It holds a NUL" in result.stderr
    assert (result.exit_code, waiting[0]) == (1, 3)


@pytest.mark.parametrize(
    ("arguments", "output", "source"),
    [
        (["score", "mine", "--html", "out.html"], "out.html", "mine"),
        (["score", "mine", "--html", "out.html"], "out.html", "model/config.json"),
        (["generate", "--prompts", "mine", "--hidden-states", "s.npz"], "s.npz", "mine"),
        (["generate", "a", "--hidden-states", "s.npz"], "s.npz", "model/onnx/model.onnx_data"),
        (["analyze", "pca", "--words", "mine", "-o", "."], "pca.svg", "mine"),
        (["analyze", "tokens", "a", "-o", "."], "tokens.json", "model/gptkit.json"),
    ],
)
def test_no_command_writes_over_what_it_reads(
    cli, tiny, tmp_path, monkeypatch, arguments, output, source
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny.bundle, "model")
    (tmp_path / "mine").write_text("one\ntwo\nthree\n")
    os.link(source, output)
    before = (tmp_path / source).read_bytes()
    result = cli(*arguments, "-m", "model")
    assert result.exit_code and "also an input" in result.stderr
    assert (tmp_path / output).read_bytes() == before


def test_nor_over_the_checkpoint_that_it_exported(cli, tiny, tmp_path):
    config = shutil.copytree(tiny.checkpoint, tmp_path / "checkpoint") / "config.json"
    (tmp_path / "mine").write_text("one two")
    result = cli("score", tmp_path / "mine", "--html", config, "-m", config.parent)
    assert result.exit_code and "also an input" in result.stderr


def test_answers_are_not_appended_to_their_own_prompts(tmp_path):
    (tmp_path / "p.txt").write_text("one\n")
    with (tmp_path / "p.txt").open("a") as file:
        command = [*GPTKIT, "generate", "--prompts", file.name, "-m", tmp_path]
        done = subprocess.run(command, stdout=file, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and "also the output" in done.stderr
