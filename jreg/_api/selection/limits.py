"""Refuse a search that is ill-posed, would not finish or would not fit."""

import bisect
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jreg._api.selection.options import Options
from jreg._design.design import Design
from jreg._engine.linear.sample import Sample
from jreg._engine.search.leaderboard import Leaderboard
from jreg._engine.search.space import Space
from jreg._engine.search.spec import full_variance
from jreg._engine.search.strategy import cost_per_model, is_few_terms, most_listed
from jreg._report.page import counted
from jreg.errors import DataError, InputError, TooLargeError
from jreg.kernels._core.criteria import Criterion

# A result's table has at most so many rows, and so many rows times terms.
MOST_ROWS, MOST_CELLS = 2**20, 2**27
# Enumeration takes several hours for this many fits.
MOST_FITS = 2**45
# Without a time limit, branch and bound is tried on up to so many optional terms, and under CV.
MOST_BOUNDED_TERMS = (128, 80)
# The search by pairs is as quick as enumeration if each term has this many candidates.
_CANDIDATES_AT_FULL_PACE = 32
# A fit costs this many times more under CV.
_CV_COST = 4
# An averaged model costs this many fits, or if the walk reaches it, this many per squared term.
_AVERAGED_COST, _WALKED_COST = 8, 4
# A quick count keeps so many partial choices. A careful one keeps so many bits of them, or fewer
# under a time limit.
_QUICK_STATES, _COUNTED_BITS, _COUNTED_BITS_A_SECOND = 2**10, 2**28, 2**19
FOLDS_LACK_BOUND = (
    "Branch and bound needs folds that hold each row out once. With others, cross-validate the "
    "best few hundred by AIC instead: shortlist = jreg.subsets(formula, data, 'aic', top=300), "
    "then jreg.subsets(formula, data, 'cv', candidates=shortlist.table.terms)."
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


def count_searched(
    design: Design, space: Space, options: Options, folds: int, each_row_once: bool
) -> list[int]:
    """Count the models of each size, and refuse a search that would not finish."""
    # Only `subsets` has a method, so only it is advised to change that or to set a time limit.
    method, cv = options.method, options.criterion.cross_validated
    obstacle = _obstacle_to_bound(design, space, options)
    obstacle = FOLDS_LACK_BOUND if cv and not each_row_once else obstacle
    advice = f" {obstacle}"
    if method and not obstacle:
        advice = " method='auto' can use branch and bound instead."
    # Among models that fit almost any response exactly, the best by then is worthless.
    if method and not (_is_wide(design) and 2 * space.max_size > design.nobs):
        advice = " Or set time_limit for the best found by then." + advice

    def most(space: Space) -> int:
        quick = (each_row_once or not cv) and len(space) >= _CANDIDATES_AT_FULL_PACE * space.budget
        if quick and is_few_terms(space, design.widths, options.max_vif):
            return MOST_FITS
        return MOST_FITS // ((_CV_COST * folds if cv else 1) * cost_per_model(space))

    enumerated = obstacle or method == "enumerate"
    return _count("search", space, options, most, advice if enumerated else None)


def count_averaged(space: Space, options: Options) -> list[int]:
    def most(space: Space) -> int:
        # Under a cap on VIFs or a tight size limit, each model is reached by the walk.
        walked = options.max_vif is not None or cost_per_model(space) > 1
        return MOST_FITS // (_WALKED_COST * len(space) ** 2 if walked else _AVERAGED_COST)

    return _count("average", space, options, most, "")


def _count(
    job: str, space: Space, options: Options, most: Callable[[Space], int], advice: str | None
) -> list[int]:
    """Refuse more than the ``most`` models with this advice, or never if it is None."""
    counts, exact = space.count(most_states=_QUICK_STATES)
    if not sum(counts):
        raise InputError(
            "No model meets min_size together with hierarchy and exclusive. Relax one."
        )
    too_many = sum(counts) > most(space)
    if too_many and advice is not None and options.time_limit is None:
        raise TooLargeError(
            f"This {job} has {counted(sum(counts), 'model', exact)}; the limit for it is "
            f"{most(space):,}, several hours' work. {_smaller(space, most, options)}{advice}"
        )
    if exact:
        return counts
    # Counting may take long only beside an enumeration, which takes longer.
    states = min(2**15 if too_many else 2**20, _COUNTED_BITS // len(space))
    if options.time_limit is not None:
        states = int(min(states, options.time_limit * _COUNTED_BITS_A_SECOND / len(space)))
    return space.count(most_states=states)[0] if states > _QUICK_STATES else counts


def _smaller(space: Space, most: Callable[[Space], int], options: Options) -> str:
    """Advise a ``max_size`` that takes minutes rather than hours, counted as that call will be."""

    def too_large(size: int) -> bool:
        listed = most_listed(space, options.run.tuning) or math.inf
        advised = min(most(replace(space, max_size=size)) // 16, listed)
        return sum(space.count(_QUICK_STATES, size)[0]) > advised

    # By doubling and then halving the step, since small sizes are the quickest to count.
    least = size = max(space.min_size, int(space.included.sum()))
    step = 4
    while size + step < space.max_size and not too_large(size + step):
        size, step = size + step, 2 * step
    size += bisect.bisect(range(size, min(size + step, space.max_size)), False, key=too_large)
    if size == least:
        return "Lower min_size and max_size, or leave terms out with exclude."
    return f"Set max_size ({size - 1} or less fits), or settle terms with include or exclude."


def check_rows(counts: list[int], top: int | None, per_size: bool, terms: int) -> None:
    groups = counts if per_size else [sum(counts)]
    rows = sum(count if top is None else min(count, top) for count in groups)
    if rows > (most := min(MOST_ROWS, MOST_CELLS // max(terms, 1))):
        raise TooLargeError(
            f"top={top} would keep {rows:,} models; a table holds at most {most:,}. "
            "Set a smaller top, lower max_size, or settle terms with include or exclude."
        )


def check_rankable(sample: Sample, criterion: Criterion, design: Design) -> None:
    if not sample.total:
        raise DataError(
            f"The response {design.formula.response.name!r} is constant, so every model fits it "
            "exactly and there is nothing to rank."
        )
    if not criterion.logarithmic and np.isnan(full_variance(sample)):
        raise DataError(
            f"criterion='{criterion}' needs the full model's error variance, but that model fits "
            f"the {counted(sample.n, 'row')} exactly. Use another criterion, such as 'aicc' or "
            "'cv'."
        )


def _is_wide(design: Design) -> bool:
    return bool(design.widths.sum() + design.formula.intercept >= design.nobs)


def _obstacle_to_bound(design: Design, space: Space, options: Options) -> str:
    """Say why branch and bound cannot be left to finish a search of these terms, if it cannot."""
    if _is_wide(design):
        return "Branch and bound needs more rows than the largest model has coefficients."
    cv = options.criterion.cross_validated
    few = not cv and is_few_terms(space, design.widths, options.max_vif)
    if (~space.included).sum() > (most := MOST_BOUNDED_TERMS[cv]) and not few:
        return f"Past {most} terms, branch and bound may never finish."
    return ""


def require_a_model(board: Leaderboard) -> None:
    models, max_vif = board.spec.models, board.spec.max_vif
    if not len(board.kept.size):
        raise InputError(
            f"None of the {counted(models, 'model')} can be ranked: each has a term that adds "
            "no rank, leaves no residual degree of freedom"
            + (f" or has a VIF above max_vif={max_vif:g}" if max_vif else "")
            + ". Relax include, min_size or max_vif."
        )
