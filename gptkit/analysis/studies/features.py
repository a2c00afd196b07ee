"""The features that a sparse autoencoder finds in a text, and how much it misses."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from gptkit.analysis import cost
from gptkit.analysis.asked import Asked, Texts, numbered
from gptkit.analysis.figures.features import MOST_TOKENS, features_figure, most_features
from gptkit.analysis.labels import printable
from gptkit.analysis.measure.sae import SAE
from gptkit.analysis.measure.sae_file import SAELike, load_sae
from gptkit.analysis.measure.splicing import LOSSES, Spliced, splice
from gptkit.analysis.origin import ModelLike, as_model
from gptkit.analysis.pairs import UTF8, Data
from gptkit.analysis.prompt import labels_in_text, text_ids
from gptkit.analysis.result import Result
from gptkit.analysis.table import Table
from gptkit.analysis.task import spreads
from gptkit.base.arrays import Array
from gptkit.base.checks import check_int
from gptkit.base.defaults import DEFAULT_MODEL
from gptkit.base.errors import GptkitError
from gptkit.base.progress import track
from gptkit.runtime.model import Model
from gptkit.runtime.prompts import document_ids, typed_ids

MAX_TOKENS, MAX_TOP = 100_000, 100
DEFAULT_TOP, DEFAULT_NEW_TOKENS = 5, 20
_STEERING_SHARE = 0.5  # of the activation's mean length, if no strength is given
_POOR_ERROR = 0.7


class Steered(NamedTuple):
    """Two greedy continuations."""

    feature: int
    strength: float
    prompt: str
    plain: str
    steered: str


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Features(Result):
    name = "features"
    title = "SAE features"
    template = "features.html"
    guide = (
        "A sparse autoencoder writes each token's activation as a sum of a few learned features. "
        "The error is the length of what that sum misses, as a share of the activation's. The loss "
        "is the model's on the text: as it is, with the sum spliced in, and with zero there. The "
        "nearer the second is to the first, the more of what the model uses is in the features."
    )

    hook: str
    texts: list[Spliced]
    tokens: list[list[str]]  # a label for each row of each text's arrays
    steered: list[Steered]

    @property
    def active(self) -> float:
        """The mean number of features that are active at a token."""
        return float(np.concatenate([text.active for text in self.texts]).mean())

    @property
    def error(self) -> float:
        """The error of the reconstruction, as a mean over the tokens."""
        return float(np.concatenate([text.error for text in self.texts]).mean())

    @property
    def losses(self) -> dict[str, float]:
        """`original`, `spliced` and `zeroed`: in nats, over all tokens."""
        means = np.average(self._losses, 0, self._weights)
        return dict(zip(LOSSES, means.tolist(), strict=True))

    @property
    def recovered(self) -> float | None:
        """The share of the loss that zeroing adds which the features win back."""
        original, spliced, zeroed = self.losses.values()
        return (zeroed - spliced) / (zeroed - original) if zeroed - original > 1e-3 else None

    @property
    def _losses(self) -> Array:
        return np.array([text.losses for text in self.texts])

    @property
    def _weights(self) -> list[int]:
        return [len(text.ids) - 1 for text in self.texts]

    def table(self) -> Table:
        """A row for each token, with its strongest features and their activations."""
        rows = []
        for n, (text, tokens) in enumerate(zip(self.texts, self.tokens, strict=True), 1):
            for at, token in enumerate(tokens):
                listing = ", ".join(f"#{f} {value:.3g}" for f, value in _strongest(text, at))
                active, error = int(text.active[at]), float(text.error[at])
                rows.append((n, text.first + at, token, active, error, listing))
        return Table(("text", "position", "token", "active", "error", "strongest features"), rows)

    def _numbers(self) -> dict[str, Any]:
        deviations = spreads(**dict(zip(LOSSES, self._losses.T, strict=True)))
        texts = [
            {
                "token_ids": text.ids[text.first :],
                "tokens": tokens,
                "features": [list(map(list, _strongest(text, at))) for at in range(len(tokens))],
                "active": text.active.tolist(),
                "error": text.error.tolist(),
                "losses": dict(zip(LOSSES, text.losses.tolist(), strict=True)),
            }
            for text, tokens in zip(self.texts, self.tokens, strict=True)
        ]
        return {
            "hook": self.hook,
            "active": self.active,
            "error": self.error,
            "losses": self.losses,
            "spread": deviations,
            "recovered": self.recovered,
            "texts": texts,
            "steered": [one._asdict() for one in self.steered],
        }

    def _draw(self) -> Figure:
        text, tokens = self.texts[0], self.tokens[0][:MOST_TOKENS]
        found, values = text.features[: len(tokens)], text.activations[: len(tokens)]
        # Each token's best feature comes before any token's second. Columns follow the text.
        chosen = list(dict.fromkeys(found.T[values.T > 0].tolist()))[: most_features()]
        columns = [n for n in dict.fromkeys(found[values > 0].tolist()) if n in chosen]
        grid = ((found[..., None] == np.array(columns)) * values[..., None]).sum(1)
        title = f"The strongest features of {self.hook}"
        if len(self.texts) > 1:
            title += ", in text 1"
        losses = dict(zip(LOSSES, self._losses.T, strict=True))
        error = text.error[: len(tokens)]
        return features_figure(title, tokens, columns, grid, error, losses, self._weights)


def features(
    texts: Texts = None,
    model: ModelLike = DEFAULT_MODEL,
    *,
    sae: SAELike,
    pairs: Data = None,
    encoding: str = UTF8,
    top: int = DEFAULT_TOP,
    steer: int | None = None,
    strength: float | None = None,
    max_new_tokens: int | None = None,
) -> Features:
    """Each token's `top` features in `sae`, its error, and the loss with it spliced in.

    With `steer`, each text is also continued with that feature's direction added, `strength` times:
    by default, enough to be half as long as the activation is on average.
    """
    if steer is None and (strength, max_new_tokens) != (None, None):
        raise GptkitError("--strength and --max-new-tokens need --steer.")
    check_int("top", top, 1, MAX_TOP)
    new = DEFAULT_NEW_TOKENS if max_new_tokens is None else max_new_tokens
    new = 0 if steer is None else check_int("max_new_tokens", new, 1)
    asked = replace(Asked.of(texts, None, None, None, pairs, encoding), corrupted=[])
    loaded = as_model(model)
    fitted = load_sae(sae, model=loaded)
    if steer is not None:  # refuse now, not after the work
        fitted.steer(loaded, steer, 0 if strength is None else strength)
    rows = _encode(loaded, fitted, asked, new)

    spliced = [
        splice(loaded, fitted, ids, min(top, fitted.size)) for ids in track(rows, "Splicing")
    ]
    options = {"top": top, "steer": steer, "strength": strength, "max_new_tokens": max_new_tokens}
    source = asked.provenance("features", model, loaded, **fitted.options, **options)
    result = Features(
        origin=source["origin"],
        inputs=source["inputs"] + fitted.files,
        _caption=fitted.hook,
        hook=fitted.hook,
        texts=spliced,
        tokens=[labels_in_text(loaded.tokenizer, one.ids)[one.first :] for one in spliced],
        steered=[] if steer is None else _steer(loaded, fitted, spliced, steer, strength, new),
    )
    return replace(result, notes=_notes(result, fitted))


def _strongest(text: Spliced, at: int) -> list[tuple[int, float]]:
    both = zip(text.features[at].tolist(), text.activations[at].tolist(), strict=True)
    return [(feature, value) for feature, value in both if value > 0]


def _encode(model: Model, sae: SAE, asked: Asked, new: int) -> list[list[int]]:
    """Each text's ids, after the start token if the SAE was trained with one."""
    config, rows, tokens = model.config, [], 0
    encode = document_ids if sae.start_token else typed_ids
    for n, text in enumerate(asked.clean):
        with numbered(asked, n):
            rows.append(text_ids(model, text, config.n_positions, "an SAE's study", encode))
            if len(rows[-1]) < 2:
                raise GptkitError("The text is one token, and a loss needs two. Give more.")
        tokens += len(rows[-1]) + min(new, config.n_positions)
        if tokens > MAX_TOKENS:
            tokens = tokens * len(asked.clean) // len(rows)
            break
    logits = 2 * config.vocab_size * config.n_embd
    flops = tokens * (4 * cost.token_flops(config) + 3 * logits + 4 * sae.size * sae.width)
    if tokens > MAX_TOKENS:
        raise GptkitError(
            f"The texts come to about {tokens:,} tokens, and the limit is {MAX_TOKENS:,}. They "
            f"would cost {cost.describe(flops)}. Use a sample."
        )
    cost.check_cost(flops, f"These {tokens:,} tokens", "Use a sample.")
    return rows


def _steer(
    model: Model, sae: SAE, texts: list[Spliced], feature: int, strength: float | None, new: int
) -> list[Steered]:
    if strength is None:
        usual = np.concatenate([text.length for text in texts]).mean()
        strength = float(_STEERING_SHARE * usual / (np.linalg.norm(sae.direction(feature)) or 1))
    prompts = [text.ids for text in texts]
    plain, steered = (
        model.generate_batch(prompts, max_new_tokens=new, edits=edits)
        for edits in ([], [sae.steer(model, feature, strength)])
    )
    return [
        Steered(int(feature), float(strength), model.decode(text.ids[text.first :]), a.text, b.text)
        for text, a, b in zip(texts, plain, steered, strict=True)
    ]


def _notes(result: Features, sae: SAE) -> tuple[str, ...]:
    losses, recovered = result.losses, result.recovered
    notes = [
        f"At a token, {result.active:.1f} of {sae.size:,} features are active on average, and the "
        f"error is {result.error:.1%}.",
        "The loss is {original:.3f} nats, {spliced:.3f} with the SAE spliced in, and {zeroed:.3f} "
        "with zero there".format(**losses)
        + ("." if recovered is None else f": it recovers {recovered:z.1%}."),
    ]
    if sae.centre:
        notes.append("It reads each state less its mean over the width, as it was trained to.")
    if result.error > _POOR_ERROR:
        made_for = f" ({printable(str(sae.model_name))[:80]})" if sae.model_name else ""
        notes.append(
            f"That error is large. Check that this is the SAE's model{made_for}, and try "
            f"{'--no-centre' if sae.centre else '--centre'}."
        )
    if sae.context and max(len(text.ids) for text in result.texts) > sae.context:
        notes.append(f"It was trained on {sae.context:,} positions, and may fail at later ones.")
    return tuple(notes)
