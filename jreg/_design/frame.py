"""Read users' tables: column lookup, column types and values given per row."""

import difflib
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from jreg._threads import in_threads
from jreg.errors import DataError, InputError

_WRITTEN_NUMBER = re.compile(r"\s*[-+(<>$€£]*\s*\d[\d.,'\s]*[%$€£)]?\s*")
_WRITTEN_DATE = re.compile(r"\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4})([ T].*)?")
_PLACEHOLDER = re.compile(r"\s*(|[?.*]|-+|#?n/?a|nan|null|missing)\s*", re.IGNORECASE)
_LONG, _BY_ROW_STEP = 2**16, 2**13
_DATE_KINDS = ("date", "datetime", "datetime64", "time", "timedelta", "timedelta64", "period")


def listing(items: Iterable[object], most: int = 5) -> str:
    """Name the first few items for an error message."""
    items = [item.item() if isinstance(item, np.generic) else item for item in items]
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(repr, items[:most])) + more


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence with the known names nearest to a misspelt one."""
    by_folded = {other.casefold(): other for other in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=3, cutoff=0.5)
    if nearest:
        return f"Did you mean {listing(by_folded[folded] for folded in nearest)}?"
    return f"The choices are {listing(by_folded.values(), 10)}."


def is_frame(data: Any) -> bool:
    """Whether this is a pandas, Polars or Arrow table."""
    return isinstance(data, pd.DataFrame) or (
        hasattr(data, "to_pandas") and hasattr(data, "columns")
    )


class Table:
    """A user's table, addressed by the text of its column names and never modified."""

    def __init__(self, data: Any) -> None:
        if isinstance(data, Mapping):
            one_row = all(map(np.isscalar, data.values()))
            try:
                data = pd.DataFrame(dict(data), index=[0] if one_row else None)
            except ValueError as error:
                raise InputError(f"The dict in data is not a table: {error}.") from error
        elif hasattr(data, "to_pandas"):
            data = data.to_pandas()
        if not isinstance(data, pd.DataFrame):
            raise InputError(
                f"data must be a pandas DataFrame, or a Polars or Arrow table; found "
                f"{type(data).__name__}. For arrays, pass (X, y) in place of (formula, data)."
            )
        self.index = data.index
        self.names = tuple(map(str, data.columns.tolist()))
        self.frame = data
        self._labels = dict(zip(self.names, data.columns.tolist(), strict=True))
        self._counts = Counter(self.names)

    def column(self, name: str) -> pd.Series:
        if name not in self._labels:
            raise DataError(f"The data has no column {name!r}. {suggestion(name, self.names)}")
        if self._counts[name] > 1:
            raise DataError(
                f"The data has {self._counts[name]} columns named {name!r}. "
                "Rename or drop all but one."
            )
        return self.frame[self._labels[name]]

    def unused_name(self, name: str) -> str:
        while name in self._labels:
            name += "_"
        return name

    def with_zeros(self, name: str) -> "Table":
        return Table(self.frame.assign(**{name: 0.0}))

    def float_columns(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Copy those of these columns that are long, float64 and finite.

        They are read together, a few rows at a time, since the frame may be stored by row.
        """
        if len(self.index) < _LONG:
            return {}
        columns = {name: self.column(name) for name in names}
        views = {
            name: c.to_numpy() for name, c in columns.items() if c.dtype == np.dtype(np.float64)
        }
        copies = {name: np.empty(len(self.index)) for name in views}
        by_row = any(not view.flags.contiguous for view in views.values())
        step = _BY_ROW_STEP if by_row else _LONG

        def copy(start: int) -> list[bool]:
            finite = []
            for view, target in zip(views.values(), copies.values(), strict=True):
                part = target[start : start + step]
                part[:] = view[start : start + step]
                finite.append(bool(np.isfinite(part).all()))
            return finite

        finite = np.all(list(in_threads(copy, range(0, len(self.index), step))), axis=0)
        return dict(itertools.compress(copies.items(), finite))

    def per_row(self, argument: str, given: Any) -> pd.Series:
        """Read an argument that is a column's name, a labelled Series or a value per row."""
        if isinstance(given, str):
            return self.column(given)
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


def is_date(column: pd.Series) -> bool:
    return column.dtype.kind in "mM" or types.infer_dtype(column) in _DATE_KINDS


def as_numbers(name: str, column: pd.Series) -> np.ndarray | None:
    """Copy the column as float64 with NaN for missing, or None if it holds no numbers."""
    if column.dtype.kind in "fiub":
        return np.array(column.to_numpy(np.float64, na_value=np.nan))
    if column.dtype.kind == "c":
        raise DataError(f"Column {name!r} holds complex numbers. Use its real part or its modulus.")
    if isinstance(column.dtype, pd.CategoricalDtype) or is_date(column):
        return None
    codes, distinct = factorize(name, column)
    values = pd.Series(distinct, dtype=object)
    text = values.map(str).astype(object)
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    unread = np.isnan(numbers) & (text.str.strip() != "").to_numpy()
    if not unread.any():
        # Python's parser rounds correctly; pandas' can be a digit off.
        readable = ~np.isnan(numbers)
        exact = np.full(len(values) + 1, np.nan)
        exact[np.flatnonzero(readable)] = [float(value) for value in values[readable]]
        return exact[codes]
    if not is_written_date(text):
        _refuse_mostly_numbers(name, text, unread, np.bincount(codes[codes >= 0]))
    return None


def factorize(name: str, column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Return a code per row, -1 where missing, and the values in order of first appearance."""
    try:
        return pd.factorize(column)
    except TypeError as error:
        raise DataError(
            f"Column {name!r} holds containers, not single values ({error}). "
            "Expand it into columns or leave it out."
        ) from error


def is_written_date(values: Iterable[object]) -> bool:
    return all(isinstance(value, str) and _WRITTEN_DATE.fullmatch(value) for value in values)


def _refuse_mostly_numbers(
    name: str, text: pd.Series, unread: np.ndarray, counts: np.ndarray
) -> None:
    placeholder = np.array([bool(_PLACEHOLDER.fullmatch(value)) for value in text])
    written = np.array([bool(_WRITTEN_NUMBER.fullmatch(value)) for value in text])
    numeric = (written | ~unread) & ~placeholder
    words = ~numeric & ~placeholder
    many_distinct = numeric.sum() > max(10, words.sum())
    if many_distinct or counts[numeric].sum() > counts[words].sum():
        raise DataError(
            f"Column {name!r} is mostly numbers but also holds {listing(text[unread])}. "
            "Convert it to numbers (pandas.read_csv takes na_values=, decimal= and thousands=), "
            "or wrap it in factor() if these are categories."
        )
