"""Find the rows that a model can use, and check its variables on them."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jreg._design import checks
from jreg._design.formula.expression import Expression
from jreg._design.formula.formula import Formula
from jreg._design.tables.table import Table, as_numbers
from jreg._design.variables.variable import Variable, Variables
from jreg._design.wording import listing
from jreg.errors import DataError, TooLargeError

# A term with more levels is refused at once, before any time goes into coding it.
MAX_LEVELS = 10_000


@dataclass(frozen=True)
class Rows:
    """These are the values that a design holds for each row, besides its variables."""

    response: np.ndarray
    offset: np.ndarray | None
    weights: np.ndarray | None
    complete: np.ndarray  # This marks the rows of the user's table that are used.
    table_index: pd.Index

    @property
    def nobs(self) -> int:
        return len(self.response) if self.weights is None else int(np.count_nonzero(self.weights))

    @property
    def dropped(self) -> pd.Index:
        return self.table_index[~self.complete]


def complete_rows(
    variables: Variables, table: Table, weights: Any = None, among: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Mark the rows that lack nothing, check that they are finite, and return their weights."""
    complete = np.ones(len(table.index), dtype=bool) if among is None else among.copy()
    for variable in variables.values():
        if variable.missing is not None:
            complete &= ~variable.missing
    if weights is not None:
        weights = read_weights(weights, table)
        complete &= ~np.isnan(weights)
        weights = weights[complete]
    for variable in variables.values():
        variable.require_finite(complete, table.index)
    return complete, weights


def on_complete(variables: Variables, complete: np.ndarray) -> dict[Expression, Variable]:
    rows = None if complete.all() else np.flatnonzero(complete)
    return {name: variable.on_rows(rows) for name, variable in variables.items()}


def count_missing(variables: Variables) -> Counter[str]:
    return Counter(
        {name.name: int(v.missing.sum()) for name, v in variables.items() if v.missing is not None}
    )


def no_usable_rows(rows: int, complete: int, missing: Counter[str]) -> DataError:
    """Return the error that says why none of the data's rows can be fitted."""
    if not rows:
        return DataError("The data has no rows.")
    if complete:
        return DataError("weights are zero in every complete row. At least one must be positive.")
    found = ", ".join(f"{name!r} lacks {count:,}" for name, count in (+missing).most_common(5))
    return DataError(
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


def single_column(role: str, variable: Variable) -> np.ndarray:
    name = variable.expression.name
    if variable.levels is not None:
        raise DataError(
            f"{role} {name!r} must be numeric, but holds {listing(variable.levels)}. "
            "Convert it to numbers, with pandas.to_numeric() or .map()."
        )
    if len(variable.values) != 1:
        raise DataError(f"{role} {name!r} must be one column, but has {len(variable.values)}.")
    return variable.values[0]


def total_offset(formula: Formula, variables: Variables) -> np.ndarray | None:
    offsets = [single_column("The offset", variables[name]) for name in formula.offsets]
    return np.sum(offsets, axis=0) if offsets else None


def check_predictors(
    formula: Formula,
    variables: Variables,
    levels: Mapping[Expression, pd.Index],
    rows: int,
    table: Table,
) -> None:
    """Refuse columns that were hardly meant as predictors, and terms of too many levels.

    With data in chunks, ``levels`` and ``rows`` cover all the rows so far.
    """
    for expression, variable in variables.items():
        if variable.levels is None and expression.name in formula.implied:
            checks.refuse_row_numbers(expression, variable.values)
    for expression, own in levels.items():
        name, values = expression.name, own.tolist()
        checks.refuse_same_names(name, values)
        if expression.code is None and not table.is_categorical(name):
            if name in formula.implied:
                checks.refuse_dates_or_identifiers(expression, values, rows)
            checks.refuse_doubtful_levels(name, values)
    for term in formula.terms if levels else ():
        cells = math.prod(len(levels[name]) for name in term.variables if name in levels)
        if cells > MAX_LEVELS:
            raise TooLargeError(
                f"Term {term.name!r} has {cells:,} levels; the limit is {MAX_LEVELS:,}. "
                "Merge levels or leave it out."
            )
