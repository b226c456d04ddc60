"""The kernel that keeps the best subsets."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jreg
from jreg import kernels
from tests.brute import Oracle
from tests.kernels.inputs import FOLDS, arrays
from tests.problems import awkward

CRITERIA = ["aic", "aicc", "bic", "cp", "adj_r2", "rss", "cv", 4.5]


@settings(max_examples=30)
@given(
    st.integers(0, 2**32),
    st.sampled_from(CRITERIA),
    st.sampled_from([0, 1e-4, 3e-6]),
    st.booleans(),
    st.booleans(),
)
def test_against_brute_force(seed, criterion, near, exact, intercept):
    rng = np.random.default_rng(seed)
    frame = awkward(rng, 24, 5, near=near, exact=exact, scales=True)
    X, y, names = frame.to_numpy()[:, :-1], frame.y.to_numpy(), frame.columns[:-1]
    weights, folds = rng.uniform(0.2, 5, 24), FOLDS if criterion == "cv" else None
    oracle = Oracle(frame, list(names), weights, intercept, folds)
    best = kernels.best_subsets(X, y, 6, criterion, folds, intercept=intercept, weights=weights)
    ranked = [terms for terms in map(list, oracle.admissible()) if oracle.is_ranked(terms)]
    expected = sorted(oracle.score(terms, criterion) for terms in ranked)[:6]
    winners, close = [list(names[mask]) for mask in best.masks], {"rtol": 1e-6, "atol": 1e-6}
    assert_allclose(best.score * (-1 if criterion == "adj_r2" else 1), expected, **close)
    assert_allclose([oracle.score(terms, criterion) for terms in winners], expected, **close)
    assert_allclose(best.rss, list(map(oracle.rss, winners)), rtol=1e-6)
    assert len(np.unique(best.masks, axis=0)) == 6


@pytest.mark.parametrize(("criterion", "p"), [("bic", 17), ("cv", 13)])
def test_mapped_searches_of_good_ill_and_aliased_data_equal_the_verbs(criterion, p):
    rng, folds = np.random.default_rng(1), np.arange(60) % 3 if criterion == "cv" else None
    frames = [awkward(rng, 60, p, **flaw) for flaw in ({}, {"near": 1e-5}, {"exact": True})]
    values = np.stack(frames)

    def search(values):
        return kernels.best_subsets(values[:, :-1], values[:, -1], 5, criterion, folds)

    mapped = jax.jit(jax.vmap(search))(values)
    for frame, score in zip(frames, mapped.score, strict=True):
        expected = jreg.subsets("y ~ .", frame, criterion, top=5, folds=np.arange(60) % 3).table[
            criterion
        ]
        assert_allclose(score, expected, rtol=1e-8)
        assert_allclose(search(frame.to_numpy()).score, expected, rtol=1e-8)


def test_the_smallest_exact_fit_wins():
    X, _ = arrays(p=10)
    best = kernels.best_subsets(X, X[:, 2] - 3 * X[:, 7])
    assert (np.flatnonzero(best.masks).tolist(), best.rss, best.score) == ([2, 7], 0, -np.inf)


def test_places_that_no_subset_fills():
    X, y = arrays(p=3)
    best = kernels.best_subsets(X[:3], y[:3], 6)
    assert sorted(best.masks.sum(axis=1)[:4]) == [0, 1, 1, 1]
    assert np.isnan([best.score[4:], best.rss[4:]]).all()
    assert not best.masks[4:].any()


def test_memory_does_not_grow_with_the_subsets():
    X = jnp.zeros((100, 36))
    compiled = jax.jit(kernels.best_subsets).lower(X, X[:, 0]).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2**25
