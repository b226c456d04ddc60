"""Hold the result of `lm`, and let the rest of jreg reach its estimates and covariance."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jreg._api.fit import inference, influence, sums_of_squares
from jreg._api.fit.covariance import Classical, Covariance
from jreg._api.fit.estimates import PREDICT_EACH, Estimates
from jreg._api.statistics import fit_statistics
from jreg._design.design import Design
from jreg._engine.runtime import blas
from jreg._report.page import Part, Printable, counted, number, rows_used
from jreg._report.summary import Summary


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Printable):
    """A fitted linear model. The coefficient of an aliased column is NaN."""

    _estimates: Estimates
    _covariance: Covariance

    @classmethod
    def of(cls, design: Design) -> "Fit":
        estimates = Estimates.of(design)
        return cls(estimates, Classical(estimates))

    @functools.cached_property
    def _statistics(self) -> dict[str, float]:
        sample = self._estimates.sample
        figures = fit_statistics(sample, sample.full_model.rss, np.intp(self.rank))
        return {name: float(value) for name, value in figures.items()}

    @property
    def formula(self) -> str:
        """The formula, with `.` and products written out."""
        return str(self._estimates.design.formula)

    @property
    def coef(self) -> pd.Series:
        estimates = self._estimates
        return pd.Series(estimates.with_aliased(estimates.coef), estimates.names, name="estimate")

    @property
    def vcov(self) -> pd.DataFrame:
        estimates = self._estimates
        root = estimates.with_aliased(self._covariance.root)
        return pd.DataFrame(root @ root.T, estimates.names, estimates.names)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each coefficient, with its estimate, std_error, t and p."""
        return inference.coefficient_table(self._covariance)

    @property
    def aliased(self) -> tuple[str, ...]:
        """The columns that add no rank to those before them."""
        return tuple(itertools.compress(self._estimates.names, ~self._estimates.kept))

    @property
    def dropped_rows(self) -> pd.Index:
        """The labels of the rows left out for missing values. Chunks keep only their `len`."""
        return self._estimates.design.dropped_rows

    @property
    def fitted(self) -> pd.Series:
        self._estimates.design.require_rows("fitted", PREDICT_EACH)
        return self.predict().rename("fitted")

    @property
    def residuals(self) -> pd.Series:
        """The response less the fitted values, without weights."""
        self._estimates.design.require_rows("residuals", PREDICT_EACH)
        return self._estimates.design.labelled(self._estimates.residuals(), "residuals")

    def predict(
        self, new: Any = None, interval: str | None = None, level: float = 0.95, weights: Any = None
    ) -> Any:
        """Predict each row of ``new``, by default the fitted rows, or NaN where it lacks a value.

        Returns a Series. With ``interval="confidence"`` or ``"prediction"``, returns a DataFrame of
        fit, lower and upper. A prediction interval is for observations of these ``weights``: by
        default 1 for new rows, and their own for the fitted ones.
        """
        return inference.predict(self._covariance, new, interval, level, weights)

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """Return the lower and upper ends of each coefficient's confidence interval."""
        return inference.confidence_intervals(self._covariance, level)

    def ellipse(
        self, first: str, second: str, level: float = 0.95, points: int = 201
    ) -> pd.DataFrame:
        """Return points round the joint confidence region of two coefficients."""
        return inference.ellipse(self._covariance, first, second, level, points)

    def partial(self, name: str) -> pd.DataFrame:
        """Return the residuals of a column and of the response, each on all other columns.

        They make an added-variable plot. Their regression through the origin, with the fit's
        weights, has the column's coefficient as its slope, and the fit's residuals.
        """
        with blas.single_threaded():
            return inference.partial(self._estimates, name)

    def anova(self, type: int = 1) -> pd.DataFrame:
        """Return df, sum_sq, f and p for each term, and then for the residuals.

        Type 1 tests each term after those before it. Type 2 tests it after all that do not contain
        it. Type 3 tests it after all others, with sum-to-zero contrasts whatever the fit's coding.
        """
        return sums_of_squares.by_term(self._covariance, type)

    def influence(self) -> pd.DataFrame:
        """Return each row's leverage, standardized, studentized, cooks and dffits.

        Rows of weight zero are left out.
        """
        with blas.single_threaded():
            return influence.influence(self._estimates)

    def summary(self) -> Summary:
        """Return the fit as R's ``summary`` prints it."""
        dropped, tested = len(self.dropped_rows), self.rank - self._estimates.sample.intercept
        closing = [
            f"Residual standard error: {self.sigma:.4g} on {self.df_resid} degrees of freedom"
        ]
        if dropped:
            closing.append(f"  ({counted(dropped, 'observation')} deleted due to missingness)")
        closing.append(f"Multiple R-squared: {self.r2:.4g}, Adjusted R-squared: {self.adj_r2:.4g}")
        if not np.isnan(self.f_statistic):
            closing.append(
                f"F-statistic: {self.f_statistic:.4g} on {tested} and {self._covariance.df} DF, "
                f"p-value: {self.f_pvalue:.4g}"
            )
        return Summary(self.formula, *self._residual_quartiles(), self.table, closing)

    def _residual_quartiles(self) -> tuple[str, list[float]]:
        if not self._estimates.design.has_rows:
            return "Residuals are not kept from data in chunks", []
        weights, residuals = self._estimates.design.weights, self._estimates.residuals()
        if weights is not None:
            residuals = (residuals * np.sqrt(weights))[weights > 0]
        title = "Residuals" if weights is None else "Weighted residuals"
        return title, np.quantile(residuals, np.linspace(0, 1, 5)).tolist()

    @property
    def nobs(self) -> int:
        """The number of rows with positive weight."""
        return self._estimates.sample.n

    @property
    def rank(self) -> int:
        return self._estimates.rank

    @property
    def df_resid(self) -> int:
        return self._estimates.df_resid

    @property
    def rss(self) -> float:
        return self._statistics["rss"]

    @property
    def sigma(self) -> float:
        return self._estimates.variance**0.5

    @property
    def r2(self) -> float:
        """R², which is uncentred if the model has no intercept."""
        return self._statistics["r2"]

    @property
    def adj_r2(self) -> float:
        return self._statistics["adj_r2"]

    @functools.cached_property
    def _overall_test(self) -> tuple[float, float]:
        design, sample = self._estimates.design, self._estimates.sample
        sum_sq, df = sample.total - self.rss, self.rank - sample.intercept
        return self._covariance.f_test(sum_sq, df, [range(len(design.coded))])

    @property
    def f_statistic(self) -> float:
        """The F statistic that tests every coefficient but the intercept."""
        return float(self._overall_test[0])

    @property
    def f_pvalue(self) -> float:
        return float(self._overall_test[1])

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

    @property
    def press(self) -> float:
        """The sum of squared leave-one-out errors."""
        return influence.press(self._estimates)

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


def estimates_of(fit: Fit) -> Estimates:
    return fit._estimates


def covariance_of(fit: Fit) -> Covariance:
    return fit._covariance
