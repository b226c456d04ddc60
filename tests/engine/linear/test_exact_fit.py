"""Measuring listed models, by each route and on a device."""

import chex
import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jreg
from benchmarks.batched import refitted
from jreg._engine.linear.exact_fit import Problem
from jreg._engine.linear.sample import reduce_rows
from jreg._engine.runtime.runner import Runner
from jreg._folds import LEAVE_ONE_OUT, Folds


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


@pytest.mark.parametrize("folds", [Folds(np.arange(30) % 3), LEAVE_ONE_OUT], ids=["3", "loo"])
@pytest.mark.parametrize("flaw", [None, "aliased", "one row"])
def test_a_compiled_runner_gives_the_measures_of_numpy(folds, flaw):
    columns = np.random.default_rng(0).normal(size=(5, 30))
    if flaw:
        columns[2] = columns[0] + columns[1] if flaw == "aliased" else np.arange(30) == 7
    problem = Problem.by_column(reduce_rows(lambda rows: columns[:, rows], None, 30, True, folds))
    masks, runner = ~np.eye(4, dtype=bool), Runner(jax.devices("cpu")[:1])
    asked = {"cv": True, "vif": True, "condition": True}
    found = problem.measure(masks, runner=runner, **asked)
    chex.assert_trees_all_close(found, problem.measure(masks, **asked), rtol=1e-9)
    assert runner.used
