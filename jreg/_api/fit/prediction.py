"""Predict new rows, and refuse those that the data cannot estimate."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jreg._api.fit.estimates import PREDICT_EACH, Estimates, combined
from jreg._design.design import Design
from jreg._design.tables.table import Table
from jreg._design.variables.rows import read_weights
from jreg._design.wording import listing
from jreg._warnings import warn_caller
from jreg.kernels._core.triangle import Triangle


def rows_to_predict(design: Design, new: Any) -> tuple[Design, Table | None]:
    """Return the design on the new rows and their table or, without any, the design itself."""
    if new is None:
        design.require_rows("predict() without new data", PREDICT_EACH)
        return design, None
    table = design.read_new(new)
    return design.on_new(table), table


def weights_to_predict(given: Any, design: Design, table: Table | None) -> np.ndarray:
    if given is None:
        return design.row_weights
    given = np.full(len(design.complete), given) if isinstance(given, Real) else given
    table = table or Table(pd.DataFrame(index=design.table_index))
    return read_weights(given, table)[design.complete]


def predict_labelled(
    design: Design,
    table: Table | None,
    triangle: Triangle,
    coef: np.ndarray,
    models: Iterable[Estimates],
    used: np.ndarray | slice = slice(None),
) -> pd.Series:
    """Predict the rows of `rows_to_predict`, from standardized coefficients of the used columns.

    A new row that one of the ``models`` cannot estimate is NaN, with a warning. Its value would
    depend on which of the aliased columns the fit happened to drop.
    """
    values = combined(design, triangle, used, np.append(coef, 0))
    values = values + triangle.centre[-1] + triangle.shift[-1]
    values = values + (0 if design.offset is None else design.offset)
    blank, columns = np.zeros(len(values), dtype=bool), list[str]()
    for model in models:
        if table is not None and not model.sample.kept.all():
            rows, at_fault = model.broken_dependencies(design.narrowed(model.design))
            blank, columns = blank | rows, columns + at_fault
    if blank.any():
        values[blank] = np.nan
        warn_caller(
            f"The data cannot estimate {blank.sum():,} of the new rows, so their predictions are "
            f"NaN: rows {listing(design.index[blank])}. In the fitted rows, the aliased column "
            f"{listing(dict.fromkeys(columns))} is constant or follows from the other columns, and "
            "in these rows it does not. That happens in a cell that had no rows, or where "
            "predictors no longer keep an exact relation.",
        )
    return design.labelled(values, "fit", table is not None)
