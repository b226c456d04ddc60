"""The other ways in: arrays, Polars, Arrow, scikit-learn and the kernels."""

import jax
import numpy as np
from numpy.polynomial import chebyshev, polynomial

import jreg
from benchmarks import batched
from benchmarks.models import FACTOR, ILL, LONG, R_LM, TINY, USUAL, WIDE
from benchmarks.selection import best_by_aic, curve
from benchmarks.versus import R, Shape, lazy, versus
from jreg import kernels


def ols(data):
    fit = lazy("statsmodels.regression.linear_model:OLS")(data.y, data.A).fit()
    return np.transpose([fit.params, fit.bse])


def best_feature(data):
    selection = lazy("sklearn.feature_selection")
    return selection.SelectKBest(selection.f_regression, k=1).fit_transform(data.X, data.y)


def grid_of_degrees(data):
    steps = ("sklearn.preprocessing:PolynomialFeatures", "sklearn.linear_model:LinearRegression")
    search = lazy("sklearn.model_selection:GridSearchCV")(
        lazy("sklearn.pipeline:make_pipeline")(*(lazy(step)() for step in steps)),
        {"polynomialfeatures__degree": range(7)},
        scoring="neg_mean_squared_error",
        cv=data.folds,
    )
    return search.fit(data.X, data.X[:, 0] ** 3 + data.y).predict(data.X)


def some_masks(data):
    return {"masks": np.random.default_rng(0).random((1000, data.X.shape[1])) < 0.5}


def degrees_by_lstsq(data):
    """Each degree's RSS and raw condition number."""
    V, powers = chebyshev.chebvander(data.x, 10), polynomial.polyvander(data.x, 10)
    rss = [np.linalg.lstsq(V[:, :k], data.y)[1][0] for k in range(1, 12)]
    return rss, [np.linalg.cond(powers[:, :k]) for k in range(1, 12)]


def kernel(function, shapes, call, peers, ready=lambda data: {}):
    """A kernel on NumPy at each shape, and compiled at the last."""
    jitted = jax.jit(function, static_argnames=["max_degree"] * (function is kernels.fit_degrees))

    def compiled(data):
        with jax.enable_x64():
            return jax.block_until_ready(call(jitted, data))

    name = f"`kernels.{function.__name__}`"
    yield from versus(name, shapes, lambda d: call(function, d), peers, ready)
    yield from versus(f"{name} under `jit`", shapes[-1:], compiled, peers, ready)


TABLES = [
    *versus(
        "`lm(X, y)` with its table",
        [TINY, LONG, WIDE, ILL],
        lambda d: jreg.lm(d.X, d.y).table.iloc[:, :2],
        {"statsmodels": ols},
    ),
    *versus(
        "`lm` from Polars",
        [TINY, FACTOR],
        lambda d: jreg.lm(d.formula, d.table).table,
        R_LM,
        lambda d: {"table": lazy("polars:from_pandas")(d.frame)},
    ),
    *versus(
        "`lm` from Arrow",
        [LONG],
        lambda d: jreg.lm(d.formula, d.table).table,
        R_LM,
        lambda d: {"table": lazy("pyarrow:table")(d.frame)},
    ),
    *versus(
        "`subsets(X, y)`",
        [Shape(500, 35)],
        lambda d: jreg.subsets(d.X, d.y, min_size=1).table.rss,
        best_by_aic(10),
    ),
]
ESTIMATORS = [
    *versus(
        "`BestSubsetRegressor`, fit and predict",
        [Shape(2000, 30)],
        lambda d: d.model(min_size=1).fit(d.X, d.y).predict(d.X),
        {"lmSubsets": R("fitted(lmSelect(x, d$y, penalty = 'AIC'))", package="lmSubsets")},
        lambda d: {"model": lazy("jreg.sklearn:BestSubsetRegressor")},
    ),
    *versus(
        "`BestSubsetSelector` of one feature",
        [Shape(2000, 200)],
        lambda d: d.model("rss", max_size=1).fit_transform(d.X, d.y),
        {"`SelectKBest`": best_feature},
        lambda d: {"model": lazy("jreg.sklearn:BestSubsetSelector")},
    ),
    *versus(
        "`PolynomialRegressor` by 10-fold CV",
        [Shape(2000, 1)],
        lambda d: (
            d.model(6, criterion="cv", cv=d.folds).fit(d.X, d.X[:, 0] ** 3 + d.y).predict(d.X)
        ),
        {"`GridSearchCV`": grid_of_degrees},
        lambda d: {
            "model": lazy("jreg.sklearn:PolynomialRegressor"),
            "folds": lazy("sklearn.model_selection:PredefinedSplit")(d.fold),
        },
    ),
]
KERNELS = [
    *kernel(
        kernels.least_squares,
        [TINY, WIDE, USUAL],
        lambda f, d: f(d.X, d.y).coef,
        {"`lstsq`": lambda d: np.linalg.lstsq(d.A, d.y)[0]},
    ),
    *kernel(
        kernels.fit_subsets,
        [USUAL],
        lambda f, d: f(d.X, d.y, d.masks).rss,
        {"batched NumPy": lambda d: batched.fits(d.X, d.y, d.masks)[0]},
        some_masks,
    ),
    *kernel(
        kernels.cv_subsets,
        [USUAL],
        lambda f, d: f(d.X, d.y, d.masks, d.fold).cv,
        {"batched NumPy": lambda d: batched.k_fold(d.X, d.y, d.masks, d.fold)},
        some_masks,
    ),
    *kernel(
        kernels.all_subsets,
        [Shape(2000, 14)],
        lambda f, d: f(d.X, d.y).rss,
        {"batched NumPy": lambda d: batched.fits(d.X, d.y, batched.every_mask(14))[0]},
    ),
    *kernel(
        kernels.fit_degrees,
        [Shape(2000, 1)],
        lambda f, d: f(d.x, d.y, max_degree=10)[:3:2],
        {"a loop of `lstsq` and `cond`": degrees_by_lstsq},
        curve,
    ),
    *kernel(
        kernels.vif,
        [WIDE, USUAL],
        lambda f, d: f(d.X).vif,
        {"NumPy's `inv`": lambda d: np.diag(np.linalg.inv(np.corrcoef(d.X.T)))},
    ),
]
CASES = TABLES + ESTIMATORS + KERNELS
