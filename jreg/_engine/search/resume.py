"""Pause a search every few seconds, to save it and to pool it with the other hosts' searches.

Unfinished work is written as the rows of an array, called regions, which any host can take up.
"""

import time
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from jreg._engine.runtime import scheduler
from jreg._engine.runtime.checkpoint import Saved
from jreg._engine.runtime.hardware import Run
from jreg._engine.runtime.hosts import Hosts
from jreg._engine.runtime.progress import watch
from jreg._engine.runtime.scheduler import Job, Rest

# Rounds start this short, so that work soon spreads over the hosts. Then each lasts this share of
# the time spent so far.
_SHORTEST_ROUND, _GROWTH = 0.02, 0.25


class Results(Protocol):
    """What a search has found so far."""

    def pool(self, hosts: Hosts) -> None:
        """Combine every host's results, so that all hosts hold the same ones."""

    def arrays(self) -> dict[str, np.ndarray]:
        """Return what a checkpoint must hold of the results."""

    def give_up_everything(self) -> None:
        """Record that any model at all may be unseen."""


class Stage(NamedTuple):
    name: str  # a checkpoint's regions are taken up only by a stage of the same name
    label: str  # for the progress bar
    models: int | None  # how many the bar counts, if that is known
    parallel: bool
    even: bool = True  # whether the share that is settled grows evenly with time


def in_rounds(
    stage: Stage,
    whole: np.ndarray,
    jobs_for: Callable[[np.ndarray, float], list[Job]],
    results: Results,
    run: Run,
) -> bool:
    """Work through the regions ``whole``, or a checkpoint's. Return whether that ended in time.

    ``jobs_for`` is given some regions and their share of the work, and its jobs replace all earlier
    ones. If time runs out, the jobs that are left record what they might have found.
    """
    hosts, regions, earlier, settled = run.hosts, whole, 0.0, 0.0
    if run.resumed and run.resumed.stage == stage.name:
        regions, earlier, settled = run.resumed.regions, run.resumed.seconds, run.resumed.settled
    began = time.monotonic()

    def deal() -> list[Job]:
        own = hosts.own(regions)
        return jobs_for(own, (1 - settled) * len(own) / max(len(regions), 1))

    def save() -> None:
        if checkpoint := run.checkpoint:
            seconds = earlier + time.monotonic() - began
            saved = Saved(stage.name, seconds, settled, regions, results.arrays())
            hosts.from_first(lambda: checkpoint.save(saved))

    jobs, most_seconds = deal(), scheduler.seconds_left(run.deadline)
    save()
    bar = watch(
        stage.models, stage.label, "models", run.progress, settled, most_seconds, stage.even
    )
    with bar as report:
        if hosts.count == 1 and not run.checkpoint:
            jobs, _ = scheduler.work_through(jobs, stage.parallel, report, run.deadline)
            _give_up(jobs, results, run)
            return not jobs

        def report_round(done: float) -> None:
            report(settled + done)

        while True:
            now = time.monotonic()
            end = now + min(run.tuning.longest_round, max(_SHORTEST_ROUND, _GROWTH * (now - began)))
            jobs, done = scheduler.work_through(
                jobs, stage.parallel, report_round, run.deadline, end
            )
            own = np.concatenate([whole[:0], *(rest.regions() for rest in _rests(jobs))])
            late = time.monotonic() > run.deadline
            left, shares, lates = zip(*hosts.gather((own, done, late)), strict=True)
            results.pool(hosts)
            regions, settled = _distinct(np.concatenate(left)), settled + sum(shares)
            save()
            if not len(regions):
                report(1.0)
                return True
            if any(lates):
                _give_up(jobs, results, run)
                results.pool(hosts)
                return False
            # Dealing again means rebuilding the nodes, so it must put another host to work.
            if min(len(regions), hosts.count) > sum(len(own) > 0 for own in left):
                jobs = deal()


def _rests(jobs: list[Job]) -> list[Rest]:
    return [rest for rest in dict.fromkeys(job.rest for job in jobs) if rest]


def _give_up(jobs: list[Job], results: Results, run: Run) -> None:
    began = time.monotonic()
    for rest in _rests(jobs):
        if time.monotonic() - began > run.tuning.bounding_seconds:
            results.give_up_everything()
            break
        rest.give_up()


def _distinct(regions: np.ndarray) -> np.ndarray:
    return regions[list({row.tobytes(): place for place, row in enumerate(regions)}.values())]
