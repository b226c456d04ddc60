"""Give the error of every subset of the columns, a block at a time, with no host in the loop.

A subset's number has bit j set if it has column j. The lowest and highest columns are *outer*:
flags take or skip them, by orthogonal steps, to make a node. The others are *inner*. `lattice`
decides them from the node's cross-products if those lose few digits, and more orthogonal steps do
if not. A *block* is the subsets that share their highest columns.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, NamedTuple

import jax
import numpy as np

from jreg.kernels._core import lattice
from jreg.kernels._core.arrays import (
    Array,
    Count,
    diagonal_matrix,
    either,
    in_batches,
    loop,
    namespace,
    times,
)
from jreg.kernels._core.batching import anywhere, by_chunks
from jreg.kernels._core.solve import project_out, regularized_inverse
from jreg.kernels._core.triangle import shrink

# So many columns are inner, and the lattice unrolls the last few.
_INNER, _UNROLLED = 12, 3
# Each column that orthogonal steps decide by doubling costs a compilation, so flags take all but
# this many. For so few columns the lattice is not worth compiling, either.
_DOUBLED = 8
# A block has 2 to this power subsets, on a CPU and on an accelerator.
CPU_BITS, ACCELERATOR_BITS = 16, 22


class Layout(NamedTuple):
    """The numbers of low outer, inner and high outer columns."""

    low: int
    inner: int
    high: int

    @classmethod
    def of(cls, columns: int, bits: int) -> "Layout":
        inner = min(columns, _INNER)
        return cls(min(columns, bits) - inner, inner, max(0, columns - bits))

    @property
    def order(self) -> np.ndarray:
        """The columns in the order that they are decided, and then the response."""
        low, inner, high = np.split(np.arange(sum(self)), [self.low, self.low + self.inner])
        return np.concatenate([low, high, inner, [-1]])


class Columns(NamedTuple, Generic[Array]):
    """Standardized columns, with the response last, whose subsets are to be scored."""

    rows: Array
    tolerance: Array
    held_out: Array | None = None  # the rows that give the error, if these do not


def by_layout(function: Callable[[Layout], Any], rows: Array) -> Any:
    """Call the function with the layout that suits the device."""
    cpu, other = (Layout.of(rows.shape[-1] - 1, bits) for bits in (CPU_BITS, ACCELERATOR_BITS))
    if cpu == other or isinstance(rows, np.ndarray):
        return function(cpu)
    return jax.lax.platform_dependent(cpu=partial(function, cpu), default=partial(function, other))


def loses_digits(columns: Columns[Array], layout: Layout, most_inflation: float) -> Any:
    """Say whether an inner column or the response is inflated past the limit, or may be aliased.

    Neither can be worse in a subset than it is beside all the other columns. The rows may have a
    leading axis of folds.
    """
    if layout.inner <= _DOUBLED:
        return True
    xp, rows = namespace(columns.rows), columns.rows
    if xp is not np:
        rows = jax.lax.stop_gradient(rows)
    tolerance = xp.broadcast_to(columns.tolerance, rows.shape[:-2] + rows.shape[-1:])
    tolerance = tolerance if xp is np else jax.lax.stop_gradient(tolerance)
    root = regularized_inverse(rows, tolerance)
    own = root[..., [*range(layout.low, layout.low + layout.inner), -1], :]
    vifs = (own**2).sum(axis=-1)
    inherited = (times(own, (root * tolerance[..., None]).mT) ** 2).sum(axis=-1)
    return anywhere(~((vifs < most_inflation) & (inherited < vifs / 4)).all())


def block_errors(
    columns: Columns[Array], layout: Layout, block: Count, careful: Any, repeated: Any = None
) -> Array:
    """Return the errors of one block's subsets, by number. ``careful`` is from `loses_digits`.

    If given, ``repeated`` is added to the error of a subset that holds an aliased column.
    """
    xp = namespace(columns.rows)
    low, high = layout.low, layout.high
    # The rows of tolerances carry the rounding error that each residual inherits.
    parts = [columns.rows, diagonal_matrix(columns.tolerance)[:-1]]
    parts += [] if columns.held_out is None else [columns.held_out]
    ends = tuple(np.cumsum([len(part) for part in parts]).tolist())
    vectors = xp.concatenate(parts).T[layout.order]
    flags = bits(xp.arange(2**low), low)
    if high:
        flags = xp.hstack([flags, xp.broadcast_to(bits(xp.asarray(block), high), (2**low, high))])
    nodes, aliased = _decide(vectors, flags, ends)

    def by_products() -> Array:
        return _by_products(nodes, ends)

    def by_steps() -> Array:
        size = max(1, len(nodes) >> (CPU_BITS - _INNER))
        return in_chunks(partial(_by_steps, ends=ends, repeated=repeated), size, nodes).T

    return _charged(either(careful, by_steps, by_products), aliased[None], repeated).ravel()


def _charged(errors: Array, aliased: Array, repeated: Any) -> Array:
    if repeated is None:
        return errors
    return namespace(errors).where(aliased, errors + repeated, errors)


def bits(numbers: Array, count: int) -> Array:
    """Return each number's lowest bits, along a new last axis."""
    places = np.arange(count, dtype=numbers.dtype).reshape((1,) * numbers.ndim + (-1,))
    return numbers[..., None] >> places & 1 > 0


def in_chunks(function: Callable[[Array], Any], size: int, items: Array) -> Any:
    if isinstance(items, jax.Array):
        return by_chunks(function, size, items)
    return in_batches(function, items, size)


def _take(pivot: Array, others: Array, wanted: Any, ends: tuple[int, ...]) -> tuple[Array, Array]:
    """Project the pivot out where it is wanted, and say where it was but is aliased."""
    floor = (pivot[..., ends[0] : ends[1]] ** 2).sum(axis=-1)
    others, weight = project_out(
        pivot, others, ends[0], namespace(pivot).where(wanted, floor, np.inf)
    )
    return others, (weight == 0) & wanted


def _decide(vectors: Array, flags: Array, ends: tuple[int, ...]) -> tuple[Array, Array]:
    """Take or skip the first of (..., columns, rows) by each row of flags, on a new first axis."""
    xp, (count, decided) = namespace(vectors, flags), flags.shape
    nodes = xp.broadcast_to(vectors, (count, *vectors.shape))
    flags = flags.reshape(count, *(1,) * (vectors.ndim - 2), decided)

    def step(column: Count, state: tuple[Array, Array]) -> tuple[Array, Array]:
        nodes, aliased = _take(state[0][..., column, :], state[0], flags[..., column], ends)
        return nodes, state[1] | aliased

    state = nodes, xp.zeros_like(nodes, dtype=bool, shape=nodes.shape[:-2])
    nodes, aliased = loop(decided, step, state, xp) if decided else state
    return nodes[..., decided:, :], aliased


def _by_products(nodes: Array, ends: tuple[int, ...]) -> Array:
    """Return errors of shape (inner subsets, nodes)."""
    xp = namespace(nodes)
    doubled: int = nodes.shape[1] - 1 - _UNROLLED
    # The lattice makes its first unrolled column the highest bit.
    nodes = nodes[:, np.array([*range(doubled), *range(doubled, doubled + _UNROLLED)[::-1], -1])]
    parts = [nodes[..., : ends[0]], nodes[..., ends[1] :]][: len(ends) - 1]
    state = tuple(xp.moveaxis(times(part, part.mT), 0, -1) for part in parts)
    shape = lattice.Shape((1,) * doubled, (), (1,) * _UNROLLED)
    return xp.stack(list(lattice.leaves(state, shape))).reshape(-1, len(nodes))


def _by_steps(nodes: Array, ends: tuple[int, ...], repeated: Any) -> Array:
    """Return errors of shape (nodes, inner subsets)."""
    xp, count = namespace(nodes), len(nodes)
    if nodes.shape[1] > _DOUBLED + 1:
        parts = [shrink(part.mT).mT for part in xp.split(nodes, ends[:-1], axis=-1)]
        nodes, ends = (
            xp.concatenate(parts, axis=-1),
            tuple(np.cumsum([p.shape[-1] for p in parts]).tolist()),
        )
    flagged = 0 if xp is np else max(0, nodes.shape[1] - 1 - _DOUBLED)
    nodes, aliased = _decide(nodes, bits(xp.arange(2**flagged), flagged), ends)
    nodes, aliased = nodes.reshape(aliased.size, *nodes.shape[2:]), aliased.ravel()
    while nodes.shape[1] > 1:
        taken, newly = _take(nodes[:, 0], nodes[:, 1:], True, ends)
        nodes, aliased = (
            xp.concatenate([nodes[:, 1:], taken]),
            xp.concatenate([aliased, aliased | newly]),
        )
    scored = nodes[:, 0, ends[1] :] if len(ends) > 2 else nodes[:, 0, : ends[0]]
    errors = (scored**2).sum(axis=-1)
    return _charged(errors, aliased, repeated).reshape(-1, count).T
