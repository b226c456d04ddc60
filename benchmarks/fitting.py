"""Benchmarks of single fits and of polynomial degrees."""

import functools

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from numpy.polynomial import Chebyshev
from numpy.testing import assert_allclose

import jreg
from benchmarks.case import Case, timed
from benchmarks.workloads import grouped, packaged, synthetic


def lm_against_statsmodels(frame, table):
    def theirs():
        fit = smf.ols("mpg ~ disp + hp + wt", frame).fit()
        return fit.params, fit.bse, fit.tvalues, fit.pvalues

    assert_allclose(table, np.transpose(theirs()), rtol=1e-9)
    return {"statsmodels": np.median([timed(theirs)[0] for _ in range(50)])}


def against_lstsq(frame, table):
    """The peer starts from a ready matrix, and gives no standard errors."""
    X = np.asfortranarray(np.column_stack([np.ones(len(frame)), frame.iloc[:, :-1]]))
    runs = [timed(np.linalg.lstsq, X, frame.y.to_numpy()) for _ in range(2)]
    assert_allclose(table.estimate, runs[0][1][0], atol=1e-9)
    return {"`numpy.linalg.lstsq`": min(seconds for seconds, _ in runs)}


def curve(seed, n=10_000):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, n)
    return pd.DataFrame({"x": x, "y": np.sin(x) + rng.normal(size=n), "fold": np.arange(n) % 10})


def curves(seed, groups=5000):
    sizes = np.random.default_rng(seed).integers(30, 200, groups)
    return curve(seed, sizes.sum()).assign(g=np.repeat(np.arange(groups), sizes))


def chebyshev_errors(frame, max_degree):
    x, y, fold = (frame[name].to_numpy() for name in ("x", "y", "fold"))
    errors = np.zeros(max_degree)
    for held in (fold == label for label in range(10)):
        training = x[~held], y[~held]
        for degree in range(1, max_degree + 1):
            errors[degree - 1] += ((y[held] - Chebyshev.fit(*training, degree)(x[held])) ** 2).sum()
    return errors / len(x)


def against_chebyshev(frame, table):
    runs = [timed(chebyshev_errors, frame, 20) for _ in range(3)]
    assert_allclose(table.cv[1:], runs[0][1], rtol=1e-9)
    return {"a loop of `Chebyshev.fit`": min(seconds for seconds, _ in runs)}


def against_chebyshev_by_group(frame, table):
    """The peer's time is for 100 groups, scaled to all."""
    groups = [group for _, group in frame[frame.g < 100].groupby("g")]
    seconds, errors = timed(lambda: [chebyshev_errors(group, 8) for group in groups])
    assert_allclose(table.cv.unstack().iloc[:100, 1:], errors, rtol=1e-7)
    return {"a loop of `Chebyshev.fit`": seconds * frame.g.nunique() / 100}


def fit_table(frame):
    return jreg.lm("y ~ .", frame).table


CASES = [
    Case(
        "`lm` with its table, mtcars",
        functools.partial(packaged, "datasets", "mtcars"),
        lambda frame: jreg.lm("mpg ~ disp + hp + wt", frame).table,
        lm_against_statsmodels,
        "2×; first call 0.1 s",
        tuple(range(50)),
    ),
    Case(
        "`lm` with its table, n = 1e6, p = 50",
        functools.partial(synthetic, "collinear", 50, n=10**6),
        fit_table,
        against_lstsq,
        "3×",
    ),
    Case(
        "The same with VIFs of 1e6, which needs QR",
        lambda seed: synthetic("collinear", 50, seed, 10**6).assign(x2=lambda f: f.x1 + f.x2 / 1e3),
        fit_table,
        against_lstsq,
    ),
    Case(
        "`lm` with its table, n = 1e7, p = 10 (800 MB)",
        functools.partial(synthetic, "noise", 10, n=10**7),
        fit_table,
        against_lstsq,
        "one further copy",
        (101, 102),
    ),
    Case(
        "Degrees 1 to 20 by 10-fold CV, n = 1e4",
        curve,
        lambda frame: jreg.polynomial("y ~ x", frame, 20, "cv", "fold").table,
        against_chebyshev,
        "20×",
        tuple(range(101, 111)),
    ),
    Case(
        "Degrees 1 to 8 by 10-fold CV, 5,000 groups of 30 to 200",
        curves,
        lambda frame: jreg.polynomial("y ~ x", frame, 8, "cv", "fold", by="g").table,
        against_chebyshev_by_group,
    ),
    Case(
        "The same for 20,000 groups of 50",
        functools.partial(grouped, 20_000),
        lambda frame: jreg.polynomial("y ~ x", frame, 8, "cv", "fold", by="g").table,
        against_chebyshev_by_group,
    ),
]
