"""Describe a region of the tree by the status of each term, whatever the order of the terms.

Checkpoints store regions, and hosts exchange them, as rows in the formula's order.
"""

from collections.abc import Iterator

import numpy as np

from jreg._engine.search.tree import Nodes, Tree
from jreg.kernels._core.branching import DROPPED, KEPT, OPEN

# A region's models lack each DROPPED term, have each KEPT one, and have at least one SOME term.
SOME = 3


def of(tree: Tree, nodes: Nodes, level: int) -> np.ndarray:
    """Return the region below each node."""
    status = np.where(nodes.taken | nodes.forced, KEPT, OPEN).astype(np.int8)
    status[~nodes.taken & (nodes.barred | (np.arange(status.shape[1]) < level))] = DROPPED
    return tree.masks(status)


def groups(tree: Tree, regions: np.ndarray, most: int) -> Iterator[tuple[np.ndarray, int]]:
    """Yield batches of statuses in the tree's order, each with its first undecided level."""
    status = regions[:, tree.terms]
    decided = np.pad((status == DROPPED) | (status == KEPT), ((0, 0), (0, 1)))
    levels, listed = decided.argmin(axis=1), (status == SOME).any(axis=1)
    for level in np.unique(levels).tolist():
        alike = status[(levels == level) & ~listed]
        yield from ((alike[at : at + most], level) for at in range(0, len(alike), most))
        yield from ((row[None], level) for row in status[(levels == level) & listed])


def reach(tree: Tree, status: np.ndarray, level: int, share: float) -> Nodes:
    """Rebuild the nodes at ``level`` that these statuses lead to."""
    nodes = tree.root.pick(np.zeros(len(status), dtype=np.intp))
    # The levels of dropped terms are passed over below, so their children must be barred here.
    barred = status == DROPPED
    for at, term in enumerate(tree.terms[:level]):
        if children := tree.space.children[term]:
            barred[:, tree.level_of[children]] |= barred[:, at, None]
    nodes = nodes._replace(
        barred=barred,
        forced=(status == KEPT) | nodes.forced,
        share=np.full(len(status), share / len(status)),
    )
    at = 0
    for kept in [*np.flatnonzero((status[:, :level] == KEPT).any(axis=0)).tolist(), level]:
        nodes = nodes._replace(vectors=nodes.vectors[:, :, tree.starts[kept] - tree.starts[at] :])
        if kept < level:
            nodes, at = Nodes.join(*tree.children(nodes, kept)), kept + 1
    return nodes
