"""Search the subsets of a formula's terms."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from jreg._api import search_limits
from jreg._api.constraints import Constraints, whole_number
from jreg._api.subsets_result import Subsets, tabulate
from jreg._design.design import bind, caller_scope, read
from jreg._design.folds import DEFAULT_FOLDS, fold_count, read_folds
from jreg._engine.best import Best
from jreg._engine import walk
from jreg._engine.listed import score_candidates
from jreg._engine.measure import Problem
from jreg._engine.ranking import Ranking
from jreg._engine.sample import reduce_rows
from jreg._report.page import counted
from jreg.errors import InputError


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
) -> Subsets:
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
    design = bind(constraints.formula, table, weights, caller_scope(), constraints.assured())
    row_folds = read_folds(folds, seed, design, table)

    rows, intercept = len(design.response), design.formula.intercept
    space = search_limits.leaving_a_residual(constraints.space, design.nobs, intercept)
    if listed is None:
        counts = search_limits.count_models(
            space, fold_count(row_folds, rows) * (criterion == "cv")
        )
    else:
        counts = np.bincount(listed[0].sum(axis=1)).tolist()
    search_limits.check_rows(counts, top, per_size)

    sample = reduce_rows(design.block, design.weights, rows, intercept, row_folds)
    problem = Problem.of(sample, design.widths, space.included)
    search_limits.check_rankable(problem.sample, criterion, design)
    best = Best(problem, space, counts, Ranking.of(criterion, problem.sample), top, per_size, max_vif)
    if listed is None:
        walk.search(best, sum(counts), method == "bound", progress, np.inf)
    else:
        score_candidates(best, *listed, progress, np.inf)
    masks, winner = best.result()
    if not len(masks):
        raise InputError(
            f"None of the {counted(sum(counts), 'model')} can be ranked: each has a term that adds "
            "no rank, leaves no residual degree of freedom"
            + (f" or has a VIF above max_vif={max_vif}" if max_vif else "")
            + ". Relax include, min_size or max_vif."
        )
    # A bar that was asked for is the search's; the table gets one only if it takes long.
    found = tabulate(
        problem, design, masks, criterion, winner, False if progress is False else None
    )
    return Subsets(criterion, sum(counts), "enumerate", True, "cpu", found, masks, winner, design)


def _check_options(criterion: Any, top: Any, max_vif: Any, method: Any) -> None:
    search_limits.check_criterion(criterion)
    if top is not None:
        whole_number("top", top, 1)
    if max_vif is not None and not (isinstance(max_vif, Real) and float(max_vif) >= 1):
        raise InputError(
            f"max_vif must be a number, 1 or more, as every VIF is; found {max_vif!r}."
        )
    if method not in ("auto", "enumerate", "bound"):
        raise InputError(f"method must be 'auto' or 'enumerate'; found {method!r}.")
