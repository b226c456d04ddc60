"""Measuring listed models, by each route."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jreg
from benchmarks.batched import refitted


@pytest.mark.parametrize(
    ("n", "p", "near"),
    [(60, 5, 1), (60, 5, 0.03), (60, 5, 0.02), (60, 5, 1e-3), (700, 470, 1), (700, 470, 1e-3)],
)
def test_folds_keep_their_digits_whether_solved_by_cross_products_or_by_qr(n, p, near):
    values = np.random.default_rng(0).normal(size=(n, p + 1))
    values[:, 1] = values[:, 0] + near * values[:, 1]
    frame = pd.DataFrame(values).add_prefix("x")
    fold = np.arange(n) % 10
    design = np.column_stack([np.ones(n), values[:, :-1]])
    found = jreg.cross_validate(f"x{p} ~ .", frame, fold)
    assert_allclose(found.cv, refitted(design, values[:, -1], fold), rtol=1e-12)
