"""What a benchmark is."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Case:
    """``peer(data, result)`` checks the result and returns {peer's name: its seconds}."""

    name: str
    data: Callable
    call: Callable
    peer: Callable
    target: str = ""
    seeds: tuple = (101, 102, 103, 104)
    needs: Path | None = None


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def topped_up(seconds, function, inputs):
    """Time further calls on the inputs in turn, until short calls give a steady figure."""
    seconds, inputs = list(seconds), itertools.cycle(inputs)
    while sum(seconds) < 0.15:
        seconds.append(timed(function, next(inputs))[0])
    return seconds
