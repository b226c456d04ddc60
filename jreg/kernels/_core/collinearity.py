"""Compute the variance inflation and the conditioning of a solved model."""

from typing import Any

import jax
import numpy as np

from jreg.kernels._core.arrays import Array, namespace, times
from jreg.kernels._core.factor import largest_eigenvalue, most_inflation
from jreg.kernels._core.solve import Solution


def column_vifs(solution: Solution[Array]) -> Array:
    """Return the diagonal of the inverse correlation matrix, with 1 for an aliased column."""
    return (solution.inverse**2).sum(axis=-1)


def log_generalized_vif(factor_columns: np.ndarray, inverse_rows: np.ndarray) -> np.ndarray:
    """Return a term's log GVIF (Fox and Monette), from its rows of Rᵀ and of R⁻¹."""
    return 2 * (_log_volume(factor_columns.mT) + _log_volume(inverse_rows.mT))


def _log_volume(columns: np.ndarray) -> np.ndarray:
    return np.log(np.abs(np.linalg.diagonal(np.linalg.qr(columns, mode="r")))).sum(axis=-1)


def condition_from_inverse(matrix: Array, inverse: Array) -> Any:
    """Return the condition number as a product of two norms, which is accurate far past 1 / eps."""
    xp = namespace(matrix)
    scale, gram = _scaled_products(matrix)
    if isinstance(gram, np.ndarray):
        # NumPy finds every eigenvalue, and the least will do for the inverse's if it is not small.
        values = np.linalg.eigvalsh(gram)
        norm = scale * np.sqrt(values[..., -1])
        clear = (values[..., 0] * most_inflation(gram.dtype) > values[..., -1]) & (scale < np.inf)
        condition = np.array(np.sqrt(values[..., -1] / np.where(clear, values[..., 0], 1)))
        if not clear.all():
            scale, gram = _scaled_products(inverse[~clear])
            condition[~clear] = norm[~clear] * (scale * np.sqrt(np.linalg.eigvalsh(gram)[..., -1]))
        return condition
    other_scale, other = _scaled_products(inverse)
    scales = scale * other_scale
    # No infinity may meet a gradient, even one of zero.
    finite = scales < np.finfo(gram.dtype).max / gram.shape[-1] ** 2
    roots = xp.sqrt(largest_eigenvalue(xp.stack([gram, other])).prod(axis=0))
    return xp.where(finite, xp.where(finite, scales, 1) * roots, xp.inf)


def _scaled_products(matrix: Any) -> tuple[Any, Any]:
    """Return the largest entry, and the cross-products in that unit: infinity and ones if none."""
    xp = namespace(matrix)
    largest = xp.abs(matrix).max(axis=(-2, -1), keepdims=True)
    largest = largest if xp is np else jax.lax.stop_gradient(largest)
    finite = xp.isfinite(largest) & (largest > 0)
    unit = xp.where(finite, matrix / xp.where(finite, largest, 1), 1)
    return xp.where(finite, largest, xp.inf)[..., 0, 0], times(unit.mT, unit)
