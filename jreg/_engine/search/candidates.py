"""Search a given list of models, such as the user's candidates, in place of the tree."""

import functools
from collections.abc import Callable

import numpy as np

from jreg._engine.linear.exact_fit import models_per_job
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

    def score(start: int, stop: int) -> tuple[list[Job], float]:
        masks = spec.space.unpack(packed[start:stop])
        board.add(masks, spared(masks))
        return [], (stop - start) / len(packed)

    def jobs(ranges: np.ndarray, share: float) -> list[Job]:
        return [
            Job(functools.partial(score, *each), Rest(functools.partial(np.array, [each]), give_up))
            for each in ranges.tolist()
        ]

    some = spec.space.unpack(packed[:: 1 + len(packed) // 1000])
    step = models_per_job(spec.problem, some, spec.criterion.cross_validated, run.tuning)
    starts = np.arange(0, len(packed), step)
    ranges = np.column_stack([starts, np.minimum(starts + step, len(packed))])
    # The regions are ranges of the list, so the stage's name must tell lists apart.
    stage = Stage(f"listed {digest(packed.tobytes())}", "Scoring", len(packed), len(ranges) > 1)
    in_rounds(stage, ranges, jobs, board, run)
