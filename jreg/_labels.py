"""Split rows by a label, such as their fold or group."""

import numpy as np


def rows_by_label(labels: np.ndarray) -> list[np.ndarray]:
    """The rows that have each label from 0 to the largest, in order."""
    counts = np.bincount(labels)
    # NumPy sorts small integers by radix, several times faster.
    order = np.argsort(labels.astype(np.min_scalar_type(len(counts))), kind="stable")
    return np.split(order, np.cumsum(counts)[:-1])
