"""A continuation for each row."""

from dataclasses import dataclass
from typing import Any

from gptkit.architecture.config import Config
from gptkit.base.checks import check_int
from gptkit.base.errors import GptkitError
from gptkit.datasets.formats.rows import Cells
from gptkit.datasets.jobs.job import ROW, Job, Part, check_filled, failed
from gptkit.datasets.table import Size
from gptkit.runtime.decoding.options import Options
from gptkit.runtime.model import Model
from gptkit.runtime.results import Completion

USUAL_COLUMNS = "prompt", "prompts", "text"


@dataclass(frozen=True)
class Generate(Job):
    """`options` are those of `Model.generate`. A row gets the text that it would get alone."""

    options: dict[str, Any]
    samples: int | None = None  # each of which gets a row

    verb = "Continuing"

    def __post_init__(self) -> None:
        if self.samples is not None:
            check_int("samples", self.samples, 1)
        if Options.from_keywords(self.options).hidden_states:
            raise GptkitError("A table has no place for hidden states. `extract` saves them.")

    def columns(self) -> dict[str, str]:
        columns = {} if self.samples is None else {ROW: "int64", "sample": "int64"}
        columns |= {"completion": "string", "finish_reason": "string", "n_tokens": "int64"}
        return columns | ({} if self.options.get("logprobs") is None else {"log_prob": "double"})

    def size(self, config: Config) -> Size:
        return Size(64 if self.samples is None else 1 + 64 // self.samples, 1 << 15)

    def prepare(self, model: Model, *texts: str) -> str:
        return check_filled(texts[0])

    def compute(self, model: Model, ready: dict[int, Any], part: Part) -> dict[int, list[Cells]]:
        """A batch that fails is halved, until the row at fault is alone."""
        try:
            found = self._complete(model, list(ready.values()))
        except GptkitError as error:
            if len(ready) == 1:
                return dict.fromkeys(ready, failed(str(error)))
            rows = list(ready.items())
            first, second = dict(rows[: len(rows) // 2]), dict(rows[len(rows) // 2 :])
            return self.compute(model, first, part) | self.compute(model, second, part)
        part.totals.update(n_tokens=sum(len(done.token_ids) for own in found for done in own))
        return {
            n: [{"sample": k} | _cells(done) for k, done in enumerate(own)]
            for n, own in zip(ready, found, strict=True)
        }

    def _complete(self, model: Model, prompts: list[str]) -> list[list[Completion]]:
        if self.samples is None:
            return [[done] for done in model.generate_batch(prompts, **self.options)]
        return [model.generate_samples(prompt, self.samples, **self.options) for prompt in prompts]


def _cells(done: Completion) -> Cells:
    cells = {"completion": done.text, "finish_reason": done.finish_reason}
    log_probs = done.log_probs
    total = {} if log_probs is None else {"log_prob": float(log_probs.sum(dtype=float))}
    return cells | {"n_tokens": len(done.token_ids)} | total
