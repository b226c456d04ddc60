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


def score_listed(
    best: Best,
    packed: np.ndarray,
    spare: Callable[[np.ndarray], np.ndarray],
    progress: bool | None,
    deadline: float,
) -> None:
    """Offer these models, as packed bits. ``spare`` marks the terms that may add no rank."""

    def masks(models: slice) -> np.ndarray:
        return np.unpackbits(packed[models], axis=1, count=len(best.space)).astype(bool)

    def score(models: slice) -> None:
        best.add(part := masks(models), spare(part))

    cv, sample = best.ranking.cross_validated, best.problem.sample
    typical = masks(slice(None, None, 1 + len(packed) // 1000))
    if not in_parts(score, best.problem, typical, len(packed), cv, "Scoring", progress, deadline):
        sizes = np.arange(best.space.max_size + 1)
        best.unsettled(0.0 if cv and sample.pairs else sample.full_model.rss, sizes, sizes)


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
    deadline: float = math.inf,
) -> bool:
    """Work through ``count`` models like ``masks``, and return whether that was done in time."""

    def job(models: slice) -> tuple[list[Job], float]:
        work(models)
        return [], len(range(count)[models]) / count

    width = masks.sum(axis=0)[problem.term_of].sum() / max(len(masks), 1)
    step = max(1, int(_JOB_ENTRIES / (problem.cost(width, cv) + masks.shape[1])))
    jobs = [Job(functools.partial(job, slice(at, at + step))) for at in range(0, count, step)]
    return not workers.run(jobs, count, label, progress, len(jobs) > 1, deadline)
