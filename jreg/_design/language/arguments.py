"""Match a call's arguments to a function's parameters, as R does."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from jreg._design.wording import listing

T = TypeVar("T")


class Parameters(NamedTuple):
    positional: list[str]
    named: list[str]  # These cannot be filled by position, like those after R's `...`.
    required: list[str]
    takes_more: bool
    keeps_state: bool


@functools.cache
def parameters_of(function: Callable[..., Any]) -> Parameters:
    every = inspect.signature(function).parameters
    own = [each for each in every.values() if each.name != "_state"]
    positional = [each for each in own if each.kind is each.POSITIONAL_OR_KEYWORD]
    return Parameters(
        [each.name for each in positional],
        [each.name for each in own if each.kind is each.KEYWORD_ONLY],
        [each.name for each in positional if each.default is each.empty],
        any(each.kind is each.VAR_POSITIONAL for each in own),
        "_state" in every,
    )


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
