"""Implement R's functions that sum up many rows. Prediction keeps their training values."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from jreg._design.language.values import Clock, numbers, shape_of, switch


def _summary(statistic: Callable[[np.ndarray], Any], given: tuple, na_rm: Any, least: int) -> Any:
    """Compute a statistic of all the given values. It is missing if there are under ``least``."""
    clock = next((value for value in given if isinstance(value, Clock)), None)
    each = [
        np.ravel(value.counted_in(clock.unit) if clock and type(value) is Clock else numbers(value))
        for value in given
    ]
    values = np.concatenate(each) if len(each) > 1 else each[0]
    if (gaps := np.isnan(values)).any():
        values = values[~gaps]
    unknown = len(values) < least or (not switch("na.rm", na_rm) and gaps.any())
    result = np.nan * statistic(np.zeros(2)) if unknown else statistic(values)
    return replace(clock, counts=np.asarray(result)) if clock else result


def mean(x: Any, trim: Any = 0, na_rm: Any = False) -> Any:
    if np.ndim(trim) or isinstance(trim, bool | str) or not 0 <= trim <= 0.5:
        raise ValueError("its second argument, trim, must be a number from 0 to 0.5")

    def trimmed(values: np.ndarray) -> Any:
        if trim == 0.5:
            return np.median(values)
        left_out = int(len(values) * trim)
        kept = np.sort(values)[left_out:-left_out] if left_out else values
        # Extended precision gives R's last digit, on which x > mean(x) may turn.
        return np.float64(kept.mean(dtype=np.longdouble))

    return _summary(trimmed, (x,), na_rm, 1)


def median(x: Any, na_rm: Any = False) -> Any:
    return _summary(np.median, (x,), na_rm, 1)


def var(x: Any, *, na_rm: Any = False) -> Any:
    return _summary(lambda values: np.var(values, ddof=1), (numbers(x),), na_rm, 2)


def sd(x: Any, na_rm: Any = False) -> Any:
    return np.sqrt(var(x, na_rm=na_rm))


def min_(x: Any, *more: Any, na_rm: Any = False) -> Any:
    return _summary(np.min, (x, *more), na_rm, 1)


def max_(x: Any, *more: Any, na_rm: Any = False) -> Any:
    return _summary(np.max, (x, *more), na_rm, 1)


def sum_(x: Any, *more: Any, na_rm: Any = False) -> Any:
    return _summary(np.sum, (x, *more), na_rm, 0)


def range_(x: Any, *more: Any, na_rm: Any = False) -> Any:
    """Return R's least and greatest value of a vector, or Python's range of whole numbers."""
    if all(isinstance(value, int) for value in (x, *more)):
        return np.arange(x, *more)
    return _summary(lambda values: np.array([values.min(), values.max()]), (x, *more), na_rm, 1)


def quantile(x: Any, probs: Any = (0, 0.25, 0.5, 0.75, 1), na_rm: Any = False) -> Any:
    return _summary(lambda values: np.quantile(values, numbers(probs)), (x,), na_rm, 1)


def length(x: Any) -> int:
    return int(np.prod(shape_of(x)))


SUMMARIES: dict[str, Callable[..., Any]] = {
    function.__name__.rstrip("_"): function
    for function in (mean, median, var, sd, min_, max_, sum_, range_, quantile, length)
}
