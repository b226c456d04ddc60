"""The reducer that finds the best models, by enumeration or by branch and bound.

Under enumeration, screens near the leaves score all the models below a node, and the walk goes on
only where one of them may enter the leaderboard. Under branch and bound, the walk lasts only until
a node's remaining columns are well conditioned.
"""

import math

import numpy as np

from jreg._engine.runtime.hardware import Run
from jreg._engine.runtime.runner import NUMPY
from jreg._engine.runtime.scheduler import Job
from jreg._engine.search.bound.handover import Handover, can_bound, takes_root
from jreg._engine.search.leaderboard import Leaderboard
from jreg._engine.search.order import choose_order
from jreg._engine.search.resume import Stage
from jreg._engine.search.screens.combination import CombinationScreen
from jreg._engine.search.screens.plan import screens_for
from jreg._engine.search.traversal import FEW_TERMS, Reducer, Shortcut, traverse
from jreg._engine.search.tree import Nodes, Tree
from jreg._engine.search.warm_start import warm_start


def find_best(board: Leaderboard, bounding: bool, run: Run) -> bool:
    """Offer the leaderboard every model that could enter it. Return whether that ended in time."""
    spec, space, models = board.spec, board.spec.space, board.spec.models
    deep = space.budget > FEW_TERMS
    tree = Tree(spec, choose_order(spec, deep or any(space.parents)))
    fits = models * tree.folds
    # If the bound takes the root itself, the walk needs no compiled screen, nor any device.
    at_root = bounding and deep and takes_root(tree)
    compiled = fits > run.tuning.searched_fits_to_compile and not at_root
    reducer = BestModels(tree, board, run, compiled, bounding)
    # A compiled screen does so much in one call that it should have good limits from the first.
    screened = deep and any(screen.hardware for screen in reducer.screens)
    if bounding or screened or run.deadline < math.inf:
        warm_start(board, run)
    parallel = fits > run.tuning.searched_fits_for_threads or (spec.top is None and models > 2**12)
    # The bound settles nearly all of the tree at once, and spends its time on the rest.
    counted = None if bounding or models > 10**20 else models
    stage = Stage(
        "bound" if bounding else "enumerate", "Searching", counted, parallel, not bounding
    )
    return traverse(reducer, stage, run)


class BestModels(Reducer):
    def __init__(
        self, tree: Tree, board: Leaderboard, run: Run, compiled: bool, bounding: bool
    ) -> None:
        spec, hardware = tree.spec, run.hardware
        self.tree, self.board, self.results = tree, board, board
        self.hardware, self.bounding = hardware, bounding
        screens = screens_for(tree, board, hardware if compiled else None) if spec.top else []
        self.screens = [screen for screen in screens if screen.level >= tree.first_plain]
        self.capacities = {screen.level: screen.capacity for screen in self.screens}
        self.devices = len(hardware.single.devices) if compiled else 1

        # Combinations of wide terms cost so much that the bound is quicker, where it applies.
        wide, invertible = tree.widths.max(initial=1) > 1, tree.starts[-1] <= tree.max_rank
        most = 1 if bounding and invertible and wide else FEW_TERMS
        runner = hardware.host if compiled else NUMPY
        self.combinations = CombinationScreen(self, board, runner, run.tuning.tile_columns, most)

        # Under CV or with wide terms, a model costs enough that ruling out nodes by their RSS pays.
        self.pruned_levels = range(tree.depth if bounding else 0)
        if spec.top and spec.rss_bounds_error and not bounding:
            last = min(self.capacities, default=tree.depth - 4)
            if spec.criterion.cross_validated or (self.screens and tree.widths[last:].max() > 1):
                self.pruned_levels = range(last, 0, -2)

    def start(self) -> list[Shortcut]:
        bounded = self.bounding and can_bound(self.tree)
        bound = [Handover(self.tree, self.board, self.hardware)] if bounded else []
        return [self.combinations, *bound, *self.screens]

    def prune(self, nodes: Nodes, level: int) -> Nodes:
        if level not in self.pruned_levels:
            return nodes
        limits = self.board.loosest_limit(nodes.size, nodes.rank)
        return nodes.pick(self.tree.least_rss(nodes) <= limits)

    def leaves(self, nodes: Nodes) -> None:
        def masks_of(models: np.ndarray) -> np.ndarray:
            return self.tree.masks(nodes.taken[models])

        self.board.offer(self.tree.errors(nodes), nodes.size, nodes.rank, masks_of)

    def give_up(self, nodes: Nodes, level: int) -> None:
        lower = self.tree.least_rss(nodes)[:, None] * self.tree.spec.rss_bounds_error
        more = np.arange(min(self.tree.depth - level, self.tree.space.max_size) + 1)
        self.board.note_unseen(lower, nodes.size[:, None] + more, nodes.rank[:, None] + more)

    def take_up(self, nodes: Nodes, level: int, status: np.ndarray) -> list[Job] | None:
        return self.combinations.take_up(nodes, level, status)
