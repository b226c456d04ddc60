"""Score every subset of a few terms, for a batch of nodes, at a few operations per model.

The first terms are *doubled*: the batch doubles while the matrix shrinks. The next are *flagged*: a
flag along a new axis takes or skips them. The last are *unrolled*, and only doubling touches
memory. A *lane* is one choice of the doubled and flagged terms. A *group* is the subsets of one
size and rank, numbered through a table of (terms, columns less terms).
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jreg.kernels._core.arrays import Array, Count, loop, namespace, stored
from jreg.kernels._core.crossproducts import State, Unrolled, corner, skip, take, unroll


class Shape(NamedTuple):
    """The number of columns in each doubled, flagged and unrolled term."""

    doubled: tuple[int, ...]
    flagged: tuple[int, ...]
    unrolled: tuple[int, ...]

    @classmethod
    def fitting(cls, widths: list[int], *limits: tuple[int, int]) -> "Shape":
        """Fill the three kinds from the last term back, each up to its (terms, columns)."""
        left, kinds = list(widths), []
        for terms, columns in limits:
            chosen: list[int] = []
            while left and len(chosen) < terms and sum(chosen) + left[-1] <= columns:
                chosen.insert(0, left.pop())
            kinds.append(tuple(chosen))
        return cls(*reversed(kinds))

    def reach(self, size: np.ndarray, rank: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the size and rank of each group below nodes of this size and rank."""
        terms = np.arange(len(self.widths) + 1)[:, None]
        return size[:, None, None] + terms, rank[:, None, None] + terms + np.arange(self.extras)

    @property
    def widths(self) -> tuple[int, ...]:
        return self.doubled + self.flagged + self.unrolled

    @property
    def extras(self) -> int:
        """Count the values that a subset's columns less its terms can take."""
        return sum(self.widths) - len(self.widths) + 1

    def item_bytes(self, cross_validated: bool) -> int:
        """Estimate the most memory that a kernel needs for a node."""
        entries = 4 * 2 ** len(self.doubled) * (sum(self.flagged + self.unrolled) + 1) ** 2
        return 8 * (2 * entries + 3 * 2 ** len(self.widths) if cross_validated else entries)

    def step(self, width: int) -> int:
        """Return how far taking a term of this width moves a subset's group."""
        return self.extras + width - 1

    @property
    def lane_groups(self) -> np.ndarray:
        """Return each lane's group, with shape (flags, doublings)."""
        return self._groups(self.flagged)[:, None] + self._groups(self.doubled)

    @property
    def groups(self) -> np.ndarray:
        """Return each subset's group, with shape (unrolled subsets, flags, doublings)."""
        return self._groups(self.unrolled[::-1])[:, None, None] + self.lane_groups

    def _groups(self, widths: tuple[int, ...]) -> np.ndarray:
        groups = np.zeros(1, dtype=np.intp)
        for width in widths:
            groups = np.concatenate([groups, groups + self.step(width)])
        return groups


def least_slack(gram: Array, limits: Array, shape: Shape, branching: int) -> Array:
    """Return a number for each branch of each node, positive if every RSS is over its limit.

    A branch is a choice of the first ``branching`` terms: bit j says whether it takes term j.
    Branches may span two axes of the result. ``gram`` is (nodes, m, m), and its last pivot is
    positive. ``limits`` is (nodes, groups).
    """

    def kernel(gram: Array, limits: Array) -> Array:
        slack = rss_slack(_lanes((gram,), shape), _lane_limits(limits, shape), shape)
        return by_branch(slack, branching)

    return over_nodes(kernel, gram, limits)


def rss_slack(
    state: tuple[Unrolled[Array], ...], limit: Callable[[int], Array], shape: Shape
) -> Array:
    """Return each lane's least slack. ``limit`` takes a subset's group, less its lane's."""
    limit = functools.cache(limit)

    def least(state: tuple[Unrolled[Array], ...], widths: tuple[int, ...], group: int) -> Array:
        if not widths:
            return corner(state[0]) - limit(group)
        width, rest, taken = widths[0], widths[1:], group + shape.step(widths[0])
        skipping = least(skip(state, width), rest, group)
        if rest:
            return _smaller(skipping, least(take(state, width), rest, taken))
        # Multiplying through by the last pivot saves half of all the divisions.
        (([pivot, cross], [rss]),) = take(state, width - 1)
        return _smaller(skipping, (rss - limit(taken)) * pivot - cross * cross)

    return least(state, shape.unrolled, 0)


def held_out_slack(
    state: State[Array], limits: Array, folds: Count, shape: Shape, branching: int
) -> Array:
    """Do what `least_slack` does, for the errors of `subset_errors`."""

    def kernel(limits: Array, *state: Array) -> Array:
        return _excess(_summed_leaves(state, folds, shape), limits, shape, branching)

    return over_nodes(kernel, limits, *state)


def slack_of_errors(errors: Any, limits: Array, shape: Shape, branching: int) -> Array:
    """Do what `held_out_slack` does, from errors that were summed in several calls."""
    return over_nodes(functools.partial(_excess, shape=shape, branching=branching), errors, limits)


def subset_errors(state: State[Array], folds: Count, shape: Shape) -> Array:
    """Return errors laid out as `Shape.groups`, summed over the first ``folds`` folds.

    The state's matrices are (nodes, folds, m, m).
    """
    xp = namespace(*state)
    return over_nodes(lambda *state: xp.stack(_summed_leaves(state, folds, shape)), *state)


def _summed_leaves(state: State[Array], folds: Count, shape: Shape) -> list[Array]:
    xp, gram = namespace(*state), state[0]
    zeros = xp.zeros((*shape.lane_groups.shape, gram.shape[-1]), dtype=gram.dtype)
    return summed_errors(
        lambda fold: _lanes(tuple(m[fold] for m in state), shape), folds, zeros, shape
    )


def summed_errors(lanes: Callable, folds: Count, zeros: Array, shape: Shape) -> list[Array]:
    """Sum each unrolled subset's error over the folds. ``lanes`` is a function of a fold."""

    def add_fold(fold: Count, totals: list[Array]) -> list[Array]:
        errors = _leaves(lanes(fold), shape.unrolled)
        return [total + error for total, error in zip(totals, errors, strict=True)]

    return loop(folds, add_fold, [zeros] * 2 ** len(shape.unrolled), namespace(zeros))


def _excess(errors: Iterable[Array], limits: Array, shape: Shape, branching: int) -> Array:
    return by_branch(error_slack(errors, _lane_limits(limits, shape), shape), branching)


def error_slack(errors: Iterable[Array], limit: Callable[[int], Array], shape: Shape) -> Array:
    """Do what `rss_slack` does, given the error of each unrolled subset."""
    least: dict[int, Array] = {}
    for group, error in zip(shape.groups[:, 0, 0].tolist(), errors, strict=True):
        least[group] = _smaller(least[group], error) if group in least else error
    return functools.reduce(_smaller, (error - limit(group) for group, error in least.items()))


def _lane_limits(limits: Array, shape: Shape) -> Callable[[int], Array]:
    return lambda group: limits[shape.lane_groups + group]


def _smaller(a: Array, b: Array) -> Array:
    # XLA's minimum also tests for NaN, which costs more than the model does.
    xp = namespace(a, b)
    return xp.minimum(a, b) if xp is np else xp.where(a < b, a, b)


def by_branch(lanes: Array, branching: int) -> Array:
    """Return the least of each branch's lanes, which have shape (flags, doublings, nodes)."""
    # On a CPU, a reshape would be fused into the loop over lanes and keep it from being vectorised.
    if lanes.shape[0] * lanes.shape[1] == 2**branching:
        return lanes
    return lanes.reshape(-1, 2**branching, lanes.shape[-1]).min(axis=0)


def leaves(state: State[Array], shape: Shape) -> Iterator[Array]:
    """Yield the errors of each unrolled subset in turn, with shape (flags, doublings, nodes)."""
    return _leaves(_lanes(state, shape), shape.unrolled)


def _lanes(state: State[Array], shape: Shape) -> tuple[Unrolled[Array], ...]:
    """Decide the doubled and flagged terms. Entries broadcast to (flags, doublings, nodes)."""
    xp = namespace(*state)
    nodes, dtype = state[0].shape[-1], state[0].dtype
    for width in shape.doubled:
        children = zip(skip(state, width), take(state, width), strict=True)
        state = tuple(stored(xp.concatenate(pair, axis=-1)) for pair in children)
    lanes = unroll(tuple(matrix.reshape(*matrix.shape[:2], 1, -1, nodes) for matrix in state))
    for bit, width in enumerate(shape.flagged):
        flags = np.arange(2 ** len(shape.flagged)) >> bit & 1
        lanes = take(lanes, width, flags.astype(dtype)[:, None, None])
    return lanes


def _leaves(state: tuple[Unrolled[Array], ...], widths: tuple[int, ...]) -> Iterator[Array]:
    if widths:
        yield from _leaves(skip(state, widths[0]), widths[1:])
        yield from _leaves(take(state, widths[0]), widths[1:])
    else:
        yield corner(state[-1])


def over_nodes(kernel: Callable[..., Any], *arrays: Array) -> Any:
    """Apply a kernel that wants the nodes on the last axis to arrays that have them first."""
    xp = namespace(*arrays)
    results = kernel(*(xp.moveaxis(array, 0, -1).copy() for array in arrays))
    return jax.tree.map(lambda result: xp.moveaxis(result, -1, 0), results)


def best_subsets(gram: Array, variance: Array | None, costs: Array, shape: Shape) -> Array:
    """Return the index into `Shape.groups` of each problem's subset with the least score.

    The score is RSS times cost or, given a ``variance``, RSS plus cost times variance.
    """
    xp = namespace(gram)
    places = np.arange(costs[0].size).reshape(costs[0].shape)[..., None]

    def kernel(gram: Array, variance: Array | None = None) -> Array:
        least: Any = np.iinfo(np.int64).max
        for leaf, rss in enumerate(leaves((gram,), shape)):
            cost = costs[leaf][..., None]
            score = rss * cost if variance is None else rss + cost * variance
            # Positive floats order as their bits do, so the place can ride in the last few.
            packed = (xp.abs(score).view(np.int64) & -costs.size) | (places + leaf * places.size)
            least = xp.minimum(least, packed)
        return least.min(axis=(0, 1)) & (costs.size - 1)

    return over_nodes(kernel, gram) if variance is None else over_nodes(kernel, gram, variance)


def choose_by_errors(
    state: State[Array], folds: Count, costs: Array, shape: Shape, stepwise: bool
) -> Array:
    """Return the subset of least error times cost, or the end of a stepwise path on that score."""
    xp = namespace(*state)
    errors = subset_errors(state, folds, shape)
    scores = (xp.maximum(errors, 1e-300) * costs).reshape(len(errors), -1)
    if not stepwise:
        return scores.argmin(axis=1)
    moves = xp.asarray(np.append(0, 1 << np.arange(len(shape.widths))))

    def step(path: tuple) -> tuple:
        place = path[0]
        move = moves[xp.take_along_axis(scores, place[:, None] ^ moves, axis=1).argmin(axis=1)]
        return place ^ move, (move == 0).all()

    full = xp.full(len(scores), scores.shape[1] - 1, dtype=moves.dtype)
    path = full, xp.asarray(False)
    if xp is not np:
        return jax.lax.while_loop(lambda path: ~path[1], step, path)[0]
    while not path[1]:
        path = step(path)
    return path[0]
