"""Call JAX's factorisations one matrix at a time on a CPU.

jaxlib hands a batch to its thread pool and waits inside that pool, so it hangs for good once as
many batches run at a time as there are cores. A loop over the batch has no reverse derivative, so
each function states its own.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap

from jreg.kernels._core.arrays import namespace, times


def each_matrix(function: Callable[..., Any], *matrices: Array | np.ndarray) -> Any:
    if namespace(*matrices) is np:
        return function(*matrices)
    looped: Callable[..., Any] = sequential_vmap(function)
    for _ in matrices[0].shape[:-2]:
        looped = jax.vmap(looped)
    return jax.lax.platform_dependent(*matrices, cpu=looped, default=function)


@jax.custom_jvp
def solve_upper(upper: Array, right: Array) -> Array:
    return each_matrix(partial(jax.lax.linalg.triangular_solve, left_side=True), upper, right)


def _inverse(upper: Array) -> Array:
    identity = jnp.eye(upper.shape[-1], dtype=upper.dtype)
    return solve_upper(upper, jnp.broadcast_to(identity, upper.shape))


@solve_upper.defjvp
def _solve_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    solved = solve_upper(*primals)
    return solved, times(_inverse(primals[0]), tangents[1] - times(jnp.triu(tangents[0]), solved))


@jax.custom_jvp
def qr(rows: Array) -> tuple[Array, Array]:
    return each_matrix(lambda a: tuple(jnp.linalg.qr(a)), rows)


@qr.defjvp
def _qr_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    q, r = qr(*primals)
    moved = times(tangents[0], _inverse(r))
    inside = times(q.mT, moved)
    below = jnp.tril(inside, -1)
    upper = inside - below + below.mT
    return (q, r), (moved - times(q, upper), times(upper, r))


def _r_alone(rows: Array) -> Any:
    return each_matrix(lambda a: jnp.linalg.qr(a, mode="r"), rows)


upper_factor, compress = jax.custom_jvp(_r_alone), jax.custom_jvp(_r_alone)
upper_factor.defjvp(lambda *given: tuple(pair[1] for pair in _qr_jvp(*given)))


@compress.defjvp
def _compress_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # Callers depend on RᵀR alone, so the tangent may leave the triangle. QR's own derivative
    # inverts R, and would be NaN whenever a column is aliased.
    q, r = qr(primals[0])
    return r, times(q.mT, tangents[0])


@jax.custom_jvp
def eigh(symmetric: Array) -> tuple[Array, Array]:
    return each_matrix(lambda a: tuple(jnp.linalg.eigh(a)), symmetric)


@eigh.defjvp
def _eigh_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    values, vectors = eigh(*primals)
    turned = times(times(vectors.mT, tangents[0]), vectors)
    gaps = values[..., None, :] - values[..., None]
    mixing = jnp.where(gaps != 0, 1 / jnp.where(gaps != 0, gaps, 1), 0)
    return (values, vectors), (jnp.linalg.diagonal(turned), times(vectors, turned * mixing))
