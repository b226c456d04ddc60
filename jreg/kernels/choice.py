"""Choose a subset for each of many small problems. Its place is an index into `Shape.groups`."""

from typing import Any

import numpy as np

from jreg.kernels._namespace import Array, Count, namespace, until
from jreg.kernels.crossproducts import State
from jreg.kernels.lattice import Shape, leaves, over_nodes, subset_errors


def best_subsets(gram: Array, variance: Array | None, costs: Array, shape: Shape) -> Array:
    """Return the place of each problem's subset with the least score.

    The score is RSS times cost or, given a ``variance``, RSS plus cost times variance. ``costs`` is
    laid out as `Shape.groups`.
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


def by_errors(
    state: State[Array], folds: Count, costs: Array, shape: Shape, stepwise: bool
) -> Array:
    """Return the place of each problem's subset with the least error times cost.

    With ``stepwise``, return instead where single moves from the full model stop improving that.
    """
    xp = namespace(*state)
    errors = subset_errors(state, folds, shape)
    scores = (xp.maximum(errors, 1e-300) * costs).reshape(len(errors), -1)
    if not stepwise:
        return scores.argmin(axis=1)
    moves = xp.asarray(np.append(0, 1 << np.arange(len(shape.widths))))

    def step(path: tuple[Array, Array]) -> tuple[Array, Array]:
        place = path[0]
        move = moves[xp.take_along_axis(scores, place[:, None] ^ moves, axis=1).argmin(axis=1)]
        return place ^ move, (move == 0).all()

    full = xp.full(len(scores), scores.shape[1] - 1, dtype=moves.dtype)
    return until(lambda path: path[1], step, (full, xp.asarray(False)), xp)[0]
