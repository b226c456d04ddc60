"""Pass nodes of the tree to branch and bound, once their remaining columns can be inverted."""

import numpy as np

from jreg._engine.runtime.hardware import Hardware
from jreg._engine.search.bound import folds
from jreg._engine.search.bound.branch import BranchAndBound
from jreg._engine.search.bound.frontier import MOST_COLUMNS
from jreg._engine.search.leaderboard import Leaderboard
from jreg._engine.search.traversal import Outcome
from jreg._engine.search.tree import Nodes, Tree
from jreg.kernels._core import bound, crossproducts
from jreg.kernels._core.branching import DROPPED, KEPT, OPEN, Branches
from jreg.kernels._core.collinearity import column_vifs
from jreg.kernels._core.listed import fit_models
from jreg.kernels._core.solve import Solution, fit

# The bound updates an inverse, so its margin grows with the trace of the inverse correlations. At
# this trace the margin is 1e-5 of an RSS, and past it the walk goes on instead.
_WORST_CONDITIONING = 1e8


def can_bound(tree: Tree) -> bool:
    """Under CV, each row must be held out once, and every model must share the same columns."""
    spec = tree.spec
    return spec.rss_bounds_error and not (spec.criterion.cross_validated and tree.mixed.any())


def takes_root(tree: Tree) -> bool:
    fits = tree.starts[-1] <= min(tree.max_rank, MOST_COLUMNS)
    return bool(fits and can_bound(tree) and tree.inflation.sum() < _WORST_CONDITIONING)


class Handover:
    """The shortcut by which a traversal reaches branch and bound."""

    def __init__(self, tree: Tree, board: Leaderboard, hardware: Hardware) -> None:
        self.tree, folded = tree, None
        if tree.spec.criterion.cross_validated:
            folded = folds.folded(tree)
            self._aliasing = folds.aliasing_margin(tree, folded, _WORST_CONDITIONING)
        self.search = BranchAndBound(tree, board, hardware, folded)

    def __call__(self, nodes: Nodes, level: int, deferrals: int) -> Outcome:
        tree = self.tree
        if level < tree.first_optional:
            return Outcome(nodes)
        nodes = tree.bar_hopeless(nodes, level)
        columns = np.arange(tree.starts[level], tree.starts[-1])
        term = np.repeat(np.arange(level, tree.depth), tree.widths[level:])
        chosen = ~nodes.barred[:, term]
        taken = nodes.rank + chosen.sum(axis=1) <= tree.max_rank
        if len(columns) > MOST_COLUMNS or not taken.any():
            return Outcome(nodes)

        solution, conditioning = _solve(tree, nodes.pick(taken), columns, chosen[taken])
        # Errors build up over a node's many updates, so this is ten times a screen's margin.
        margin = 1 + crossproducts.margin(conditioning, 10.0)
        if self.search.folded:
            conditioning = _with_taken_columns(tree, nodes.pick(taken), level)
            margin += self._aliasing * np.sqrt(np.minimum(conditioning, _WORST_CONDITIONING))
        usable = (solution.kept == chosen[taken]).all(axis=1) & (conditioning < _WORST_CONDITIONING)
        taken[taken] = usable
        if not usable.any():
            return Outcome(nodes)
        left, nodes = nodes.pick(~taken), nodes.pick(taken)
        root = _root(Solution(*(field[usable] for field in solution)), tree, level)
        root = folds.uncharged(root) if self.search.folded else root

        status = np.full((nodes.number, tree.depth + 1), KEPT, dtype=np.int8)
        status[:, :level] = np.where(nodes.taken[:, :level], KEPT, DROPPED)
        status[:, level:-1] = np.where(nodes.barred[:, level:], DROPPED, OPEN)
        branches = Branches(
            parent=np.arange(nodes.number),
            status=status,
            term=np.where(chosen[taken], term, tree.depth),
            lower=np.tile(root.rss[:, None], len(columns) + 1),
            aliased=nodes.taken @ tree.widths - nodes.rank,
            margin=margin[usable],
            share=nodes.share,
        )
        forced = np.pad(nodes.forced & ~nodes.taken, ((0, 0), (0, 1)))
        branches = self.search.decided(branches, np.where(forced, KEPT, status))
        return Outcome(left, self.search.start(root, branches), float(branches.share.sum()))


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


def _with_taken_columns(tree: Tree, nodes: Nodes, level: int) -> np.ndarray:
    """Return the conditioning of all of each node's columns, which the bound under CV refits."""
    inside = nodes.taken | ~nodes.barred & (np.arange(tree.depth) >= level)
    chosen = tree.masks(inside)[:, tree.spec.problem.term_of]
    solution = fit_models(chosen, tree.spec.sample.standardized)
    conditioning = (column_vifs(solution) * chosen).sum(axis=1)
    return np.where((solution.kept == chosen).all(axis=1), conditioning, np.inf)


def _root(solution: Solution, tree: Tree, level: int) -> bound.Node:
    """Recode each wide term so that its block of the inverse is the identity.

    The bound's diagonal then loses nothing to the correlation among a factor's own columns.
    """
    factor, coef, rss = solution.inverse, solution.coef, solution.rss
    for wide in level + np.flatnonzero(tree.widths[level:] > 1):
        own = slice(*(tree.starts[wide : wide + 2] - tree.starts[level]))
        basis, triangle = np.linalg.qr(factor[:, own].mT)
        factor[:, own] = basis.mT
        coef[:, own] = np.linalg.solve(triangle.mT, coef[:, own, None])[..., 0]
    inverse = factor @ factor.mT
    return bound.Node(inverse, coef, rss, bound.cold_dual(inverse, rss))
