"""A formula bound to the rows of a table."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import SumContrasts

from jreg._compensated import Compensated
from jreg._design.basis import Basis, choose_basis
from jreg._design.coding import CodedTerm, Variables, code_in_order
from jreg._design.expression import Expression
from jreg._design.formula import INTERCEPT, Formula
from jreg._design.frame import Table, listing
from jreg._design.variable import Variable
from jreg.errors import DataError, InputError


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
        return self._recoded(formula, {name: self.variables[name] for name in predictors(formula)})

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
        if isinstance(data, pd.Series):
            columns = {name for variable in self.variables for name in variable.columns}
            data = data.to_frame() if str(data.name) in columns else data.to_frame().T
        return Table(self._named(data) if isinstance(data, np.ndarray | list) else data)

    def on_new(self, table: Table) -> "Design":
        """The same columns on new rows, with a zero response."""
        variables = {name: variable.on_new(table) for name, variable in self.variables.items()}
        complete = complete_rows(variables.values(), table)
        for variable in variables.values():
            variable.require_finite(complete, table.index)
        variables = {
            name: replace(variable, values=variable.values[..., complete], missing=None)
            for name, variable in variables.items()
        }
        offset = total_offset(self.formula, variables)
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


def predictors(formula: Formula) -> list[Expression]:
    return [*(name for term in formula.terms for name in term.variables), *formula.offsets]


def complete_rows(variables: Iterable[Variable], table: Table) -> np.ndarray:
    complete = np.ones(len(table.index), dtype=bool)
    for variable in variables:
        if variable.missing is not None:
            complete &= ~variable.missing
    return complete


def single_column(role: str, variable: Variable) -> np.ndarray:
    name = variable.expression.name
    if variable.levels is not None:
        raise DataError(f"{role} {name!r} must be numeric, but holds {listing(variable.levels)}.")
    if len(variable.values) != 1:
        raise DataError(f"{role} {name!r} must be one column, but has {len(variable.values)}.")
    return variable.values[0]


def total_offset(formula: Formula, variables: Variables) -> np.ndarray | None:
    offsets = [single_column("The offset", variables[name]) for name in formula.offsets]
    return np.sum(offsets, axis=0) if offsets else None
