"""Choose between enumeration and branch and bound."""

import math
import time
from dataclasses import replace

from jreg._engine.search import traversal
from jreg._engine.search.candidates import score_listed
from jreg._engine.search.leaderboard import Best
from jreg._engine.search.resume import Run
from jreg._engine.search.screens.combination import MOST_TERMS
from jreg._engine.search.space import Space
from jreg._engine.search.warm_start import offer_incumbents
from jreg._threads import core_count

# Enumeration's pace on one core, and its compilation, which branch and bound rarely needs
# on problems small enough for both.
_MODELS_A_SECOND, _SPARSE_COST, _COMPILATION_SECONDS = 2e9, 16, 0.7
_QUICKLY_ENUMERATED = 2**18
_MOST_WALKED_TERMS, _MOST_LISTED_BITS = 100, 2**31
_LISTED_BITS_A_SECOND = 2e8


def cost_per_model(space: Space) -> int:
    """A size limit that leaves the lattice sparse makes each model dearer."""
    return _SPARSE_COST if 3 * space.max_size < len(space) else 1


def most_listed(space: Space) -> int | None:
    """How many models can be listed, if that is the only quick way to enumerate them.

    Under a hierarchy of many terms, the walk would carry hundreds of columns to reach each model.
    """
    tangled = len(space) > _MOST_WALKED_TERMS and any(space.parents)
    return _MOST_LISTED_BITS // len(space) if tangled else None


def search(best: Best, models: int, method: str, run: Run) -> str:
    """Run the search, and return the method that ended it."""
    enumerating = run.resumed and run.resumed.stage != "bound"
    if method == "auto" and (enumerating or not _bound_may_win(best, models)):
        method = "enumerate"
    if method == "bound":
        traversal.search(best, models, True, run)
        return method
    if method != "auto":
        _enumerate(best, models, run)
        return method
    # The bound's time cannot be foreseen, so it gets as long as enumeration would take.
    seconds = _enumeration_seconds(best, models) / run.hardware.hosts.count
    allowed = (
        time.monotonic()
        + _COMPILATION_SECONDS
        + seconds
        - (run.resumed.seconds if run.resumed else 0)
    )
    if traversal.search(best, models, True, replace(run, deadline=min(run.deadline, allowed))):
        return "bound"
    if any(run.hardware.hosts.gather(time.monotonic() > run.deadline)):
        return "bound"
    best.forget_unsettled()
    _enumerate(best, models, run)
    return "enumerate"


def _enumeration_seconds(best: Best, models: int) -> float:
    """On this host's CPU: asking after an accelerator would start it, which takes seconds."""
    # The lattice screen gets the narrowest terms, but listed combinations draw on them all.
    widths, sparse = best.problem.widths, cost_per_model(best.space)
    width = float(widths.min() if sparse == 1 else 3 * widths.mean() - 2)
    return min(models, 10**30) * sparse * width**2 / (_MODELS_A_SECOND * core_count())


def _enumerate(best: Best, models: int, run: Run) -> None:
    space = best.space
    most = most_listed(space) or 0
    if most and run.deadline < math.inf and not run.checkpoint:
        # Making the list cannot be interrupted.
        bits = _LISTED_BITS_A_SECOND * max(run.deadline - time.monotonic(), 0.5) / 2
        most = min(most, run.hardware.hosts.gather(int(bits) // len(space))[0])
    if models <= most:
        counts, exact = replace(space, min_size=0).count(2**20)
        if exact and sum(counts) <= most:
            if run.deadline < math.inf:
                offer_incumbents(best, run.deadline)
            packed = space.packed_subsets(sum(counts))
            score_listed(best, packed, lambda masks: space.included, run)
            return
    traversal.search(best, models, False, run)


def _bound_may_win(best: Best, models: int) -> bool:
    space = best.space
    if best.ranking.cross_validated or best.top is None:
        return False
    if (
        space.max_size - space.included.sum() <= MOST_TERMS
        and best.problem.widths.max(initial=1) == 1
    ):
        return False
    # Each model kept costs the bound dozens of nodes. While they are few it compiles nothing,
    # which beats enumeration's compilation; after that a node costs 100,000 models.
    kept = best.top * (space.max_size + 1 if best.per_size else 1)
    invertible = best.problem.sample.width <= best.ranking.max_rank
    even = kept * (2**13 if kept < 64 or cost_per_model(space) > 1 else 2**21)
    return invertible and models > max(_QUICKLY_ENUMERATED, even)
