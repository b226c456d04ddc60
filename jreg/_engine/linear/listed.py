"""Measure a long list of models in jobs, so that the work is threaded and shows its progress."""

import functools
from collections.abc import Callable

import numpy as np

from jreg._engine.linear.exact_fit import Measures, Problem
from jreg._engine.runtime import scheduler
from jreg._engine.runtime.scheduler import Job
from jreg._engine.runtime.tuning import Tuning
from jreg._labels import scatter


def describe(
    problem: Problem, masks: np.ndarray, progress: bool | None, cv: bool = True
) -> Measures:
    """Measure everything that a result's table shows."""
    problem = problem.restrict(masks.sum(axis=0) > 0)
    # Models of one size mostly make one batch.
    by_size, found = np.argsort(masks.sum(axis=1)), Measures.unknown(len(masks))

    def measure(some: slice) -> None:
        models = by_size[some]
        scatter(found, models, problem.measure(masks[models], cv=cv, vif=True, condition=True))

    in_jobs(measure, problem, masks, cv, "Tabulating", progress)
    return found


def in_jobs(
    work: Callable[[slice], None],
    problem: Problem,
    masks: np.ndarray,
    cv: bool,
    label: str,
    progress: bool | None,
) -> None:
    """Call ``work`` on slices of the models that together cover them."""
    count, step = len(masks), models_per_job(problem, masks, cv, Tuning())

    def job(models: slice) -> tuple[list[Job], float]:
        work(models)
        return [], len(range(count)[models]) / count

    jobs = [Job(functools.partial(job, slice(at, at + step))) for at in range(0, count, step)]
    scheduler.run(jobs, count, label, progress, len(jobs) > 1)


def models_per_job(problem: Problem, masks: np.ndarray, cv: bool, tuning: Tuning) -> int:
    width = masks.sum(axis=0)[problem.term_of].sum() / max(len(masks), 1)
    return max(1, int(tuning.job_entries / (problem.cost(width, cv) + masks.shape[1])))
