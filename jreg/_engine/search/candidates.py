"""Search a given list of models, such as the user's candidates, in place of the tree."""

import functools
from collections.abc import Callable

import numpy as np

from jreg._engine.linear.exact_fit import Measures
from jreg._engine.linear.lists import ListMeasurer, sizes
from jreg._engine.runtime.checkpoint import digest
from jreg._engine.runtime.hardware import Run
from jreg._engine.runtime.scheduler import Job, Rest
from jreg._engine.search.leaderboard import Leaderboard
from jreg._engine.search.resume import Stage, in_rounds


def score_listed(
    board: Leaderboard, packed: np.ndarray, spared: Callable[[np.ndarray], np.ndarray], run: Run
) -> None:
    """Measure these models, given as packed bits. ``spared`` marks terms that may add no rank."""
    spec, give_up = board.spec, functools.cache(board.give_up_everything)
    cv = spec.criterion.cross_validated
    measure = ListMeasurer(spec.problem, packed, run, cv=cv, vif=spec.vif_cap is not None)

    def score(start: int, stop: int) -> tuple[list[Job], float]:
        found = measure(slice(start, stop))
        error = found.cv if cv else found.rss
        models = np.flatnonzero(error <= board.limits.max(axis=0).take(found.rank, mode="clip"))
        if len(models) > (few := 8 * (spec.top or len(error)) + 64):
            # The best few lower the limits enough to rule out most of the others.
            ranks = np.minimum(found.rank[models], spec.ranking.max_rank)
            keys = spec.ranking.key(error[models], sizes(packed[start + models]), ranks)
            models = models[np.argpartition(keys, few)]
        for some in models[:few], models[few:]:
            own = packed[start + some]
            passing = error[some] <= board.limit(sizes(own), found.rank[some])
            if len(some := some[passing]):
                masks = spec.space.unpack(own[passing])
                board.add(masks, spared(masks), Measures(*(field[some] for field in found)))
        return [], (stop - start) / len(packed)

    def jobs(ranges: np.ndarray, share: float) -> list[Job]:
        return [
            Job(functools.partial(score, *each), Rest(functools.partial(np.array, [each]), give_up))
            for each in ranges.tolist()
        ]

    # Hosts may differ in their devices, but must cut the list alike.
    step = run.hosts.gather(measure.step)[0]
    starts = np.arange(0, len(packed), step)
    ranges = np.column_stack([starts, np.minimum(starts + step, len(packed))])
    # The regions are ranges of the list, so the stage's name must tell lists apart.
    name = f"listed {digest(packed.tobytes())}" if run.checkpoint else "listed"
    stage = Stage(name, "Scoring", len(packed), len(ranges) > 1)
    in_rounds(stage, ranges, jobs, board, run)
