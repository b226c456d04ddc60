"""Convert columns and Python's values to R's kinds of value, and back for Python's code."""

from dataclasses import dataclass, replace
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from jreg._design.language import dates
from jreg._design.language.values import (
    Categories,
    Clock,
    Logical,
    is_missing,
    numbers,
    shape_of,
    spelling,
)
from jreg._design.tables.conversion import as_column, unmasked
from jreg._design.tables.table import as_floats, as_numbers, read_values
from jreg._design.wording import listing
from jreg.errors import DataError

VECTORS = (np.ndarray, pd.Series, pd.Index, pd.api.extensions.ExtensionArray, list, tuple, range)
# A float holds every integer up to this one exactly.
_LONGEST_EXACT = 2**53


@dataclass(frozen=True)
class Foreign:
    """This wraps a Python value, which stays as it is until R's operators or functions take it."""

    value: Any
    # These rows are missing, though the value may not show it: NaN > 0 is False in pandas.
    gaps: np.ndarray | None = None
    unit: float | None = None  # This is the unit of the dates or times that it came from.


@dataclass(frozen=True)
class Column:
    """This holds a column of the data both as the table has it and as R would."""

    series: pd.Series
    value: Any


def is_logical(column: Any) -> bool:
    kind = column.dtype.kind
    return kind == "b" or (column.dtype == object and types.infer_dtype(column) == "boolean")


def has_exact_labels(value: Any) -> bool:
    """Tell whether this is text, or integers that floats cannot tell apart."""
    own = value.series if isinstance(value, Column) else getattr(value, "value", value)
    if isinstance(value, Column) and own.dtype.kind not in "iu":
        own = value.value
    if isinstance(own, list | tuple | set):
        return any(map(has_exact_labels, own))
    if getattr(getattr(own, "dtype", None), "kind", "") in ("i", "u"):
        return bool(np.any(abs(own) > _LONGEST_EXACT))
    return isinstance(own, str | Categories) or (type(own) is int and abs(own) > _LONGEST_EXACT)


def as_r(value: Any, exactly: bool = False) -> Any:
    """Return the value as R would hold it. One that R has no kind for stays `Foreign`.

    With ``exactly``, text and integers become labels, even where they could be floats.
    """
    if isinstance(value, Column):
        if not (exactly and isinstance(value.value, np.ndarray)):
            return value.value
        kind = value.series.dtype.kind
        if kind == "f" or (kind in "iu" and not has_exact_labels(value)):
            return value.value
        values = pd.Categorical(value.series)
        values[np.isnan(value.value)] = np.nan
        return Categories(values, is_text=True)
    if not isinstance(value, Foreign):
        return value
    own = value.value
    if isinstance(own, bool | np.bool_):
        return Logical.of(own)
    if isinstance(own, str | int | float):
        return str(own) if exactly and has_exact_labels(own) else own
    if isinstance(own, pd.DataFrame | dict):
        return value
    is_scalar = isinstance(own, (Number, np.generic, *dates.SCALARS)) or own is pd.NA
    own = [own] if is_scalar else list(own) if isinstance(own, set | frozenset) else own
    if not isinstance(own, VECTORS) and not hasattr(own, "__array__"):
        return value
    if isinstance(own, VECTORS) and np.ndim(own) != 1:
        return numbers(unmasked(own))
    converted = _vector(pd.Series(as_column(unmasked(own))), value.unit, exactly)
    if converted is None:
        return value
    if is_scalar:
        return _mapped(converted, lambda values: values.reshape(()))
    if value.gaps is None or len(value.gaps) != len(own) or not value.gaps.any():
        return converted
    if isinstance(converted, Categories):
        codes, dtype = np.where(value.gaps, -1, converted.values.codes), converted.values.dtype
        return replace(converted, values=pd.Categorical.from_codes(codes, dtype=dtype))
    return _mapped(converted, lambda values: np.where(value.gaps, np.nan, values))


def _mapped(value: Any, change: Any) -> Any:
    if isinstance(value, Clock):
        return replace(value, counts=change(value.counts))
    if isinstance(value, Categories):
        return value
    return Logical(change(value.values)) if isinstance(value, Logical) else change(value)


def _vector(series: pd.Series, unit: float | None, exactly: bool) -> Any:
    if isinstance(series.dtype, pd.CategoricalDtype):
        return Categories(series.array)
    if is_logical(series):
        return Logical(as_floats(series.astype("boolean") if series.dtype == object else series))
    if (times := dates.as_times(series)) is not None:
        return dates.clock_of(times, unit)
    inferred = "floating" if series.dtype.kind == "f" else types.infer_dtype(series)
    if inferred in ("floating", "integer", "mixed-integer-float", "integer-na", "decimal", "empty"):
        if not (exactly and has_exact_labels(Foreign(series))):
            return series.to_numpy(np.float64, na_value=np.nan)
    elif series.isna().all():
        return np.full(len(series), np.nan)
    elif inferred in ("complex", "period", "time"):
        return None
    elif inferred.startswith("mixed"):
        if all(isinstance(value, Number | np.bool_) for value in series.dropna().unique()):
            return series.to_numpy(np.float64, na_value=np.nan)
        series = series.map(spelling, na_action="ignore")
    return Categories(pd.Categorical(series), is_text=True, trimmed=True)


def as_python(value: Any, index: pd.Index, nullable: bool = False) -> Any:
    """Return the value for Python's code, in which a value per row is a Series.

    A missing logical is False, as pandas' comparisons make it, unless it may be ``nullable``.
    """
    if isinstance(value, Column):
        if not isinstance(value.value, np.ndarray | Logical):
            return value.series
        value = numbers(value.value)
    if isinstance(value, Foreign):
        return value.value
    if isinstance(value, dict):
        return {key: as_python(column, index) for key, column in value.items()}
    if isinstance(value, Categories):
        own = np.asarray(value.values, dtype=object) if value.is_text else value.values
    elif isinstance(value, Clock):
        own = dates.times_of(value) if value.counts.ndim else dates.times_of(value)[0]
    elif isinstance(value, Logical):
        own, gaps = value.values == 1, np.isnan(value.values)
        if not gaps.ndim:
            return np.nan if gaps else bool(own)
        if nullable and gaps.any():
            own = pd.arrays.BooleanArray(own, gaps)
    elif isinstance(value, np.ndarray | np.generic) and not value.ndim:
        return value.item()
    else:
        own = value
    return pd.Series(own, index, copy=False) if np.shape(own) == index.shape else own


def has_rows(value: Any, count: int) -> bool:
    if isinstance(value, list | tuple | range):
        return len(value) == count
    return tuple(getattr(value, "shape", ()))[:1] == (count,)


def gaps_in(value: Any, count: int) -> np.ndarray | None:
    if isinstance(value, Column):
        value = value.value
    if isinstance(value, Foreign):
        own = value.value
        if not (isinstance(own, pd.Series | np.ndarray) and own.shape == (count,)):
            return value.gaps
        shown = np.asarray(pd.isna(own))
        return shown if value.gaps is None else shown | value.gaps
    if isinstance(value, dict):
        value = next(iter(value.values()))
    return is_missing(value) if shape_of(value) == (count,) else None


def is_summary(value: Any, count: int) -> bool:
    """Tell whether a value is plain data without an entry per row, such as a mean or some knots."""
    if isinstance(value, Column | dict):
        return False
    if not isinstance(value, Foreign):
        return shape_of(value)[:1] != (count,)
    own = value.value
    if isinstance(own, list | tuple) and any(has_rows(item, count) for item in own[:100]):
        return False
    if isinstance(own, (*VECTORS, pd.DataFrame)):
        return not has_rows(own, count)
    return types.is_scalar(own)


def read_column(name: str, series: pd.Series, as_labels: bool, kinds: dict[Any, Any]) -> Column:
    """Read a training column and note its kind in ``kinds``, or read new rows as that kind."""
    key = (name, as_labels)
    if key not in kinds:
        column = _first_reading(name, series, as_labels)
        is_clock = isinstance(column.value, Clock)
        kinds[key] = (_emptied(column.value), column.series.dtype if is_clock else None)
        return column
    trained, dtype = kinds[key]
    if isinstance(trained, Clock):
        times = dates.like_training(series, dtype, trained.unit)
        return Column(pd.Series(times, series.index), dates.clock_of(times, trained.unit))
    if isinstance(trained, Categories):
        return _as_trained_labels(name, series, trained)
    if isinstance(trained, Foreign):
        return Column(series, Foreign(series))
    values = trained_numbers(name, series)
    return Column(series, Logical(values) if isinstance(trained, Logical) else values)


def _emptied(value: Any) -> Any:
    """Return a value of the same kind, without the rows."""
    if isinstance(value, Categories):
        levels = pd.Categorical([]) if value.is_text else value.values[:0].copy()
        return replace(value, values=levels)
    return Foreign(None) if isinstance(value, Foreign) else _mapped(value, lambda _: np.zeros(0))


def _first_reading(name: str, series: pd.Series, as_labels: bool) -> Column:
    declared = isinstance(series.dtype, pd.CategoricalDtype)
    if as_labels or declared:
        return Column(series, Categories(pd.Categorical(series), is_text=not declared))
    values = read_values(name, series)
    if isinstance(values, np.ndarray):
        return Column(series, Logical(values) if is_logical(series) else values)
    if values is not None:
        return Column(series, Categories(values, is_text=True))
    if (times := dates.as_times(series)) is None:
        return Column(series, Foreign(series))
    return Column(pd.Series(times, series.index), dates.clock_of(times))


def trained_numbers(name: str, series: pd.Series) -> np.ndarray:
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.astype(object)
    if (values := as_numbers(name, series)) is None:
        raise DataError(
            f"{name!r} held numbers when the model was fitted, "
            f"but now holds {listing(series.dropna().unique())}."
        )
    return values


def _as_trained_labels(name: str, series: pd.Series, trained: Categories) -> Column:
    if trained.is_text:
        plain = series.astype(object) if isinstance(series.dtype, pd.CategoricalDtype) else series
        return Column(plain, Categories(pd.Categorical(plain), is_text=True))
    # A level keeps its training position, which as.integer() and order depend on.
    new, known = pd.Categorical(series).remove_unused_categories(), trained.values.categories
    places = places_among(new.categories, known)
    if len(unseen := new.categories[places < 0]):
        if trained.values.ordered:
            raise DataError(
                f"{name!r} has the level {listing(unseen)}, which has no place in the order that "
                f"the model was fitted on: {listing(known, 10)}."
            )
        places[places < 0] = len(known) + np.arange(len(unseen))
        known = known.astype(object).append(unseen.astype(object))
    codes = np.append(places, -1)[new.codes]
    values = pd.Categorical.from_codes(codes, known, trained.values.ordered)
    return Column(pd.Series(values, series.index), Categories(values))


def places_among(labels: pd.Index, known: pd.Index) -> np.ndarray:
    """Find new rows' labels among the training levels, or give -1. Their types may differ."""
    places = known.astype(object).get_indexer(labels.astype(object))
    if (places < 0).any():
        spelt = {label: place for place, label in enumerate(map(spelling, known))}
        places[places < 0] = [spelt.get(spelling(label), -1) for label in labels[places < 0]]
    return places
