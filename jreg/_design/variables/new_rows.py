"""Find code that cannot be run on new rows, because a row's value does not come from that row."""

import warnings
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jreg._design.formula.expression import Expression
from jreg._design.tables.table import Table, as_floats
from jreg._design.variables.evaluation import Evaluation
from jreg._design.variables.python_code import Doubt
from jreg.errors import FormulaError

# One trial runs the code on about this many rows, spread over the table and in reverse order.
_SPREAD_ROWS = 16
# A trial's values may differ by this share of the largest, since rounding can depend on how many
# rows a function gets. It is a judgement: far above rounding, and far below any real dependence.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class TrainingRows:
    """This recognises the training table, for a variable that cannot be computed on any other."""

    checksums: dict[str, int]
    index: int
    is_callers: bool

    def require(self, expression: Expression, table: Table) -> None:
        shared = [name for name in self.checksums if name in table.names]
        same = all(_checksum(table.column(name)) == self.checksums[name] for name in shared)
        if self.is_callers:
            whole = len(shared) == len(self.checksums)
            if not (same and whole and _checksum(table.index.to_series()) == self.index):
                raise FormulaError(
                    f"{expression.name} takes a value per row from outside the data, so it has "
                    "none for new rows. Make that vector a column of both tables, and fit again."
                )
        elif not (same and shared):
            raise FormulaError(
                f"{expression.name} depends on the other rows, so on new data it would not be the "
                "variable that was fitted. Use scale(), or summaries such as mean(x) and x.std(), "
                "which keep their training values; or add the column to both tables yourself."
            )


def restriction(trained: Evaluation) -> TrainingRows | None:
    """Return the only rows that the variable can be computed on, or None if any rows will do."""
    doubts, table = trained.doubts, trained.table
    if all(doubt.is_meant for doubt in doubts):
        return None
    if all(doubt.values is not None for doubt in doubts) and all(
        _holds_on(rows, trained) for rows in _trials(doubts, len(table.index))
    ):
        return None
    unique = (name for name, count in Counter(table.names).items() if count == 1)
    return TrainingRows(
        {name: _checksum(table.column(name)) for name in unique},
        _checksum(table.index.to_series()),
        any(doubt.is_callers for doubt in doubts),
    )


def _checksum(column: pd.Series) -> int:
    if column.dtype.kind in "fiub":
        return zlib.crc32(np.ascontiguousarray(as_floats(column)).data)
    return zlib.crc32("\0".join(map(str, column.to_numpy(object, na_value=None))).encode())


def _as_rows(values: Any) -> np.ndarray:
    """Return any code's values as a matrix of floats or objects, with the table's rows as rows."""
    if isinstance(values, dict):
        values = np.column_stack(list(values.values()))
    matrix = np.asarray(values).reshape(len(values), -1)
    return matrix.astype(np.float64, copy=False) if matrix.dtype.kind in "fiub" else matrix


def _trials(doubts: list[Doubt], count: int) -> Iterator[np.ndarray]:
    """Yield sets of rows whose ranks, extremes, means and order are unlike those of the whole."""
    ends: set[int] = set()
    for doubt in doubts:
        order = _as_rows(doubt.values)[:, 0]
        if order.dtype != np.float64:
            order = np.where((codes := pd.factorize(order)[0]) < 0, np.nan, codes)
        if not doubt.is_meant and not np.isnan(order).all():
            ends |= {int(np.nanargmin(order)), int(np.nanargmax(order))}
    yield from (np.array([end, end]) for end in sorted(ends))
    if count > 2:
        yield np.arange(count - 1, 0, -1 - count // _SPREAD_ROWS)


def _holds_on(rows: np.ndarray, trained: Evaluation) -> bool:
    """Tell whether the code gives these rows alone the values that they have in the whole."""
    expression, table = trained.expression, trained.table
    columns = {name: table.column(name).array[rows] for name in expression.columns}
    few = Table(pd.DataFrame(columns, pd.RangeIndex(len(rows)), copy=False))
    trial = Evaluation(expression, few, trained.borrowed, trained.memory)
    expected = {doubt.key: _taken(doubt.values, rows) for doubt in trained.doubts}
    trial.given = {doubt.key: expected[doubt.key] for doubt in trained.doubts if doubt.is_meant}
    try:
        with warnings.catch_warnings(action="ignore"):
            trial.run()
    except Exception:
        return False
    found = {doubt.key: doubt.values for doubt in trial.doubts if doubt.values is not None}
    return all(key in found and _alike(own, found[key]) for key, own in expected.items())


def _taken(values: Any, rows: np.ndarray) -> Any:
    if isinstance(values, dict):
        return {key: _taken(column, rows) for key, column in values.items()}
    if isinstance(values, pd.Series | pd.DataFrame):
        return values.take(rows).reset_index(drop=True)
    return np.asarray(values)[rows]


def _alike(first: Any, second: Any) -> bool:
    a, b = _as_rows(first), _as_rows(second)
    if a.shape != b.shape or (pd.isna(a) != pd.isna(b)).any():
        return False
    a, b = a[~pd.isna(a)], b[~pd.isna(b)]
    if a.dtype != np.float64 or b.dtype != np.float64:
        return bool((a.astype(object) == b.astype(object)).all())
    rounding = _ROUNDING * np.abs(a[np.isfinite(a)]).max(initial=0)
    with np.errstate(invalid="ignore"):
        return bool(((a == b) | (np.abs(a - b) <= rounding)).all())
