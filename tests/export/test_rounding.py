"""Rounding, against closed forms."""

import numpy as np
import pytest

from gptkit.export.rounding import error_feedback, round_int4, round_int8

RANDOM = np.random.default_rng(0)
MATRIX = RANDOM.standard_normal((151, 40), np.float32)
CORRELATED = RANDOM.standard_normal((600, 30), np.float32) @ RANDOM.standard_normal(
    (30, 151), np.float32
)


def test_the_feedback_factors_the_damped_inverse_covariance():
    covariance = (CORRELATED.T @ CORRELATED).astype(float)
    covariance += 0.05 * covariance.diagonal().mean() * np.eye(151)
    expected = np.linalg.cholesky(np.linalg.inv(covariance)).T
    np.testing.assert_allclose(error_feedback(CORRELATED), expected, atol=1e-3 * expected.max())


@pytest.mark.parametrize("rounder", [round_int8, round_int4])
def test_feedback_lowers_the_error_of_the_product(rounder):
    plain, compensated = (
        np.linalg.norm(CORRELATED @ (rounder(MATRIX, feedback).values - MATRIX))
        for feedback in (None, error_feedback(CORRELATED))
    )
    assert compensated < 0.6 * plain


@pytest.mark.parametrize("feedback", [None, error_feedback(CORRELATED)])
@pytest.mark.parametrize("matrix", [MATRIX, np.ones_like(MATRIX), np.zeros_like(MATRIX)])
def test_no_pair_of_int8_weights_can_saturate_16_bits(matrix, feedback):
    tensors = round_int8(matrix, feedback).tensors
    codes = tensors["weight"].astype(int)
    assert 255 * np.abs(codes[0:-1:2] + codes[1::2]).max() < 2**15
    np.testing.assert_allclose(codes * tensors["scale"], matrix, atol=0.2)
