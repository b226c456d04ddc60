"""Tell apart columns that differ only in entries far smaller than their others.

The raw powers of a year, written in orthogonal polynomials, are such columns. Gaussian elimination
keeps the digits of every entry, however small, where an orthogonal step would lose them.
"""

import numpy as np

# What is left of an entry counts as rounding error if it is this much smaller than what was
# subtracted. This is a judgement: with less, error from earlier steps could pass for a new
# direction, and with more, a true one could be lost.
_CANCELLED = 1e-9


def echelon(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Factor matrices of shape (..., rows, columns) as ``lower @ upper``, with no exchanges.

    The first k columns of ``lower`` span the first k given, and are well conditioned, except that
    a column is zero where it adds nothing. ``upper`` is triangular and invertible.
    """
    lower, count = np.array(columns, dtype=np.float64), columns.shape[-1]
    upper = np.zeros((*columns.shape[:-2], count, count))
    subtracted = np.zeros_like(lower)
    for k in range(count):
        row = np.abs(lower[..., k : k + 1]).argmax(axis=-2, keepdims=True)
        entries = np.take_along_axis(lower[..., k:], row, axis=-2)[..., 0, :]
        upper[..., k, k:] = entries * (entries[..., :1] != 0)
        upper[..., k, k] += entries[..., 0] == 0
        lower[..., k] /= upper[..., k, k, None]
        reached = upper[..., k, k + 1 :].any(axis=tuple(range(upper.ndim - 2)))
        if len(later := k + 1 + np.flatnonzero(reached)):
            step = lower[..., k, None] * upper[..., None, k, later]
            subtracted[..., later] = most = np.maximum(subtracted[..., later], np.abs(step))
            left = lower[..., later] - step
            lower[..., later] = left * (np.abs(left) > _CANCELLED * most)
    return lower, upper


def entangled(matrix: np.ndarray) -> np.ndarray:
    """Mark the columns of square matrices whose row or column has an entry off the diagonal."""
    off = (matrix != 0) & ~np.eye(matrix.shape[-1], dtype=bool)
    return off.any(axis=-1) | off.any(axis=-2)
