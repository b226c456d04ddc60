"""Measure how stable a search's choice is, by repeating it on resamples of the rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jreg._api.arguments import whole_number
from jreg._api.reduction import reduce
from jreg._api.selection.constraints import Constraints
from jreg._api.selection.options import Options
from jreg._api.selection.search import Search
from jreg._design.binding import caller_scope, read
from jreg._engine.montecarlo.resampling import count_winners
from jreg._engine.runtime import blas
from jreg._engine.runtime.hardware import Run
from jreg._folds import LEAVE_ONE_OUT
from jreg._report.page import Copied, Printable, Sections, counted, rows_used, written_models
from jreg.errors import DataError, InputError
from jreg.kernels._core.criteria import Criterion


def bootstrap(
    formula: Any,
    data: Any,
    criterion: str | float = "bic",
    reps: int = 1000,
    seed: int = 0,
    *,
    include: Iterable[str] = (),
    exclude: Iterable[str] = (),
    min_size: int = 0,
    max_size: int | None = None,
    hierarchy: bool = True,
    exclusive: Iterable[Iterable[str]] = (),
    max_vif: float | None = None,
    weights: Any = None,
    intercept: bool = True,
    devices: Any = None,
    dtype: Any = None,
    progress: bool | None = None,
) -> "Bootstrap":
    """Repeat the search of `subsets` on resamples of the rows, and count the winners.

    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 3))
    >>> bootstrap(X, X[:, 1] + rng.normal(size=200)).table.terms[0]
    ('x2',)
    """
    options = Options.read(locals())
    if options.criterion.cross_validated:
        raise InputError(
            "A resample repeats rows, which would sit in training and held-out folds at once. Use "
            "another criterion than 'cv'."
        )
    reps, seed = whole_number("reps", reps, 1), whole_number("seed", seed, 0)
    run, alone = options.run, Run(options.run.hardware.alone(), False)
    parsed, table = read(formula, data, intercept, weights)
    search = Search.of(Constraints(parsed, options), table, caller_scope())
    design, counts = search.design, search.count(0)
    positive = np.flatnonzero(design.row_weights)

    def search_alone(drawn: np.ndarray) -> np.ndarray | None:
        sample = reduce(design, None, positive[drawn])
        try:
            return search.winner(search.spec(sample, counts), alone)
        except InputError:
            return None

    with blas.single_threaded():
        # Only leave-one-out makes a sample keep its rows, which resampling needs.
        spec = search.spec(reduce(design, LEAVE_ONE_OUT), counts)
        run.hosts.require_same(lambda: search.fingerprint(spec, reps=reps, seed=seed))
        winners = count_winners(spec, search_alone, reps, seed, run)
    if not winners:
        raise DataError(
            f"No model can be ranked in any of the {counted(reps, 'resample')}. Relax include, "
            f"min_size or max_vif."
        )
    masks = np.array([np.frombuffer(key, dtype=bool) for key in winners])
    wins = np.array(list(winners.values()))
    order = np.lexsort((*(~masks).T[::-1], masks.sum(axis=1), -wins))
    masks, wins, ranked = masks[order], wins[order], int(wins.sum())
    share = wins / ranked
    columns = {
        "terms": design.formula.names(masks),
        "size": masks.sum(axis=1),
        "wins": wins,
        "share": share,
    }
    columns["share_mcse"] = np.sqrt(share * (1 - share) / ranked)
    names = [term.name for term in design.formula.terms]
    inclusion = pd.Series(wins @ masks / ranked, names, name="inclusion")
    return Bootstrap(
        criterion,
        reps,
        reps - ranked,
        design.nobs,
        pd.DataFrame(columns),
        inclusion,
        design.dropped_rows,
    )


@dataclass(frozen=True, repr=False, eq=False)
class Bootstrap(Printable):
    """The winners of a search on resamples of the rows."""

    criterion: str | float
    reps: int
    unranked: int  # resamples in which no model could be ranked; shares are of the others
    nobs: int
    _table: pd.DataFrame
    _inclusion: pd.Series
    dropped_rows: pd.Index

    table = Copied[pd.DataFrame]("A row per model that ever won, the most frequent first.")
    inclusion = Copied[pd.Series]("The share of resamples whose winner has each term.")

    def _sections(self) -> Sections:
        shown, winners = self._table.head(10), counted(len(self._table), "model")
        best = " + ".join(shown.terms[0]) or "(none)"
        rows = rows_used(self.nobs, len(self.dropped_rows))
        yield f"Most often best by {Criterion.of(self.criterion)} ({shown.share[0]:.1%}): {best}"
        yield f"{winners} won in {counted(self.reps, 'resample')} of {rows}"
        yield shown[["size", "share"]].assign(terms=written_models(shown.terms, shown.terms[0]))
        yield ""
        yield self._inclusion.sort_values(ascending=False, kind="stable").to_frame()
        if self.unranked:
            yield f"No model could be ranked in {counted(self.unranked, 'resample')}."
