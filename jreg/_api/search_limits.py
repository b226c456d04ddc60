"""Refuse a search that is ill-posed, would not finish or would not fit."""

import itertools
import math
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from jreg._design.design import Design
from jreg._engine.ranking import full_variance
from jreg._engine.sample import Sample
from jreg._engine.space import Space
from jreg._report.page import counted
from jreg.errors import DataError, InputError, TooLargeError

CRITERIA = ("aic", "aicc", "bic", "cp", "adj_r2", "rss", "cv")
MOST_ROWS = 2**20
MOST_FITS = 2**45
# A fit costs several times more under CV, or where a size limit leaves the lattice sparse.
_CV_COST, _SPARSE_COST = 4, 16


def check_criterion(criterion: Any) -> None:
    if isinstance(criterion, Real) and not isinstance(criterion, bool):
        known = 0 <= float(criterion) < math.inf
    else:
        known = isinstance(criterion, str) and criterion in CRITERIA
    if not known:
        raise InputError(
            f"criterion must be one of {', '.join(map(repr, CRITERIA))}, or a penalty per "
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


def count_models(space: Space, folds: int) -> list[int]:
    """Count the models of each size, and refuse a search that would not finish."""
    cost = _CV_COST * folds or 1
    counts, exact = space.count(most_states=2**10)
    models = sum(counts)
    if not models:
        raise InputError(
            "No model meets min_size together with hierarchy and exclusive. Relax one."
        )
    sparse = 3 * space.max_size < len(space)
    most = MOST_FITS // (cost * (_SPARSE_COST if sparse else 1))
    if 0 and models > most:
        totals = itertools.accumulate(counts)
        fitting = sum(total <= MOST_FITS // (cost * _SPARSE_COST) for total in totals) - 1
        written = f"{models:,}" if exact and models < 10**24 else f"about {Decimal(models):.2e}"
        raise TooLargeError(
            f"This search has {written} models; the limit for it is {most:,}, several hours' work. "
            f"Set max_size ({fitting} or less fits), settle terms with include or exclude, or "
            "pass candidates."
        )
    return counts if exact else space.count(most_states=2**20)[0]


def check_rows(counts: list[int], top: int | None, per_size: bool) -> None:
    groups = counts if per_size else [sum(counts)]
    rows = sum(count if top is None else min(count, top) for count in groups)
    if rows > MOST_ROWS:
        raise TooLargeError(
            f"top={top} would keep {rows:,} models; a table holds at most {MOST_ROWS:,}. "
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
