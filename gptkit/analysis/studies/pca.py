"""The principal components of words' embeddings, at one layer or at all of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gptkit.analysis.figures.pca import CROWD_LABELS, MAX_LABELS, layers_figure, pca_figure
from gptkit.analysis.measure.words import Layer, check_layer, word_vectors
from gptkit.analysis.origin import ModelLike, as_model, inputs_of
from gptkit.analysis.result import Result
from gptkit.analysis.stats import components
from gptkit.analysis.stats.components import Components
from gptkit.analysis.stats.correlation import MIN_TOKENS, correlation
from gptkit.analysis.studies.word_set import WordSet, WordsLike, encode, gather, origin_of
from gptkit.analysis.table import Cell, Table
from gptkit.base.arrays import Array
from gptkit.base.defaults import DEFAULT_MODEL
from gptkit.base.errors import GptkitError
from gptkit.base.progress import track
from gptkit.files.textfile import TextPath
from gptkit.runtime.model import Model

SAVED_COMPONENTS = 10


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Pca(Result):
    name = "pca"
    title = "PCA of word embeddings"
    guide = (
        "Each word's vector is standardised. In the first panel the words are the variables: a ray "
        "ends at a word's loadings on the first two components, and rays that nearly coincide mean "
        "vectors that are nearly alike. PC1 is then what all the words share. In the second that "
        "shared part is removed first, so that words which lie together are alike in what sets "
        "them apart."
    )

    word_set: WordSet
    layer: Layer
    pooling: str
    start_token: bool
    vectors: Array  # [words, width]
    loadings: Components  # the words as variables: `.coordinates`, `.variances` and `.ratios`
    scores: Components  # the same, with the words as points

    def table(self) -> Table:
        words = self.word_set
        columns: dict[str, Any] = {
            "word": words.labels,
            "group": words.group_labels(),
            "ids": [" ".join(map(str, ids)) for ids in words.ids],
        }
        for name, part in (("loading", self.loadings), ("score", self.scores)):
            columns |= {f"PC{n + 1} {name}": part.coordinates[:, n].tolist() for n in range(2)}
        columns = {name: cells for name, cells in columns.items() if cells}
        return Table(list(columns), list(zip(*columns.values(), strict=True)))

    def _numbers(self) -> dict[str, Any]:
        saved = slice(SAVED_COMPONENTS)
        return {
            **self.word_set.to_dict(),
            "loadings": self.loadings.coordinates[:, saved].tolist(),
            "eigenvalues": self.loadings.variances[saved].tolist(),
            "explained_variance_ratio": self.loadings.ratios[saved].tolist(),
            "scores": self.scores.coordinates[:, saved].tolist(),
            "scores_variance_ratio": self.scores.ratios[saved].tolist(),
            "layer": self.layer,
            "pooling": self.pooling,
            "leading_space": self.word_set.leading_space,
            "start_token": self.start_token,
        }

    def _draw(self) -> Figure:
        where = "the static embedding" if self.layer == "static" else f"layer {self.layer}"
        title = f"PCA of {len(self.vectors):,} words at {where}"
        return pca_figure(title, self.word_set.marks(), self.loadings, self.scores)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PcaByLayer(Result):
    name = "pca-by-layer"
    title = "Where the groups part"
    guide = (
        "Separation is the words' mean silhouette, once what they share is removed: 1 when each "
        "word is far nearer its own group than any other, and 0 when the groups mix. Below are "
        "the words' first two scores at each layer."
    )

    word_set: WordSet
    layers: list[Layer]  # those that were measured
    scores: list[Array]  # each [words, 2]
    by_group: list[float | None]  # at each layer, the mean silhouette of the groups: -1 to 1
    by_token_count: list[float | None]  # the same, for words grouped by their token counts

    def table(self) -> Table:
        header = ("layer", "separation of groups", "separation by token count")
        rows: list[tuple[Cell, ...]] = list(
            zip(self.layers, self.by_group, self.by_token_count, strict=True)
        )
        return Table(header, rows)

    def _numbers(self) -> dict[str, Any]:
        return {
            **self.word_set.to_dict(),
            "layers": self.layers,
            "separation": self.by_group,
            "token_count_separation": self.by_token_count,
            "scores": [layer.tolist() for layer in self.scores],
        }

    def _draw(self) -> Figure:
        names = [str(layer) for layer in self.layers]
        marks = self.word_set.marks()
        return layers_figure(
            self.title, marks, names, self.scores, self.by_group, self.by_token_count
        )


def pca(
    words: WordsLike | None = None,
    model: ModelLike = DEFAULT_MODEL,
    *,
    file: TextPath | None = None,
    encoding: str = "utf-8",
    layer: Layer = -1,
    pooling: str = "mean",
    leading_space: bool = False,
    start_token: bool = False,
) -> Pca:
    """The PCA of `words`: a list, or a dict from word to group. `file` is a word list to read.

    `layer` indexes the hidden states, or is `static`. `pooling` is `mean`, `first` or `last`.
    """
    texts, groups = gather(words, file, encoding)
    loaded = as_model(model)
    layer = check_layer(loaded, layer)
    word_set = encode(loaded, texts, groups, leading_space)
    vectors = word_vectors(loaded, word_set.ids, [layer], pooling, start_token)[0]
    if np.allclose(vectors, vectors[0]):
        raise GptkitError("Every word has the same vector. Choose other words or another pooling.")
    loadings = components.loadings(vectors)

    notes = _token_count_note(loaded, word_set, loadings, start_token)
    if layer != "static":
        notes += _state_notes(loaded, word_set, pooling, start_token)
    if len(texts) > MAX_LABELS:
        notes.append(f"Each panel labels up to {CROWD_LABELS} words, chosen to lie far apart.")
    options = {"pooling": pooling, "leading_space": leading_space, "start_token": start_token}
    options["encoding"] = encoding != "utf-8" and encoding
    return Pca(
        origin=origin_of(words, file, word_set, model, loaded, layer=layer, **options),
        notes=tuple(notes),
        inputs=inputs_of(file),
        word_set=word_set,
        layer=layer,
        pooling=pooling,
        start_token=start_token,
        vectors=vectors,
        loadings=loadings,
        scores=components.scores(vectors),
    )


def pca_by_layer(
    words: WordsLike | None = None,
    model: ModelLike = DEFAULT_MODEL,
    *,
    file: TextPath | None = None,
    encoding: str = "utf-8",
    pooling: str = "mean",
    leading_space: bool = False,
    start_token: bool = False,
) -> PcaByLayer:
    """How far the groups of `words` lie apart at every layer. The arguments are as for `pca`."""
    texts, groups = gather(words, file, encoding)
    if groups is None or not 1 < len(set(groups)) < len(groups):
        raise GptkitError(
            "The view by layer needs two or more groups of words, one of them with two or more "
            "words. Give a file with the columns word,group (in Python, a dict will do)."
        )
    loaded = as_model(model)
    word_set = encode(loaded, texts, groups, leading_space)
    layers: list[Layer] = ["static"] if loaded.bundle.precision == "fp32" else []
    layers += range(loaded.config.n_layer + 1)
    single = [count == 1 for count in word_set.token_counts]
    scores, by_group, by_token_count = [], [], []
    all_vectors = word_vectors(loaded, word_set.ids, layers, pooling, start_token)
    for vectors in track(list(all_vectors), "Comparing layers"):
        scores.append(components.scores(vectors).coordinates[:, :2].copy())
        by_group.append(components.separation(vectors, groups))
        by_token_count.append(components.separation(vectors, single))

    notes = _baseline_notes(groups, single) + _state_notes(loaded, word_set, pooling, start_token)
    options = {"pooling": pooling, "leading_space": leading_space, "start_token": start_token}
    options["encoding"] = encoding != "utf-8" and encoding
    return PcaByLayer(
        origin=origin_of(words, file, word_set, model, loaded, by_layer=True, **options),
        notes=tuple(notes),
        inputs=inputs_of(file),
        word_set=word_set,
        layers=layers,
        scores=scores,
        by_group=by_group,
        by_token_count=by_token_count,
    )


def _token_count_note(
    model: Model, words: WordSet, loadings: Components, start_token: bool
) -> list[str]:
    counts = words.token_counts
    if min(counts) == max(counts):
        return []
    enough = len(counts) >= MIN_TOKENS  # any two words correlate perfectly
    link = correlation(np.array(counts), loadings.coordinates[:, 1]) if enough else None
    measured = f" (r = {link.r:+z.2f} between token count and the PC2 loading)" if link else ""
    remedy = "words of equal token count"
    if model.bundle.start_token is not None and not (start_token and words.leading_space):
        remedy = f"--leading-space --start-token, or {remedy}"
    return [
        f"Token-count trap: these words have from {min(counts)} to {max(counts)} tokens, so the "
        f"components may show token count as much as meaning{measured}. To check, try {remedy}."
    ]


def _baseline_notes(groups: list[str], single: list[bool]) -> list[str]:
    """About the dashed line, which needs both words of a `single` token and longer ones."""
    if len(set(single)) == 1:
        count = "is one token" if single[0] else "has several tokens"
        return [f"Every word {count}, so the separation by token count is undefined."]
    notes = [
        "The dashed line parts the same words by token count alone, so only a gap between the "
        "lines is evidence of meaning."
    ]
    if len(set(zip(groups, single, strict=True))) == len(set(groups)):
        notes.append(
            "Token-count trap: each group is all single tokens or all longer words, so the groups "
            "may part by token count and not by meaning."
        )
    return notes


def _state_notes(model: Model, words: WordSet, pooling: str, start_token: bool) -> list[str]:
    notes = []
    if not start_token and (pooling != "last" or 1 in words.token_counts):
        remedy = "" if model.bundle.start_token is None else " --start-token leaves it out."
        notes.append(f"Position 0, whose state is an outlier, is in the pooled vectors.{remedy}")
    if (precision := model.bundle.precision) != "fp32":
        notes.append(f"These are the {precision} bundle's states, which differ from fp32's.")
    return notes
