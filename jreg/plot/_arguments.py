"""Check what a plot is given."""

from collections.abc import Collection
from typing import Any

from jreg._design.wording import suggestion
from jreg.errors import InputError


def require(plot: str, given: Any, *kinds: type) -> None:
    if not isinstance(given, kinds):
        names = " or ".join(f"jreg.{kind.__name__}" for kind in kinds)
        raise InputError(f"plot.{plot} takes a {names}; found {type(given).__name__}.")


def one_of(argument: str, given: Any, choices: Collection[str]) -> str:
    if not isinstance(given, str) or given not in choices:
        raise InputError(f"{argument} cannot be {given!r}. {suggestion(str(given), choices)}")
    return given
