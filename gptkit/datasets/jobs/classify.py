"""The likeliest of some choices for each row, and how often it is the row's label."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from gptkit.architecture.config import Config
from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError
from gptkit.base.progress import log
from gptkit.datasets.formats.rows import Cells, InputRow, plain
from gptkit.datasets.jobs.job import Part, TableJob, check_filled, failed
from gptkit.datasets.jobs.joining import separator
from gptkit.datasets.table import Size
from gptkit.runtime.decoding.classification import Classification, classifying, overlap
from gptkit.runtime.decoding.options import Options
from gptkit.runtime.edits import Edits
from gptkit.runtime.model import Model

MAX_CHOICES = 1000  # each gets a column
PLACEHOLDER = "{}"


class _Question(NamedTuple):
    ids: list[int]
    choices: tuple[str, ...]  # with the space that this prompt needs before each
    label: str


@dataclass(frozen=True)
class ClassifyJob(TableJob):
    """A row's texts are the text, and then its label if it is `labelled`."""

    choices: tuple[str, ...]
    labelled: bool = False
    label_names: tuple[str, ...] = ()  # what the labels call each choice, if not its own text
    template: str = PLACEHOLDER
    exact_join: bool = False
    edits: Edits = ()

    verb = "Classifying"

    def __post_init__(self) -> None:
        classifying(self.choices)
        if not 2 <= len(self.choices) <= MAX_CHOICES:
            raise GptkitError(f"Give from 2 to {MAX_CHOICES:,} choices, each after a --choice.")
        if self.label_names and not (self.labelled and len(self.label_names) == len(self.choices)):
            raise GptkitError("--label-name needs --label, and comes once for each --choice.")
        if len({choice.strip() for choice in self.choices}) < len(self.choices):
            raise GptkitError("Two of the choices differ only in their spaces. List each once.")
        if not isinstance(self.template, str) or PLACEHOLDER not in self.template:
            raise GptkitError(f"The template needs {PLACEHOLDER} where each row's text goes.")

    def columns(self) -> dict[str, str]:
        columns = {"choice": "string", "probability": "double"}
        columns |= {"correct": "bool"} if self.labelled else {}
        return columns | dict.fromkeys(self._probability_columns(), "double")

    def size(self, config: Config) -> Size:
        """Fewer rows where each has many choices to read."""
        return Size(min(512, max(8, 2048 // len(self.choices))), 1 << 15)

    def reviewed(self, chunks: Iterator[list[InputRow]]) -> Iterator[list[InputRow]]:
        """Name the first unknown label at once, since the whole run may be in vain."""
        watching = self.labelled
        for chunk in chunks:
            labels = (row.texts[1] for row in chunk if watching and row.texts)
            unknown = (label for label in labels if label.strip() and not self._meant_by(label))
            if label := next(unknown, None):
                log.warning(
                    "The label %.40r is none of the choices, so its rows do not count toward the "
                    "accuracy. Add a --choice for it, or give a --label-name for each choice.",
                    label,
                )
                watching = False
            yield chunk

    def prepare(self, model: Model, *texts: str) -> _Question:
        prompt, choices = self.template.replace(PLACEHOLDER, check_filled(texts[0])), self.choices
        if not self.exact_join:
            prompt = prompt.rstrip(" ")  # a space belongs to the token after it
            choices = tuple(separator(prompt, choice) + choice for choice in choices)
        return _Question(model.prompt_ids(prompt), choices, texts[1] if self.labelled else "")

    def compute(self, model: Model, ready: dict[int, Any], part: Part) -> dict[int, list[Cells]]:
        spellings = {question.choices for question in ready.values()}
        options = {choices: self._options(model, choices) for choices in spellings}
        seqs, outputs = {}, {}
        for number, (ids, choices, _) in ready.items():
            try:
                seqs[number] = Classification(ids, options[choices], model.bundle)
            except GptkitError as error:
                outputs[number] = failed(str(error))
        model.scheduler().finish(seqs.values())
        for number, seq in seqs.items():
            if seq.error:
                outputs[number] = failed(str(seq.error))
                continue
            label = ready[number].label
            outputs[number] = [cells := self._cells(seq.probabilities, label)]
            part.totals.update(n_tokens=seq.start)
            if "correct" in cells:
                part.totals.update(labelled=1, correct=cells["correct"])
            elif label.strip():
                part.totals.update(unknown_labels=1)
        return outputs

    def summary(self, totals: Counter[str]) -> dict[str, Any]:
        count = totals["labelled"]
        judged = {
            "accuracy": totals["correct"] / count if count else None,
            "labelled": count,
            "unknown_labels": totals["unknown_labels"],
        }
        return super().summary(totals) | (judged if self.labelled else {})

    def _options(self, model: Model, choices: tuple[str, ...]) -> Options:
        options = classifying(choices)
        if problem := overlap(options, model.tokenizer):
            raise GptkitError(problem)
        return options.with_edits(self.edits)

    def _cells(self, probabilities: Array, label: str) -> Cells:
        best, each = int(probabilities.argmax()), probabilities.tolist()
        cells: Cells = {"choice": self.choices[best], "probability": each[best]}
        if meant := self._meant_by(label):
            cells["correct"] = best in meant
        return cells | dict(zip(self._probability_columns(), each, strict=True))

    def _probability_columns(self) -> list[str]:
        return [f"probability_{choice.strip()}" for choice in self.choices]

    def _meant_by(self, label: str) -> list[int]:
        """The choices that `label` names. Case counts only where it tells two of them apart."""
        names = list(enumerate(self.label_names or self.choices)) if label.strip() else []
        exact = [n for n, name in names if name.strip() == label.strip()]
        return exact or [n for n, name in names if _loosely(name) == _loosely(label)]


def _loosely(label: str) -> str:
    """Without its case, its spaces or a full stop. A spreadsheet may also have made 1.0 of 1."""
    with contextlib.suppress(ValueError):
        return repr(float(label))
    return plain(label).removesuffix(".")
