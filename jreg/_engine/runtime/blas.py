"""Keep BLAS to one thread while jreg runs threads of its own.

Those threads' matrices are too small to gain from more, and idle BLAS threads spin on the cores.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)
_lock = threading.Lock()
_restore = contextlib.ExitStack()
_searches = 0
_LARGE = 2**21


def _count(step: int) -> None:
    """The limit is the whole process's, so the last of several searches to end lifts it."""
    global _searches
    with _lock:
        was_limited, _searches = _searches > 0, _searches + step
        if _searches > 0 and not was_limited:
            _restore.enter_context(_controller().limit(limits=1, user_api="blas"))
        elif _searches <= 0:
            _restore.close()


@contextlib.contextmanager
def _counting(step: int) -> Iterator[None]:
    _count(step)
    try:
        yield
    finally:
        _count(-step)


def single_threaded() -> contextlib.AbstractContextManager:
    return _counting(1)


def every_thread(entries: int) -> contextlib.AbstractContextManager:
    """Lift a search's limit for one step on a matrix, if that has enough entries to gain."""
    return _counting(-1 if entries >= _LARGE else 0)
