"""The notebook runs, and shows what its text says."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

TOUR = Path(__file__).parents[2] / "examples" / "tour.ipynb"


def test_the_tour_runs_without_torch(gpt2_bundle, tmp_path):
    notebook = nbformat.read(TOUR, as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in code), "Clear the notebook's outputs."
    assert code[0].source.startswith("MODEL = ")
    code[0].source = f"MODEL = {str(gpt2_bundle)!r}; import sys; sys.modules['torch'] = None"

    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in code for output in cell.outputs]
    printed = "".join(output.get("text") or output.data["text/plain"] for output in outputs)
    assert "Warning" not in printed
    assert 'The T in GPT stands for "Truly Great Power".' in printed
    assert "+1 I think this restaurant is a joke" in printed
    views = [output for output in outputs if output.output_type == "execute_result"]
    pages = [view.data["text/html"] for view in views if "text/html" in view.data]
    assert len(pages) == sum("analysis." in cell.source for cell in code) == 7
