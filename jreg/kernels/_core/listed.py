"""Fit and cross-validate listed models. The verbs and the public kernels both run on this.

Models come as masks of shape (models, predictors), which suit a caller's ``jit``, or as lists of
columns of shape (models, width) that end with the response's, which save work. With masks, the
rows must be upper triangles.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple

from jreg.kernels._core.arrays import Array, in_batches, namespace, times
from jreg.kernels._core.solve import Solution, fit, residuals, solve_square

# A factorisation makes several copies, so large folds are solved this many entries at a time.
_FOLD_ENTRIES = 2**21


class Standardized(NamedTuple, Generic[Array]):
    """Standardized columns with the response last, and each one's noise and alias tolerance."""

    rows: Array  # (rows, columns), or (folds, rows, columns)
    noise: Array
    tolerance: Array


def fit_models(
    models: Array, data: Standardized[Array], full_rank: bool | Array = False, inverted: bool = True
) -> Solution[Array]:
    """Fit each model. With ``full_rank``, the caller knows that no column is aliased."""
    rows, masks = gather(data.rows, models), models if models.dtype == bool else None
    noise, tolerance = (each[models] if masks is None else each for each in data[1:])
    xp = namespace(rows)
    if noise.shape != (shape := rows.shape[:-2] + rows.shape[-1:]):
        noise, tolerance = (xp.broadcast_to(a, shape) for a in (noise, tolerance))
    if masks is not None:
        masks = masks.reshape((1,) * (len(shape) - masks.ndim) + masks.shape)
    return fit(
        rows,
        noise,
        tolerance,
        masks,
        full_rank=full_rank,
        inverted=inverted,
        triangular=masks is not None,
    )


def held_out_errors(
    models: Array, training: Standardized[Array], held_out: Array, full_rank: bool | Array
) -> Array:
    """Return each model's error on the held-out rows, summed over the folds if there are many."""

    def coefficients(rows: Array) -> Array:
        return fit_models(models, training._replace(rows=rows), full_rank, False).coef

    return _errors(models, held_out, by_folds(coefficients, training.rows, models.size))


def errors_from_products(columns: Array, products: Array, held_out: Array) -> Array:
    """Do the same from each training fold's cross-products, which is quicker but loses digits."""

    def coefficients(products: Array) -> Array:
        pairs = columns[:, :-1, None] * products.shape[-1] + columns[:, None]
        own = products.reshape(*products.shape[:-2], -1).take(pairs, axis=-1)
        return solve_square(own[..., :-1], own[..., -1:])[..., 0]

    return _errors(columns, held_out, by_folds(coefficients, products, columns.size))


def left_out_residuals(
    columns: Array, solution: Solution[Array], rows: Array, unexplained: Array, least: float
) -> tuple[Array, Array]:
    """Return each row's residual when it is left out of each model, and 1 less its leverage.

    Where the second is under ``least``, the first is not to be used.
    """
    rows, inverse = gather(rows, columns), solution.inverse * solution.kept[..., None]
    unexplained = unexplained - (times(rows[..., :-1], inverse) ** 2).sum(axis=-1)
    return residuals(rows, solution.coef) / namespace(rows).maximum(unexplained, least), unexplained


def _errors(models: Array, held_out: Array, coef: Array) -> Array:
    squares = residuals(gather(held_out, models), coef) ** 2
    return squares.sum(axis=(0, -1) if held_out.ndim > 2 else -1)


def gather(rows: Array, models: Array) -> Array:
    """Give each model its own (..., rows, columns), with shape (..., models, rows, columns).

    Masks share one copy.
    """
    if models.dtype == bool:
        return rows[..., None, :, :]
    return rows.mT[..., models, :].mT


def by_folds(function: Callable[[Array], Array], matrices: Array, columns: int) -> Array:
    """Apply a function that works on so many columns to one fold, or to many a few at a time."""
    if matrices.ndim == 2:
        return function(matrices)
    step = _FOLD_ENTRIES // (1 + matrices.shape[1] * columns)
    return in_batches(function, matrices, max(1, step))
