"""`analyze attribute`, `patch` over pairs, `circuit`, `neuron` and `features`."""

import csv
import json
import shlex

import pytest

from tests.saes import save_sae

TEXT, TWIN = "-$x_1$ <b>=猫", "-$x_2$ <b>=猫"
TABLE = ["--pairs", "pairs.csv"]
TESTED = [*TABLE, "--test-pairs", "others.csv", "--answer", '["=", "y"]', "--foil", "0..9"]
STUDIES = {
    "attribute": ("heads", "--answer", "=", "--answer", "-", "--foil", " ", "--", TEXT, "b"),
    "patch": ("recovered", *TABLE, "--target", "attention"),
    "patch paths": ("lost", *TABLE, "--to", "2.0", "--to", "1.1.v", "--ablate", "mean"),
    "circuit": ("edges", "--answer", "=", "--edges", 30, "--", TEXT, TWIN),
    "circuit tested": ("kept_on_test", *TESTED),
    "neuron": ("passages", "--sae", "sae", "--centre", "--feature", 3, *TABLE),
    "features": ("steered", "--sae", "sae", "--steer", 3, "-n", 4, "--", TEXT, "=b"),
}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_sae(tmp_path / "sae")
    rows = f"clean,corrupted,answer,foil\n{TEXT},{TWIN},=,+\n=b,=c,y,n\n"
    (tmp_path / "pairs.csv").write_text(rows, encoding="utf-8")
    (tmp_path / "others.csv").write_text("clean,corrupted\nde,fe\nghi,gji\n")


@pytest.mark.parametrize("case", STUDIES)
def test_a_study_writes_its_files_and_the_command_that_repeats_it(
    cli, tiny, tmp_path, monkeypatch, case
):
    study, (key, *arguments) = case.split()[0], STUDIES[case]
    result = cli("analyze", study, "-m", tiny.bundle, "-o", "out", "--json", *arguments)
    assert result.exit_code == 0, result.stderr
    numbers, stem = json.loads(result.stdout), tmp_path / "out" / study
    assert numbers[key] and json.loads(stem.with_suffix(".json").read_text()) == numbers
    assert stem.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    assert "<b>=" not in stem.with_suffix(".html").read_text(encoding="utf-8")
    with stem.with_suffix(".csv").open(encoding="utf-8-sig") as file:
        assert not any(cell.startswith("=") for row in csv.reader(file) for cell in row)

    saved = []  # drawing it again would only take time
    monkeypatch.setattr(
        "gptkit.analysis.Result.save", lambda result, _: saved.append(result.to_dict()) or [stem]
    )
    again = cli(*shlex.split(numbers["origin"]["command"])[1:])
    assert saved == [numbers] and len(again.stdout.splitlines()) > 3


def test_results_never_replace_the_pairs(cli, tiny, tmp_path):
    table = (tmp_path / "pairs.csv").rename("attribute.csv")
    before = table.read_bytes()
    assert cli("analyze", "attribute", "-m", tiny.bundle, "-o", ".", "--pairs", table).exit_code
    assert table.read_bytes() == before


def test_an_odd_number_of_prompts_is_refused(cli, tiny):
    result = cli("analyze", "circuit", "-m", tiny.bundle, "a", "b", "c")
    assert result.exit_code and "in pairs" in result.stderr
