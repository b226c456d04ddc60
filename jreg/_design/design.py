"""Hold a formula that is bound to the rows of a table, and build its columns."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import SumContrasts

from jreg._compensated import Compensated
from jreg._design import Interrupt, carry_on
from jreg._design.chunks.source import is_chunked, needs_rows
from jreg._design.chunks.stream import Reduced
from jreg._design.columns.basis import Basis, Known, Powers, choose_basis, find_powers
from jreg._design.columns.coding import Assured, CodedTerm, code_terms
from jreg._design.columns.mixed_basis import MixedBasis, mix_powers
from jreg._design.columns.storage import most_widening, widening
from jreg._design.formula.expression import Expression
from jreg._design.formula.formula import INTERCEPT, Formula
from jreg._design.tables.table import Table
from jreg._design.variables.rows import Rows, complete_rows, total_offset
from jreg._design.variables.variable import Variables, evaluate_on_new
from jreg._tolerances import DEFAULT_TOL, EXACT_TOL
from jreg.errors import InputError


@dataclass(frozen=True)
class Design:
    """A design holds a model's variables on its rows, and builds columns a block at a time.

    For data in chunks, the variables have no values, and ``source`` has triangles in their place.
    """

    formula: Formula
    variables: Variables
    coded: Sequence[CodedTerm]
    # If set, `block` gives well-conditioned columns in place of raw powers.
    basis: Basis | MixedBasis | None
    source: Rows | Reduced
    # This is the alias tolerance. With None, only exact dependencies alias a column, and no powers
    # are mixed: that is the rule by which results of release 0.2.0 and earlier were fitted.
    tol: float | None

    @classmethod
    def of(
        cls,
        formula: Formula,
        variables: Variables,
        source: Rows | Reduced,
        assured: Assured = None,
        tol: float | None = DEFAULT_TOL,
        interrupt: Interrupt = carry_on,
    ) -> "Design":
        """Code the formula's terms, and choose a basis for their powers."""
        variables = {name: variables[name] for name in formula.predictors}
        coded = code_terms(formula, variables, assured, interrupt)
        design, powers = cls(formula, variables, coded, None, source, tol), find_powers(variables)
        if (known := design._known) is not None:
            # A result stored from chunks by release 0.2.0 may hold some powers as plain columns.
            powers = {n: own for n, own in powers.items() if n in known and own[0] in known}
        if not powers:
            return design
        basis = choose_basis(coded, variables, formula.intercept, powers, assured, known)
        mixed = design._mixed(powers, list(basis.recurrences) if basis else [])
        return replace(design, basis=mixed or basis)

    @property
    def _known(self) -> Known:
        return self.source.span.known if isinstance(self.source, Reduced) else None

    def _mixed(self, powers: Powers, served: Sequence[Expression] = ()) -> MixedBasis | None:
        if self.tol is None or all(base in served for base, _ in powers.values()):
            return None
        intercept, most = self.formula.intercept, self._most_widening
        return mix_powers(self.coded, self.variables, intercept, powers, self._known, most, served)

    def with_raw_powers(self) -> "Design":
        """Return the same model, with columns that are the raw powers or are mixed from them."""
        if not isinstance(self.basis, Basis):
            return self
        return replace(self, basis=self._mixed(self.basis.powers))

    @property
    def mixed_columns(self) -> np.ndarray | None:
        """If `block` mixes terms, return each raw predictor as a combination of its columns."""
        if not isinstance(self.basis, MixedBasis):
            return None
        first = int(self.formula.intercept)
        return self.basis.raw_columns[first:, first:]

    @property
    def has_rows(self) -> bool:
        return isinstance(self.source, Rows)

    def require_rows(self, what: str = "This", *way_out: str) -> Rows:
        if isinstance(self.source, Reduced):
            raise needs_rows(what, *way_out)
        return self.source

    @property
    def response(self) -> np.ndarray:
        return self.require_rows().response

    @property
    def offset(self) -> np.ndarray | None:
        return self.require_rows().offset

    @property
    def weights(self) -> np.ndarray | None:
        return self.require_rows().weights

    @property
    def complete(self) -> np.ndarray:
        return self.require_rows().complete

    @property
    def table_index(self) -> pd.Index:
        return self.require_rows().table_index

    @functools.cached_property
    def index(self) -> pd.Index:
        return self.table_index if self.complete.all() else self.table_index[self.complete]

    @property
    def dropped_rows(self) -> pd.Index:
        return self.source.dropped

    @property
    def nobs(self) -> int:
        """Count the rows of positive weight."""
        return self.source.nobs

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.response)) if self.weights is None else self.weights

    @functools.cached_property
    def widths(self) -> np.ndarray:
        return np.array([len(term.columns) for term in self.coded], dtype=np.intp)

    @property
    def columns(self) -> list[str]:
        return [column for term in self.coded for column in term.columns]

    @property
    def coefficient_names(self) -> list[str]:
        return [INTERCEPT] * self.formula.intercept + self.columns

    def tolerances(self, uncentred: Callable[[], np.ndarray]) -> np.ndarray | float:
        """Return the alias tolerance of each column of `block`, or one tolerance for all.

        ``uncentred`` gives each predictor's uncentred length over its centred one.
        """
        if self.tol is None:
            return EXACT_TOL
        if not self._most_widening:
            return self.tol
        basis = self.basis.polynomials if isinstance(self.basis, MixedBasis) else self.basis
        factors = widening(self.coded, basis, self._most_widening, uncentred())
        return self.tol * np.append(factors, 1)

    @functools.cached_property
    def _most_widening(self) -> Mapping[Expression, float]:
        if isinstance(self.source, Reduced):
            return self.source.span.most_widening
        return most_widening(self.variables)

    def block(self, rows: slice | np.ndarray) -> np.ndarray:
        """Build the predictors and then the response less any offset, of shape (columns, rows)."""
        response = self.response[rows] - (0.0 if self.offset is None else self.offset[rows])
        values = {name: variable.at(rows) for name, variable in self.variables.items()}
        if isinstance(self.basis, Basis):
            values = self.basis.substituted(values)
        block = np.concatenate([*(term.values(values) for term in self.coded), response[None]])
        if isinstance(self.basis, MixedBasis):
            block[self.basis.columns] = self.basis.values(values)
        return block

    def precise_block(self, rows: slice) -> Compensated:
        """Build any intercept's column and then `block`, with its polynomials unrounded."""
        plain, first = self.block(rows), int(self.formula.intercept)
        block = Compensated.of(np.vstack([np.ones((first, plain.shape[1])), plain]))
        if isinstance(self.basis, Basis):
            bases = {base: self.variables[base].at(rows) for base in self.basis.recurrences}
            precise = self.basis.values(bases, Compensated.of)
            for term, start in zip(self.coded, np.cumsum(self.widths) - self.widths, strict=True):
                if len(term.term.variables) == 1:
                    for place, column in enumerate(precise.get(term.term.variables[0], ()), start):
                        block[first + place] = column
        return block

    def labelled(self, values: np.ndarray, name: str, every_row: bool = False) -> pd.Series:
        """Label a value per complete row. With ``every_row``, the others are there too, as NaN."""
        if not every_row:
            return pd.Series(values, index=self.index.copy(), name=name)
        padded = np.full(len(self.complete), np.nan)
        padded[self.complete] = values
        return pd.Series(padded, index=self.table_index.copy(), name=name)

    def keeping(self, positions: Iterable[int]) -> "Design":
        return Design.of(self.formula.keeping(positions), self.variables, self.source, tol=self.tol)

    def with_sum_contrasts(self) -> "Design":
        variables = {n: replace(v, contrasts=SumContrasts()) for n, v in self.variables.items()}
        return Design.of(self.formula, variables, self.source, tol=self.tol)

    def read_new(self, data: Any) -> Table:
        if is_chunked(data):
            raise InputError("predict takes one table at a time. Call it on each chunk.")
        if not isinstance(data, pd.Series | np.ndarray | list):
            return Table(data)
        used = {name for variable in self.variables for name in variable.columns}
        if isinstance(data, pd.Series):
            return Table(data.to_frame() if str(data.name) in used else data.to_frame().T)
        names = [name for name in self.formula.columns if name in self.formula.implied]
        if len(used) == 1 and used.isdisjoint(names):
            names = list(used)
        if np.ndim(data) == 1 and len(names) == 1:
            data = np.reshape(data, (-1, 1))
        if np.ndim(data) != 2 or np.shape(data)[1] != len(names):
            raise InputError(
                f"The new data is an array of shape {np.shape(data)}, which does not match the "
                "model's predictors. Pass a DataFrame with their names."
            )
        return Table(pd.DataFrame(data, columns=names))

    def on_new(self, table: Table) -> "Design":
        """Return the same columns on new rows, with a response of zeros."""
        variables = dict(evaluate_on_new(self.variables, table))
        complete, _ = complete_rows(variables, table)
        if not complete.all():
            for name, variable in variables.items():
                variables[name] = replace(variable, values=variable.values[..., complete])
        offset = total_offset(self.formula, variables)
        source = Rows(np.zeros(complete.sum()), offset, None, complete, table.index)
        return replace(self, variables=variables, source=source)

    def narrowed(self, model: "Design") -> "Design":
        """Put a model that has some of these variables on these rows."""
        return replace(model, variables=self.variables, source=self.source)
