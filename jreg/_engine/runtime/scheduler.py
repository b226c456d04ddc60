"""Run a growing stack of jobs on every core, with a progress bar and a prompt Ctrl-C."""

import functools
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jreg._engine.runtime.progress import watch
from jreg._threads import core_count

Result = TypeVar("Result")


class Rest(NamedTuple):
    """The work that a job stands for, in case it does not get to run. Jobs may share one."""

    regions: Callable[[], np.ndarray]  # returns rows from which the job can be made again
    give_up: Callable[[], None]  # records how good its models might be


class Job(NamedTuple):
    # This returns the jobs that follow, with the most urgent last, and the share that it settled.
    run: Callable[[], tuple[Sequence["Job"], float]]
    rest: Rest | None = None


_worker = threading.local()


def check_cancelled() -> None:
    """Raise if the deadline has passed. A long job calls this between its steps."""
    stack = getattr(_worker, "stack", None)
    if stack and stack.stopped:
        raise CancelledError


def seconds_left(deadline: float) -> float:
    return deadline - time.monotonic()


def aside(step: Callable[[], Result]) -> Result:
    """Run a step that cannot be interrupted in a thread, so that a cancelled job need not wait."""
    pool = ThreadPoolExecutor(1, thread_name_prefix="jreg")
    future = pool.submit(step)
    pool.shutdown(wait=False)
    while not wait([future], timeout=0.05).done:
        check_cancelled()
    return future.result()


class _Stack:
    """Jobs run last in, first out, so that a tree is walked depth first in bounded memory."""

    def __init__(self, jobs: Sequence[Job], deadline: float, pause: float) -> None:
        self.jobs, self.deadline, self.pause = list(jobs), deadline, pause
        self._pausing = False
        self.settled = 0.0
        self._running = 0
        self._changed = threading.Condition()

    @property
    def stopped(self) -> bool:
        return time.monotonic() > self.deadline

    def work(self, report: Callable[[float], None] = lambda settled: None) -> None:
        # A job may run a whole search of its own.
        outer, _worker.stack = getattr(_worker, "stack", None), self
        try:
            while job := self._next():
                try:
                    more, settled = job.run()
                except CancelledError:
                    more, settled = [job], 0.0
                with self._changed:
                    self.jobs.extend(more)
                    self._running -= 1
                    self.settled += settled
                    self._pausing = self.pause < math.inf and time.monotonic() > self.pause
                    self._changed.notify_all()
                report(self.settled)
        finally:
            _worker.stack = outer

    def _next(self) -> Job | None:
        with self._changed:
            self._changed.wait_for(lambda: self.jobs or not self._running or self.stopped)
            if self.stopped or self._pausing or not self.jobs:
                return None
            self._running += 1
            return self.jobs.pop()

    def cancel(self) -> None:
        with self._changed:
            self.deadline = -math.inf
            self._changed.notify_all()


def run(
    jobs: Sequence[Job],
    models: int | None,
    label: str,
    progress: bool | None,
    parallel: bool,
    unit: str = "models",
) -> None:
    """Run the jobs and all that follow.

    Their shares add up to 1, which the bar shows as a count of ``models`` if there is one.
    """
    with watch(models, label, unit, progress) as report:
        work_through(jobs, parallel, report)


def for_each(
    work: Callable[[Any], None],
    batches: Sequence[Any],
    models: int,
    label: str,
    progress: bool | None,
) -> None:
    """Do some work on each batch of items, on every core if there are several batches."""
    total = sum(map(len, batches))

    def job(batch: Any) -> tuple[list[Job], float]:
        work(batch)
        return [], len(batch) / total

    jobs = [Job(functools.partial(job, batch)) for batch in batches]
    run(jobs, models, label, progress, len(jobs) > 1)


def work_through(
    jobs: Sequence[Job],
    parallel: bool,
    report: Callable[[float], None] = lambda settled: None,
    deadline: float = math.inf,
    pause: float = math.inf,
) -> tuple[list[Job], float]:
    """Return the jobs left and the share settled.

    The deadline cuts running jobs short, but a pause lets them finish.
    """
    stack = _Stack(jobs, deadline, pause)
    if not parallel:
        stack.work(report)
        return stack.jobs, stack.settled
    pool = ThreadPoolExecutor(core_count(), thread_name_prefix="jreg")
    try:
        pending = {pool.submit(stack.work) for _ in range(core_count())}
        while pending:
            done, pending = wait(pending, timeout=0.1, return_when=FIRST_EXCEPTION)
            for future in done:
                future.result()
            report(stack.settled)
    finally:
        # Nothing waits here, so that Ctrl-C takes effect even if a worker is in a long step.
        stack.cancel()
        pool.shutdown(wait=False)
    return stack.jobs, stack.settled
