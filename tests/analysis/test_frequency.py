"""The frequency decomposition, and the counts that it starts from."""

import tracemalloc
from collections import Counter
from dataclasses import replace
from itertools import combinations
from unittest.mock import Mock

import numpy as np
import pytest
from matplotlib.colors import to_hex
from scipy import stats

from gptkit import GptkitError
from gptkit.analysis import frequency
from gptkit.analysis.figures.style import GREY, INDIGO, RED
from gptkit.analysis.measure import backward, probing
from gptkit.analysis.measure import corpus as corpora
from gptkit.analysis.measure.fresh import fresh_norms
from gptkit.analysis.measure.windows import scattered_windows
from gptkit.analysis.stats.correlation import Correlation
from gptkit.analysis.stats.decomposition import Agreement
from gptkit.analysis.stats.scatter import scatter as scatter_of
from tests.gradients import mean_jacobians
from tests.tiny import relative_error

TEXT = "Now is the winter of our discontent\nMade glorious summer by this sun of York;\n\nAnd all"
FIT = {"windows": 2, "window_length": 24}


@pytest.fixture
def corpus(tmp_path):
    path = tmp_path / "corpus.txt"
    path.write_text(TEXT + "\n")
    return path


@pytest.mark.parametrize(
    ("family", "transform"), [("gpt2", "count"), ("gpt_neox", "log"), ("llama", "log")]
)
def test_every_number_matches_torch_and_scipy(make_tiny, corpus, family, transform):
    tiny = make_tiny(family=family, tie_word_embeddings=False, vocab_size=320)
    ids = tiny.model.encode(TEXT)
    counts = np.array([Counter(ids)[token] for token in range(257)])
    values = np.log1p(counts) if transform == "log" else counts
    head = tiny.reference.get_output_embeddings().weight.detach().numpy()[:257].astype(float)
    lengths = np.linalg.norm(head, axis=1)

    def left_over(y):
        return y - np.polyval(np.polyfit(lengths, y, 1), lengths)

    jacobians = mean_jacobians(tiny.reference, np.reshape(ids[:72], (3, 24)))
    squares = np.mean([np.vecdot(a, b) for a, b in combinations(head @ jacobians, 2)], 0)
    partial = [stats.pearsonr(left_over(np.sqrt(layer)), left_over(values))[0] for layer in squares]
    fresh = [fresh_norms(tiny.model.config, seed)[:257] for seed in range(3)]

    result = frequency(tiny.model, corpus, transform=transform, windows=3, window_length=24)
    assert relative_error(result.lens.matrices, jacobians.mean(0)) < 1e-4
    numbers = result.to_dict()
    assert numbers["static_r"] == pytest.approx(stats.pearsonr(lengths, values)[0])
    assert numbers["static_spearman"] == pytest.approx(stats.spearmanr(lengths, values)[0])
    assert numbers["init_r"] == pytest.approx([stats.pearsonr(n, values)[0] for n in fresh])
    assert numbers["partial_r"] == pytest.approx([*partial, None], abs=1e-5)
    assert numbers["frequency_source"] == "corpus.txt"
    assert numbers["frequency_transform"].startswith(transform)
    assert numbers["unseen_tokens"] == 257 - len(set(ids))


def test_the_figure_plots_the_results_own_numbers(tiny, corpus):
    result = frequency(tiny.model, corpus, **FIT)
    numbers, figure = result.to_dict(), result.figure()
    left, right = figure.axes
    assert figure.get_suptitle() == (
        "Decomposition of Frequency Confound: Static Geometry vs. Layer Dynamics"
    )
    _, line = left.lines  # the line of zero, and nothing else
    assert not left.collections and len(right.patches) == 4 and numbers["published"] is None
    assert line.get_color() == RED
    np.testing.assert_array_equal(line.get_ydata(), np.array(numbers["partial_r"], float))
    labels = [f"{r:+.3f}" for r in numbers["partial_r"][:-1]]
    assert [text.get_text() for text in left.texts] == ["undefined", *labels]
    assert line.get_xdata().tolist() == numbers["layers"] == [1, 2, 3]
    bars = right.containers[0]
    assert [bar.get_height() for bar in bars] == [*numbers["init_r"], numbers["static_r"]]
    assert [to_hex(bar.get_facecolor()) for bar in bars] == [GREY] * 3 + [INDIGO]
    band = result.checks().figure().axes[1].patches[0]
    assert band.get_height() == pytest.approx(2 * numbers["chance_band"])


def test_the_scatter_draws_the_points_behind_each_r_and_names_the_extreme_ones(tiny, corpus):
    result = frequency(tiny.model, corpus, **FIT)
    scatter, by_transform = result.scatter(layer=2), result.to_dict()["by_transform"]
    panels = scatter.figure().axes
    expected = [by_transform[name]["static_r"] for name in ("count", "log")]
    expected += [by_transform[name]["partial_r"][1] for name in ("count", "log")]
    for axes, r in zip(panels, expected, strict=True):
        x, y = np.asarray(axes.collections[0].get_offsets()).T
        assert stats.pearsonr(x, y)[0] == pytest.approx(r)
        assert f"r = {r:+.3f}" in axes.get_title()
        ends, line = axes.lines[0].get_data()
        assert line == pytest.approx(np.polyval(np.polyfit(x, y, 1), ends))

    lengths = result.norms[-1]
    points = np.column_stack([result.counts, lengths])
    assert np.array_equal(panels[0].collections[0].get_offsets(), points)
    extremes = result.counts.argmax(), lengths.argmax(), lengths.argmin()
    names = {f"“{result.labels[token]}”" for token in extremes}
    assert "“␣”" in names and names <= {text.get_text() for text in panels[0].texts}
    assert scatter.table().rows[0][:3] == ("␣", *tiny.model.encode(" "), TEXT.count(" "))

    gaps = np.subtract(*(by_transform[name]["partial_r"][:-1] for name in ("count", "log")))
    assert result.scatter().layer == 1 + abs(gaps).argmax()
    with pytest.raises(GptkitError, match="layer must be"):
        result.scatter(layer=3)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("partial", [False, True])
def test_the_influential_token_is_the_one_whose_removal_changes_r_most(seed, partial):
    points = np.random.default_rng(seed).lognormal(size=(3, 20))
    points[1] += points[2]

    def r_of(x, y, given):
        if partial:
            x, y = (v - np.polyval(np.polyfit(given, v, 1), given) for v in (x, y))
        return stats.pearsonr(x, y)[0]

    without = np.array([r_of(*np.delete(points, token, 1)) for token in range(20)])
    found = scatter_of(*points[: 2 + partial])
    assert found.influential == abs(without - r_of(*points)).argmax()
    assert found.r_without == pytest.approx(without[found.influential])


def test_a_correlation_that_rests_on_one_token_is_undefined_without_it():
    found = scatter_of(np.array([0, 0, 9, 0, 0]), np.array([1, 2, 9, 3, 1.5]))
    assert (found.influential, found.r_without) == (2, None)


def test_the_figure_says_which_layers_cannot_be_told_from_zero(tiny, corpus):
    result = frequency(tiny.model, corpus, **FIT)
    partial = [Correlation(r, r - 0.1, r + 0.1, r) for r in (0.05, -0.3, -0.2, -0.09, 0.4, 0)]
    parts = replace(result.parts, partial=[*partial, None])
    result = replace(result, agreement=Agreement(parts, parts))
    assert result.to_dict()["layers_not_told_from_zero"] == [1, 4, 6]
    figure = result.figure()
    checks = result.checks().figure().axes[0]
    (hollow,) = (line for line in checks.lines if line.get_markerfacecolor() == "white")
    assert hollow.get_xdata().tolist() == [1, 4, 6]
    assert figure.get_supxlabel().startswith(
        "The lens favours rare tokens at layers 2\u20133. The lens favours common tokens at layer "
        "5. Cannot be told from zero: layers 1, 4, 6."
    )


def test_a_sign_is_claimed_only_where_counts_logs_and_ranks_agree(tiny, corpus):
    result = frequency(tiny.model, corpus, **FIT)
    layers = [(-3, -4, -5), (-3, 3, 3), (-3, -3, 3), (0.5, 3, 3), (3, 3, 0.5), (0.5, -0.5, 0)]

    def parts(column):
        found = [(row[column] / 10, row[2] / 10) for row in layers]
        partial = [Correlation(r, r - 0.1, r + 0.1, by_rank) for r, by_rank in found]
        return replace(result.parts, static=partial[1], partial=[*partial, None])

    for transform, other in (("count", 1), ("log", 0)):
        made = replace(result, agreement=Agreement(parts(0), parts(1)), transform=transform)
        assert made.to_dict()["partial_verdict"] == ["rare", *["disputed"] * 4, "unclear", None]
        figure = made.figure()
        marks = {line.get_marker(): line for line in made.checks().figure().axes[0].lines}
        assert marks["D"].get_xdata().tolist() == [2, 3, 4, 5]
        assert marks["^"].get_ydata()[:-1].tolist() == [row[other] / 10 for row in layers]
        assert " ".join(figure.get_supxlabel().split()).startswith(
            "The lens favours rare tokens at layer 1. Raw counts, log counts and ranks differ at "
            "layers 2\u20135, so no sign is claimed there. Cannot be told from zero: layer 6. "
            "For W_U's own rows, raw counts, log counts and ranks differ."
        )


def test_the_findings_do_not_depend_on_the_transform_that_is_drawn(tiny, corpus):
    by_count, by_log = (frequency(tiny.model, corpus, transform=t, **FIT) for t in ("count", "log"))
    assert by_count.notes[0] == by_log.notes[0]
    assert by_count.to_dict()["by_transform"]["log"]["partial_r"] == by_log.to_dict()["partial_r"]
    assert [row[-1] for row in by_count.table().rows] == [row[1] for row in by_log.table().rows]


def test_one_window_claims_nothing(tiny, corpus):
    numbers = frequency(tiny.model, corpus, windows=1, window_length=24).to_dict()
    assert numbers["partial_interval"] == [[-1, 1], [-1, 1], None]


def test_sampled_counts_widen_the_static_interval(tiny):
    result = frequency(tiny.model, samples=640, **FIT)
    ours, plain = result.parts.static, stats.pearsonr(result.norms[-1], result.counts)
    assert ours.low < plain.confidence_interval().low - 1e-3 < ours.r


def test_windows_are_drawn_evenly_from_the_whole_corpus(tiny, corpus, monkeypatch):
    lines = [f"{n:04} {'.' * 14}\n" for n in range(1000)]
    corpus.write_text("".join(lines) + "end")
    drawn = [scattered_windows(tiny.model, corpus, 200, 20, seed)[0].ids for seed in (0, 1)]
    numbers = [{lines.index(tiny.model.decode(ids)) for ids in one.tolist()} for one in drawn]
    assert len(numbers[0]) == 200
    assert len(numbers[0] & numbers[1]) < 60
    assert stats.kstest(list(numbers[0]), stats.uniform(0, 1000).cdf).pvalue > 0.01

    def in_odd_pieces(_, chunks):
        ids = tiny.model.encode("".join(chunks))
        return (ids[at : at + 333] for at in range(0, len(ids), 333))

    monkeypatch.setattr(type(tiny.model.tokenizer), "encode_chunks", in_odd_pieces)
    assert np.array_equal(scattered_windows(tiny.model, corpus, 200, 20, 0)[0].ids, drawn[0])


def test_only_the_windows_that_were_lost_are_probed_again(tiny, corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("GPTKIT_HOME", str(tmp_path / "home"))
    first = frequency(tiny.model, corpus, windows=3, window_length=24)
    kept = sorted((tmp_path / "home").rglob("*.npz"), key=lambda path: path.stat().st_size)
    kept[-1].write_bytes(kept[-1].read_bytes()[:-50])
    passes = Mock(wraps=probing.pull_back)
    monkeypatch.setattr(probing, "pull_back", passes)
    assert frequency(tiny.model, corpus, windows=3, window_length=24).parts == first.parts
    assert passes.call_count == 1


def test_probes_too_large_for_memory_are_refused(tiny, corpus, monkeypatch):
    monkeypatch.setattr(backward, "MAX_GRADIENT_BYTES", 1000)
    with pytest.raises(GptkitError, match="fewer --windows"):
        frequency(tiny.model, corpus, **FIT)


def test_a_model_of_one_layer_has_only_an_undefined_point(make_tiny, corpus, tmp_path):
    result = frequency(make_tiny(n_layer=1).model, corpus, **FIT)
    assert result.to_dict()["partial_r"] == [None]
    images = [path.name for path in result.save(tmp_path) if path.suffix == ".png"]
    assert images == ["frequency.png", "frequency-scatter.png", "frequency-checks.png"]
    assert result.scatter().layer is None


def test_samples_are_labelled_seeded_and_do_not_count_the_given_token(tiny, monkeypatch):
    result = frequency(tiny.model, samples=640, **FIT)
    assert result.source == "the model's own samples"
    assert any("not independent" in note for note in result.notes)
    written = corpora.sample_windows(tiny.model.backend, 10, 65, 0)[:, 1:]
    assert np.array_equal(result.counts, np.bincount(written.ravel(), minlength=257))
    assert not np.array_equal(corpora.sample_documents(tiny.model, 640, seed=1)[:, 1:], written)
    monkeypatch.delattr(corpora, "sample_windows")  # they are remembered
    assert np.array_equal(corpora.sample_documents(tiny.model, 640)[:, 1:], written)


@pytest.mark.parametrize("saved", ["\ufeff" + TEXT, TEXT.replace("\n", "\r\n") + "\r\n"])
def test_a_corpus_counts_the_same_however_it_was_saved(tiny, corpus, tmp_path, saved):
    path = tmp_path / "mon texte é.txt"
    path.write_bytes(saved.encode())
    clean, other = (corpora.read_corpus(tiny.model, file) for file in (corpus, path))
    assert np.array_equal(clean.counts, other.counts)
    assert np.array_equal(clean.opening, other.opening)


def test_a_longer_corpus_takes_no_more_memory(tiny, corpus, monkeypatch):
    monkeypatch.setattr(corpora, "OPENING_TOKENS", 100)
    peaks = []
    for copies in (2000, 10_000):
        corpus.write_text(TEXT * copies)
        tracemalloc.start()
        counts = corpora.read_corpus(tiny.model, corpus).counts
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert counts[tiny.model.encode("Y")[0]] == copies
        assert counts.sum() == len(TEXT) * copies
    assert peaks[1] < 1.3 * peaks[0]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n\r\n", "is empty"),
        (b"Too short", "9 tokens"),
        ("café au lait".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_a_bad_corpus_is_named(tiny, corpus, contents, message):
    corpus.write_bytes(contents)
    with pytest.raises(GptkitError, match=message):
        frequency(tiny.model, corpus, **FIT)


@pytest.mark.parametrize(
    "option",
    [
        {"windows": 0},
        {"windows": float("nan")},
        {"window_length": 17},
        {"window_length": 161},
        {"samples": 0},
        {"seed": -1},
        {"transform": "sqrt"},
    ],
)
def test_options_are_checked_before_the_corpus_is_read(tiny, option):
    with pytest.raises(GptkitError, match=f"{next(iter(option))} must be"):
        frequency(tiny.model, "no such file", **option)
