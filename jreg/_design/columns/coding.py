"""Turn a term's variables into columns, choosing contrasts or indicators as R does."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import TreatmentContrasts

from jreg._design import Interrupt
from jreg._design.formula.expression import Expression
from jreg._design.formula.formula import Formula, Term
from jreg._design.language.factors import MovedFirst
from jreg._design.language.values import level_name
from jreg._design.variables.variable import Variable, Variables
from jreg._warnings import warn_caller
from jreg.errors import FormulaError


@dataclass(frozen=True)
class Indicators:
    """Each column of this coding marks one level. It needs no matrix of levels by levels."""

    marked: np.ndarray

    def columns(self, codes: np.ndarray) -> np.ndarray:
        return (codes == self.marked[:, None]).astype(np.float64)


@dataclass(frozen=True)
class ContrastMatrix:
    matrix: np.ndarray  # The shape is (columns, levels).

    def columns(self, codes: np.ndarray) -> np.ndarray:
        return self.matrix[:, codes]


@dataclass(frozen=True)
class TwoValued:
    """This codes a logical, which is held as a row of 0 and 1."""

    matrix: np.ndarray  # The shape is (columns, 2).

    def columns(self, values: np.ndarray) -> np.ndarray:
        return self.matrix[:, :1] + np.diff(self.matrix) * values


Coding = Indicators | ContrastMatrix | TwoValued
# A block has each variable's values on some rows.
Block = dict[Expression, np.ndarray]
# For each term of a search, this lists the terms that are in every model that has it.
Assured = Sequence[Iterable[int]] | None


def on_constant_and_levels(coding: Coding | None, levels: pd.Index | None) -> np.ndarray:
    """Write a factor's columns as combinations of ones, and of the later levels' indicators.

    A logical has no ``levels``, and has no ``coding`` where it is its own column.
    """
    codes = np.array([[0.0, 1.0]]) if levels is None else np.arange(len(levels))
    matrix = np.array(codes if coding is None else coding.columns(codes)).T
    matrix[1:] -= matrix[0]
    return matrix


@dataclass(frozen=True)
class CodedTerm:
    term: Term
    # Each variable has the names of its columns here, and its coding if it is a factor.
    labels: tuple[Sequence[str], ...]
    codings: tuple[Coding | None, ...]

    @functools.cached_property
    def columns(self) -> list[str]:
        """Return the columns' names. The first variable varies fastest."""
        return [":".join(reversed(each)) for each in itertools.product(*reversed(self.labels))]

    def values(self, block: Block) -> np.ndarray:
        """Build the term's columns, of shape (columns, rows), from a block of its variables."""
        product: Any = None
        for name, coding in zip(self.term.variables, self.codings, strict=True):
            own = block[name] if coding is None else coding.columns(block[name])
            if product is not None:
                own = (own[:, None] * product).reshape(len(own) * len(product), own.shape[1])
            product = own
        return product


def code_terms(
    formula: Formula, variables: Variables, assured: Assured, interrupt: Interrupt
) -> list[CodedTerm]:
    """Give a factor contrasts where other terms span the rest of its term, and else indicators.

    In one model, those are the earlier terms. In a search they are the ``assured`` ones, so that
    every subset spans what ``lm`` of that subset would.
    """
    constant = {frozenset[Expression]()} if formula.intercept else set()
    coded, spanned, terms = [], set(constant), formula.terms
    # In one model without an intercept, R gives indicators to the first factor that it meets.
    is_first = not formula.intercept and assured is None
    for position, term in enumerate(terms):
        interrupt()
        factors = _factors(term, variables)
        if factors and assured is not None:
            others = (terms[other] for other in assured[position])
            spanned = constant.union(*(_spanned_by(t, _factors(t, variables)) for t in others))
        coded.append(_code(term, variables, spanned, factors[:is_first]))
        is_first = is_first and not factors
        if assured is None:
            spanned |= _spanned_by(term, factors)
    return coded


def _factors(term: Term, variables: Variables) -> list[Expression]:
    return [name for name in term.variables if variables[name].is_factor]


def _spanned_by(term: Term, factors: list[Expression]) -> set[frozenset[Expression]]:
    """Return the products that a term spans: itself, and itself without any of its factors."""
    return {
        frozenset(term.variables).difference(dropped)
        for count in range(len(factors) + 1)
        for dropped in itertools.combinations(factors, count)
    }


def _code(term: Term, variables: Variables, spanned: set, indicators: list) -> CodedTerm:
    codings: list[Coding | None] = []
    labels = []
    for expression in term.variables:
        variable = variables[expression]
        name = term.name if len(term.variables) == 1 else expression.name
        if not variable.is_factor:
            codings.append(None)
            labels.append([name + suffix for suffix in variable.suffixes])
            continue
        levels = [False, True] if variable.levels is None else variable.levels.tolist()
        rest = frozenset(term.variables) - {expression}
        # A lone level keeps its indicator, which is then reported as aliased.
        reduced = rest in spanned and expression not in indicators and len(levels) > 1
        contrasts = variable.contrasts
        if variable.logical and reduced and type(contrasts) is TreatmentContrasts:
            # Its one column is the logical itself.
            codings.append(None)
            labels.append([name])
            continue
        try:
            fields = contrasts.get_coding_column_names(levels, reduced_rank=reduced)
            codings.append(_coding(variable, levels, fields, reduced))
        except ValueError as error:
            raise FormulaError(f"Cannot code {expression.name}: {error}") from error
        label = contrasts.get_factor_format(levels, reduced_rank=reduced)
        labels.append([label.format(name=name, field=level_name(field)) for field in fields])
    return CodedTerm(term, tuple(labels), tuple(codings))


def _coding(variable: Variable, levels: list, fields: Sequence, reduced: bool) -> Coding:
    contrasts = variable.contrasts
    if type(contrasts) in (TreatmentContrasts, MovedFirst) and not variable.logical:
        place = {level: code for code, level in enumerate(levels)}
        return Indicators(np.array([place[field] for field in fields]))
    matrix = contrasts.get_coding_matrix(levels, reduced_rank=reduced).to_numpy(np.float64)
    return (TwoValued if variable.logical else ContrastMatrix)(np.ascontiguousarray(matrix.T))


def warn_where_r_differs(formula: Formula, variables: Variables) -> None:
    """Warn of ``x:z + x:f``, where R takes x to be spanned by x:z and so leaves out a level."""
    has_products = formula.terms and len(formula.terms[-1].variables) > 1
    if not (has_products and any(variable.is_factor for variable in variables.values())):
        return
    spanned: set[frozenset[Expression]] = {frozenset()}
    earlier: dict[Expression, list[Term]] = {}
    first = not formula.intercept
    for term in formula.terms:
        factors = _factors(term, variables)
        for factor in factors[first:]:
            rest = frozenset(term.variables) - {factor}
            candidates = () if rest in spanned else earlier.get(next(iter(rest)), ())
            if other := next((each for each in candidates if rest <= {*each.variables}), None):
                lower = ":".join(name.text for name in term.variables if name != factor)
                warn_caller(
                    f"{term.name} keeps every level of {factor.name}, as in statsmodels. R would "
                    f"leave one out, because {other.name} comes earlier. With {lower} among the "
                    "terms, they all fit the same model."
                )
                return
        first = first and not factors
        spanned |= _spanned_by(term, factors)
        for name in term.variables:
            earlier.setdefault(name, []).append(term)
