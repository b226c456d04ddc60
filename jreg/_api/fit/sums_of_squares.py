"""Analyse one model's variance, term by term."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jreg._api.arguments import require_choice
from jreg._api.fit.covariance import Covariance
from jreg._api.fit.estimates import Estimates


def by_term(covariance: Covariance, kind: Any) -> pd.DataFrame:
    require_choice("type", kind, 1, 2, 3)
    estimates = covariance.estimates
    if kind == 3:
        estimates = Estimates.of(estimates.design.with_sum_contrasts())
        covariance = replace(covariance, estimates=estimates)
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
    df, sum_sq = np.array([*rows.values(), (estimates.df_resid, estimates.rss)]).T
    alone = [[position] for position in range(len(rows))] if kind != 1 and not containing else None
    f, p = (np.append(each, np.nan) for each in covariance.f_test(sum_sq[:-1], df[:-1], alone))
    columns = {"df": df.astype(int), "sum_sq": sum_sq, "f": f, "p": p}
    return pd.DataFrame(columns, index=[*rows, "Residuals"])


class _Tester:
    def __init__(self, estimates: Estimates) -> None:
        self.estimates, self.first = estimates, int(estimates.sample.intercept)
        solution = estimates.sample.full_model
        # An effect is the response's length along a kept column's residual on those before it.
        self.effects = solution.factor @ solution.coef * np.sqrt(estimates.sample.total)
        # The effects cannot stand in for refits if orthogonal polynomials mix a term with others,
        # or if the fit is exact and needs its exact zeros.
        self.direct = estimates.design.basis is None and solution.rss > 0
        self.submodel = functools.cache(lambda mask: estimates.submodel(np.frombuffer(mask, bool)))

    def added(self, own: np.ndarray, larger: np.ndarray) -> tuple[int, float]:
        """Return the rank and sum of squares that ``own`` columns add to the rest of ``larger``."""
        kept, end = self.estimates.sample.kept, np.flatnonzero(own)[-1] + 1
        places = np.flatnonzero(own[self.first :][kept])
        if self.direct and larger[:end].all() and not larger[end:].any():
            return len(places), self.effects[places] @ self.effects[places]
        if self.direct and larger.all() and kept.all():
            # These rows of R⁻¹ span the part of the model that the other columns do not.
            inverse = self.estimates.sample.full_model.inverse
            lost = self.effects @ np.linalg.qr(inverse[places].T)[0]
            return len(places), lost @ lost
        inside, rank = self.submodel(larger.tobytes())
        outside, lower_rank = self.submodel((larger & ~own).tobytes())
        return max(rank - lower_rank, 0), ((outside - inside) ** 2).sum() * (rank > lower_rank)
