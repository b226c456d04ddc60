"""One model's analysis of variance, by term."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jreg._api.estimates import Estimates
from jreg.errors import InputError


def f_test(sum_sq: Any, df: Any, variance: Any, df_resid: Any) -> tuple[Any, Any]:
    """The F statistic and its p-value; NaN where there is nothing to test."""
    with np.errstate(divide="ignore", invalid="ignore"):
        f = np.where(df > 0, np.maximum(sum_sq, 0) / df, np.nan) / variance
    return f, special.fdtrc(df, df_resid, f)


def by_term(estimates: Estimates, kind: Any) -> pd.DataFrame:
    if isinstance(kind, bool) or kind not in (1, 2, 3):
        raise InputError(f"type must be 1, 2 or 3; found {kind!r}.")
    if kind == 3:
        estimates = Estimates.of(estimates.design.with_sum_contrasts())
    formula, term_of = estimates.design.formula, estimates.term_of
    parents = formula.parents(powers=False)
    submodels: dict[bytes, tuple[np.ndarray, int]] = {}

    def submodel(chosen: np.ndarray) -> tuple[np.ndarray, int]:
        if (key := chosen.tobytes()) not in submodels:
            submodels[key] = estimates.submodel(chosen)
        return submodels[key]

    rows = {}
    for position, term in enumerate(formula.terms):
        if kind == 1:
            larger = term_of <= position
        elif kind == 2:
            larger = ~np.isin(term_of, [t for t, lower in enumerate(parents) if position in lower])
        else:
            larger = np.ones(len(term_of), dtype=bool)
        (inside, rank), (outside, lower_rank) = (
            submodel(larger),
            submodel(larger & (term_of != position)),
        )
        if rank > lower_rank:
            rows[term.name] = rank - lower_rank, ((outside - inside) ** 2).sum()
        elif kind != 1:
            rows[term.name] = 0, 0.0

    df_resid = estimates.df_resid
    df, sum_sq = np.array([*rows.values(), (df_resid, estimates.rss)]).T
    f, p = f_test(sum_sq, df, estimates.variance, df_resid)
    f[-1] = p[-1] = np.nan
    return pd.DataFrame(
        {"df": df.astype(int), "sum_sq": sum_sq, "f": f, "p": p}, index=[*rows, "Residuals"]
    )
