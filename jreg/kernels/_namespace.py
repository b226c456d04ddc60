"""Run one kernel source on NumPy, which needs no compilation, or on JAX."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

# A NumPy or JAX array.
Array: TypeAlias = Any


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
