"""The lattice screens with their inner levels as one Pallas kernel, for NVIDIA's Hopper GPUs.

XLA splits a computation with many results, such as the errors that cross-validation sums over
folds, into kernels that pass them through memory. Here a thread keeps a whole lane in its
registers. The functions take and return what their namesakes in `lattice` do.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.pallas import mosaic_gpu

from jreg.kernels import lattice
from jreg.kernels._namespace import Array
from jreg.kernels.crossproducts import State, take
from jreg.kernels.lattice import Limit, Shape

# Pallas runs a block on this many threads, and each gets one lane.
_BLOCK = 128
_ONE_EACH = mosaic_gpu.Layout.WG_STRIDED((_BLOCK,), vec_size=1)
# The other semantics infer the layout of every value, which is far slower to compile.
_OPTIONS = mosaic_gpu.CompilerParams(lowering_semantics=mosaic_gpu.LoweringSemantics.Lane)
# Gives a fold's state with only the unrolled terms left.
_Lane = Callable[[Array], State]


def least_slack(gram: Array, limits: Array, shape: Shape, branching: int) -> Array:
    def slack(lane: _Lane, limit: Limit, _folds: Array) -> Array:
        return lattice.rss_slack(lane(0), limit, shape)

    return _over_lanes(slack, (gram[:, None],), limits, 1, shape, branching)


def held_out_slack(
    state: State, limits: Array, folds: Array, shape: Shape, branching: int
) -> Array:
    def slack(lane: _Lane, limit: Limit, folds: Array) -> Array:
        def add_fold(fold: Array, totals: list[Array]) -> list[Array]:
            errors = lattice.unrolled_errors(lane(fold), shape.unrolled)
            return [total + error for total, error in zip(totals, errors, strict=True)]

        zeros = mosaic_gpu.layout_cast(jnp.zeros(_BLOCK, limits.dtype), _ONE_EACH)
        errors = jax.lax.fori_loop(0, folds, add_fold, [zeros] * 2 ** len(shape.unrolled))
        return lattice.error_slack(errors, limit, shape)

    return _over_lanes(slack, state, limits, folds, shape, branching)


def item_bytes(shape: Shape, matrices: int, itemsize: int) -> int:
    """The most memory that a node needs: its last doubling, the one before it, and the results."""
    entries = matrices * (sum(shape.flagged + shape.unrolled) + 1) ** 2
    return 2 * itemsize * 2 ** len(shape.doubled) * (entries + 2 ** len(shape.flagged))


def _over_lanes(
    slack: Callable[[_Lane, Limit, Array], Array],
    state: State,
    limits: Array,
    folds: Array,
    shape: Shape,
    branching: int,
) -> Array:
    """Double the first terms in memory, and then run ``slack`` in a thread for each lane."""
    nodes = len(limits)
    state = lattice.double(tuple(matrix.transpose(2, 3, 1, 0) for matrix in state), shape)
    # Each choice of the doubled terms gets the part of the table that its subsets can reach.
    reach = np.arange(sum(map(shape.step, shape.flagged + shape.unrolled)) + 1)
    limits = limits.T[jnp.add(reach[:, None], shape.doubled_groups)].reshape(len(reach), -1)
    length, flags = limits.shape[-1], 2 ** len(shape.flagged)
    state, limits = jax.tree.map(_in_whole_blocks, (state, limits))
    lanes = mosaic_gpu.kernel(
        functools.partial(_block, slack, shape),
        out_type=jax.ShapeDtypeStruct((flags, limits.shape[-1]), limits.dtype),
        grid=(flags * limits.shape[-1] // _BLOCK,),
        grid_names=("block",),
        compiler_params=_OPTIONS,
    )(state, limits, jnp.full(1, folds, np.int32))
    least = lattice.by_branch(lanes[:, :length].reshape(flags, -1, nodes), branching)
    return jnp.moveaxis(least, -1, 0)


def _in_whole_blocks(array: Array) -> Array:
    return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, -array.shape[-1] % _BLOCK)])


def _block(
    slack: Callable[[_Lane, Limit, Array], Array],
    shape: Shape,
    state: State,
    limits: Array,
    folds: Array,
    result: Array,
) -> None:
    # Blocks that run together differ in their flags alone, so they share what they read.
    index, bits = jax.lax.axis_index("block"), len(shape.flagged)
    own = jax.ds((index >> bits) * _BLOCK, _BLOCK)
    flags = [index >> bit & 1 for bit in range(bits)]
    moved = sum(flag * shape.step(width) for flag, width in zip(flags, shape.flagged, strict=True))

    def lane(fold: Array) -> State:
        size = state[0].shape[0]
        entries: State = tuple(
            [[matrix[i, j, fold, own] for j in range(i, size)] for i in range(size)]
            for matrix in state
        )
        for flag, width in zip(flags, shape.flagged, strict=True):
            entries = take(entries, width, flag.astype(result.dtype))
        return entries

    result[index & (2**bits - 1), own] = slack(
        lane, lambda group: limits[moved + group, own], folds[0]
    )
