"""What the model would predict if it stopped at each layer."""

import math
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gptkit.analysis.figures.grid import Grid, Key, Measure, lens_figure
from gptkit.analysis.grid import GridResult, cells
from gptkit.analysis.labels import quoted, token_label
from gptkit.analysis.measure.corpus import (
    OWN_SAMPLES,
    Corpus,
    count_written,
    read_corpus,
    sample_documents,
)
from gptkit.analysis.measure.jacobian import JacobianLens
from gptkit.analysis.measure.readout import Correction, Readout, read_out
from gptkit.analysis.origin import ModelLike, Origin, as_model, edit_notes, inputs_of
from gptkit.analysis.prompt import labels_in_text, text_ids
from gptkit.analysis.stats import unbias
from gptkit.analysis.table import Cell, Table
from gptkit.analysis.weights import row_norms, unembedding
from gptkit.base.arrays import Array
from gptkit.base.checks import check_choice
from gptkit.base.defaults import DEFAULT_MODEL
from gptkit.base.errors import GptkitError
from gptkit.files.paths import at_home
from gptkit.files.textfile import TextPath
from gptkit.runtime.edits import Edits
from gptkit.runtime.model import Model
from gptkit.runtime.prompts import one_token

MAX_TOKENS = 2048

_REGRESSED = {"lengths": "the lengths of the tokens' vectors", "logits": "the logits"}
_PLACES = ("1st", "2nd", "3rd", "4th", "5th")
_KEY_SHADES = (0, 0.25, 0.5, 0.75, 1)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Lens(GridResult):
    name = "lens"
    title = "Predictions by layer"
    guide = (
        "A lens reads a layer's state as a prediction of the next token. Each row is a position, "
        "and each cell holds the token that the layer ranks first, shaded by its probability. The "
        "last column is the model's own prediction. Entropy is how unsure a layer is, and KL is "
        "how far it is from the last. Point at a cell for more. Choose it to see its layer in "
        "full below, at that position."
    )

    kind: str  # "logit" or "jacobian"
    regress_frequency: str | None
    token_ids: list[int]
    tokens: list[str]
    layers: list[int]  # as `residual_stream` counts them
    token_id: int  # the one whose rank is followed
    readout: Readout  # what each layer predicts at each position
    labels: dict[int, str]  # of the predicted tokens, and the followed one
    vocab_size: int

    def table(self) -> Table:
        """A row for each cell, from the last position back: that one predicts what comes next."""
        out = self.readout
        rows: list[tuple[Cell, ...]] = []
        for position in reversed(range(len(self.tokens))):
            for n, layer in enumerate(self.layers):
                top = self.labels[out.top_ids[n, position, 0]]
                columns = out.top_probabilities[..., 0], out.rank, out.entropy, out.kl
                numbers = (column[n, position].item() for column in columns)
                rows.append((position, self.tokens[position], layer, top, *numbers))
        header = ("position", "token", "layer", "top token", "probability", self._rank, "entropy")
        return Table((*header, "KL"), rows)

    @property
    def _rank(self) -> str:
        return f"rank of {self.labels[self.token_id]}"

    def _numbers(self) -> dict[str, Any]:
        return {
            "lens": self.kind,
            "regress_frequency": self.regress_frequency,
            "token_ids": self.token_ids,
            "tokens": self.tokens,
            "layers": self.layers,
            "token_id": self.token_id,
            "token": self.labels[self.token_id],
            "top_tokens": cells(self.labels.__getitem__, self.readout.top_ids[..., 0]),
            **{name: values.tolist() for name, values in vars(self.readout).items()},
        }

    def _grid(self) -> Grid:
        out = self.readout

        def predictions(place: int, form: str) -> list[list[str]]:
            ids, shares = out.top_ids[..., place], out.top_probabilities[..., place]
            return cells(lambda token, share: form.format(self.labels[token], share), ids, shares)

        most = math.log(max(2, self.vocab_size))  # the entropy of a blind guess
        powers = [10**power for power in range(len(str(self.vocab_size)))]
        by_share = Key("Probability", [(f"{x:.0%}", x) for x in _KEY_SHADES])
        by_rank = Key("Rank", [(f"{rank:,}", 1 - math.log(rank) / most) for rank in powers])
        by_nats = Key("Nats", [(f"{x * most:.1f}", x) for x in _KEY_SHADES])

        def in_nats(name: str, nats: Array) -> Measure:
            return Measure(name, cells("{:z.2f}".format, nats), (nats / most).clip(0, 1), by_nats)

        shares = out.top_probabilities[..., 0]
        top = Measure("top token", predictions(0, "{}\n{:.0%}"), shares, by_share)
        ranks = cells("{:,}".format, out.rank)
        others = [
            Measure(self._rank, ranks, 1 - np.log(out.rank) / most, by_rank),
            in_nats("entropy", out.entropy),
            in_nats("KL to the last", out.kl),
        ]
        places = enumerate(_PLACES[: out.top_ids.shape[-1]])
        details = {name: predictions(place, "{1:.1%} {0}") for place, name in places}
        details |= {measure.name: measure.text for measure in others}
        return Grid(self.tokens, self.layers, [top, *others], details)

    def _draw(self) -> Figure:
        out = self.readout
        title = f"{self.kind.capitalize()} lens"
        if self.regress_frequency:
            title += f", with frequency regressed out of the {self.regress_frequency}"
        nats = {"Entropy": out.entropy[:, -1], "KL to the last layer": out.kl[:, -1]}
        return lens_figure(title, self._grid(), (self.labels[self.token_id], out.rank[:, -1]), nats)


def lens(
    text: str,
    model: ModelLike = DEFAULT_MODEL,
    *,
    lens: JacobianLens | TextPath = "logit",
    token: str | None = None,
    regress_frequency: str | None = None,
    corpus: TextPath | None = None,
    edits: Edits = (),
) -> Lens:
    """Read each layer's state at each position of `text` as a prediction.

    `lens` is "logit", "jacobian" (fitted once, then kept), a saved lens's file or a `JacobianLens`.
    `token` is the one whose rank is followed: by default the model's next token. Frequency can be
    regressed out of the lens's "lengths" or its "logits". Counts and fits use the file `corpus`, or
    else the model's own samples. `edits` change the pass over `text`, and no fit.
    """
    if regress_frequency is not None:
        check_choice("regress_frequency", regress_frequency, _REGRESSED)
    elif corpus is not None and lens != "jacobian":
        raise GptkitError("A corpus serves only --lens jacobian or --regress-frequency. Add one.")
    loaded = as_model(model)
    vocab = len(unembedding(loaded))
    ids = text_ids(loaded, text, min(MAX_TOKENS, loaded.config.n_positions), "the lens")
    followed = None if token is None else one_token(loaded.tokenizer, "followed token", token)
    opening_only = regress_frequency is None  # a fit needs no counts
    counted = None if corpus is None else read_corpus(loaded, corpus, opening_only=opening_only)
    jacobian = _jacobian(loaded, lens, counted)

    out = loaded.forward(ids, edits=edits, logits="last")
    if followed is None:
        followed = int(out.logits[0, :vocab].argmax())
    states, layers = out.residual_stream, list(range(loaded.config.n_layer + 1))
    notes = list(edit_notes(edits))
    if jacobian:  # it has no map for the embeddings
        layers = layers[1:]
        states = np.stack([jacobian.transport(layer - 1, states[layer]) for layer in layers])
        fit = jacobian.provenance
        notes.append(
            f"The Jacobian lens was fitted on {fit.windows_done} × {fit.window_length} tokens of "
            f"{fit.text}, from position {fit.first_position} on."
        )
    correct = None
    if regress_frequency:
        correct = _correction(loaded, regress_frequency, _frequency(loaded, counted), jacobian)
        notes.append(
            f"Frequency, as log(1 + count) in {counted.source if counted else OWN_SAMPLES}, is "
            f"regressed out of {_REGRESSED[regress_frequency]} at every layer but the last."
        )
    readout = read_out(loaded, states, out.hidden_states[-1], followed, correct)

    named = "SAVED-LENS.npz" if isinstance(lens, JacobianLens) else lens
    options = {"token": token, "regress_frequency": regress_frequency, "corpus": corpus}
    shown = {followed, *np.unique(readout.top_ids).tolist()}
    return Lens(
        origin=Origin.of("lens", model, loaded, [text], lens=named, **options),
        notes=tuple(notes),
        inputs=inputs_of(corpus, None if isinstance(lens, JacobianLens) else lens),
        kind="jacobian" if jacobian else "logit",
        regress_frequency=regress_frequency,
        token_ids=ids,
        tokens=labels_in_text(loaded.tokenizer, ids),
        layers=layers,
        token_id=followed,
        readout=readout,
        labels={token: token_label(loaded.tokenizer, token) for token in shown},
        vocab_size=vocab,
        _caption=quoted(text),
    )


def _jacobian(
    model: Model, lens: JacobianLens | TextPath, corpus: Corpus | None
) -> JacobianLens | None:
    if isinstance(lens, JacobianLens):
        lens.check(model)
        return lens
    if lens == "logit":
        return None
    if lens == "jacobian":
        return JacobianLens.fit(model, corpus)
    if not isinstance(lens, str | os.PathLike) or not os.path.exists(at_home(lens)):  # noqa: PTH110 (it never raises)
        raise GptkitError(f"The lens must be logit, jacobian or a saved lens's file, not {lens}.")
    return JacobianLens.load(lens, model)


def _frequency(model: Model, corpus: Corpus | None) -> Array:
    counts = corpus.counts if corpus else count_written(model, sample_documents(model))
    if np.ptp(counts) == 0:
        raise GptkitError(
            "Every token has the same count, so there is no frequency to regress out. "
            "Use a corpus of natural text."
        )
    frequency: Array = np.log1p(counts)
    return frequency


def _correction(
    model: Model, what: str, frequency: Array, jacobian: JacobianLens | None
) -> Correction:
    if what == "logits":
        return unbias.from_logits(frequency)
    norms = jacobian.token_norms(model)[:-1] if jacobian else row_norms(unembedding(model))[None]
    return unbias.from_lengths(frequency, norms)
