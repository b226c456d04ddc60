"""Let one kernel's source run on NumPy, which needs no compilation, or on JAX."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

# A kernel returns arrays of the library that it is given, and mypy checks it once for each.
Array = TypeVar("Array", np.ndarray, jax.Array)
Count: TypeAlias = int | jax.Array  # traced in a compiled loop
Numbers: TypeAlias = float | np.ndarray | jax.Array
Result = TypeVar("Result")


def namespace(*arrays: object) -> ModuleType:
    """Return ``jax.numpy`` if any argument is a JAX array, and NumPy otherwise."""
    for array in arrays:
        if type(array) is not np.ndarray and isinstance(array, jax.Array):
            return jnp
    return np


def times(left: Array | np.ndarray, right: Array) -> Array:
    """Multiply matrices at full precision, which is not an accelerator's default."""
    xp = namespace(left, right)
    return left @ right if xp is np else xp.matmul(left, right, precision="highest")


def pad_axis(array: Array, axis: int, length: int) -> Array:
    """Append zeros along an axis, counted from the end, until it has at least this length."""
    if (zeros := length - array.shape[axis]) <= 0:
        return array
    ends = [(0, zeros * (each == axis)) for each in range(-array.ndim, 0)]
    return namespace(array).pad(array, ends)


def diagonal_matrix(values: Array) -> Array:
    xp = namespace(values)
    identity = xp.eye(values.shape[-1], dtype=bool)
    return xp.where(xp.broadcast_to(identity, (*values.shape, len(identity))), values[..., None], 0)


def stored(array: Array) -> Array:
    """Make an accelerator write the array to memory, and not recompute it wherever it is read.

    XLA's GPU compiler otherwise takes time that is exponential in a chain of such steps. Storing it
    flat keeps its last axis adjacent in memory, which is where a GPU's threads read together.
    """

    def store(array: Array) -> Array:
        return jax.lax.optimization_barrier(array.ravel()).reshape(array.shape)

    if namespace(array) is np:
        return array
    return jax.lax.platform_dependent(array, cpu=lambda array: array, default=store)


def in_batches(function: Callable[[Array], Result], items: Array, size: int) -> Result:
    """Apply a function that accepts leading batch axes, ``size`` items at a time."""
    if len(items) <= size:
        return function(items)
    if namespace(items) is jnp:
        return jax.lax.map(function, items, batch_size=size)
    results = [function(items[start : start + size]) for start in range(0, len(items), size)]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *results)


def loop(count: Count, step: Callable[..., Result], state: Result, xp: ModuleType) -> Result:
    if xp is jnp:
        return jax.lax.fori_loop(0, count, step, state)
    for index in range(count):
        state = step(index, state)
    return state


def either(flag: Any, if_set: Callable[[], Result], if_not: Callable[[], Result]) -> Result:
    """Call one of two functions, by a flag that may be traced."""
    if isinstance(flag, jax.Array):
        return jax.lax.cond(flag, if_set, if_not)
    return if_set() if flag else if_not()


def over_chunks(function: Callable[..., Any], arguments: tuple, count: jax.Array, size: int) -> Any:
    """Apply a batched function to the first ``count`` items of JAX arrays, ``size`` at a time.

    That many items fit in the cache, and a loop bound that is data needs no recompilation. The
    arrays' length is a multiple of ``size``, and what lies past ``count`` in the result is junk.
    """
    leaves = jax.tree.leaves(arguments)
    if len(leaves[0]) <= size:
        return function(*arguments)

    @jax.jit
    def batch(index: jax.Array) -> Any:
        own = jax.tree.map(lambda a: jax.lax.dynamic_slice_in_dim(a, index * size, size), arguments)
        return function(*own)

    def store(index: jax.Array, results: Any) -> Any:
        def put(whole: jax.Array, new: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_slice_in_dim(whole, new, index * size, axis=0)

        return jax.tree.map(put, results, batch(index))

    shapes = jax.eval_shape(batch, count)
    results = jax.tree.map(lambda s: jnp.zeros((len(leaves[0]), *s.shape[1:]), s.dtype), shapes)
    return jax.lax.fori_loop(0, (count + size - 1) // size, store, results)


def with_row(matrices: Array, row: Count, values: Array) -> Array:
    """Set a row of each matrix. NumPy does it in place, so the caller must own the array."""
    if isinstance(matrices, np.ndarray):
        matrices[..., row, :] = values
        return matrices
    return matrices.at[..., row, :].set(values)


def with_entries(matrix: Array, columns: Array, value: int) -> Array:
    """Set some entries of each row, given as a row of ``columns``. NumPy does it in place."""
    rows = np.arange(len(matrix))[:, None]
    if isinstance(matrix, np.ndarray):
        matrix[rows, columns] = value
        return matrix
    return matrix.at[rows, columns].set(value)


def look_up(table: Array, rows: Array, columns: Array) -> Array:
    """Index a table whose last row and column stand for all those beyond."""
    xp, (height, width) = namespace(rows), table.shape[-2:]
    return table[..., xp.minimum(rows, height - 1), xp.minimum(columns, width - 1)]
