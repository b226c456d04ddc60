"""Pause a search every few seconds, to save it and to pool it with the other hosts'.

Unfinished work is described by rows of an array, its *parts*, which any host can take up.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jreg._engine.runtime import scheduler
from jreg._engine.runtime.checkpoint import Checkpoint, Progress
from jreg._engine.runtime.hardware import Hardware
from jreg._engine.runtime.progress import watch
from jreg._engine.runtime.scheduler import Job, Rest
from jreg._engine.search.leaderboard import Best

# Rounds start short, so that work soon spreads over the hosts, and grow with the time spent.
_SHORTEST, _LONGEST, _GROWTH = 0.02, 3.0, 0.25
# The most seconds to spend on bounding the work that a time limit leaves.
_BOUNDING_SECONDS = 0.15


@dataclass(frozen=True)
class Run:
    """Where and for how long a call runs, and what it shows and saves."""

    hardware: Hardware
    progress: bool | None
    deadline: float = math.inf
    checkpoint: Checkpoint | None = None
    resumed: Progress | None = None

    def saving(self, checkpoint: Checkpoint, best: Best) -> "Run":
        """Go on from what the checkpoint holds, which only the first host reads and writes."""
        resumed = self.hardware.hosts.from_first(checkpoint.load)
        if resumed:
            # They were admitted once, so any of their terms may add no rank.
            masks = best.unpack(resumed.models)
            best.add(masks, masks)
        return replace(self, checkpoint=checkpoint, resumed=resumed)


class Work(NamedTuple):
    stage: str
    whole: np.ndarray  # the parts of all of it
    # The jobs for some parts, which hold this share of the work. They replace all earlier jobs.
    jobs: Callable[[np.ndarray, float], list[Job]]


def in_rounds(
    work: Work, best: Best, run: Run, models: int | None, label: str, parallel: bool
) -> bool:
    """Do the work, or what is left of it, and return whether that was done in time.

    If not, ``best`` is told what might be left.
    """
    hosts = run.hardware.hosts
    parts, earlier, settled = work.whole, 0.0, 0.0
    if run.resumed and run.resumed.stage == work.stage:
        parts, earlier, settled = run.resumed.parts, run.resumed.seconds, run.resumed.settled
    began = time.monotonic()

    def dealt(parts: np.ndarray) -> list[Job]:
        own = hosts.own(parts)
        return work.jobs(own, (1 - settled) * len(own) / max(len(parts), 1))

    def save(parts: np.ndarray) -> None:
        if checkpoint := run.checkpoint:
            seconds = earlier + time.monotonic() - began
            progress = Progress(work.stage, seconds, settled, parts, best.kept.packed)
            hosts.from_first(lambda: checkpoint.save(progress))

    jobs = dealt(parts)
    # Branch and bound settles nearly all of the tree at once, and spends its time on the rest.
    most_seconds, even = scheduler.seconds_left(run.deadline), work.stage != "bound"
    watching = watch(models, label, "models", run.progress, settled, most_seconds, even)
    if hosts.count == 1 and not run.checkpoint:
        with watching as report:
            jobs, _ = scheduler.work_through(jobs, parallel, report, run.deadline)
        _give_up(jobs, best)
        return not jobs
    save(parts)
    with watching as report:
        while True:
            length = min(_LONGEST, max(_SHORTEST, _GROWTH * (time.monotonic() - began)))
            jobs, done = scheduler.work_through(
                jobs,
                parallel,
                lambda done, before=settled: report(before + done),  # type: ignore[misc]
                run.deadline,
                time.monotonic() + length,
            )
            own = np.concatenate([work.whole[:0], *(rest.parts() for rest in _rests(jobs))])
            late = time.monotonic() > run.deadline
            left, entries, shares, lates = zip(
                *hosts.gather((own, best.kept, done, late)), strict=True
            )
            best.absorb(entries)
            parts, settled = _distinct(np.concatenate(left)), settled + sum(shares)
            save(parts)
            if not len(parts):
                report(1.0)
                return True
            if any(lates):
                _give_up(jobs, best)
                best.unseen = np.minimum.reduce(hosts.gather(best.unseen))
                return False
            # Dealing again loses what is warm, so it must put another host to work.
            if min(len(parts), hosts.count) > sum(len(own) > 0 for own in left):
                jobs = dealt(parts)


def _rests(jobs: list[Job]) -> list[Rest]:
    return [rest for rest in dict.fromkeys(job.rest for job in jobs) if rest]


def _give_up(jobs: list[Job], best: Best) -> None:
    began = time.monotonic()
    for rest in _rests(jobs):
        if time.monotonic() - began > _BOUNDING_SECONDS:
            return give_up_everything(best)
        rest.give_up()
    return None


def give_up_everything(best: Best) -> None:
    """Note that any model may be unseen. None has a lower RSS than the one with every term."""
    sample, sizes = best.problem.sample, np.arange(best.space.max_size + 1)
    unbounded = best.ranking.cross_validated and sample.pairs
    ranks = np.maximum(sizes - best.space.included.sum(), 0)
    best.unsettled(0.0 if unbounded else sample.full_model.rss, sizes, ranks)


def _distinct(parts: np.ndarray) -> np.ndarray:
    return parts[list({row.tobytes(): place for place, row in enumerate(parts)}.values())]
