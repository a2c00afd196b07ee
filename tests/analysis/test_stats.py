"""The statistics, against scipy and against their definitions."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

from gptkit import GptkitError
from gptkit.analysis.stats import components
from gptkit.analysis.stats.correlation import chance_band, correlation
from gptkit.analysis.weights import nearest


def partial(r, x, y, z):
    xy, xz, yz = r(x, y).statistic, r(x, z).statistic, r(y, z).statistic
    return (xy - xz * yz) / np.sqrt((1 - xz**2) * (1 - yz**2))


@pytest.mark.parametrize("seed", range(5))
def test_correlations_match_scipy_with_ties(seed):
    random = np.random.default_rng(seed)
    z = random.normal(size=60)
    x, y = z + random.normal(size=60), random.poisson(np.exp(z))

    plain, expected = correlation(x, y), stats.pearsonr(x, y)
    assert plain.r == pytest.approx(expected.statistic)
    assert (plain.low, plain.high) == pytest.approx(expected.confidence_interval())
    assert plain.spearman == pytest.approx(stats.spearmanr(x, y).statistic)

    given = correlation(x, y, z)
    assert given.r == pytest.approx(partial(stats.pearsonr, x, y, z))
    assert given.spearman == pytest.approx(partial(stats.spearmanr, x, y, z))
    assert given.high == pytest.approx(np.tanh(np.arctanh(given.r) + 1.959964 / np.sqrt(56)))


def test_rounding_noise_is_undefined_and_not_a_correlation():
    z, y = np.random.default_rng(0).uniform(1, 2, (2, 65))
    assert correlation((3 * z).astype(np.float32), y, z) is None
    assert correlation(np.ones(65), y) is None
    assert correlation(y, y).low == pytest.approx(1)


def test_chance_leaves_its_band_one_time_in_twenty():
    x, y = np.random.default_rng(0).normal(size=(2, 4000, 65))
    outside = abs(stats.pearsonr(x, y, axis=1).statistic) > chance_band(65)
    assert outside.mean() == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize("words", [2, 6, 50])  # 50 is more than the width
def test_loadings_and_scores_match_their_definitions(words):
    vectors = np.random.default_rng(words).normal(3, 2, (words, 20))
    columns = stats.zscore(vectors.T)
    values, directions = np.linalg.eigh(np.cov(columns, rowvar=False))
    expected = directions[:, :-3:-1] * np.sqrt(values[:-3:-1])
    ours = components.loadings(vectors)
    np.testing.assert_allclose(ours.coordinates[:, :2], expected * np.sign(expected[0]))
    np.testing.assert_allclose(ours.ratios[:2], values[:-3:-1] / values.sum())

    left, sizes, _ = np.linalg.svd(columns.T - columns.T.mean(0), full_matrices=False)
    expected = (left * sizes)[:, :2]
    ours = components.scores(vectors)
    np.testing.assert_allclose(ours.coordinates[:, :2], expected * np.sign(expected[0]), atol=1e-6)
    assert ours.variances[0] == pytest.approx(expected[:, 0].var(ddof=1))


def test_two_words_have_no_second_score():
    vectors = np.random.default_rng(0).normal(size=(2, 20))
    assert not components.scores(vectors).coordinates[:, 1].any()


def test_a_constant_vector_is_named():
    with pytest.raises(GptkitError, match="word 2 is constant"):
        components.loadings(np.array([[1.0, 2, 3], [4, 4, 4]]))


def test_separation_is_the_mean_silhouette():
    random = np.random.default_rng(0)
    groups = np.array([0] * 5 + [1] * 8 + [2])
    vectors = random.normal(size=(3, 20))[groups] + random.normal(size=(14, 20))
    distinctive = stats.zscore(vectors, axis=1) - stats.zscore(vectors, axis=1).mean(0)
    total = 0
    for row, own in zip(cdist(distinctive, distinctive, "cosine")[:13], groups, strict=False):
        inside = row[groups == own].sum() / (sum(groups == own) - 1)
        outside = min(row[groups == other].mean() for other in {0, 1, 2} - {own})
        total += (outside - inside) / max(inside, outside)
    assert components.separation(vectors, groups.tolist()) == pytest.approx(total / 14)
    assert components.separation(vectors, [0] * 14) is None


def test_nearest_goes_by_angle_and_not_by_length():
    matrix = np.array([[1.0, 0], [9, 9], [0, 0], [0.1, 0.01], [-1, 0]])
    found = nearest(matrix, matrix[0], 9, skip=[0])
    assert found.rows.tolist() == [3, 1, 2, 4]
    assert found.cosines[1:] == pytest.approx([0.5**0.5, 0, -1])
