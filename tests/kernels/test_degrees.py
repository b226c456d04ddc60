"""The kernel for the degrees of a polynomial."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jreg
from jreg import kernels
from tests.kernels.inputs import arrays


def test_the_program_does_not_grow_with_the_degree():
    def length(degree):
        return str(jax.make_jaxpr(kernels.fit_degrees, 2)(*arrays()[0].T[:2], degree)).count(" = ")

    assert length(22) == length(16)


def test_condition_numbers_of_high_degrees():
    # On Chebyshev nodes, the standardized powers stay within the reach of an SVD.
    x = np.cos(np.pi * (np.arange(200) + 0.5) / 200)
    powers = np.vander(x / x.std(ddof=1), 28, increasing=True)
    expected = [np.linalg.cond(powers[:, :columns]) for columns in range(1, 29)]
    assert_allclose(kernels.fit_degrees(x, x, 27).cond_standardized, expected, rtol=1e-4)


def test_every_field_against_weighted_fits_of_each_degree():
    rng = np.random.default_rng(0)
    x, y, weights, folds = *rng.uniform(1, 4, (3, 40)), rng.integers(4, size=40) * 3
    fits = kernels.fit_degrees(x, y, 4, folds, weights=weights)
    for degree in range(5):
        powers = np.vander(x, degree + 1, increasing=True)

        def coef(rows, powers=powers):
            root = np.sqrt(weights[rows])
            return np.linalg.lstsq(powers[rows] * root[:, None], y[rows] * root)[0]

        assert_allclose(fits.coef[degree], np.pad(coef(folds >= 0), (0, 4 - degree)), rtol=1e-8)
        predicted = [powers[row] @ coef(folds != folds[row]) for row in range(40)]
        assert_allclose(fits.cv[degree], np.mean(weights * (y - predicted) ** 2))
    frame = pd.DataFrame({"x": x, "y": y})
    table = jreg.polynomial("y ~ x", frame, 4, weights=weights).table.sort_values("degree")
    for name in ("rss", "aic", "max_vif", "cond_raw", "cond_standardized"):
        assert_allclose(getattr(fits, name)[-len(table) :], table[name], rtol=1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gradients_are_finite_for_years(dtype):
    x = np.arange(1950, 2025, dtype=dtype)

    def conditions(x):
        fits = kernels.fit_degrees(x, jnp.sin(x), 12)
        return jnp.stack([fits.cond_standardized[12], fits.cond_raw[2], fits.max_vif[12]])

    gradients = jax.jit(jax.jacrev(conditions))(x)
    assert np.isfinite(gradients).all()
    step = np.eye(75)[3] * 1e-4
    up, down = (kernels.fit_degrees(x + s, x, 12).cond_standardized[12] for s in (step, -step))
    assert_allclose(gradients[0, 3], (up - down) / 2e-4, rtol=1e-2)


def test_float32_sees_that_a_fold_cannot_support_a_degree():
    x, y = np.array([[0, 0, 1, 1, 2, 2, 0, 1, 5], [1, 2, 4, 3, 7, 9, 0, 5, 8]], dtype=np.float32)
    single, double = (kernels.fit_degrees(x.astype(t), y, 3, n_folds=3) for t in (x.dtype, float))
    assert_allclose(single.cv, double.cv, rtol=1e-4)
