"""What results write. Users' text stays text in all of it."""

import csv
import json
import re
import warnings
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

from gptkit import GptkitError
from gptkit.analysis import frequency, neighbors, pca, pca_by_layer, report, tokens
from gptkit.analysis.figures.style import drawable
from gptkit.analysis.pairs import read_texts
from gptkit.analysis.studies.report import Report
from gptkit.analysis.table import Table

AWKWARD = ["$x_1$", "$\\nope{$", "<b>", "=1+1", "-2", "@a", "_x", "a--b", "\x1b[2J", "中文", "🦭"]
GROUPS = dict(zip(AWKWARD, ["$\\bad{$", "<i>", "=2"] * 4, strict=False))


@pytest.mark.parametrize(
    "study",
    [
        lambda model: pca(GROUPS, model),
        lambda model: pca_by_layer(GROUPS, model),
        lambda model: tokens(" ".join(AWKWARD), model),
        lambda model: neighbors("$\\nope{$<b>🦭", model, top=257),
    ],
    ids=["pca", "by layer", "tokens", "neighbors"],
)
def test_awkward_text_stays_text_in_every_file(tiny, tmp_path, caplog, study):
    with warnings.catch_warnings(action="error"):  # a missing glyph warns
        png, svg, numbers, table, page = study(tiny.model).save(tmp_path / "résultats 1")
    assert "font" not in caplog.text
    assert png.read_bytes().startswith(b"\x89PNG")
    assert ElementTree.parse(svg).getroot().tag.endswith("svg")
    assert json.loads(numbers.read_bytes())["origin"]["weights"] == tiny.model.bundle.digest
    assert not re.search("<[bi]>", page.read_text(encoding="utf-8"))
    with table.open(encoding="utf-8-sig", newline="") as file:
        cells = [cell for row in csv.reader(file, quoting=csv.QUOTE_NONNUMERIC) for cell in row]
    texts = [cell for cell in cells if isinstance(cell, str)]
    assert {text for text in texts if text.startswith(tuple("=+-@"))} <= {*"+-@", "-2"}  # inert


def test_the_numbers_in_files_are_exact_and_the_words_are_as_given(tiny, tmp_path):
    result = pca(GROUPS, tiny.model)
    result.save(tmp_path)
    assert json.loads((tmp_path / "pca.json").read_bytes())["words"] == AWKWARD
    with (tmp_path / "pca.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["word"] for row in rows[2:4]] == ["<b>", "'=1+1"]
    assert [float(row["PC2 loading"]) for row in rows] == list(result.loadings.coordinates[:, 1])
    assert "&lt;b&gt;" in result._repr_html_()
    assert "$x_1$" in [text.get_text() for text in result.figure().axes[1].texts]


@pytest.mark.parametrize("word", ["=1+1", "'=1+1", "- a", " @b", "-2", "'tis", "a\r\nb", "a, b"])
def test_a_studys_table_reads_back_as_it_went_in(tmp_path, word):
    table = Table(("word", "score"), [(word, -1.5), ("plain", 2)])
    (tmp_path / "t.csv").write_bytes(table.to_csv().encode("utf-8-sig"))
    assert [text for [text] in read_texts(tmp_path / "t.csv", "word", "utf-8")] == [word, "plain"]


def test_a_character_that_no_font_has_is_shown_by_its_code():
    assert drawable("é\U00017000") == "é⟨17000⟩"  # Tangut


def test_a_users_matplotlib_settings_neither_apply_nor_change(tiny, tmp_path):
    plain = neighbors("a", tiny.model).save(tmp_path / "plain")
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        styled = neighbors("a", tiny.model).save(tmp_path / "styled")
        assert matplotlib.rcParams["font.size"] == 30
    assert [path.read_bytes() for path in plain] == [path.read_bytes() for path in styled]


def test_a_folder_that_cannot_be_written_is_named(tiny, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(GptkitError, match="Choose another output folder"):
        tokens("a", tiny.model).save(tmp_path / "file" / "inside")


def test_a_quantised_bundle_gives_its_own_states_and_refuses_its_weights(tiny, make_tiny):
    small = make_tiny(precision="int8").model
    for study in (
        lambda: frequency(small),
        lambda: neighbors("a", small),
        lambda: pca(model=small, layer="static"),
        lambda: report(small),
    ):
        with pytest.raises(GptkitError, match="fp32 bundle"):
            study()
    for layer in (1, -1):
        rounded, exact = pca(model=small, layer=layer), pca(model=tiny.model, layer=layer)
        assert "int8" in rounded.notes[-1]
        assert np.linalg.norm(rounded.vectors - exact.vectors) < 0.1 * np.linalg.norm(exact.vectors)
    assert pca_by_layer(model=small).layers == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("name", "study"),
    [
        ("pca.csv", lambda model, path: pca(model=model, file=path)),
        ("frequency.csv", lambda model, path: frequency(model, path, windows=1, window_length=18)),
    ],
)
def test_results_never_replace_the_file_that_they_came_from(
    tiny, tmp_path, monkeypatch, name, study
):
    text = "word,group,note\nseal,animal,my only copy\nOhio,state,\n"
    (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    result = study(tiny.model, name)
    monkeypatch.chdir(tmp_path.parent)
    for saved in (result, Report([result])):
        with pytest.raises(GptkitError, match=f"would replace .*{name}"):
            saved.save(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]


def test_a_tilde_is_the_home_folder(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    assert tokens("a", tiny.model).save("~/out")[0] == tmp_path / "home" / "out" / "tokens.png"
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
