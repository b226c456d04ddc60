"""The new rows that a fit with aliased columns cannot estimate."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jreg
from jreg.sklearn import BestSubsetRegressor
from tests.brute import Oracle
from tests.engine.linear.test_rank import STORED
from tests.problems import plain

CELLS = pd.DataFrame({"a": list("ppppqq"), "b": list("uuvvuu"), "y": [1, 2, 5, 6, 10, 11]})
NEW_CELLS = pd.DataFrame({"a": list("pqq"), "b": list("vuv")})


@pytest.mark.parametrize("data", [CELLS, [CELLS[:3], CELLS[3:]]], ids=["memory", "chunks"])
@pytest.mark.parametrize("terms", ["a * b", "0 + a:b", "a:b", "C(a, Sum) * C(b, Sum)"])
def test_an_empty_cell_is_not_predicted(terms, data):
    with pytest.warns(UserWarning, match="cannot estimate 1 of the new rows.*rows 2") as caught:
        found = jreg.lm(f"y ~ {terms}", data).predict(NEW_CELLS, "confidence")
    assert caught[0].filename == __file__
    assert_allclose(found.fit, [5.5, 10.5, np.nan])
    assert found.isna().all(axis=1).tolist() == found.isna().any(axis=1).tolist() == [0, 0, 1]


def test_results_of_other_verbs_do_not_predict_an_empty_cell():
    frame = pd.DataFrame({"a": list("pppqq") * 2, "c": list("klmlm") * 2})
    frame["y"] = np.tile([1, 2, 9, 8, 3], 2) + np.sin(np.arange(10))
    new = pd.DataFrame({"a": list("pq"), "c": list("kk")})
    calls = [
        lambda: jreg.subsets("y ~ a * c", frame, include=["a:c"]).best.predict(new),
        lambda: jreg.stepwise("y ~ a * c", frame, criterion=0).best.predict(new),
        lambda: jreg.average("y ~ a * c", frame).predict(new),
        lambda: jreg.ridge("y ~ a * c", frame).predict(new, 0),
    ]
    for call in calls:
        with pytest.warns(UserWarning, match="cannot estimate"):
            assert call().isna().tolist() == [False, True]


@pytest.mark.filterwarnings("error")
def test_a_penalty_or_a_small_model_predicts_with_fewer_rows_than_columns():
    frame = plain(14, 20)
    fitted, new = frame[:10], frame[10:]
    assert jreg.ridge("y ~ .", fitted).predict(new).notna().all()
    assert jreg.average("y ~ .", fitted, max_size=2).predict(new).notna().all()
    assert jreg.lm("y ~ .", fitted).predict(fitted).notna().all()


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.sampled_from(list(STORED)), st.sampled_from([12, 3000]))
def test_rows_on_and_off_the_plane_of_aliased_numbers(seed, store, n):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n + 4, 3)) + rng.choice([0, 30])
    X[-3] *= 1000
    frame = pd.DataFrame(X, columns=list("abz")).assign(c=X[:, 0] - 2 * X[:, 1], constant=0.1)
    frame.loc[n + 2, "c"] += 0.01
    frame.loc[n + 3, "constant"] = 0.1001
    frame = STORED[store](frame * 10.0 ** rng.integers(-2, 3, 5)).assign(y=rng.normal(size=n + 4))
    weights = 10.0 ** rng.uniform(-6, 0, n) * rng.choice([1e-6, 1e6])
    with pytest.warns(UserWarning, match="2 of the new rows.*'c', 'constant'"):
        found = jreg.lm("y ~ .", frame[:n], weights).predict(frame)
    expected = jreg.lm("y ~ a + b + z", frame[:n], weights).predict(frame)
    assert_allclose(found, [*expected[:-2], np.nan, np.nan], rtol=1e-7, atol=1e-9)


def test_an_estimator_does_not_predict_off_the_plane():
    frame = plain(3).assign(twin=lambda f: 2 * f.x0)
    X = frame[["x0", "x1", "twin"]]
    model = BestSubsetRegressor(include=["x0", "twin"]).fit(X, frame.y)
    with pytest.warns(UserWarning, match="cannot estimate"):
        assert np.isnan(model.predict(X[:2].assign(twin=[X.twin[0], 9]))).tolist() == [False, True]


def test_cross_validation_gives_a_column_that_a_fold_lacks_no_coefficient():
    frame, folds = CELLS.assign(y=CELLS.y * 1.0), np.array([0, 1, 0, 1, 2, 2])
    expected = Oracle(frame, ["a", "b"], folds=folds).cv(["a", "b"])
    assert jreg.cross_validate("y ~ a + b", frame, folds).cv.item() == pytest.approx(expected)
