"""Search the subsets of a formula's terms."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from jreg._api.constraints import Constraints, whole_number
from jreg._api.lm import Fit
from jreg._api.statistics import fit_statistics
from jreg._design.design import Design, bind, caller_scope, read
from jreg._design.folds import DEFAULT_FOLDS, read_folds
from jreg._engine.best import Best
from jreg._engine.enumeration import enumerate_subsets
from jreg._engine.listed import describe, score_candidates
from jreg._engine.measure import Problem
from jreg._engine.ranking import Ranking, full_variance
from jreg._engine.sample import Sample, reduce_rows
from jreg._engine.space import Space
from jreg._report.page import Part, Printable, counted, rows_used
from jreg.errors import DataError, InputError, TooLargeError
from jreg.kernels import criteria

CRITERIA = ("aic", "aicc", "bic", "cp", "adj_r2", "rss", "cv")
MOST_ROWS = 2**20
MOST_FITS = 2**45
# A fit costs several times more under CV, or where a size limit leaves the lattice sparse.
_CV_COST, _SPARSE_COST = 4, 16
_SHOWN_ROWS = 30


def subsets(
    formula: Any,
    data: Any,
    criterion: str | float = "aic",
    top: int | None = 10,
    *,
    per_size: bool = False,
    include: Iterable[str] = (),
    exclude: Iterable[str] = (),
    min_size: int = 0,
    max_size: int | None = None,
    hierarchy: bool = True,
    exclusive: Iterable[Iterable[str]] = (),
    max_vif: float | None = None,
    candidates: Iterable[Iterable[str]] | None = None,
    folds: Any = DEFAULT_FOLDS,
    seed: int = 0,
    weights: Any = None,
    intercept: bool = True,
    method: str = "auto",
    progress: bool | None = None,
) -> "Subsets":
    """Find the best subsets of a formula's terms, exactly.

    Args:
        formula: The largest model as a formula, or a matrix X.
        data: A pandas, Polars or Arrow table, or the response y.
        criterion: "aic", "aicc", "bic", "cp", "adj_r2", "rss", "cv", or a penalty per parameter.
        top: How many models to keep. None keeps them all.
        per_size: Keep the ``top`` best of each size.
        include: Terms that are in every model.
        exclude: Terms that are in none.
        min_size: The fewest terms, not counting the intercept.
        max_size: The most terms.
        hierarchy: ``a:b`` needs ``a`` and ``b``; ``I(x^3)`` needs ``I(x^2)`` and ``x``.
        exclusive: Groups of terms. A model has at most one of each group.
        max_vif: Rank only models whose every VIF, or GVIF^(1/df), is at most this.
        candidates: Score just these lists of terms.
        folds: A count, "loo", a column's name, a label per row or a scikit-learn splitter.
        seed: Shuffles the rows into a count of folds.
        weights: A column's name, or a weight per row.
        intercept: False leaves the intercept out.
        method: "auto" or "enumerate".
        progress: By default a bar appears after a second in a terminal or notebook.

    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 6))
    >>> subsets(X, X[:, 1] - X[:, 4] + rng.normal(size=100), criterion=10).table.terms[0]
    ('x2', 'x5')
    """
    _check_options(criterion, top, max_vif, method)
    parsed, table = read(formula, data, intercept, weights, folds)
    constraints = Constraints(parsed, include, exclude, min_size, max_size, hierarchy, exclusive)
    listed = None if candidates is None else constraints.read_candidates(candidates)
    space = constraints.space
    included = np.flatnonzero(space.included).tolist()
    assured = [
        [*needed, *(t for t in included if t < own or not space.included[own])]
        for own, needed in enumerate(space.parents)
    ]
    design = bind(constraints.formula, table, weights, caller_scope(), assured)
    row_folds = read_folds(folds, seed, design, table)

    rows = len(design.response)
    n = rows if design.weights is None else int(np.count_nonzero(design.weights))
    space = _leaving_a_residual(space, n, design.formula.intercept)
    if listed is None:
        fold_count = (
            n
            if isinstance(row_folds, str)
            else len(row_folds)
            if isinstance(row_folds, list)
            else row_folds.max() + 1
        )
        counts = _count(space, _CV_COST * int(fold_count) if criterion == "cv" else 1)
    else:
        counts = np.bincount(listed[0].sum(axis=1)).tolist()
    _check_rows(counts, top, per_size)

    sample = reduce_rows(design.block, design.weights, rows, design.formula.intercept, row_folds)
    problem = Problem.of(sample, design.widths, space.included)
    _check_rankable(problem.sample, criterion, design)
    best = Best(problem, space, Ranking.of(criterion, problem.sample), top, per_size, max_vif)
    if listed is None:
        enumerate_subsets(best, sum(counts), progress)
    else:
        score_candidates(best, *listed, progress)
    masks, winner = best.result()
    if not len(masks):
        raise InputError(
            f"None of the {counted(sum(counts), 'model')} can be ranked: each has a term that adds "
            "no rank, leaves no residual degree of freedom"
            + (f" or has a VIF above max_vif={max_vif}" if max_vif else "")
            + ". Relax include, min_size or max_vif."
        )
    # A bar that was asked for is the search's; a short table needs none of its own.
    found = _tabulate(
        problem,
        design,
        masks,
        criterion,
        winner,
        progress if len(masks) > 2**14 else progress and None,
    )
    return Subsets(criterion, sum(counts), "enumerate", True, "cpu", found, masks, winner, design)


@dataclass(frozen=True, repr=False, eq=False)
class Subsets(Printable):
    """The result of a search."""

    criterion: str | float
    n_models: int
    method: str
    exact: bool
    device: str
    _table: pd.DataFrame
    _masks: np.ndarray
    _winner: int
    _design: Design

    @property
    def table(self) -> pd.DataFrame:
        """A row per model, best first, or by size and then best first with ``per_size``."""
        return self._table.copy()

    @property
    def best(self) -> Fit:
        """The best model by the criterion, of any size."""
        return self.fit(self._winner)

    def fit(self, row: int = 0) -> Fit:
        """The model in a row of the table, on the search's rows."""
        count = len(self._masks)
        if not isinstance(row, Integral) or not -count <= row < count:
            raise InputError(
                f"row must be a position in the table, 0 to {count - 1}; found {row!r}."
            )
        return Fit.of(self._design.keeping(np.flatnonzero(self._masks[row])))

    @property
    def nobs(self) -> int:
        """The number of rows with positive weight."""
        weights = self._design.weights
        return len(self._design.response) if weights is None else int(np.count_nonzero(weights))

    @property
    def dropped_rows(self) -> pd.Index:
        """The labels of the rows left out of every model for missing values."""
        return self._design.dropped_rows

    def _parts(self) -> Sequence[Part]:
        named = isinstance(self.criterion, str)
        column = self.criterion if named else "criterion"
        shown = self._table.head(_SHOWN_ROWS)[
            list(dict.fromkeys(["size", column, "delta", "r2", "max_vif", "terms"]))
        ]
        winner = self._design.formula.keeping(np.flatnonzero(self._masks[self._winner]))
        parts: list[Part] = [
            f"Best by {self.criterion if named else f'a penalty of {self.criterion:g}'}: {winner}",
            f"{counted(self.n_models, 'model')} on {rows_used(self.nobs, len(self.dropped_rows))}",
            shown.assign(terms=[" + ".join(terms) or "(none)" for terms in shown.terms]),
        ]
        if len(self._table) > _SHOWN_ROWS:
            parts.append(f"and {len(self._table) - _SHOWN_ROWS:,} more in .table")
        return parts


def _check_options(criterion: Any, top: Any, max_vif: Any, method: Any) -> None:
    penalty = isinstance(criterion, Real) and not isinstance(criterion, bool)
    if not (
        0 <= criterion < math.inf
        if penalty
        else isinstance(criterion, str) and criterion in CRITERIA
    ):
        raise InputError(
            f"criterion must be one of {', '.join(map(repr, CRITERIA))}, or a penalty per "
            f"parameter of 0 or more; found {criterion!r}."
        )
    if top is not None:
        whole_number("top", top, 1)
    if max_vif is not None and not (isinstance(max_vif, Real) and max_vif >= 1):
        raise InputError(
            f"max_vif must be a number, 1 or more, as every VIF is; found {max_vif!r}."
        )
    if method not in ("auto", "enumerate"):
        raise InputError(f"method must be 'auto' or 'enumerate'; found {method!r}.")


def _leaving_a_residual(space: Space, n: int, intercept: bool) -> Space:
    """A model with as many coefficients as rows fits anything, so it is not ranked."""
    most = n - intercept - 1
    if most < max(space.min_size, space.included.sum()):
        raise DataError(
            f"There {'is' if n == 1 else 'are'} only {counted(n, 'complete row')}, and even the "
            "smallest model allowed leaves no residual degree of freedom. Add rows, or relax "
            "include and min_size."
        )
    return replace(space, max_size=min(space.max_size, most))


def _count(space: Space, cost: int) -> list[int]:
    """Count the models of each size, and refuse a search that would not finish."""
    counts, exact = space.count(most_states=2**10)
    models = sum(counts)
    if not models:
        raise InputError(
            "No model meets min_size together with hierarchy and exclusive. Relax one."
        )
    sparse = 3 * space.max_size < len(space)
    most = MOST_FITS // (cost * (_SPARSE_COST if sparse else 1))
    if models > most:
        totals = itertools.accumulate(counts)
        fitting = sum(total <= MOST_FITS // (cost * _SPARSE_COST) for total in totals) - 1
        written = f"{models:,}" if exact and models < 10**24 else f"about {Decimal(models):.2e}"
        raise TooLargeError(
            f"This search has {written} models; the limit for it is {most:,}, several hours' work. "
            f"Set max_size ({fitting} or less fits), settle terms with include or exclude, or "
            "pass candidates."
        )
    return counts if exact else space.count(most_states=2**20)[0]


def _check_rows(counts: list[int], top: int | None, per_size: bool) -> None:
    groups = counts if per_size else [sum(counts)]
    rows = sum(count if top is None else min(count, top) for count in groups)
    if rows > MOST_ROWS:
        raise TooLargeError(
            f"top={top} would keep {rows:,} models; a table holds at most {MOST_ROWS:,}. "
            "Set a smaller top, lower max_size, or settle terms with include or exclude."
        )


def _check_rankable(sample: Sample, criterion: str | float, design: Design) -> None:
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


def _tabulate(
    problem: Problem,
    design: Design,
    masks: np.ndarray,
    criterion: str | float,
    winner: int,
    progress: bool | None,
) -> pd.DataFrame:
    sample, found = problem.sample, describe(problem, masks, progress)
    rank = found.rank + sample.intercept
    names = np.array([term.name for term in design.formula.terms], dtype=object)
    figures = fit_statistics(sample, found.rss, rank)
    loglik = figures.pop("loglik")
    columns = {
        "terms": [tuple(names[mask]) for mask in masks],
        "size": masks.sum(axis=1),
        **figures,
        "cp": criteria.mallows_cp(found.rss, rank, sample.n, full_variance(sample)),
        "cv": found.cv * sample.total / sample.held_out,
        "max_vif": found.max_vif,
        "condition": found.condition,
    }
    if not isinstance(criterion, str):
        columns["criterion"] = criteria.information(criterion, loglik, rank, sample.n)
    values = columns[criterion if isinstance(criterion, str) else "criterion"]
    # Exact fits all have an AIC of -inf, and tie.
    differs = values != values[winner]
    columns["delta"] = np.abs(
        np.subtract(values, values[winner], np.zeros(len(masks)), where=differs)
    )
    return pd.DataFrame(columns)
