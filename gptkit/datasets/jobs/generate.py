"""A continuation for each row."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gptkit.architecture.config import Config
from gptkit.base.checks import check_int
from gptkit.base.errors import GptkitError
from gptkit.base.progress import log
from gptkit.datasets.formats.rows import Cells, InputRow
from gptkit.datasets.jobs.job import ROW, Part, TableJob, check_filled, failed
from gptkit.datasets.table import Size
from gptkit.runtime.decoding.options import Options
from gptkit.runtime.decoding.sequence import Sequence
from gptkit.runtime.edits import targets
from gptkit.runtime.model import Model
from gptkit.runtime.prompts import prompt_ids
from gptkit.runtime.results import Completion

USUAL_COLUMNS = "prompt", "prompts", "text"
_PROMPTS_REMEMBERED = 100_000  # in the search for one that repeats

Outcome = list[Completion] | GptkitError  # a prompt's texts, or why it has none


@dataclass(frozen=True)
class GenerateJob(TableJob):
    """`options` are those of `Model.generate`. A row gets the text that it would get alone."""

    options: dict[str, Any]
    samples: int | None = None  # each of which gets a row

    verb = "Continuing"

    def __post_init__(self) -> None:
        if self.samples is not None:
            check_int("samples", self.samples, 1)
        Options.from_keywords(self.options)

    def check(self, config: Config) -> None:
        targets(Options.from_keywords(self.options).edits, config)

    def columns(self) -> dict[str, str]:
        columns = {} if self.samples is None else {ROW: "int64", "sample": "int64"}
        columns |= {"completion": "string", "finish_reason": "string", "n_tokens": "int64"}
        return columns | ({} if self.options.get("logprobs") is None else {"log_prob": "double"})

    def size(self, config: Config) -> Size:
        """Many rows at a time let the model batch those of like length. States take more memory."""
        rows = 8 if self.options.get("hidden_states") else 128
        return Size(max(1, rows // (self.samples or 1)), 1 << 15)

    def reviewed(self, chunks: Iterator[list[InputRow]]) -> Iterator[list[InputRow]]:
        """People repeat a prompt to get several samples of it, but one seed gives them one text."""
        options = Options.from_keywords(self.options)
        watching = options.seed is not None and not options.greedy
        seen: set[int] = set()
        for chunk in chunks:
            if watching and len(seen) < _PROMPTS_REMEMBERED:
                prompts = [hash(entry.texts) for entry in chunk if any(entry.texts)]
                expected = len(seen) + len(prompts)
                seen.update(prompts)
                if len(seen) < expected:
                    log.warning(
                        "Equal prompts get equal texts from one seed. For different texts, "
                        "list the prompt once and give --samples."
                    )
                    watching = False
            yield chunk

    def prepare(self, model: Model, *texts: str) -> str:
        prompt = check_filled(texts[0])
        prompt_ids(model.bundle, prompt, slide=self.options.get("overflow") == "slide")
        return prompt

    def compute(self, model: Model, ready: dict[int, Any], part: Part) -> dict[int, list[Cells]]:
        rows = {}
        for number, outcome in self.complete(model, ready).items():
            if isinstance(outcome, GptkitError):
                rows[number] = failed(str(outcome))
                continue
            part.totals.update(n_tokens=sum(len(done.token_ids) for done in outcome))
            rows[number] = [{"sample": k} | _cells(done) for k, done in enumerate(outcome)]
        return rows

    def complete(self, model: Model, prompts: dict[int, str]) -> dict[int, Outcome]:
        options = Options.from_keywords(self.options)
        if self.samples is None and options.beams == 1:
            return _together(model, prompts, options)
        return {number: self._alone(model, prompt) for number, prompt in prompts.items()}

    def _alone(self, model: Model, prompt: str) -> Outcome:
        try:
            return model.generate_samples(prompt, self.samples or 1, **self.options)
        except GptkitError as error:
            return error

    def as_they_come(
        self, model: Model, entries: Iterator[list[InputRow]]
    ) -> Iterator[tuple[int, Outcome]]:
        """Each line's number and outcome, in order, for results that go to no table."""
        rows = self.size(model.config).rows
        chunks = (group[n : n + rows] for group in entries for n in range(0, len(group), rows))
        for chunk in self.reviewed(chunks):
            ready, refused = self.prepared(model, [entry.problem or entry.texts for entry in chunk])
            outcomes = self.complete(model, ready) | refused
            yield from ((entry.line, outcomes[n]) for n, entry in enumerate(chunk))


def _together(model: Model, prompts: dict[int, str], options: Options) -> dict[int, Outcome]:
    """As `generate_batch`, but a prompt that fails gets its error, and the others go on."""
    seqs: dict[int, Sequence] = {}
    refused: dict[int, Outcome] = {}
    for number, prompt in prompts.items():
        try:
            [seqs[number]] = model.sequences(prompt, options)
        except GptkitError as error:
            refused[number] = error
    model.scheduler().finish(seqs.values())
    return {number: _outcome(seq) for number, seq in seqs.items()} | refused


def _outcome(seq: Sequence) -> Outcome:
    if isinstance(seq.error, GptkitError):
        return seq.error
    if seq.error:  # no fault of the row's
        raise seq.error
    return [seq.completion()]


def _cells(done: Completion) -> Cells:
    cells = {"completion": done.text, "finish_reason": done.finish_reason}
    log_probs = done.log_probs
    total = {} if log_probs is None else {"log_prob": float(log_probs.sum(dtype=float))}
    return cells | {"n_tokens": len(done.token_ids)} | total
