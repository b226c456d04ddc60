"""Keep the user in touch with a long job: a bar, one warning of its length, and Ctrl-C."""

import contextlib
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from tqdm.auto import tqdm

from jreg._warnings import warn_caller

# A job warns if it has this many seconds to go, once it has run long enough to show its pace.
# That takes longer where the pace is uneven.
_LONG, _FIRST_LOOK, _FIRST_UNEVEN_LOOK = 600.0, 5.0, 120.0
_WITHOUT_COUNT = "{desc}: {percentage:5.1f}% settled|{bar}| [{elapsed}<{remaining}]"
_FEWER_MODELS = "lower max_size, or settle terms with include or exclude"
# The advice depends on the call's label, which is that of its first bar unless `one_call` gives it.
_WAYS_OUT = {
    "Searching": f"set time_limit, lower top, {_FEWER_MODELS}",
    "Averaging": _FEWER_MODELS,
    "Resampling": f"lower reps, {_FEWER_MODELS}",
    "Cross-validating": f"use fewer folds, {_FEWER_MODELS}",
    "Simulating": "lower reps, or shrink the grid",
    "Fitting": "lower max_degree, or use fewer folds",
}


class _Call:
    """What the stages of a call share, and the searches nested in them."""

    def __init__(self, label: str) -> None:
        self.label, self.warned, self.interrupted = label, False, False
        self.repeats = 0


_thread = threading.local()


@contextlib.contextmanager
def one_call(label: str) -> Iterator[_Call]:
    """Count every job inside as part of one, unless this is itself inside another."""
    if outer := getattr(_thread, "call", None):
        yield outer
        return
    call = _thread.call = _Call(label)
    is_main, usual_hook = threading.current_thread() is threading.main_thread(), sys.unraisablehook

    def note_interrupt(unraisable: Any) -> None:
        # Python discards a Ctrl-C that lands in a callback, such as JAX's for garbage collection.
        if issubclass(unraisable.exc_type, KeyboardInterrupt):
            call.interrupted = True
        else:
            usual_hook(unraisable)

    try:
        if is_main:
            sys.unraisablehook = note_interrupt
        yield call
    finally:
        _thread.call = None
        if is_main:
            sys.unraisablehook = usual_hook
    if call.interrupted:
        raise KeyboardInterrupt


def expect_repeats(count: int) -> None:
    """Tell the next job nested in this one that so many more like it will follow."""
    if call := getattr(_thread, "call", None):
        call.repeats = count


@contextlib.contextmanager
def watch(
    models: int | None,
    label: str,
    unit: str,
    progress: bool | None,
    settled: float = 0.0,
    most_seconds: float = math.inf,
    even: bool = True,
) -> Iterator[Callable[[float], None]]:
    """Yield a function to call with the share of the job that is settled.

    ``most_seconds`` is how long a time limit lets the job run. A job is not ``even`` if its share
    says little of its time; then it is also expected to last as long again as it has run.
    """
    began, first_look = time.monotonic(), _FIRST_LOOK if even else _FIRST_UNEVEN_LOOK
    looked, settled_then = 0.0, settled

    def report(settled: float) -> None:
        nonlocal looked, settled_then
        if call.interrupted:
            raise KeyboardInterrupt
        draw(settled)
        spent = time.monotonic() - began
        # The pace is taken over the latter half of the time, which leaves out compilation.
        stalled = settled <= settled_then
        if call.warned or spent < max(first_look / 2, 2 * looked) or (stalled and even):
            return
        left = 0 if stalled else (1 - settled) * (spent - looked) / (settled - settled_then)
        left = left if even else max(left, spent)
        left += repeats * (spent + left)
        if looked and (left := min(left, most_seconds - spent)) > _LONG:
            call.warned = True
            _warn(left, call.label)
        looked, settled_then = spent, settled

    with one_call(label) as call, _bar(models, label, unit, progress, settled) as draw:
        repeats, call.repeats = call.repeats, 0
        yield report


def _warn(seconds: float, label: str) -> None:
    warn_caller(
        f"At its present pace, this job has {_duration(seconds)} to go. Ctrl-C stops it. "
        f"To shorten it, {_WAYS_OUT.get(label, 'use fewer terms')}."
    )


def _duration(seconds: float) -> str:
    if seconds > 2 * 365 * 86400:
        return "years"
    for unit, length in (("days", 86400), ("hours", 3600)):
        if seconds > 2 * length:
            return f"about {seconds / length:.0f} {unit}"
    return f"about {seconds / 60:.0f} minutes"


@contextlib.contextmanager
def _bar(
    models: int | None, label: str, unit: str, progress: bool | None, settled: float
) -> Iterator[Callable[[float], None]]:
    if progress is False:
        yield lambda settled: None
        return
    # By default tqdm draws only on a terminal, and a notebook's stream is not one.
    shown = progress or "ipykernel" in sys.modules
    total = models or 10**9
    with tqdm(
        total=total,
        initial=round(settled * total),
        desc=label,
        unit=f" {unit}",
        unit_scale=True,
        bar_format=None if models else _WITHOUT_COUNT,
        delay=0 if progress else 1,
        disable=False if shown else None,
        leave=bool(progress),
        miniters=0,
        smoothing=0.05,
    ) as drawn:
        yield lambda settled: drawn.update(min(round(settled * total), total) - drawn.n)
