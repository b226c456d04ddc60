"""Turn a formula and a table into terms, rows and columns. Nothing here uses JAX."""

from collections.abc import Callable

# The reading calls such a function between its steps, and a time limit makes it raise an error.
Interrupt = Callable[[], None]


def carry_on() -> None:
    """Never interrupt."""
