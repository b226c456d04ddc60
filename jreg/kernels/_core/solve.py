"""Solve least squares by orthogonal steps for a batch of models. Reported figures come from it."""

import functools
import math
from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jreg.kernels._core import lanes
from jreg.kernels._core.arrays import Array, diagonal_matrix, either, namespace, times
from jreg.kernels._core.batching import always_in_lanes
from jreg.kernels._core.factor import numpy_factor, qr, solve_upper, upper_factor

# From this many triangles on, substituting one row in all of them beats calling LAPACK on each.
# Fewer triangles are solved by LAPACK, this many rows at a time.
_MANY_TRIANGLES, _BLOCK_ROWS = 128, 48
# On JAX, models of up to this many columns are fitted in one pass, which also decides their rank.
_NARROW = 48


class Solution(NamedTuple, Generic[Array]):
    """A fit to standardized columns. An aliased column has a zero coefficient."""

    coef: Array
    rss: Array
    kept: Array
    # These are R and its inverse. An aliased column is a unit vector in both.
    factor: Array
    inverse: Array


def upper_triangle(rows: Array) -> Array:
    return numpy_factor(rows) if isinstance(rows, np.ndarray) else upper_factor(rows)


def back_substitute(upper: Array, right: Array) -> Array:
    """Solve with upper triangles, for which NumPy has no routine of its own."""
    if not isinstance(upper, np.ndarray):
        return solve_upper(upper, right)
    step = 1 if math.prod(upper.shape[:-2]) >= _MANY_TRIANGLES else _BLOCK_ROWS
    if upper.shape[-1] <= step:
        return np.linalg.solve(upper, right)
    solved = np.empty(right.shape, dtype=right.dtype)
    for start in reversed(range(0, upper.shape[-1], step)):
        own, later = slice(start, start + step), slice(start + step, None)
        rest = right[..., own, :] - upper[..., own, later] @ solved[..., later, :]
        pivots = upper[..., own, own]
        solved[..., own, :] = rest / pivots if step == 1 else np.linalg.solve(pivots, rest)
    return solved


def solve_square(square: Array, right: Array) -> Array:
    """Solve with square matrices of full rank, which have the same batch axes as ``right``."""
    if isinstance(square, np.ndarray):
        return np.linalg.solve(square, right)
    q, upper = qr(square)
    return solve_upper(upper, times(q.mT, right))


def invert(upper: Array) -> Array:
    xp = namespace(upper)
    identity = xp.eye(upper.shape[-1], dtype=upper.dtype)
    return back_substitute(upper, xp.broadcast_to(identity, upper.shape))


def regularized_inverse(columns: Array, tolerance: Array) -> Array:
    """Return R⁻¹ with a ridge at the alias tolerances, which is finite whatever the rank."""
    xp = namespace(columns)
    padded = xp.concatenate([columns, diagonal_matrix(tolerance)], axis=-2)
    return invert(upper_triangle(padded))


def independent(columns: Array, tolerance: Array) -> Array:
    """Mark the columns that add rank to those before them. This is the one rule for rank.

    A column is aliased when its residual is within its own tolerance and those that the columns
    which explain it pass on, weighted by their coefficients. That is when a ridge at the
    tolerances makes up most of its pivot.
    """
    shares = ((tolerance[..., None] * regularized_inverse(columns, tolerance)) ** 2).sum(axis=-2)
    kept = shares < 0.5
    # Where kept columns are near their tolerance, the ridge also blurs the columns after them. Once
    # their shares add up to half of the threshold, NumPy decides again without it.
    if isinstance(kept, np.ndarray) and (blurred := np.vecdot(shares, kept) > 0.25).any():
        kept[blurred] = _one_by_one(columns[blurred], tolerance[blurred])
    return kept


def _one_by_one(columns: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
    """Decide rank without a ridge. Extra rows carry the error that each residual inherits."""
    fitted, kept = columns.shape[-2], np.zeros_like(tolerance, dtype=bool)
    vectors = np.concatenate([columns, diagonal_matrix(tolerance)], axis=-2).mT
    for column in range(kept.shape[-1]):
        pivot = vectors[:, 0]
        floor = np.vecdot(pivot[:, fitted:], pivot[:, fitted:])
        vectors, weight = project_out(pivot, vectors[:, 1:], fitted, floor)
        kept[:, column] = weight > 0
    return kept


def solve(
    rows: Array, noise: Array, kept: Array | None = None, *, inverted: bool = True
) -> Solution[Array]:
    """Regress the last column of ``rows`` on the ``kept`` others, by default all.

    An RSS within the columns' ``noise`` is 0. Without ``inverted``, the solution's ``inverse`` is
    empty, which halves the work.
    """
    xp = namespace(rows, kept)
    width = rows.shape[-1] - 1
    padded = rows
    if kept is None:
        kept = xp.ones_like(noise[..., :-1], dtype=bool)
    elif xp is not np or not kept.all():
        padded = _with_unit_pivots(rows, kept)
    upper = upper_triangle(padded)[..., :width, :]
    factor: Array = upper[..., :width]
    identity = xp.eye(width, width * inverted, dtype=rows.dtype)
    identity = xp.broadcast_to(identity, (*factor.shape[:-1], width * inverted))
    solved = back_substitute(factor, xp.concatenate([identity, upper[..., width:]], axis=-1))
    coef = xp.where(kept, solved[..., -1], 0)
    rss = (residuals(rows, coef) ** 2).sum(axis=-1)
    return Solution(coef, _above_rounding(rss, coef, noise), kept, factor, solved[..., :-1])


def _with_unit_pivots(rows: Array, kept: Array) -> Array:
    """Give the dropped columns and the response pivots of 1, which keep R invertible."""
    xp = namespace(rows, kept)
    one = xp.ones((*rows.shape[:-2], 1), dtype=bool)
    used = xp.where(xp.concatenate([kept, one], axis=-1)[..., None, :], rows, 0)
    units = diagonal_matrix(xp.concatenate([~kept, one], axis=-1).astype(rows.dtype))
    return xp.concatenate([used, units], axis=-2)


def leading_factor(rows: Array, least_pivot: float) -> tuple[Array, Array]:
    """Return R without the response's row, and mark the columns before its first small pivot.

    Only their rows are of use. Unlike `compress`, those have a derivative that is triangular.
    """
    return (_leading.fun if isinstance(rows, np.ndarray) else _leading)(rows, least_pivot)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _leading(rows: Any, least_pivot: float) -> Any:
    xp, upper = namespace(rows), upper_triangle(rows)[..., :-1, :]
    return upper, xp.cumsum(xp.abs(xp.linalg.diagonal(upper)) < least_pivot, axis=-1) == 0


@_leading.defjvp
def _leading_jvp(least_pivot: float, primals: tuple, tangents: tuple) -> Any:
    kept = _leading(jax.lax.stop_gradient(primals[0]), least_pivot)[1]

    def factorised(rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        return upper_factor(_with_unit_pivots(rows, kept))[..., :-1, :], kept

    return jax.jvp(factorised, primals, tangents)


def _above_rounding(rss: Array, coef: Array, noise: Array) -> Array:
    rounding = ((noise[..., :-1] * coef) ** 2).sum(axis=-1) + noise[..., -1] ** 2
    return namespace(rss).where(rss > rounding, rss, 0)


def fit(
    rows: Array,
    noise: Array,
    tolerance: Array,
    chosen: Array | None = None,
    *,
    full_rank: bool | Array = False,
    inverted: bool = True,
    triangular: bool = False,
) -> Solution[Array]:
    """Decide rank among the ``chosen`` columns, unless it is known to be full, and solve.

    The arguments have as many batch axes as each other, which broadcast. ``triangular`` promises
    that the rows are zero below their diagonal.
    """
    if isinstance(rows, jax.Array) and 1 < rows.shape[-1] <= _NARROW + 1 and rows.size:
        wanted = jnp.ones_like(noise[..., :-1], dtype=bool) if chosen is None else chosen
        deciding = tolerance if inverted else jnp.where(full_rank, 0, tolerance)
        return _in_one_pass(triangular, inverted, rows, noise, deciding, wanted)
    if chosen is not None:
        rows, noise, tolerance, chosen = _broadcast(rows, noise, tolerance, chosen)

    def adding_rank() -> Array:
        columns = rows[..., :-1]
        if chosen is not None:
            columns = namespace(rows).where(chosen[..., None, :], columns, 0)
        return independent(columns, tolerance[..., :-1])

    kept = either(full_rank, lambda: chosen, adding_rank)
    return solve(rows, noise, kept, inverted=inverted)


def _broadcast(rows: Any, *vectors: Any) -> tuple[Any, ...]:
    xp = namespace(rows)
    batch = np.broadcast_shapes(rows.shape[:-2], *(each.shape[:-1] for each in vectors))
    rows = xp.broadcast_to(rows, batch + rows.shape[-2:])
    return rows, *(xp.broadcast_to(each, batch + each.shape[-1:]) for each in vectors)


@functools.cache
def _in_lanes(triangular: bool, inverted: bool) -> Any:
    return always_in_lanes(functools.partial(lanes.fit, triangular=triangular, inverted=inverted))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _in_one_pass(triangular: bool, inverted: bool, *arrays: Any) -> Solution:
    rows, noise, tolerance, chosen = arrays
    one_pass = _in_lanes(triangular, inverted)
    coef, rss, *rest = one_pass(rows, tolerance[..., :-1, None], chosen[..., None])
    return Solution(coef, _above_rounding(rss, coef, noise), *rest)


@_in_one_pass.defjvp
def _one_pass_jvp(triangular: bool, inverted: bool, primals: tuple, tangents: tuple) -> Any:
    # The rows' tangent may leave the triangle, so `solve` gives the derivative.
    fixed = jax.lax.stop_gradient(primals)
    kept = _in_one_pass(triangular, inverted, *fixed).kept

    def solved(rows: jax.Array) -> Solution:
        return solve(*_broadcast(rows, fixed[1], kept), inverted=inverted)

    return jax.jvp(solved, primals[:1], tangents[:1])


def residuals(rows: Array, coef: Array) -> Array:
    return rows[..., -1] - times(rows[..., :-1], coef[..., None])[..., 0]


def project_out(pivot: Array, others: Array, fitted: int, floor: Array) -> tuple[Array, Array]:
    """Replace ``others`` (..., columns, rows) by their residuals on ``pivot`` (..., rows).

    Only the first ``fitted`` rows decide the coefficients. Later rows are updated with them:
    held-out rows become prediction errors, and unit vectors become coefficients. The second result
    is 1 / |pivot|², or 0 where |pivot|² is within ``floor`` and the pivot is passed over as
    aliased.
    """
    xp = namespace(pivot, others)
    length = (pivot[..., :fitted] ** 2).sum(axis=-1)
    weight = xp.where(length > floor, 1 / xp.where(length > floor, length, 1), 0)
    coef = times(others[..., :fitted], pivot[..., :fitted, None]) * weight[..., None, None]
    return others - coef * pivot[..., None, :], weight
