"""Both studies, on one page."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from markupsafe import Markup

from gptkit.analysis import pages
from gptkit.analysis.origin import ModelLike, Named, as_model, name_of
from gptkit.analysis.result import Folder, Result
from gptkit.analysis.studies.frequency import frequency
from gptkit.analysis.studies.pca import pca, pca_by_layer
from gptkit.analysis.studies.tokens import tokens
from gptkit.base.defaults import DEFAULT_MODEL
from gptkit.base.errors import GptkitError
from gptkit.files.atomic import write_files
from gptkit.files.paths import at_home
from gptkit.files.textfile import TextPath

EXAMPLE_TEXT = "The T in GPT stands for"


@dataclass(frozen=True)
class Report:
    """Any results, one after another."""

    results: Sequence[Result]  # in the order of the page
    notes: Sequence[str] = ()

    def to_html(self) -> str:
        """A self-contained page."""
        return pages.page(f"gptkit: {self.results[0].origin.source}", [self._section()])

    def save(self, folder: Folder) -> list[Path]:
        """Write `report.html`, whose path comes first, and each result's own files."""
        files = {"report.html": self.to_html().encode(errors="backslashreplace")}
        for result in self.results:
            files |= result._files()
        inputs = [path for result in self.results for path in result.inputs]
        return write_files(at_home(folder), files, inputs)

    def _section(self) -> Markup:
        return pages.render("report.html", report=self)

    def _repr_html_(self) -> str:
        return pages.notebook_cell(self._section())


def report(model: ModelLike = DEFAULT_MODEL, corpus: TextPath | None = None) -> Report:
    """Tokens, the PCA and the frequency decomposition, each with its defaults.

    The view by layer is the check on the PCA, so its words get a space and the start token.
    """
    model = Named(name_of(model), partial(as_model, model))
    bundle = model.model.bundle
    bundle.weights()  # refuse a quantised bundle before any work is done
    results: list[Result] = []
    notes = []
    try:
        results += [tokens(EXAMPLE_TEXT, model), pca(None, model)]
        start = bundle.start_token is not None
        results.append(pca_by_layer(None, model, leading_space=True, start_token=start))
    except GptkitError as error:  # a character model may lack the examples' letters
        notes.append(f"The example words cannot be studied with this model. {error}")
    return Report([*results, frequency(model, corpus)], notes)
