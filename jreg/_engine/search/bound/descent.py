"""Lower the limits of a long search under cross-validation, by descents from random models.

With few rows the held-out error has many local minima, and the bound visits several times as many
nodes for as long as it has not found the best.
"""

import numpy as np

from jreg._engine.runtime.scheduler import check_cancelled
from jreg._engine.search.leaderboard import Leaderboard


def descend(board: Leaderboard, seed: int) -> None:
    """Add or drop the best term while that helps, and offer the models on the way."""
    space, rng, least = board.spec.space, np.random.default_rng(seed), np.inf
    mask = space.included.copy()
    # Half of the descents start a few steps from one of the best models.
    if near := seed % 2 == 0 and len(board.masks()):
        mask = rng.choice(board.masks())
    for _ in range(rng.integers(8) if near else rng.integers(space.budget + 1)):
        movable = np.flatnonzero(space.addable(mask) | space.droppable(mask) & bool(near))
        mask[rng.choice(movable, min(len(movable), 1))] ^= True
    while len(terms := np.flatnonzero(space.addable(mask) | space.droppable(mask))):
        check_cancelled()
        masks = mask ^ (terms[:, None] == np.arange(len(mask)))
        found, sizes = board.spec.problem.measure(masks, cv=True), masks.sum(axis=1)
        board.offer(found.cv, sizes, found.rank, masks.__getitem__)
        errors = np.where(sizes <= max(space.max_size, mask.sum() - 1), found.cv, np.inf)
        if not errors.min() < least:
            return
        least, mask = errors.min(), masks[errors.argmin()]
