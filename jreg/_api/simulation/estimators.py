"""Read the names of a simulation's estimators."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from jreg._api.arguments import several
from jreg._design.wording import suggestion
from jreg._engine.montecarlo.estimators import Estimator, GivenTerms, Selection
from jreg.errors import InputError, TooLargeError
from jreg.kernels.criteria import AIC, CRITERIA


def _penalized(name: re.Match, terms: list[str], penalty: float = 0.0) -> Estimator:
    return GivenTerms(name[0], np.ones(len(terms), dtype=bool), penalty)


def _best_subset(name: re.Match, terms: list[str]) -> Estimator:
    return Selection(name[0], CRITERIA[name[0]])


def _omit(name: re.Match, terms: list[str]) -> Estimator:
    mask = np.ones(len(terms), dtype=bool)
    for term in [name[1]] if name[1] in terms else map(str.strip, name[1].split(",")):
        if term not in terms:
            raise InputError(
                f"{name[0]} names {term!r}, which is not a term. {suggestion(term, terms)}"
            )
        mask[terms.index(term)] = False
    return GivenTerms(name[0], mask)


# Each row has a name as messages show it, the pattern that reads it, and what makes the estimator
# from the match and the terms' names.
_ESTIMATORS: list[tuple[str, str, Callable[[re.Match, list[str]], Estimator]]] = [
    ("ols", "ols", _penalized),
    *(
        (name, name, _best_subset)
        for name, criterion in CRITERIA.items()
        if isinstance(name, str) and (criterion.penalty or criterion.cross_validated)
    ),
    ("stepwise", "stepwise", lambda name, terms: Selection(name[0], AIC, stepwise=True)),
    (
        "ridge(penalty)",
        r"ridge(?:\((\d*\.?\d+(?:e[-+]?\d+)?)\))?",
        lambda name, terms: _penalized(name, terms, float(name[1] or 1)),
    ),
    ("omit(term, ...)", r"omit\((.+)\)", _omit),
]


def read_estimators(given: Any, terms: list[str]) -> list[Estimator]:
    estimators = [_read(name, terms) for name in dict.fromkeys(map(str, several(given)))]
    if not estimators:
        raise InputError("estimators is empty. Name at least one, such as 'ols'.")
    if len(terms) > (most := min(each.most_terms for each in estimators)):
        raise TooLargeError(
            f"Selection in every replicate takes at most {most} terms; beta has {len(terms)}."
        )
    return estimators


def _read(name: str, terms: list[str]) -> Estimator:
    for _, pattern, make in _ESTIMATORS:
        if match := re.fullmatch(pattern, name):
            return make(match, terms)
    *others, last = (repr(shown) for shown, _, _ in _ESTIMATORS)
    raise InputError(f"estimators has {name!r}; each must be {', '.join(others)} or {last}.")
