"""Variance inflation and conditioning of a solved model."""

from jreg.kernels._namespace import Array, namespace
from jreg.kernels.solve import Solution


def column_vifs(solution: Solution) -> Array:
    """The diagonal of the inverse correlation matrix; 1 for an aliased column."""
    return (solution.inverse**2).sum(axis=-1)


def log_generalized_vif(factor_columns: Array, inverse_rows: Array) -> Array:
    """Fox and Monette's GVIF of a term, from its columns of R and its rows of R⁻¹, both as rows."""
    return _log_gram_determinant(factor_columns) + _log_gram_determinant(inverse_rows)


def _log_gram_determinant(vectors: Array) -> Array:
    xp = namespace(vectors)
    pivots = xp.linalg.diagonal(xp.linalg.qr(vectors.mT, mode="r"))
    return 2 * xp.log(xp.abs(pivots)).sum(axis=-1)


def condition_number(factor: Array) -> Array:
    singular = namespace(factor).linalg.svd(factor, compute_uv=False)
    return singular[..., 0] / singular[..., -1]
