"""Read the numbers and lists that many verbs take."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from jreg._design.tables.conversion import unmasked
from jreg.errors import InputError


def whole_number(argument: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise InputError(f"{argument} must be a whole number, {least} or more; found {value!r}.")
    return int(value)


def read_level(argument: str, level: Any) -> float:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise InputError(f"{argument} must lie between 0 and 1; found {level!r}.")
    return float(level)


def read_numbers(argument: str, given: Any) -> np.ndarray:
    values = np.atleast_1d(np.array(unmasked(given)))
    is_list = values.dtype.kind in "fiu" and values.ndim == 1 and len(values)
    if not (is_list and np.isfinite(values).all()):
        raise InputError(f"{argument} must be a finite number or a list of them; found {given!r}.")
    return values.astype(np.float64)


def several(given: Any) -> list[Any]:
    if given is None:
        return []
    return [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
