"""Hold the result of a search over polynomial degrees, and fit any of them on demand."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jreg._api.arguments import require_choice
from jreg._api.fit.lm import Fit
from jreg._api.polynomial.degrees import Candidates, Ranked
from jreg._design.surface import Source, surface
from jreg._design.wording import listing
from jreg._report.page import Copied, Printable, Sections, counted, rows_used
from jreg._tolerances import EXACT_TOL
from jreg.errors import InputError
from jreg.kernels._core.criteria import Criterion

_REASONS = ("there are too few distinct values", "no residual degree of freedom is left")
_SHOWN_ROWS, _SHOWN_GROUPS = 10, 20


@dataclass(frozen=True, repr=False, eq=False)
class Polynomial(Printable):
    """Polynomials of every degree, and the one chosen."""

    criterion: str | float
    _table: pd.DataFrame
    _unranked: pd.Series
    _source: Source
    _nobs: int
    _candidates: Candidates
    _supported: np.ndarray
    _choice: np.ndarray
    _group: np.ndarray
    _groups: pd.Index | None

    table = Copied[pd.DataFrame]("A row per ranked degree, or per group and degree.")
    unranked = Copied[pd.Series]("Why each other degree is not in the table.")

    @property
    def dropped_rows(self) -> pd.Index:
        return self._source.frame.index.delete(self._source.rows)

    @property
    def degree(self) -> Any:
        """The chosen degree: a tuple with degrees="each", and a Series by group with ``by``."""
        index = self._candidates.index
        chosen = zip(index[self._choice].tolist(), self._choice, strict=True)
        labels = [label if place >= 0 else None for label, place in chosen]
        if self._groups is None:
            return labels[0]
        dtype = object if index.nlevels > 1 else "Int64"
        return pd.Series(labels, self._groups.copy(), dtype, "degree")

    @property
    def best(self) -> Any:
        """The chosen degree's `Fit`; with ``by``, a mapping from each group to its own."""
        return self.fit() if self._groups is None else _GroupFits(self)

    def fit(self, degree: Any = None, basis: str = "standardized", *, group: Any = None) -> Fit:
        """Fit a degree, by default the chosen one. Every basis gives the same fitted values.

        "standardized" is powers of (x - mean) / sd, and "orthogonal" is R's ``poly``.
        """
        require_choice("basis", basis, "standardized", "raw", "orthogonal")
        member = _group_position(self._groups, group)
        index, supported = self._candidates.index, self._supported[member]
        place = self._choice[member]
        if degree is not None:
            label = tuple(degree) if isinstance(degree, list) else degree
            place = index.get_indexer([label])[0] if np.size(degree) == index.nlevels else -1
        if place < 0 or not supported[place]:
            raise InputError(
                f"degree {degree!r} was not fitted, or the data cannot support it. "
                f"The highest is {max(index[supported].tolist(), default=None)}."
            )
        exponents = self._candidates.exponents[self._candidates.masks[place]]
        design = surface(self._source, self._group == member, exponents[1:], basis)
        # The search has decided that the data supports every one of these columns.
        return Fit.of(replace(design, tol=EXACT_TOL))

    def observations(self, group: Any = None) -> pd.DataFrame:
        """Return the response less any offset, the predictors and the weight of each row.

        Rows of weight zero are left out.
        """
        formula = self._source.formula
        linear = np.eye(len(formula.terms), dtype=int)
        design = surface(
            self._source, self._group == _group_position(self._groups, group), linear, "raw"
        )
        *predictors, response = replace(design, basis=None).block(slice(None))
        offsets = (offset.name for offset in formula.offsets)
        names = [" - ".join([formula.response.name, *offsets]), *design.columns, "weight"]
        values = np.column_stack([response, *predictors, design.row_weights])
        return pd.DataFrame(values, design.index, names)[design.row_weights > 0]

    def _parts(self) -> Sections:
        formula, criterion = self._source.formula, Criterion.of(self.criterion)
        rows = rows_used(self._nobs, len(self.dropped_rows))
        column = criterion.column
        if self._groups is None:
            yield f"Degree {self.degree} by {criterion}: {formula}, on {rows}"
            columns = [column, "cv", "r2", "p_last", "cond_raw", "cond_standardized"]
            shown = self._table[list(dict.fromkeys(columns))]
            if self._candidates.index.nlevels > 1:
                shown = shown.sort_values(column, ascending=criterion.sign > 0)[:_SHOWN_ROWS]
            yield shown
            if more := len(self._table) - len(shown):
                yield f"and {more:,} more in .table"
        else:
            groups = counted(len(self._groups), "group")
            yield f"Degrees by {criterion} in {groups}: {formula}, on {rows}"
            counts = self.degree.value_counts(dropna=False).sort_index().to_frame("groups")
            yield self.degree.to_frame() if len(self._groups) <= _SHOWN_GROUPS else counts
        for reason, hidden in self._unranked.groupby(self._unranked, observed=True):
            yield f"Not ranked, as {reason}: {self._described(hidden.index)}"

    def _described(self, unranked: pd.Index) -> str:
        if self._groups is None:
            return listing(unranked.tolist(), 10)
        keys = list(range(self._groups.nlevels))
        groups = unranked.droplevel(list(range(len(keys), unranked.nlevels))).nunique()
        degrees = unranked.droplevel(keys).unique().sort_values().tolist()
        return f"{listing(degrees, 10)} in {counted(groups, 'group')}"


def tabulate(
    found: Ranked, supported: np.ndarray, wanted: np.ndarray, degrees: pd.Index, groups: Any
) -> tuple[pd.DataFrame, pd.Series]:
    """Return the table of the wanted degrees that are ranked, and why each other one is not."""

    def index(shown: np.ndarray) -> pd.Index:
        group, degree = np.nonzero(shown)
        if groups is None:
            return degrees[degree]
        levels = [groups[group].to_frame(index=False), degrees[degree].to_frame(index=False)]
        return pd.MultiIndex.from_frame(pd.concat(levels, axis=1))

    shown, hidden = found.ranked & wanted, ~found.ranked & wanted
    values = np.stack([column[shown] for column in found.columns.values()], axis=1)
    table = pd.DataFrame(values, index(shown), list(found.columns))
    reasons = pd.Categorical.from_codes(supported[hidden].astype(int), _REASONS)
    return table, pd.Series(reasons, index(hidden), name="reason")


def chosen_degree(curve: Polynomial, group: Any) -> Any:
    _group_position(curve._groups, group)
    degree = curve.degree if group is None else curve.degree.loc[group]
    if degree is None or degree is pd.NA:
        raise InputError(f"Group {group!r} has too few rows for any degree. Choose another.")
    return degree


def _group_position(groups: pd.Index | None, group: Any) -> int:
    if groups is None:
        if group is not None:
            raise InputError(f"group is {group!r}, but there are no groups without by=.")
        return 0
    position = -1 if group is None else groups.get_indexer([group])[0]
    if position < 0:
        raise InputError(f"group is {group!r}, but the groups are {listing(groups)}.")
    return position


class _GroupFits(Mapping):
    """A mapping that fits a group only when it is asked for, since there may be thousands."""

    def __init__(self, result: Polynomial) -> None:
        self._result, self._groups = result, result.degree.dropna().index

    def __getitem__(self, group: Any) -> Fit:
        if group not in self._groups:
            raise KeyError(group)
        return self._result.fit(group=group)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._groups)

    def __len__(self) -> int:
        return len(self._groups)
