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


@contextlib.contextmanager
def single_threaded() -> Iterator[None]:
    """The limit is the whole process's, so the last of several searches to end lifts it."""
    global _searches
    with _lock:
        if not _searches:
            _restore.enter_context(_controller().limit(limits=1, user_api="blas"))
        _searches += 1
    try:
        yield
    finally:
        with _lock:
            _searches -= 1
            if not _searches:
                _restore.close()
