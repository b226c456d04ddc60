"""Compute the variance inflation and the conditioning of a solved model."""

import numpy as np

from jreg.kernels._core.arrays import Array, namespace, times
from jreg.kernels._core.factor import largest_eigenvalue
from jreg.kernels._core.solve import Solution


def column_vifs(solution: Solution[Array]) -> Array:
    """Return the diagonal of the inverse correlation matrix, with 1 for an aliased column."""
    return (solution.inverse**2).sum(axis=-1)


def log_generalized_vif(factor_columns: np.ndarray, inverse_rows: np.ndarray) -> np.ndarray:
    """Return a term's log GVIF (Fox and Monette), from its rows of Rᵀ and of R⁻¹."""
    return 2 * (_log_volume(factor_columns.mT) + _log_volume(inverse_rows.mT))


def _log_volume(columns: np.ndarray) -> np.ndarray:
    return np.log(np.abs(np.linalg.diagonal(np.linalg.qr(columns, mode="r")))).sum(axis=-1)


def condition_from_inverse(matrix: Array, inverse: Array) -> Array:
    """Return the condition number as a product of two norms, which is accurate far past 1 / eps."""
    return _spectral_norm(matrix) * _spectral_norm(inverse)


def _spectral_norm(matrix: Array) -> Array:
    xp = namespace(matrix)
    largest = xp.abs(matrix).max(axis=(-2, -1), keepdims=True)
    finite = xp.isfinite(largest) & (largest > 0)
    unit = xp.where(finite, matrix / xp.where(finite, largest, 1), 0)
    gram = times(unit.mT, unit)
    square = np.linalg.eigvalsh(gram)[..., -1] if xp is np else largest_eigenvalue(gram)
    norm = largest[..., 0, 0] * xp.sqrt(xp.where(square > 0, square, 1))
    return xp.where(finite[..., 0, 0], norm, xp.inf)
