"""What else users could pickle, and results whose cached properties have all been computed.

Run with each release's `jreg`, this file wrote reference/rest-0.1.0.pickle.gz (commit fb51bdf) and
reference/rest-0.2.0.pickle.gz (commit 960db8e). Never remake them.
"""

import gzip
import pickle
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

import jreg
from jreg import kernels

ROWS = np.arange(36)
FRAME = pd.DataFrame({name: np.sin(ROWS**2 + k * ROWS) for k, name in enumerate("yxzw")}).assign(
    g=np.array(list("abc"))[ROWS // 2 % 3], twice=lambda frame: 2 * frame.z
)
X, Y, MASKS = FRAME[["x", "z"]].to_numpy(), FRAME.y.to_numpy(), np.tri(2, dtype=bool)
OWN_CONTRASTS = [[1, 0], [0, 2], [-1, -1]]


def _lm(terms):
    return jreg.lm(f"y ~ {terms}", FRAME)


def _used(result):
    """Read every member, and call every method that needs no argument."""
    for name in dir(result):
        if not name.startswith("_") and name not in ("of", "ellipse", "partial"):
            member = getattr(result, name)
            if callable(member):
                member()
    if isinstance(result, jreg.Fit):
        jreg.vif(result), jreg.conditioning(result), result.anova(3), result.partial("x")
    return result


CALLS = {
    "summary": lambda: _lm("x + g").summary(),
    "regression table": lambda: jreg.regression_table(_lm("x"), _lm("x + g")),
    "vif": lambda: jreg.vif(_lm("x + z + g")),
    "anova": lambda: jreg.anova(_lm("x"), _lm("x + g")),
    "compare": lambda: jreg.compare(_lm("x"), _lm("z")),
    "cross_validate": lambda: jreg.cross_validate("y ~ x", FRAME, folds=3),
    "group fits": lambda: jreg.polynomial("y ~ x", FRAME, 2, folds=3, by="g", min_degree=1).best,
    **{
        f"contrasts {name}": lambda name=name: _lm(f"C(g, {name})")
        for name in ("Poly", "Helmert", "Diff", "contr.SAS", "OWN_CONTRASTS")
    },
    "used lm": lambda: _used(_lm("x + I(x^2) + z + twice + g")),
    "used subsets": lambda: _used(jreg.subsets("y ~ x + I(x^2) + g", FRAME, "cv", folds=3)),
    "used stepwise": lambda: _used(jreg.stepwise("y ~ x + I(x^2) + g", FRAME)),
    "used average": lambda: _used(jreg.average("y ~ x + I(x^2) + g", FRAME)),
    "used ridge": lambda: _used(jreg.ridge("y ~ x + I(x^2) + g", FRAME, [0, 1], "loo")),
    "used polynomial": lambda: _used(jreg.polynomial("y ~ log(x + 2)", FRAME, 2)),
    "least_squares": lambda: kernels.least_squares(X, Y),
    "fit_subsets": lambda: kernels.fit_subsets(X, Y, MASKS),
    "cv_subsets": lambda: kernels.cv_subsets(X, Y, MASKS, ROWS % 3),
    "all_subsets": lambda: kernels.all_subsets(X, Y),
    "fit_degrees": lambda: kernels.fit_degrees(X[:, 0], Y, 2),
    "kernel vif": lambda: kernels.vif(X),
}


def figures(result):
    """The result's numbers and predictions, in lists and dicts."""
    if isinstance(result, tuple):
        return {name: np.asarray(value).tolist() for name, value in result._asdict().items()}
    if isinstance(result, Mapping):
        return {group: figures(fit) for group, fit in result.items()}
    table = result if isinstance(result, pd.DataFrame) else result.table
    found = {"index": table.index.tolist(), "table": table.to_dict("list")}
    if hasattr(result, "best"):
        found["best"] = figures(result.best)
    if hasattr(result, "predict"):
        found["predicted"] = result.predict(FRAME[:6]).tolist()
    return found


if __name__ == "__main__":
    results = {name: call() for name, call in CALLS.items()}
    records = {name: (pickle.dumps(result), figures(result)) for name, result in results.items()}
    Path(sys.argv[1]).write_bytes(gzip.compress(pickle.dumps(records), mtime=0))
