"""Reducing many rows, by cross-products and by QR."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jreg


@pytest.mark.parametrize("near", [1, 1e-6])
def test_long_frames_by_row_or_column(near):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(300_000, 1)) + near * rng.normal(size=(300_000, 4))
    y = X.sum(axis=1) + rng.normal(size=len(X))
    X[5, 1] = np.nan
    complete = np.delete(np.column_stack([np.ones(len(X)), X, y]), 5, axis=0)
    expected = np.linalg.lstsq(complete[:, :-1], complete[:, -1], rcond=None)[0]
    for given_x in (X, pd.DataFrame(np.asfortranarray(X))):
        fit = jreg.lm(given_x, y)
        assert_allclose(fit.coef, expected, rtol=1e-11 / near)
    X[:] = 0
    assert_allclose(jreg.lm(complete[:, 1:-1], complete[:, -1]).residuals, fit.residuals, atol=1e-8)
