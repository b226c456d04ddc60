"""Notice what spreadsheets and CSV exports leave in a table besides its data."""

import itertools
import math
import re
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from jreg._design.formula.expression import Expression
from jreg._design.formula.formula import Formula
from jreg._design.wording import listing
from jreg.errors import DataError

# pandas, Arrow, Polars and R give these names to row labels that they write or read as a column.
_ROW_LABELS = re.compile(
    r"|Unnamed: \d+(\.\d+)?|index|level_\d|__index_level_\d__|row\.?names|\.\.\.1"
)
_SUMMARY = re.compile(
    r"\W*((grand |sub-?)?(totals?|totale|totaal|sum|summe|suma|somme|gesamt|all|overall"
    r"|mean|average|avg))\W*",
    re.IGNORECASE,
)
_SEPARATORS = ";\t|, "
# The search for a buried header and for totals stops after this many rows from either end. A few
# summaries may follow the data, such as a sum and a mean. A total further in is not noticed.
_MOST_TITLE_ROWS, _LAST_ROWS = 20, 3
# A total shown with three digits is off by at most this share. One with fewer may not be noticed.
_DISPLAY_ROUNDING = 0.005


class _Table(Protocol):
    """The checks read this much of a `Table`. That class calls them, so they cannot import it."""

    frame: pd.DataFrame
    names: tuple[str, ...]

    def column(self, name: str) -> pd.Series: ...


def misreading(table: _Table, name: str) -> str:
    """Return a sentence on how a file was read amiss, if that is why the table lacks this name."""
    frame, names = table.frame, table.names
    if name in names:
        return ""
    if padded := [other for other in names if other.strip() == name]:
        return (
            f"There are spaces round the name {listing(padded)}. "
            "Remove them with data.rename(columns=str.strip)."
        )
    rows = (_cells(frame, row) for row in range(min(len(frame), _MOST_TITLE_ROWS)))
    for row, line in enumerate(itertools.chain([names], rows)):
        text = [cell for cell in line if isinstance(cell, str)]
        where = f"in row {row - 1} of the data" if row else "in the header"
        # A row that also holds numbers is data, with a level of that name.
        values = line[frame.index.nlevels :]
        all_text = all(isinstance(cell, str) or pd.isna(cell) is True for cell in values)
        if row and all_text and name in map(str.strip, text):
            return (
                f"That name is {where}, under the header {listing(names, 3)}. Skip the "
                "lines above the names: pandas.read_csv and read_excel take skiprows=."
            )
        for separator in _SEPARATORS if len(names) == 1 else ():
            if name in (piece.strip(' "') for cell in text for piece in cell.split(separator)):
                return (
                    f"All its names are in one cell {where}, {text[-1][:60]!r}. Read the file "
                    f"with sep={separator!r}{' and skiprows=' if row else ''}, and with "
                    "decimal=',' if its numbers have commas."
                )
    return ""


def _cells(frame: pd.DataFrame, row: int) -> list[Any]:
    """Return a row's label at each level of the index, and then its values."""
    label = frame.index[row]
    return [*(label if frame.index.nlevels > 1 else [label]), *frame.iloc[row]]


def blank_columns(table: _Table) -> list[str]:
    nameless = (name for name in table.names if name.startswith("Unnamed: "))
    return [name for name in nameless if len(table.frame) and table.column(name).isna().all()]


def refuse_row_numbers(column: Expression, values: np.ndarray) -> None:
    if not _ROW_LABELS.fullmatch(column.name):
        return
    values = values.ravel()
    if (values % 1 == 0).all() and len(pd.unique(values)) == len(values) > 2:
        raise DataError(
            f"Column {column.name!r} looks like leftover row numbers "
            f"({listing(map(int, values[:3]))}, ...). Drop the column, leave it out of a "
            f"formula with `- {column.text}`, or read the file with index_col=0. To use "
            "it, rename it or write it in the formula."
        )


class _Chunk(NamedTuple):
    frame: pd.DataFrame
    complete: np.ndarray
    values: list[np.ndarray]
    sums: np.ndarray  # These cover all the data up to this chunk's last row.


class Totals:
    """Refuse a row at either end of the data that sums or averages the others.

    A labelled row must match in the response, as far as a display rounds. A row without a label
    must also be the exact sum in a predictor, and dwarf the other rows.
    """

    def __init__(self, formula: Formula) -> None:
        self._formula = formula
        self._names: list[str] = []
        self._sums = np.zeros((2, 1))
        # These are the first and the last chunk that have a complete row.
        self._ends: list[_Chunk] = []

    def add(self, table: _Table, complete: np.ndarray) -> None:
        usable = complete.any()
        if usable and not self._names:
            self._names = self._choose(table)
        if self._names:
            values = []
            for column in map(table.column, self._names):
                if column.dtype.kind not in "fiub":
                    column = pd.to_numeric(column.astype(object), errors="coerce")
                values.append(column.to_numpy(np.float64))
            self._sums = self._sums + _sums(values)
            if usable:
                self._ends[1:] = [_Chunk(table.frame, complete, values, self._sums)]

    def _choose(self, table: _Table) -> list[str]:
        """Return the names of the response's column and of the first numeric predictor's."""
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

    def _check(self, chunk: _Chunk, row: int, others: np.ndarray) -> None:
        (sums, counts), response = others, float(chunk.values[0][row])
        if counts[0] < 2:
            return
        largest = float(np.fmax.reduce(np.abs(chunk.values[0][:16]), initial=abs(response)))
        rounding = _DISPLAY_ROUNDING * largest
        is_total = abs(response - float(sums[0])) <= rounding
        if not (is_total or abs(response - float(sums[0] / counts[0])) <= rounding):
            return
        label = _summary_label(chunk.frame, row)
        if label or (is_total and _is_plain_sum(chunk, row, sums)):
            raise DataError(
                f"Row {listing(chunk.frame.index[row : row + 1])}"
                + (f", labelled {label!r}," if label else "")
                + f" holds the {'sum' if is_total else 'mean'} of the other rows in "
                f"{self._names[0]!r} ({response:g}), so it is not an observation. Drop that row."
            )


def _sums(columns: list[np.ndarray]) -> np.ndarray:
    """Return a row with the sum of each column's finite values, and a row with their counts."""
    figures = []
    with np.errstate(over="ignore", invalid="ignore"):
        for values in columns:
            if not math.isfinite(total := values.sum()):
                total = (values := values[np.isfinite(values)]).sum()
            figures.append((total if math.isfinite(total) else np.nan, len(values)))
    return np.array(figures).T


def _is_plain_sum(chunk: _Chunk, row: int, sums: np.ndarray) -> bool:
    """Tell whether the row is the sum, to six digits, and alone reaches a third of it."""
    return len(sums) > 1 and all(
        math.isclose(values[row], total, rel_tol=1e-6)
        and np.count_nonzero(np.abs(values) >= abs(total) / 3) == 1 < len(values)
        for values, total in zip(chunk.values, sums, strict=True)
    )


def _summary_label(frame: pd.DataFrame, row: int) -> str | None:
    """Return a word such as Total that this row alone has, in a column or in the index."""
    for place, cell in enumerate(_cells(frame, row), -frame.index.nlevels):
        if isinstance(cell, str) and _SUMMARY.fullmatch(cell):
            column = frame.index.get_level_values(place) if place < 0 else frame.iloc[:, place]
            if (column == cell).sum() == 1:
                return cell
    return None
