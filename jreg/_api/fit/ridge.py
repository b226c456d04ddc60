"""Fit ridge regression along a path of penalties."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jreg._api.arguments import read_numbers
from jreg._api.fit.estimates import Estimates, predict_labelled, rows_to_predict
from jreg._api.reduction import raw_sample, read_reducible, reduce
from jreg._design.binding import bind, caller_scope
from jreg._design.design import Design
from jreg._design.folds import DEFAULT_FOLDS, read_folds
from jreg._engine.linear.mixing import Mixing
from jreg._engine.linear.ridge import Spectrum, default_penalties, ridge_path
from jreg._engine.linear.sample import FoldRows, Sample
from jreg._report.page import Copied, Forwarded, Printable, Sections, number, rows_used
from jreg.errors import DataError, InputError
from jreg.kernels._core import units


def ridge(
    formula: Any,
    data: Any,
    penalties: Any = None,
    folds: Any = DEFAULT_FOLDS,
    *,
    seed: int = 0,
    weights: Any = None,
    intercept: bool = True,
) -> "Ridge":
    """Fit ridge regression along a path of penalties, and choose one by cross-validation.

    As in R's ``MASS::lm.ridge``, a penalty multiplies the sum of squared coefficients of columns
    scaled to a variance of 1, with divisor n, and the intercept is not penalised.
    """
    parsed, table = read_reducible(formula, data, intercept, weights, folds, seed)
    design = bind(parsed, table, weights, caller_scope()).with_raw_powers()
    if design.nobs < 2:
        raise DataError("Ridge regression needs at least two complete rows; found one.")
    sample = reduce(design, read_folds(folds, seed, design, table))
    raw = design.mixed_columns
    if raw is not None:
        raw = Mixing.of(sample, raw, np.arange(sample.width)).raw
    spectrum = Spectrum.of(sample.triangle.rows, sample.tolerance, raw)
    # With aliased columns, only a positive penalty can predict every row.
    first = int(penalties is None and 0 < len(spectrum.values) < sample.width)
    penalties = (
        default_penalties(spectrum) * sample.weight if penalties is None else _read(penalties)
    )
    path = ridge_path(sample, spectrum, penalties / sample.weight, raw)
    rss = path.rss * sample.total
    with np.errstate(divide="ignore", invalid="ignore"):
        gcv = rss / (sample.n - path.df) ** 2
    figures = {"penalty": penalties, "df": path.df, "rss": rss, "gcv": gcv}
    figures |= {"cv": path.cv * sample.total / sample.held_out, "max_vif": path.max_vif}
    without_folds = replace(sample, fold_rows=FoldRows())
    best = float(penalties[first + path.cv[first:].argmin()])
    return Ridge(best, pd.DataFrame(figures), design, without_folds, spectrum)


def _read(penalties: Any) -> np.ndarray:
    values = read_numbers("A penalty", penalties)
    if values.min() < 0:
        raise InputError(f"A penalty must be a finite number, 0 or more; found {penalties!r}.")
    return values


@dataclass(frozen=True, repr=False, eq=False)
class Ridge(Printable):
    """A ridge path. ``penalty`` is the one with the least cross-validated error."""

    penalty: float
    _table: pd.DataFrame
    _design: Design
    _sample: Sample
    _spectrum: Spectrum

    table = Copied[pd.DataFrame](
        "A row for each penalty, with df (without the intercept), rss, gcv, cv and max_vif."
    )

    def _standardized(self, penalties: Any) -> np.ndarray:
        return self._spectrum.raw_coef(_read(penalties) / self._sample.weight)

    def _coefficients(self, penalties: Any) -> np.ndarray:
        sample = raw_sample(self._design, self._sample)
        return units.coefficients(sample.triangle, self._standardized(penalties), sample.intercept)

    @property
    def coef(self) -> pd.Series:
        """The coefficients at `penalty`, in the data's units."""
        coef = self._coefficients(self.penalty)[0]
        return pd.Series(coef, self._design.coefficient_names, name="estimate")

    @property
    def path(self) -> pd.DataFrame:
        """The coefficients at every penalty."""
        penalties, names = pd.Index(self._table.penalty), self._design.coefficient_names
        return pd.DataFrame(self._coefficients(penalties), penalties, names)

    @property
    def standardized_path(self) -> pd.DataFrame:
        """`path` without the intercept, for columns and a response of variance 1."""
        penalties = pd.Index(self._table.penalty)
        return pd.DataFrame(self._standardized(penalties), penalties, self._design.columns)

    dropped_rows = Forwarded[pd.Index]("_design.dropped_rows")

    def predict(self, new: Any = None, penalty: float | None = None) -> pd.Series:
        """Predict ``new``, by default the fitted rows, at the chosen or a given penalty.

        A penalty settles every coefficient. At 0, a row that the data cannot estimate is NaN.
        """
        penalties = _read(self.penalty if penalty is None else penalty)
        coef = self._spectrum.coef(penalties / self._sample.weight)[0]
        models = [] if penalties[0] else [Estimates(self._design, self._sample)]
        rows = rows_to_predict(self._design, new)
        return predict_labelled(*rows, self._sample.triangle, coef, models)

    def _sections(self) -> Sections:
        chosen = self._table[self._table.penalty == self.penalty].iloc[0]
        return [
            f"Ridge: {self._design.formula}",
            f"Penalty {number(self.penalty)}, of {len(self._table)} tried: cv "
            f"{number(chosen.cv)}, df {number(chosen.df)}, largest VIF {number(chosen.max_vif)}; "
            f"{rows_used(self._sample.n, len(self.dropped_rows))}",
            self.coef.to_frame(),
        ]
