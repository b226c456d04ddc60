"""Measure how much each row moves a fit."""

import numpy as np
import pandas as pd

from jreg._api.fit.estimates import Estimates
from jreg._api.reduction import reduce
from jreg._engine.linear.exact_fit import LEAST_UNEXPLAINED, Problem
from jreg._folds import LEAVE_ONE_OUT


def _weighted(estimates: Estimates) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mark the rows of positive weight, and return their leverages and weighted residuals."""
    weights = estimates.design.row_weights
    leverage = weights * estimates.spread(estimates.design)
    residuals, rows = np.sqrt(weights) * estimates.residuals(), weights > 0
    # A leverage within a few hundred roundings of 1 is that of a row that fits itself exactly.
    return rows, np.where(leverage > 1 - 1e-13, 1, leverage)[rows], residuals[rows]


def influence(estimates: Estimates) -> pd.DataFrame:
    estimates.design.require_rows("influence")
    rows, leverage, residuals = _weighted(estimates)
    df = estimates.df_resid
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


def press(estimates: Estimates) -> float:
    estimates.design.require_rows("press", "cross_validate estimates the error by folds.")
    _, leverage, residuals = _weighted(estimates)
    if leverage.max() < 1 - LEAST_UNEXPLAINED:
        return float(((residuals / (1 - leverage)) ** 2).sum())
    if estimates.sample.n == 1:
        return np.nan
    # A row that decides its own fit needs the refit that leave-one-out makes for it.
    sample = reduce(estimates.design, LEAVE_ONE_OUT)
    return float((Problem.by_column(sample).errors_left_out() ** 2).sum() * sample.total)
