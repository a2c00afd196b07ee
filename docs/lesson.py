"""Run examples/tour.ipynb and store its outputs, so that it can be read without being run."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

LESSON = Path(__file__).parents[1] / "examples" / "tour.ipynb"


def keep_for_reading(cell: nbformat.NotebookNode) -> None:
    """Only printed text and figures. Viewers run no page's script, and progress is of no use."""
    cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    for output in cell.outputs:
        if "data" in output:
            output.data = {"image/png": output.data["image/png"], "text/plain": "<figure>"}


def main() -> None:
    notebook = nbformat.read(LESSON, as_version=4)
    metadata = dict(notebook.metadata)
    NotebookClient(notebook, record_timing=False, coalesce_streams=True).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":
            keep_for_reading(cell)
    notebook.metadata = metadata  # less the version of Python that ran it
    nbformat.write(notebook, LESSON)


if __name__ == "__main__":
    main()
