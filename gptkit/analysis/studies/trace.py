"""Causal tracing: where does the model hold a fact on its way from the subject to the answer?"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gptkit.analysis import cost
from gptkit.analysis.answers import Answers
from gptkit.analysis.asked import Texts, listed, numbered
from gptkit.analysis.facts import Facts
from gptkit.analysis.figures.grid import LAYER_AXIS
from gptkit.analysis.figures.trace import TracePanel, trace_figure
from gptkit.analysis.labels import shorten
from gptkit.analysis.measure import causal_tracing
from gptkit.analysis.measure.causal_tracing import (
    RESIDUAL,
    TARGETS,
    CausalTracer,
    Noise,
    TracedFact,
)
from gptkit.analysis.origin import ModelLike, Origin, as_model, inputs_of
from gptkit.analysis.pairs import UTF8, Data
from gptkit.analysis.result import Result
from gptkit.analysis.table import Cell, Table
from gptkit.analysis.task import EncodedTask, Work, encode_task
from gptkit.base.arrays import Array
from gptkit.base.checks import check_choice, check_int, check_number
from gptkit.base.defaults import DEFAULT_MODEL
from gptkit.base.errors import GptkitError
from gptkit.base.progress import track

MAX_TOKENS = 64
MAX_SAMPLES = 100

_LEAST_CHANGE = 1e-3  # of the probability. A share of less would be mostly rounding error.
_UNLIKELY = 0.01
_TITLES = {RESIDUAL: "Residual stream", "mlp": "MLPs", "attention": "Attention"}
ROLES = (
    "first subject token",
    "middle subject tokens",
    "last subject token",
    "next token",
    "further tokens",
    "last token",
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CausalTrace(Result):
    """A grid's columns are a prompt's tokens, or for several facts the tokens' roles."""

    name = "trace"
    title = "Causal trace"
    guide = (
        "Noise on the subject's embeddings (in bold) hides the fact from the model. Each cell is a "
        "run in which one token gets its clean state back at one layer, or the clean outputs of "
        "its MLPs or its attention over a window of blocks. The shade shows how much of the "
        "answer's probability returns: 0 is none of it, and 1 is all. The table gives each row's "
        "peaks."
    )

    tokens: list[str]  # the columns' labels
    prompts: list[str]
    answers: list[str]
    facts: list[TracedFact]  # each one's own probabilities, by position
    noise: Noise  # its `seed`, `samples` and standard `deviation`
    window: int  # of blocks
    shares: dict[str, Array]  # the grid of each target that was traced
    _noisy: Sequence[int]  # the columns that belong to the subject

    @property
    def clean(self) -> float:
        """The answer's probability, as a mean over the facts."""
        return float(np.mean([fact.clean for fact in self.facts]))

    @property
    def corrupted(self) -> float:
        """The same with noise."""
        return float(np.mean([fact.corrupted for fact in self.facts]))

    @property
    def recovered(self) -> Array:
        """[layers + 1, tokens]: by restoring one state. 0 is as with noise, and 1 as without."""
        return self._grid(RESIDUAL)

    @property
    def mlp(self) -> Array:
        """[layers, tokens]: the same by restoring the MLPs in a window around each block."""
        return self._grid("mlp")

    @property
    def attention(self) -> Array:
        """[layers, tokens]: and by restoring the attention's outputs there."""
        return self._grid("attention")

    @property
    def _heading(self) -> str:
        of = f"{len(self.facts):,} facts" if len(self.facts) > 1 else shorten(self.answers[0])
        return f"{self.title} of {of}"

    def _grid(self, target: str) -> Array:
        if target not in self.shares:
            raise GptkitError(f"This trace left out the target {target!r}.")
        return self.shares[target]

    def table(self) -> Table:
        """Each token's largest shares, and where they are. The CSV file has every cell instead."""
        header = ["token"]
        rows: list[list[Cell]] = [[token] for token in self.tokens]
        for target, grid in self.shares.items():
            header += [target, "at layer" if target == RESIDUAL else "at block"]
            for row, column in zip(rows, grid.T, strict=True):
                row += [float(column.max()), int(column.argmax()) if column.max() > 0 else "-"]
        return Table(header, rows)

    def _csv_table(self) -> Table:
        rows = [
            (target, layer, column, self.tokens[column], float(share))
            for target, grid in self.shares.items()
            for (layer, column), share in np.ndenumerate(grid)
        ]
        return Table(("target", "layer", "column", "token", "recovered"), rows)

    def _numbers(self) -> dict[str, Any]:
        facts = [
            {
                "prompt": prompt,
                "answer": answer,
                "subject_positions": list(fact.subject),
                "clean": fact.clean,
                "corrupted": fact.corrupted,
                "restored": {target: grid.tolist() for target, grid in fact.restored.items()},
            }
            for prompt, answer, fact in zip(self.prompts, self.answers, self.facts, strict=True)
        ]
        grids = {"recovered" if t == RESIDUAL else t: g.tolist() for t, g in self.shares.items()}
        return {
            "tokens": self.tokens,
            "clean": self.clean,
            "corrupted": self.corrupted,
            **grids,
            "noise": asdict(self.noise),
            "window": self.window,
            "facts": facts,
        }

    def _draw(self) -> Figure:
        blocks = f"Middle of {self.window} blocks" if self.window > 1 else "Block"
        panels = [
            TracePanel(_TITLES[target], LAYER_AXIS if target == RESIDUAL else blocks, grid)
            for target, grid in self.shares.items()
        ]
        return trace_figure(self._heading, panels, self.tokens, self._noisy)


def trace(
    prompt: Texts = None,
    model: ModelLike = DEFAULT_MODEL,
    *,
    subject: Texts = None,
    answer: Answers = None,
    seed: int = 0,
    samples: int = 10,
    noise: float = 3.0,
    window: int | None = None,
    target: Texts = None,
    facts: Data = None,
    prompt_column: str | None = None,
    subject_column: str | None = None,
    answer_column: str | None = None,
    encoding: str = UTF8,
) -> CausalTrace:
    """Add noise to the `subject` of `prompt`, restore each state in turn, and read `answer`.

    The answer is by default the likeliest next token. The three may be lists, or columns of the
    table `facts`. `{}` in a prompt stands for its subject.

    `noise` counts in standard deviations of the embedding, and is drawn `samples` times from
    `seed`. `target` is any of "residual", "mlp" and "attention", by default all. The last two are
    restored over a `window` of blocks, by default about a fifth of them.
    """
    check_int("seed", seed, 0)
    check_int("samples", samples, 1, MAX_SAMPLES)
    check_number("noise", noise, 0, 1000, above_low=True)
    named = TARGETS if target is None else listed("target", target)
    targets = sorted({check_choice("target", one, TARGETS) for one in named}, key=TARGETS.index)
    columns = {"prompt": prompt_column, "subject": subject_column, "answer": answer_column}
    if facts is None and any(columns.values()):
        raise GptkitError("Only a table has columns to name. Give one with --facts.")
    if facts is not None and any(own is not None for own in (prompt, subject, answer)):
        raise GptkitError(
            "The table of --facts has the prompts, subjects and answers. Give no others."
        )
    given = (
        Facts.typed(prompt, subject, answer)
        if facts is None
        else Facts.read(facts, encoding, columns)
    )

    loaded = as_model(model)
    config = loaded.config
    window = causal_tracing.usual_window(config) if window is None else window
    check_int("window", window, 1, config.n_layer)

    def work(length: int, _first: int) -> Work:
        return causal_tracing.work(config, samples, len(targets), length)

    task = encode_task(loaded, given.asked, "causal tracing", MAX_TOKENS, work)
    cost.check_cost(task.flops, "This trace", "Use fewer --samples, or one --target.")
    subjects = []
    for n in range(len(task)):
        with numbered(given.asked, n):
            subjects.append(given.subject_tokens(loaded, n))
    drawn = Noise(int(seed), int(samples), noise * causal_tracing.embedding_deviation(loaded))
    tracer = CausalTracer(task, subjects, drawn)
    ends = [tracer.ends(n) for n in track(range(len(task)), "Adding noise")]
    notes = _notes(task, *np.transpose(ends))
    traced = tracer.trace(targets, window)

    if len(traced) == 1:
        labels, noisy = task.tokens(0), list(subjects[0])
        places = [[range(n, n + 1)] for n in range(len(labels))]
    else:
        roles = zip(*map(_roles, subjects, map(len, task.clean)), strict=True)
        by_role = {role: own for role, own in zip(ROLES, roles, strict=True) if any(own)}
        labels, places = list(by_role), [list(own) for own in by_role.values()]
        noisy = [n for n, role in enumerate(labels) if role in ROLES[:3]]
    settings = {"seed": seed, "samples": samples, "noise": noise, "window": window}
    options = given.options | settings | {"target": None if target is None else targets}
    return CausalTrace(
        origin=Origin.of("trace", model, loaded, given.texts, **options),
        inputs=inputs_of(*given.files),
        notes=(*notes, *task.notes),
        tokens=labels,
        prompts=given.asked.clean,
        answers=[tokens.label(loaded) for tokens in task.answers],
        facts=traced,
        noise=drawn,
        window=int(window),
        shares={t: np.stack([_shares(traced, t, own) for own in places], 1) for t in targets},
        _noisy=noisy,
    )


def _roles(subject: range, length: int) -> list[range]:
    """The positions that have each of ROLES. As in the paper, a token may have two."""
    after = range(subject.stop, length)
    return [subject[:1], subject[1:-1], subject[-1:], after[:1], after[1:-1], range(length)[-1:]]


def _shares(facts: Sequence[TracedFact], target: str, places: Sequence[range]) -> Array:
    """[layers]: the facts' gain at their `places`, over their loss to the noise.

    A fact that has no such place is left out.
    """
    present = [(fact, own) for fact, own in zip(facts, places, strict=True) if own]
    gain = sum((fact.restored[target][:, own] - fact.corrupted).mean(1) for fact, own in present)
    loss = sum(fact.clean - fact.corrupted for fact, _ in present)
    shares: Array = np.asarray(gain) / (loss or np.inf) + 0.0  # never -0.0
    return shares


def _notes(task: EncodedTask, clean: Array, corrupted: Array) -> list[str]:
    """Notes on the answers' probabilities [facts], or an error if the noise changes nothing."""
    many = len(task) > 1
    what = f"probability of {task.answers[0].label(task.model)}"
    what = f"mean probability of the {len(task):,} answers" if many else what
    summary = f"The {what} is {clean.mean():.3g}, and {corrupted.mean():.3g} with noise."
    loss = clean.mean() - corrupted.mean()
    if abs(loss) <= _LEAST_CHANGE * clean.mean():
        raise GptkitError(f"{summary} There is nothing to recover: name another subject or answer.")
    unknown = np.flatnonzero((clean < _UNLIKELY) | (clean < corrupted)) + 1
    if not len(unknown):
        return [summary]
    numbers = ", ".join(map(str, unknown[:10])) + "…" * (len(unknown) > 10)
    which = f"no. {numbers}" if many else "this fact"
    return [
        summary,
        f"The model may not know {which}: it gives the answer under {_UNLIKELY:.0%}, or more with "
        "noise than without.",
    ]
