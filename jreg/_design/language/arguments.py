"""Match a call's arguments to a function's parameters as R does, and read their values."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from jreg._design.wording import listing

T = TypeVar("T")


class Parameters:
    def __init__(self, function: Callable[..., Any]) -> None:
        every = inspect.signature(function).parameters
        own = [each for each in every.values() if each.name != "_state"]
        self.positional = [each.name for each in own if each.kind is each.POSITIONAL_OR_KEYWORD]
        # These cannot be filled by position, like those after R's `...`.
        self.named = [each.name for each in own if each.kind is each.KEYWORD_ONLY]
        self.required = [n for n in self.positional if every[n].default is every[n].empty]
        self.takes_more = any(each.kind is each.VAR_POSITIONAL for each in own)
        self.keeps_state = "_state" in every


parameters_of = functools.cache(Parameters)


def match(
    parameters: Parameters, unnamed: Sequence[T], named: Mapping[str, T]
) -> tuple[dict[str, T], list[T]]:
    """Whole names go first, then the starts of names, then positions. Nothing may be left over.

    Return the arguments by parameter, and the further ones of a function that takes any number.
    """
    names = parameters.positional + parameters.named
    matched = {name: value for name, value in named.items() if name in names}
    # R takes the start of a name only for the parameters that come before `...`.
    free = [name for name in names if name not in matched and not parameters.takes_more]
    for start, value in named.items():
        if start in names:
            continue
        fitting = [name for name in free if name.startswith(start)]
        fitting = [name for name in fitting if name in parameters.positional] or fitting
        if len(fitting) != 1 or fitting[0] in matched:
            problem = "is ambiguous" if fitting else "is not one that it takes"
            raise ValueError(f"the argument {_shown([start])} {problem}. It takes {_shown(names)}")
        matched[fitting[0]] = value
    empty = [name for name in parameters.positional if name not in matched]
    matched |= zip(empty, unnamed, strict=False)
    more = list(unnamed[len(empty) :])
    if more and not parameters.takes_more:
        raise ValueError(f"it has too many arguments. It takes {_shown(names)}")
    if lacking := [name for name in parameters.required if name not in matched]:
        raise ValueError(f"it lacks the argument {_shown(lacking)}")
    return matched, more


def _shown(names: Sequence[str]) -> str:
    """List names as R spells them, with dots where Python has underscores."""
    return listing((name.rstrip("_").replace("_", ".") for name in names), 12)


def whole(name: str, value: Any, least: int, most: int = 10_000) -> int:
    """Read an argument that must be one whole number."""
    if np.ndim(value) or isinstance(value, str | None) or value % 1 or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}")
    return int(value)


def switch(name: str, value: Any) -> bool:
    """Read an argument that must be TRUE or FALSE."""
    if np.ndim(value) or value not in (0, 1):
        raise ValueError(f"{name} must be TRUE or FALSE")
    return bool(value)
