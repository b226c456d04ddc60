"""Choose a polynomial's degree, and fit any degree on demand."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jreg._api.arguments import read_hardware, read_level, require_choice, whole_number
from jreg._api.fit.lm import Fit
from jreg._api.polynomial.degrees import Candidates, Groups, Ranked, choose, rank_degrees
from jreg._api.reduction import reduce
from jreg._api.statistics import read_criterion
from jreg._design.binding import bind, caller_scope, read
from jreg._design.checks import refuse_stray_spaces
from jreg._design.design import Design
from jreg._design.folds import DEFAULT_FOLDS, read_folds
from jreg._design.surface import Source, surface
from jreg._design.tables.table import Table
from jreg._design.wording import listing
from jreg._engine.polynomial.groups import Rows, fit_groups
from jreg._engine.runtime import blas
from jreg._folds import Folds
from jreg._labels import sorted_by_label
from jreg._report.page import Copied, Printable, Sections, counted, rows_used
from jreg._tolerances import EXACT_TOL
from jreg.errors import DataError, FormulaError, InputError
from jreg.kernels._core.criteria import Criterion

_REASONS = ("there are too few distinct values", "no residual degree of freedom is left")
_SHOWN_ROWS, _SHOWN_GROUPS = 10, 20


def polynomial(
    formula: str,
    data: Any,
    max_degree: Any = 10,
    criterion: str | float = "aic",
    folds: Any = DEFAULT_FOLDS,
    by: Any = None,
    *,
    degrees: str = "total",
    min_degree: int = 0,
    alpha: float = 0.05,
    seed: int = 0,
    weights: Any = None,
    devices: Any = None,
    progress: bool | None = None,
) -> "Polynomial":
    """Fit polynomials of every degree, always with their lower powers, and choose one.

    Args:
        formula: The response and the numeric predictors, such as ``"y ~ x"``.
        data: A pandas, Polars or Arrow table.
        max_degree: The highest degree. With degrees="each", it may list one per predictor.
        criterion: As for `subsets`, but not "ebic". "backward" drops the top power until it is
            significant.
        folds: As for `subsets`.
        by: A column's name, a list of them, or a label per row. Each group gets its own curve.
        degrees: With several predictors, "total" tries full surfaces of each total degree, and
            "each" every combination of one degree per predictor, without products.
        min_degree: The lowest degree to rank.
        alpha: The level of the tests that "backward" makes.
        seed: Shuffles the rows into a count of folds.
        weights: A column's name, or a weight per row.
        devices: As for `subsets`. Several hosts share out the groups.
        progress: By default a bar appears after a second in a terminal or notebook.

    >>> x = np.linspace(-1, 1, 50)
    >>> polynomial("y ~ x", {"x": x, "y": x - x**3 + np.sin(999 * x) / 50}, criterion="bic").degree
    3
    """
    ranked_by = read_criterion(criterion, "backward")
    require_choice("degrees", degrees, "total", "each")
    alpha = read_level("alpha", alpha)
    hardware = read_hardware(devices, None)
    names_columns = isinstance(by, list) and by and all(isinstance(key, str) for key in by)
    keys = by if names_columns and len(set(by)) == len(by) else [by]
    parsed, table = read(formula, data, True, weights, folds, *keys)
    labels = None if by is None else pd.concat([table.per_row("by", key) for key in keys], axis=1)
    labelled = None if labels is None else labels.notna().all(axis=1).to_numpy()
    scope = caller_scope()
    design = bind(parsed, table, weights, scope, among=labelled)
    X = _predictors(design)
    names = [term.name for term in parsed.terms]
    each = degrees == "each" and len(names) > 1
    w = design.row_weights
    supported = [len(pd.unique(x[w > 0])) - 1 for x in X] if len(names) > 1 else []
    max_degrees = _max_degrees(max_degree, len(names), degrees == "each")
    candidates = Candidates.of(names, max_degrees, each, supported)
    lowest = candidates.index.to_frame().min(axis=1).to_numpy() if min_degree else 0
    high_enough = lowest >= whole_number("min_degree", min_degree, 0)

    group, groups = _groups(labels, design)
    row_folds = _folds(folds, seed, design, table, group if by is not None else None)
    y = design.response - (0 if design.offset is None else design.offset)
    columns = candidates.exponents, candidates.masks
    with blas.single_threaded():
        tol = reduce(design).tols[:-1] if len(X) > 1 else np.array([EXACT_TOL])
        figures = fit_groups(Rows(X, y, w, group, row_folds), *columns, tol, hardware, progress)
    n, log_weights = np.bincount(group, w > 0), np.bincount(group, np.log(np.where(w > 0, w, 1)))
    totals = Groups(n[:, None], log_weights[:, None], figures.rss[:, :1])
    found = rank_degrees(candidates, figures, totals, ranked_by)
    if len(names) > 1 and not each and not figures.supported[:, 1:].any() and any(supported):
        kept = reduce(design).kept
        aliased = [name for j, name in enumerate(names) if supported[j] and not kept[j]]
        if aliased and design.nobs > len(names):
            raise DataError(
                f"{listing(aliased)} is a combination of the other predictors, so no surface has "
                "coefficients of its own. Leave it out, or use degrees='each'."
            )

    wanted = np.broadcast_to(high_enough, found.ranked.shape)
    choice = choose(found, found.ranked & wanted, ranked_by, alpha)
    if (choice < 0).all():
        raise DataError(
            f"No degree from {min_degree} to {max_degree} can be ranked on {design.nobs:,} "
            f"complete rows. A degree needs more distinct values than itself, and a row to spare."
        )
    tables = _tabulate(found, figures.supported, wanted, candidates.index, groups)
    source, nobs = Source.of(design, table, scope), design.nobs
    return Polynomial(
        criterion, *tables, source, nobs, candidates, figures.supported, choice, group, groups
    )


def _predictors(design: Design) -> np.ndarray:
    formula = design.formula
    if not formula.terms or not formula.intercept:
        raise FormulaError(
            "polynomial needs an intercept and at least one predictor, as in 'y ~ x'."
        )
    variables = [design.variables[term.variables[0]] for term in formula.terms]
    for term, variable in zip(formula.terms, variables, strict=True):
        is_one_column = variable.levels is None and len(variable.values) == 1
        if len(term.variables) > 1 or not is_one_column or variable.expression.power_of:
            raise FormulaError(
                f"polynomial builds the powers and products itself, so each term must be one "
                f"numeric predictor; {term.name!r} is not. For a curve per level of a factor, use "
                f"by=."
            )
    return np.concatenate([variable.values for variable in variables])


def _max_degrees(given: Any, predictors: int, each: bool) -> list[int]:
    if not (each and isinstance(given, list | tuple)):
        given = [given] * predictors
    if len(given) != predictors:
        raise InputError(
            f"max_degree has {len(given)} values for {predictors} predictors: {listing(given)}."
        )
    return [whole_number("max_degree", degree, 1) for degree in given]


def _groups(labels: pd.DataFrame | None, design: Design) -> tuple[np.ndarray, pd.Index | None]:
    if labels is None:
        return np.zeros(len(design.response), dtype=np.intp), None
    labels = labels[design.complete].rename(columns={0: "group"})
    for name, column in labels.items():
        if column.dtype.kind == "O" and column.dtype != "category":
            refuse_stray_spaces(str(name), column.unique().tolist())
    keys = pd.MultiIndex.from_frame(labels) if labels.shape[1] > 1 else pd.Index(labels.iloc[:, 0])
    group, index = keys.factorize(sort=True)
    return group, index.set_names(keys.names)


def _folds(folds: Any, seed: int, design: Design, table: Table, group: np.ndarray | None) -> Folds:
    row_folds = read_folds(folds, seed, design, table)
    if group is None or row_folds.leave_one_out:
        return row_folds
    if row_folds.labels is None:
        raise InputError(
            "With by=, folds must hold each row out once. Use a count, 'loo' or labels."
        )
    if isinstance(folds, int | np.integer):
        # Deal each group's rows round the folds, so that small groups are split evenly too.
        shuffled = np.random.default_rng(seed).permutation(len(group))
        by_group = shuffled[sorted_by_label(group[shuffled])[0]]
        row_folds.labels[by_group] = np.arange(len(group)) % folds
    return row_folds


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

    def _sections(self) -> Sections:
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


def _tabulate(
    found: Ranked, supported: np.ndarray, wanted: np.ndarray, degrees: pd.Index, groups: Any
) -> tuple[pd.DataFrame, pd.Series]:
    """Return the table of the wanted degrees that are ranked, and why each other one is not."""

    def index(shown: np.ndarray) -> pd.Index:
        if groups is None:
            return degrees[shown[0]]
        # Labels are sorted into levels once for each group, and not once for each row.
        rows, columns = shown.any(axis=1), shown.any(axis=0)
        outer = pd.MultiIndex.from_frame(groups[rows].to_frame())
        inner = pd.MultiIndex.from_frame(degrees[columns].to_frame())
        group, degree = np.nonzero(shown[rows][:, columns])
        codes = [*(own[group] for own in outer.codes), *(own[degree] for own in inner.codes)]
        return pd.MultiIndex([*outer.levels, *inner.levels], codes, names=outer.names + inner.names)

    shown, hidden = found.ranked & wanted, ~found.ranked & wanted
    values = np.stack([column[shown] for column in found.columns.values()])
    table = pd.DataFrame(values.T, index(shown), list(found.columns), copy=False)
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
