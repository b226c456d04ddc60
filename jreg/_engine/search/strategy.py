"""Choose between enumeration, a list of the models, and branch and bound."""

import math
import time
from dataclasses import replace

from jreg._engine.runtime.hardware import Run
from jreg._engine.runtime.tuning import Tuning
from jreg._engine.search.candidates import score_listed
from jreg._engine.search.leaderboard import Leaderboard
from jreg._engine.search.reducers.best_models import find_best
from jreg._engine.search.space import Space
from jreg._engine.search.spec import Spec
from jreg._engine.search.traversal import FEW_TERMS
from jreg._engine.search.warm_start import warm_start
from jreg._threads import core_count

_SPARSE_COST = 16
_MOST_WALKED_TERMS = 100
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


def search(board: Leaderboard, method: str, run: Run) -> str:
    """Run the search, and return the method that ended it."""
    if method == "bound":
        find_best(board, True, run)
        return "bound"
    was_enumerating = run.resumed and run.resumed.stage != "bound"
    if method == "auto" and not was_enumerating and _bound_may_win(board.spec, run.tuning):
        # The bound's time cannot be foreseen, so it gets as long as enumeration would take.
        seconds = _enumeration_seconds(board.spec, run) - (
            run.resumed.seconds if run.resumed else 0
        )
        trial = replace(run, deadline=min(run.deadline, time.monotonic() + seconds))
        if find_best(board, True, trial) or any(run.hosts.gather(time.monotonic() > run.deadline)):
            return "bound"
        board.forget_unseen()
    _enumerate(board, run)
    return "enumerate"


def _enumeration_seconds(spec: Spec, run: Run) -> float:
    """Estimate the time on CPUs, since asking after an accelerator would start it."""
    # The lattice screen gets the narrowest terms, but listed combinations draw on them all.
    widths, sparse = spec.problem.widths, cost_per_model(spec.space)
    width = float(widths.min() if sparse == 1 else 3 * widths.mean() - 2)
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
    if spec.criterion.cross_validated or spec.top is None or (narrow and space.budget <= FEW_TERMS):
        return False
    # Each model kept costs the bound dozens of nodes. While they are few it compiles nothing,
    # which beats enumeration's compilation. After that, a node costs as much as 100,000 models.
    kept = spec.top * (space.max_size + 1 if spec.per_size else 1)
    even = kept * (2**13 if kept < 64 or cost_per_model(space) > 1 else 2**21)
    invertible = spec.sample.width <= spec.ranking.max_rank
    return invertible and spec.models > max(tuning.quickly_enumerated, even)
