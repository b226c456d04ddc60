"""Many folds and many columns: the right numbers in bounded memory, or a quick refusal."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jreg
from tests.brute import Oracle
from tests.problems import awkward, plain


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.sampled_from([2, 7, 33, 70]), st.booleans())
def test_any_number_of_folds_against_brute_force(seed, count, intercept):
    rng = np.random.default_rng(seed)
    frame = awkward(rng, 90, 5, 1, rng.choice([0, 1e-4]), exact=rng.random() < 0.5)
    frame.loc[[3, 40, 77], "f0"] = list("xyz")
    folds, weights = rng.permutation(90) % count, rng.uniform(0.5, 2, 90)
    terms = list(frame.columns[:-1])
    expected = Oracle(frame, terms, weights, intercept, folds).cv(terms)
    formula = f"y ~ {int(intercept)} + ."
    found = jreg.cross_validate(formula, frame, folds, weights=weights).cv.item()
    assert found == pytest.approx(expected, rel=1e-7)
    path = jreg.stepwise(formula, frame, "backward", "cv", folds=folds, weights=weights)
    assert path.table.cv[0] == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("verb", [jreg.cross_validate, jreg.ridge])
def test_memory_does_not_grow_with_a_triangle_for_each_fold(verb):
    frame = plain(60, 2000)
    tracemalloc.start()
    verb("y ~ .", frame, folds=1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * 60**2 * 8 / 2


def test_too_many_columns_or_folds_are_refused():
    frame = pd.DataFrame({"g": pd.Categorical(np.arange(50_000) % 9000), "y": np.arange(50_000)})
    for data in (frame, [frame[:25_000], frame[25_000:]]):
        with pytest.raises(jreg.TooLargeError, match="the limit is 5,000"):
            jreg.lm("y ~ g", data)
    with pytest.raises(jreg.TooLargeError, match="at most 5 folds"):
        jreg.cross_validate("y ~ g", frame.assign(g=pd.Categorical(frame.y % 3000)))
    with pytest.raises(jreg.TooLargeError, match="at most 500 folds"):
        jreg.subsets("y ~ .", plain(200, 1200), max_size=1, folds=600)
