"""Let a call with a time limit stop the reading of its data."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

_check: ContextVar[Callable[[], None] | None] = ContextVar("check", default=None)
# The reading calls such a function between its steps, and ends if the function raises an error.
Interrupt = Callable[[], None]


@contextlib.contextmanager
def checking(check: Callable[[], None] | None) -> Iterator[None]:
    """Inside, the reading calls ``check`` between its steps, and ends if that raises."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


def carry_on() -> None:
    if check := _check.get():
        check()
