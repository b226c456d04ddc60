"""Lay out a fit's summary as R does."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from jreg._report.page import Part, Printable

_CODES = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Printable):
    _formula: str
    _residual_title: str
    _quartiles: Sequence[float]
    _table: pd.DataFrame
    _closing: Sequence[str]

    @property
    def table(self) -> pd.DataFrame:
        return self._table.copy()

    def _parts(self) -> Sequence[Part]:
        residuals: list[Part] = [self._residual_title + (":" if self._quartiles else ".")]
        if self._quartiles:
            names = ["Min", "1Q", "Median", "3Q", "Max"]
            residuals.append(pd.DataFrame([self._quartiles], [""], names))
        table = self._table.set_axis(["Estimate", "Std. Error", "t value", "Pr(>|t|)"], axis=1)
        codes = [next((code for level, code in _CODES if p < level), "") for p in self._table.p]
        aliased = int(self._table.estimate.isna().sum())
        return [
            f"Formula: {self._formula}",
            "",
            *residuals,
            "",
            "Coefficients:" + f" ({aliased} not defined because of singularities)" * bool(aliased),
            table.assign(**{"": codes}),
            "Significance: " + ", ".join(f"{code} p < {level}" for level, code in _CODES),
            "",
            *self._closing,
        ]
