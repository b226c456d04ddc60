"""Look up a table's columns, and read them as numbers or as categories."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from jreg._design import Interrupt, checks
from jreg._design.tables.conversion import as_column, to_pandas
from jreg._design.wording import suggestion
from jreg._threads import in_threads
from jreg.errors import DataError, InputError

# These choose the quickest way to copy columns, and no result depends on them. Many columns of a
# short table are copied in one step. A long table is copied on several threads, in blocks of rows
# that are shorter if it is stored by row, so that they stay in the cache.
_SHORT, _LONG, _BY_ROW_STEP, _MANY_COLUMNS = 2**12, 2**16, 2**13, 6
_DATE_KINDS = ("date", "datetime", "datetime64", "time", "timedelta", "timedelta64", "period")


class Table:
    """A table finds the user's columns by the text of their names, and never modifies them."""

    def __init__(self, data: Any) -> None:
        if isinstance(data, Mapping):
            one_row = all(map(np.isscalar, data.values()))
            try:
                columns = {name: as_column(values) for name, values in data.items()}
                data = pd.DataFrame(columns, index=[0] if one_row else None)
            except ValueError as error:
                raise InputError(f"The dict in data is not a table: {error}.") from error
        data = to_pandas(data)
        if not isinstance(data, pd.DataFrame):
            raise InputError(
                f"data must be a pandas DataFrame, or a Polars or Arrow table; found "
                f"{type(data).__name__}. For arrays, pass (X, y) in place of (formula, data)."
            )
        self.index = data.index
        labels = data.columns.tolist()
        self.names = tuple(map(str, labels))
        self.frame = data
        self._labels = dict(zip(self.names, labels, strict=True))
        self._columns: dict[str, pd.Series] = {}
        self._counts = Counter(self.names if len(self._labels) < len(labels) else ())

    def column(self, name: str) -> pd.Series:
        if name not in self._labels:
            hint = checks.misreading(self, name) or suggestion(name, self.names)
            raise DataError(f"The data has no column {name!r}. {hint}")
        if self._counts[name] > 1:
            raise DataError(
                f"The data has {self._counts[name]} columns named {name!r}. "
                "Rename or drop all but one."
            )
        if name not in self._columns:
            column = self.frame[self._labels[name]]
            # pandas can hold an Arrow dictionary without counting it as a categorical.
            if hasattr(getattr(column.dtype, "pyarrow_dtype", None), "index_type"):
                column = to_pandas(column.array.__arrow_array__()).set_axis(column.index)
            self._columns[name] = column
        return self._columns[name]

    def is_categorical(self, name: str) -> bool:
        return isinstance(self.column(name).dtype, pd.CategoricalDtype)

    def unused_name(self, name: str) -> str:
        while name in self._labels:
            name += "_"
        return name

    def with_zeros(self, name: str) -> "Table":
        return Table(self.frame.assign(**{name: 0.0}))

    def float_columns(self, names: Sequence[str], interrupt: Interrupt) -> dict[str, np.ndarray]:
        """Copy these columns together where that is quicker, if they are numeric and finite."""
        if len(self.index) >= _LONG:
            return self._long_columns(names, interrupt)
        if len(names) < _MANY_COLUMNS or len(self.index) > _SHORT or self._counts:
            return {}
        places = {name: place for place, name in enumerate(self.names)}
        plain = [
            isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in self.frame.dtypes
        ]
        names = [name for name in names if name in places and plain[places[name]]]
        chosen = self.frame.take([places[name] for name in names], axis=1)
        copies = np.array(chosen.to_numpy(np.float64).T, order="C")
        return dict(
            itertools.compress(zip(names, copies, strict=True), np.isfinite(copies).all(axis=1))
        )

    def _long_columns(self, names: Sequence[str], interrupt: Interrupt) -> dict[str, np.ndarray]:
        views = {}
        for name in names:
            interrupt()
            if (column := self.column(name)).dtype == np.dtype(np.float64):
                views[name] = column.to_numpy()
        copies = {name: np.empty(len(self.index)) for name in views}
        by_row = any(not view.flags.contiguous for view in views.values())
        step = _BY_ROW_STEP if by_row else _LONG

        def copy(start: int) -> list[bool]:
            finite, rows = [], slice(start, start + step)
            for view, target in zip(views.values(), copies.values(), strict=True):
                target[rows] = view[rows]
                finite.append(bool(np.isfinite(target[rows]).all()))
            return finite

        finite = np.ones(len(views), dtype=bool)
        for own in in_threads(copy, range(0, len(self.index), step)):
            interrupt()
            finite &= np.array(own, dtype=bool)
        return dict(itertools.compress(copies.items(), finite))

    def per_row(self, argument: str, given: Any) -> pd.Series:
        """Read an argument that is a column's name, a labelled Series or a value per row."""
        if isinstance(given, str):
            return self.column(given)
        given = as_column(given)
        if np.ndim(given) != 1:
            raise InputError(
                f"{argument} must be a column name or one value per row; found "
                f"{type(given).__name__} of shape {np.shape(given)}."
            )
        if isinstance(given, pd.Series) and not given.index.equals(self.index):
            if given.index.is_unique and self.index.isin(given.index).all():
                return given.reindex(self.index)
            raise InputError(
                f"The index of {argument} does not match the data's. Give it the same labels, "
                "or pass `.to_numpy()` to match rows by position."
            )
        if len(given) != len(self.index):
            raise InputError(
                f"{argument} has {len(given):,} values but the data has {len(self.index):,} rows."
            )
        return pd.Series(given, index=self.index)


def as_floats(column: pd.Series) -> np.ndarray:
    """Return a numeric column as floats with NaN for missing values. The result may be a view."""
    if isinstance(column.dtype, np.dtype):
        return np.asarray(column.values, dtype=np.float64)
    return column.to_numpy(np.float64, na_value=np.nan)


def as_numbers(name: str, column: pd.Series) -> np.ndarray | None:
    """Copy the column as floats with NaN in its gaps, or return None if it is not numeric."""
    values = read_values(name, column, keep_codes=False)
    return values if isinstance(values, np.ndarray) else None


def read_values(
    name: str, column: pd.Series, keep_codes: bool = True
) -> np.ndarray | pd.Categorical | None:
    """Return the column as numbers or as categories, or None if it holds dates or times.

    With ``keep_codes``, digits with leading zeros are categories.
    """
    dtype = column.dtype
    if dtype.kind in "fiub":
        return as_floats(column).copy()
    if dtype.kind == "c":
        raise DataError(f"Column {name!r} holds complex numbers. Use its real part or its modulus.")
    if isinstance(dtype, pd.CategoricalDtype):
        return column.array
    if dtype.kind in "mM" or types.infer_dtype(column) in _DATE_KINDS:
        return None
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise DataError(
            f"Column {name!r} holds containers, not single values ({error}). "
            "Expand it into columns or leave it out."
        ) from error
    values = distinct.to_numpy(object)
    text = list(map(str.strip, map(str, values)))
    numbers = np.asarray(pd.to_numeric(values, errors="coerce"), dtype=np.float64)
    readable, blank = ~np.isnan(numbers), np.array(text, dtype=object) == ""
    if not (readable | blank).all():
        checks.refuse_mostly_numbers(name, text, numbers, np.bincount(codes + 1)[1:])
        return _as_labels(name, distinct, codes)
    if keep_codes and checks.are_codes(text):
        codes = np.where(np.append(blank, True)[codes], -1, codes)
        return _as_labels(name, distinct, codes).remove_unused_categories()
    # Python's parser rounds correctly, whereas that of pandas can be a digit off.
    exact = np.full(len(values) + 1, np.nan)
    exact[np.flatnonzero(readable)] = [float(value) for value in values[readable]]
    return exact[codes]


def _as_labels(name: str, distinct: pd.Index, codes: np.ndarray) -> pd.Categorical:
    checks.refuse_stray_spaces(name, distinct.tolist())
    return pd.Categorical(distinct).take(codes, allow_fill=True)
