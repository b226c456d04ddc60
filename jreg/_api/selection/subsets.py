"""Search the subsets of a formula's terms."""

import math
import os
import time
from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from jreg._api.arguments import whole_number
from jreg._api.devices import read_hardware
from jreg._api.fit.estimates import read_reducible, reduce
from jreg._api.selection import limits
from jreg._api.selection.constraints import Constraints
from jreg._api.selection.search import Search
from jreg._api.selection.subsets_result import Subsets
from jreg._api.selection.time_limit import (
    affordable_terms,
    keep_what_fits,
    leaving_time_for_table,
    narrowed,
    reading_in_time,
)
from jreg._design.binding import caller_scope
from jreg._design.folds import DEFAULT_FOLDS, fold_count, read_folds
from jreg._engine.runtime import blas
from jreg._engine.runtime.checkpoint import Checkpoint
from jreg._engine.runtime.fingerprint import Identity
from jreg._engine.runtime.progress import one_call
from jreg._engine.search import strategy
from jreg._engine.search.candidates import score_listed
from jreg._engine.search.resume import Run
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
    time_limit: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    devices: Any = None,
    dtype: Any = None,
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
    _check_options(criterion, top, method, time_limit, candidates)
    deadline = time.monotonic() + (math.inf if time_limit is None else time_limit)
    run = Run(read_hardware(devices, dtype), progress, deadline)
    if not isinstance(checkpoint, str | os.PathLike | None):
        raise InputError(f"checkpoint must be a file's path; found {checkpoint!r}.")
    scope, hosts = caller_scope(), run.hardware.hosts
    with reading_in_time(run):
        parsed, table = read_reducible(formula, data, intercept, weights, folds, seed)
        constraints = Constraints(
            parsed, include, exclude, min_size, max_size, hierarchy, exclusive
        )
        listed = None if candidates is None else constraints.read_candidates(candidates)
        search = Search.of(constraints, table, weights, scope, max_vif)
    design = search.design
    row_folds = read_folds(folds, seed, design, table)
    fold_number = fold_count(row_folds, design.nobs)

    def count(search: Search) -> list[int]:
        return limits.count_searched(
            search.design, search.space, criterion, fold_number, method, time_limit
        )

    counts = count(search) if listed is None else np.bincount(listed.sum(axis=1)).tolist()
    limits.check_rows(counts, top, per_size, len(search.space))

    def run_search(search: Search, counts: list[int], run: Run, checkpoint: Any) -> Subsets:
        best = search.start(reduce(search.design, row_folds), criterion, counts, top, per_size)
        packed = None if listed is None else np.packbits(listed, axis=1)

        def identity() -> Identity:
            chosen = None if packed is None else packed.tobytes()
            return search.identity(best, criterion, method=method, candidates=chosen)

        hosts.require_same(identity)
        if (path := hosts.gather(checkpoint and os.fspath(checkpoint))[0]) is not None:
            run = run.saving(Checkpoint(Path(path).expanduser().resolve(), identity()), best)
        searching = leaving_time_for_table(run, best, counts)
        if packed is None:
            used = strategy.search(best, sum(counts), method, searching)
        else:
            used = "enumerate"
            score_listed(best, packed, constraints.spared, searching)
        keep_what_fits(best, run)
        # A bar that was asked for is the search's; the table gets one only if it takes long.
        device, bar = run.hardware.describe(), progress and None
        return Subsets.of(best, search.design, criterion, sum(counts), used, device, bar)

    with blas.single_threaded(), one_call("Searching"):
        terms = time_limit and hosts.from_first(
            lambda: affordable_terms(search, criterion, fold_number, listed is not None, deadline)
        )
        if not terms:
            return run_search(search, counts, run, checkpoint)
        short = narrowed(search, constraints.keeping(terms))
        found = run_search(short, count(short), run, None)
    # Nothing is known of the models with other terms, the largest one among them.
    without_cp = found.table.assign(cp=np.nan)
    return replace(found, n_models=sum(counts), exact=False, gap=math.inf, _table=without_cp)


def _check_options(criterion: Any, top: Any, method: Any, time_limit: Any, candidates: Any) -> None:
    limits.check_criterion(criterion)
    if top is not None:
        whole_number("top", top, 1)
    if time_limit is not None and not (isinstance(time_limit, Real) and float(time_limit) > 0):
        raise InputError(f"time_limit must be a positive number of seconds; found {time_limit!r}.")
    if method not in ("auto", "enumerate", "bound"):
        raise InputError(f"method must be 'auto', 'enumerate' or 'bound'; found {method!r}.")
    if method == "bound" and criterion == "cv":
        raise InputError(f"method='bound' cannot rank by 'cv'. {limits.CV_HAS_NO_BOUND}")
    if method == "bound" and (top is None or candidates is not None):
        raise InputError(
            "top=None and candidates score every model, which leaves nothing for method='bound' "
            "to prune. Use method='auto'."
        )
