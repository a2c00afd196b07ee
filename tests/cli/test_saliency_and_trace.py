"""`analyze saliency`, `analyze trace`, and `analyze neighbors --vector`."""

import json
import shlex

import numpy as np
import pytest

from gptkit import GptkitError, analysis
from gptkit.cli.analyze.gradients import _print_shaded

COMMANDS = {
    "scores": ["saliency", "--answer", "y", "--foil", "n", "--", "-a\x1b[2J"],
    "recovered": ["trace", "--subject", "ab", "--subject", "cd", "--samples", 1, "{} \x1b[2J"],
}


@pytest.mark.parametrize("key", COMMANDS)
def test_each_prints_writes_and_can_be_repeated(cli, tiny, tmp_path, key):
    study, *arguments = COMMANDS[key]
    done = cli("analyze", study, "-m", tiny.bundle, "-o", tmp_path, *arguments)
    assert done.exit_code == 0 and "token" in done.stdout and "\x1b" not in done.stdout
    assert {path.suffix for path in tmp_path.iterdir()} == {
        ".png",
        ".svg",
        ".json",
        ".csv",
        ".html",
    }
    saved = json.loads((tmp_path / f"{study}.json").read_text())
    _, *words = shlex.split(saved["origin"]["command"])
    again = cli(*words[:2], "-o", tmp_path, "--json", *words[2:])
    assert json.loads(again.stdout)[key] == saved[key]


def test_a_terminal_gets_the_text_shaded_and_harmless(tiny, capsys, monkeypatch):
    for name, value in {"FORCE_COLOR": "1", "COLORTERM": "truecolor", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("NO_COLOR", raising=False)
    result = analysis.saliency("[red]\x1b[2J", tiny.model)
    _print_shaded(result)
    printed = capsys.readouterr().out
    strongest = "150;140;245" if max(result.scores, key=abs) > 0 else "240;150;40"
    assert f"48;2;{strongest}m" in printed and r"\x1b" in printed and "\x1b[2J" not in printed


def test_the_neighbors_of_a_vector(cli, tiny, tmp_path):
    matrix = tiny.reference.get_input_embeddings().weight.detach().numpy()
    vector = matrix[5] - matrix[9]
    cosines = matrix @ vector / np.linalg.norm(matrix, axis=1) / np.linalg.norm(vector)
    for given in (vector, vector.tolist(), vector[None] * 1e-30):
        found = analysis.neighbors(given, tiny.model, top=4).nearest
        assert found.rows.tolist() == np.argsort(-cosines)[:4].tolist()
        np.testing.assert_allclose(found.cosines, cosines[found.rows], atol=1e-6)

    np.save(tmp_path / "v.npy", vector)
    common = "analyze", "neighbors", "-m", tiny.bundle, "-o", tmp_path / "out"
    done = cli(*common, "--vector", tmp_path / "v.npy", "--json")
    assert json.loads(done.stdout)["neighbors"][0]["id"] == cosines.argmax()
    assert "either WORD or --vector" in cli(*common).stderr
    assert "either WORD or --vector" in cli(*common, "a", "--vector", tmp_path / "v.npy").stderr
    (tmp_path / "v.npy").write_text("1, 2, 3")
    assert "Cannot read" in cli(*common, "--vector", tmp_path / "v.npy").stderr


@pytest.mark.parametrize(
    ("vector", "message"),
    [(np.zeros(32), "no direction"), (np.ones((2, 32)), "one vector"), (np.ones(5), "axis of 32")],
)
def test_a_bad_vector(tiny, vector, message):
    with pytest.raises(GptkitError, match=message):
        analysis.neighbors(vector, tiny.model)
