"""Search the tree of subsets.

The host walks the tree in batches by orthogonal steps. Under enumeration, a screen near the leaves
scores all the models below a node, and the walk goes on only where one of them may matter. Under
branch and bound, the walk lasts only until a node's remaining columns are well conditioned.
"""

import functools
import math

import numpy as np

from jreg._engine import workers
from jreg._engine.best import Best
from jreg._engine.branch import BranchAndBound
from jreg._engine.combination_screen import MOST_TERMS, CombinationScreen
from jreg._engine.handover import hand_over
from jreg._engine.incumbents import offer_incumbents
from jreg._engine.lattice_screen import LatticeScreen, shape_for
from jreg._engine.order import choose_order
from jreg._engine.tree import Nodes, Tree
from jreg._engine.workers import Job

# Below this many fits, NumPy is done before a compilation would be.
_WORTH_COMPILING = 2**22
_WORTH_THREADS = 2**20
# About how many models a screen scores in the time that the walk takes for one.
_WALK_COST = 256


def search(best: Best, models: int, bounding: bool, progress: bool | None, deadline: float) -> bool:
    """Offer ``best`` every model that could belong in it, and return whether that was done in time.

    If not, ``best`` is told what might be left.
    """
    space, sample = best.space, best.problem.sample
    if bounding or deadline < math.inf:
        offer_incumbents(best, deadline)
    folds = best.ranking.cross_validated and sample.rows is None
    budget = space.max_size - space.included.sum()
    order = choose_order(best.problem, space, folds, budget > MOST_TERMS or any(space.parents))
    tree = Tree(best, order)
    fits = models * tree.folds
    walk = _Walk(tree, best, fits > _WORTH_COMPILING, bounding)
    parallel = fits > _WORTH_THREADS or (best.top is None and models > 2**12)
    counted = None if bounding or models > 10**20 else models
    left = workers.run(walk.jobs(tree.root, 0), counted, "Searching", progress, parallel, deadline)
    for give_up in {job.give_up for job in left}:
        give_up()
    if walk.branching:
        walk.branching.give_up()
    return not left


class _Walk:
    def __init__(self, tree: Tree, best: Best, jit: bool, bounding: bool) -> None:
        self.tree, self.best = tree, best
        self.branching = BranchAndBound(tree, best) if bounding else None
        self.combinations = CombinationScreen(tree, best, jit)
        self.screens: dict[int, LatticeScreen] = {}
        for compiled in sorted({False, jit}) if best.top is not None else ():
            shape = shape_for(tree.widths, best.ranking.cross_validated, compiled)
            if len(shape.widths) >= (9 if compiled else 2):
                screen = LatticeScreen(tree, best, shape, compiled)
                self.screens[screen.level] = screen
        # Under CV or with wide terms, a model costs enough that it pays to rule out whole nodes by
        # their RSS. Held-out errors are at least the RSS, if each row is held out once.
        self.rss_bounds_error = not (tree.k_fold and best.problem.sample.pairs)
        self.bounded_levels = range(tree.depth if bounding else 0)
        if self.screens and self.rss_bounds_error and not bounding:
            last = min(self.screens)
            if best.ranking.cross_validated or tree.widths[last:].max() > 1:
                self.bounded_levels = range(last, 0, -2)
        # Combinations of wide terms are dear enough that the bound is quicker, where it applies.
        invertible = tree.starts[-1] <= tree.max_rank
        self.most_listed = (
            1 if bounding and invertible and tree.widths.max(initial=1) > 1 else MOST_TERMS
        )
        self.first_optional = int(tree.space.included.sum())
        has_children = [bool(tree.space.children[term]) for term in tree.terms]
        self.first_unconstrained = max(np.flatnonzero(has_children) + 1, default=0)

    def jobs(self, nodes: Nodes, level: int, quota: int = 4) -> list[Job]:
        return [
            Job(
                functools.partial(self._visit, part, level, quota),
                functools.partial(self._give_up, part, level),
            )
            for part in nodes.split(self._capacity(nodes, level))
        ]

    def _give_up(self, nodes: Nodes, level: int) -> None:
        lower = self.tree.least_rss(nodes)[:, None] * self.rss_bounds_error
        more = np.arange(min(self.tree.depth - level, self.tree.space.max_size) + 1)
        self.best.unsettled(lower, nodes.size[:, None] + more, nodes.rank[:, None] + more)

    def _capacity(self, nodes: Nodes, level: int) -> int:
        most = self.screens[level].capacity if level in self.screens else 2**13
        return min(most, self.tree.capacity(nodes))

    def _visit(self, nodes: Nodes, level: int, quota: int) -> tuple[list[Job], float]:
        tree, share = self.tree, nodes.share.sum()
        if level == tree.depth:
            self._offer(nodes)
            return [], share
        waiting: list[Job] = []
        passed_on = 0.0
        urgent: list[Job] = []

        if level in self.bounded_levels:
            nodes = nodes.pick(
                tree.least_rss(nodes) <= self.best.loosest_limit(nodes.size, nodes.rank)
            )
        finishing = self._finishing(nodes, level)
        if finishing.any():
            few, nodes = nodes.pick(finishing), nodes.pick(~finishing)
            self._offer(few)
            budgets = tree.space.max_size - few.size
            for budget in np.unique(budgets[budgets > 0]).tolist():
                alike = tree.bar_hopeless(few.pick(budgets == budget), level)
                give_up = functools.partial(self._give_up, alike, level)
                urgent.append(self.combinations.job(alike, level, budget, give_up))
                passed_on += alike.share.sum()
        if self.branching and nodes.number and level >= self.first_optional:
            nodes = tree.bar_hopeless(nodes, level)
            taken, jobs, held = hand_over(self.branching, nodes, level)
            nodes, urgent, passed_on = nodes.pick(~taken), urgent + jobs, passed_on + held
        if level in self.screens and nodes.number:
            nodes, later = self._screen(tree.bar_hopeless(nodes, level), level, quota)
            waiting += self.jobs(later, level, 4 * quota)
            passed_on += later.share.sum()
        if nodes.number:
            for children in self._children(nodes, level):
                waiting += self.jobs(children, level + 1)
                passed_on += children.share.sum()
        return waiting + urgent, share - passed_on

    def _finishing(self, nodes: Nodes, level: int) -> np.ndarray:
        """Which nodes are so near the size limit that listing combinations is the quickest way."""
        tree = self.tree
        budgets = tree.space.max_size - nodes.size
        left = tree.depth - level
        if level < self.first_optional or left <= 8:
            return budgets == 0
        few = budgets <= (self.most_listed if level >= self.first_unconstrained else 1)
        if few.any():
            listed = tree.subsets_up_to[left, budgets]
            few &= (budgets <= 1) | (listed <= _WALK_COST * tree.models_below(nodes, level))
        return few

    def _screen(self, nodes: Nodes, level: int, quota: int) -> tuple[Nodes, Nodes]:
        """Return the nodes to go on with now, and those to screen again after them.

        The most promising few go first, because what they find rules out most of the others.
        """
        screen = self.screens[level]
        dense = self.tree.models_below(nodes, level) * 4 * _WALK_COST >= 2**screen.terms
        slack = np.full(nodes.number, -np.inf)
        if dense.any():
            slack[dense] = screen.slack(nodes.pick(dense))
        passing = np.flatnonzero(~(slack > 0))
        if len(passing) <= quota or not dense[passing].any():
            return nodes.pick(passing), nodes.pick(passing[:0])
        passing = passing[np.lexsort((self._keys(nodes)[passing], slack[passing]))]
        return nodes.pick(passing[:quota]), nodes.pick(passing[quota:])

    def _children(self, nodes: Nodes, level: int) -> list[Nodes]:
        """One batch if it fits, or else two, the more promising last."""
        children = [each for each in self.tree.children(nodes, level) if each.number]
        if len(children) < 2:
            return children
        if sum(each.number for each in children) <= self._capacity(children[0], level + 1):
            return [Nodes.join(children)]
        if self.tree.space.max_size - children[1].size.min() <= MOST_TERMS:
            return children
        return sorted(children, key=lambda each: -self._keys(each).min())

    def _keys(self, nodes: Nodes) -> np.ndarray:
        return self.best.ranking.key(self.tree.errors(nodes), nodes.rank)

    def _offer(self, nodes: Nodes) -> None:
        def masks_of(models: np.ndarray) -> np.ndarray:
            return self.tree.masks(nodes.taken[models])

        self.best.offer(self.tree.errors(nodes), nodes.size, nodes.rank, masks_of)
