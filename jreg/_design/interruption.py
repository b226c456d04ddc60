"""Let a call with a time limit stop the reading of its data."""

from collections.abc import Callable

# The reading calls such a function between its steps, and ends if the function raises an error.
Interrupt = Callable[[], None]


def carry_on() -> None:
    """Never interrupt."""
