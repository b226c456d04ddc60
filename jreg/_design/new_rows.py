"""Find code that cannot be run on new rows, because a row's value does not come from that row."""

import copy
import warnings
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jreg._design.evaluation import Evaluation, Memory
from jreg._design.expression import Expression
from jreg._design.frame import Table, as_floats
from jreg._design.python_code import Doubt
from jreg.errors import FormulaError

_SPREAD_ROWS = 16


@dataclass(frozen=True)
class TrainingRows:
    """Recognises the table that a variable was fitted on, which is the only one it can predict."""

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


def restriction(
    expression: Expression,
    table: Table,
    trained: Evaluation,
    again: Callable[[Table, Memory], Evaluation],
) -> TrainingRows | None:
    """None if the variable can be computed on any rows. ``again`` starts another evaluation."""
    doubts = trained.doubts
    if all(doubt.is_meant for doubt in doubts):
        return None
    if all(doubt.values is not None for doubt in doubts) and all(
        _holds_on(rows, expression, table, trained, again) for rows in _trials(doubts)
    ):
        return None
    unique = (name for name in table.names if table.names.count(name) == 1)
    return TrainingRows(
        {name: _checksum(table.column(name)) for name in unique},
        _checksum(table.index.to_series()),
        any(doubt.is_callers for doubt in doubts),
    )


def _checksum(column: pd.Series) -> int:
    if column.dtype.kind in "fiub":
        return zlib.crc32(np.ascontiguousarray(as_floats(column)).data)
    return zlib.crc32("\0".join(map(str, column.to_numpy(object, na_value=None))).encode())


def _as_frame(values: Any) -> pd.DataFrame:
    if isinstance(values, dict):
        values = {key: np.asarray(column) for key, column in values.items()}
    return pd.DataFrame(
        values if isinstance(values, dict | pd.DataFrame | pd.Series) else np.asarray(values)
    )


def _trials(doubts: list[Doubt]) -> Iterator[np.ndarray]:
    """Sets of rows whose ranks, extremes, means and order are unlike those of the whole."""
    ends: set[int] = set()
    for doubt in doubts:
        column = _as_frame(doubt.values).iloc[:, 0]
        if not doubt.is_meant and column.notna().any():
            order = as_floats(column) if column.dtype.kind in "fiub" else _first_met(column)
            ends |= {int(np.nanargmin(order)), int(np.nanargmax(order))}
    count = len(column)
    yield np.arange(count - 1, 0, -1 - count // _SPREAD_ROWS) if count > 1 else np.zeros(2, int)
    yield from (np.array([end, end]) for end in sorted(ends))


def _first_met(column: pd.Series) -> np.ndarray:
    codes = pd.factorize(column.astype(str).where(column.notna()))[0]
    return np.where(codes < 0, np.nan, codes)


def _holds_on(
    rows: np.ndarray,
    expression: Expression,
    table: Table,
    trained: Evaluation,
    again: Callable[[Table, Memory], Evaluation],
) -> bool:
    """Whether the code gives these rows, on their own, the values that they have in the whole."""
    index = pd.RangeIndex(len(rows))
    columns = {name: table.column(name).array[rows] for name in expression.columns}
    trial = again(Table(pd.DataFrame(columns, index)), copy.copy(trained.memory))
    expected = {doubt.key: _as_frame(doubt.values).iloc[rows] for doubt in trained.doubts}
    for doubt in trained.doubts:
        if doubt.is_meant:
            trial.given[doubt.key] = expected[doubt.key].set_axis(index).squeeze(axis=1)
    try:
        with warnings.catch_warnings(action="ignore"):
            trial.run()
    except Exception:
        return False
    found = {doubt.key: doubt.values for doubt in trial.doubts if doubt.values is not None}
    return all(key in found and _alike(own, _as_frame(found[key])) for key, own in expected.items())


def _alike(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    if first.shape != second.shape:
        return False
    try:
        a, b = (each.to_numpy(np.float64, na_value=np.nan) for each in (first, second))
    except (TypeError, ValueError):
        a, b = (each.to_numpy(object, na_value=None).astype(str) for each in (first, second))
        return np.array_equal(a, b)
    rounding = 1e-9 * np.abs(a[np.isfinite(a)]).max(initial=0)
    return np.allclose(a, b, rtol=0, atol=rounding, equal_nan=True)
