"""One model's analysis of variance, by term."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jreg._api.fit.estimates import Estimates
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
    parents = formula.parents(powers=False) if kind == 2 else []
    tester, rows = _Tester(estimates), {}
    containing: dict[int, list[int]] = {}
    for child, lower in enumerate(parents):
        for parent in lower:
            containing.setdefault(parent, []).append(child)
    for position, term in enumerate(formula.terms):
        larger = term_of <= position if kind == 1 else np.ones(len(term_of), dtype=bool)
        if position in containing:
            larger = ~np.isin(term_of, containing[position])
        df, sum_sq = tester.added(term_of == position, larger)
        if df or kind != 1:
            rows[term.name] = df, sum_sq
    df_resid = estimates.df_resid
    df, sum_sq = np.array([*rows.values(), (df_resid, estimates.rss)]).T
    f, p = f_test(sum_sq, df, estimates.variance, df_resid)
    f[-1] = p[-1] = np.nan
    return pd.DataFrame(
        {"df": df.astype(int), "sum_sq": sum_sq, "f": f, "p": p}, index=[*rows, "Residuals"]
    )


class _Tester:
    def __init__(self, estimates: Estimates) -> None:
        self.estimates, self.first = estimates, int(estimates.sample.intercept)
        solution = estimates.sample.full_model
        # The response along each kept column's residual on those before it.
        self.effects = solution.factor @ solution.coef * np.sqrt(estimates.sample.total)
        # Orthogonal polynomials mix a term with others, and an exact fit needs its exact zeros.
        self.direct = estimates.design.basis is None and solution.rss > 0
        self._submodels: dict[bytes, tuple[np.ndarray, int]] = {}

    def added(self, own: np.ndarray, larger: np.ndarray) -> tuple[int, float]:
        """The rank and the sum of squares that ``own`` columns add to the rest of ``larger``."""
        kept, end = self.estimates.sample.kept, np.flatnonzero(own)[-1] + 1
        places = np.flatnonzero(own[self.first :][kept])
        if self.direct and larger[:end].all() and not larger[end:].any():
            return len(places), self.effects[places] @ self.effects[places]
        if self.direct and larger.all() and kept.all():
            # These rows of R⁻¹ span the part of the model that the other columns do not.
            lost = (
                self.effects @ np.linalg.qr(self.estimates.sample.full_model.inverse[places].T)[0]
            )
            return len(places), lost @ lost
        (inside, rank), (outside, lower_rank) = map(self._submodel, (larger, larger & ~own))
        return max(rank - lower_rank, 0), ((outside - inside) ** 2).sum() * (rank > lower_rank)

    def _submodel(self, chosen: np.ndarray) -> tuple[np.ndarray, int]:
        if (key := chosen.tobytes()) not in self._submodels:
            self._submodels[key] = self.estimates.submodel(chosen)
        return self._submodels[key]
