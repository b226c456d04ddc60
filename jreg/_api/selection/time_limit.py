"""Make a search's time limit cover the whole call, from reading the data to the final table."""

import bisect
import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jreg._api.selection.constraints import Constraints
from jreg._api.selection.search import Search
from jreg._design import interruption
from jreg._design.design import Design
from jreg._engine.runtime.scheduler import seconds_left
from jreg._engine.search import pace
from jreg._engine.search.leaderboard import Best
from jreg._engine.search.resume import Run
from jreg._engine.search.shortlist import shortlist, unit_columns
from jreg.errors import TooLargeError
from jreg.kernels import criteria

# A call may run this many seconds over its limit, where that is needed to give any answer.
_GRACE = 0.6
# Shares of the time left: the most that setting up the whole search may take, and, for a shortlist,
# what goes to copying the rows, to the forward path, and to setting up its search.
_WHOLE_SETUP, _COPYING, _PATH, _SHORT_SETUP = 0.5, 0.35, 0.3, 0.25
_MOST_COPIED_ENTRIES = 2**26


@contextlib.contextmanager
def reading_in_time(run: Run) -> Iterator[None]:
    def check() -> None:
        if seconds_left(run.deadline) < -_GRACE:
            raise TooLargeError(
                "time_limit passed before the data had been read. Raise it, or use fewer rows or "
                "columns."
            )

    # A host that stopped alone would leave the others waiting for it.
    alone = run.hardware.hosts.count == 1
    with interruption.checking(check if run.deadline < math.inf and alone else None):
        yield


def affordable_terms(
    search: Search, criterion: str | float, folds: int, listed: bool, deadline: float
) -> list[int] | None:
    """The terms to search if there is no time to set up a search of all, and otherwise None."""
    design, space = search.design, search.space
    if not design.has_rows:
        return None
    rows, width = len(design.response), int(design.widths.sum())
    # Leaving one row out needs no triangle for each fold.
    table_folds = folds * (folds < design.nobs)

    def setup(columns: int, folds: int = table_folds * (criterion == "cv")) -> float:
        return pace.setup_seconds(rows, columns + 1, folds)

    def allowed(share: float) -> float:
        return share * max(seconds_left(deadline) + _GRACE, 0)

    if setup(width) <= allowed(_WHOLE_SETUP):
        return None
    has_time = setup(1) < allowed(_WHOLE_SETUP) and pace.path_seconds(width) < allowed(1)
    # Cp needs the variance of the model with every term.
    if has_time and not listed and criterion != "cp":
        share = min(allowed(_COPYING) / pace.build_seconds(rows * width), 1)
        most_rows = max(100, min(int(share * rows), _MOST_COPIED_ENTRIES // width))
        widths = range(1, width + 1)
        columns = unit_columns(
            design.block, design.weights, rows, design.formula.intercept, most_rows
        )
        # The table cross-validates its models, which limits how wide they can be.
        widest = bisect.bisect(widths, allowed(_SHORT_SETUP), key=lambda w: setup(w, table_folds))
        penalty = _column_penalty(criterion, columns.shape[1])
        path_deadline = deadline + _GRACE - allowed(1 - _PATH)
        found = shortlist(columns, design.widths, space, penalty, widest, path_deadline)
        most_columns = bisect.bisect(widths, allowed(_SHORT_SETUP), key=setup)
        if space.max_size > widest:
            most_columns = min(most_columns, widest)
        totals = np.cumsum(design.widths[found.terms]).tolist()
        count = max(bisect.bisect(totals, most_columns), found.on_path)
        if max(space.min_size, 1) <= count < len(space) and setup(totals[count - 1]) < allowed(1):
            return found.terms[:count]
    if setup(width) <= allowed(1):
        return None
    raise TooLargeError(
        f"time_limit is too short: preparing this search of {rows:,} rows and {width:,} columns "
        f"takes about {setup(width):.1f} seconds. Raise time_limit by "
        f"{math.ceil(3 * setup(width))} or more, or use fewer terms."
    )


def narrowed(search: Search, fewer: Constraints) -> Search:
    """The search of fewer terms, on the same rows."""
    whole = search.design
    design = Design.of(fewer.formula, whole.variables, whole.source, fewer.assured())
    space = replace(fewer.space, max_size=min(fewer.space.max_size, search.space.max_size))
    return Search(design.with_raw_powers() if search.max_vif else design, space, search.max_vif)


def _column_penalty(criterion: str | float, rows: int) -> float:
    """What one more column costs, on the scale of the log RSS. AIC stands in for the others."""
    if criterion in ("rss", "adj_r2"):
        return 0.0
    like = "aic" if criterion in ("cv", "aicc") else criterion
    return float(np.diff(criteria.penalty(like, np.array([1, 2]), rows))[0]) / rows


def leaving_time_for_table(run: Run, best: Best, counts: list[int]) -> Run:
    """End the search early enough to describe its models, but give it half the time at least."""
    if run.deadline == math.inf:
        return run
    rows = np.array([min(count, best.top or count) for count in counts])
    seconds = pace.row_seconds(best.problem.sample, np.arange(len(counts)))
    if best.per_size or best.top is None:
        needed = rows @ seconds
    else:
        # How large the best models will be is not known yet.
        needed = min(sum(counts), best.top) * seconds[min(len(counts) - 1, 20)]
    needed += pace.closing_seconds(best.problem.sample)
    reserved = min(needed - _GRACE / 2, seconds_left(run.deadline) / 2)
    return replace(run, deadline=run.deadline - max(reserved, 0))


def keep_what_fits(best: Best, run: Run) -> None:
    """Drop the worst models if there is no time to describe them all. They count as unseen."""
    if run.deadline == math.inf:
        return
    kept = best.kept
    place = np.arange(len(kept.size))
    if best.per_size:
        # The best of every size comes before the second of any.
        place -= np.searchsorted(kept.size, kept.size)
    order = np.lexsort((best.ranking.key(kept.error, kept.rank), place))
    sample = best.problem.sample
    terms_used = np.bitwise_count(np.bitwise_or.accumulate(kept.packed[order])).sum(axis=1)
    seconds = np.cumsum(pace.row_seconds(sample, kept.rank[order]))
    seconds += pace.fold_seconds(sample, terms_used * sample.width / max(len(best.space), 1))
    fitting = np.searchsorted(seconds, max(seconds_left(run.deadline) + _GRACE / 2, _GRACE / 4))
    count = run.hardware.hosts.gather(max(int(fitting), 1))[0]
    if count < len(order):
        dropped = kept.pick(order[count:])
        best.absorb([kept.pick(order[:count])])
        best.unsettled(dropped.error, dropped.size, dropped.rank)
