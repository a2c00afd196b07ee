"""`analyze lens`, `attention`, `patch` and `surprise`, and `score --html`."""

import csv
import json
import shlex
import subprocess
import sys

import pytest

TEXT = "-$x_1$ <b>=猫😀"
VIEWS = {
    "lens": (["--token", "=", "--", TEXT], "top_tokens"),
    "attention": (["--layer", 0, "--", TEXT], "induction_scores"),
    "patch": (["--answer", "-", "--foil", " ", "--", TEXT, TEXT.replace("b", "i")], "recovered"),
    "surprise": (["--", TEXT], "log_probs"),
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_writes_its_files_and_the_command_that_repeats_it(cli, tiny, tmp_path, view):
    arguments, key = VIEWS[view]
    result = cli("analyze", view, "-m", tiny.bundle, "-o", tmp_path, "--json", *arguments)
    assert result.exit_code == 0, result.stderr
    numbers = json.loads(result.stdout)
    assert numbers[key]
    stem = tmp_path / view
    assert json.loads(stem.with_suffix(".json").read_text()) == numbers
    assert stem.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    with stem.with_suffix(".csv").open(encoding="utf-8-sig") as file:
        assert not any(cell == "=" for row in csv.reader(file) for cell in row)

    _, group, *rest = shlex.split(numbers["origin"]["command"])
    again = cli(group, "-o", tmp_path / "again", *rest)
    assert json.loads((tmp_path / "again" / f"{view}.json").read_text()) == numbers
    assert len(again.stdout.splitlines()) > 10


def test_score_gives_the_same_number_with_a_page(cli, tiny, tmp_path):
    text, page = tmp_path / "essay.txt", tmp_path / "new" / "essay.html"
    text.write_bytes(b"\xef\xbb\xbf" + b"One line.\r\nAnother.\r\n" * 20)
    score = ("score", text, "-m", tiny.bundle, "--stride", 50, "--json")
    plain, with_page = (json.loads(cli(*score, *more).stdout) for more in ((), ("--html", page)))
    assert with_page == pytest.approx(plain)
    assert f"--stride 50 --html {page} -- {text}" in page.read_text(encoding="utf-8")


def test_the_page_never_replaces_the_text(cli, tiny, tmp_path):
    text = tmp_path / "essay.txt"
    text.write_text("My only copy.")
    result = cli("score", text, "-m", tiny.bundle, "--html", tmp_path / "." / "essay.txt")
    assert result.exit_code and "write over" in result.stderr
    assert text.read_text() == "My only copy."


def test_a_page_that_cannot_be_written_leaves_the_score(cli, tiny, tmp_path):
    text = tmp_path / "essay.txt"
    text.write_text("Some text.")
    result = cli("score", text, "-m", tiny.bundle, "--html", text / "page.html")
    assert result.exit_code and "Cannot write" in result.stderr
    assert result.stdout.startswith("Perplexity")


def test_plain_score_loads_nothing_for_drawing(tiny):
    command = [sys.executable, "-X", "importtime", "-m", "gptkit", "score", "-m", tiny.bundle]
    done = subprocess.run(command, input="Some text.", capture_output=True, text=True, check=True)
    assert "onnxruntime" in done.stderr
    assert not any(name in done.stderr for name in ("matplotlib", "jinja2", "scipy"))


def test_a_quantised_bundle_shows_attention_and_refuses_what_reads_weights(
    cli, make_tiny, tmp_path
):
    bundle = make_tiny("int8").bundle
    for view, (arguments, _) in VIEWS.items():
        result = cli("analyze", view, "-m", bundle, "-o", tmp_path, *arguments)
        if view in ("lens", "patch"):
            assert result.exit_code and "fp32" in result.stderr
        else:
            assert (tmp_path / f"{view}.html").is_file(), result.stderr
