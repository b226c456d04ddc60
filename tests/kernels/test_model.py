"""The kernels for one model."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jreg import kernels
from tests.kernels.inputs import arrays


@pytest.mark.parametrize("intercept", [True, False])
def test_least_squares_by_the_normal_equations(intercept):
    X, y = arrays()
    design = np.column_stack([np.ones(24), X]) if intercept else X
    inverse = np.linalg.inv(design.T @ design)
    fit = kernels.least_squares(X, y, intercept)
    assert_allclose(fit.coef, inverse @ design.T @ y)
    assert_allclose(fit.std_error, np.sqrt(np.diag(inverse) * fit.rss / (24 - len(inverse))))


def test_vif_is_the_diagonal_of_the_inverse_correlation():
    X, _ = arrays()
    expected = np.diag(np.linalg.inv(np.corrcoef(X.T)))
    assert_allclose(kernels.vif(X).vif, expected)
    extended = np.column_stack([X, X[:, 0] - X[:, 2], np.ones(24)])
    assert_allclose(
        kernels.vif(extended).vif, [np.inf, expected[1], np.inf, expected[3], np.inf, np.inf]
    )


def test_float32_keeps_a_large_intercept():
    with jax.enable_x64(False):
        x = jnp.arange(10_000.0)
        assert_allclose(kernels.least_squares(x[:, None], 2020 + x).coef, [2020, 1], rtol=1e-5)


def test_more_columns_than_rows():
    X, y = arrays(p=30)
    fit = kernels.least_squares(X, y)
    assert (fit.rank, fit.rss) == (24, 0)
