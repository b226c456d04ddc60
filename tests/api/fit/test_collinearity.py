"""vif, conditioning and ridge."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model

import jreg
from tests.data import from_r, shared


def test_vif_of_a_frame_an_array_and_one_side(cars):
    X = cars[["wt", "hp", "disp"]]
    expected = np.diag(np.linalg.inv(X.corr()))
    for arguments in [
        (X,),
        (X.to_dict("list"),),
        (X.to_numpy(),),
        ("~ wt + hp + disp", cars),
        ("~ .", X),
        (X, cars.mpg),
    ]:
        assert_allclose(jreg.vif(*arguments).vif, expected)
    table = jreg.vif(X.assign(total=X.wt + X.hp, const=1))
    assert_allclose(table.vif, [np.inf, np.inf, expected[2], np.inf, np.inf])


@pytest.mark.parametrize("terms", ["wt + hp + I(hp^2)", "0 + wt + hp + I(hp^2)"])
def test_conditioning_by_its_definition(cars, terms):
    X = np.column_stack([np.ones(32), cars.wt, cars.hp, cars.hp**2])[:, terms.startswith("0") :]
    X *= np.sqrt(cars.drat.to_numpy())[:, None]
    found = jreg.conditioning(jreg.lm(f"mpg ~ {terms}", cars, "drat"))
    _, values, vectors = np.linalg.svd(X / np.linalg.norm(X, axis=0), full_matrices=False)
    parts = (vectors / values[:, None]) ** 2
    assert_allclose(
        found.table, np.column_stack([values[0] / values, parts / parts.sum(axis=0)]), rtol=1e-8
    )
    expected = [np.linalg.cond(X), values[0] / values[-1], np.sqrt(np.linalg.det(X.T @ X))]
    assert_allclose([found.raw, found.scaled, found.sqrt_det], expected, rtol=1e-8)


def test_conditioning_with_an_aliased_column(cars):
    found = jreg.conditioning("mpg ~ wt + I(2 * wt)", cars)
    assert (found.raw, found.scaled, found.sqrt_det) == (np.inf, np.inf, 0)
    assert "Aliased" in repr(found)


def test_ridge_equals_mass():
    [case] = from_r("ridge")
    path = jreg.ridge("y ~ .", shared("cement"), case["penalties"])
    assert_allclose(path.path, case["coef"], rtol=1e-9)
    assert_allclose(path.table.gcv, case["gcv"], rtol=1e-9)


@pytest.mark.parametrize("rows", [32, 8])
@pytest.mark.parametrize("fold_count", [4, None])
def test_ridge_equals_scikit_learn(cars, rows, fold_count):
    cars, penalties = cars[:rows], [1e-3, 0.5, 20]
    weights, y, X = (
        cars.drat.to_numpy(),
        cars.mpg.to_numpy(),
        cars.drop(columns=["mpg", "drat"]).to_numpy(),
    )
    X = X / np.sqrt(np.diag(np.cov(X.T, aweights=weights, ddof=0)))
    labels = np.arange(rows) % (fold_count or rows)
    path = jreg.ridge("mpg ~ .", cars, penalties, labels, weights="drat")
    for penalty, cv in zip(penalties, path.table.cv, strict=True):
        model, errors = linear_model.Ridge(penalty, solver="svd"), np.empty(rows)
        for held in (labels == label for label in np.unique(labels)):
            errors[held] = y[held] - model.fit(X[~held], y[~held], weights[~held]).predict(X[held])
        assert cv == pytest.approx(np.mean(weights * errors**2))
        assert_allclose(path.predict(cars, penalty), model.fit(X, y, weights).predict(X))


def test_the_default_path_runs_from_least_squares_to_the_mean(cars):
    path, fit = pickle.loads(pickle.dumps(jreg.ridge("mpg ~ .", cars))), jreg.lm("mpg ~ .", cars)
    first, last = path.table.iloc[0], path.table.iloc[-1]
    assert_allclose([first.df, first.rss, first.max_vif], [10, fit.rss, jreg.vif(fit).vif.max()])
    assert first.cv == pytest.approx(jreg.cross_validate("mpg ~ .", cars).cv.iloc[0])
    assert last.df < 0.01
    assert 0 < path.penalty == path.table.penalty[path.table.cv.idxmin()]
    assert_allclose(path.predict(), path.coef.iloc[0] + cars.iloc[:, 1:] @ path.coef[1:])
    correlation = cars.iloc[:, 1:].corr().to_numpy()
    shrunk = np.linalg.inv(correlation + path.penalty / 32 * np.eye(10))
    assert path.table.max_vif[path.table.cv.idxmin()] == pytest.approx(
        np.diag(shrunk @ correlation @ shrunk).max()
    )
    assert repr(path).startswith("Ridge: mpg ~ cyl")


def test_ridge_shares_between_twins_and_refuses_bad_penalties(cars):
    coef = jreg.ridge("mpg ~ wt + twin + one", cars.assign(twin=cars.wt, one=1), 0).coef
    assert_allclose(
        coef[1:], jreg.lm("mpg ~ wt", cars).coef["wt"] * np.array([0.5, 0.5, 0]), atol=1e-12
    )
    for bad in ([-1], [], "auto", [np.nan]):
        with pytest.raises(jreg.InputError, match="penalty must be"):
            jreg.ridge("mpg ~ wt", cars, bad)
