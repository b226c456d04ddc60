"""Handle dates and times as R does: a date counts days, and a time counts seconds.

pandas has one type for both, so a column without a time zone holds dates if it has only midnights.
"""

import datetime
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from jreg._design.language.values import DAY, Categories, Clock, is_text, numbers

_UNITS = {"secs": 1.0, "mins": 60.0, "hours": 3600.0, "days": DAY, "weeks": 7 * DAY}
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_POINTS, _SPANS = ("date", "datetime", "datetime64"), ("timedelta", "timedelta64")
SCALARS = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)


def as_times(values: Any) -> pd.Index | None:
    """Return a vector of dates, times or spans in pandas' own type, or None for any other."""
    kind = values.dtype.kind
    inferred = types.infer_dtype(values) if kind == "O" else ""
    if kind == "m" or inferred in _SPANS:
        return pd.TimedeltaIndex(values)
    if kind == "M" or inferred in _POINTS:
        return pd.DatetimeIndex(values)
    return None


def clock_of(times: pd.Index, unit: float | None = None) -> Clock:
    """Count times in ``unit``. By default that is days if all are whole days, and else seconds."""
    is_span, zone = times.dtype.kind == "m", getattr(times, "tz", None)
    # Whole seconds come first, so that a time is the same float in any of pandas' units.
    seconds, ticks = np.divmod(times.asi8, per_second := _PER_SECOND[times.unit])
    seconds = np.where(times.isna(), np.nan, seconds + ticks / per_second)
    if unit is None:
        unit = DAY if zone is None and not (seconds % DAY > 0).any() else 1.0
    return Clock(seconds / unit, unit, is_span, zone)


def times_of(clock: Clock) -> pd.Index:
    ticks = np.round(np.atleast_1d(clock.counted_in(1.0)) * 1e6)
    if clock.is_span:
        return pd.TimedeltaIndex(ticks.astype("timedelta64[us]"))
    times = pd.DatetimeIndex(ticks.astype("datetime64[us]"))
    return times if clock.zone is None else times.tz_localize("UTC").tz_convert(clock.zone)


def like_training(column: pd.Series, dtype: Any, unit: float) -> pd.Index:
    """Give new rows' dates or times the type and the time zone that the training column had."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    times = as_times(column)
    if column.isna().all():
        times = pd.Index([pd.NaT] * len(column), dtype=dtype)
    elif times is None and dtype.kind == "M" and types.infer_dtype(column) == "string":
        times = pd.DatetimeIndex(pd.to_datetime(column, format="ISO8601"))
    if times is None or times.dtype.kind != dtype.kind:
        raise ValueError(f"{column.name!r} held {dtype} when the model was fitted")
    zone, new_zone = getattr(dtype, "tz", None), getattr(times, "tz", None)
    if zone is not None and new_zone is not None:
        times = times.tz_convert(zone)
    elif new_zone is not None and (unit == DAY or str(new_zone) == "UTC"):
        times = times.tz_localize(None)
    elif zone is not new_zone:
        raise ValueError(
            f"{column.name!r} had the time zone {zone} when the model was fitted, and now has "
            f"{new_zone}. Set it with .dt.tz_localize({zone and str(zone)!r})"
        )
    # Code such as x.astype("int64") gives the count of the column's own unit.
    same_unit = times.astype(dtype)
    return same_unit if ((same_unit == times) | times.isna()).all() else times


def parsed(text: str | Categories, zone: Any = None, format: str | None = None) -> Clock:
    labels = [text] if isinstance(text, str) else text.values.categories.astype(str)
    if format is None:
        labels = [label.replace("/", "-") for label in labels]
    try:
        times = pd.to_datetime(labels, format=format or "ISO8601")
    except ValueError as error:
        reason = str(error).partition(". You might")[0]
        raise ValueError(f"{reason}. Write dates as '2020-01-31', or give a format=") from None
    clock = clock_of(times if times.tz else times.tz_localize(zone), 1.0)
    counts = clock.counts.reshape(()) if isinstance(text, str) else text.by_level(clock.counts)
    return replace(clock, counts=counts)


def _unit_named(units: Any) -> float:
    matches = [unit for name, unit in _UNITS.items() if name.startswith(str(units))]
    if len(matches) != 1:
        raise ValueError(f"units must be one of {', '.join(_UNITS)}")
    return matches[0]


def in_units(x: Any, units: Any) -> np.ndarray:
    if not (isinstance(x, Clock) and x.is_span):
        raise ValueError("units= is for the difference of two dates or times")
    return x.counts * (x.unit / _unit_named(units))


def as_date(x: Any, format: str | None = None, *, origin: Any = None, tz: Any = None) -> Clock:
    if (format is not None and not is_text(x)) or (tz is not None and not isinstance(x, Clock)):
        raise ValueError("format= is for text, and tz= is for times")
    if origin is not None or not (is_text(x) or isinstance(x, Clock)):
        start = as_date(str(origin)).counts if origin else 0.0
        return Clock(start + _plain_numbers(x), DAY)
    clock = parsed(x, None, format) if is_text(x) else x
    if tz is not None and clock.unit != DAY:
        local = times_of(replace(clock, zone=tz)).tz_localize(None)
        clock = Clock(clock_of(local, 1.0).counts.reshape(clock.counts.shape), 1.0)
    return Clock(np.floor(_point(clock).counted_in(DAY)), DAY)


def as_time(x: Any, tz: Any = None, *, format: str | None = None, origin: Any = None) -> Clock:
    if is_text(x) and origin is None:
        return parsed(x, tz or None, format)
    if format is not None:
        raise ValueError("format= is for text")
    if origin is not None or not isinstance(x, Clock):
        start = parsed(str(origin)).counts if origin else 0.0
        return Clock(start + _plain_numbers(x), 1.0, zone=tz or None)
    return Clock(_point(x).counted_in(1.0), 1.0, zone=tz or x.zone)


def _plain_numbers(x: Any) -> np.ndarray:
    if isinstance(x, Clock):
        raise ValueError("origin= is for numbers")
    return numbers(x)


def _point(x: Any) -> Clock:
    if not isinstance(x, Clock) or x.is_span:
        raise ValueError("it needs a date or a time")
    return x


def difftime(time1: Any, time2: Any, *, units: Any = "auto", _state: dict) -> Clock:
    zone = next((each.zone for each in (time1, time2) if isinstance(each, Clock)), None)
    first, second = (_point(parsed(t, zone) if is_text(t) else t) for t in (time1, time2))
    seconds = first.counted_in(1.0) - second.counted_in(1.0)
    if "unit" not in _state and units == "auto":
        # R takes the largest unit, up to days, that the shortest difference reaches.
        shortest = np.fmin.reduce(np.abs(seconds), axis=None, initial=np.inf)
        reached = [unit for unit in (60.0, 3600.0, DAY) if unit <= shortest < np.inf]
        _state["unit"] = max(reached, default=1.0)
    unit = _state["unit"] if units == "auto" else _unit_named(units)
    return Clock(seconds / unit, unit, is_span=True)


def in_one_unit(left: Any, right: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return two values as comparable numbers. At least one of them is a clock."""
    zone = next(each.zone for each in (left, right) if isinstance(each, Clock))
    left, right = (parsed(each, zone) if is_text(each) else each for each in (left, right))
    if not (isinstance(left, Clock) and isinstance(right, Clock)):
        return numbers(left), numbers(right)
    if left.is_span != right.is_span:
        raise ValueError("a date or time cannot be compared with a span of time")
    unit = min(left.unit, right.unit)
    return left.counted_in(unit), right.counted_in(unit)


def arithmetic(operation: np.ufunc, left: Any, right: Any, state: dict) -> Any:
    """Apply an operator to two values, of which at least one is a clock."""
    kinds = "".join(
        ("s" if each.is_span else "p") if isinstance(each, Clock) else "n" for each in (left, right)
    )
    # Here p is a point in time, s a span and n a number.
    match operation.__name__, kinds:
        case ("add", "np" | "ns" | "sp") | ("multiply", "ns"):
            return arithmetic(operation, right, left, state)
        case ("add" | "subtract", "pn" | "sn") | ("multiply" | "divide", "sn"):
            return replace(left, counts=operation(left.counts, numbers(right)))
        case "subtract", "ns":
            return replace(right, counts=numbers(left) - right.counts)
        case "subtract", "pp" if left.unit == right.unit == DAY:
            return Clock(left.counts - right.counts, DAY, is_span=True)
        case "subtract", "pp":
            return difftime(left, right, _state=state)
        case "add" | "subtract", "ps" if left.unit == right.unit == DAY:
            return replace(left, counts=operation(left.counts, np.round(right.counts)))
        case "add" | "subtract", "ps" | "ss":
            unit = left.unit if kinds == "ss" and left.unit == right.unit else 1.0
            counts = operation(left.counted_in(unit), right.counted_in(unit))
            return replace(left, counts=counts, unit=unit)
        case "divide" | "floor_divide", "ss":
            return operation(*in_one_unit(left, right))
    raise ValueError("that operator does not apply to dates or times. Use as.numeric() first")
