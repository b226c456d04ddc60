"""Lay out a fit's summary as R does."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from jreg._report.page import Copied, Printable, Sections

_CODES = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Printable):
    _formula: str
    _residual_title: str
    _quartiles: Sequence[float]
    _table: pd.DataFrame
    _closing: Sequence[str]

    table = Copied[pd.DataFrame]()

    def _sections(self) -> Sections:
        yield f"Formula: {self._formula}"
        yield ""
        yield self._residual_title + (":" if self._quartiles else ".")
        if self._quartiles:
            yield pd.DataFrame([self._quartiles], [""], ["Min", "1Q", "Median", "3Q", "Max"])
        yield ""
        count = int(self._table.estimate.isna().sum())
        yield "Coefficients:" + f" ({count} not defined because of singularities)" * bool(count)
        table = self._table.set_axis(["Estimate", "Std. Error", "t value", "Pr(>|t|)"], axis=1)
        codes = [next((code for level, code in _CODES if p < level), "") for p in self._table.p]
        yield table.assign(**{"": codes})
        yield "Significance: " + ", ".join(f"{code} p < {level}" for level, code in _CODES)
        yield ""
        yield from self._closing
