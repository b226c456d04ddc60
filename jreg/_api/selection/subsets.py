"""Search the subsets of a formula's terms, and tabulate the best."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from jreg._api.arguments import require_choice
from jreg._api.fit.lm import Fit
from jreg._api.reduction import reduce
from jreg._api.selection import limits
from jreg._api.selection.options import Options
from jreg._api.selection.search import Search, problem_of
from jreg._api.selection.time_limit import affordable_terms, keep_what_fits, leaving_time_for_table
from jreg._api.statistics import criteria_columns, distances
from jreg._design.binding import caller_scope
from jreg._design.design import Design
from jreg._design.folds import DEFAULT_FOLDS, read_folds
from jreg._engine.linear.exact_fit import Measures
from jreg._engine.linear.lists import describe, sizes
from jreg._engine.runtime import blas
from jreg._engine.runtime.hardware import Run
from jreg._engine.runtime.progress import one_call
from jreg._engine.search import strategy
from jreg._engine.search.candidates import score_listed
from jreg._engine.search.leaderboard import Entries, Leaderboard
from jreg._engine.search.spec import Spec
from jreg._folds import Folds
from jreg._report.page import (
    Copied,
    Forwarded,
    Printable,
    Sections,
    counted,
    number,
    rows_used,
    written_models,
)
from jreg.errors import InputError
from jreg.kernels._core.criteria import Criterion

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
    time_limit: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    devices: Any = None,
    dtype: Any = None,
    progress: bool | None = None,
) -> "Subsets":
    """Find the best subsets of a formula's terms, exactly.

    Args:
        formula: The largest model as a formula, or a matrix X.
        data: A pandas, Polars or Arrow table, or the response y.
        criterion: "aic", "aicc", "bic", "ebic", "cp", "adj_r2", "rss", "cv", or a penalty per
            parameter.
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
        folds: A count, "loo", a column's name, a label per row, a scikit-learn splitter or a list
            of (train, test) pairs.
        seed: Shuffles the rows into a count of folds.
        weights: A column's name, or a weight per row.
        intercept: False leaves the intercept out.
        method: "enumerate", "bound" (branch and bound), or "auto" for the faster.
        time_limit: Seconds for the whole call. It returns the best so far, with a proved ``gap``.
        checkpoint: A file to save progress in every few seconds. The same call resumes from it.
        devices: "all", a kind such as "gpu", or JAX devices. By default, JAX's default device.
        dtype: "float32" or "float64", for screening. The result is the same, and in float64.
        progress: By default a bar appears after a second in a terminal or notebook.

    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 6))
    >>> subsets(X, X[:, 1] - X[:, 4] + rng.normal(size=100), criterion=10).table.terms[0]
    ('x2', 'x5')
    """
    options = Options.read(locals(), "ebic")
    require_choice("method", method, "auto", "enumerate", "bound")
    if method == "bound" and (top is None or candidates is not None):
        raise InputError(
            "top=None and candidates score every model, which leaves nothing for method='bound' "
            "to prune. Use method='auto'."
        )
    search, table = Search.read(formula, data, options, caller_scope())
    row_folds = read_folds(folds, seed, search.design, table)
    fold_count = row_folds.count(search.design.nobs)
    if method == "bound" and options.criterion.cross_validated and row_folds.pairs:
        raise InputError(f"method='bound' cannot rank by these folds. {limits.FOLDS_LACK_BOUND}")
    counts = search.count(fold_count, not row_folds.pairs)
    limits.check_rows(counts, top, per_size, len(search.space))
    with blas.single_threaded(), one_call("Searching"):
        if not (terms := affordable_terms(search, fold_count, candidates is None)):
            return _run(search, row_folds, counts, checkpoint)
        short = search.keeping(terms)
        found = _run(short, row_folds, short.count(fold_count), None)
    # Nothing is known of the models with other terms, and Cp needs the largest of those.
    without_cp = found.table.assign(cp=np.nan)
    return replace(found, n_models=sum(counts), exact=False, gap=math.inf, _table=without_cp)


def _run(search: Search, folds: Folds, counts: list[int], checkpoint: Any) -> "Subsets":
    spec, options = search.spec(reduce(search.design, folds), counts), search.options
    candidates, method = search.constraints.candidates, str(options.method)
    packed = None if candidates is None else np.packbits(candidates, axis=1)
    listed = None if packed is None else packed.tobytes()
    board, run = search.start(spec, checkpoint, options.run, method=method, candidates=listed)
    if (every := _every_model(spec, packed, run)) is not None:
        return _result(board, every, search.design, "enumerate", run)
    searching = leaving_time_for_table(run, spec)
    if packed is None:
        method = strategy.search(board, method, searching)
    else:
        method, parents = "enumerate", search.design.formula.parents()
        score_listed(
            board, packed, lambda some: search.constraints.spared(some, parents), searching
        )
    keep_what_fits(board, run)
    if not len(board.kept.size) and len(board.threats()[0]):
        raise InputError("time_limit passed before any admissible model was found. Raise it.")
    limits.require_a_model(board)
    # A bar that was asked for is the search's. The table gets one only if it takes long.
    quiet = replace(run, progress=run.progress and None)
    return _result(board, board.kept.packed, search.design, method, quiet)


def _every_model(spec: Spec, candidates: np.ndarray | None, run: Run) -> np.ndarray | None:
    """List the models if the table is sure to hold them all, which leaves nothing to search."""
    if spec.top is not None or spec.max_vif or run.checkpoint or run.deadline < math.inf:
        return None
    sample = spec.sample
    if sample.width > spec.ranking.max_rank or not sample.kept.all() or spec.problem.mixed.any():
        return None
    if candidates is not None:
        return candidates if len(candidates) else None
    # The list is made by way of the models that are too small.
    counts, exact = replace(spec.space, min_size=0).count(2**20)
    few = exact and sum(counts) <= 4 * spec.models
    return spec.space.packed_subsets(sum(counts)) if few else None


def _result(
    board: Leaderboard, packed: np.ndarray, design: Design, method: str, run: Run
) -> "Subsets":
    spec, exact = board.spec, not len(board.threats()[0])
    criterion, found = spec.criterion, describe(spec.problem, packed, run)
    size, error = sizes(packed), found.cv if criterion.cross_validated else found.rss
    # Among fits that are nearly exact, the table's own rounding decides the order.
    order, winner = board.rank_again(Entries(packed, size, found.rank, error))
    found, packed = Measures(*(field[order] for field in found)), packed[order]
    raw, masks = found, spec.space.unpack(packed)
    if (with_raw := design.with_raw_powers()) is not design:
        # The search ran on orthogonal polynomials, but collinearity is the raw powers'.
        on_raw = problem_of(with_raw, reduce(with_raw), masks.min(axis=0))
        quiet = replace(run, progress=run.progress and None)
        raw = describe(on_raw, packed, quiet, cv=False)
    columns = {
        "terms": design.formula.names(masks),
        "size": size[order],
        **criteria_columns(spec.sample, found.rss, size[order], found.rank, criterion, found.cv),
        "max_vif": raw.max_vif,
        "condition": raw.condition,
    }
    values = columns[criterion.column]
    delta = distances(values, values[winner])
    # Tied models go by size, and would otherwise be out of order in the last digits.
    columns["delta"] = delta if spec.per_size else np.maximum.accumulate(delta)
    table = pd.DataFrame(columns)
    gap, device = 0.0 if exact else _gap(board, table), run.hardware.describe()
    return Subsets(
        criterion.name, spec.models, method, exact, gap, device, table, masks, winner, design
    )


@dataclass(frozen=True, repr=False, eq=False)
class Subsets(Printable):
    """The result of a search."""

    criterion: str | float
    n_models: int
    method: str
    exact: bool
    # By how much, at most, an unseen model beats the best (of its size, with per_size).
    gap: float
    device: str
    _table: pd.DataFrame
    _masks: np.ndarray
    _winner: int
    _design: Design

    table = Copied[pd.DataFrame](
        "A row per model, best first, or by size and then best first with ``per_size``."
    )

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

    nobs = Forwarded[int]("_design.nobs", "The number of rows with positive weight.")
    dropped_rows = Forwarded[pd.Index](
        "_design.dropped_rows", "The labels of the rows left out of every model for missing values."
    )

    def _sections(self) -> Sections:
        criterion = Criterion.of(self.criterion)
        winner = self._design.formula.keeping(np.flatnonzero(self._masks[self._winner]))
        yield f"Best {'' if self.exact else 'so far '}by {criterion}: {winner}"
        if not self.exact:
            yield f"Out of time. No unseen model is better by more than {number(self.gap)}."
        yield f"{counted(self.n_models, 'model')} on {rows_used(self.nobs, len(self.dropped_rows))}"
        columns = dict.fromkeys(["size", criterion.column, "delta", "r2", "max_vif", "terms"])
        shown = self._table.head(_SHOWN_ROWS)[list(columns)]
        yield shown.assign(terms=written_models(shown.terms, self._table.terms[self._winner]))
        if more := len(self._table) - len(shown):
            yield f"and {more:,} more in .table"


def design_of(found: Subsets) -> Design:
    return found._design


def _gap(board: Leaderboard, table: pd.DataFrame) -> float:
    """Return how far the criterion's bound on unseen models lies beyond the best found."""
    sample, criterion = board.spec.sample, board.spec.criterion
    error, size, rank = board.threats()
    bounds = criteria_columns(sample, error, size, rank, criterion, error)
    sign, column = criterion.sign, criterion.column
    found = np.full(len(board.unseen), np.inf)
    np.minimum.at(found, table["size"], sign * table[column])
    found = found[size] if board.spec.per_size else np.full(len(size), found.min())
    unseen = sign * bounds[column]
    return float((found[found > unseen] - unseen[found > unseen]).max(initial=0))
