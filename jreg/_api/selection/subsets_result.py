"""The result of a search."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pandas as pd

from jreg._api.fit.estimates import reduce
from jreg._api.fit.result import Fit
from jreg._api.selection.limits import require_a_model
from jreg._api.selection.search import problem_of
from jreg._api.statistics import criteria_columns, criterion_column, criterion_name, distances
from jreg._design.design import Design
from jreg._engine.linear.exact_fit import Measures
from jreg._engine.search.candidates import describe
from jreg._engine.search.leaderboard import Best
from jreg._report.page import Part, Printable, counted, number, rows_used, written_models
from jreg.errors import InputError

_SHOWN_ROWS = 30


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

    @classmethod
    def of(
        cls,
        best: Best,
        design: Design,
        criterion: str | float,
        models: int,
        method: str,
        device: str,
        progress: bool | None,
    ) -> "Subsets":
        masks = best.result()
        exact = not len(best.threats()[0])
        if not len(masks) and not exact:
            raise InputError("time_limit passed before any admissible model was found. Raise it.")
        require_a_model(masks, best, models)
        found = describe(best.problem, masks, progress)
        # Among fits that are nearly exact, the table's own rounding decides the order.
        order, winner = best.rank_again(found.cv if criterion == "cv" else found.rss)
        found, masks = Measures(*(field[order] for field in found)), masks[order]
        table = _tabulate(best, design, masks, found, criterion, winner, progress)
        gap = 0.0 if exact else _gap(best, table, criterion)
        return cls(criterion, models, method, exact, gap, device, table, masks, winner, design)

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
        column = criterion_column(self.criterion)
        shown = self._table.head(_SHOWN_ROWS)[
            list(dict.fromkeys(["size", column, "delta", "r2", "max_vif", "terms"]))
        ]
        winner = self._design.formula.keeping(np.flatnonzero(self._masks[self._winner]))
        parts: list[Part] = [
            f"Best {'' if self.exact else 'so far '}by {criterion_name(self.criterion)}: {winner}",
            f"{counted(self.n_models, 'model')} on {rows_used(self.nobs, len(self.dropped_rows))}",
            shown.assign(terms=written_models(shown.terms, self._table.terms[self._winner])),
        ]
        if not self.exact:
            parts.insert(
                1,
                f"Out of time. No unseen model is better by more than {number(self.gap)}.",
            )
        if len(self._table) > _SHOWN_ROWS:
            parts.append(f"and {len(self._table) - _SHOWN_ROWS:,} more in .table")
        return parts


def _tabulate(
    best: Best,
    design: Design,
    masks: np.ndarray,
    found: Measures,
    criterion: str | float,
    winner: int,
    progress: bool | None,
) -> pd.DataFrame:
    sample, raw = best.problem.sample, found
    if (with_raw := design.with_raw_powers()) is not design:
        # The search ran on orthogonal polynomials, but collinearity is the raw powers'.
        on_raw = problem_of(with_raw, reduce(with_raw), masks.min(axis=0))
        raw = describe(on_raw, masks, progress, cv=False)
    columns = {
        "terms": design.formula.names(masks),
        "size": masks.sum(axis=1),
        **criteria_columns(sample, found.rss, found.rank, criterion),
        "cv": found.cv * sample.total / sample.held_out,
        "max_vif": raw.max_vif,
        "condition": raw.condition,
    }
    values = columns[criterion_column(criterion)]
    delta = distances(values, values[winner])
    # Tied models go by size, and would otherwise be out of order in the last digits.
    columns["delta"] = delta if best.per_size else np.maximum.accumulate(delta)
    return pd.DataFrame(columns)


def _gap(best: Best, table: pd.DataFrame, criterion: str | float) -> float:
    """How far the criterion's bound on unseen models lies beyond the best found."""
    sample, column = best.problem.sample, criterion_column(criterion)
    error, size, rank = best.threats()
    bounds = criteria_columns(sample, error, rank, criterion) | {
        "cv": error * sample.total / sample.held_out
    }
    sign = -1 if criterion == "adj_r2" else 1
    found = np.full(len(best.unseen), np.inf)
    np.minimum.at(found, table["size"], sign * table[column])
    found = found[size] if best.per_size else np.full(len(size), found.min())
    unseen = sign * bounds[column]
    return float((found[found > unseen] - unseen[found > unseen]).max(initial=0))
