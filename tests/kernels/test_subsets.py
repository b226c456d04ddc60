"""The kernels for many subsets."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jreg
from jreg import kernels
from jreg.kernels.subsets import _sum_over_folds
from tests.brute import Oracle
from tests.kernels.inputs import FOLDS, MASKS, arrays
from tests.problems import awkward


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from([0, 1e-4, 3e-6]), st.booleans(), st.booleans())
def test_against_brute_force(seed, near, exact, intercept):
    frame = awkward(np.random.default_rng(seed), 24, 5, near=near, exact=exact, scales=True)
    X, y, names = frame.to_numpy()[:, :-1], frame.y.to_numpy(), frame.columns[:-1]
    masks = (np.arange(32)[:, None] >> np.arange(5) & 1).astype(bool)
    weights = np.random.default_rng(seed).uniform(0.2, 5, 24) if seed % 2 else None
    oracle = Oracle(frame, list(names), weights, intercept, FOLDS)
    models = [list(names[mask]) for mask in masks]
    rtol = 1e-9 + (1e-12 / near if near else 0)

    fits = kernels.fit_subsets(X, y, masks, intercept, weights=weights)
    assert fits.rank.tolist() == [oracle.rank(terms) for terms in models]
    for name in ("rss", "aic", "bic"):
        expected = [oracle.criteria(terms)[name] for terms in models]
        assert_allclose(getattr(fits, name), expected, rtol, 0 if name == "rss" else 24 * rtol)
    ranked = [oracle.is_ranked(terms) for terms in models]
    vifs = [
        oracle.max_vif(terms) if ok else np.inf for terms, ok in zip(models, ranked, strict=True)
    ]
    assert_allclose(fits.max_vif, vifs, rtol)
    conditions = [
        oracle.condition(t) if ok else np.inf for t, ok in zip(models, ranked, strict=True)
    ]
    assert_allclose(fits.condition, conditions, rtol)
    design = np.column_stack([np.ones(24), X]) if intercept else X
    assert_allclose((y - fits.coef @ design.T) ** 2 @ oracle.weights, fits.rss, rtol)
    assert_allclose(kernels.all_subsets(X, y, intercept, weights=weights).rss, fits.rss, rtol)
    cv = kernels.cv_subsets(X, y, masks, FOLDS, intercept, weights=weights).cv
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


def test_standard_errors_and_vifs_equal_those_of_lm():
    X, y = arrays()
    weights = np.linspace(0.5, 3, 24)
    fits = kernels.fit_subsets(X + 7, y, MASKS, weights=weights)
    for model in (3, 13, 15):
        mask = MASKS[model]
        fit, fitted = jreg.lm(X[:, mask] + 7, y, weights=weights), np.append(True, mask)
        assert_allclose(fits.std_error[model, fitted], fit.table.std_error)
        correlations = np.cov(X[:, mask].T, aweights=weights)
        assert_allclose(
            fits.vif[model, mask], np.diag(np.linalg.inv(correlations)) * np.diag(correlations)
        )
        assert np.isnan([fits.std_error[model, ~fitted], fits.vif[model, ~mask]]).all()


def test_mapped_labels_run_only_the_folds_that_there_are():
    ran = []

    def errors(fold):
        jax.debug.callback(ran.append, fold)
        return fold + 1

    labels = jnp.stack([jnp.arange(400) % 3, jnp.arange(400) % 3])
    totals = jax.vmap(lambda index: _sum_over_folds(errors, index, None))(labels)
    assert totals.tolist() == [6, 6]
    assert max(ran) == 2


def test_more_traced_folds_than_promised_give_nan():
    cv = jax.jit(lambda folds: kernels.cv_subsets(*arrays(), MASKS, folds, n_folds=3).cv)
    assert_allclose(cv(FOLDS), kernels.cv_subsets(*arrays(), MASKS, FOLDS).cv)
    assert np.isnan(cv(np.arange(24) % 4)).all()


@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
def test_many_models_of_good_ill_and_aliased_columns(array):
    rng = np.random.default_rng(0)
    numbers = rng.integers(2**17, size=70)
    masks = (numbers[:, None] >> np.arange(17) & 1).astype(bool)
    for near, exact in [(0, False), (3e-6, False), (0, True)]:
        frame = awkward(rng, 60, 17, near=near, exact=exact, scales=True)
        X, y, names = frame.to_numpy()[:, :-1], frame.y.to_numpy(), frame.columns[:-1]
        oracle, rtol = Oracle(frame, list(names)), 1e-12 + (1e-14 / near if near else 0)
        expected = [oracle.rss(list(names[mask])) for mask in masks]
        assert_allclose(np.asarray(kernels.all_subsets(array(X), y).rss)[numbers], expected, rtol)
        fits = kernels.fit_subsets(array(X), y, np.tile(masks, (3, 1)))
        assert_allclose(fits.rss, expected * 3, rtol)
        one_by_one = kernels.fit_subsets(X, y, masks)
        for field, same in zip(fits, one_by_one, strict=True):
            assert_allclose(field[-70:], same, 1e4 * rtol)
