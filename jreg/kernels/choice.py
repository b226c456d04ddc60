"""Choose a subset for each of many small problems, as its place in `Shape.groups` flattened."""

import numpy as np

from jreg.kernels._namespace import Array, namespace, until
from jreg.kernels.crossproducts import State
from jreg.kernels.lattice import Shape, leaves, over_nodes, subset_errors


def best_subsets(gram: Array, variance: Array | None, costs: Array, shape: Shape) -> Array:
    """A subset's score is its RSS times its cost, or with a ``variance``, plus that times it.

    ``costs`` is laid out as `Shape.groups`.
    """
    xp = namespace(gram)
    places = np.arange(costs[0].size).reshape(costs[0].shape)[..., None]

    def block(gram: Array, variance: Array | None = None) -> Array:
        least: Array = np.iinfo(np.int64).max
        for leaf, rss in enumerate(leaves((gram,), shape)):
            cost = costs[leaf][..., None]
            score = rss * cost if variance is None else rss + cost * variance
            # Positive floats order as their bits do, so the place can ride in the last few.
            packed = (xp.abs(score).view(np.int64) & -costs.size) | (places + leaf * places.size)
            least = xp.minimum(least, packed)
        return least.min(axis=(0, 1)) & (costs.size - 1)

    return over_nodes(block, gram) if variance is None else over_nodes(block, gram, variance)


def by_errors(state: State, folds: Array, costs: Array, shape: Shape, stepwise: bool) -> Array:
    """The least of `subset_errors` times ``costs``, or where the path from the full model ends."""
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
