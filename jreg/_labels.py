"""Split items by a label, such as a row's fold or group, and put their results back together."""

from collections.abc import Iterable
from typing import Any

import numpy as np


def sorted_by_label(labels: np.ndarray, count: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows in order of label, and the number with each of at least ``count`` labels."""
    counts = np.bincount(labels, minlength=count)
    if 2**16 <= len(counts) < 2**31 and len(labels) < 2**32:
        # Sorting each label with its row in one integer is several times faster than `argsort`.
        return np.sort(labels.astype(np.int64) << 32 | np.arange(len(labels))) & 2**32 - 1, counts
    # NumPy sorts small integers by radix, several times faster.
    return np.argsort(labels.astype(np.min_scalar_type(len(counts))), kind="stable"), counts


def rows_by_label(labels: np.ndarray) -> list[np.ndarray]:
    """Return the rows that have each label from 0 to the largest, in order."""
    order, counts = sorted_by_label(labels)
    return np.split(order, np.cumsum(counts)[:-1])


def scatter(fields: Iterable[np.ndarray], where: Any, found: Iterable[np.ndarray]) -> None:
    """Write each array that was found for some items into its field for all of them."""
    for field, values in zip(fields, found, strict=True):
        field[where] = values
