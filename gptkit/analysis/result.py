"""What every study returns: numbers that can draw, save and display themselves."""

import json
import os
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from markupsafe import Markup
from matplotlib.figure import Figure

from gptkit.analysis import pages
from gptkit.analysis.figures.style import house_style, image_of
from gptkit.analysis.origin import Origin
from gptkit.analysis.table import Table
from gptkit.files.atomic import write_files

Folder = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(ABC):
    """A study's outcome. In Jupyter it displays itself."""

    name: ClassVar[str]  # of its files
    title: ClassVar[str]
    guide: ClassVar[str]  # a few sentences on how to read it
    template: ClassVar[str] = "result.html"

    origin: Origin
    notes: tuple[str, ...] = ()  # what a reader must know about these particular numbers
    inputs: tuple[Path, ...] = ()  # the files that it was made from, which `save` never replaces
    _caption: str = ""  # what it is about, such as which neuron or which text

    @abstractmethod
    def _numbers(self) -> dict[str, Any]:
        """The study's own part of `to_dict`: plain lists and numbers, None for undefined."""

    @abstractmethod
    def _draw(self) -> Figure:
        """Called in the house style."""

    @abstractmethod
    def table(self) -> Table:
        """The numbers in rows."""

    def to_dict(self) -> dict[str, Any]:
        """The numbers, ready for JSON."""
        return {**self._numbers(), "notes": list(self.notes), "origin": asdict(self.origin)}

    def figure(self) -> Figure:
        """A new matplotlib figure."""
        with house_style():
            return self._draw()

    def to_html(self) -> str:
        """A self-contained page."""
        return pages.page(self._heading, [self._section()])

    def save(self, folder: Folder) -> list[Path]:
        """Write PNG, SVG, JSON, CSV and HTML files in `folder`, and return their paths."""
        return write_files(folder, self._files(), self.inputs)

    def _files(self) -> dict[str, bytes]:
        numbers = json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n"
        files = {
            "png": self._png,
            "svg": image_of(self._figure, "svg"),
            "json": numbers.encode(),
            "csv": self._csv_table()
            .to_csv()
            .encode("utf-8-sig"),  # Excel needs the byte-order mark
            "html": self.to_html().encode(errors="backslashreplace"),
        }
        return {f"{self.name}.{kind}": contents for kind, contents in files.items()}

    def _csv_table(self) -> Table:
        return self.table()

    @property
    def _heading(self) -> str:
        return f"{self.title}: {self._caption}" if self._caption else self.title

    @cached_property
    def _figure(self) -> Figure:
        return self.figure()

    @cached_property
    def _png(self) -> bytes:
        return image_of(self._figure, "png")

    @cached_property
    def _narrow_png(self) -> bytes:
        """The figure as a phone shows it."""
        with house_style(narrow=True):
            return image_of(self._draw(), "png", narrow=True)

    def _section(self) -> Markup:
        return pages.render(self.template, result=self)

    def _repr_html_(self) -> str:
        return pages.notebook_cell(self._section())

    def _repr_png_(self) -> bytes:
        """For what shows no HTML, such as a notebook that is turned into a PDF."""
        return self._png

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.origin.command}>"
