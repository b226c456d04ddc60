"""Compute the variance inflation and the conditioning of a solved model."""

import numpy as np

from jreg.kernels import _lapack
from jreg.kernels._namespace import Array, namespace, times
from jreg.kernels.solve import Solution


def column_vifs(solution: Solution[Array]) -> Array:
    """Return the diagonal of the inverse correlation matrix, with 1 for an aliased column."""
    return (solution.inverse**2).sum(axis=-1)


def in_a_dependency(columns: Array, tolerance: Array, solution: Solution[Array]) -> Array:
    """Mark the aliased columns, and each other column without which one of them would add rank."""
    xp = namespace(columns)
    kept, inverse = solution.kept, solution.inverse
    used = xp.where(kept[None], columns, 0)
    coef = times(inverse, times(times(used, inverse).mT, columns - used))
    floors = tolerance**2 + times(tolerance**2, coef**2)
    return ~kept | (coef**2 > column_vifs(solution)[:, None] * floors[None]).any(axis=1)


def log_generalized_vif(factor_columns: Array, inverse_rows: Array) -> Array:
    """Return the log of a term's GVIF (Fox and Monette), from its columns of R and rows of R⁻¹.

    Both are given as rows.
    """
    return _log_gram_determinant(factor_columns) + _log_gram_determinant(inverse_rows)


def _log_gram_determinant(vectors: Array) -> Array:
    xp = namespace(vectors)
    pivots = xp.linalg.diagonal(xp.linalg.qr(vectors.mT, mode="r"))
    return 2 * xp.log(xp.abs(pivots)).sum(axis=-1)


def condition_number(factor: Array) -> Array:
    singular = namespace(factor).linalg.svd(factor, compute_uv=False)
    return singular[..., 0] / singular[..., -1]


def condition_from_inverse(matrix: Array, inverse: Array) -> Array:
    """Return the condition number as a product of two norms, which is accurate far past 1 / eps."""
    return _spectral_norm(matrix) * _spectral_norm(inverse)


def _spectral_norm(matrix: Array) -> Array:
    xp = namespace(matrix)
    largest = xp.abs(matrix).max(axis=(-2, -1), keepdims=True)
    finite = xp.isfinite(largest) & (largest > 0)
    unit = xp.where(finite, matrix / xp.where(finite, largest, 1), 0)
    gram = times(unit.mT, unit)
    squares = np.linalg.eigvalsh(gram) if isinstance(gram, np.ndarray) else _lapack.eigh(gram)[0]
    norm = largest[..., 0, 0] * xp.sqrt(squares[..., -1])
    return xp.where(finite[..., 0, 0], norm, xp.inf)
