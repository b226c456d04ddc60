"""Make a search's time limit cover the whole call, from reading the data to the final table."""

import bisect
import math
from dataclasses import replace

import numpy as np

from jreg._api.selection.search import Search
from jreg._engine.runtime.hardware import Run
from jreg._engine.runtime.scheduler import seconds_left
from jreg._engine.search import pace
from jreg._engine.search.leaderboard import Leaderboard
from jreg._engine.search.shortlist import shortlist, unit_columns
from jreg._engine.search.spec import Spec
from jreg._engine.search.strategy import is_few_terms, suits_pool
from jreg.errors import TooLargeError

# These are shares of the time that is left. Setting up the whole search may take the first. For a
# shortlist, the others go to copying the rows, to the forward path and to setting up its search.
_WHOLE_SETUP, _COPYING, _PATH, _SHORT_SETUP = 0.5, 0.35, 0.3, 0.25
_MOST_COPIED_ENTRIES = 2**26


def affordable_terms(search: Search, folds: int, divisible: bool) -> list[int] | None:
    """Return the terms to search if there is no time to set up a search of all, or else None.

    A job that needs every term is not ``divisible``, and is refused instead.
    """
    if not (search.options.time_limit and search.design.has_rows):
        return None
    return search.options.run.hosts.from_first(lambda: _affordable(search, folds, divisible))


def _affordable(search: Search, folds: int, divisible: bool) -> list[int] | None:
    design, space = search.design, search.space
    criterion, run = search.options.criterion, search.options.run
    rows, width = len(design.response), int(design.widths.sum())
    # Leaving one row out needs no triangle for each fold.
    table_folds = folds * (folds < design.nobs)

    few = is_few_terms(space, design.widths, search.options.max_vif)
    pooled = few and divisible and not criterion.cross_validated and search.options.top is not None

    def setup(columns: int, folds: int = table_folds * criterion.cross_validated) -> float:
        return pace.setup_seconds(rows, columns + 1, folds, pooled and columns == width)

    def allowed(share: float) -> float:
        return share * max(run.seconds_with_grace(), 0)

    if setup(width) <= allowed(_WHOLE_SETUP):
        return None
    copying, least = pace.path_seconds(rows, width)
    has_time = setup(1) < allowed(_WHOLE_SETUP) and least < allowed(1)
    # Cp needs the variance of the model with every term.
    if has_time and divisible and criterion.logarithmic:
        share = min(allowed(_COPYING) / copying, 1)
        most_rows = max(100, min(int(share * rows), _MOST_COPIED_ENTRIES // width))
        widths = range(1, width + 1)
        columns = unit_columns(
            design.block, design.weights, rows, design.formula.intercept, most_rows
        )
        # The table cross-validates its models, which limits how wide they can be.
        widest = bisect.bisect(widths, allowed(_SHORT_SETUP), key=lambda w: setup(w, table_folds))
        costs = criterion.by_rss.cost(np.array([1, 2]), max(columns.shape[1], 9))
        penalty = costs[1] - costs[0] if criterion.by_rss.penalty else 0.0
        path_deadline = run.deadline + run.tuning.grace_seconds - allowed(1 - _PATH)
        terms, on_path = shortlist(columns, design.widths, space, penalty, widest, path_deadline)
        most_columns = bisect.bisect(widths, allowed(_SHORT_SETUP), key=setup)
        if space.max_size > widest:
            most_columns = min(most_columns, widest)
        totals = np.cumsum(design.widths[terms]).tolist()
        count = max(bisect.bisect(totals, most_columns), on_path)
        if max(space.min_size, 1) <= count < len(space) and setup(totals[count - 1]) < allowed(1):
            return terms[:count]
    if setup(width) <= allowed(1):
        return None
    raise TooLargeError(
        f"time_limit is too short: preparing this search of {rows:,} rows and {width:,} columns "
        f"takes about {setup(width):.1f} seconds. Raise time_limit by "
        f"{math.ceil(3 * setup(width))} or more, or use fewer terms."
    )


def leaving_time_for_table(run: Run, spec: Spec) -> Run:
    """End the search early enough to describe its models, but give it half the time at least."""
    if run.deadline == math.inf:
        return run
    counts = spec.counts
    rows = np.array([min(count, spec.top or count) for count in counts])
    seconds = pace.row_seconds(spec.sample, np.arange(len(counts)))
    if spec.per_size or spec.top is None:
        needed = rows @ seconds
    else:
        # How large the best models will be is not known yet.
        needed = min(sum(counts), spec.top) * seconds[min(len(counts) - 1, 20)]
    needed += pace.closing_seconds(spec.sample, suits_pool(spec, run))
    reserved = min(needed - run.tuning.grace_seconds / 2, seconds_left(run.deadline) / 2)
    return replace(run, deadline=run.deadline - max(reserved, 0))


def keep_what_fits(board: Leaderboard, run: Run) -> None:
    """Drop the worst models if there is no time to describe them all. They count as unseen."""
    if run.deadline == math.inf:
        return
    kept, sample, grace = board.kept, board.spec.sample, run.tuning.grace_seconds
    # With per_size, the best of every size comes before the second of any.
    order = np.lexsort((board.keys(kept), board.places(kept)))
    terms_used = np.bitwise_count(np.bitwise_or.accumulate(kept.packed[order])).sum(axis=1)
    seconds = np.cumsum(pace.row_seconds(sample, kept.rank[order]))
    seconds += pace.fold_seconds(sample, terms_used * sample.width / max(len(board.spec.space), 1))
    fitting = np.searchsorted(seconds, max(seconds_left(run.deadline) + grace / 2, grace / 4))
    count = run.hosts.gather(max(int(fitting), 1))[0]
    if count < len(order):
        dropped = kept.pick(order[count:])
        board.replace_kept(kept.pick(order[:count]))
        board.note_unseen(dropped.error, dropped.size, dropped.rank)
