"""Work through a given list of models: the user's candidates, or the rows of a result."""

import functools
import math
from collections.abc import Callable

import numpy as np

from jreg._engine import workers
from jreg._engine.best import Best
from jreg._engine.measure import Measures, Problem
from jreg._engine.workers import Job

_JOB_ENTRIES = 2**22


def score_candidates(
    best: Best, masks: np.ndarray, spared: np.ndarray, progress: bool | None, deadline: float
) -> None:
    def score(models: slice) -> None:
        best.add(masks[models], spared[models])

    cv, sample = best.ranking.cross_validated, best.problem.sample
    if not in_parts(score, best.problem, masks, cv, "Scoring", progress, deadline):
        sizes = masks.sum(axis=1)
        best.unsettled(0.0 if cv and sample.pairs else sample.full_model.rss, sizes, sizes)


def describe(
    problem: Problem, masks: np.ndarray, progress: bool | None, cv: bool = True
) -> Measures:
    """Everything that a result's table shows."""
    problem = problem.restrict(masks.sum(axis=0) > 0)
    parts: dict[int, Measures] = {}

    def measure(models: slice) -> None:
        parts[models.start] = problem.measure(masks[models], cv=cv, vif=True, condition=True)

    in_parts(measure, problem, masks, cv, "Tabulating", progress)
    return Measures(
        *map(np.concatenate, zip(*(parts[start] for start in sorted(parts)), strict=True))
    )


def in_parts(
    work: Callable[[slice], None],
    problem: Problem,
    masks: np.ndarray,
    cv: bool,
    label: str,
    progress: bool | None,
    deadline: float = math.inf,
) -> bool:
    """Return whether all the parts were done in time."""

    def job(models: slice) -> tuple[list[Job], float]:
        work(models)
        return [], len(masks[models]) / len(masks)

    width = masks.sum(axis=0)[problem.term_of].sum() / max(len(masks), 1)
    step = max(1, int(_JOB_ENTRIES / (problem.cost(width, cv) + masks.shape[1])))
    jobs = [Job(functools.partial(job, slice(at, at + step))) for at in range(0, len(masks), step)]
    return not workers.run(jobs, len(masks), label, progress, len(jobs) > 1, deadline)
