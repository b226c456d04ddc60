"""The lattice screens with their inner levels as one Pallas kernel, for NVIDIA's Hopper GPUs.

XLA splits a computation with many results, such as the errors that cross-validation sums over
folds, into kernels that pass them through memory. Here a thread keeps a whole lane in its
registers. The two functions take and return what their namesakes in `lattice` do.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.pallas import mosaic_gpu

from jreg.kernels._core import lattice
from jreg.kernels._core.arrays import Count, pad_axis, stored
from jreg.kernels._core.crossproducts import State, skip, take
from jreg.kernels._core.lattice import Shape

# Pallas runs a block on this many threads, and each gets one lane.
_BLOCK = 128
_ONE_EACH = mosaic_gpu.Layout.WG_STRIDED((_BLOCK,), vec_size=1)
# The other semantics infer the layout of every value, which is far slower to compile.
_OPTIONS = mosaic_gpu.CompilerParams(lowering_semantics=mosaic_gpu.LoweringSemantics.Lane)
# A thread's 255 registers hold so many unrolled terms, among so many columns with the flagged ones.
# The keys are the number of matrices in a state and the bytes in a number.
_INNER = {(1, 4): (7, 11), (1, 8): (6, 9), (2, 4): (5, 12), (2, 8): (4, 7)}


def least_slack(gram: jax.Array, limits: jax.Array, shape: Shape, branching: int) -> jax.Array:
    def slack(lane: Callable, limit: Callable, shape: Shape, _folds: Count) -> jax.Array:
        return lattice.rss_slack(lane(0), limit, shape)

    return _over_lanes(slack, (gram[:, None],), limits, 1, shape, branching)


def held_out_slack(
    state: State[jax.Array], limits: jax.Array, folds: Count, shape: Shape, branching: int
) -> jax.Array:
    def slack(lane: Callable, limit: Callable, shape: Shape, folds: Count) -> jax.Array:
        zeros = mosaic_gpu.layout_cast(jnp.zeros(_BLOCK, limits.dtype), _ONE_EACH)
        return lattice.error_slack(lattice.summed_errors(lane, folds, zeros, shape), limit, shape)

    return _over_lanes(slack, state, limits, folds, shape, branching)


def _over_lanes(
    slack: Callable,
    state: State[jax.Array],
    limits: jax.Array,
    folds: Count,
    given: Shape,
    branching: int,
) -> jax.Array:
    """Double the first terms in memory, and then run ``slack`` in a thread for each lane."""
    terms, columns = _INNER[len(state), limits.dtype.itemsize]
    nodes, widths = len(limits), list(given.widths)
    unrolled = min(terms, len(widths) - branching), columns
    spare = columns - sum(Shape.fitting(widths, unrolled, (0, 0), (0, 0)).unrolled)
    shape = Shape.fitting(widths, unrolled, (spare, spare), (len(widths), sum(widths)))

    triangles = _doubled(tuple(matrix.transpose(2, 3, 1, 0) for matrix in state), shape)
    # Each choice of the doubled terms gets the stretch of the table that its subsets can reach.
    reach = np.arange(sum(map(shape.step, shape.flagged + shape.unrolled)) + 1)
    limits = limits.T[jnp.add(reach[:, None], shape.lane_groups[:1])].reshape(len(reach), -1)
    length, flags = limits.shape[-1], 2 ** len(shape.flagged)
    blocks = -(-length // _BLOCK)
    lanes = mosaic_gpu.kernel(
        functools.partial(_block, slack, shape),
        out_type=jax.ShapeDtypeStruct((flags, blocks * _BLOCK), limits.dtype),
        grid=(flags * blocks,),
        grid_names=("block",),
        compiler_params=_OPTIONS,
    )(
        *jax.tree.map(lambda array: pad_axis(array, -1, blocks * _BLOCK), (triangles, limits)),
        jnp.full(1, folds, np.int32),
    )
    least = lattice.by_branch(lanes[:, :length].reshape(flags, -1, nodes), branching)
    return jnp.moveaxis(least, -1, 0)


def _places(size: int) -> np.ndarray:
    """Return where each entry of a symmetric matrix is in its flattened upper triangle."""
    places, (rows, columns) = np.zeros((size, size), dtype=np.int32), np.triu_indices(size)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return places


def _doubled(state: State[jax.Array], shape: Shape) -> State[jax.Array]:
    """Decide the doubled terms, and return upper triangles, which are half as much to write."""
    size = len(state[0])
    triangles = tuple(matrix[np.triu_indices(size)] for matrix in state)
    for width in shape.doubled:
        state, size = tuple(each[_places(size)] for each in triangles), size - width
        triangles = tuple(
            stored(jnp.concatenate([child[np.triu_indices(size)] for child in pair], axis=-1))
            for pair in zip(skip(state, width), take(state, width), strict=True)
        )
    return triangles


def _block(
    slack: Callable, shape: Shape, triangles: Any, limits: Any, folds: Any, result: Any
) -> None:
    # Blocks that run together differ in their flags alone, so they share what they read.
    index, bits = jax.lax.axis_index("block"), len(shape.flagged)
    own = jax.ds((index >> bits) * _BLOCK, _BLOCK)
    flags = [index >> bit & 1 for bit in range(bits)]
    moved = sum(flag * shape.step(width) for flag, width in zip(flags, shape.flagged, strict=True))
    places = _places(sum(shape.flagged + shape.unrolled) + 1).tolist()

    def lane(fold: Count) -> State:
        state = tuple(
            [[each[place, fold, own] for place in row[i:]] for i, row in enumerate(places)]
            for each in triangles
        )
        for flag, width in zip(flags, shape.flagged, strict=True):
            state = take(state, width, flag.astype(result.dtype))
        return state

    def limit(group: int) -> jax.Array:
        return limits[moved + group, own]

    result[index & (2**bits - 1), own] = slack(lane, limit, shape, folds[0])
