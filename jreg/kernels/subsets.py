"""The public kernels for many subsets of the columns."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jreg.errors import InputError, TooLargeError
from jreg.kernels._arguments import compiled_on_jax, read_data, read_masks, shifted
from jreg.kernels._core.arrays import Array, diagonal_matrix, in_batches, namespace
from jreg.kernels._core.collinearity import column_vifs
from jreg.kernels._core.criteria import AIC, BIC, log_likelihood
from jreg.kernels._core.listed import Standardized, fit_models, held_out_errors
from jreg.kernels._core.solve import independent, project_out
from jreg.kernels._core.triangle import alias_tolerance, compress, split, to_triangle
from jreg.kernels._core.units import coefficients

MOST_COLUMNS = 28
# These bound the memory of a batch of masks, and of a level of `all_subsets`.
_BATCH_ENTRIES, _MOST_NODES = 2**20, 2**11


class SubsetFits(NamedTuple, Generic[Array]):
    coef: Array
    rss: Array
    rank: Array
    aic: Array
    bic: Array
    max_vif: Array


class SubsetErrors(NamedTuple, Generic[Array]):
    cv: Array


class AllSubsets(NamedTuple, Generic[Array]):
    rss: Array


def fit_subsets(X: ArrayLike, y: ArrayLike, masks: ArrayLike, intercept: bool = True) -> SubsetFits:
    """Fit each row of ``masks`` (models, p). A column left out or aliased has coefficient 0."""
    data = read_data(X, y, masks)
    return _fit_subsets(data, read_masks(masks, data), intercept=intercept)


@compiled_on_jax
def _fit_subsets(data: Array, masks: Array, *, intercept: bool) -> SubsetFits[Array]:
    xp, n = namespace(data), len(data)
    triangle = to_triangle(*shifted(data, intercept), intercept)
    columns, full_rank = _standardized(triangle.rows, triangle.noise)

    def fit_batch(masks: Array) -> SubsetFits[Array]:
        solution = fit_models(masks, columns, full_rank)
        rank = solution.kept.sum(axis=-1) + int(intercept)
        rss = solution.rss * triangle.scale[-1] ** 2
        loglik = log_likelihood(rss, n)
        aic, bic = (each.information(loglik, rank.astype(rss.dtype), n) for each in (AIC, BIC))
        vifs = xp.where(masks & ~solution.kept, xp.inf, column_vifs(solution))
        coef = coefficients(triangle, solution.coef, intercept)
        return SubsetFits(coef, rss, rank, aic, bic, vifs.max(axis=-1, initial=1))

    return in_batches(fit_batch, masks, _batch_size(data))


def cv_subsets(
    X: ArrayLike, y: ArrayLike, masks: ArrayLike, folds: ArrayLike, intercept: bool = True
) -> SubsetErrors:
    """Return the mean squared held-out error of each row of ``masks``, given each row's fold.

    A column that is aliased in a training fold has coefficient 0 in that fold.
    """
    data = read_data(X, y, masks, folds)
    xp, n = namespace(data), len(data)
    if np.shape(folds) != (n,):
        raise InputError(f"folds must have shape ({n},), a label per row; found {np.shape(folds)}.")
    # Traced labels could all differ, so the loop has a step per row and skips the spare ones.
    steps = n if isinstance(folds, jax.core.Tracer) else len(np.unique(folds))
    return _cv_subsets(
        data, read_masks(masks, data), xp.asarray(folds), steps=steps, intercept=intercept
    )


@compiled_on_jax
def _cv_subsets(
    data: Array, masks: Array, folds: Array, *, steps: int, intercept: bool
) -> SubsetErrors[Array]:
    xp, n = namespace(data), len(data)
    rows, shift = shifted(data, intercept)
    triangle = to_triangle(rows, shift, intercept)

    def fold_errors(held: Array) -> Array:
        training, held_out = (compress(xp.where(m[:, None], rows, 0)) for m in (~held, held))
        training, held_out = split(training, held_out, triangle.scale, intercept)
        columns, full_rank = _standardized(training, triangle.noise)

        def batch_errors(masks: Array) -> Array:
            return held_out_errors(masks, columns, held_out, full_rank)

        return in_batches(batch_errors, masks, _batch_size(data))

    if xp is np:
        total = sum(fold_errors(folds == label) for label in np.unique(folds))
    else:
        total = _sum_over_folds(fold_errors, folds, steps, jnp.zeros(len(masks), dtype=data.dtype))
    return SubsetErrors(total * triangle.scale[-1] ** 2 / n)


def _sum_over_folds(fold_errors: Callable, folds: Array, steps: int, zeros: jax.Array) -> Any:
    labels, counts = jnp.unique(folds, size=steps, return_counts=True)

    @jax.checkpoint
    def errors(label: jax.Array, count: jax.Array) -> jax.Array:
        return jax.lax.cond(count > 0, lambda: fold_errors(folds == label), lambda: zeros)

    def add(total: jax.Array, fold: tuple) -> tuple[jax.Array, None]:
        return total + errors(*fold), None

    return jax.lax.scan(add, zeros, (labels, counts))[0]


def all_subsets(X: ArrayLike, y: ArrayLike, intercept: bool = True) -> AllSubsets:
    """Return the RSS of all 2**p subsets. Bit j of the index says whether column j is in.

    >>> X = np.array([[1.0, 0.0], [2.0, 1.0], [3.0, 0.0], [4.0, 1.0]])
    >>> all_subsets(X, np.array([1.0, 3.0, 2.0, 6.0])).rss.round(6).tolist()
    [14.0, 4.2, 5.0, 1.0]
    """
    data = read_data(X, y)
    if (p := data.shape[1] - 1) > MOST_COLUMNS:
        raise TooLargeError(
            f"X has {p} columns, which gives {2**p:,} subsets; all_subsets holds every RSS and "
            f"takes at most {MOST_COLUMNS} columns. jreg.subsets keeps only the best."
        )
    return _all_subsets(data, intercept=intercept)


@compiled_on_jax
def _all_subsets(data: Array, *, intercept: bool) -> AllSubsets[Array]:
    xp, p = namespace(data), data.shape[1] - 1
    triangle = to_triangle(*shifted(data, intercept), intercept)
    fitted = len(triangle.rows)
    # The extra rows carry the rounding error that each residual inherits.
    tolerance = diagonal_matrix(alias_tolerance(triangle.noise))[:p]
    vectors = xp.concatenate([triangle.rows, tolerance]).T
    # Deciding the last column first makes it the index's highest bit.
    vectors = xp.concatenate([vectors[:p][::-1], vectors[p:]])

    def leaves(nodes: Array) -> Array:
        """Return the RSS of every subset below each node, with shape (..., subsets)."""
        batch, nodes = nodes.shape[:-2], nodes.reshape(-1, *nodes.shape[-2:])
        while nodes.shape[1] > 1:
            pivot, others = nodes[:, 0], nodes[:, 1:]
            taken, _ = project_out(pivot, others, fitted, (pivot[:, fitted:] ** 2).sum(axis=-1))
            nodes = xp.stack([others, taken], axis=1).reshape(-1, *others.shape[1:])
            if len(nodes) >= _MOST_NODES and nodes.shape[1] > 3:
                # Go on a few nodes at a time, so that only the result grows with the subsets.
                size = max(1, _MOST_NODES >> (nodes.shape[1] - 1))
                return in_batches(leaves, nodes, size).reshape(*batch, -1)
        rss = (nodes[:, 0, :fitted] ** 2).sum(axis=-1) * triangle.scale[-1] ** 2
        return rss.reshape(*batch, -1)

    return AllSubsets(leaves(vectors))


def _standardized(rows: Array, noise: Array) -> tuple[Standardized[Array], Any]:
    """Return the data for `fit_models`, and whether its predictors have full rank."""
    tolerance = alias_tolerance(noise)
    return Standardized(rows, noise, tolerance), independent(rows[:, :-1], tolerance[:-1]).all()


def _batch_size(data: Array) -> int:
    return max(1, _BATCH_ENTRIES // data.shape[1] ** 2)
