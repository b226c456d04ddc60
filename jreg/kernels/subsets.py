"""The public kernels for many subsets of the columns."""

import math
from collections.abc import Callable
from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jreg.errors import TooLargeError
from jreg.kernels._arguments import Data, read_data, read_folds, read_masks
from jreg.kernels._compiled import compiled_on_jax
from jreg.kernels._core import every
from jreg.kernels._core.arrays import Array, in_batches, namespace
from jreg.kernels._core.batching import anywhere, by_device, cached_lanes
from jreg.kernels._core.collinearity import column_vifs, condition_from_inverse
from jreg.kernels._core.criteria import AIC, BIC
from jreg.kernels._core.factor import most_inflation
from jreg.kernels._core.listed import Standardized, fit_models, held_out_errors
from jreg.kernels._core.solve import independent
from jreg.kernels._core.units import coefficients
from jreg.kernels._reduction import Reduced, unless_more_folds

MOST_COLUMNS = 28
# This bounds the memory of a batch of masks.
_BATCH_ENTRIES = 2**22
# With so many masks for each column, NumPy gains by fitting each size apart, on its own columns.
_MASKS_TO_SORT = 8
# Up to this many folds, every fold's errors are held at once.
_FEW_FOLDS = 32


class SubsetFits(NamedTuple, Generic[Array]):
    coef: Array
    rss: Array
    rank: Array
    aic: Array
    bic: Array
    max_vif: Array
    # These are None only in a result that an earlier release stored.
    std_error: Array = None  # type: ignore[assignment]
    vif: Array = None  # type: ignore[assignment]
    condition: Array = None  # type: ignore[assignment]


class SubsetErrors(NamedTuple, Generic[Array]):
    cv: Array


class AllSubsets(NamedTuple, Generic[Array]):
    rss: Array


def fit_subsets(
    X: ArrayLike,
    y: ArrayLike,
    masks: ArrayLike,
    intercept: bool = True,
    *,
    weights: ArrayLike | None = None,
) -> SubsetFits:
    """Fit each row of ``masks`` (models, p).

    A column left out or aliased has coefficient 0 and a NaN standard error. Its ``vif`` is NaN if
    it is left out, and infinite if it is aliased, as ``max_vif`` and ``condition`` then are.
    """
    data = read_data(X, y, weights, intercept, masks)
    return _fit_subsets(data, read_masks(masks, data), intercept=intercept)


@compiled_on_jax
def _fit_subsets(data: Data, masks: Array, *, intercept: bool) -> SubsetFits[Array]:
    xp, reduced = namespace(masks), Reduced.of(data, intercept)
    triangle, counts, columns = reduced.triangle, reduced.counts, reduced.standardized
    full_rank, means = _has_full_rank(columns), triangle.mean / triangle.scale

    def measure(models: Array) -> tuple[Array, ...]:
        solution = fit_models(models, columns, full_rank)
        own = means[None, :-1] if models.dtype == bool else means[models[:, :-1]]
        # The intercept's variance, less the mean's, is the slopes' along the columns' means.
        along = (xp.where(solution.kept, own, 0)[..., None] * solution.inverse).sum(axis=-2)
        condition = xp.ones_like(solution.rss)
        if solution.factor.size:
            condition = condition_from_inverse(solution.factor, solution.inverse)
        by_model: tuple = solution.rss, (along**2).sum(axis=-1), condition
        return *by_model, solution.coef, solution.kept, column_vifs(solution)

    rss, level, condition, coef, kept, vifs = _over_masks(measure, masks)
    rank, rss = kept.sum(axis=-1) + int(intercept), rss * reduced.total
    unscaled = xp.where(kept, vifs, 0) / triangle.scale[None, :-1] ** 2
    if intercept:
        unscaled = xp.hstack([level[:, None] + 1 / counts.weight, unscaled])
    aliased, unknown = masks & ~kept, xp.isnan(rss)
    vifs = xp.where(unknown[:, None], xp.nan, xp.where(aliased, xp.inf, vifs))
    return SubsetFits(
        coefficients(triangle, coef, intercept),
        rss,
        rank,
        counts.information(AIC, rss, rank),
        counts.information(BIC, rss, rank),
        xp.where(masks, vifs, 1).max(axis=-1, initial=1),
        counts.std_error(unscaled, rss, rank),
        xp.where(masks, vifs, xp.nan),
        xp.where(unknown, xp.nan, xp.where(aliased.any(axis=-1), xp.inf, condition)),
    )


def cv_subsets(
    X: ArrayLike,
    y: ArrayLike,
    masks: ArrayLike,
    folds: ArrayLike | None,
    intercept: bool = True,
    *,
    n_folds: int | None = None,
    weights: ArrayLike | None = None,
) -> SubsetErrors:
    """Return the mean squared held-out error of each row of ``masks``, given each row's fold.

    A column that is aliased in a training fold has coefficient 0 in that fold.
    """
    data = read_data(X, y, weights, intercept, masks, folds)
    index, count = read_folds(folds, n_folds, len(data.y))
    return _cv_subsets(data, read_masks(masks, data), index, count=count, intercept=intercept)


@compiled_on_jax
def _cv_subsets(
    data: Data, masks: Array, index: Array, *, count: int | None, intercept: bool
) -> SubsetErrors[Array]:
    reduced = Reduced.of(data, intercept)

    def fold_errors(fold: Any) -> Array:
        training, held_out = reduced.fold(index, fold)
        columns = reduced.standardized._replace(rows=training)
        full_rank = _has_full_rank(columns)
        return _over_masks(lambda m: (held_out_errors(m, columns, held_out, full_rank),), masks)[0]

    if isinstance(index, np.ndarray):
        total = sum(map(fold_errors, range(index.max() + 1)))
    else:
        total = _sum_over_folds(fold_errors, index, count)
    return SubsetErrors(unless_more_folds(total * reduced.total / reduced.counts.n, index, count))


def _sum_over_folds(errors: Callable[[Any], Any], index: jax.Array, count: int | None) -> Any:
    """Sum in a loop of fixed length, which has a reverse derivative."""

    def summed(function: Callable[[Any], Any], numbers: jax.Array) -> jax.Array:
        return jax.lax.map(jax.checkpoint(function), numbers).sum(axis=0)

    if count is not None and count <= _FEW_FOLDS:
        return summed(errors, jnp.arange(count))
    # Traced labels could all differ. Folds go in runs, so that skipping the spare ones is cheap.
    errors, last, most = jax.jit(errors), index.max(), count or len(index)
    zeros, run = jnp.zeros_like(errors(last)), math.isqrt(most)

    def if_used(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def call(fold: jax.Array) -> jax.Array:
            return jax.lax.cond(anywhere(fold <= last), function, lambda _: zeros, fold)

        return call

    starts, places = jnp.arange(0, most, run, last.dtype), jnp.arange(run, dtype=last.dtype)
    return summed(if_used(lambda start: summed(if_used(errors), start + places)), starts)


def all_subsets(
    X: ArrayLike, y: ArrayLike, intercept: bool = True, *, weights: ArrayLike | None = None
) -> AllSubsets:
    """Return the RSS of all 2**p subsets. Bit j of the index says whether column j is in.

    >>> X = np.array([[1.0, 0.0], [2.0, 1.0], [3.0, 0.0], [4.0, 1.0]])
    >>> all_subsets(X, np.array([1.0, 3.0, 2.0, 6.0])).rss.round(6).tolist()
    [14.0, 4.2, 5.0, 1.0]
    """
    data = read_data(X, y, weights, intercept)
    if (p := data.X.shape[1]) > MOST_COLUMNS:
        raise TooLargeError(
            f"X has {p} columns, which gives {2**p:,} subsets; all_subsets holds every RSS and "
            f"takes at most {MOST_COLUMNS} columns. best_subsets keeps only the best."
        )
    return _all_subsets(data, intercept=intercept)


@compiled_on_jax
def _all_subsets(data: Data, *, intercept: bool) -> AllSubsets:
    reduced = Reduced.of(data, intercept)
    rows, _, tolerance = reduced.standardized
    columns = every.Columns(rows, tolerance)

    def every_rss(layout: every.Layout) -> Any:
        careful = every.loses_digits(columns, layout, most_inflation(rows.dtype))

        def block(number: Any) -> Any:
            return every.block_errors(columns, layout, number, careful) * reduced.total

        if isinstance(rows, jax.Array):
            return (
                jax.lax.map(block, jnp.arange(2**layout.high)).ravel() if layout.high else block(0)
            )
        shape = 2**layout.high, 2 ** (layout.low + layout.inner)
        return np.fromiter(map(block, range(shape[0])), (rows.dtype, shape[1:]), shape[0]).ravel()

    return AllSubsets(every.by_layout(every_rss, rows))


def _has_full_rank(columns: Standardized) -> Any:
    return ~anywhere(~independent(columns.rows[:, :-1], columns.tolerance[:-1]).all())


def _over_masks(function: Callable[[Array], tuple], masks: Array) -> tuple:
    """Apply a function of models, whose results are by model, or by model and column."""
    count, p = masks.shape
    if isinstance(masks, jax.Array):
        most = max(1, _BATCH_ENTRIES // (p + 1) ** 2)
        return by_device(function, min(most, cached_lanes((p + 1) ** 2)), most, masks)
    if count <= _MASKS_TO_SORT * p and count * p**2 <= _BATCH_ENTRIES // 4:
        return function(masks)
    sizes = masks.sum(axis=1)
    results: list[np.ndarray] = []
    for size in np.unique(sizes):
        models = np.flatnonzero(sizes == size)
        columns = np.nonzero(masks[models])[1].reshape(len(models), size)
        lists = np.column_stack([columns, np.full(len(models), p)])
        found = in_batches(function, lists, max(1, _BATCH_ENTRIES // 4 // (p + 1) // (size + 1)))
        results = results or [np.zeros((count, p)[: a.ndim], a.dtype) for a in found]
        for whole, part in zip(results, found, strict=True):
            whole[(models[:, None], columns) if part.ndim > 1 else models] = part
    return tuple(results)
