"""The public kernels: pure functions from arrays to NamedTuples of arrays."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jreg.errors import InputError, TooLargeError
from jreg.kernels import criteria, polynomial
from jreg.kernels._namespace import Array, diagonal_matrix, in_batches, namespace
from jreg.kernels.collinearity import column_vifs, in_a_dependency
from jreg.kernels.orthogonal import project_out
from jreg.kernels.solve import (
    Solution,
    adding_rank,
    fit,
    independent,
    residuals,
    solve,
)
from jreg.kernels.triangle import Triangle, alias_tolerance, compress, split, standardize
from jreg.kernels.units import coefficients, covariance_root

MOST_COLUMNS = 28
_BATCH_ENTRIES = 2**20
_MOST_NODES = 2**11

Result = TypeVar("Result")


class LeastSquares(NamedTuple):
    coef: Array
    std_error: Array
    rss: Array
    rank: Array


class SubsetFits(NamedTuple):
    coef: Array
    rss: Array
    rank: Array
    aic: Array
    bic: Array
    max_vif: Array


class SubsetErrors(NamedTuple):
    cv: Array


class AllSubsets(NamedTuple):
    rss: Array


class DegreeFits(NamedTuple):
    rss: Array
    aic: Array
    cond_raw: Array
    cond_standardized: Array
    rank: Array


class Vifs(NamedTuple):
    vif: Array


def _compiled_on_jax(function: Callable[..., Result]) -> Callable[..., Result]:
    """Outside ``jit``, JAX would compile each loop anew on every call. Keywords are static."""
    compiled = jax.jit(function, static_argnames=inspect.getfullargspec(function).kwonlyargs)

    def call(*arrays: Array, **static: Any) -> Result:
        return (function if namespace(*arrays) is np else compiled)(*arrays, **static)

    return call


def least_squares(X: Array, y: Array, intercept: bool = True) -> LeastSquares:
    """Fit y on the columns of X.

    ``coef`` and ``std_error`` start with the intercept. A column that adds no rank to those before
    it has a zero coefficient and a NaN standard error.

    >>> fit = least_squares(np.array([[0.0], [1.0], [2.0], [3.0]]), np.array([1.0, 3.5, 4.5, 7.0]))
    >>> fit.coef.round(6).tolist(), int(fit.rank)
    ([1.15, 1.9], 2)
    """
    return _least_squares(_columns(X, y), intercept=intercept)


@_compiled_on_jax
def _least_squares(data: Array, *, intercept: bool) -> LeastSquares:
    xp = namespace(data)
    triangle = _reduce(data, intercept)
    solution = fit(triangle.rows, triangle.noise, alias_tolerance(triangle.noise))
    rank, rss = _rank(solution, intercept), solution.rss * triangle.scale[-1] ** 2
    variance = rss / xp.where(rank < len(data), len(data) - rank.astype(rss.dtype), xp.nan)
    root = covariance_root(triangle, solution, len(data), intercept)
    unscaled = (root**2).sum(axis=-1)
    # Both branches stay finite, so that an aliased column does not make gradients NaN.
    std_error = xp.sqrt(xp.where(unscaled > 0, unscaled, 1)) * xp.sqrt(variance)
    std_error = xp.where(unscaled > 0, std_error, xp.nan)
    return LeastSquares(coefficients(triangle, solution.coef, intercept), std_error, rss, rank)


def fit_subsets(X: Array, y: Array, masks: Array, intercept: bool = True) -> SubsetFits:
    """Fit each row of ``masks`` (models, p). A column left out or aliased has coefficient 0."""
    data = _columns(X, y, masks)
    return _fit_subsets(data, _masks(masks, data), intercept=intercept)


@_compiled_on_jax
def _fit_subsets(data: Array, masks: Array, *, intercept: bool) -> SubsetFits:
    xp, n = namespace(data), len(data)
    triangle = _reduce(data, intercept)
    fit_masks = _mask_fitter(triangle.rows, triangle.noise, inverted=True)

    def fit_batch(masks: Array) -> SubsetFits:
        solution = fit_masks(masks)
        rank, rss = _rank(solution, intercept), solution.rss * triangle.scale[-1] ** 2
        loglik = criteria.log_likelihood(rss, n)
        aic, bic = (
            criteria.information(c, loglik, rank.astype(rss.dtype), n) for c in ("aic", "bic")
        )
        vifs = xp.where(masks & ~solution.kept, xp.inf, column_vifs(solution))
        coef = coefficients(triangle, solution.coef, intercept)
        return SubsetFits(coef, rss, rank, aic, bic, vifs.max(axis=-1, initial=1))

    return in_batches(fit_batch, masks, _batch_size(data), xp)


def cv_subsets(
    X: Array, y: Array, masks: Array, folds: Array, intercept: bool = True
) -> SubsetErrors:
    """The mean squared held-out error of each row of ``masks``, given a fold label per row.

    A column that is aliased in a training fold has coefficient 0 in that fold.
    """
    data = _columns(X, y, masks, folds)
    xp, n = namespace(data), len(data)
    if np.shape(folds) != (n,):
        raise InputError(f"folds must have shape ({n},), a label per row; found {np.shape(folds)}.")
    # Traced labels could all differ, so the loop has a step per row and skips the spare ones.
    steps = n if isinstance(folds, jax.core.Tracer) else len(np.unique(folds))
    return _cv_subsets(
        data, _masks(masks, data), xp.asarray(folds), steps=steps, intercept=intercept
    )


@_compiled_on_jax
def _cv_subsets(
    data: Array, masks: Array, folds: Array, *, steps: int, intercept: bool
) -> SubsetErrors:
    xp, n = namespace(data), len(data)
    rows, shift = _shifted(data, intercept)
    triangle = standardize(compress(rows), shift, intercept)

    def fold_errors(held: Array) -> Array:
        training, held_out = (compress(xp.where(m[:, None], rows, 0)) for m in (~held, held))
        training, held_out = split(training, held_out, triangle.scale, intercept)
        fit_masks = _mask_fitter(training, triangle.noise, inverted=False)

        def batch_errors(masks: Array) -> Array:
            coef = fit_masks(masks).coef
            each = xp.broadcast_to(held_out, masks.shape[:-1] + held_out.shape)
            return (residuals(each, coef) ** 2).sum(axis=-1)

        return in_batches(batch_errors, masks, _batch_size(data), xp)

    if xp is np:
        total = sum(fold_errors(folds == label) for label in np.unique(folds))
    else:
        total = _sum_over_folds(fold_errors, folds, steps, jnp.zeros(len(masks), dtype=data.dtype))
    return SubsetErrors(total * triangle.scale[-1] ** 2 / n)


def _sum_over_folds(fold_errors: Any, folds: Array, steps: int, zeros: Array) -> Array:
    labels, counts = jnp.unique(folds, size=steps, return_counts=True)

    @jax.checkpoint
    def errors(label: Array, count: Array) -> Array:
        return jax.lax.cond(count > 0, lambda: fold_errors(folds == label), lambda: zeros)

    def add(total: Array, fold: tuple[Array, Array]) -> tuple[Array, None]:
        return total + errors(*fold), None

    return jax.lax.scan(add, zeros, (labels, counts))[0]


def all_subsets(X: Array, y: Array, intercept: bool = True) -> AllSubsets:
    """The RSS of all 2**p subsets. Bit j of the index says whether column j is in.

    >>> X = np.array([[1.0, 0.0], [2.0, 1.0], [3.0, 0.0], [4.0, 1.0]])
    >>> all_subsets(X, np.array([1.0, 3.0, 2.0, 6.0])).rss.round(6).tolist()
    [14.0, 4.2, 5.0, 1.0]
    """
    data = _columns(X, y)
    if (p := data.shape[1] - 1) > MOST_COLUMNS:
        raise TooLargeError(
            f"X has {p} columns, which gives {2**p:,} subsets; all_subsets holds every RSS and "
            f"takes at most {MOST_COLUMNS} columns. jreg.subsets keeps only the best."
        )
    return _all_subsets(data, intercept=intercept)


@_compiled_on_jax
def _all_subsets(data: Array, *, intercept: bool) -> AllSubsets:
    xp, p = namespace(data), data.shape[1] - 1
    triangle = _reduce(data, intercept)
    fitted = len(triangle.rows)
    # The extra rows carry the rounding error that each residual inherits.
    tolerance = diagonal_matrix(alias_tolerance(triangle.noise))[:p]
    vectors = xp.concatenate([triangle.rows, tolerance]).T
    # Deciding the last column first makes it the index's highest bit.
    vectors = xp.concatenate([vectors[:p][::-1], vectors[p:]])

    def leaves(nodes: Array) -> Array:
        """The RSS of every subset below each node, with shape (..., subsets)."""
        batch, nodes = nodes.shape[:-2], nodes.reshape(-1, *nodes.shape[-2:])
        while nodes.shape[1] > 1:
            pivot, others = nodes[:, 0], nodes[:, 1:]
            taken, _ = project_out(pivot, others, fitted, (pivot[:, fitted:] ** 2).sum(axis=-1))
            nodes = xp.stack([others, taken], axis=1).reshape(-1, *others.shape[1:])
            if len(nodes) >= _MOST_NODES and nodes.shape[1] > 3:
                # Go on a few nodes at a time, so that only the result grows with the subsets.
                size = max(1, _MOST_NODES >> (nodes.shape[1] - 1))
                return in_batches(leaves, nodes, size, xp).reshape(*batch, -1)
        rss = (nodes[:, 0, :fitted] ** 2).sum(axis=-1) * triangle.scale[-1] ** 2
        return rss.reshape(*batch, -1)

    return AllSubsets(leaves(vectors))


def fit_degrees(x: Array, y: Array, max_degree: int) -> DegreeFits:
    """Fit polynomials in x of every degree. Entry d of each field is degree d, from 0.

    A degree that the distinct values of x cannot support repeats the highest that they can, with
    that ``rank`` and infinite condition numbers.

    >>> fit_degrees(np.arange(5.0), np.array([0.0, 1.0, 4.0, 9.0, 16.0]), 2).rss.round(6).tolist()
    [174.0, 14.0, 0.0]
    """
    if np.ndim(x) != 1 or max_degree < 0:
        raise InputError(
            f"x must have shape (n,) and max_degree be 0 or more; found {np.shape(x)} and "
            f"{max_degree}."
        )
    return _fit_degrees(
        *_columns(_floating(x, namespace(x, y))[:, None], y).T, max_degree=int(max_degree)
    )


@_compiled_on_jax
def _fit_degrees(x: Array, y: Array, *, max_degree: int) -> DegreeFits:
    xp = namespace(x)
    ones = xp.ones_like(x)
    orthogonal = polynomial.orthogonalize(x, ones, ones > 0, max_degree)
    rss, _ = polynomial.nested_rss(orthogonal.basis, *polynomial.centred_response(y, ones))
    rank = xp.cumsum(orthogonal.supported)
    aic = criteria.information(
        "aic", criteria.log_likelihood(rss, len(x)), rank.astype(x.dtype), len(x)
    )
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        conditions = polynomial.conditioning_by_degree(orthogonal)[:2]
    raw, standardized = (xp.where(orthogonal.supported, each, xp.inf) for each in conditions)
    return DegreeFits(rss, aic, raw, standardized, rank)


def vif(X: Array, intercept: bool = True) -> Vifs:
    """Each column's variance inflation factor, 1 / (1 - R²); infinite if the others explain it.

    >>> vif(np.array([[1.0, 1.0], [2.0, 3.0], [3.0, 2.0], [4.0, 4.0]])).vif.round(4).tolist()
    [2.7778, 2.7778]
    """
    if np.ndim(X) != 2:
        raise InputError(f"X must have shape (n, p); found {np.shape(X)}.")
    return _vif(_floating(X, namespace(X)), intercept=intercept)


@_compiled_on_jax
def _vif(X: Array, *, intercept: bool) -> Vifs:
    xp = namespace(X)
    triangle = _reduce(X, intercept)
    rows, noise = triangle.rows, triangle.noise
    kept = independent(rows, alias_tolerance(noise))
    solution = solve(xp.pad(rows, ((0, 0), (0, 1))), xp.pad(noise, (0, 1)), kept)
    involved = in_a_dependency(rows, alias_tolerance(noise), solution)
    return Vifs(xp.where(involved, xp.inf, column_vifs(solution)))


def _floating(data: Array, xp: Any) -> Array:
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(float), np.nan)
    data = xp.asarray(data)
    return data if xp.issubdtype(data.dtype, xp.floating) else data.astype(float)


def _columns(X: Array, y: Array, *others: Array) -> Array:
    """``[X, y]``, as a JAX array if any argument is one."""
    if np.ndim(X) != 2 or np.shape(y) != np.shape(X)[:1] or not len(y):
        raise InputError(
            f"X must have shape (n, p) and y shape (n,), with n > 0; found {np.shape(X)} "
            f"and {np.shape(y)}."
        )
    xp = namespace(X, y, *others)
    return xp.concatenate([_floating(X, xp), _floating(y, xp)[:, None]], axis=1)


def _masks(masks: Array, data: Array) -> Array:
    p = data.shape[1] - 1
    if np.ndim(masks) != 2 or np.shape(masks)[1] != p:
        raise InputError(f"masks must have shape (models, {p}); found {np.shape(masks)}.")
    return namespace(data).asarray(masks).astype(bool)


def _shifted(data: Array, intercept: bool) -> tuple[Array, Array]:
    xp = namespace(data)
    if not intercept:
        return data, xp.zeros_like(data[0])
    shift = data.mean(axis=0)
    return xp.concatenate([xp.ones_like(data[:, :1]), data - shift[None]], axis=1), shift


def _reduce(data: Array, intercept: bool) -> Triangle:
    rows, shift = _shifted(data, intercept)
    return standardize(compress(rows), shift, intercept)


def _mask_fitter(rows: Array, noise: Array, inverted: bool) -> Callable[[Array], Solution]:
    """Deciding a model's rank costs more than solving it, and is needless at full rank."""
    xp = namespace(rows)
    full_rank = independent(rows[:, :-1], alias_tolerance(noise[:-1])).all()

    def fit_masks(masks: Array) -> Solution:
        own_rows, own_noise = (
            xp.broadcast_to(a, masks.shape[:-1] + a.shape) for a in (rows, noise)
        )
        decided = functools.partial(adding_rank, own_rows, alias_tolerance(own_noise))
        if xp is np:
            kept = masks if full_rank else decided(masks)
        else:
            kept = jax.lax.cond(full_rank, lambda masks: masks, decided, masks)
        return solve(own_rows, own_noise, kept, inverted=inverted)

    return fit_masks


def _rank(solution: Solution, intercept: bool) -> Array:
    return solution.kept.sum(axis=-1) + int(intercept)


def _batch_size(data: Array) -> int:
    return max(1, _BATCH_ENTRIES // data.shape[1] ** 2)
