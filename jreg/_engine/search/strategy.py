"""Choose between enumeration, a list of the models, and branch and bound."""

import functools
import math
import time
from dataclasses import replace

import numpy as np

from jreg._engine.runtime.hardware import Run
from jreg._engine.runtime.tuning import Tuning
from jreg._engine.search.candidates import score_listed
from jreg._engine.search.dependent import search as dependent
from jreg._engine.search.dependent.groups import Groups
from jreg._engine.search.leaderboard import Leaderboard
from jreg._engine.search.reducers.best_models import find_best
from jreg._engine.search.space import Space
from jreg._engine.search.sparse import pairs, ridge
from jreg._engine.search.sparse.pairs import PairSearch
from jreg._engine.search.sparse.pool import Pool, are_plain
from jreg._engine.search.spec import Spec
from jreg._engine.search.traversal import FEW_TERMS
from jreg._engine.search.warm_start import warm_start
from jreg._threads import core_count

_SPARSE_COST = 16
# Enumeration takes so many times as long for one fold of a model as for its RSS.
_FOLD_COST = 6
# Under CV, each model that the bound keeps costs it as much as enumerating this many.
_CV_MODELS_A_KEPT_ONE = 2**21
_MOST_WALKED_TERMS = 100
# With fewer candidates for each term, a prefix leaves too few pairs to repay its own cost.
_MOST_FEW_TERMS, _CANDIDATES_A_TERM = 30, 8
# No bound would finish sooner than an enumeration of the first of these times. Without a ridge,
# many columns need the tree, which takes up to the second to set up.
_QUICK_SECONDS, _TREE_SECONDS = 0.05, 5.0
# A search may go on with the bound if it is new, or if its checkpoint is from one of these stages.
_BOUNDING = (None, "bound", ridge.STAGE, dependent.STAGE)
_LISTED_BITS_A_SECOND = 2e8


def cost_per_model(space: Space) -> int:
    """A size limit that leaves out most of the subsets makes each of the others cost more."""
    return _SPARSE_COST if 3 * space.max_size < len(space) else 1


def most_listed(space: Space, tuning: Tuning) -> int | None:
    """Return how many models can be listed, if listing is the only quick way to enumerate them.

    Under a hierarchy of many terms, the walk would carry hundreds of columns to reach each model.
    """
    tangled = len(space) > _MOST_WALKED_TERMS and any(space.parents)
    return tuning.most_listed_bits // len(space) if tangled else None


def is_few_terms(space: Space, widths: np.ndarray, max_vif: float | None) -> bool:
    """Say whether the search is for a few plain columns among many, which `sparse` can do.

    Its tests know nothing of constraints, so with more terms those are left to the walk.
    """
    most = FEW_TERMS if max_vif or space.exclusive else _MOST_FEW_TERMS
    few = 0 < space.budget <= min(most, (~space.included).sum() // _CANDIDATES_A_TERM)
    return bool(few and are_plain(space, widths))


def search(board: Leaderboard, method: str, run: Run) -> str:
    """Run the search, and return the method that ended it."""
    stage = run.resumed.stage if run.resumed else None
    methods = (_OnPool if suits_pool(board.spec, run) else _OnTree)(board, run)
    if method == "bound":
        methods.bound(run)
        return "bound"
    if method == "auto" and stage in _BOUNDING and methods.bound_may_win():
        # The bound's time cannot be foreseen, so it gets as long as enumeration would take.
        seconds = methods.enumeration_seconds() - (run.resumed.seconds if run.resumed else 0)
        trial = replace(run, deadline=min(run.deadline, time.monotonic() + seconds))
        if methods.bound(trial) or any(run.hosts.gather(time.monotonic() > run.deadline)):
            return "bound"
        board.forget_unseen()
    methods.enumerate()
    return "enumerate"


def suits_pool(spec: Spec, run: Run) -> bool:
    stage, tuning = run.resumed and run.resumed.stage, run.tuning
    if stage not in (*_BOUNDING, pairs.STAGE) or spec.problem.mixed.any():
        return False
    large = spec.top is not None and spec.models >= tuning.models_for_pool
    few = large and is_few_terms(spec.space, spec.problem.widths, spec.max_vif)
    return few and spec.rss_bounds_error


def _dependent_groups(spec: Spec, run: Run) -> Groups | None:
    """Return the groups of dependent terms, if the walk would have many baselines to try."""
    space, kept = spec.space, spec.sample.kept
    constrained = spec.max_vif or space.exclusive or any(space.parents) or spec.problem.mixed.any()
    was_walking = run.resumed and run.resumed.stage == "bound"
    if constrained or was_walking or spec.criterion.cross_validated:
        return None
    groups = None if kept.all() or kept.sum() > spec.ranking.max_rank else Groups.of(spec)
    many = bool(groups and groups.baselines >= run.tuning.baselines_for_groups)
    return groups if all(run.hosts.gather(many)) else None


class _OnTree:
    """Enumeration and the bound, for any search."""

    def __init__(self, board: Leaderboard, run: Run) -> None:
        self.board, self.run = board, run

    def bound(self, run: Run) -> bool:
        if groups := _dependent_groups(self.board.spec, run):
            warm_start(self.board, run)
            return dependent.search_by_groups(self.board, groups, run)
        return find_best(self.board, True, run)

    def bound_may_win(self) -> bool:
        return _bound_may_win(self.board.spec, self.run.tuning)

    def enumerate(self) -> None:
        _enumerate(self.board, self.run)

    def enumeration_seconds(self) -> float:
        return _enumeration_seconds(self.board.spec, self.run)


class _OnPool(_OnTree):
    """The same for a few terms among many, where those of `sparse` take over if they can."""

    def __init__(self, board: Leaderboard, run: Run) -> None:
        super().__init__(board, run)
        self.pool = pool = Pool(board)
        pool.offer_first_models(run)
        self.ridge = functools.cache(self._least_eigenvalue)
        numbered = PairSearch.can_number(len(pool), pool.budget)
        self.pairs = PairSearch(pool, run) if numbered else None

    def _least_eigenvalue(self) -> float:
        tall = 0 < len(self.pool) <= self.board.ranking.max_rank - self.pool.rank
        return min(self.run.hosts.gather(ridge.least_eigenvalue(self.pool.gram) if tall else 0.0))

    def bound(self, run: Run) -> bool:
        many = len(self.pool) > run.tuning.most_terms_for_inverse
        if many and not (run.resumed and run.resumed.stage == "bound") and self.ridge():
            return ridge.search_by_ridge(self.pool, self.ridge(), run)
        return super().bound(run)

    def bound_may_win(self) -> bool:
        seconds = self.enumeration_seconds() if super().bound_may_win() else 0.0
        seconds = self.run.hosts.gather(seconds)[0]
        few = len(self.pool) <= self.run.tuning.most_terms_for_inverse
        return seconds > _QUICK_SECONDS and (few or seconds > _TREE_SECONDS or self.ridge() > 0)

    def enumerate(self) -> None:
        if self.pairs:
            self.pairs.search()
        else:
            super().enumerate()

    def enumeration_seconds(self) -> float:
        if not self.pairs:
            return super().enumeration_seconds()
        return self.pairs.tests() / (self.run.tuning.models_a_second * core_count())


def _enumeration_seconds(spec: Spec, run: Run) -> float:
    """Estimate the time on CPUs, since asking after an accelerator would start it."""
    if spec.per_size and spec.max_vif and spec.sample.kept.all():
        # A size with no model within the cap has no limit, so no screen could rule anything out.
        return math.inf
    # The lattice screen gets the narrowest terms, but listed combinations draw on them all.
    widths, sparse = spec.problem.widths, cost_per_model(spec.space)
    width = float(widths.min() if sparse == 1 else 3 * widths.mean() - 2)
    if spec.criterion.cross_validated:
        sparse *= _FOLD_COST * (spec.sample.fold_count or spec.sample.n)
    pace = run.tuning.models_a_second * core_count() * run.hosts.count
    return run.tuning.compilation_seconds + min(spec.models, 10**30) * sparse * width**2 / pace


def _enumerate(board: Leaderboard, run: Run) -> None:
    space = board.spec.space
    most = most_listed(space, run.tuning) or 0
    if most and run.deadline < math.inf and not run.checkpoint:
        # Making the list cannot be interrupted, so it may take only half of the time.
        bits = _LISTED_BITS_A_SECOND * max(run.deadline - time.monotonic(), 0.5) / 2
        most = min(most, run.hosts.gather(int(bits) // len(space))[0])
    if board.spec.models <= most:
        counts, exact = replace(space, min_size=0).count(2**20)
        if exact and sum(counts) <= most:
            if run.deadline < math.inf:
                warm_start(board, run)
            score_listed(board, space.packed_subsets(sum(counts)), lambda _: space.included, run)
            return
    find_best(board, False, run)


def _bound_may_win(spec: Spec, tuning: Tuning) -> bool:
    space, narrow = spec.space, spec.problem.widths.max(initial=1) == 1
    if not spec.rss_bounds_error or spec.top is None or (narrow and space.budget <= FEW_TERMS):
        return False
    # Each model kept costs the bound dozens of nodes. While they are few it compiles nothing,
    # which beats enumeration's compilation. After that, a node costs as much as 100,000 models.
    kept = spec.top * (space.max_size + 1 if spec.per_size else 1)
    even = kept * (2**13 if kept < 64 or cost_per_model(space) > 1 else 2**21)
    if spec.criterion.cross_validated:
        even = max(even, kept * _CV_MODELS_A_KEPT_ONE)
    invertible = spec.sample.width <= spec.ranking.max_rank
    return invertible and spec.models > max(tuning.quickly_enumerated, even)
