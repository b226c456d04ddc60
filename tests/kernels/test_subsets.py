"""The kernels for many subsets."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jreg import kernels
from tests.brute import Oracle
from tests.kernels.inputs import FOLDS, MASKS, arrays
from tests.problems import awkward


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from([0, 1e-4, 3e-6]), st.booleans(), st.booleans())
def test_against_brute_force(seed, near, exact, intercept):
    frame = awkward(np.random.default_rng(seed), 24, 5, near=near, exact=exact, scales=True)
    X, y, names = frame.to_numpy()[:, :-1], frame.y.to_numpy(), frame.columns[:-1]
    masks = (np.arange(32)[:, None] >> np.arange(5) & 1).astype(bool)
    oracle = Oracle(frame, list(names), intercept=intercept, folds=FOLDS)
    models = [list(names[mask]) for mask in masks]
    rtol = 1e-9 + (1e-12 / near if near else 0)

    fits = kernels.fit_subsets(X, y, masks, intercept)
    assert fits.rank.tolist() == [oracle.rank(terms) for terms in models]
    for name in ("rss", "aic", "bic"):
        expected = [oracle.criteria(terms)[name] for terms in models]
        assert_allclose(getattr(fits, name), expected, rtol, 0 if name == "rss" else 24 * rtol)
    ranked = [oracle.is_ranked(terms) for terms in models]
    vifs = [
        oracle.max_vif(terms) if ok else np.inf for terms, ok in zip(models, ranked, strict=True)
    ]
    assert_allclose(fits.max_vif, vifs, rtol)
    design = np.column_stack([np.ones(24), X]) if intercept else X
    assert_allclose(((y - fits.coef @ design.T) ** 2).sum(axis=1), fits.rss, rtol)
    assert_allclose(kernels.all_subsets(X, y, intercept).rss, fits.rss, rtol)
    cv = kernels.cv_subsets(X, y, masks, FOLDS, intercept).cv
    assert_allclose(cv, [oracle.cv(terms) for terms in models], rtol)


def test_traced_masks_and_folds_compile_once():
    chex.clear_trace_counter()
    cv = jax.jit(chex.assert_max_traces(lambda *args: kernels.cv_subsets(*args).cv, n=1))
    for seed, folds in enumerate([FOLDS, np.arange(24)]):
        arguments = (*arrays(seed), MASKS, folds)
        assert_allclose(cv(*arguments), kernels.cv_subsets(*arguments).cv)
    X, y = arrays()
    traced = jax.jit(jax.grad(lambda y, folds: kernels.cv_subsets(X, y, MASKS, folds).cv.sum()))
    fixed = jax.jit(jax.grad(lambda y: kernels.cv_subsets(X, y, MASKS, FOLDS).cv.sum()))
    assert_allclose(traced(y, FOLDS), fixed(y))


@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
def test_more_models_than_one_batch(array):
    X, y = arrays(p=13)
    masks = (np.arange(2**13)[:, None] >> np.arange(13) & 1).astype(bool)
    everything = kernels.all_subsets if array is np.asarray else jax.jit(kernels.all_subsets)
    assert_allclose(everything(array(X), y).rss, kernels.fit_subsets(array(X), y, masks).rss)
