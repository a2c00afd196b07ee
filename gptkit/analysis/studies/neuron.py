"""What a neuron, a direction or a feature responds to, and what it makes the model say."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from gptkit.analysis import cost
from gptkit.analysis.asked import Texts, listed
from gptkit.analysis.figures.neuron import Line, clipped, neuron_figure
from gptkit.analysis.labels import printable, shorten, token_labels
from gptkit.analysis.measure import units
from gptkit.analysis.measure.passages import Passage, Tally, most_active
from gptkit.analysis.measure.sae_file import SAELike, load_sae
from gptkit.analysis.origin import ModelLike, Origin, as_model, inputs_of
from gptkit.analysis.pairs import UTF8, Data, is_path, read_texts
from gptkit.analysis.prompt import labels_in_text
from gptkit.analysis.result import Result
from gptkit.analysis.spans import text_spans
from gptkit.analysis.table import Table
from gptkit.base.checks import check_int
from gptkit.base.defaults import DEFAULT_MODEL
from gptkit.base.errors import GptkitError
from gptkit.files.paths import at_home
from gptkit.files.textfile import TextPath
from gptkit.runtime.model import Model

MAX_TOP, DEFAULT_TOP = 1000, 20
_TOKENS_LISTED = 10
_CHARS_A_TOKEN = 20  # far more than any text averages
_SAMPLE_CHARS = 1 << 16  # of a corpus, from which its tokens are estimated


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Neuron(Result):
    name = "neuron"
    title = "Most exciting passages"
    template = "neuron.html"
    guide = (
        "The text is read in short windows. Each passage surrounds the most active token of a "
        "window, which is outlined. Indigo tokens have an activation above zero, and orange ones "
        "below it. The promoted tokens are those whose logits the unit raises directly, which says "
        "most in late blocks. These are only the extremes: weaker activations may mean something "
        "else."
    )

    unit: str
    passages: list[Passage]  # the most active first
    promoted: list[tuple[str, float]]  # tokens, with the direct effects on their logits
    suppressed: list[tuple[str, float]]  # the same, for the most negative effects
    tally: Tally
    _labels: list[list[str]]  # of each passage's tokens
    _spans: list[list[tuple[str, int]]]  # of each passage's text
    _lines: list[Line]

    def table(self) -> Table:
        """The passages, the most active first."""
        both = zip(self.passages, self._lines, strict=True)
        rows = [(one.activation, one.text, one.position, *line[1:]) for one, line in both]
        return Table(("activation", "text", "position", "before", "token", "after"), rows)

    def _numbers(self) -> dict[str, Any]:
        tally, (counts, edges) = self.tally, self.tally.histogram()
        both = zip(self.passages, self._labels, strict=True)
        return {
            "unit": self.unit,
            "passages": [asdict(one) | {"tokens": labels} for one, labels in both],
            "promoted": [{"token": token, "effect": effect} for token, effect in self.promoted],
            "suppressed": [{"token": token, "effect": effect} for token, effect in self.suppressed],
            "n_tokens": tally.tokens,
            "mean": tally.mean,
            "spread": tally.deviation,
            "share_positive": tally.positive / tally.tokens,
            "histogram": {"counts": counts.tolist(), "edges": edges.tolist()},
        }

    def _draw(self) -> Figure:
        effects = self.promoted, self.suppressed
        return neuron_figure(self._heading, self._lines, self.tally.histogram(), *effects)

    def _view_data(self) -> dict[str, Any]:
        passages = [
            {
                "caption": f"{one.activation:z.3f}, at token {one.position} of text {one.text}",
                "spans": spans,
                "tokens": list(zip(labels, one.activations, strict=True)),
                "peak": one.peak,
            }
            for one, labels, spans in zip(self.passages, self._labels, self._spans, strict=True)
        ]
        values = [value for one in self.passages for value in one.activations]
        return {"passages": passages, "lowest": min(values), "highest": max(values)}


def neuron(
    texts: Texts = None,
    model: ModelLike = DEFAULT_MODEL,
    *,
    neuron: str | tuple[int, int] | None = None,
    direction: ArrayLike | os.PathLike[str] | None = None,
    layer: int | None = None,
    sae: SAELike | None = None,
    feature: int | None = None,
    corpus: TextPath | None = None,
    column: str | None = None,
    pairs: Data = None,
    encoding: str = UTF8,
    tokens: int | None = None,
    top: int = DEFAULT_TOP,
) -> Neuron:
    """The `top` passages that most excite one unit, in the first `tokens` tokens of some text.

    The unit is a `neuron` such as "6.123", a `direction` in the residual stream at `layer`, or a
    `feature` of an `sae`. The text is `texts`, the file `corpus` (plain, or a table's `column`),
    or the clean prompts of `pairs`.
    """
    check_int("top", top, 1, MAX_TOP)
    if sum(source is not None for source in (texts, corpus, pairs)) != 1:
        raise GptkitError("Give the text to read in one way: as it is, by --corpus or by --pairs.")
    if column is not None and corpus is None:
        raise GptkitError("--column names a column of --corpus.")
    if pairs is not None and not is_path(pairs):
        texts, pairs = [text for [text] in read_texts(pairs, "clean", encoding)], None
    given = [] if texts is None else listed("texts", texts)
    loaded = as_model(model)
    loaded.bundle.weights()  # refuses a bundle that is not fp32
    unit, options, files = _unit(loaded, neuron, direction, layer, sae, feature)
    path, wanted = (corpus, column) if pairs is None else (pairs, "clean")

    def read() -> Iterator[Iterable[str]]:
        return map(_checked, given) if path is None else read_texts(path, wanted, encoding)

    a_token = cost.token_flops(loaded.config)
    limit = int(cost.MAX_FLOPS / a_token) if tokens is None else check_int("tokens", tokens, 1)
    is_pipe = path is not None and (path == "-" or at_home(path).is_fifo())
    expected = None if is_pipe else _likely_tokens(loaded, read(), limit)
    if tokens is not None:
        expected = min(tokens, expected or tokens)
    advice = f"Read a part of it with --tokens, up to {int(cost.MAX_FLOPS / a_token):,}."
    cost.check_cost(a_token * (expected or 0), f"Reading {expected or 0:,} tokens or more", advice)
    encoded = map(loaded.tokenizer.encode_chunks, read())
    passages, tally = most_active(loaded, unit, encoded, top, limit, expected)
    if not passages:
        raise GptkitError("The text is empty, so there is nothing to read.")

    up, down = _effects(loaded, unit)
    notes = [
        f"Over {tally.tokens:,} tokens, its mean is {tally.mean:z.3f} (SD {tally.deviation:.3f}), "
        f"and it is above zero on {tally.positive / tally.tokens:.1%} of them."
    ]
    if tokens is None and tally.tokens == limit:
        notes.append(f"Reading stopped there, at the limit of {cost.describe(cost.MAX_FLOPS)}.")
    if up:
        notes.append(f"It promotes {' '.join(shorten(token) for token, _ in up)}")
    labels = [labels_in_text(loaded.tokenizer, one.ids) for one in passages]
    options |= {"corpus": corpus, "column": column, "pairs": pairs, "tokens": tokens, "top": top}
    options["encoding"] = None if encoding == UTF8 else encoding
    return Neuron(
        origin=Origin.of("neuron", model, loaded, given, **options),
        notes=tuple(notes),
        inputs=inputs_of(path, *files),
        unit=unit.label,
        passages=passages,
        promoted=up,
        suppressed=down,
        tally=tally,
        _caption=unit.label,
        _labels=labels,
        _spans=[_spans(loaded, one) for one in passages],
        _lines=[_line(loaded, *both) for both in zip(passages, labels, strict=True)],
    )


def _unit(
    model: Model, neuron: Any, direction: Any, layer: Any, sae: Any, feature: Any
) -> tuple[units.Unit, dict[str, Any], tuple[TextPath, ...]]:
    """The unit, its options in a command, and the files that it came from."""
    match [value is not None for value in (neuron, direction, layer, sae, feature)]:
        case [True, False, False, False, False]:
            unit = units.of_neuron(model, neuron)
            return unit, {"neuron": unit.label.split()[-1]}, ()
        case [False, True, True, False, False]:
            files = (direction,) if isinstance(direction, str | os.PathLike) else ()
            options = {"direction": files[0] if files else "YOUR-VECTOR.npy", "layer": layer}
            return units.of_direction(model, direction, layer), options, files
        case [False, False, False, True, True]:
            sae = load_sae(sae, model=model)
            return (
                units.of_feature(model, sae, feature),
                sae.options | {"feature": feature},
                sae.files,
            )
    raise GptkitError(
        "Choose one thing to follow: --neuron, --direction with --layer, or --sae with --feature."
    )


def _checked(text: object) -> list[str]:
    if not isinstance(text, str):
        raise GptkitError(f"Expected text, not {type(text).__name__}.")
    return [text]


def _likely_tokens(model: Model, texts: Iterable[Iterable[str]], enough: int) -> int:
    """From the texts' size and their opening. Counting stops well past `enough` tokens."""
    opening, characters = "", 0
    for piece in (piece for text in texts for piece in text):
        opening += piece[: _SAMPLE_CHARS - len(opening)]
        characters += len(piece)
        if characters > _CHARS_A_TOKEN * enough:
            break
    return round(characters * len(model.encode(opening)) / max(1, len(opening)))


def _effects(model: Model, unit: units.Unit) -> list[list[tuple[str, float]]]:
    """The tokens that it promotes, and those that it suppresses."""
    if unit.writes is None:
        return [[], []]
    effects = units.logit_effects(model, unit.writes)
    order = np.argsort(effects)
    ends = order[::-1][:_TOKENS_LISTED], order[:_TOKENS_LISTED]
    return [
        list(zip(token_labels(model.tokenizer, ids), effects[ids].tolist(), strict=True))
        for ids in ends
    ]


def _spans(model: Model, passage: Passage) -> list[tuple[str, int]]:
    """The text on one line. Where an end of the passage cuts a character, it shows as `…`."""
    spans = text_spans(map(model.tokenizer.token_bytes, passage.ids))
    for end in (0, -1):
        text, count = spans[end]
        spans[end] = re.sub("^\ufffd+|\ufffd+$", "…", text), count
    return [(text.replace("\n", ""), count) for text, count in spans]


def _line(model: Model, passage: Passage, labels: list[str]) -> Line:
    sides = passage.ids[: passage.peak], passage.ids[passage.peak + 1 :]
    # The token's label has the whole of any character that it cuts.
    texts = (model.decode(ids).strip("\ufffd").replace("\n", "↵") for ids in sides)
    before, after = clipped(*map(printable, texts))
    return passage.activation, before, labels[passage.peak], after
