"""Tests, intervals and regions for a fit's coefficients and predictions."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jreg._api.arguments import whole_number
from jreg._api.fit.estimates import Estimates
from jreg._api.fit.prediction import blank_inestimable, rows_to_predict
from jreg._design.checks.rows import read_weights
from jreg._design.tables.table import Table
from jreg._design.wording import suggestion
from jreg.errors import InputError


def read_level(argument: str, level: Any) -> float:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise InputError(f"{argument} must lie between 0 and 1; found {level!r}.")
    return float(level)


def _t_quantile(estimates: Estimates, level: Any) -> float:
    return -special.stdtrit(estimates.df_resid, (1 - read_level("level", level)) / 2)


def coefficient_table(estimates: Estimates) -> pd.DataFrame:
    coef, std_error = (
        estimates.with_aliased(estimates.coef),
        estimates.with_aliased(estimates.std_errors),
    )
    # After an exact fit, a ratio to the standard error would be rounding noise over zero.
    t = coef / np.where(std_error > 0, std_error, np.nan)
    values = np.column_stack(
        [coef, std_error, t, 2 * special.stdtr(estimates.df_resid, -np.abs(t))]
    )
    return pd.DataFrame(values, estimates.names, ["estimate", "std_error", "t", "p"])


def confidence_intervals(estimates: Estimates, level: Any) -> pd.DataFrame:
    coef, half = (
        estimates.with_aliased(estimates.coef),
        _t_quantile(estimates, level) * estimates.with_aliased(estimates.std_errors),
    )
    return pd.DataFrame({"lower": coef - half, "upper": coef + half}, estimates.names)


def predict(estimates: Estimates, new: Any, interval: str | None, level: Any, weights: Any) -> Any:
    if interval not in (None, "confidence", "prediction"):
        raise InputError(f"interval must be 'confidence' or 'prediction'; found {interval!r}.")
    design, table = rows_to_predict(estimates.design, new)
    values = estimates.predict(design)
    blank_inestimable(values, design, [estimates], table)
    fit = design.labelled(values, "fit", new is not None)
    if interval is None:
        return fit
    spread = estimates.spread(design)
    if interval == "prediction":
        if weights is None:
            weights = 1.0 if design.weights is None else design.weights
        else:
            weights = (
                np.full(len(design.complete), weights) if isinstance(weights, Real) else weights
            )
            weights = read_weights(weights, table or Table(pd.DataFrame(index=design.table_index)))[
                design.complete
            ]
        with np.errstate(divide="ignore"):
            spread = spread + 1 / weights
    half = _t_quantile(estimates, level) * np.sqrt(estimates.variance * spread)
    half = design.labelled(half, "", new is not None).to_numpy()
    return fit.to_frame().assign(lower=fit.to_numpy() - half, upper=fit.to_numpy() + half)


def _position(estimates: Estimates, name: Any) -> int:
    """A coefficient's place among those kept, from its name or its one-column term's."""
    names, formula = estimates.names, estimates.design.formula
    if name in names:
        column = names.index(name)
    else:
        try:
            columns = np.flatnonzero(estimates.term_of == formula.find("", name))
        except InputError:
            columns = np.zeros(0, dtype=np.intp)
        if len(columns) != 1:
            raise InputError(
                f"{name!r} is not one coefficient of the model. {suggestion(str(name), names)}"
            )
        column = columns[0]
    if not estimates.kept[column]:
        raise InputError(
            f"{name!r} is aliased with the columns before it, so it has no coefficient."
        )
    return int(estimates.kept[:column].sum())


def ellipse(estimates: Estimates, first: str, second: str, level: Any, points: Any) -> pd.DataFrame:
    pair = [_position(estimates, name) for name in (first, second)]
    if pair[0] == pair[1]:
        raise InputError(f"An ellipse needs two different coefficients; found {first!r} twice.")
    quantile = special.fdtri(2, estimates.df_resid, read_level("level", level))
    angles = np.linspace(0, 2 * np.pi, whole_number("points", points, 3))
    circle = np.column_stack([np.cos(angles), np.sin(angles)]) * np.sqrt(
        2 * quantile * estimates.variance
    )
    shape = np.linalg.qr(estimates.root[pair].T, mode="r")
    return pd.DataFrame(estimates.coef[pair] + circle @ shape, columns=[first, second])


def partial(estimates: Estimates, name: str) -> pd.DataFrame:
    estimates.design.require_rows("partial")
    position = _position(estimates, name)
    # A coefficient's row of the pseudo-inverse points along its column's residual on the others.
    row = estimates.root[position]
    own = estimates.combination(row / (row @ row))
    values = np.column_stack([own, estimates.residuals() + estimates.coef[position] * own])
    design = estimates.design
    return pd.DataFrame(values, design.index.copy(), [name, design.formula.response.name])
