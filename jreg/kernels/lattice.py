"""Score every subset of a few terms, for a batch of nodes, at a few operations per model.

The first terms double the batch while the matrix shrinks; the last are unrolled, so their
subsets never touch memory. Nothing here depends on the number of rows or of other terms.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jreg.kernels._namespace import Array, loop, namespace
from jreg.kernels.crossproducts import State, corner, skip, take, unroll


class Shape(NamedTuple):
    """The number of columns in each doubled term, then in each unrolled term."""

    doubled: tuple[int, ...]
    unrolled: tuple[int, ...]

    @property
    def widths(self) -> tuple[int, ...]:
        return self.doubled + self.unrolled

    @property
    def extras(self) -> int:
        """How many values a subset's count of columns less its count of terms can take."""
        return sum(self.widths) - len(self.widths) + 1

    def step(self, width: int) -> int:
        """How far a term moves a subset in a flattened table of (terms, extra columns)."""
        return self.extras + width - 1

    @property
    def lane_groups(self) -> np.ndarray:
        groups = np.zeros(1, dtype=np.intp)
        for width in self.doubled:
            groups = np.concatenate([groups, groups + self.step(width)])
        return groups

    @property
    def groups(self) -> np.ndarray:
        """Each subset's place in that table, with shape (unrolled subsets, lanes)."""
        groups = self.lane_groups[None]
        for width in reversed(self.unrolled):
            groups = np.concatenate([groups, groups + self.step(width)])
        return groups


def least_slack(gram: Array, limits: Array, count: Array, shape: Shape) -> Array:
    """For each of the first ``count`` nodes, the least of RSS less its limit over all subsets.

    ``gram`` is (nodes, m, m). ``limits`` is (nodes, groups), laid out as `Shape.step` says.
    """
    xp = namespace(gram)

    def smaller(a: Array, b: Array) -> Array:
        # XLA's minimum also tests for NaN, which costs more than the model does.
        return np.minimum(a, b) if xp is np else jnp.where(a < b, a, b)

    def block(gram: Array, limits: Array) -> Array:
        least: dict[int, Array] = {}
        for group, rss in _leaves((gram,), shape):
            least[group] = smaller(least[group], rss) if group in least else rss
        slacks = [rss - limits[shape.lane_groups + group] for group, rss in least.items()]
        return functools.reduce(smaller, slacks).min(axis=0)

    return _over_nodes(block, count, gram, limits)


def held_out_errors(gram: Array, held: Array, count: Array, folds: Array, shape: Shape) -> Array:
    """Each subset's held-out squared error over the first ``folds``, laid out as `Shape.groups`.

    ``gram`` and ``held`` are (nodes, folds, m, m).
    """
    xp = namespace(gram)

    def block(gram: Array, held: Array) -> Array:
        def add_fold(fold: Array, totals: list[Array]) -> list[Array]:
            errors = (error for _, error in _leaves((gram[fold], held[fold]), shape))
            return [total + error for total, error in zip(totals, errors, strict=True)]

        zeros = xp.zeros((len(shape.lane_groups), gram.shape[-1]), dtype=gram.dtype)
        return xp.stack(loop(folds, add_fold, [zeros] * 2 ** len(shape.unrolled), xp))

    return _over_nodes(block, count, gram, held)


def _leaves(state: State, shape: Shape) -> Iterator[tuple[int, Array]]:
    """Yield each unrolled subset's group and its errors, with shape (lanes, nodes)."""
    xp = namespace(*state)
    nodes = state[0].shape[-1]
    for width in shape.doubled:
        children = zip(skip(state, width), take(state, width), strict=True)
        state = tuple(xp.concatenate(pair, axis=-1) for pair in children)

    def descend(state: State, widths: tuple[int, ...], group: int) -> Iterator[tuple[int, Array]]:
        if not widths:
            yield group, corner(state[-1]).reshape(-1, nodes)
            return
        yield from descend(skip(state, widths[0]), widths[1:], group)
        yield from descend(take(state, widths[0]), widths[1:], group + shape.step(widths[0]))

    return descend(unroll(state), shape.unrolled, 0)


def _over_nodes(block: Callable[..., Array], count: Array, *arrays: Array) -> Array:
    """Apply a function of node-last arrays: to all nodes in NumPy, to one at a time in JAX.

    One node's lanes fit in the cache, and a loop bound that is data needs no recompilation.
    """
    if namespace(*arrays) is np:
        result = block(*(np.ascontiguousarray(np.moveaxis(a[:count], 0, -1)) for a in arrays))
        return np.moveaxis(result, -1, 0)

    @jax.jit
    def one(index: Array) -> Array:
        return block(*(array[index][..., None] for array in arrays))[..., 0]

    each = jax.eval_shape(one, count)
    results = jnp.zeros((len(arrays[0]), *each.shape), dtype=each.dtype)
    return jax.lax.fori_loop(0, count, lambda i, results: results.at[i].set(one(i)), results)
