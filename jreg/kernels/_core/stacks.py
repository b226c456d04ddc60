"""Do algebra on stacks of small matrices, which have the replicates on their last axis."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax
import numpy as np

from jreg.kernels._core.arrays import Array, loop, namespace, times

# XLA makes one loop of a sum that is written out, and takes too long to compile a longer one.
_MOST_UNROLLED = 24
Class = TypeVar("Class", bound=type)


@dataclass_transform(frozen_default=True)
def kernel_input(cls: Class) -> Class:
    """Make a frozen dataclass whose arrays a compiled kernel takes as arguments."""
    jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))
    return cls


def static(**options: Any) -> Any:
    """Declare a field of a `kernel_input` that the compilation depends on."""
    return dataclasses.field(metadata={"static": True}, **options)


def once(arrays: Any) -> Any:
    """Make XLA compute some arrays once, and not again wherever they are read."""
    if type(arrays) is np.ndarray or namespace(*jax.tree.leaves(arrays)) is np:
        return arrays
    return jax.lax.optimization_barrier(arrays)


def inner(left: Array, right: Array) -> Array:
    """Sum the products of two arrays over their first axis. The other axes broadcast."""
    xp = namespace(left, right)
    if xp is np or len(left) > _MOST_UNROLLED:
        return xp.einsum("r...,r...->...", left, right)
    return sum((left[r] * right[r] for r in range(1, len(left))), left[0] * right[0])


def transformed(matrix: Array, vectors: Array) -> Array:
    """Multiply the vectors along an array's first axis by one matrix."""
    flat = vectors.reshape(len(vectors), -1)
    if namespace(matrix, vectors) is np or len(flat) > _MOST_UNROLLED:
        return times(matrix, flat).reshape(len(matrix), *vectors.shape[1:])
    return inner(matrix.T.reshape(*matrix.T.shape, *[1] * (vectors.ndim - 1)), vectors[:, None])


def matrix_times(matrices: Array, vectors: Array) -> Array:
    """Multiply each vector by its symmetric matrix, or all of them by a stack of one."""
    if matrices.shape[-1] == 1 and matrices.ndim == 3:
        return transformed(matrices[..., 0], vectors)
    return inner(matrices, vectors[:, None])


def diagonal(matrices: Array) -> Array:
    return matrices.reshape(len(matrices) ** 2, *matrices.shape[2:])[:: len(matrices) + 1]


def bordered(matrices: Array, edge: Array, corner: Array) -> Array:
    """Give symmetric matrices a last row and column."""
    xp = namespace(matrices, edge)
    matrices = xp.broadcast_to(matrices, (len(edge), *edge.shape))
    upper = xp.concatenate([matrices, edge[:, None]], axis=1)
    return xp.concatenate([upper, xp.concatenate([edge, corner[None]])[None]])


def swept(matrices: Array, selected: Array) -> tuple[Array, Array]:
    """Sweep the first columns of symmetric matrices, and also return the least pivot.

    That leaves minus the inverse in their place, and a residual's cross-products after them. A
    column that is not ``selected`` becomes zero.
    """
    xp = namespace(matrices, selected)
    units = xp.eye(len(matrices))[..., None]

    def sweep(place: Any, both: tuple[Array, Array]) -> tuple[Array, Array]:
        (state, least), others = both, 1 - units[place]
        row, pivot = once(state[place] * others - units[place]), state[place, place]
        column = once(row * once(selected[place] / pivot))
        least = xp.minimum(least, pivot)
        if isinstance(state, np.ndarray):
            state[place] = state[:, place] = 0
        else:
            state = state * (others[:, None] * others)
        state -= column[:, None] * row
        return state, least

    start = matrices * xp.ones(selected.shape[1:])
    return loop(len(selected), sweep, (start, xp.full(start.shape[2:], np.inf)), xp)
