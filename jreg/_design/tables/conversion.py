"""Convert other libraries' tables and columns to pandas, without losing a gap or a digit."""

import sys
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types


def _is_polars(data: Any) -> bool:
    pl = sys.modules.get("polars")
    return pl is not None and isinstance(data, pl.DataFrame | pl.LazyFrame | pl.Series)


def is_frame(data: Any) -> bool:
    if _is_polars(data):
        return hasattr(data, "lazy")
    return isinstance(data, pd.DataFrame) or hasattr(type(data), "column_names")


def to_pandas(data: Any) -> Any:
    """Convert a Polars or Arrow table or column, and leave anything else as it is.

    Integers with a gap stay integers, since as floats two long identifiers could become one.
    """
    if _is_polars(data):
        return _from_polars(data)
    if not hasattr(type(data), "to_pandas"):
        return data
    if not hasattr(type(data), "column_names"):
        return _from_arrow_column(data) if _has_long_integers(data) else data.to_pandas()
    frame = data.to_pandas()
    # Arrow turns integers with a gap into floats.
    for name, column in zip(data.column_names, data.columns, strict=True):
        if _has_long_integers(column) and name in frame and frame.columns.is_unique:
            frame[name] = _from_arrow_column(column).array
    return frame


def _has_long_integers(column: Any) -> bool:
    """Tell whether this is an Arrow column of 64-bit integers with a gap."""
    return getattr(column, "null_count", 0) > 0 and str(column.type) in ("int64", "uint64")


def _from_arrow_column(column: Any) -> pd.Series:
    return _with_gaps(np.array(column.fill_null(0)), np.array(column.is_null()))


def _with_gaps(integers: np.ndarray, missing: np.ndarray, name: Any = None) -> pd.Series:
    return pd.Series(pd.arrays.IntegerArray(integers, missing), name=name)


def _from_polars(data: Any) -> Any:
    # Polars' own conversion needs pyarrow, and orders a Categorical's levels by chance.
    if is_frame(data):
        columns = {column.name: _from_polars(column) for column in data.lazy().collect()}
        return pd.DataFrame(columns, copy=False)
    pl, name = sys.modules["polars"], data.name or None
    if data.dtype in (pl.Enum, pl.Categorical):
        levels = data.dtype.categories.to_list() if data.dtype == pl.Enum else None
        return pd.Series(pd.Categorical(data.to_numpy(), levels), name=data.name)
    if data.dtype in (pl.Int64, pl.UInt64) and data.null_count():
        return _with_gaps(data.fill_null(0).to_numpy(), data.is_null().to_numpy(), name)
    values = data.to_list() if data.dtype.is_nested() else data.to_numpy()
    column = pd.Series(values, name=name, copy=False)
    # NumPy has no time zones, so it gets the times in UTC.
    zone = getattr(data.dtype, "time_zone", None)
    return column.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else column


def as_column(values: Any) -> Any:
    """Return values per row in a form that pandas holds exactly. Only a Series keeps its labels."""
    if isinstance(values, np.ma.MaskedArray) and values.ndim == 1 and values.dtype.kind in "iu":
        return _with_gaps(values.data, np.ma.getmaskarray(values)).array
    if isinstance(values, list | tuple):
        return pd.array(values) if _is_gappy_integers(values) else values
    converted = to_pandas(values)
    return values if converted is values or np.ndim(converted) != 1 else converted.array


def _is_gappy_integers(values: Any) -> bool:
    first = next((value for value in values if pd.isna(value) is not True), None)
    if not isinstance(first, Integral) or types.infer_dtype(values, skipna=False) == "integer":
        return False
    return types.infer_dtype(values) in ("integer", "integer-na")


def unmasked(values: Any) -> Any:
    """Fill a masked array's gaps with NaN or None, and return anything else as it is."""
    if isinstance(values, list) and values and isinstance(values[0], np.ma.MaskedArray):
        values = np.ma.asarray(values)
    if not isinstance(values, np.ma.MaskedArray):
        return values
    if values.dtype.kind == "f":
        return values.filled(np.nan)
    return np.array(values.tolist(), dtype=object) if np.ma.is_masked(values) else values.data
