"""Batches of curves, under many folds and on a device."""

import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jreg
from benchmarks.batched import refitted
from jreg._engine.polynomial.curves import fit_curves
from jreg._engine.runtime.runner import Runner


@pytest.mark.parametrize("folds", [11, 23, 100, 129])
@pytest.mark.parametrize("n", [150, 2000])
def test_degrees_under_many_folds(n, folds):
    x, y = np.random.default_rng(folds).normal(size=(2, n))
    fold = np.arange(n) % folds
    expected = [refitted(np.vander(x, columns), y, fold) for columns in range(1, 6)]
    found = jreg.polynomial("y ~ x", {"x": x, "y": y}, 4, folds=fold)
    assert_allclose(found.table.cv, expected, rtol=1e-10)


@pytest.mark.parametrize("folds", [None, 4, 13])
def test_a_compiled_runner_gives_the_figures_of_numpy(folds):
    x, y, weights = np.random.default_rng(0).uniform(1, 2, size=(3, 200))
    row = np.arange(200)
    arguments = x, y, weights, row % 3, folds and row % folds, 4, False
    runner = Runner(jax.devices("cpu")[:1])
    chex.assert_trees_all_close(fit_curves(*arguments, runner), fit_curves(*arguments), rtol=1e-9)
    assert runner.used
