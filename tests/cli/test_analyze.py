"""`gptkit analyze`, as a user types it."""

import html
import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from gptkit.analysis import pca

TEXT = "The quality of mercy is not strained. It droppeth as the gentle rain from heaven. " * 14


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my corpus.txt").write_text(TEXT)


def test_the_report_stands_alone_and_its_commands_reproduce_it(cli, tiny, tmp_path):
    done = cli("analyze", "-m", tiny.bundle, "--corpus", "my corpus.txt")
    assert done.exit_code == 0
    assert done.stdout.rstrip().endswith("report.html")
    folder = tmp_path / "gptkit-analysis"
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert page.count('src="data:image/png') == 5
    assert page.count("</table>") == 5
    assert not re.search(r'(src|href)="(?!data:)|url\(|@import', page)

    commands = re.findall("<pre>(.*?)</pre>", page)
    for name, command in zip(["tokens", "pca", "pca-by-layer", "frequency"], commands, strict=True):
        again = cli(*shlex.split(html.unescape(command))[1:], "-o", "again", "--json")
        assert json.loads(again.stdout) == json.loads((folder / f"{name}.json").read_bytes())
        assert {path.suffix for path in folder.glob(f"{name}.*")} >= {".png", ".svg", ".csv"}


def test_a_word_file_gives_the_same_as_arguments_and_notes_stay_off_stdout(cli, tiny, tmp_path):
    (tmp_path / "w.csv").write_bytes(b'\xef\xbb\xbfWord;Group\r\n"seal";a\r\nOhio;b\r\nox;a')
    typed = cli("analyze", "pca", "seal", "Ohio", "ox", "-m", tiny.bundle, "--json")
    read = cli("analyze", "-m", tiny.bundle, "-o", "out", "pca", "--words", "w.csv", "--json")
    assert json.loads(read.stdout)["groups"] == ["a", "b", "a"]
    for key in ("words", "loadings", "explained_variance_ratio"):
        assert json.loads(read.stdout)[key] == json.loads(typed.stdout)[key]
    assert "Token-count trap" in read.stderr
    assert (tmp_path / "out" / "pca.png").exists()


def test_as_many_neighbours_are_listed_as_were_asked_for(cli, tiny):
    done = cli("analyze", "neighbors", "a", "--top", 100, "-m", tiny.bundle)
    assert done.stdout.splitlines()[-1].startswith("100 ")


def test_tables_hold_no_control_characters(cli, tiny):
    for arguments in (["tokens", "\x1b[2J"], ["pca", "\x1b[2J", "[red]"], ["neighbors", "\x1b[2J"]):
        done = cli("analyze", *arguments, "-m", tiny.bundle)
        assert done.exit_code == 0
        assert "\x1b" not in done.stdout + done.stderr
        assert "\\x1b" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pca", "seal"], "at least 2 words"),
        (["pca", "--layer", "top"], "unless it is static"),
        (["pca", "--layer", "1", "--by-layer"], "Leave out --layer"),
        (["pca", "--words", "missing.txt"], "Cannot read missing.txt"),
        (["frequency", "--windows", "0"], "windows must be"),
        (["frequency", "-o", "my corpus.txt"], "is a file"),
        (["-o", "my corpus.txt/out"], "Choose another output folder"),
        (["frequency", "-o", "my corpus.txt/out"], "Choose another output folder"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_no_files(cli, tiny, tmp_path, arguments, message):
    done = cli("analyze", *arguments, "-m", tiny.bundle)
    assert done.exit_code != 0
    assert message in done.stderr
    assert "estimated from" not in done.stderr  # it came before the long work
    assert done.stdout == ""
    assert [path.name for path in tmp_path.iterdir()] == ["my corpus.txt"]


@pytest.mark.skipif(os.name == "nt", reason="the command is for a POSIX shell")
def test_the_command_for_a_dict_of_words_runs_in_a_shell_without_torch(tiny, tmp_path):
    result = pca({" Paris": "a", "Paris": "a", 'it\'s, "$x"': "b", "-1": "b"}, tiny.model)
    program = "import sys; sys.modules['torch'] = None; from gptkit.cli.main import main; main()"
    gptkit = f'gptkit() {{ {shlex.join([sys.executable, "-c", program])} "$@"; }}; '
    subprocess.run(gptkit + result.origin.command, shell=True, check=True)
    numbers = json.loads((tmp_path / "gptkit-analysis" / "pca.json").read_bytes())
    for key in ("words", "groups", "token_ids"):
        assert numbers[key] == result.to_dict()[key]
