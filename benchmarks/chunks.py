"""Benchmarks of data in chunks: 1e8 rows by 20 columns, which would fill 16 GB."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy.linalg import solve

import jreg
from benchmarks.case import Case, timed

ROWS, CHUNK_ROWS, COLUMNS = 10**8, 250_000, 20
NAMES = [*(f"x{j}" for j in range(1, COLUMNS)), "y"]


class Generated:
    """Each chunk is a random window on one pool of rows, so that making it costs nothing."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        pool = rng.normal(size=(COLUMNS, 4 * CHUNK_ROWS))
        pool[-1] += 3 + pool[:5].sum(axis=0)
        self.pool = pd.DataFrame(pool.T, columns=NAMES, copy=False)
        self.starts = rng.integers(0, 3 * CHUNK_ROWS, ROWS // CHUNK_ROWS)

    def __iter__(self):
        return (self.pool[start : start + CHUNK_ROWS] for start in self.starts)


def normal_equations(chunks):
    """What one would write by hand. It checks nothing, and squares the condition number."""
    gram = np.zeros((COLUMNS + 1, COLUMNS + 1))
    for chunk in chunks:
        rows = chunk.to_numpy()
        sums = rows.sum(axis=0, keepdims=True)
        gram += np.block([[len(rows), sums], [sums.T, rows.T @ rows]])
    return solve(gram[:-1, :-1], gram[:-1, -1], assume_a="pos")


def against_normal_equations(chunks, fit):
    seconds, coef = timed(normal_equations, chunks)
    assert fit.nobs == ROWS
    assert_allclose(fit.coef, coef, atol=1e-9)
    return {"normal equations summed by chunk": seconds}


def finds_the_true_terms(chunks, found):
    assert found.nobs == ROWS
    assert set(found.table.terms[0]) >= set(NAMES[:5])
    return {}


CASES = [
    Case(
        "`lm`, 1e8 rows by 20 columns in chunks",
        Generated,
        lambda chunks: jreg.lm("y ~ .", chunks),
        against_normal_equations,
        "under 2 GB",
        seeds=(101, 102),
    ),
    Case(
        "`subsets` by 10-fold CV, the same chunks",
        Generated,
        lambda chunks: jreg.subsets("y ~ .", chunks, "cv"),
        finds_the_true_terms,
        "under 2 GB",
        seeds=(101, 102),
    ),
]
