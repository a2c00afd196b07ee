"""When a lens gives rare tokens longer vectors, is that the unembedding's doing, or the layers'?"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gptkit.analysis.figures.frequency import frequency_figure
from gptkit.analysis.figures.style import image_of
from gptkit.analysis.labels import token_labels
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
from gptkit.analysis.published import Published, published_for
from gptkit.analysis.result import Result
from gptkit.analysis.stats.correlation import MIN_TOKENS
from gptkit.analysis.stats.decomposition import (
    TRANSFORMS,
    Agreement,
    Decomposition,
    Transform,
    Verdict,
    decompose,
)
from gptkit.analysis.stats.jackknife import leave_one_out
from gptkit.analysis.stats.probes import Probes
from gptkit.analysis.studies.frequency_views import (
    FrequencyChecks,
    FrequencyScatter,
    most_disputed_layer,
)
from gptkit.analysis.table import Table
from gptkit.analysis.weights import row_norms, unembedding
from gptkit.base.arrays import Array
from gptkit.base.checks import check_choice, check_int
from gptkit.base.defaults import DEFAULT_MODEL
from gptkit.base.errors import GptkitError
from gptkit.base.progress import track
from gptkit.files.textfile import TextPath
from gptkit.runtime.model import Model

INIT_SEEDS = range(3)

_USUAL_WINDOWS = 32, 160  # for a narrow model, whose windows are longer, and for a wide one
# Counts of word pieces are too skewed for Pearson's r. Those of characters and bytes are not.
_MAX_VOCAB_FOR_COUNTS = 1000

_OF_LAYERS = {
    Verdict.RARE: "The lens favours rare tokens at {}.",
    Verdict.COMMON: "The lens favours common tokens at {}.",
    Verdict.DISPUTED: "Raw counts, log counts and ranks differ at {}, so no sign is claimed there.",
    Verdict.UNCLEAR: "Cannot be told from zero: {}.",
}
_OF_UNEMBEDDING = {
    Verdict.RARE: "Rare tokens have longer rows in W_U.",
    Verdict.COMMON: "Common tokens have longer rows in W_U.",
    Verdict.DISPUTED: "For W_U's own rows, raw counts, log counts and ranks differ.",
    Verdict.UNCLEAR: "For W_U's own rows, r cannot be told from zero.",
    None: "For W_U's own rows, r is undefined.",
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Frequency(Result):
    name = "frequency"
    title = "Decomposition of Frequency Confound: Static Geometry vs. Layer Dynamics"
    template = "frequency.html"
    guide = (
        "A lens can give rare tokens longer vectors, and so favour them. The bars show how much of "
        "that is fixed in the unembedding W_U: they correlate each row's length with its token's "
        "frequency, in fresh weights and in the trained ones. The red line shows what the layers "
        "add: it is the same correlation for the Jacobian lens's vectors, with the length of "
        "W_U's rows regressed out. At the last layer the lens is W_U itself, so nothing is left "
        "and r is undefined."
    )

    source: str
    transform: str
    labels: list[str]  # [vocab]: each token as it is shown
    counts: Array  # [vocab]: how often each token occurred
    norms: Array  # [layers, vocab]: the lens vectors' lengths; the last layer's are W_U's
    lens: JacobianLens  # the one that was fitted
    agreement: Agreement  # verdicts, `.static` and `.partial`: rare, common, unclear or disputed
    published: Published | None  # the published figure's values, if this is its character model

    @property
    def parts(self) -> Decomposition:
        """Correlations by the chosen transform: `.static`, `.initial`, and `.partial` by layer."""
        return self.agreement.by(self.transform)

    @property
    def unseen(self) -> int:
        """How many of the vocabulary's tokens never occurred."""
        return int((self.counts == 0).sum())

    def scatter(self, layer: int | None = None) -> FrequencyScatter:
        """Each token's length against its count, in W_U and in the lens at `layer`.

        By default that is the layer at which raw and log counts differ most.
        """
        if layer is None:
            layer = most_disputed_layer(self.agreement)
        else:
            layer = check_int("layer", layer, 1, len(self.norms) - 1)
        return FrequencyScatter(
            origin=self.origin,
            inputs=self.inputs,
            labels=self.labels,
            counts=self.counts,
            norms=self.norms,
            layer=layer,
        )

    def checks(self) -> FrequencyChecks:
        """The main figure with its intervals, and with r by the other transform and by ranks."""
        return FrequencyChecks(
            origin=self.origin,
            inputs=self.inputs,
            agreement=self.agreement,
            transform=self.transform,
        )

    def table(self) -> Table:
        return self.checks().table()

    def _numbers(self) -> dict[str, Any]:
        return {
            **self.checks()._numbers(),
            "layers": list(range(1, len(self.parts.partial) + 1)),
            "layers_not_told_from_zero": self.agreement.layers(Verdict.UNCLEAR),
            "init_seeds": list(INIT_SEEDS),
            "chance_band": self.parts.chance,
            "published": self.published and asdict(self.published),
            "scatter": self._views[0]._numbers()["panels"],
            "frequency_source": self.source,
            "frequency_transform": TRANSFORMS[self.transform].formula,
            "counted_tokens": int(self.counts.sum()),
            "unseen_tokens": self.unseen,
            "vocab_size": len(self.counts),
            "lens": asdict(self.lens.provenance),
        }

    def _draw(self) -> Figure:
        published = self.published if self.transform == "count" else None
        captions = _findings(self.agreement), _describe(self.source, self.transform, self.counts)
        return frequency_figure(self.title, self.parts, published, captions)

    def _files(self) -> dict[str, bytes]:
        """The further views add only their images. The study's own files hold their numbers."""
        files = super()._files()
        for view in self._views:
            files[f"{view.name}.png"] = view._png
            files[f"{view.name}.svg"] = image_of(view._figure, "svg")
        return files

    @cached_property
    def _views(self) -> tuple[Result, ...]:
        return self.scatter(), self.checks()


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
    that the main figure draws: `count` or `log`, which `auto` chooses by the size of the
    vocabulary. A sign is claimed only where both agree with the ranks. The result's `scatter()`
    and `checks()` are the two further figures, and each is a `Result` too.
    """
    check_choice("transform", transform, ("auto", *TRANSFORMS))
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

    def decomposed(by: Transform) -> Decomposition:
        without_each = leave_one_out(documents[:, 1:], by.apply) if corpus is None else None
        return decompose(by.apply(counts), head, norms, fresh, probes, without_each)

    agreement = Agreement(decomposed(TRANSFORMS["count"]), decomposed(TRANSFORMS["log"]))
    published = published_for(loaded)

    options: dict[str, object] = {"samples": samples} if corpus is None else {"corpus": corpus}
    options |= {"seed": seed, "transform": transform}
    options |= {"windows": windows, "window_length": window_length}
    notes = (
        _findings(agreement),
        _describe(text.source, transform, counts),
        *([_about_published(transform)] if published else []),
        *_limits(text, corpus is None),
    )
    return Frequency(
        origin=Origin.of("frequency", model, loaded, (), **options),
        notes=notes,
        inputs=inputs_of(corpus),
        source=text.source,
        transform=transform,
        labels=token_labels(loaded.tokenizer, range(vocab)),
        counts=counts,
        norms=norms,
        lens=_mean_lens(loaded, text, directions, probes),
        agreement=agreement,
        published=published,
    )


def _mean_lens(
    model: Model, text: Windows, directions: Array, probes: list[Probes]
) -> JacobianLens:
    """A vocabulary that is smaller than the width gives a lens of its own vectors only."""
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
        f"Frequency: {TRANSFORMS[transform].formula} in {source} ({counts.sum():,} tokens), "
        f"in which {(counts > 0).sum():,} of the vocabulary's {len(counts):,} tokens occur."
    )


def _about_published(transform: str) -> str:
    if transform != "count":
        return "To draw the published figure's values beside these, use --transform count."
    return (
        "This model has the shape and the characters of the published figure's, so the published "
        "values are drawn dashed. They are for raw counts in Tiny Shakespeare, and for another "
        "training. Their source states no method, and its last point is probably rounding noise."
    )


def _findings(agreement: Agreement) -> str:
    """What raw counts, log counts and ranks all support, in words."""
    found = [
        sentence.format(_as_ranges(layers))
        for verdict, sentence in _OF_LAYERS.items()
        if (layers := agreement.layers(verdict))
    ]
    return " ".join([*(found or ["No layer has a partial r."]), _OF_UNEMBEDDING[agreement.static]])


def _as_ranges(layers: Sequence[int]) -> str:
    """Such as `layers 1-3, 5`."""
    runs = np.split(layers, np.flatnonzero(np.diff(layers) > 1) + 1)
    spans = (f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"layer{'s' * (len(layers) > 1)} {', '.join(spans)}"
