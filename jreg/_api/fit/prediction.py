"""Predict new rows, and refuse those that the data cannot estimate."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from jreg._api.fit.estimates import PREDICT_EACH, Estimates, predict_rows
from jreg._design.design import Design
from jreg._design.tables.table import Table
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


def blank_inestimable(
    values: np.ndarray, new: Design, models: Iterable[Estimates], table: Table | None
) -> None:
    """Set to NaN, with a warning, each new row's value that one of these models cannot estimate.

    Such a value would depend on which of the aliased columns the fit happened to drop.
    """
    if table is None:
        return
    blank, columns = np.zeros(len(values), dtype=bool), list[str]()
    for model in models:
        if not model.sample.kept.all():
            rows, at_fault = model.broken_dependencies(new.narrowed(model.design))
            blank, columns = blank | rows, columns + at_fault
    if blank.any():
        values[blank] = np.nan
        warn_caller(
            f"The data cannot estimate {blank.sum():,} of the new rows, so their predictions are "
            f"NaN: rows {listing(new.index[blank])}. In the fitted rows, the aliased column "
            f"{listing(dict.fromkeys(columns))} is constant or follows from the other columns, and "
            "in these rows it does not. That happens in a cell that had no rows, or where "
            "predictors no longer keep an exact relation.",
        )


def predict_labelled(
    design: Design, new: Any, triangle: Triangle, coef: np.ndarray, models: Iterable[Estimates]
) -> pd.Series:
    """Predict from a standardized coefficient per column, where all these ``models`` could."""
    design, table = rows_to_predict(design, new)
    values = predict_rows(design, triangle, slice(None), coef)
    blank_inestimable(values, design, models, table)
    return design.labelled(values, "fit", new is not None)
