"""Searches against brute force, on random problems."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jreg
from tests.brute import Oracle
from tests.problems import awkward

seeds = st.integers(0, 2**32)
CRITERIA = ["aic", "aicc", "bic", "cp", "adj_r2", "rss", "cv", 4.5]


def random_problem(rng, n, p, factors):
    near = rng.choice([0, 1e-3, 1e-5, 1e-9])
    frame = awkward(rng, n, p, factors, near, exact=rng.random() < 0.4, scales=rng.random() < 0.5)
    options = {
        "weights": rng.uniform(0.2, 5, n) if rng.random() < 0.4 else None,
        "folds": rng.permutation(n) % rng.choice([3, n]),
    }
    return frame, options, 1e-9 + (3e-13 / near if near > 1e-7 else 100 * near)


def assert_true_top(found, oracle, models, criterion, top, per_size, tolerance):
    scores = pd.Series([oracle.score(terms, criterion) for terms in models], dtype=float)
    sizes = pd.Series([len(terms) for terms in models])
    groups = scores.groupby(sizes if per_size else sizes * 0)
    expected = np.concatenate([np.sort(group)[:top] for _, group in groups])
    assert found.table.terms.is_unique
    assert set(found.table.terms) <= set(models)
    actual = [oracle.score(terms, criterion) for terms in found.table.terms]
    scale = 0 if criterion in ("rss", "cv") else oracle.n
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale)


@settings(max_examples=40)
@given(seeds)
def test_every_figure_of_every_model(seed):
    rng = np.random.default_rng(seed)
    frame, options, tolerance = random_problem(rng, 24, rng.integers(1, 6), rng.integers(0, 2))
    options["intercept"] = bool(rng.random() < 0.8)
    oracle = Oracle(frame, list(frame.columns[:-1]), **options)
    table = jreg.subsets("y ~ .", frame, top=None, **options).table
    assert set(table.terms) == set(filter(oracle.is_ranked, oracle.admissible()))
    for row in table.itertuples():
        expected = oracle.criteria(row.terms)
        del expected[4.5]
        for name, value in expected.items():
            slack = 0 if name == "rss" else oracle.n * tolerance
            assert getattr(row, name) == pytest.approx(value, rel=tolerance, abs=slack), name
        assert row.cv == pytest.approx(oracle.cv(row.terms), rel=10 * tolerance, abs=0)
        assert row.max_vif == pytest.approx(oracle.max_vif(row.terms), rel=10 * tolerance)
        assert row.condition == pytest.approx(oracle.condition(row.terms), rel=10 * tolerance)
        assert row.delta == pytest.approx(row.aic - table.aic[0], abs=1e-9)


@settings(max_examples=120)
@given(seeds)
def test_top_models_under_mixed_constraints(seed):
    rng = np.random.default_rng(seed)
    criterion = CRITERIA[rng.integers(len(CRITERIA))]
    wide = rng.random() < 0.3
    frame, options, tolerance = random_problem(rng, 30, 11 if wide else 6, rng.integers(0, 3))
    if criterion == "cv" and wide:
        options["folds"] %= 3
    terms = list(frame.columns[:-1])
    limits = {"max_size": int(rng.integers(2, 4)) if wide else None}
    if rng.random() < 0.3:
        limits["include"] = [terms[rng.integers(len(terms))]]
    if rng.random() < 0.3:
        limits["exclusive"] = [list(rng.choice(terms, 3, replace=False)) for _ in range(2)]
    if rng.random() < 0.3:
        limits["min_size"] = 2
    max_vif = rng.choice([None, None, 1.5, 4])
    top, per_size = int(rng.choice([1, 3, 10])), bool(rng.random() < 0.3)

    oracle = Oracle(frame, terms, **options)
    admissible = list(oracle.admissible(**limits))
    models = [terms for terms in admissible if oracle.is_ranked(terms, limits.get("include", ()))]
    models = [terms for terms in models if not max_vif or oracle.max_vif(terms) <= max_vif]
    found = jreg.subsets(
        "y ~ .", frame, criterion, top, per_size=per_size, max_vif=max_vif, **limits, **options
    )
    assert found.n_models == len(admissible)
    assert_true_top(found, oracle, models, criterion, top, per_size, 10 * tolerance)


@settings(max_examples=25)
@given(seeds, st.booleans(), st.booleans())
def test_interactions_span_what_lm_does(seed, hierarchy, intercept):
    rng = np.random.default_rng(seed)
    frame = awkward(rng, 60, 2, 2)
    terms = ["x0", "x1", "f0", "f1", "x0:x1", "x0:f0", "f0:f1"]
    oracle = Oracle(frame, terms, intercept=intercept)
    models = [
        model
        for model in oracle.admissible(hierarchy=hierarchy)
        if oracle.is_ranked(model, hierarchy=hierarchy)
    ]
    found = jreg.subsets(
        "y ~ " + " + ".join(terms), frame, top=12, hierarchy=hierarchy, intercept=intercept
    )
    assert_true_top(found, oracle, models, "aic", 12, False, 1e-9)
    for row in found.table.itertuples():
        assert jreg.lm(found.fit(row.Index).formula, frame).aic == pytest.approx(row.aic)


@settings(max_examples=20)
@given(seeds, st.sampled_from(["aic", "aicc", "cv"]), st.sampled_from([2, 4, None]))
def test_more_terms_than_rows(seed, criterion, max_size):
    rng = np.random.default_rng(seed)
    frame = awkward(rng, 8, 9 if max_size != 2 else 20, factors=1)
    folds = np.arange(8) % rng.choice([4, 8])
    oracle = Oracle(frame, list(frame.columns[:-1]), folds=folds)
    models = list(filter(oracle.is_ranked, oracle.admissible(max_size=max_size)))
    found = jreg.subsets("y ~ .", frame, criterion, max_size=max_size, folds=folds)
    assert_true_top(found, oracle, models, criterion, 10, False, 1e-7)


@settings(max_examples=20)
@given(seeds, st.sampled_from([4, 32]), st.sampled_from([3, None]))
def test_levels_that_a_training_fold_lacks(seed, fold_count, max_size):
    rng = np.random.default_rng(seed)
    frame = awkward(rng, 32, 4 if max_size is None else 7, factors=3)
    # One row alone has a level of two factors, once as the baseline, and an indicator of its own.
    frame.loc[0, ["f0", "f1"]] = "z", "A"
    frame.insert(0, "alone", np.isin(np.arange(32), [0, 4]).astype(float))
    frame.loc[1, "f2"] = "z"
    folds = np.arange(32) % fold_count
    oracle = Oracle(frame, list(frame.columns[:-1]), folds=folds)
    models = list(filter(oracle.is_ranked, oracle.admissible(max_size=max_size)))
    found = jreg.subsets("y ~ .", frame, "cv", 5, folds=folds, max_size=max_size)
    assert_true_top(found, oracle, models, "cv", 5, False, 1e-9)
    np.testing.assert_allclose(found.table.cv, [oracle.cv(terms) for terms in found.table.terms])
