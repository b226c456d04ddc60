"""Factorise batches of matrices on JAX, in the way that suits their shape and the device.

An accelerator's libraries take a batch one matrix at a time, so it always runs the plain code of
`lanes`. So does a CPU, for many small matrices. Neither way has a reverse derivative that is worth
having, so each function states its own.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import custom_vmap

from jreg.kernels._core import lanes
from jreg.kernels._core.arrays import either, namespace, times
from jreg.kernels._core.batching import batched, broadcast, in_cached_lanes, in_lanes

# On a CPU, plain code beats LAPACK from this many matrices on, up to these numbers of entries.
_MANY, _SMALL, _SMALL_SYMMETRIC = 16, 256, 1024
# Cross-products are worth trying for a matrix of this many entries that is so many times as tall as
# it is wide.
_WORTH_PRODUCTS, _TALL = 4096, 4
_WORTH_CHECKING = 256


def most_inflation(dtype: Any) -> float:
    """Return the largest VIF, counting the response's, at which cross-products may stand in for QR.

    They err by about eps times it, which leaves 12 digits of float64 and 5 of float32.
    """
    return 1e3 if dtype == jnp.float64 else 1e2


def _by_size(plain: Callable[..., Any], lapack: Callable[..., Any], small: int = _SMALL) -> Any:
    def on_cpu(*matrices: Array) -> Any:
        if len(matrices[0]) >= _MANY and matrices[0][0].size <= small:
            return in_cached_lanes(plain, *matrices)
        # jaxlib hands a batch to its thread pool and waits inside that pool, so it hangs for good
        # once as many batches run at a time as there are cores.
        return jax.lax.map(lambda each: lapack(*each), broadcast(matrices))

    def flat(*matrices: Array) -> Any:
        if all(each.size for each in matrices):
            return jax.lax.platform_dependent(
                *matrices, cpu=on_cpu, default=partial(in_lanes, plain)
            )
        shapes = jax.eval_shape(jax.vmap(lapack), *broadcast(matrices))
        return jax.tree.map(lambda s: jnp.zeros_like(matrices[0], s.dtype, s.shape), shapes)

    return batched(flat)


def numpy_factor(rows: np.ndarray) -> Any:
    """Return R by QR. A large matrix that is a triangle already is not factorised again."""
    large = rows.ndim == 2 and _WORTH_CHECKING <= len(rows) <= rows.shape[1]
    if large and not any(row[:place].any() for place, row in enumerate(rows)):
        return rows
    if rows.shape[-1] >= _WORTH_CHECKING:
        return np.linalg.qr(rows, mode="r")
    # On a small matrix, NumPy spends a third of its time making the mask of the triangle.
    reflected = np.linalg.qr(rows, mode="raw")[0].mT[..., : rows.shape[-1], :]
    return np.where(_below_diagonal(*reflected.shape[-2:]), 0, reflected)


@lru_cache(maxsize=256)
def _below_diagonal(height: int, width: int) -> np.ndarray:
    return np.tri(height, width, -1, dtype=bool)


def by_products_or_qr(rows: Any) -> Any:
    """Return one matrix's R from its cross-products if those lose few digits, and by QR if not."""
    xp = namespace(rows)
    by_qr = partial(xp.linalg.qr, rows, mode="r")
    if rows.size < _WORTH_PRODUCTS or len(rows) < _TALL * rows.shape[1]:
        return by_qr()
    gram = rows.T @ rows
    upper: Any
    inverse: Any
    if xp is jnp:
        upper = jax.lax.linalg.cholesky(gram, symmetrize_input=False).T
        identity = jnp.eye(len(gram), dtype=gram.dtype)
        inverse = jax.lax.linalg.triangular_solve(upper, identity, left_side=True)
    else:
        try:
            inverse = np.linalg.inv(upper := np.linalg.cholesky(gram, upper=True))
        except np.linalg.LinAlgError:
            return by_qr()
    # Products that overflow fail the first test, and those that underflow the second.
    fine = (inverse**2).sum(axis=1) * gram.diagonal() < most_inflation(rows.dtype)
    fine &= gram.diagonal() > jnp.finfo(rows.dtype).tiny ** 0.5
    return either(fine.all(), lambda: upper, by_qr)


def _r_in_lanes(rows: Array) -> Array:
    return lanes.qr(rows, with_q=False)[0]


solve_upper = jax.custom_jvp(
    _by_size(lanes.solve_upper, partial(jax.lax.linalg.triangular_solve, left_side=True))
)
qr = jax.custom_jvp(_by_size(partial(lanes.qr, with_q=True), lambda a: tuple(jnp.linalg.qr(a))))
upper_factor = jax.custom_jvp(_by_size(_r_in_lanes, partial(jnp.linalg.qr, mode="r")))
compress = jax.custom_jvp(_by_size(_r_in_lanes, by_products_or_qr))
largest_eigenvalue = jax.custom_jvp(
    _by_size(lanes.largest_eigenvalue, lambda a: jnp.linalg.eigvalsh(a)[-1], _SMALL_SYMMETRIC)
)


@custom_vmap
def _side_by_side(columns: Array, response: Array) -> Array:
    return compress(jnp.column_stack([columns, response]))


@_side_by_side.def_vmap
def _(size: int, mapped: list[bool], columns: Array, response: Array) -> tuple[Array, bool]:
    if not mapped[0]:
        return jax.vmap(lambda response: _projected(columns, response)[0])(response), True
    rows = jax.vmap(lambda *pair: jnp.column_stack(pair), (0, 0 if mapped[1] else None))
    return jax.vmap(compress)(rows(columns, response)), True


def lengths(columns: Any) -> Any:
    """Return the columns' lengths, even where their squares would be out of range."""
    xp = namespace(columns)
    largest = xp.max(xp.abs(columns), axis=0, initial=0)
    squares = xp.sum((columns / xp.where(largest > 0, largest, 1)[None]) ** 2, axis=0)
    return largest * xp.sqrt(xp.where(largest > 0, squares, 1))


def _projected(columns: Array, response: Array) -> tuple[Array, Array, Array]:
    """Return R of the columns and the response, the columns' Q, and the response's column of Q."""
    q, upper = qr(columns)
    along = times(response, q)
    upper, residuals = jnp.column_stack([upper, along]), response - times(q, along)
    if len(upper) == len(columns):
        return upper, q, residuals[:0]
    length = lengths(residuals[:, None])
    last = jnp.pad(length, (columns.shape[1], 0))
    return jnp.vstack([upper, last]), q, residuals / jnp.where(length > 0, length, 1)


# This is `compress` of one matrix and a response. Mapped over responses, it factorises once.
compress_beside = jax.custom_jvp(_side_by_side)


@compress_beside.defjvp
def _beside_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    upper, q, unit = _projected(*primals)
    bases = [q, unit[:, None]] if len(unit) else [q]
    return upper, jnp.vstack([jnp.column_stack([times(b.T, t) for t in tangents]) for b in bases])


def _inverse(upper: Array) -> Array:
    identity = jnp.eye(upper.shape[-1], dtype=upper.dtype)
    return solve_upper(upper, jnp.broadcast_to(identity, upper.shape))


@solve_upper.defjvp
def _solve_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    solved = solve_upper(*primals)
    return solved, times(_inverse(primals[0]), tangents[1] - times(jnp.triu(tangents[0]), solved))


# This inverts what `compress` returns, whose tangent may leave the triangle.
invert_compressed = jax.custom_jvp(_inverse)
invert_compressed.defjvps(lambda tangent, inverse, _: -times(inverse, times(tangent, inverse)))


@qr.defjvp
def _qr_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    q, r = qr(*primals)
    moved = times(tangents[0], _inverse(r))
    inside = times(q.mT, moved)
    below = jnp.tril(inside, -1)
    upper = inside - below + below.mT
    return (q, r), (moved - times(q, upper), times(upper, r))


upper_factor.defjvp(lambda *given: tuple(pair[1] for pair in _qr_jvp(*given)))


@compress.defjvp
def _compress_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # Callers depend on RᵀR alone, so the tangent may leave the triangle. QR's own derivative
    # inverts R, and would be NaN whenever a column is aliased.
    q, r = qr(primals[0])
    return r, times(q.mT, tangents[0])


@largest_eigenvalue.defjvp
def _eigenvalue_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Square until only the projection on the eigenvector is left. Tied ones share it."""

    def of_unit_trace(matrix: Array) -> Array:
        trace = jnp.linalg.trace(matrix)[..., None, None]
        return matrix / jnp.where(trace > 0, trace, 1)

    def square(_: Array, matrix: Array) -> Array:
        return of_unit_trace(times(matrix, matrix.mT))

    (gram,) = primals
    projection = jax.lax.fori_loop(0, jnp.finfo(gram.dtype).nmant, square, of_unit_trace(gram))
    return largest_eigenvalue(gram), (projection * tangents[0]).sum(axis=(-2, -1))
