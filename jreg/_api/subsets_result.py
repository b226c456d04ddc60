"""The result of a search."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pandas as pd

from jreg._api.lm import Fit
from jreg._api.statistics import fit_statistics
from jreg._design.design import Design
from jreg._engine.listed import describe
from jreg._engine.measure import Problem
from jreg._engine.ranking import full_variance
from jreg._report.page import Part, Printable, counted, rows_used
from jreg.errors import InputError
from jreg.kernels import criteria

_SHOWN_ROWS = 30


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
        return self._design.nobs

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


def tabulate(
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
