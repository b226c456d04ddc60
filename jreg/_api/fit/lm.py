"""Fit one linear model."""

from dataclasses import replace
from numbers import Real
from typing import Any

from jreg._api.fit.result import Fit
from jreg._api.reduction import read_reducible
from jreg._design.binding import bind, caller_scope
from jreg.errors import InputError


def lm(
    formula: Any,
    data: Any,
    weights: Any = None,
    *,
    intercept: bool = True,
    tol: float | None = None,
) -> Fit:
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
