"""The figures that follow from a model's RSS and rank, for one fit or a whole table."""

from typing import Any

import numpy as np

from jreg._engine.linear.sample import Sample
from jreg._engine.search.ranking import full_variance
from jreg.kernels import criteria


def fit_statistics(sample: Any, rss: Any, rank: Any) -> dict[str, Any]:
    """``rss`` is a share of the response's sum of squares, and ``rank`` counts the intercept.

    ``sample`` is a `Sample`, or has its n, log_weights, total and intercept as arrays.
    """
    n = sample.n
    r2 = np.where(sample.total > 0, np.where(rank == sample.intercept, 0, 1 - rss), np.nan)
    loglik = criteria.log_likelihood(rss * sample.total, n, sample.log_weights)
    return {
        "rss": rss * sample.total,
        "r2": r2,
        "adj_r2": criteria.adjusted_r2(r2, rank, n, sample.intercept),
        **{name: criteria.information(name, loglik, rank, n) for name in ("aic", "aicc", "bic")},
        "loglik": loglik,
    }


def every_criterion(
    sample: Any, rss: Any, rank: Any, variance: Any, criterion: str | float
) -> dict[str, Any]:
    """Takes what `fit_statistics` does, and Cp's ``variance`` in the units of ``rss``."""
    columns = fit_statistics(sample, rss, rank)
    loglik = columns.pop("loglik")
    columns["cp"] = criteria.mallows_cp(rss, rank, sample.n, variance)
    if not isinstance(criterion, str):
        columns["criterion"] = criteria.information(criterion, loglik, rank, sample.n)
    return columns


def criteria_columns(
    sample: Sample, rss: np.ndarray, rank: np.ndarray, criterion: str | float
) -> dict[str, Any]:
    """A table's criteria, for models of these ranks without the intercept."""
    return every_criterion(sample, rss, rank + sample.intercept, full_variance(sample), criterion)


def criterion_column(criterion: str | float) -> str:
    return criterion if isinstance(criterion, str) else "criterion"


def criterion_name(criterion: str | float) -> str:
    return criterion if isinstance(criterion, str) else f"a penalty of {criterion:g}"


def distances(values: np.ndarray, best: float) -> np.ndarray:
    """Exact fits all have an AIC of -inf, and tie."""
    return np.abs(np.subtract(values, best, np.zeros(len(values)), where=values != best))
