"""Run a growing stack of jobs on every core, with a progress bar and a prompt Ctrl-C."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from typing import TypeAlias

from tqdm.auto import tqdm

# A job returns the jobs that follow from it, the most urgent last, and the share that it settled.
Job: TypeAlias = Callable[[], tuple[Sequence["Job"], float]]

_worker = threading.local()


def check_cancelled() -> None:
    """Called by long jobs between steps."""
    if getattr(_worker, "stack", None) and _worker.stack.cancelled:
        raise CancelledError


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class _Stack:
    """Last in, first out, so that a tree is walked depth first in bounded memory."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.settled = 0.0
        self.cancelled = False
        self._jobs = list(jobs)
        self._running = 0
        self._changed = threading.Condition()

    def work(self, report: Callable[[float], None] = lambda settled: None) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or not self._running or self.cancelled)
                if self.cancelled or not self._jobs:
                    return
                job = self._jobs.pop()
                self._running += 1
            more, settled = job()
            with self._changed:
                self._jobs.extend(more)
                self._running -= 1
                self.settled += settled
                self._changed.notify_all()
            report(self.settled)

    def work_in_thread(self) -> None:
        _worker.stack = self
        self.work()

    def cancel(self) -> None:
        with self._changed:
            self.cancelled = True
            self._changed.notify_all()


def run(
    jobs: Sequence[Job], models: int, label: str, progress: bool | None, parallel: bool
) -> None:
    """Run until no job is left. The jobs' shares add up to 1, shown as a count of ``models``."""
    stack = _Stack(jobs)
    with _bar(models, label, progress) as report:
        if not parallel:
            stack.work(report)
            return
        pool = ThreadPoolExecutor(core_count(), thread_name_prefix="jreg")
        try:
            pending = {pool.submit(stack.work_in_thread) for _ in range(core_count())}
            while pending:
                done, pending = wait(pending, timeout=0.1, return_when=FIRST_EXCEPTION)
                for future in done:
                    future.result()
                report(stack.settled)
        finally:
            # Without waiting: a worker may be compiling, which cannot be interrupted.
            stack.cancel()
            pool.shutdown(wait=False)


@contextlib.contextmanager
def _bar(models: int, label: str, progress: bool | None) -> Iterator[Callable[[float], None]]:
    if progress is False:
        yield lambda settled: None
        return
    # Unasked, tqdm draws only on a terminal, which a notebook's stream is not.
    shown = progress or "ipykernel" in sys.modules
    with tqdm(
        total=float(models),
        desc=label,
        unit=" models",
        unit_scale=True,
        delay=0 if progress else 1,
        disable=False if shown else None,
        leave=bool(progress),
        smoothing=0.05,
    ) as bar:
        yield lambda settled: bar.update(min(round(settled * models), models) - bar.n)
