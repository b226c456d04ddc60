"""The result of a search."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
import pandas as pd

from jreg._api.fit.estimates import reduce
from jreg._api.fit.result import Fit
from jreg._api.selection.limits import require_a_model
from jreg._api.selection.search import problem_of
from jreg._api.statistics import criteria_columns, distances
from jreg._design.design import Design
from jreg._engine.linear.exact_fit import Measures, describe
from jreg._engine.search.leaderboard import Leaderboard
from jreg._engine.search.spec import Spec
from jreg._report.page import Part, Printable, counted, number, rows_used, written_models
from jreg.errors import InputError
from jreg.kernels._core.criteria import Criterion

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
        cls, board: Leaderboard, design: Design, method: str, device: str, progress: bool | None
    ) -> "Subsets":
        spec, masks, exact = board.spec, board.masks(), not len(board.threats()[0])
        if not len(masks) and not exact:
            raise InputError("time_limit passed before any admissible model was found. Raise it.")
        require_a_model(board)
        found, criterion = describe(spec.problem, masks, progress), spec.criterion
        # Among fits that are nearly exact, the table's own rounding decides the order.
        order, winner = board.rank_again(found.cv if criterion.cross_validated else found.rss)
        found, masks = Measures(*(field[order] for field in found)), masks[order]
        table = _tabulate(spec, design, masks, found, winner, progress)
        gap = 0.0 if exact else _gap(board, table)
        return cls(
            criterion.name, spec.models, method, exact, gap, device, table, masks, winner, design
        )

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
        criterion = Criterion.of(self.criterion)
        shown = self._table.head(_SHOWN_ROWS)[
            list(dict.fromkeys(["size", criterion.column, "delta", "r2", "max_vif", "terms"]))
        ]
        winner = self._design.formula.keeping(np.flatnonzero(self._masks[self._winner]))
        parts: list[Part] = [
            f"Best {'' if self.exact else 'so far '}by {criterion}: {winner}",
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


def design_of(found: Subsets) -> Design:
    return found._design


def from_shortlist(found: Subsets, models: int) -> Subsets:
    """Nothing is known of the models with other terms, and Cp needs the largest of those."""
    without_cp = found.table.assign(cp=np.nan)
    return replace(found, n_models=models, exact=False, gap=math.inf, _table=without_cp)


def _tabulate(
    spec: Spec,
    design: Design,
    masks: np.ndarray,
    found: Measures,
    winner: int,
    progress: bool | None,
) -> pd.DataFrame:
    sample, criterion, raw = spec.sample, spec.criterion, found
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
    values = columns[criterion.column]
    delta = distances(values, values[winner])
    # Tied models go by size, and would otherwise be out of order in the last digits.
    columns["delta"] = delta if spec.per_size else np.maximum.accumulate(delta)
    return pd.DataFrame(columns)


def _gap(board: Leaderboard, table: pd.DataFrame) -> float:
    """Return how far the criterion's bound on unseen models lies beyond the best found."""
    sample, criterion = board.spec.sample, board.spec.criterion
    error, size, rank = board.threats()
    bounds = criteria_columns(sample, error, rank, criterion) | {
        "cv": error * sample.total / sample.held_out
    }
    sign, column = criterion.sign, criterion.column
    found = np.full(len(board.unseen), np.inf)
    np.minimum.at(found, table["size"], sign * table[column])
    found = found[size] if board.spec.per_size else np.full(len(size), found.min())
    unseen = sign * bounds[column]
    return float((found[found > unseen] - unseen[found > unseen]).max(initial=0))
