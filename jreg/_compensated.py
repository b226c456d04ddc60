"""Compute with about 32 significant digits, by holding each number as a sum of two floats."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Compensated:
    high: np.ndarray
    low: np.ndarray

    # NumPy then defers to the reflected operators below.
    __array_ufunc__ = None

    @classmethod
    def of(cls, value: Any) -> "Compensated":
        if isinstance(value, Compensated):
            return value
        value = np.asarray(value, dtype=np.float64)
        return cls(value, np.zeros_like(value))

    def __getitem__(self, index: Any) -> "Compensated":
        return Compensated(self.high[index], self.low[index])

    def __setitem__(self, index: Any, value: "Compensated") -> None:
        self.high[index], self.low[index] = value.high, value.low

    def __neg__(self) -> "Compensated":
        return Compensated(-self.high, -self.low)

    def __add__(self, other: Any) -> "Compensated":
        other = Compensated.of(other)
        total, error = _two_sum(self.high, other.high)
        return Compensated(*_two_sum(total, error + self.low + other.low))

    def __sub__(self, other: Any) -> "Compensated":
        return self + -other

    def __mul__(self, other: Any) -> "Compensated":
        other = Compensated.of(other)
        product = self.high * other.high
        (a, b), (c, d) = _halves(self.high), _halves(other.high)
        error = (a * c - product + a * d + b * c) + b * d
        return Compensated(product, error + self.high * other.low + self.low * other.high)

    __radd__, __rmul__ = __add__, __mul__

    def sum(self, axis: int) -> "Compensated":
        # Adding and removing a large power of two splits off leading digits that sum exactly.
        largest = np.abs(self.high).max(axis=axis, keepdims=True, initial=0)
        large = np.ldexp(1.0, np.frexp(largest * (self.high.shape[axis] + 2))[1])
        leading = (self.high + large) - large
        rest = (self.high - leading + self.low).sum(axis=axis)
        return Compensated(*_two_sum(leading.sum(axis=axis), rest))


def _two_sum(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rounded sum and its exact rounding error."""
    total = a + b
    added = total - a
    return total, (a - (total - added)) + (b - added)


def _halves(value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split floats into two of 26 bits each, whose products are exact (Dekker's method)."""
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high
