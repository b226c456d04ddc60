"""Read the ``criterion`` argument, and work out the figures that follow from an RSS and a rank."""

import math
from numbers import Real
from typing import Any

import numpy as np

from jreg._engine.linear.sample import Sample
from jreg._engine.search.spec import full_variance
from jreg.errors import InputError
from jreg.kernels._core import criteria
from jreg.kernels._core.criteria import AIC, AICC, BIC, CRITERIA, Criterion


def read_criterion(given: Any, *other_names: str) -> Criterion:
    """``other_names`` are the names that this verb takes besides the usual ones."""
    names = (*CRITERIA, *other_names)
    if isinstance(given, Real) and not isinstance(given, bool):
        known = 0 <= float(given) < math.inf
    else:
        known = isinstance(given, str) and given in names
    if not known:
        raise InputError(
            f"criterion must be one of {', '.join(map(repr, names))}, or a penalty per parameter "
            f"of 0 or more; found {given!r}."
        )
    return Criterion.of(given)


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
        **{each.column: each.information(loglik, rank, n) for each in (AIC, AICC, BIC)},
        "loglik": loglik,
    }


def every_criterion(
    sample: Any, rss: Any, rank: Any, variance: Any, criterion: Criterion
) -> dict[str, Any]:
    """Add Cp and ``criterion`` to `fit_statistics`. ``variance`` is Cp's, in the RSS's units."""
    columns = fit_statistics(sample, rss, rank)
    loglik = columns.pop("loglik")
    columns["cp"] = criteria.mallows_cp(rss, rank, sample.n, variance)
    if criterion.penalty and criterion.column not in columns:
        columns[criterion.column] = criterion.information(loglik, rank, sample.n)
    return columns


def criteria_columns(
    sample: Sample,
    rss: np.ndarray,
    size: np.ndarray,
    rank: np.ndarray,
    criterion: Criterion,
    cv: np.ndarray | None,
) -> dict[str, Any]:
    """Return `every_criterion` for a search's models, whose ranks leave out the intercept."""
    table = every_criterion(sample, rss, rank + sample.intercept, full_variance(sample), criterion)
    if criterion.size_penalties:
        table[criterion.column] += criterion.by_size.take(size, mode="clip")
    return table if cv is None else table | {"cv": cv * sample.total / sample.held_out}


def distances(values: np.ndarray, best: float) -> np.ndarray:
    """Return each value's distance from the best. Exact fits all have an AIC of -inf, and tie."""
    return np.abs(np.subtract(values, best, np.zeros(len(values)), where=values != best))
