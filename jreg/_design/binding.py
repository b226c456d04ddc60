"""Read a verb's formula and data, check them, and bind them into a design."""

import inspect
from collections import ChainMap, Counter
from collections.abc import Mapping, Sized
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from jreg._design import Interrupt, carry_on, checks
from jreg._design.chunks.source import is_chunked, needs_rows
from jreg._design.chunks.stream import Stream
from jreg._design.columns.coding import Assured, warn_where_r_differs
from jreg._design.design import Design
from jreg._design.formula.expression import quote
from jreg._design.formula.formula import Formula, UnknownColumnError, parse, variables_of
from jreg._design.tables.conversion import to_pandas, unmasked
from jreg._design.tables.table import Table
from jreg._design.variables.rows import (
    Rows,
    check_predictors,
    complete_rows,
    count_missing,
    no_usable_rows,
    on_complete,
    single_column,
    total_offset,
)
from jreg._design.variables.variable import evaluate_all
from jreg.errors import DataError, InputError

_EXPECTED = "Expected a formula or a matrix X; found"


def caller_scope() -> Mapping[str, Any]:
    """Return the variables of whoever called the public function that calls this."""
    caller = inspect.currentframe().f_back.f_back  # type: ignore[union-attr]
    return ChainMap(caller.f_locals, caller.f_globals) if caller else {}


def read(model: Any, data: Any, intercept: bool, *reserved: Any) -> tuple[Formula, Table]:
    """Read ``(formula, data)`` or ``(X, y)``. `.` leaves out columns that other arguments name."""
    if not isinstance(model, str):
        model, data = _from_arrays(model, data)
    if is_chunked(data):
        raise needs_rows(
            "This function",
            "Load the data as one frame. lm, subsets, cross_validate, stepwise, average, ridge, "
            "vif and conditioning take chunks.",
        )
    table = data if isinstance(data, Table) else Table(data)
    left_out = (*(name for name in reserved if isinstance(name, str)), *checks.blank_columns(table))
    try:
        formula = parse(model, table.names, left_out)
    except UnknownColumnError as error:
        hint = checks.misreading(table, error.column)
        raise DataError(f"The data has no column {error.column!r}. {hint or error.hint}") from None
    return (formula if intercept else replace(formula, intercept=False)), table


def bind(
    formula: Formula,
    table: Table,
    weights: Any,
    scope: Mapping[str, Any],
    assured: Assured = None,
    among: np.ndarray | None = None,
    interrupt: Interrupt = carry_on,
) -> Design:
    """Evaluate a formula on the complete rows, or on those of them marked by ``among``."""
    if isinstance(table, Stream):
        reduced = table.reduce([formula], weights, scope, interrupt)
        warn_where_r_differs(formula, reduced.variables)
        return Design.of(formula, reduced.variables, reduced, assured, interrupt=interrupt)
    if not len(table.index):
        raise no_usable_rows(0, 0, Counter())
    variables = evaluate_all(variables_of(formula), table, scope, interrupt)
    complete, weights = complete_rows(variables, table, weights, among)
    if not (complete if weights is None else weights).any():
        raise no_usable_rows(len(complete), complete.sum(), count_missing(variables))
    variables = on_complete(variables, complete)
    response = single_column("The response", variables[formula.response])
    levels = {name: v.levels for name, v in variables.items() if v.levels is not None}
    totals = checks.Totals(formula)
    totals.add(table, complete)
    totals.check()
    check_predictors(formula, variables, levels, len(response), table)
    warn_where_r_differs(formula, variables)
    rows = Rows(response, total_offset(formula, variables), weights, complete, table.index)
    return Design.of(formula, variables, rows, assured, interrupt=interrupt)


def placeholder_response(X: Any) -> Any:
    """Return a y of zeros for X, so that predictors can be read without a response."""
    if isinstance(X, str) or is_chunked(X) or not _is_table(X):
        return None
    X = Table(X).frame if isinstance(X, Mapping) else to_pandas(X)
    return pd.Series(0.0, X.index) if isinstance(X, pd.DataFrame | pd.Series) else np.zeros(len(X))


def _is_table(X: Any) -> bool:
    return isinstance(X, Sized) or hasattr(X, "__array__") or hasattr(X, "collect")


def _from_arrays(X: Any, y: Any) -> tuple[str, pd.DataFrame]:
    if isinstance(y, str):
        raise InputError("The formula comes first and the data second: (formula, data).")
    if is_chunked(X):
        raise InputError("Chunks cannot be given as X. Pass (formula, chunks), with y in each.")
    if not _is_table(X):
        way_out = " Pass its .formula and the data." * hasattr(X, "formula")
        raise InputError(f"{_EXPECTED} {type(X).__name__}.{way_out}")
    labelled = isinstance(y, pd.Series | pd.DataFrame)
    own_labels = isinstance(X, pd.Series | pd.DataFrame | Mapping)
    X, y = Table(X).frame if isinstance(X, Mapping) else to_pandas(X), to_pandas(y)
    if not isinstance(y, pd.Series | pd.DataFrame):
        y = np.asarray(unmasked(y))
    if y.ndim == 2 and y.shape[1] == 1:
        y = y.iloc[:, 0] if isinstance(y, pd.DataFrame) else y[:, 0]
    if y.ndim == 2 and np.ndim(X) == 1:
        raise InputError(f"X comes first and y second; found a y of shape {y.shape}.")
    if isinstance(X, pd.Series):
        X = X.to_frame(name="x1" if X.name is None else X.name)
    if not isinstance(X, pd.DataFrame):
        X = np.asarray(unmasked(X))
        if X.ndim not in (1, 2):
            raise InputError(f"{_EXPECTED} an array of shape {X.shape}.")
        X = X[:, None] if X.ndim == 1 else X
        X = pd.DataFrame(X, columns=[f"x{j + 1}" for j in range(X.shape[1])], copy=False)
    # An Arrow table keeps the index of the frame that it was made from.
    own_labels = own_labels or not X.index.equals(pd.RangeIndex(len(X)))
    if isinstance(y, pd.Series) and not (labelled and own_labels):
        # At most one of the two came with row labels.
        if len(X) != len(y):
            y = y.to_numpy()
        elif labelled:
            X = X.set_axis(y.index)
        else:
            y = y.set_axis(X.index)
    table = Table(X)
    response = table.per_row("y", y)
    name = table.unused_name("y" if response.name is None else str(response.name))
    X = X.set_axis(list(table.names), axis=1)
    # In a formula a logical is a factor, but each column of a matrix has one coefficient.
    for place, dtype in enumerate(X.dtypes):
        if dtype.kind in "bO" and types.infer_dtype(column := X.iloc[:, place]) == "boolean":
            X.isetitem(place, column.to_numpy(np.float64, na_value=np.nan))
    return f"{quote(name)} ~ .", pd.concat([X, response.rename(name)], axis=1)
