"""Run one kernel source on NumPy, which needs no compilation, or on JAX."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

# A NumPy or JAX array.
Array: TypeAlias = Any
# A plain number, or an array of either library.
Numbers: TypeAlias = float | np.ndarray | jax.Array


def namespace(*arrays: Array) -> Any:
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def times(left: Array, right: Array) -> Array:
    """The matrix product, at full precision on accelerators too."""
    if namespace(left, right) is np:
        return left @ right
    return jnp.matmul(left, right, precision="highest")


def diagonal_matrix(values: Array) -> Array:
    xp = namespace(values)
    identity = xp.eye(values.shape[-1], dtype=bool)
    return xp.where(xp.broadcast_to(identity, (*values.shape, len(identity))), values[..., None], 0)


def stored(array: Array) -> Array:
    """Have an accelerator write the array to memory, not compute it again wherever it is read.

    XLA's GPU compiler otherwise takes time that is exponential in a chain of such steps. Storing it
    flat keeps its last axis adjacent in memory, which is where a GPU's threads read together.
    """

    def store(array: Array) -> Array:
        return jax.lax.optimization_barrier(array.ravel()).reshape(array.shape)

    if namespace(array) is np:
        return array
    return jax.lax.platform_dependent(array, cpu=lambda array: array, default=store)


def in_batches(function: Callable[[Array], Any], items: Array, size: int, xp: Any) -> Any:
    """Apply a function that accepts leading batch axes, ``size`` items at a time."""
    if len(items) <= size:
        return function(items)
    if xp is jnp:
        return jax.lax.map(function, items, batch_size=size)
    parts = [function(items[start : start + size]) for start in range(0, len(items), size)]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)


def loop(count: Array, step: Callable[[Array, Any], Any], state: Any, xp: Any) -> Any:
    if xp is jnp:
        return jax.lax.fori_loop(0, count, step, state)
    for index in range(count):
        state = step(index, state)
    return state


def until(done: Callable[[Any], Array], step: Callable[[Any], Any], state: Any, xp: Any) -> Any:
    if xp is jnp:
        return jax.lax.while_loop(lambda state: ~done(state), step, state)
    while not done(state):
        state = step(state)
    return state


def over_chunks(function: Callable[..., Any], arguments: tuple, count: Array, size: int) -> Any:
    """Apply a batched function to the first ``count`` items of JAX arrays, ``size`` at a time.

    A chunk fits in the cache, and a loop bound that is data needs no recompilation. The arrays'
    length is a multiple of ``size``, and what lies past ``count`` in the result is junk.
    """
    leaves = jax.tree.leaves(arguments)
    if len(leaves[0]) <= size:
        return function(*arguments)

    @jax.jit
    def chunk(index: Array) -> Any:
        return function(
            *jax.tree.map(lambda a: jax.lax.dynamic_slice_in_dim(a, index * size, size), arguments)
        )

    def store(index: Array, results: Any) -> Any:
        def put(whole: Array, part: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(whole, part, index * size, axis=0)

        return jax.tree.map(put, results, chunk(index))

    shapes = jax.eval_shape(chunk, count)
    results = jax.tree.map(lambda s: jnp.zeros((len(leaves[0]), *s.shape[1:]), s.dtype), shapes)
    return jax.lax.fori_loop(0, (count + size - 1) // size, store, results)


def with_row(matrices: Array, row: int, values: Array) -> Array:
    """Set a row of each matrix: in place in NumPy, so the caller must own the array."""
    if namespace(matrices) is jnp:
        return matrices.at[..., row, :].set(values)
    matrices[..., row, :] = values
    return matrices
