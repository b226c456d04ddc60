"""The calls whose results release 0.2.0 pickled, and the figures that it gave for them.

Run with that release's `jreg`, this file wrote reference/results-0.2.0.pickle.gz. Never remake it.
"""

import gzip
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import jreg
from jreg.sklearn import BestSubsetRegressor, BestSubsetSelector, PolynomialRegressor


def _frame(start, rows):
    row = np.arange(start, start + rows)
    frame = pd.DataFrame({name: np.sin(row**2 + k * row) for k, name in enumerate("yxzw")})
    return frame.assign(
        y=frame.y + 2 * frame.x**2 + frame.z,
        twice=2 * frame.z,
        gappy=frame.w.where(row % 7 != 3),
        single=(frame.x + frame.z).astype(np.float32),
        year=1990 + row % 20,
        k=row % 3 + 2,
        g=np.array(list("abc"))[row // 2 % 3],
        o=pd.Categorical.from_codes(row % 2, ["low", "high"], ordered=True),
        flag=row % 5 < 2,
        code=np.array(["01", "02", "10"])[row % 3],
        day=(np.datetime64("2020-01-01") + row).astype("datetime64[ns]"),
    )


FRAME = _frame(0, 30).assign(weight=np.arange(30) % 4)
NEW = _frame(30, 6).assign(x=lambda new: new.x / 2)
FEATURES = ["x", "z", "w"]
FORMULA = "y ~ x + I(x^2) + I(z - mean(z)) + g + flag"


def _chunks():
    return (FRAME[start : start + 8] for start in range(0, 30, 8))


def _lm(terms, **options):
    return lambda: jreg.lm(f"y ~ {terms}", FRAME, **options)


# Every later release must predict these as 0.2.0 did.
CALLS = {
    "lm": _lm("x + I(x^2) + gappy + g + offset(w)", weights="weight"),
    "lm factors": _lm("g * x + o + C(k, Sum) + flag"),
    "lm baseline": _lm("0 + relevel(g, 'b') + factor(k) + C(o, Treatment('high'))"),
    "lm poly": _lm("poly(x, 3) + poly(z, 2, raw=TRUE)"),
    "lm splines": _lm("bs(x, df=4) + cr(year, df=3, constraints='center')"),
    "lm scale": _lm("scale(x) + center(z) + standardize(w) + I(year - min(year))"),
    "lm functions": _lm("log(k) + np.exp(x) + z.clip(0, 1) + I(w / w.std()) + I(x > 0)"),
    "lm years": _lm("year + I(year^2) + I(year^3)"),
    "lm aliased": _lm("z + twice + x"),
    "lm arrays": lambda: jreg.lm(FRAME[FEATURES], FRAME.y),
    "lm chunks": lambda: jreg.lm("y ~ x + I(x^2) + gappy + g + flag", _chunks(), "weight"),
    "subsets": lambda: jreg.subsets(FORMULA, FRAME, top=3, include=["g"]),
    "subsets cv": lambda: jreg.subsets("y ~ x * g + z + twice", FRAME, "cv", 3, folds=3),
    "subsets chunks": lambda: jreg.subsets("y ~ x + I(x^2) + z + g", _chunks(), "bic", 3),
    "stepwise": lambda: jreg.stepwise(FORMULA, FRAME, weights="weight"),
    "stepwise chunks": lambda: jreg.stepwise("y ~ x + z + g", _chunks()),
    "average": lambda: jreg.average(FORMULA, FRAME),
    "average chunks": lambda: jreg.average("y ~ x + z + g", _chunks()),
    "ridge": lambda: jreg.ridge(FORMULA, FRAME, [1, 2], 3),
    "ridge chunks": lambda: jreg.ridge("y ~ x + z + g", _chunks(), [1, 2], 3),
    "polynomial": lambda: jreg.polynomial("y ~ x", FRAME, 3, weights="weight"),
    "polynomial groups": lambda: jreg.polynomial("y ~ x", FRAME, 2, folds=3, by="g"),
    "polynomial surface": lambda: jreg.polynomial("y ~ x + z", FRAME, 2),
    "polynomial each": lambda: jreg.polynomial("y ~ x + z", FRAME, [2, 1], degrees="each"),
    "bootstrap": lambda: jreg.bootstrap(FORMULA, FRAME, reps=9),
    "simulate": lambda: jreg.simulate([1, 0], 20, estimators=["ols", "bic"], reps=3, draws=True),
    "conditioning": lambda: jreg.conditioning(FORMULA, FRAME),
    "regression_table": lambda: jreg.regression_table(_lm("x")(), _lm("x + g")()),
    "regressor": lambda: BestSubsetRegressor().fit(FRAME[FEATURES], FRAME.y, FRAME.weight),
    "regressor factor": lambda: BestSubsetRegressor(include=["g"]).fit(FRAME[["z", "g"]], FRAME.y),
    "selector": lambda: BestSubsetSelector(min_size=2).fit(FRAME[FEATURES], FRAME.y),
    "polynomial regressor": lambda: PolynomialRegressor(2).fit(FRAME[["x", "z"]], FRAME.y),
}
# 0.2.0 gave these terms a meaning other than R's, so a later release may refuse to predict them.
CHANGED_TERMS = {
    term: _lm(term)
    for term in [
        "flag:x",
        "0 + flag",
        "flag/x",
        "I((x > 0) + (z > 0) + (w > 0))",
        "pmin(x, z, w)",
        "I(2 * year %% 7)",
        "I(x - mean(x, trim=0.2))",
        "relevel(factor(k), ref=3)",
        "ifelse(k > 2, 0, gappy > 0)",
        "ifelse(k > 2, x, gappy)",
        "as.numeric(day)",
        "I(x - x.iloc[0])",
        "code",
        "log(code)",
        "x + z + single",
    ]
}
_MEMBERS = (
    "table coef vcov rss rank aic bic r2 nobs aliased inclusion size_distribution path penalty "
    "degree n_models gap exact models draws raw scaled support_ coef_ intercept_ degree_"
).split()


def plain(value):
    """Arrays and tables as lists and dicts, which open under any release of any library."""
    if isinstance(value, pd.DataFrame):
        return {str(name): plain(column) for name, column in value.items()}
    if isinstance(value, pd.Series):
        return {"index": value.index.tolist(), "values": value.tolist()}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def models(result):
    """The result, and the fits that it holds."""
    best = getattr(result, "best", None)
    held = {"best": best} if best is None or isinstance(best, jreg.Fit) else dict(best)
    if isinstance(result, jreg.Subsets):
        held["second"] = result.fit(1)
    return {"result": result} | {name: fit for name, fit in held.items() if fit is not None}


def figures(result):
    return {name: plain(getattr(result, name)) for name in _MEMBERS if hasattr(result, name)}


def predictions(result):
    if hasattr(result, "feature_names_in_"):
        method = getattr(result, "predict", None) or result.transform
        return plain(method(NEW[result.feature_names_in_]))
    if isinstance(result, jreg.Fit):
        return plain(result.predict(NEW, "prediction"))
    return plain(result.predict(NEW)) if isinstance(result, jreg.Average | jreg.Ridge) else None


def _record(result):
    return {
        "pickle": pickle.dumps(result),
        "repr": repr(result),
        "figures": {name: figures(model) for name, model in models(result).items()},
        "predictions": {name: predictions(model) for name, model in models(result).items()},
    }


if __name__ == "__main__":
    records = {name: _record(call()) for name, call in (CALLS | CHANGED_TERMS).items()}
    Path(sys.argv[1]).write_bytes(gzip.compress(pickle.dumps(records), mtime=0))
