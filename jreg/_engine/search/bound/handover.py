"""Pass nodes of the tree to branch and bound, once their remaining columns can be inverted."""

import numpy as np

from jreg._engine.runtime.scheduler import Job
from jreg._engine.search.bound.branch import BranchAndBound
from jreg._engine.search.bound.frontier import MOST_COLUMNS, Branches
from jreg._engine.search.regions import DROPPED, KEPT, OPEN
from jreg._engine.search.tree import Nodes, Tree
from jreg.kernels import bound, crossproducts
from jreg.kernels.solve import Solution, fit

# The trace of the inverse correlations past which the bound's margin would be too wide.
_WORST_CONDITIONING = 1e8


def takes_root(tree: Tree) -> bool:
    fits = tree.starts[-1] <= min(tree.max_rank, MOST_COLUMNS)
    return bool(fits and tree.inflation.sum() < _WORST_CONDITIONING)


def hand_over(
    search: BranchAndBound, nodes: Nodes, level: int
) -> tuple[np.ndarray, list[Job], float]:
    """Return which nodes were taken, the jobs that follow, and the share that those jobs hold."""
    tree = search.tree
    columns = np.arange(tree.starts[level], tree.starts[-1])
    term = np.repeat(np.arange(level, tree.depth), tree.widths[level:])
    chosen = ~nodes.barred[:, term]
    taken = nodes.rank + chosen.sum(axis=1) <= tree.max_rank
    if len(columns) > MOST_COLUMNS or not taken.any():
        return np.zeros_like(taken), [], 0.0

    nodes, chosen = nodes.pick(taken), chosen[taken]
    solution, conditioning = _solve(tree, nodes, columns, chosen)
    usable = (solution.kept == chosen).all(axis=1) & (conditioning < _WORST_CONDITIONING)
    taken[taken] = usable
    if not usable.any():
        return taken, [], 0.0
    nodes, chosen = nodes.pick(usable), chosen[usable]
    root = _root(solution.inverse[usable], solution.coef[usable], solution.rss[usable], tree, level)

    status = np.full((nodes.number, tree.depth + 1), KEPT, dtype=np.int8)
    status[:, :level] = np.where(nodes.taken[:, :level], KEPT, DROPPED)
    status[:, level:-1] = np.where(nodes.barred[:, level:], DROPPED, OPEN)
    branches = Branches(
        parent=np.arange(nodes.number),
        status=status,
        term=np.where(chosen, term, tree.depth),
        lower=np.tile(root.rss[:, None], len(columns) + 1),
        aliased=nodes.taken @ tree.widths - nodes.rank,
        margin=1 + crossproducts.margin(conditioning[usable], 10.0),
        share=nodes.share,
    )
    forced = np.pad(nodes.forced & ~nodes.taken, ((0, 0), (0, 1)))
    branches = search.decided(branches, np.where(forced, KEPT, status))
    return taken, search.start(root, branches), float(branches.share.sum())


def _solve(
    tree: Tree, nodes: Nodes, columns: np.ndarray, chosen: np.ndarray
) -> tuple[Solution, np.ndarray]:
    vectors = nodes.vectors[:, :1]
    floors = tree.floors(nodes, vectors[:, :, :-1], columns)
    tolerance = np.zeros((nodes.number, len(columns) + 1))
    tolerance[:, :-1] = np.sqrt(floors).reshape(-1, len(columns))
    rows = vectors[:, 0, :, : tree.fitted].mT
    solution = fit(rows, np.zeros_like(tolerance), tolerance, chosen)
    inflation = (solution.inverse**2).sum(axis=-1) * (rows[..., :-1] ** 2).sum(axis=1)
    return solution, (inflation * chosen).sum(axis=1)


def _root(
    factor: np.ndarray, coef: np.ndarray, rss: np.ndarray, tree: Tree, level: int
) -> bound.Node:
    """Recode each wide term so that its block of the inverse is the identity.

    The bound's diagonal then loses nothing to the correlation among a factor's own columns.
    """
    for wide in level + np.flatnonzero(tree.widths[level:] > 1):
        own = slice(*(tree.starts[wide : wide + 2] - tree.starts[level]))
        basis, triangle = np.linalg.qr(factor[:, own].mT)
        factor[:, own] = basis.mT
        coef[:, own] = np.linalg.solve(triangle.mT, coef[:, own, None])[..., 0]
    inverse = factor @ factor.mT
    return bound.Node(inverse, coef, rss, bound.cold_dual(inverse, rss))
