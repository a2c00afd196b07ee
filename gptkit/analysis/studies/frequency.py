"""When a lens gives rare tokens longer vectors, is that the unembedding's doing, or the layers'?"""

from collections.abc import Callable
from dataclasses import asdict, astuple, dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gptkit.analysis.figures.frequency import TITLE, findings, frequency_figure
from gptkit.analysis.measure.corpus import (
    DEFAULT_SAMPLES,
    check_sampling,
    count_written,
    sample_documents,
)
from gptkit.analysis.measure.fresh import fresh_norms
from gptkit.analysis.measure.jacobian import JacobianLens, Provenance
from gptkit.analysis.measure.probing import probe
from gptkit.analysis.measure.windows import (
    Windows,
    check_windows,
    sampled_windows,
    scattered_windows,
)
from gptkit.analysis.origin import ModelLike, Origin, as_model, inputs_of
from gptkit.analysis.result import Result
from gptkit.analysis.stats.agreement import OTHER_TRANSFORM, Agreement, Verdict
from gptkit.analysis.stats.correlation import MIN_TOKENS, Correlation
from gptkit.analysis.stats.decomposition import Decomposition, decompose
from gptkit.analysis.stats.jackknife import leave_one_out
from gptkit.analysis.stats.probes import Probes
from gptkit.analysis.table import Cell, Table
from gptkit.analysis.weights import row_norms, unembedding
from gptkit.base.arrays import Array
from gptkit.base.checks import check_choice
from gptkit.base.defaults import DEFAULT_MODEL
from gptkit.base.errors import GptkitError
from gptkit.base.progress import track
from gptkit.files.textfile import TextPath
from gptkit.runtime.model import Model

INIT_SEEDS = (0, 1, 2)

_USUAL_WINDOWS = 32, 160  # a narrow model's are longer
_TRANSFORMS = {"count": "count", "log": "log(1 + count)"}
# Counts of word pieces are too skewed for Pearson's r. Those of characters and bytes are not.
_MAX_VOCAB_FOR_COUNTS = 1000


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Frequency(Result):
    name = "frequency"
    title = TITLE
    guide = (
        "A lens can give rare tokens longer vectors, and so favour them. The bars show how much of "
        "that is fixed in the unembedding W_U: the correlation of each row's length with its "
        "token's frequency, in fresh weights and in the trained ones. A bar inside the grey band "
        "could be chance. The line shows what the layers add: the same correlation for the "
        "Jacobian lens's vectors, with the length of W_U's rows regressed out. A few common "
        "tokens can sway r, so it is taken with raw counts, log counts and ranks. A point is "
        "filled, and its sign claimed, only where all three agree. At the last layer the lens is "
        "W_U itself, so nothing is left and r is undefined."
    )

    source: str
    transform: str
    counts: Array  # [vocab]: how often each token occurred
    norms: Array  # [layers, vocab]: the lens vectors' lengths; the last layer's are W_U's
    lens: JacobianLens  # the one that was fitted
    agreement: Agreement  # verdicts, `.static` and `.partial`: rare, common, unclear or disputed

    @property
    def parts(self) -> Decomposition:
        """Correlations by the chosen transform: `.static`, `.initial`, and `.partial` by layer."""
        return self.agreement.by(self.transform)

    @property
    def unseen(self) -> int:
        """How many of the vocabulary's tokens never occurred."""
        return int((self.counts == 0).sum())

    def table(self) -> Table:
        other = OTHER_TRANSFORM[self.transform]
        checks = _by_name(self.agreement.by(other)).values()
        rows: list[tuple[Cell, ...]] = [
            (name, *(astuple(c) if c else (None,) * 4), check.r if check else None)
            for (name, c), check in zip(_by_name(self.parts).items(), checks, strict=True)
        ]
        header = "correlation", "Pearson r", "95% low", "95% high", "Spearman r", f"r by {other}"
        return Table(header, rows)

    def _numbers(self) -> dict[str, Any]:
        return {
            **_correlations(self.parts),
            "by_transform": {name: _correlations(self.agreement.by(name)) for name in _TRANSFORMS},
            "static_verdict": self.agreement.static,
            "partial_verdict": self.agreement.partial,
            "layers": list(range(1, len(self.parts.partial) + 1)),
            "layers_not_told_from_zero": self.agreement.layers(Verdict.UNCLEAR),
            "init_seeds": list(INIT_SEEDS),
            "chance_band": self.parts.chance,
            "frequency_source": self.source,
            "frequency_transform": _TRANSFORMS[self.transform],
            "counted_tokens": int(self.counts.sum()),
            "unseen_tokens": self.unseen,
            "vocab_size": len(self.counts),
            "lens": asdict(self.lens.provenance),
        }

    def _draw(self) -> Figure:
        caption = _describe(self.source, self.transform, self.counts)
        return frequency_figure(self.agreement, self.transform, caption)


def frequency(
    model: ModelLike = DEFAULT_MODEL,
    corpus: TextPath | None = None,
    *,
    transform: str = "auto",
    windows: int | None = None,
    window_length: int | None = None,
    samples: int = DEFAULT_SAMPLES,
    seed: int = 0,
) -> Frequency:
    """The frequency decomposition, with counts and lens windows from all over the file `corpus`.

    With no corpus, `samples` tokens of the model's own text stand in for it. `transform` is the one
    that is drawn in full: `count` or `log`, which `auto` chooses by the size of the vocabulary.
    A sign is claimed only where both agree with the ranks.
    """
    check_choice("transform", transform, ("auto", *_TRANSFORMS))
    check_sampling(samples, seed)
    loaded = as_model(model)
    head = unembedding(loaded)
    vocab = len(head)
    windows, window_length = check_windows(loaded, windows, window_length, _USUAL_WINDOWS)
    if vocab < MIN_TOKENS:
        raise GptkitError(f"This model has {vocab} tokens, and the study needs {MIN_TOKENS}.")
    if transform == "auto":
        transform = "count" if vocab <= _MAX_VOCAB_FOR_COUNTS else "log"

    if corpus is None:
        documents = sample_documents(loaded, samples, seed)
        text = sampled_windows(loaded, documents, windows, window_length, seed)
        counts = count_written(loaded, documents)
    else:
        text, counts = scattered_windows(loaded, corpus, windows, window_length, seed)
    if np.ptp(counts) == 0:
        raise GptkitError(
            f"There is no variation in the counts from {text.source}: every token has a count of "
            f"{counts[0]:,}, so nothing can correlate with them. Use a corpus of natural text."
        )
    directions, probes = probe(loaded, text)
    norms = np.stack([*(layer.lengths(head) for layer in probes), row_norms(head)])
    fresh = [fresh_norms(loaded.config, n)[:vocab] for n in track(INIT_SEEDS, "Drawing weights")]

    def decomposed(scale: Callable[[Array], Array]) -> Decomposition:
        without_each = leave_one_out(documents[:, 1:], scale) if corpus is None else None
        return decompose(scale(counts), head, norms, fresh, probes, without_each)

    agreement = Agreement(by_count=decomposed(np.asarray), by_log=decomposed(np.log1p))

    options: dict[str, object] = {"samples": samples} if corpus is None else {"corpus": corpus}
    options |= {"seed": seed, "transform": transform}
    options |= {"windows": windows, "window_length": window_length}
    notes = (
        findings(agreement),
        _describe(text.source, transform, counts),
        *_limits(text, corpus is None),
    )
    return Frequency(
        origin=Origin.of("frequency", model, loaded, (), **options),
        notes=notes,
        inputs=inputs_of(corpus),
        source=text.source,
        transform=transform,
        counts=counts,
        norms=norms,
        lens=_mean_lens(loaded, text, directions, probes),
        agreement=agreement,
    )


def _mean_lens(
    model: Model, text: Windows, directions: Array, probes: list[Probes]
) -> JacobianLens:
    """Too few tokens to span the width give a lens of only their vectors."""
    vocabulary_only = len(directions) < model.config.n_embd
    rows = unembedding(model) @ directions.T if vocabulary_only else directions.T
    matrices = np.array([rows @ layer.mean() for layer in probes], np.float32)
    provenance = Provenance.of(model, text, vocabulary_only, done=len(text.ids))
    return JacobianLens(matrices.reshape(-1, *directions.shape), provenance)


def _limits(text: Windows, sampled: bool) -> list[str]:
    """What the intervals cover, and what they do not."""
    count, length = text.ids.shape
    errors = "windows, of sampled counts" if sampled else "windows"
    notes = [
        f"The lens is estimated from {count} × {length} tokens, at positions {text.first} to "
        f"{length - 2} of each window. The intervals include the error of the {errors} and of "
        "chance among the tokens. They hold for this source of text and this length of window: "
        "another can give other values, even of the other sign."
    ]
    if count == 1:
        notes.append("One window cannot show its own error, so the layers' intervals are -1 to 1.")
    if sampled:
        notes.append(
            "Counts from the model's own samples are not independent of its weights, and a short "
            "sample misses most rare tokens, so r depends on --samples. Give --corpus for counts "
            "from real text."
        )
    return notes


def _describe(source: str, transform: str, counts: Array) -> str:
    return (
        f"Frequency: {_TRANSFORMS[transform]} in {source} ({counts.sum():,} tokens). "
        f"{(counts == 0).sum():,} of the vocabulary's {len(counts):,} tokens were never seen."
    )


def _by_name(parts: Decomposition) -> dict[str, Correlation | None]:
    return {
        "static, trained": parts.static,
        **{f"static, seed {s}": c for s, c in zip(INIT_SEEDS, parts.initial, strict=True)},
        **{f"partial, layer {n}": c for n, c in enumerate(parts.partial, 1)},
    }


def _correlations(parts: Decomposition) -> dict[str, Any]:
    static = {key: values[0] for key, values in _columns("static", [parts.static]).items()}
    return static | _columns("init", parts.initial) | _columns("partial", parts.partial)


def _columns(name: str, values: list[Correlation | None]) -> dict[str, list[Any]]:
    return {
        f"{name}_r": [c and c.r for c in values],
        f"{name}_interval": [c and [c.low, c.high] for c in values],
        f"{name}_spearman": [c and c.spearman for c in values],
    }
