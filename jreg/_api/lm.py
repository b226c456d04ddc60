"""One linear model."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jreg._api.statistics import fit_statistics
from jreg._design.design import Design, bind, caller_scope, read
from jreg._design.formula import INTERCEPT
from jreg._engine.sample import Sample, reduce_rows, row_blocks
from jreg._report.page import Part, Printable, number, rows_used
from jreg.kernels import units
from jreg.kernels.triangle import Triangle


def lm(formula: Any, data: Any, weights: Any = None, *, intercept: bool = True) -> "Fit":
    """Fit a linear model by least squares, as R's ``lm`` does.

    Args:
        formula: An R or statsmodels formula, or a matrix X.
        data: A pandas, Polars or Arrow table, or the response y.
        weights: A column's name, or a weight per row.
        intercept: False leaves the intercept out.

    >>> frame = pd.DataFrame({"x": [0, 1, 2, 3], "y": [1.0, 3.5, 4.5, 7.0]})
    >>> lm("y ~ x", frame).coef.round(6).to_dict()
    {'Intercept': 1.15, 'x': 1.9}
    """
    parsed, table = read(formula, data, intercept, weights)
    return Fit.of(bind(parsed, table, weights, caller_scope()))


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Printable):
    """A fitted linear model. The coefficient of an aliased column is NaN."""

    _design: Design
    _sample: Sample

    @classmethod
    def of(cls, design: Design) -> "Fit":
        rows, intercept = len(design.response), design.formula.intercept
        return cls(design, reduce_rows(design.block, design.weights, rows, intercept))

    @functools.cached_property
    def _triangle(self) -> Triangle:
        """The triangle without its aliased columns."""
        return Triangle(
            *(field[..., np.append(self._sample.kept, True)] for field in self._sample.triangle)
        )

    @functools.cached_property
    def _estimable(self) -> np.ndarray:
        return np.append(np.ones(int(self._sample.intercept), dtype=bool), self._sample.kept)

    @functools.cached_property
    def _names(self) -> pd.Index:
        return pd.Index([INTERCEPT] * self._sample.intercept + self._design.columns)

    @functools.cached_property
    def _covariance_root(self) -> np.ndarray:
        sample = self._sample
        root = units.covariance_root(
            self._triangle, sample.full_model, sample.weight, sample.intercept
        )
        return self._with_aliased(root * self.sigma)

    @functools.cached_property
    def _statistics(self) -> dict[str, float]:
        figures = fit_statistics(self._sample, self._sample.full_model.rss, np.intp(self.rank))
        return {name: float(value) for name, value in figures.items()}

    def _with_aliased(self, values: np.ndarray) -> np.ndarray:
        every = np.full((len(self._estimable), *values.shape[1:]), np.nan)
        every[self._estimable] = values
        return every

    @property
    def formula(self) -> str:
        """The formula, with `.` and products written out."""
        return str(self._design.formula)

    @property
    def coef(self) -> pd.Series:
        coef = units.coefficients(self._triangle, self._sample.full_model, self._sample.intercept)
        return pd.Series(self._with_aliased(coef), index=self._names.copy(), name="estimate")

    @property
    def vcov(self) -> pd.DataFrame:
        root = self._covariance_root
        return pd.DataFrame(root @ root.T, index=self._names.copy(), columns=self._names.copy())

    @property
    def table(self) -> pd.DataFrame:
        """By coefficient: estimate, std_error, t and p."""
        coef = self.coef
        std_error = np.where(self._estimable, np.linalg.norm(self._covariance_root, axis=1), np.nan)
        # After an exact fit, a ratio to the standard error would be rounding noise over zero.
        t = coef.to_numpy() / np.where(std_error > 0, std_error, np.nan)
        p = 2 * special.stdtr(self.df_resid, -np.abs(t))
        values = np.column_stack([coef.to_numpy(), std_error, t, p])
        return pd.DataFrame(values, index=coef.index, columns=["estimate", "std_error", "t", "p"])

    @property
    def aliased(self) -> tuple[str, ...]:
        """The columns that add no rank to those before them."""
        return tuple(self._names[~self._estimable])

    @property
    def dropped_rows(self) -> pd.Index:
        """The labels of the rows left out for missing values."""
        return self._design.dropped_rows

    @property
    def fitted(self) -> pd.Series:
        return pd.Series(
            self._predict(self._design), index=self._design.index.copy(), name="fitted"
        )

    @property
    def residuals(self) -> pd.Series:
        """The response less the fitted values, without weights."""
        coef, scale = self._sample.full_model.coef, self._triangle.scale[-1]
        parts = [
            (block[-1] - coef @ block[:-1]) * scale for block in self._standardized(self._design)
        ]
        return pd.Series(np.concatenate(parts), index=self._design.index.copy(), name="residuals")

    def predict(self, new: Any = None) -> pd.Series:
        """Predict each row of ``new``, or NaN where it lacks a value. By default, `fitted`."""
        if new is None:
            return self.fitted
        design = self._design.on_new(new)
        values = np.full(len(design.complete), np.nan)
        values[design.complete] = self._predict(design)
        return pd.Series(values, index=design.table_index.copy(), name="fit")

    def _predict(self, design: Design) -> np.ndarray:
        coef, triangle = self._sample.full_model.coef, self._triangle
        parts = [coef @ block[:-1] for block in self._standardized(design)]
        values = np.concatenate([np.zeros(0), *parts]) * triangle.scale[-1] + triangle.centre[-1]
        return values + triangle.shift[-1] + (0 if design.offset is None else design.offset)

    def _standardized(self, design: Design) -> Iterator[np.ndarray]:
        """Blocks of the estimable columns and the response, with shape (columns, rows)."""
        _, shift, centre, scale, _ = (field[..., None] for field in self._triangle)
        used = np.append(self._sample.kept, True)
        for rows in row_blocks(len(design.response), len(used)):
            yield (design.block(rows)[used] - shift - centre) / scale

    @property
    def nobs(self) -> int:
        """The number of rows with positive weight."""
        return self._sample.n

    @property
    def rank(self) -> int:
        return int(self._estimable.sum())

    @property
    def df_resid(self) -> int:
        return self.nobs - self.rank

    @property
    def rss(self) -> float:
        return self._statistics["rss"]

    @property
    def sigma(self) -> float:
        return (self.rss / self.df_resid) ** 0.5 if self.df_resid else np.nan

    @property
    def r2(self) -> float:
        """Uncentred if the model has no intercept."""
        return self._statistics["r2"]

    @property
    def adj_r2(self) -> float:
        return self._statistics["adj_r2"]

    @property
    def f_statistic(self) -> float:
        """The test of every coefficient but the intercept."""
        tested = self.rank - self._sample.intercept
        if not (tested and self.df_resid and self._sample.total):
            return np.nan
        return (self._sample.total - self.rss) / tested / self.sigma**2 if self.rss else np.inf

    @property
    def f_pvalue(self) -> float:
        tested = self.rank - self._sample.intercept
        return float(special.fdtrc(tested, self.df_resid, np.maximum(self.f_statistic, 0)))

    @property
    def loglik(self) -> float:
        return self._statistics["loglik"]

    @property
    def aic(self) -> float:
        """R's ``AIC``, which counts the error variance as a parameter."""
        return self._statistics["aic"]

    @property
    def aicc(self) -> float:
        return self._statistics["aicc"]

    @property
    def bic(self) -> float:
        return self._statistics["bic"]

    def _parts(self) -> Sequence[Part]:
        parts: list[Part] = [
            self.formula,
            self.table,
            f"R² {number(self.r2)}, adjusted {number(self.adj_r2)}; sigma {number(self.sigma)} on "
            f"{self.df_resid:,} df; AIC {number(self.aic)}; "
            + rows_used(self.nobs, len(self.dropped_rows)),
        ]
        if self.aliased:
            parts.append(f"Aliased, so not estimated: {', '.join(self.aliased)}")
        return parts
