"""Use every core for independent pieces of NumPy work."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Map in threads and yield in order, with few results waiting at a time."""
    if len(items) < 4:
        yield from map(function, items)
        return
    step = 16 * core_count()
    with ThreadPoolExecutor(core_count(), thread_name_prefix="jreg") as pool:
        for start in range(0, len(items), step):
            yield from pool.map(function, items[start : start + step])
