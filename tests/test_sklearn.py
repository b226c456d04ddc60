"""The estimators keep scikit-learn's contract, and agree with its own fits and NumPy's."""

import importlib
import itertools
import pickle
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.polynomial import Polynomial
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils import estimator_checks

import jreg
from jreg.sklearn import BestSubsetRegressor, BestSubsetSelector, PolynomialRegressor

ESTIMATORS = [BestSubsetRegressor(), BestSubsetSelector(), PolynomialRegressor()]
ODD_NAMES = ["Intercept", "y", "a b", "a`b\\", "log(y)", "1", "y:1", "", "é^2", "scale", "lambda"]
pytestmark = pytest.mark.filterwarnings("ignore:No features were selected")


@pytest.fixture
def diabetes():
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    return X.iloc[:120, :6], y[:120]


def every_subset(X):
    return [list(s) for k in range(1, X.shape[1] + 1) for s in itertools.combinations(X, k)]


def penalised(y, fitted, coefficients, penalty, weights=1):
    return len(y) * np.log(np.sum(weights * (y - fitted) ** 2)) + penalty * coefficients


@pytest.mark.filterwarnings("ignore:Skipping check check_array_api_input")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_scikit_learns_checks(estimator):
    estimator_checks.check_estimator(estimator)
    estimator_checks.check_dataframe_column_names_consistency(repr(estimator), estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
    ],
)
def test_scikit_learns_checks_of_output(check):
    check("BestSubsetSelector", BestSubsetSelector(min_size=1))


@pytest.mark.parametrize(
    ("criterion", "weighted", "intercept"),
    [("aic", False, True), ("bic", True, True), ("aic", True, False)],
)
def test_best_subset_is_brute_forces(diabetes, criterion, weighted, intercept):
    X, y = diabetes
    weights = np.random.default_rng(0).uniform(0.2, 5, len(y)) if weighted else np.ones(len(y))
    penalty = 2 if criterion == "aic" else np.log(len(y))

    def fit(names):
        return LinearRegression(fit_intercept=intercept).fit(X[names], y, weights)

    best = min(
        every_subset(X),
        key=lambda names: penalised(y, fit(names).predict(X[names]), len(names), penalty, weights),
    )
    model = BestSubsetRegressor(criterion, fit_intercept=intercept)
    model.fit(X, y, sample_weight=weights if weighted else None)
    truth = fit(best)
    assert_allclose(model.coef_, pd.Series(truth.coef_, best).reindex(X.columns, fill_value=0))
    assert_allclose(model.intercept_, truth.intercept_)
    assert_allclose(model.predict(X[::-1]), truth.predict(X[best][::-1]))


def test_cv_takes_a_splitter_or_its_splits(diabetes):
    X, y = diabetes
    X = X.iloc[:, :4]
    splits = list(GroupKFold(3).split(X, groups=np.arange(len(y)) % 7))
    for cv in (KFold(4, shuffle=True, random_state=0), splits):
        errors = {
            tuple(names): np.mean(
                (y - cross_val_predict(LinearRegression(), X[names], y, cv=cv)) ** 2
            )
            for names in every_subset(X)
        }
        selector = BestSubsetSelector("cv", cv=cv).fit(X, y)
        assert tuple(selector.get_feature_names_out()) == min(errors, key=errors.get)
        assert_allclose(selector.search_.table.cv[0], min(errors.values()))


@pytest.mark.parametrize("estimator", [BestSubsetRegressor("cv"), PolynomialRegressor(3, "cv")])
def test_under_cv_a_weight_is_a_number_of_repeats(diabetes, estimator):
    X, y = diabetes[0][["age", "bmi", "bp"]].to_numpy(), diabetes[1].to_numpy()
    counts, groups = np.random.default_rng(1).integers(0, 4, len(y)), np.arange(len(y)) % 5
    rows = np.repeat(np.arange(len(y)), counts)

    def splits(labels):
        return [(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in range(5)]

    weighted = clone(estimator).set_params(cv=splits(groups)).fit(X, y, sample_weight=counts)
    repeated = clone(estimator).set_params(cv=splits(groups[rows])).fit(X[rows], y[rows])
    assert_allclose(weighted.predict(X), repeated.predict(X))


def test_any_name_can_be_chosen_included_or_excluded():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(80, len(ODD_NAMES))), columns=ODD_NAMES)
    beta = np.arange(1.0, X.shape[1] + 1)
    y = X @ beta + rng.normal(size=80) / 1000
    assert_allclose(BestSubsetRegressor().fit(X, y).coef_, beta, atol=1e-3)
    assert_allclose(PolynomialRegressor().fit(X, y).predict(X), y, atol=1e-2)
    for name in ODD_NAMES:
        only = BestSubsetSelector(include=[name], max_size=1).fit(X, y)
        assert only.get_feature_names_out().tolist() == [name]
        others = BestSubsetSelector(exclude=[name], min_size=len(ODD_NAMES) - 1).fit(X, y)
        assert X.columns[~others.support_].tolist() == [name]


def test_arrays_take_positions_and_scikit_learns_names(diabetes):
    X, y = diabetes
    named = BestSubsetSelector(include=["age"], exclusive=[["bmi", "bp"]]).fit(X, y)
    plain = BestSubsetSelector(include=[0], exclusive=[["x2", 3]]).fit(X.to_numpy(), y)
    assert plain.support_.tolist() == named.support_.tolist()
    assert plain.support_[0]
    assert plain.support_[2:4].sum() == 1
    assert plain.search_.table.terms[0] == tuple(plain.get_feature_names_out())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"include": ["BMI"]}, "Did you mean 'bmi'"),
        ({"exclude": [6]}, "exclude takes names, or positions from 0 to 5; found 6"),
        ({"include": [True, False]}, "found True"),
        ({"exclusive": ["age", "sex"]}, "exclusive takes groups"),
    ],
)
def test_a_wrong_feature_is_named(diabetes, options, message):
    with pytest.raises(jreg.InputError, match=message):
        BestSubsetRegressor(**options).fit(*diabetes)


def test_rows_are_matched_by_position(diabetes):
    X, y = diabetes
    X = X.assign(sex=X.sex.map({1: "f", 2: "m"}))
    relabelled = y.set_axis(y.index[::-1])
    expected = BestSubsetRegressor().fit(X, y.to_numpy()).predict(X)
    assert_allclose(BestSubsetRegressor().fit(X, relabelled).predict(X), expected)


def test_a_factor_is_one_feature(cars):
    X, y = cars[["wt", "cyl", "drat"]].astype({"cyl": "category"}), cars.mpg
    model = BestSubsetRegressor().fit(X, y)
    dummies = pd.get_dummies(X[["wt", "cyl"]], drop_first=True)
    assert_allclose(model.predict(X), LinearRegression().fit(dummies, y).predict(dummies))
    assert not hasattr(model, "coef_")
    selector = BestSubsetSelector().set_output(transform="pandas")
    assert selector.fit_transform(X, y).equals(X[["wt", "cyl"]])
    with pytest.raises(jreg.DataError, match="NaN in 'cyl'"):
        model.fit(X.assign(cyl=X.cyl.shift()), y)


def test_more_features_than_samples_do_not_fit_the_noise():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(10, 12)), rng.normal(size=10)
    assert BestSubsetSelector().fit(X, y).support_.sum() == 5
    assert BestSubsetSelector(max_size=12).fit(X, y).support_.sum() == 8
    assert BestSubsetSelector(min_size=7).fit(X, y).support_.sum() == 7


def test_an_unfinished_search_warns():
    rng = np.random.default_rng(0)
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        BestSubsetSelector(time_limit=1).fit(rng.normal(size=(400, 300)), rng.normal(size=400))


def test_grid_search_over_a_pipeline_with_names(diabetes):
    X, y = diabetes
    pipeline = make_pipeline(
        StandardScaler(), BestSubsetSelector("rss", include=["age"]), LinearRegression()
    ).set_output(transform="pandas")
    sizes, cv = [2, 3], KFold(3)
    grid = GridSearchCV(pipeline, {"bestsubsetselector__max_size": sizes}, cv=cv).fit(X, y)

    def score(size, train, test):
        def fitted(names):
            return LinearRegression().fit(X[names].iloc[train], y[train])

        allowed = [names for names in every_subset(X) if "age" in names and len(names) == size]
        best = max(allowed, key=lambda names: fitted(names).score(X[names].iloc[train], y[train]))
        return fitted(best).score(X[best].iloc[test], y[test])

    expected = [np.mean([score(size, *split) for split in cv.split(X)]) for size in sizes]
    assert_allclose(grid.cv_results_["mean_test_score"], expected)
    assert grid.best_estimator_[-1].feature_names_in_[0] == "age"
    assert_allclose(pickle.loads(pickle.dumps(grid)).predict(X), grid.predict(X))


@pytest.mark.parametrize("weighted", [False, True])
def test_polynomial_is_polyfits(weighted):
    rng = np.random.default_rng(0)
    x = rng.uniform(1990, 2020, 150)
    y = np.sin(x / 4) + rng.normal(size=150) / 5
    weights = rng.uniform(0.5, 2, 150) if weighted else np.ones(150)
    curves = [Polynomial.fit(x, y, degree, w=weights**0.5) for degree in range(11)]
    best = min(curves, key=lambda f: penalised(y, f(x), f.degree(), np.log(150), weights))
    model = PolynomialRegressor(criterion="bic").fit(x[:, None], y, sample_weight=weights)
    grid = np.linspace(1985, 2025, 9)
    assert model.degree_ == best.degree() > 2
    assert_allclose(model.predict(grid[:, None]), best(grid))


def test_a_surface_passes_over_constant_and_repeated_features():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 2)), columns=["u", "v"])
    y = X.u * X.v + X.u**2 + rng.normal(size=200) / 10
    truth = make_pipeline(PolynomialFeatures(2), LinearRegression()).fit(X, y).predict(X)
    X = X.assign(one=1.0, total=X.u + X.v)
    grid = GridSearchCV(PolynomialRegressor(criterion="bic"), {"max_degree": [1, 50]}, cv=2)
    model = grid.fit(X, y).best_estimator_
    assert (model.degree_, model.support_.tolist()) == (2, [True, True, False, False])
    assert_allclose(model.predict(X), truth)


def test_the_default_degree_leaves_half_the_samples_spare():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 4)), rng.normal(size=60)
    assert PolynomialRegressor().fit(X, y).search_.table.index.max() == 2  # a cubic has 35 columns
    assert PolynomialRegressor(min_degree=3).fit(X, y).degree_ == 3
    with pytest.raises(jreg.InputError):
        PolynomialRegressor(2, min_degree=3).fit(X, y)


def test_without_scikit_learn_the_error_names_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    monkeypatch.delitem(sys.modules, "jreg.sklearn")
    with pytest.raises(jreg.JregError, match=r'pip install "\.\[sklearn\]"'):
        importlib.import_module("jreg.sklearn")


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_devices_reach_the_verb_and_survive_cloning(estimator, diabetes):
    X, y = diabetes[0].iloc[:, 2:4], diabetes[1]
    with pytest.raises(jreg.InputError, match="devices must be"):
        clone(estimator).set_params(devices=3).fit(X, y)
    expected = clone(estimator).fit(X, y).search_.table
    for devices, stored in ("cpu", "cpu"), (jax.devices("cpu"), None):
        fitted = clone(clone(estimator).set_params(devices=devices)).fit(X, y)
        again = pickle.loads(pickle.dumps(fitted))
        assert (fitted.devices, again.devices) == (devices, stored)
        pd.testing.assert_frame_equal(again.search_.table, expected)
