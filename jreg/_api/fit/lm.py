"""Fit one linear model, and give its tests, intervals and predictions."""

import functools
import itertools
from dataclasses import dataclass, replace
from numbers import Real
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jreg._api.arguments import read_level, require_choice, whole_number
from jreg._api.fit import sums_of_squares
from jreg._api.fit.covariance import Classical, Covariance
from jreg._api.fit.estimates import (
    PREDICT_EACH,
    Estimates,
    predict_labelled,
    rows_to_predict,
    weights_to_predict,
)
from jreg._api.reduction import read_reducible, reduce
from jreg._api.statistics import fit_statistics
from jreg._design.binding import bind, caller_scope
from jreg._design.design import Design
from jreg._engine.linear.exact_fit import LEAST_UNEXPLAINED, Problem
from jreg._engine.runtime import blas
from jreg._folds import LEAVE_ONE_OUT
from jreg._report.page import Forwarded, Printable, Sections, counted, number, rows_used
from jreg._report.regression_table import Summary
from jreg.errors import InputError


def lm(
    formula: Any,
    data: Any,
    weights: Any = None,
    *,
    intercept: bool = True,
    tol: float | None = None,
) -> "Fit":
    """Fit a linear model by least squares, as R's ``lm`` does.

    Args:
        formula: An R or statsmodels formula, or a matrix X.
        data: A pandas, Polars or Arrow table, such tables in chunks, or the response y.
        weights: A column's name, or a weight per row.
        intercept: False leaves the intercept out.
        tol: A column is aliased when those before it explain it to within this share of its
            length. The default is R's 1e-7.

    >>> frame = {"x": [0, 1, 2, 3], "y": [1.0, 3.5, 4.5, 7.0]}
    >>> lm("y ~ x", frame).coef.round(6).to_dict()
    {'Intercept': 1.15, 'x': 1.9}
    """
    is_number = isinstance(tol, Real) and not isinstance(tol, bool)
    if tol is not None and not (is_number and 0 <= float(tol) < 1):
        raise InputError(f"tol must be a number from 0 up to 1, such as 1e-10; found {tol!r}.")
    parsed, table = read_reducible(formula, data, intercept, weights)
    design = bind(parsed, table, weights, caller_scope())
    return Fit.of(design if tol is None else replace(design, tol=float(tol)))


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
    def _statistics(self) -> SimpleNamespace:
        sample = self._estimates.sample
        figures = fit_statistics(sample, sample.full_model.rss, np.intp(self.rank))
        return SimpleNamespace(**{name: float(value) for name, value in figures.items()})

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
        root = estimates.with_aliased(self._covariance.root * self.sigma)
        return pd.DataFrame(root @ root.T, estimates.names, estimates.names)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each coefficient, with its estimate, std_error, t and p."""
        estimates, std_error = self._estimates, self._covariance.std_errors
        # After an exact fit, a ratio to the standard error would be rounding noise over zero.
        t = estimates.coef / np.where(std_error > 0, std_error, np.nan)
        p = 2 * special.stdtr(self._covariance.df, -np.abs(t))
        values = estimates.with_aliased(np.column_stack([estimates.coef, std_error, t, p]))
        return pd.DataFrame(values, estimates.names, ["estimate", "std_error", "t", "p"])

    @property
    def aliased(self) -> tuple[str, ...]:
        """The columns that add no rank to those before them."""
        return tuple(itertools.compress(self._estimates.names, ~self._estimates.kept))

    dropped_rows = Forwarded[pd.Index](
        "_estimates.design.dropped_rows",
        "The labels of the rows left out for missing values. Chunks keep only their `len`.",
    )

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
        if interval is not None:
            require_choice("interval", interval, "confidence", "prediction")
        estimates, used = self._estimates, np.append(self._estimates.sample.kept, True)
        design, table = rows_to_predict(estimates.design, new)
        coef = estimates.sample.full_model.coef
        fit = predict_labelled(design, table, estimates.triangle, coef, [estimates], used)
        if interval is None:
            return fit
        spread = self._covariance.spread(design)
        if interval == "prediction":
            with np.errstate(divide="ignore"):
                spread = spread + 1 / weights_to_predict(weights, design, table)
        half = self._covariance.t_quantile(level) * np.sqrt(estimates.variance * spread)
        half = design.labelled(half, "", new is not None).to_numpy()
        return fit.to_frame().assign(lower=fit.to_numpy() - half, upper=fit.to_numpy() + half)

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """Return the lower and upper ends of each coefficient's confidence interval."""
        estimates, covariance = self._estimates, self._covariance
        half = covariance.t_quantile(level) * covariance.std_errors
        ends = np.column_stack([estimates.coef - half, estimates.coef + half])
        return pd.DataFrame(estimates.with_aliased(ends), estimates.names, ["lower", "upper"])

    def ellipse(
        self, first: str, second: str, level: float = 0.95, points: int = 201
    ) -> pd.DataFrame:
        """Return points round the joint confidence region of two coefficients."""
        estimates, covariance = self._estimates, self._covariance
        pair = [estimates.position(first), estimates.position(second)]
        if pair[0] == pair[1]:
            raise InputError(f"An ellipse needs two different coefficients; found {first!r} twice.")
        quantile = special.fdtri(2, covariance.df, read_level("level", level))
        radius = np.sqrt(2 * quantile * estimates.variance)
        angles = np.linspace(0, 2 * np.pi, whole_number("points", points, 3))
        circle = radius * np.column_stack([np.cos(angles), np.sin(angles)])
        shape = np.linalg.qr(covariance.root[pair].T, mode="r")
        return pd.DataFrame(estimates.coef[pair] + circle @ shape, columns=[first, second])

    def partial(self, name: str) -> pd.DataFrame:
        """Return the residuals of a column and of the response, each on all other columns.

        They make an added-variable plot. Their regression through the origin, with the fit's
        weights, has the column's coefficient as its slope, and the fit's residuals.
        """
        estimates, design = self._estimates, self._estimates.design
        design.require_rows("partial")
        position = estimates.position(name)
        with blas.single_threaded():
            # A coefficient's row of the pseudo-inverse lies along its column's residual.
            row = estimates.root[position]
            own = estimates.combination(row / (row @ row))
            values = np.column_stack([own, estimates.residuals() + estimates.coef[position] * own])
        return pd.DataFrame(values, design.index.copy(), [name, design.formula.response.name])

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
        estimates, df = self._estimates, self.df_resid
        estimates.design.require_rows("influence")
        with blas.single_threaded():
            rows, leverage, residuals = estimates.leverages()
        unexplained = np.where((leverage < 1) & (estimates.variance > 0), 1 - leverage, np.nan)
        standardized = residuals / np.sqrt(estimates.variance * unexplained)
        with np.errstate(divide="ignore", invalid="ignore"):
            variance_ratio = (df - 1 or np.nan) / np.maximum(df - standardized**2, 0)
            studentized = standardized * np.sqrt(variance_ratio)
            columns = {
                "leverage": leverage,
                "standardized": standardized,
                "studentized": studentized,
                "cooks": standardized**2 * leverage / (unexplained * estimates.rank),
                "dffits": studentized * np.sqrt(leverage / unexplained),
            }
        return pd.DataFrame(columns, index=estimates.design.index[rows])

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
        title, quartiles = "Residuals are not kept from data in chunks", []
        if (design := self._estimates.design).has_rows:
            title, residuals = "Residuals", self._estimates.residuals()
            if design.weights is not None:
                title = "Weighted residuals"
                residuals = (residuals * np.sqrt(design.weights))[design.weights > 0]
            quartiles = np.quantile(residuals, np.linspace(0, 1, 5)).tolist()
        return Summary(self.formula, title, quartiles, self.table, closing)

    nobs = Forwarded[int]("_estimates.sample.n", "The number of rows with positive weight.")
    rank = Forwarded[int]("_estimates.rank")
    df_resid = Forwarded[int]("_estimates.df_resid")
    rss = Forwarded[float]("_statistics.rss")
    sigma = Forwarded[float]("_estimates.sigma")
    r2 = Forwarded[float]("_statistics.r2", "R², which is uncentred if the model has no intercept.")
    adj_r2 = Forwarded[float]("_statistics.adj_r2")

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

    loglik = Forwarded[float]("_statistics.loglik")
    aic = Forwarded[float](
        "_statistics.aic", "R's ``AIC``, which counts the error variance as a parameter."
    )
    aicc = Forwarded[float]("_statistics.aicc")
    bic = Forwarded[float]("_statistics.bic")

    @property
    def press(self) -> float:
        """The sum of squared leave-one-out errors."""
        estimates = self._estimates
        estimates.design.require_rows("press", "cross_validate estimates the error by folds.")
        _, leverage, residuals = estimates.leverages()
        if leverage.max() < 1 - LEAST_UNEXPLAINED:
            return float(((residuals / (1 - leverage)) ** 2).sum())
        if estimates.sample.n == 1:
            return np.nan
        # A row that decides its own fit needs the refit that leave-one-out makes for it.
        sample = reduce(estimates.design, LEAVE_ONE_OUT)
        return float((Problem.by_column(sample).errors_left_out() ** 2).sum() * sample.total)

    def _sections(self) -> Sections:
        yield self.formula
        yield self.table
        yield (
            f"R² {number(self.r2)}, adjusted {number(self.adj_r2)}; sigma {number(self.sigma)} on "
            f"{self.df_resid:,} df; AIC {number(self.aic)}; "
            + rows_used(self.nobs, len(self.dropped_rows))
        )
        if self.aliased:
            yield f"Aliased, so not estimated: {', '.join(self.aliased)}"


def estimates_of(fit: Fit) -> Estimates:
    return fit._estimates


def covariance_of(fit: Fit) -> Covariance:
    return fit._covariance
