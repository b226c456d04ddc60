"""The other ways in: arrays, Polars, Arrow, scikit-learn and the kernels."""

import jax
import numpy as np
from numpy.polynomial import chebyshev, polynomial

import jreg
from benchmarks import batched
from benchmarks.case import Case, timed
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


def in_float64(call):
    def finished(data):
        with jax.enable_x64():
            return jax.block_until_ready(call(data))

    return finished


def kernel(name, shapes, call, fields, peers, ready=lambda data: {}):
    """A kernel on NumPy at each shape, and compiled at the last. It takes the data's ``fields``."""

    def on(function):
        return lambda data: function(*(getattr(data, field) for field in fields.split()))

    yield from versus(f"`kernels.{name}`", shapes, on(call), peers, ready)
    compiled = in_float64(on(jax.jit(call)))
    yield from versus(f"`kernels.{name}` under `jit`", shapes[-1:], compiled, peers, ready)


def rss_and_max_vif(X, y, masks):
    fits = kernels.fit_subsets(X, y, masks)
    return fits.rss, fits.max_vif


def many_data_sets(data):
    rows = np.random.default_rng(0).integers(len(data.y), size=(1000, len(data.y)))
    return {"Xs": data.X[rows], "ys": data.y[rows]}


def many_labels(data):
    labels = np.random.default_rng(0).permuted(np.tile(data.fold, (20, 1)), axis=1)
    return some_masks(data) | {"labels": labels}


def least_aic_of_all(X, y):
    rss = kernels.all_subsets(X, y).rss
    sizes = jax.lax.population_count(np.arange(len(rss)))
    return rss[jax.lax.top_k(-len(y) * jax.numpy.log(rss) - 2 * sizes, 1)[1]]


EVERY_RSS = jax.jit(lambda X, y: kernels.all_subsets(X, y).rss)
BEST_RSS = jax.jit(jax.vmap(lambda X, y: kernels.best_subsets(X, y).rss))
BEST_OF_ALL = jax.jit(lambda *data: jax.lax.map(lambda each: least_aic_of_all(*each), data))
CV = jax.jit(lambda *arrays: kernels.cv_subsets(*arrays).cv)
MAPPED_CV = jax.jit(jax.vmap(CV, (None, None, None, 0)))
# A peer that took all 2^24 subsets would need minutes, so it fits these and its time is scaled up.
SAMPLED = np.arange(0, 2**24, 2**11 - 1)


def sampled_fits(data, rss):
    masks = (SAMPLED[:, None] >> np.arange(24) & 1).astype(bool)
    seconds, (expected, _) = timed(batched.fits, data.X, data.y, masks)
    np.testing.assert_allclose(np.asarray(rss)[SAMPLED], expected, rtol=1e-9)
    return {"batched NumPy, scaled from a sample": seconds * len(rss) / len(masks)}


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
        "least_squares",
        [TINY, WIDE, USUAL],
        lambda X, y: kernels.least_squares(X, y).coef,
        "X y",
        {"`lstsq`": lambda d: np.linalg.lstsq(d.A, d.y)[0]},
    ),
    *kernel(
        "fit_subsets",
        [USUAL],
        rss_and_max_vif,
        "X y masks",
        {"batched NumPy": lambda d: batched.fits(d.X, d.y, d.masks)},
        some_masks,
    ),
    *kernel(
        "cv_subsets",
        [USUAL],
        lambda *arrays: kernels.cv_subsets(*arrays).cv,
        "X y masks fold",
        {"batched NumPy": lambda d: batched.k_fold(d.X, d.y, d.masks, d.fold)},
        some_masks,
    ),
    *versus(
        "`kernels.cv_subsets` under `vmap` of 20 sets of labels",
        [Shape(500, 10)],
        in_float64(lambda d: MAPPED_CV(d.X, d.y, d.masks, d.labels)),
        {"a loop": in_float64(lambda d: [CV(d.X, d.y, d.masks, each) for each in d.labels])},
        many_labels,
    ),
    *versus(
        "`kernels.best_subsets` under `vmap` of 1,000 data sets",
        [Shape(200, 16)],
        in_float64(lambda d: BEST_RSS(d.Xs, d.ys)),
        {"`all_subsets` and `top_k`": in_float64(lambda d: BEST_OF_ALL(d.Xs, d.ys))},
        many_data_sets,
    ),
    Case(
        f"`kernels.all_subsets` under `jit`, {Shape(1000, 24)}",
        Shape(1000, 24).draw,
        in_float64(lambda d: EVERY_RSS(d.X, d.y)),
        sampled_fits,
    ),
    *kernel(
        "all_subsets",
        [Shape(2000, 14)],
        lambda X, y: kernels.all_subsets(X, y).rss,
        "X y",
        {"batched NumPy": lambda d: batched.fits(d.X, d.y, batched.every_mask(14))[0]},
    ),
    *kernel(
        "fit_degrees",
        [Shape(2000, 1)],
        lambda x, y: kernels.fit_degrees(x, y, 10)[:3:2],
        "x y",
        {"a loop of `lstsq` and `cond`": degrees_by_lstsq},
        curve,
    ),
    *kernel(
        "vif",
        [WIDE, USUAL],
        lambda X: kernels.vif(X).vif,
        "X",
        {"NumPy's `inv`": lambda d: np.diag(np.linalg.inv(np.corrcoef(d.X.T)))},
    ),
]
CASES = TABLES + ESTIMATORS + KERNELS
