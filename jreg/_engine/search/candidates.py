"""Work through a given list of models: the user's candidates, or the rows of a result."""

import functools
from collections.abc import Callable

import numpy as np

from jreg._engine.linear.exact_fit import Measures, Problem
from jreg._engine.runtime import scheduler
from jreg._engine.runtime.fingerprint import digest
from jreg._engine.runtime.scheduler import Job, Rest
from jreg._engine.search.leaderboard import Best
from jreg._engine.search.resume import Run, Work, give_up_everything, in_rounds

_JOB_ENTRIES = 2**22


def score_listed(
    best: Best, packed: np.ndarray, spare: Callable[[np.ndarray], np.ndarray], run: Run
) -> None:
    """Offer these models, as packed bits. ``spare`` marks the terms that may add no rank."""
    cv = best.ranking.cross_validated

    def score(start: int, stop: int) -> tuple[list[Job], float]:
        masks = best.unpack(packed[start:stop])
        best.add(masks, spare(masks))
        return [], (stop - start) / len(packed)

    @functools.cache
    def give_up() -> None:
        give_up_everything(best)

    def jobs(ranges: np.ndarray, share: float) -> list[Job]:
        return [
            Job(functools.partial(score, *each), Rest(functools.partial(np.array, [each]), give_up))
            for each in ranges.tolist()
        ]

    step = _models_per_job(best.problem, best.unpack(packed[:: 1 + len(packed) // 1000]), cv)
    starts = np.arange(0, len(packed), step)
    ranges = np.column_stack([starts, np.minimum(starts + step, len(packed))])
    # Ranges mean something only in the same list.
    work = Work(f"listed {digest(packed.tobytes())}", ranges, jobs)
    in_rounds(work, best, run, len(packed), "Scoring", len(ranges) > 1)


def describe(
    problem: Problem, masks: np.ndarray, progress: bool | None, cv: bool = True
) -> Measures:
    """Everything that a result's table shows."""
    problem = problem.restrict(masks.sum(axis=0) > 0)
    # Models of one size mostly make one batch.
    by_size, found = np.argsort(masks.sum(axis=1)), Measures.unknown(len(masks))

    def measure(part: slice) -> None:
        models = by_size[part]
        figures = problem.measure(masks[models], cv=cv, vif=True, condition=True)
        for whole, values in zip(found, figures, strict=True):
            whole[models] = values

    in_parts(measure, problem, masks, len(masks), cv, "Tabulating", progress)
    return found


def in_parts(
    work: Callable[[slice], None],
    problem: Problem,
    masks: np.ndarray,
    count: int,
    cv: bool,
    label: str,
    progress: bool | None,
) -> None:
    """Work through ``count`` models like ``masks``."""

    def job(models: slice) -> tuple[list[Job], float]:
        work(models)
        return [], len(range(count)[models]) / count

    step = _models_per_job(problem, masks, cv)
    jobs = [Job(functools.partial(job, slice(at, at + step))) for at in range(0, count, step)]
    scheduler.run(jobs, count, label, progress, len(jobs) > 1)


def _models_per_job(problem: Problem, masks: np.ndarray, cv: bool) -> int:
    width = masks.sum(axis=0)[problem.term_of].sum() / max(len(masks), 1)
    return max(1, int(_JOB_ENTRIES / (problem.cost(width, cv) + masks.shape[1])))
