"""Read the names of a simulation's estimators."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from jreg._api.arguments import several
from jreg._design.wording import suggestion
from jreg._engine.montecarlo.estimators import Estimator, GivenTerms, Selection
from jreg.errors import InputError, TooLargeError
from jreg.kernels._core.criteria import AIC, CRITERIA


def _omit(name: str, every: np.ndarray, terms: list[str], listed: str) -> Estimator:
    omitted = [listed] if listed in terms else [term.strip() for term in listed.split(",")]
    for term in omitted:
        if term not in terms:
            hint = suggestion(term, terms)
            raise InputError(f"{name} names {term!r}, which is not a term. {hint}")
    return GivenTerms(name, ~np.isin(terms, omitted))


# Each name, as messages show it, has a pattern and a maker. The maker takes the name as it was
# given, a mask of all the terms, their names, and the pattern's groups.
_NAMES: dict[str, tuple[str, Callable[..., Estimator]]] = {
    "ols": ("ols", lambda name, every, _: GivenTerms(name, every)),
    **{
        str(each): (str(each), lambda name, every, _: Selection(name, every, CRITERIA[name]))
        for each in CRITERIA.values()
        if each.penalty or each.cross_validated
    },
    "stepwise": ("stepwise", lambda name, every, _: Selection(name, every, AIC, stepwise=True)),
    "ridge(penalty)": (
        r"ridge(?:\((\d*\.?\d+(?:e[-+]?\d+)?)\))?",
        lambda name, every, _, penalty: GivenTerms(name, every, float(penalty or 1)),
    ),
    "omit(term, ...)": (r"omit\((.+)\)", _omit),
}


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
    for pattern, make in _NAMES.values():
        if match := re.fullmatch(pattern, name):
            return make(name, np.ones(len(terms), dtype=bool), terms, *match.groups())
    *others, last = map(repr, _NAMES)
    raise InputError(f"estimators has {name!r}; each must be {', '.join(others)} or {last}.")
