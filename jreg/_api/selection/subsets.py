"""Search the subsets of a formula's terms."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from jreg._api.fit.estimates import reduce
from jreg._api.selection import limits
from jreg._api.selection.options import Options
from jreg._api.selection.search import Search
from jreg._api.selection.subsets_result import Subsets, from_shortlist
from jreg._api.selection.time_limit import affordable_terms, keep_what_fits, leaving_time_for_table
from jreg._design.binding import caller_scope
from jreg._design.folds import DEFAULT_FOLDS, read_folds
from jreg._engine.runtime import blas
from jreg._engine.runtime.progress import one_call
from jreg._engine.search import strategy
from jreg._engine.search.candidates import score_listed
from jreg._folds import Folds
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
    options = Options.read(locals())
    _check_method(options)
    search, table = Search.read(formula, data, options, caller_scope())
    row_folds = read_folds(folds, seed, search.design, table)
    fold_count = row_folds.count(search.design.nobs)
    counts = search.count(fold_count)
    limits.check_rows(counts, top, per_size, len(search.space))
    with blas.single_threaded(), one_call("Searching"):
        if not (terms := affordable_terms(search, fold_count, candidates is None)):
            return _run(search, row_folds, counts, checkpoint)
        short = search.keeping(terms)
        return from_shortlist(_run(short, row_folds, short.count(fold_count), None), sum(counts))


def _run(search: Search, folds: Folds, counts: list[int], checkpoint: Any) -> Subsets:
    spec, options = search.spec(reduce(search.design, folds), counts), search.options
    candidates, method = search.constraints.candidates, str(options.method)
    packed = None if candidates is None else np.packbits(candidates, axis=1)
    listed = None if packed is None else packed.tobytes()
    board, run = search.start(spec, checkpoint, options.run, method=method, candidates=listed)
    searching = leaving_time_for_table(run, spec)
    if packed is None:
        method = strategy.search(board, method, searching)
    else:
        method = "enumerate"
        score_listed(board, packed, search.constraints.spared, searching)
    keep_what_fits(board, run)
    # A bar that was asked for is the search's. The table gets one only if it takes long.
    return Subsets.of(board, search.design, method, run.hardware.describe(), run.progress and None)


def _check_method(options: Options) -> None:
    method = options.method
    if method not in ("auto", "enumerate", "bound"):
        raise InputError(f"method must be 'auto', 'enumerate' or 'bound'; found {method!r}.")
    if method == "bound" and options.criterion.cross_validated:
        raise InputError(f"method='bound' cannot rank by 'cv'. {limits.CV_HAS_NO_BOUND}")
    if method == "bound" and (options.top is None or options.candidates is not None):
        raise InputError(
            "top=None and candidates score every model, which leaves nothing for method='bound' "
            "to prune. Use method='auto'."
        )
