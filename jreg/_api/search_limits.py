"""Refuse a search that is ill-posed, would not finish or would not fit."""

import itertools
import math
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from jreg._design.design import Design
from jreg._engine.best import Best
from jreg._engine.ranking import full_variance
from jreg._engine.sample import Sample
from jreg._engine.space import Space
from jreg._engine.strategy import cost_per_model
from jreg._report.page import counted
from jreg.errors import DataError, InputError, TooLargeError

CRITERIA = ("aic", "aicc", "bic", "cp", "adj_r2", "rss", "cv")
MOST_ROWS, MOST_CELLS = 2**20, 2**27
MOST_FITS = 2**45
# Branch and bound is tried on up to this many optional terms without a time limit.
MOST_BOUNDED_TERMS = 128
# A fit costs this many times more under CV.
_CV_COST = 4
# The same for an averaged model, and for one that the walk reaches, per squared term.
_AVERAGED_COST, _WALKED_COST = 8, 4
CV_HAS_NO_BOUND = (
    "Cross-validation has no bound that would prune so large a search. Cross-validate the best few "
    "hundred by AIC instead: shortlist = jreg.subsets(formula, data, 'aic', top=300), then "
    "jreg.subsets(formula, data, 'cv', candidates=shortlist.table.terms)."
)


def check_max_vif(max_vif: Any) -> None:
    if max_vif is not None and not (isinstance(max_vif, Real) and float(max_vif) >= 1):
        raise InputError(
            f"max_vif must be a number, 1 or more, as every VIF is; found {max_vif!r}."
        )


def check_criterion(criterion: Any, *others: str) -> None:
    if isinstance(criterion, Real) and not isinstance(criterion, bool):
        known = 0 <= float(criterion) < math.inf
    else:
        known = isinstance(criterion, str) and criterion in CRITERIA + others
    if not known:
        raise InputError(
            f"criterion must be one of {', '.join(map(repr, CRITERIA + others))}, or a penalty per "
            f"parameter of 0 or more; found {criterion!r}."
        )


def leaving_a_residual(space: Space, n: int, intercept: bool) -> Space:
    """A model with as many coefficients as rows fits anything, so it is not ranked."""
    most = n - intercept - 1
    if most < max(space.min_size, space.included.sum()):
        raise DataError(
            f"There {'is' if n == 1 else 'are'} only {counted(n, 'complete row')}, and even the "
            "smallest model allowed leaves no residual degree of freedom. Add rows, or relax "
            "include and min_size."
        )
    return replace(space, max_size=min(space.max_size, most))


def count_models(space: Space, folds: int, unlimited: bool, ways_out: str) -> list[int]:
    """Count the models of each size, and refuse an enumeration that would not finish."""
    counts, exact = space.count(most_states=2**10)
    models = sum(counts)
    if not models:
        raise InputError(
            "No model meets min_size together with hierarchy and exclusive. Relax one."
        )
    cost = _CV_COST * folds or 1
    most = MOST_FITS // (cost * cost_per_model(space))
    if models > most and not unlimited:
        totals = enumerate(itertools.accumulate(counts))
        fitting = max(
            (
                size
                for size, total in totals
                if total * cost * cost_per_model(replace(space, max_size=size)) <= MOST_FITS
            ),
            default=0,
        )
        raise TooLargeError(
            f"This search has {counted(models, 'model', exact)}; the limit for it is "
            f"{most:,}, several hours' work. "
            f"Set max_size ({fitting} or less fits), settle terms with include or exclude, or "
            f"set time_limit for the best found by then. {ways_out}".strip()
        )
    # Counting may take long only beside an enumeration, which takes longer.
    return counts if exact else space.count(most_states=2**15 if models > most else 2**20)[0]


def check_rows(counts: list[int], top: int | None, per_size: bool, terms: int) -> None:
    groups = counts if per_size else [sum(counts)]
    rows = sum(count if top is None else min(count, top) for count in groups)
    if rows > (most := min(MOST_ROWS, MOST_CELLS // max(terms, 1))):
        raise TooLargeError(
            f"top={top} would keep {rows:,} models; a table holds at most {most:,}. "
            "Set a smaller top, lower max_size, or settle terms with include or exclude."
        )


def check_rankable(sample: Sample, criterion: str | float, design: Design) -> None:
    if not sample.total:
        raise DataError(
            f"The response {design.formula.response.name!r} is constant, so every model fits it "
            "exactly and there is nothing to rank."
        )
    if criterion == "cp" and np.isnan(full_variance(sample)):
        raise DataError(
            "criterion='cp' needs the full model's error variance, but that model fits the "
            f"{counted(sample.n, 'row')} exactly. Use another criterion, such as 'aicc' or 'cv'."
        )


def obstacle_to_bound(criterion: str | float, method: str, design: Design, space: Space) -> str:
    """Why branch and bound cannot be left to finish this search, if it cannot."""
    if criterion == "cv":
        return CV_HAS_NO_BOUND
    if method == "enumerate":
        return "method='auto' can use branch and bound instead."
    if design.widths.sum() + design.formula.intercept >= design.nobs:
        return "Branch and bound needs more rows than the largest model has coefficients."
    if (~space.included).sum() > MOST_BOUNDED_TERMS:
        return f"Past {MOST_BOUNDED_TERMS} terms, branch and bound needs a time_limit."
    return ""


def require_a_model(masks: np.ndarray, best: Best, models: int) -> None:
    if not len(masks):
        raise InputError(
            f"None of the {counted(models, 'model')} can be ranked: each has a term that adds "
            "no rank, leaves no residual degree of freedom"
            + (f" or has a VIF above max_vif={best.max_vif:g}" if best.max_vif else "")
            + ". Relax include, min_size or max_vif."
        )


def count_averaged(space: Space, max_vif: float | None) -> list[int]:
    """Count the models of each size, and refuse an average that would not finish."""
    counts = count_models(space, 0, True, "")
    # Under a cap on VIFs or a tight size limit, each model is reached by the walk.
    walked = max_vif is not None or cost_per_model(space) > 1
    most = MOST_FITS // (_WALKED_COST * len(space) ** 2 if walked else _AVERAGED_COST)
    if sum(counts) > most:
        raise TooLargeError(
            f"This average has {counted(sum(counts), 'model')}; the limit for it is {most:,}, "
            f"several hours' work. Lower max_size, or settle terms with include or exclude."
        )
    return counts
