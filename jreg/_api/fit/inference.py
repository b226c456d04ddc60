"""Work out the tests, intervals and regions of a fit's coefficients and predictions."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jreg._api.arguments import read_level, whole_number
from jreg._api.fit.covariance import Covariance
from jreg._api.fit.estimates import Estimates
from jreg._api.fit.prediction import blank_inestimable, rows_to_predict
from jreg._design.design import Design
from jreg._design.tables.table import Table
from jreg._design.variables.rows import read_weights
from jreg._design.wording import suggestion
from jreg.errors import InputError


def _t_quantile(covariance: Covariance, level: Any) -> float:
    return -special.stdtrit(covariance.df, (1 - read_level("level", level)) / 2)


def coefficient_table(covariance: Covariance) -> pd.DataFrame:
    estimates, std_error = covariance.estimates, covariance.std_errors
    # After an exact fit, a ratio to the standard error would be rounding noise over zero.
    t = estimates.coef / np.where(std_error > 0, std_error, np.nan)
    p = 2 * special.stdtr(covariance.df, -np.abs(t))
    values = estimates.with_aliased(np.column_stack([estimates.coef, std_error, t, p]))
    return pd.DataFrame(values, estimates.names, ["estimate", "std_error", "t", "p"])


def confidence_intervals(covariance: Covariance, level: Any) -> pd.DataFrame:
    estimates, half = covariance.estimates, _t_quantile(covariance, level) * covariance.std_errors
    ends = estimates.with_aliased(np.column_stack([estimates.coef - half, estimates.coef + half]))
    return pd.DataFrame(ends, estimates.names, ["lower", "upper"])


def predict(
    covariance: Covariance, new: Any, interval: str | None, level: Any, weights: Any
) -> Any:
    if interval not in (None, "confidence", "prediction"):
        raise InputError(f"interval must be 'confidence' or 'prediction'; found {interval!r}.")
    estimates = covariance.estimates
    design, table = rows_to_predict(estimates.design, new)
    values = estimates.predict(design)
    blank_inestimable(values, design, [estimates], table)
    fit = design.labelled(values, "fit", new is not None)
    if interval is None:
        return fit
    variances = covariance.mean_variances(design)
    if interval == "prediction":
        with np.errstate(divide="ignore"):
            variances = variances + estimates.variance * (1 / _weights(weights, design, table))
    half = _t_quantile(covariance, level) * np.sqrt(variances)
    half = design.labelled(half, "", new is not None).to_numpy()
    return fit.to_frame().assign(lower=fit.to_numpy() - half, upper=fit.to_numpy() + half)


def _weights(given: Any, design: Design, table: Table | None) -> np.ndarray:
    if given is None:
        return design.row_weights
    given = np.full(len(design.complete), given) if isinstance(given, Real) else given
    table = table or Table(pd.DataFrame(index=design.table_index))
    return read_weights(given, table)[design.complete]


def kept_position(estimates: Estimates, name: Any) -> int:
    """Find a coefficient among those kept, by its name or that of its one-column term."""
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


def ellipse(
    covariance: Covariance, first: str, second: str, level: Any, points: Any
) -> pd.DataFrame:
    pair = [kept_position(covariance.estimates, name) for name in (first, second)]
    if pair[0] == pair[1]:
        raise InputError(f"An ellipse needs two different coefficients; found {first!r} twice.")
    radius = np.sqrt(2 * special.fdtri(2, covariance.df, read_level("level", level)))
    angles = np.linspace(0, 2 * np.pi, whole_number("points", points, 3))
    circle = radius * np.column_stack([np.cos(angles), np.sin(angles)])
    shape = np.linalg.qr(covariance.root[pair].T, mode="r")
    return pd.DataFrame(covariance.estimates.coef[pair] + circle @ shape, columns=[first, second])


def partial(estimates: Estimates, name: str) -> pd.DataFrame:
    estimates.design.require_rows("partial")
    position = kept_position(estimates, name)
    # A coefficient's row of the pseudo-inverse points along its column's residual on the others.
    row = estimates.root[position]
    own = estimates.combination(row / (row @ row))
    values = np.column_stack([own, estimates.residuals() + estimates.coef[position] * own])
    design = estimates.design
    return pd.DataFrame(values, design.index.copy(), [name, design.formula.response.name])
