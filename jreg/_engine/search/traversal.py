"""Search the tree of subsets.

The host walks the tree in batches by orthogonal steps. Under enumeration, a screen near the leaves
scores all the models below a node, and the walk goes on only where one of them may matter. Under
branch and bound, the walk lasts only until a node's remaining columns are well conditioned.
"""

import functools
import math

import numpy as np

from jreg._engine.runtime.hardware import Hardware
from jreg._engine.runtime.runner import NUMPY
from jreg._engine.runtime.scheduler import Job, Rest
from jreg._engine.search import regions
from jreg._engine.search.bound.branch import BranchAndBound
from jreg._engine.search.bound.handover import hand_over, takes_root
from jreg._engine.search.leaderboard import Best
from jreg._engine.search.order import choose_order
from jreg._engine.search.resume import Run, Work, in_rounds
from jreg._engine.search.screens.combination import MOST_TERMS, CombinationScreen
from jreg._engine.search.screens.plan import screens_for
from jreg._engine.search.tree import Nodes, Tree
from jreg._engine.search.warm_start import offer_incumbents

# Below this many fits, NumPy is done before a compilation would be.
_WORTH_COMPILING = 2**22
_WORTH_THREADS = 2**20
# About how many models a screen scores in the time that the walk takes for one.
_WALK_COST = 256


def search(best: Best, models: int, bounding: bool, run: Run) -> bool:
    """Offer ``best`` every model that could belong in it, and return whether that was done in time.

    If not, ``best`` is told what might be left.
    """
    space, sample = best.space, best.problem.sample
    folds = best.ranking.cross_validated and sample.rows is None
    budget = space.max_size - space.included.sum()
    order = choose_order(best.problem, space, folds, budget > MOST_TERMS or any(space.parents))
    tree = Tree(best, order)
    fits = models * tree.folds
    # If the bound takes the root itself, the walk needs no compiled screen, nor any device.
    at_root = bounding and budget > MOST_TERMS and takes_root(tree)
    jit = fits > _WORTH_COMPILING and not at_root
    walk = _Walk(tree, best, run.hardware, jit, bounding)
    # A compiled screen does so much in a call that it should have good limits from the first.
    screened = budget > MOST_TERMS and any(screen.hardware for screen in walk.screens.values())
    if bounding or screened or run.deadline < math.inf:
        offer_incumbents(best, run.deadline)
    parallel = fits > _WORTH_THREADS or (best.top is None and models > 2**12)
    counted = None if bounding or models > 10**20 else models
    work = Work("bound" if bounding else "enumerate", regions.whole(tree), walk.start)
    return in_rounds(work, best, run, counted, "Searching", parallel)


class _Walk:
    def __init__(
        self, tree: Tree, best: Best, hardware: Hardware, jit: bool, bounding: bool
    ) -> None:
        self.tree, self.best, self.hardware, self.bounding = tree, best, hardware, bounding
        self.branching: BranchAndBound | None = None
        self.combinations = CombinationScreen(tree, best, hardware.host if jit else NUMPY)
        screens = screens_for(tree, best, hardware if jit else None) if best.top else {}
        self.screens = {level: own for level, own in screens.items() if level >= tree.first_plain}
        tree.devices = len(hardware.single.devices) if jit else 1
        # Under CV or with wide terms, a model costs enough that it pays to rule out whole nodes by
        # their RSS. Held-out errors are at least the RSS, if each row is held out once.
        self.rss_bounds_error = not (tree.k_fold and best.problem.sample.pairs)
        self.bounded_levels = range(tree.depth if bounding else 0)
        if best.top and self.rss_bounds_error and not bounding:
            last = min(self.screens, default=tree.depth - 4)
            if best.ranking.cross_validated or (self.screens and tree.widths[last:].max() > 1):
                self.bounded_levels = range(last, 0, -2)
        # Combinations of wide terms are dear enough that the bound is quicker, where it applies.
        invertible = tree.starts[-1] <= tree.max_rank
        self.most_listed = (
            1 if bounding and invertible and tree.widths.max(initial=1) > 1 else MOST_TERMS
        )
        self.first_optional = max(int(tree.space.included.sum()), tree.first_plain)
        has_children = [bool(tree.space.children[term]) for term in tree.terms]
        self.first_unconstrained = max(np.flatnonzero(has_children) + 1, default=0)

    def start(self, left: np.ndarray, share: float) -> list[Job]:
        """The jobs for these parts."""
        if self.bounding:
            self.branching = BranchAndBound(self.tree, self.best, self.hardware)
        return [
            Job(
                functools.partial(self._take_up, status, level, share * len(status) / len(left)),
                Rest(
                    functools.partial(self.tree.masks, status),
                    functools.partial(self._give_up_parts, status, level),
                ),
            )
            for status, level in regions.groups(self.tree, left)
        ]

    def _take_up(self, status: np.ndarray, level: int, share: float) -> tuple[list[Job], float]:
        nodes = regions.reach(self.tree, status, level, share)
        marked = np.flatnonzero(status[0] == regions.SOME)
        budgets = self.tree.space.max_size - nodes.size
        if (
            len(marked)
            and nodes.number
            and level >= self.tree.first_plain
            and 0 < budgets[0] <= MOST_TERMS
        ):
            jobs = self._listing(nodes, level, int(budgets[0]), marked[-1] + 1)
        else:
            jobs = self.jobs(nodes, level)
        return jobs, share - nodes.share.sum()

    def jobs(self, nodes: Nodes, level: int, quota: int = 4) -> list[Job]:
        return [
            Job(
                functools.partial(self._visit, part, level, quota),
                Rest(
                    functools.partial(self._parts, part, level),
                    functools.partial(self._give_up, part, level),
                ),
            )
            for part in nodes.split(min(self._most(level), self.tree.capacity(nodes)))
        ]

    def _listing(
        self, nodes: Nodes, level: int, budget: int, before: int | None = None
    ) -> list[Job]:
        nodes = self.tree.bar_hopeless(nodes, level)
        give_up = functools.cache(functools.partial(self._give_up, nodes, level))
        return self.combinations.jobs(nodes, level, budget, give_up, before)

    def _parts(self, nodes: Nodes, level: int) -> np.ndarray:
        return self.tree.masks(regions.statuses(nodes, level))

    def _give_up_parts(self, status: np.ndarray, level: int) -> None:
        self._give_up(regions.reach(self.tree, status, level, 0.0), level)

    def _give_up(self, nodes: Nodes, level: int) -> None:
        lower = self.tree.least_rss(nodes)[:, None] * self.rss_bounds_error
        more = np.arange(min(self.tree.depth - level, self.tree.space.max_size) + 1)
        self.best.unsettled(lower, nodes.size[:, None] + more, nodes.rank[:, None] + more)

    def _most(self, level: int) -> int:
        return self.screens[level].capacity if level in self.screens else 2**13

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
                alike = few.pick(budgets == budget)
                urgent += self._listing(alike, level, budget)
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
        if dense.all():
            by_branch = screen.slack(nodes)
        else:
            by_branch = np.full((nodes.number, 2**screen.branching), -np.inf)
            if dense.any():
                by_branch[dense] = screen.slack(nodes.pick(dense))
        slack, nodes = by_branch.min(axis=1), nodes._replace(branches=~(by_branch > 0))
        passing = np.flatnonzero(~(slack > 0))
        if len(passing) <= quota or not dense[passing].any():
            return nodes.pick(passing), nodes.pick(passing[:0])
        passing = passing[np.lexsort((self._keys(nodes)[passing], slack[passing]))]
        return nodes.pick(passing[:quota]), nodes.pick(passing[quota:])

    def _children(self, nodes: Nodes, level: int) -> list[Nodes]:
        """One batch if it fits, or else two, the more promising last."""
        children = self.tree.child_batches(nodes, level, self._most(level + 1))
        if len(children) < 2 or self.tree.space.max_size - children[1].size.min() <= MOST_TERMS:
            return children
        return sorted(children, key=lambda each: -self._keys(each).min())

    def _keys(self, nodes: Nodes) -> np.ndarray:
        return self.best.ranking.key(self.tree.errors(nodes), nodes.rank)

    def _offer(self, nodes: Nodes) -> None:
        def masks_of(models: np.ndarray) -> np.ndarray:
            return self.tree.masks(nodes.taken[models])

        self.best.offer(self.tree.errors(nodes), nodes.size, nodes.rank, masks_of)
