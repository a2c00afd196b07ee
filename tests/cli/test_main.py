"""What holds for every command."""

import os
import subprocess
import sys
from types import SimpleNamespace

import click
import pytest

from gptkit.cli.main import main
from gptkit.runtime.backends.ort.sessions import Sessions

GPTKIT = [sys.executable, "-m", "gptkit"]
posix = pytest.mark.skipif(sys.platform != "linux", reason="uses sh, /dev/full or /proc")


def commands(group=main):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        if name != "cache":
            yield command
            yield from commands(command) if isinstance(command, click.Group) else ()


def test_every_command_that_computes_takes_threads():
    lacking = [each.name for each in commands() if "threads" not in [p.name for p in each.params]]
    assert not lacking


def test_no_command_loads_blas_before_its_threads_are_known():
    code = """
import sys
from gptkit.cli.main import main
for name in main.list_commands(None):
    main.get_command(None, name)
    assert "numpy" not in sys.modules, name
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "arguments",
    [
        ["export", "CHECKPOINT", "--precision", "fp16", "--threads", 3],
        ["analyze", "lens", "a", "-m", "CHECKPOINT", "--threads", 3],
        ["analyze", "--threads", 3, "surprise", "ab", "-m", "CHECKPOINT"],
    ],
)
def test_the_threads_reach_every_model_of_a_command(cli, tiny, tmp_path, monkeypatch, arguments):
    seen, real, before = set(), Sessions.stages, dict(os.environ)
    monkeypatch.setattr(Sessions, "stages", lambda *a: seen.add(a[0].threads) or real(*a))
    monkeypatch.chdir(tmp_path)
    assert not cli(*(tiny.checkpoint if a == "CHECKPOINT" else a for a in arguments)).exit_code
    assert (seen, dict(os.environ)) == ({3}, before)


@pytest.mark.parametrize(
    "line",
    [
        "generate a -m one -m two",
        "score -mone --model=two",
        "generate a -n 1 --top-k 3 -n 2",
        "export --precision int8 --precision fp32",
        "analyze lens a -m one -m two",
        "analyze -m one lens a -m two",
    ],
)
def test_an_option_with_two_values_is_refused(cli, line):
    done = cli(*line.split())
    assert done.exit_code == 2 and "takes one value" in done.stderr


def test_an_option_may_repeat_its_value_and_a_prompt_may_look_like_one(cli, tiny):
    done = cli(
        "generate", "-m", tiny.bundle, "-n0", "-m", tiny.bundle, "--stop", "-n1", "--", "-n2"
    )
    assert (done.exit_code, done.stdout) == (0, "-n2\n")


def test_a_wrong_number_of_threads_is_refused(cli):
    assert "threads must be" in cli("export", "--threads", 0).stderr


@posix
def test_with_one_thread_no_library_starts_another(tiny):
    code = """
import os, sys
from gptkit.cli.main import main
main(["generate", "a", "-m", sys.argv[1], "--threads", "1"], standalone_mode=False)
print(len(os.listdir("/proc/self/task")))
"""
    many = os.environ | {"OPENBLAS_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
    printed = subprocess.check_output([sys.executable, "-c", code, tiny.bundle], env=many)
    assert printed.splitlines()[-1] == b"1"


def test_windows_leaves_a_prompt_as_it_was_typed(tiny, monkeypatch, capsys):
    monkeypatch.setattr(click.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(sys, "argv", ["", "generate", "~ $PATH", "-n0", "-m", str(tiny.bundle)])
    main(standalone_mode=False)
    assert capsys.readouterr().out == "~ $PATH\n"


@posix
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cache list >&-", "Standard output is closed"),
        ("cache list >/dev/full", "Cannot write to standard output: No space"),
        ("cache list --json --help >/dev/full", "No space"),
        ("--version >/dev/full", "No space"),
        ("score - <&-", "no standard input"),
    ],
)
def test_a_closed_or_full_stream_gets_one_message(line, message):
    command = ["sh", "-c", f'PYTHONUNBUFFERED= "$@" {line}', "", *GPTKIT]
    done = subprocess.run(command, capture_output=True, text=True)
    [said] = done.stderr.splitlines()
    assert done.returncode == 1 and message in said


@posix
def test_a_closed_standard_error_costs_only_the_notes(tiny):
    command = ["sh", "-c", '"$@" 2>&-', "", *GPTKIT, "score", "-m", tiny.bundle]
    assert subprocess.check_output(command, input=b"Some words").startswith(b"Perplexity")
