"""Fit one linear model."""

from typing import Any

from jreg._api.estimates import read_reducible
from jreg._api.fit import Fit
from jreg._design.binding import bind, caller_scope


def lm(formula: Any, data: Any, weights: Any = None, *, intercept: bool = True) -> Fit:
    """Fit a linear model by least squares, as R's ``lm`` does.

    Args:
        formula: An R or statsmodels formula, or a matrix X.
        data: A pandas, Polars or Arrow table, such tables in chunks, or the response y.
        weights: A column's name, or a weight per row.
        intercept: False leaves the intercept out.

    >>> frame = {"x": [0, 1, 2, 3], "y": [1.0, 3.5, 4.5, 7.0]}
    >>> lm("y ~ x", frame).coef.round(6).to_dict()
    {'Intercept': 1.15, 'x': 1.9}
    """
    parsed, table = read_reducible(formula, data, intercept, weights)
    return Fit.of(bind(parsed, table, weights, caller_scope()))
