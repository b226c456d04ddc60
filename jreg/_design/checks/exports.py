"""Notice what spreadsheets and CSV exports leave in a table besides its data."""

import itertools
import math
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from jreg._design.columns.coding import Variables
from jreg._design.formula.formula import Formula
from jreg._design.tables.table import Table, as_floats
from jreg._design.wording import listing
from jreg.errors import DataError

# What pandas, Arrow, Polars and R call row labels that they have written or read as a column.
_ROW_LABELS = re.compile(
    r"|Unnamed: \d+(\.\d+)?|index|level_\d|__index_level_\d__|row\.?names|\.\.\.1"
)
_SUMMARY = re.compile(
    r"\W*((grand |sub-?)?(totals?|totale|totaal|sum|summe|suma|somme|gesamt|all|overall"
    r"|mean|average|avg))\W*",
    re.IGNORECASE,
)
_LAST_ROWS = 3


def blank_columns(table: Table) -> list[str]:
    """Columns without a name or a value, as separators at the ends of lines leave them."""
    nameless = (name for name in table.names if name.startswith("Unnamed: "))
    return [name for name in nameless if len(table.index) and table.column(name).isna().all()]


def refuse_row_labels(formula: Formula, variables: Variables) -> None:
    """Refuse row numbers that `.` swept in as a predictor."""
    for expression, variable in variables.items():
        name = expression.name
        if name not in formula.implied or not _ROW_LABELS.fullmatch(name):
            continue
        values = variable.values.ravel()
        if (
            variable.levels is None
            and (values % 1 == 0).all()
            and len(pd.unique(values)) == len(values) > 2
        ):
            raise DataError(
                f"Column {name!r} looks like leftover row numbers "
                f"({listing(map(int, values[:3]))}, ...). Drop the column, leave it out of a "
                f"formula with `- {expression.text}`, or read the file with index_col=0. To use "
                "it, rename it or write it in the formula."
            )


class _Part(NamedTuple):
    table: Table
    complete: np.ndarray
    values: list[np.ndarray]
    sums: np.ndarray  # up to its last row


class Totals:
    """Refuses a row at either end of the data that sums or averages the others.

    A labelled row must match in the response, as far as a display rounds. A row without a label
    must be the exact sum in a predictor too, and dwarf the other rows.
    """

    def __init__(self, formula: Formula) -> None:
        self._formula = formula
        self._names: list[str] = []
        self._sums = np.zeros((2, 1))
        # The first and the last table that have a complete row.
        self._ends: list[_Part] = []

    def add(self, table: Table, complete: np.ndarray) -> None:
        """Take the data's next rows."""
        usable = complete.any()
        if usable and not self._names:
            self._names = self._choose(table)
        if self._names:
            values = [_numbers(table.column(name)) for name in self._names]
            self._sums = self._sums + _sums(values)
            if usable:
                self._ends[1:] = [_Part(table, complete, values, self._sums)]

    def _choose(self, table: Table) -> list[str]:
        """The response's column, and the first numeric one of the predictors'."""
        response = self._formula.response.columns[:1]
        used = (name for term in self._formula.terms for v in term.variables for name in v.columns)
        numeric = (n for n in used if n not in response and table.column(n).dtype.kind in "fiu")
        return response and [*response, *itertools.islice(numeric, 1)]

    def check(self) -> None:
        if not self._ends:
            return
        first, last = self._ends[0], self._ends[-1]
        top = int(first.complete.argmax())
        self._check(first, top, self._sums - _sums([own[: top + 1] for own in first.values]))
        end = len(last.complete) - int(last.complete[::-1].argmax())
        for row in range(max(end - _LAST_ROWS, 0), end):
            if last.complete[row]:
                self._check(last, row, last.sums - _sums([own[row:] for own in last.values]))

    def _check(self, part: _Part, row: int, others: np.ndarray) -> None:
        (sums, counts), response = others, float(part.values[0][row])
        if counts[0] < 2:
            return
        rounding = 0.005 * float(np.fmax.reduce(np.abs(part.values[0][:16]), initial=abs(response)))
        is_total = abs(response - float(sums[0])) <= rounding
        if not (is_total or abs(response - float(sums[0] / counts[0])) <= rounding):
            return
        label = _summary_label(part.table, row)
        if not label and not (is_total and _is_plain_sum(part, row, sums)):
            return
        raise DataError(
            f"Row {listing(part.table.index[row : row + 1])}"
            + (f", labelled {label!r}," if label else "")
            + f" holds the {'sum' if is_total else 'mean'} of the other rows in "
            f"{self._names[0]!r} ({response:g}), so it is not an observation. Drop that row."
        )


def _numbers(column: pd.Series) -> np.ndarray:
    if column.dtype.kind not in "fiub":
        column = pd.to_numeric(column.astype(object), errors="coerce")
    return as_floats(column)


def _sums(columns: list[np.ndarray]) -> np.ndarray:
    """Each column's sum, then its count, of the values that are there."""
    figures = []
    with np.errstate(over="ignore", invalid="ignore"):
        for values in columns:
            if not math.isfinite(total := values.sum()):
                total = (values := values[np.isfinite(values)]).sum()
            figures.append((total if math.isfinite(total) else np.nan, len(values)))
    return np.array(figures).T


def _is_plain_sum(part: _Part, row: int, sums: np.ndarray) -> bool:
    return len(sums) > 1 and all(
        math.isclose(values[row], total, rel_tol=1e-6)
        and np.count_nonzero(np.abs(values) >= abs(total) / 3) == 1 < len(values)
        for values, total in zip(part.values, sums, strict=True)
    )


def _summary_label(table: Table, row: int) -> str | None:
    """A word such as Total that this row alone has, in a column or in the index."""
    frame = table.frame
    for place, cell in enumerate(table.cells(row), -table.index.nlevels):
        if isinstance(cell, str) and _SUMMARY.fullmatch(cell):
            column = table.index.get_level_values(place) if place < 0 else frame.iloc[:, place]
            if (column == cell).sum() == 1:
                return cell
    return None
