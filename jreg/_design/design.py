"""A formula bound to the rows of a table."""

import functools
import inspect
import math
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import SumContrasts

from jreg._compensated import Compensated
from jreg._design.basis import Basis, choose_basis
from jreg._design.coding import CodedTerm, Variables, code_for_search, code_in_order
from jreg._design.expression import Expression, quote
from jreg._design.formula import INTERCEPT, Formula, parse
from jreg._design.frame import Table, as_numbers, is_written_date, listing
from jreg._design.variable import Variable, evaluate_all
from jreg.errors import DataError, InputError, TooLargeError

MAX_LEVELS = 10_000


@dataclass(frozen=True)
class Design:
    """The model's variables on its rows. Columns are built on demand, a block of rows at a time."""

    formula: Formula
    variables: Variables
    coded: Sequence[CodedTerm]
    response: np.ndarray
    offset: np.ndarray | None
    weights: np.ndarray | None
    complete: np.ndarray  # for each row of the user's table, whether it is used
    table_index: pd.Index
    # If set, `block` gives orthogonal polynomials in place of raw powers.
    basis: Basis | None

    @functools.cached_property
    def index(self) -> pd.Index:
        return self.table_index if self.complete.all() else self.table_index[self.complete]

    @property
    def dropped_rows(self) -> pd.Index:
        return self.table_index[~self.complete]

    @property
    def nobs(self) -> int:
        """The number of rows with positive weight."""
        return len(self.response) if self.weights is None else int(np.count_nonzero(self.weights))

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.response)) if self.weights is None else self.weights

    @property
    def widths(self) -> np.ndarray:
        return np.array([len(term.columns) for term in self.coded], dtype=np.intp)

    @property
    def columns(self) -> list[str]:
        return [column for term in self.coded for column in term.columns]

    @property
    def coefficient_names(self) -> list[str]:
        return [INTERCEPT] * self.formula.intercept + self.columns

    def block(self, rows: slice | np.ndarray) -> np.ndarray:
        """The predictors, then the response less any offset, with shape (columns, rows)."""
        values = {name: variable.values[..., rows] for name, variable in self.variables.items()}
        if self.basis:
            values |= {
                name: np.array(own) for name, own in self.basis.values(values, False).items()
            }
        response = self.response[rows] - (0.0 if self.offset is None else self.offset[rows])
        return np.concatenate([*(term.values(values) for term in self.coded), response[None]])

    def precise_block(self, rows: slice) -> Compensated:
        """The intercept's column, if any, then `block` with its polynomials unrounded."""
        plain = self.block(rows)
        block = Compensated.of(
            np.vstack([np.ones((int(self.formula.intercept), plain.shape[1])), plain])
        )
        if self.basis:
            bases = {base: self.variables[base].values[:, rows] for base in self.basis.recurrences}
            precise = self.basis.values(bases, True)
            for term, start in zip(self.coded, np.cumsum(self.widths) - self.widths, strict=True):
                if len(term.term.variables) == 1:
                    for place, column in enumerate(precise.get(term.term.variables[0], ()), start):
                        block[place + self.formula.intercept] = column
        return block

    def labelled(self, values: np.ndarray, name: str, every_row: bool = False) -> pd.Series:
        """Label a value per complete row. With ``every_row``, the others are there too, as NaN."""
        if not every_row:
            return pd.Series(values, index=self.index.copy(), name=name)
        padded = np.full(len(self.complete), np.nan)
        padded[self.complete] = values
        return pd.Series(padded, index=self.table_index.copy(), name=name)

    def keeping(self, positions: Iterable[int]) -> "Design":
        """The model with only these terms, on the same rows."""
        formula = self.formula.keeping(positions)
        return self._recoded(formula, {name: self.variables[name] for name in _predictors(formula)})

    def with_sum_contrasts(self) -> "Design":
        variables = {
            name: replace(v, contrasts=SumContrasts()) for name, v in self.variables.items()
        }
        return self._recoded(self.formula, variables)

    def _recoded(self, formula: Formula, variables: Variables) -> "Design":
        coded = code_in_order(formula.terms, variables, formula.intercept)
        basis = choose_basis(coded, variables, formula.intercept)
        return replace(self, formula=formula, variables=variables, coded=coded, basis=basis)

    def read_new(self, data: Any) -> Table:
        return Table(self._named(data) if isinstance(data, np.ndarray | list) else data)

    def on_new(self, table: Table) -> "Design":
        """The same columns on new rows, with a zero response."""
        variables = {name: variable.on_new(table) for name, variable in self.variables.items()}
        complete = _complete_rows(variables.values(), table)
        for variable in variables.values():
            variable.require_finite(complete, table.index)
        variables = {
            name: replace(variable, values=variable.values[..., complete], missing=None)
            for name, variable in variables.items()
        }
        offset = _offset(self.formula, variables)
        response = np.zeros(complete.sum())
        return Design(
            self.formula,
            variables,
            self.coded,
            response,
            offset,
            None,
            complete,
            table.index,
            self.basis,
        )

    def _named(self, data: Any) -> pd.DataFrame:
        names = [name for name in self.formula.columns if name in self.formula.implied]
        if np.ndim(data) == 1 and len(names) == 1:
            data = np.reshape(data, (-1, 1))
        if np.ndim(data) != 2 or np.shape(data)[1] != len(names):
            raise InputError(
                f"The new data is an array of shape {np.shape(data)}, which does not match the "
                "model's predictors. Pass a DataFrame with their names."
            )
        return pd.DataFrame(data, columns=names)


def caller_scope() -> Mapping[str, Any]:
    """The variables of whoever called the public function that calls this."""
    caller = inspect.currentframe().f_back.f_back  # type: ignore[union-attr]
    return ChainMap(caller.f_locals, caller.f_globals) if caller else {}


def read(model: Any, data: Any, intercept: bool, *reserved: Any) -> tuple[Formula, Table]:
    """Read ``(formula, data)`` or ``(X, y)``. `.` leaves out columns that other arguments name."""
    if not isinstance(model, str):
        model, data = _from_arrays(model, data)
    table = Table(data)
    formula = parse(model, table.names, tuple(name for name in reserved if isinstance(name, str)))
    return (formula if intercept else replace(formula, intercept=False)), table


def bind(
    formula: Formula,
    table: Table,
    weights: Any,
    scope: Mapping[str, Any],
    assured: Sequence[Iterable[int]] | None = None,
    among: np.ndarray | None = None,
) -> Design:
    """Evaluate a formula on the complete rows, or those of them marked by ``among``.

    For ``assured``, see `code_for_search`.
    """
    if not len(table.index):
        raise DataError("The data has no rows.")
    variables = evaluate_all(
        list(dict.fromkeys([formula.response, *_predictors(formula)])), table, scope
    )
    complete = _complete_rows(variables.values(), table)
    if among is not None:
        complete &= among
    if weights is not None:
        weights = read_weights(weights, table)
        complete &= ~np.isnan(weights)
        weights = weights[complete]
    if not complete.any():
        raise DataError(_why_no_rows(variables.values()))
    if weights is not None and not weights.any():
        raise DataError("weights are zero in every complete row. At least one must be positive.")

    rows = slice(None) if complete.all() else np.flatnonzero(complete)
    for expression, variable in variables.items():
        variable.require_finite(complete, table.index)
        variables[expression] = variable.on_rows(rows)
    response = _single_column("The response", variables.pop(formula.response))
    for variable in variables.values():
        _check_levels(variable, formula)
    _check_interactions(formula, variables)
    if assured is None:
        coded = code_in_order(formula.terms, variables, formula.intercept)
    else:
        coded = code_for_search(formula.terms, variables, formula.intercept, assured)
    offset = _offset(formula, variables)
    basis = choose_basis(coded, variables, formula.intercept, assured)
    return Design(
        formula, variables, coded, response, offset, weights, complete, table.index, basis
    )


def placeholder_response(X: Any) -> Any:
    """A y for reading predictors alone."""
    if isinstance(X, str):
        return None
    return pd.Series(0.0, X.index) if isinstance(X, pd.DataFrame | pd.Series) else np.zeros(len(X))


def _from_arrays(X: Any, y: Any) -> tuple[str, pd.DataFrame]:
    if isinstance(y, str):
        raise InputError("The formula comes first and the data second: (formula, data).")
    X, y = (value.to_pandas() if hasattr(value, "to_pandas") else value for value in (X, y))
    if not isinstance(y, pd.Series | pd.DataFrame):
        y = np.asarray(y)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y.iloc[:, 0] if isinstance(y, pd.DataFrame) else y[:, 0]
    if isinstance(X, pd.Series):
        X = X.to_frame(name="x1" if X.name is None else X.name)
    if not isinstance(X, pd.DataFrame):
        X = np.asarray(X)
        if X.ndim not in (1, 2):
            raise InputError(
                f"Expected a formula or a matrix X; found an array of shape {X.shape}."
            )
        X = X[:, None] if X.ndim == 1 else X
        names = [f"x{j + 1}" for j in range(X.shape[1])]
        index = y.index if isinstance(y, pd.Series) and len(y) == len(X) else None
        X = pd.DataFrame(X, index=index, columns=names, copy=False)
    table = Table(X)
    response = table.per_row("y", y)
    name = table.unused_name("y" if response.name is None else str(response.name))
    frame = X.set_axis(list(table.names), axis=1)
    return f"{quote(name)} ~ .", pd.concat([frame, response.rename(name)], axis=1)


def _predictors(formula: Formula) -> list[Expression]:
    return [*(name for term in formula.terms for name in term.variables), *formula.offsets]


def _complete_rows(variables: Iterable[Variable], table: Table) -> np.ndarray:
    complete = np.ones(len(table.index), dtype=bool)
    for variable in variables:
        if variable.missing is not None:
            complete &= ~variable.missing
    return complete


def _why_no_rows(variables: Iterable[Variable]) -> str:
    counts = {v.expression.name: int(v.missing.sum()) for v in variables if v.missing is not None}
    worst = sorted((name for name in counts if counts[name]), key=lambda name: -counts[name])
    found = ", ".join(f"{name!r} lacks {counts[name]:,}" for name in worst[:5])
    return (
        f"No row is complete in every variable: {found or 'the weights or groups are missing'}. "
        "Fill those values or leave the columns out."
    )


def read_weights(given: Any, table: Table) -> np.ndarray:
    name = given if isinstance(given, str) else "weights"
    weights = as_numbers(name, table.per_row("weights", given))
    if weights is None:
        raise DataError(f"weights must be numbers; {name!r} holds categories or dates.")
    if (bad := (weights < 0) | np.isinf(weights)).any():
        raise DataError(
            f"weights must be finite and not negative; {name!r} has {listing(weights[bad])} "
            f"in rows {listing(table.index[bad])}."
        )
    return weights


def _single_column(role: str, variable: Variable) -> np.ndarray:
    name = variable.expression.name
    if variable.levels is not None:
        raise DataError(f"{role} {name!r} must be numeric, but holds {listing(variable.levels)}.")
    if len(variable.values) != 1:
        raise DataError(f"{role} {name!r} must be one column, but has {len(variable.values)}.")
    return variable.values[0]


def _offset(formula: Formula, variables: Variables) -> np.ndarray | None:
    offsets = [_single_column("The offset", variables[name]) for name in formula.offsets]
    return np.sum(offsets, axis=0) if offsets else None


def _check_levels(variable: Variable, formula: Formula) -> None:
    """Refuse an identifier or a date that `.` swept in as a factor."""
    expression, levels = variable.expression, variable.levels
    if levels is None or expression.code is not None or expression.name not in formula.implied:
        return
    rows = len(variable.values)
    if is_written_date(levels):
        found = "holds dates"
    elif len(levels) == rows > 2 or len(levels) > max(10, rows / 2):
        found = f"looks like an identifier, with {len(levels):,} distinct values in {rows:,} rows"
    else:
        return
    raise DataError(
        f"Column {expression.name!r} {found} ({listing(levels, 3)}). Leave it out with "
        f"`- {expression.text}`, or write it in the formula to use it as a factor."
    )


def _check_interactions(formula: Formula, variables: Variables) -> None:
    for term in formula.terms:
        levels = (variables[expression].levels for expression in term.variables)
        cells = math.prod(len(each) for each in levels if each is not None)
        if cells > MAX_LEVELS:
            raise TooLargeError(
                f"Term {term.name!r} has {cells:,} levels; the limit is {MAX_LEVELS:,}. "
                "Merge levels or leave it out."
            )
