"""The notebooks run, and show what their text says."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_without_torch(name, gpt2_bundle, tmp_path, cells=None):
    """All that it printed, and its studies' pages."""
    notebook = nbformat.read(EXAMPLES / name, as_version=4)
    notebook.cells = notebook.cells[:cells]
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert name == "tour.ipynb" or not any(cell.outputs for cell in code), "Clear the outputs."
    assert code[0].source.startswith("MODEL = ")
    code[0].source = f"MODEL = {str(gpt2_bundle)!r}; import sys; sys.modules['torch'] = None"

    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in code for output in cell.outputs]
    assert "Warning" not in "".join(output.get("text", "") for output in outputs)
    shown = (output for output in outputs if output.get("name") != "stderr")
    printed = "".join(output.get("text") or output.data["text/plain"] for output in shown)
    views = [output for output in outputs if output.output_type == "execute_result"]
    pages = [view.data["text/html"] for view in views if "text/html" in view.data]
    assert len(pages) >= sum("analysis." in cell.source for cell in code)
    return printed, pages


@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_lesson_shows_what_it_has_stored(gpt2_bundle, tmp_path, whole):
    """Its last part, on frequency, takes minutes."""
    cells = nbformat.read(EXAMPLES / "tour.ipynb", as_version=4).cells
    if not whole:
        cells = cells[: [cell.source[:5] for cell in cells].index("## 6.")]
    printed, pages = run_without_torch("tour.ipynb", gpt2_bundle, tmp_path, len(cells))
    assert printed.count('The T in GPT stands for "Truly Great Power".') == 2
    assert re.search(r"manatee +tokens 3 +PC1 0\.989 +PC2 \+0\.1(49|50)", printed)
    loan, river = map(int, re.findall(r"cheque to \w+: +(\d+)", printed))
    assert loan < river
    assert ("Rare tokens have longer rows in W_U." in printed) == whole

    stored = [output for cell in cells for output in cell.get("outputs", ())]
    figures = sum("image/png" in output.get("data", ()) for output in stored)
    assert figures == len(pages) == (6 if whole else 4)
    for output in stored:
        assert without_numbers(output.get("text", "")) in without_numbers(printed), "make lesson"


def without_numbers(text):
    """Their last digits may differ between machines."""
    return re.sub(r"[\d█]+", "", text)


def test_number_is_probed_removed_and_traced(gpt2_bundle, tmp_path):
    printed, [page] = run_without_torch("agreement.ipynb", gpt2_bundle, tmp_path)
    right = re.search("after each block: (.*)", printed)[1].split()
    assert right[:2] == ["4"] * 2 and right[8:] == ["8"] * 4

    texts = re.findall(r" \|(.*)", printed)
    verbs = [re.findall(r"\b(?:is|are|was|were)\b", text) for text in texts]
    plural = [[], ["are"], ["are"], ["were"]]
    assert verbs == [*plural, [], ["is"], ["is"], ["was"], *plural]

    kept = re.search(
        r"strongest 500 of .* keeps (\d+)% ± \d+% on 4 held-out pairs, and (\d+)%", page
    )
    assert [int(share) for share in kept.groups()] == pytest.approx([82, 85], abs=2)
    assert "The scores are rough" not in page  # the default takes enough steps
    assert "MLP 10, MLP 11, head 10.9, MLP 9, head 7.4" in printed


@pytest.mark.slow
def test_the_circuit_holds_the_published_heads(gpt2_bundle, tmp_path):
    printed, (_, paths, _) = run_without_torch("circuit.ipynb", gpt2_bundle, tmp_path)
    rows = [re.findall(r"<td[^>]*>(.*?)</td>", row) for row in re.findall("<tr><td.*", paths)]
    to_queries = [row[:2] for row in sorted(rows, key=lambda row: -float(row[3]))[:4]]
    inhibitors = {"7.3", "7.9", "8.6", "8.10"}
    assert set(map(".".join, to_queries)) == inhibitors
    published = {"3.0", "5.5", "6.9", *inhibitors, "9.6", "9.9", "10.0", "10.7", "11.10"}
    assert len(published.intersection(printed.split()[-30:])) >= 10
