"""Read a verb's formula and data, check them, and bind them into a design."""

import inspect
import math
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jreg._design.basis import choose_basis
from jreg._design.coding import Variables, code_for_search, code_in_order
from jreg._design.design import Design, complete_rows, predictors, single_column, total_offset
from jreg._design.expression import quote
from jreg._design.formula import Formula, parse
from jreg._design.frame import Table, as_numbers, is_written_date, listing
from jreg._design.variable import Variable, evaluate_all
from jreg.errors import DataError, InputError, TooLargeError

MAX_LEVELS = 10_000


def caller_scope() -> Mapping[str, Any]:
    """The variables of whoever called the public function that calls this."""
    caller = inspect.currentframe().f_back.f_back  # type: ignore[union-attr]
    return ChainMap(caller.f_locals, caller.f_globals) if caller else {}


def read(model: Any, data: Any, intercept: bool, *reserved: Any) -> tuple[Formula, Table]:
    """Read ``(formula, data)`` or ``(X, y)``. `.` leaves out columns that other arguments name."""
    if not isinstance(model, str):
        model, data = _from_arrays(model, data)
    table = Table(data)
    formula = parse(model, table.names, tuple(name for name in reserved if isinstance(name, str)))
    return (formula if intercept else replace(formula, intercept=False)), table


def bind(
    formula: Formula,
    table: Table,
    weights: Any,
    scope: Mapping[str, Any],
    assured: Sequence[Iterable[int]] | None = None,
    among: np.ndarray | None = None,
) -> Design:
    """Evaluate a formula on the complete rows, or those of them marked by ``among``.

    For ``assured``, see `code_for_search`.
    """
    if not len(table.index):
        raise DataError("The data has no rows.")
    variables = evaluate_all(
        list(dict.fromkeys([formula.response, *predictors(formula)])), table, scope
    )
    complete = complete_rows(variables.values(), table)
    if among is not None:
        complete &= among
    if weights is not None:
        weights = read_weights(weights, table)
        complete &= ~np.isnan(weights)
        weights = weights[complete]
    if not complete.any():
        raise DataError(_why_no_rows(variables.values()))
    if weights is not None and not weights.any():
        raise DataError("weights are zero in every complete row. At least one must be positive.")

    rows = slice(None) if complete.all() else np.flatnonzero(complete)
    for expression, variable in variables.items():
        variable.require_finite(complete, table.index)
        variables[expression] = variable.on_rows(rows)
    response = single_column("The response", variables.pop(formula.response))
    for variable in variables.values():
        _check_levels(variable, formula)
    _check_interactions(formula, variables)
    if assured is None:
        coded = code_in_order(formula.terms, variables, formula.intercept)
    else:
        coded = code_for_search(formula.terms, variables, formula.intercept, assured)
    offset = total_offset(formula, variables)
    basis = choose_basis(coded, variables, formula.intercept, assured)
    return Design(
        formula, variables, coded, response, offset, weights, complete, table.index, basis
    )


def placeholder_response(X: Any) -> Any:
    """A y for reading predictors alone."""
    if isinstance(X, str):
        return None
    X = Table(X).frame if isinstance(X, Mapping) else X
    return pd.Series(0.0, X.index) if isinstance(X, pd.DataFrame | pd.Series) else np.zeros(len(X))


def _from_arrays(X: Any, y: Any) -> tuple[str, pd.DataFrame]:
    if isinstance(y, str):
        raise InputError("The formula comes first and the data second: (formula, data).")
    X, y = (value.to_pandas() if hasattr(value, "to_pandas") else value for value in (X, y))
    X = Table(X).frame if isinstance(X, Mapping) else X
    if not isinstance(y, pd.Series | pd.DataFrame):
        y = np.asarray(y)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y.iloc[:, 0] if isinstance(y, pd.DataFrame) else y[:, 0]
    if isinstance(X, pd.Series):
        X = X.to_frame(name="x1" if X.name is None else X.name)
    if not isinstance(X, pd.DataFrame):
        X = np.asarray(X)
        if X.ndim not in (1, 2):
            raise InputError(
                f"Expected a formula or a matrix X; found an array of shape {X.shape}."
            )
        X = X[:, None] if X.ndim == 1 else X
        names = [f"x{j + 1}" for j in range(X.shape[1])]
        index = y.index if isinstance(y, pd.Series) and len(y) == len(X) else None
        X = pd.DataFrame(X, index=index, columns=names, copy=False)
    table = Table(X)
    response = table.per_row("y", y)
    name = table.unused_name("y" if response.name is None else str(response.name))
    frame = X.set_axis(list(table.names), axis=1)
    return f"{quote(name)} ~ .", pd.concat([frame, response.rename(name)], axis=1)


def _why_no_rows(variables: Iterable[Variable]) -> str:
    counts = {v.expression.name: int(v.missing.sum()) for v in variables if v.missing is not None}
    worst = sorted((name for name in counts if counts[name]), key=lambda name: -counts[name])
    found = ", ".join(f"{name!r} lacks {counts[name]:,}" for name in worst[:5])
    return (
        f"No row is complete in every variable: {found or 'the weights or groups are missing'}. "
        "Fill those values or leave the columns out."
    )


def read_weights(given: Any, table: Table) -> np.ndarray:
    name = given if isinstance(given, str) else "weights"
    weights = as_numbers(name, table.per_row("weights", given))
    if weights is None:
        raise DataError(f"weights must be numbers; {name!r} holds categories or dates.")
    if (bad := (weights < 0) | np.isinf(weights)).any():
        raise DataError(
            f"weights must be finite and not negative; {name!r} has {listing(weights[bad])} "
            f"in rows {listing(table.index[bad])}."
        )
    return weights


def _check_levels(variable: Variable, formula: Formula) -> None:
    """Refuse an identifier or a date that `.` swept in as a factor."""
    expression, levels = variable.expression, variable.levels
    if levels is None or expression.code is not None or expression.name not in formula.implied:
        return
    rows = len(variable.values)
    if is_written_date(levels):
        found = "holds dates"
    elif len(levels) == rows > 2 or len(levels) > max(10, rows / 2):
        found = f"looks like an identifier, with {len(levels):,} distinct values in {rows:,} rows"
    else:
        return
    raise DataError(
        f"Column {expression.name!r} {found} ({listing(levels, 3)}). Leave it out with "
        f"`- {expression.text}`, or write it in the formula to use it as a factor."
    )


def _check_interactions(formula: Formula, variables: Variables) -> None:
    for term in formula.terms:
        levels = (variables[expression].levels for expression in term.variables)
        cells = math.prod(len(each) for each in levels if each is not None)
        if cells > MAX_LEVELS:
            raise TooLargeError(
                f"Term {term.name!r} has {cells:,} levels; the limit is {MAX_LEVELS:,}. "
                "Merge levels or leave it out."
            )
