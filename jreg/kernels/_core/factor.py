"""Factorise batches of matrices on JAX, in the way that suits their shape and the device.

An accelerator's libraries take a batch one matrix at a time, so it always runs the plain code of
`lanes`. So does a CPU, for many small matrices. Neither way has a reverse derivative that is worth
having, so each function states its own.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

from jreg.kernels._core import lanes
from jreg.kernels._core.arrays import times

# On a CPU, plain code beats LAPACK from this many matrices on, if each has at most so many entries.
_MANY, _SMALL = 16, 256
# A CPU takes this many entries of a batch at a time, which fit in its cache.
_CACHED = 2**15


def _batched(plain: Callable[..., Any], lapack: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function of matrices with any batch axes, among which `jax.vmap` puts its own."""

    def in_lanes(*matrices: Array) -> Any:
        results = plain(*(jnp.moveaxis(each, 0, -1) for each in matrices))
        return jax.tree.map(lambda each: jnp.moveaxis(each, -1, 0), results)

    def on_cpu(*matrices: Array) -> Any:
        count, entries = len(matrices[0]), math.prod(matrices[0].shape[1:])
        if count < _MANY or entries > _SMALL:
            # jaxlib hands a batch to its thread pool and waits inside that pool, so it hangs for
            # good once as many batches run at a time as there are cores.
            return jax.lax.map(lambda each: lapack(*each), matrices)
        return _by_chunks(in_lanes, matrices, 16 * (_CACHED // 16 // entries))

    @custom_vmap
    def call(*matrices: Array) -> Any:
        batch = matrices[0].shape[:-2]
        flat = [each.reshape(math.prod(batch), *each.shape[-2:]) for each in matrices]
        if all(each.size for each in flat):
            results = jax.lax.platform_dependent(*flat, cpu=on_cpu, default=in_lanes)
        else:
            shapes = jax.eval_shape(jax.vmap(lapack), *flat)
            results = jax.tree.map(lambda each: jnp.zeros(each.shape, each.dtype), shapes)
        return jax.tree.map(lambda each: each.reshape(batch + each.shape[1:]), results)

    @call.def_vmap
    def _(size: int, mapped: list[bool], *matrices: Array) -> tuple[Any, Any]:
        pairs = zip(matrices, mapped, strict=True)
        results = call(*(m if own else jnp.broadcast_to(m, (size, *m.shape)) for m, own in pairs))
        return results, jax.tree.map(lambda _: True, results)

    return call


def _by_chunks(function: Callable[..., Any], arrays: tuple[Array, ...], size: int) -> Any:
    """Map over chunks of one size, so that there is one program. The last overlaps the others."""
    if (count := len(arrays[0])) <= size:
        return function(*arrays)

    def chunk(start: Array) -> Any:
        return function(*(jax.lax.dynamic_slice_in_dim(each, start, size) for each in arrays))

    def joined(chunks: Array) -> Array:
        whole = chunks[:-1].reshape(-1, *chunks.shape[2:])
        return jnp.concatenate([whole, chunks[-1, len(whole) - count :]])

    return jax.tree.map(joined, jax.lax.map(chunk, jnp.arange(0, count, size)))


solve_upper = jax.custom_jvp(
    _batched(lanes.solve_upper, partial(jax.lax.linalg.triangular_solve, left_side=True))
)
qr = jax.custom_jvp(_batched(partial(lanes.qr, with_q=True), lambda a: tuple(jnp.linalg.qr(a))))
_r_alone = _batched(lambda a: lanes.qr(a, False)[0], partial(jnp.linalg.qr, mode="r"))
upper_factor, compress = jax.custom_jvp(_r_alone), jax.custom_jvp(_r_alone)
largest_eigenvalue = jax.custom_jvp(
    _batched(lanes.largest_eigenvalue, lambda a: jnp.linalg.eigvalsh(a)[-1])
)


def _inverse(upper: Array) -> Array:
    identity = jnp.eye(upper.shape[-1], dtype=upper.dtype)
    return solve_upper(upper, jnp.broadcast_to(identity, upper.shape))


@solve_upper.defjvp
def _solve_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    solved = solve_upper(*primals)
    return solved, times(_inverse(primals[0]), tangents[1] - times(jnp.triu(tangents[0]), solved))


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
