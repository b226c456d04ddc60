"""Fit raw powers that floats cannot tell apart, whichever lower powers a model lacks.

Each raw column is written as a combination of products of orthogonal polynomials, levels and other
variables. Elimination on those combinations gives working columns that are well conditioned, and
whose first k span the first k raw columns. Unlike a column of a `Basis`, a working column depends
on the terms before it, so a subset of the terms needs columns of its own.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from jreg._compensated import Compensated
from jreg._design.columns.basis import Basis, Recurrence
from jreg._design.columns.coding import CodedTerm
from jreg._design.columns.powers import Powers, base_values, highest_powers
from jreg._design.columns.storage import base_widening
from jreg._design.formula.expression import Expression
from jreg._design.variables.variable import Variables
from jreg._echelon import echelon

# Raw powers are used as they are while their least singular value is above this.
_LEAST_SINGULAR = 1e-4
_PROBED_ROWS = 1024

# A product of parts. A part is a variable's name, and its degree, level or column.
_Key = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class _ConstantAndLevels:
    """A coding that spans every other: ones, then an indicator for each level but the first."""

    levels: int

    def columns(self, codes: np.ndarray) -> np.ndarray:
        marks = np.arange(self.levels)[:, None]
        return ((codes == marks) | (marks == 0)).astype(np.float64)


@dataclass(frozen=True)
class MixedBasis:
    # Gives every degree of each power, from 0, in place of its own.
    polynomials: Basis
    # The terms that are mixed, coded so that their columns are the products.
    products: Sequence[CodedTerm]
    columns: np.ndarray  # those terms' places among the predictors
    working: np.ndarray  # of shape (products' columns, columns)
    # Each raw column as a combination of the working ones, with any intercept first.
    raw_columns: np.ndarray

    @property
    def powers(self) -> Powers:
        return self.polynomials.powers

    @property
    def recurrences(self) -> Mapping[Expression, Recurrence]:
        return self.polynomials.recurrences

    @functools.cached_property
    def to_raw(self) -> Compensated:
        return Compensated.of(solve_triangular(self.raw_columns, np.eye(len(self.raw_columns))))

    def values(self, raw: Mapping[Expression, np.ndarray]) -> np.ndarray:
        """The working `columns`, given a block of the variables' values."""
        every = {name: np.array(own) for name, own in self.polynomials.values(raw, False).items()}
        products = [term.values({**raw, **every}) for term in self.products]
        return self.working.T @ np.concatenate(products)


def mix_powers(
    coded: Sequence[CodedTerm],
    variables: Variables,
    intercept: bool,
    powers: Powers,
    known: Mapping[Expression, Recurrence] | None,
    most: Mapping[Expression, float],
    served: Sequence[Expression] = (),
) -> MixedBasis | None:
    """A basis for the powers that are too alike, unless the bases of all those are ``served``."""
    degrees = highest_powers(powers)

    def too_alike(base: Expression) -> bool:
        names = {name for name, (own, _) in powers.items() if own == base}
        if known:
            recurrence = known[base].up_to(degrees[base])
        else:
            x = variables[base].values[0]
            recurrence = Recurrence.of(
                base_values(base, x[:: 1 + len(x) // _PROBED_ROWS]), degrees[base]
            )
        alone = all(len(t.term.variables) == 1 for t in coded if names & {*t.term.variables})
        used = sorted({k for name in names for k in powers[name][1]})
        least = _least_singular(recurrence, used, centred=intercept and alone)
        return least < _LEAST_SINGULAR * base_widening(recurrence, most.get(base, 1))

    alike = [base for base in degrees if base not in served and too_alike(base)]
    if not alike:
        return None
    recurrences = {
        base: known[base].up_to(degrees[base])
        if known
        else Recurrence.of(base_values(base, variables[base].values[0]), degrees[base])
        for base in [*alike, *filter(too_alike, served)]
    }
    powers = {name: own for name, own in powers.items() if own[0] in recurrences}
    return _mix(coded, variables, intercept, powers, recurrences)


def _least_singular(recurrence: Recurrence, used: list[int], centred: bool) -> float:
    """About the least singular value of these raw powers, scaled to unit length."""
    # The highest polynomial's length is not known, but it grows much as the one before did.
    carries = np.concatenate([[1], recurrence.carries[1:], recurrence.carries[-1:]])
    with np.errstate(all="ignore"):
        columns = recurrence.express(Recurrence.raw(used[-1])) * np.sqrt(carries.cumprod())[:, None]
        columns = columns[1:, used] if centred else columns[:, [0, *used]]
        columns /= np.hypot.reduce(columns, axis=0)
    return np.linalg.svd(columns, compute_uv=False)[-1] if np.isfinite(columns).all() else np.inf


def _mix(
    coded: Sequence[CodedTerm],
    variables: Variables,
    intercept: bool,
    powers: Powers,
    recurrences: Mapping[Expression, Recurrence],
) -> MixedBasis:
    mixed = _sharing_products(coded, variables, intercept, powers)
    products, keys, matrices = zip(
        *(
            _expand(term, variables, powers, recurrences)
            for term in itertools.compress(coded, mixed)
        ),
        strict=True,
    )
    # A product that several terms have is counted where it first occurs. The last row is spare.
    every, first = list(itertools.chain(*keys)), int(intercept)
    row_of = {key: row for row, key in reversed(list(enumerate(every)))}
    blocks = [np.eye(len(every) + 1, first, -row_of.get((), len(every)))]
    for own, matrix in zip(keys, matrices, strict=True):
        blocks.append(block := np.zeros((len(every) + 1, matrix.shape[1])))
        np.add.at(block, [row_of[key] for key in own], matrix)
    lower, upper = echelon(np.hstack(blocks))

    marked = np.repeat(mixed, [len(term.columns) for term in coded])
    places = np.flatnonzero(np.append([True] * first, marked))
    raw_columns = np.eye(first + len(marked))
    raw_columns[np.ix_(places, places)] = upper
    every_degree: Powers = {
        name: (base, range(max(own) + 1)) for name, (base, own) in powers.items()
    }
    polynomials = Basis(every_degree, recurrences, ())
    return MixedBasis(
        polynomials, products, np.flatnonzero(marked), lower[:-1, first:], raw_columns
    )


def _sharing_products(
    coded: Sequence[CodedTerm], variables: Variables, intercept: bool, powers: Powers
) -> list[bool]:
    """Mark the terms that have a power, or that span part of what such a term has at degree 0."""

    def others(term: CodedTerm) -> tuple[set[Expression], set[Expression]]:
        names = set(term.term.variables).difference(powers)
        factors = {n for n in names if variables[n].levels is not None or variables[n].logical}
        return names - factors, factors

    raised = [others(term) for term in coded if powers.keys() & term.term.variables]
    return [
        bool(powers.keys() & term.term.variables)
        or any(
            numbers == own and bool(numbers or factors & own_factors or not intercept)
            for own, own_factors in raised
        )
        for term, (numbers, factors) in zip(coded, map(others, coded), strict=True)
    ]


def _expand(
    term: CodedTerm,
    variables: Variables,
    powers: Powers,
    recurrences: Mapping[Expression, Recurrence],
) -> tuple[CodedTerm, list[_Key], np.ndarray]:
    """A term recoded into products, their keys, and its own columns as combinations of them."""
    codings: list[Any] = []
    parts: list[list[_Key]] = []
    matrices = []
    for name, coding in zip(term.term.variables, term.codings, strict=True):
        variable, recoding = variables[name], None
        if name in powers:
            name, own = powers[name]
            raw = recurrences[name].express(Recurrence.raw(max(own)))
            matrix, constant = raw[: max(own) + 1, list(own)], True
        elif variable.levels is not None or variable.logical:
            codes = (
                np.array([[0.0, 1.0]])
                if variable.levels is None
                else np.arange(len(variable.levels))
            )
            matrix, constant = np.array(codes if coding is None else coding.columns(codes)).T, True
            matrix[1:] -= matrix[0]
            recoding = _ConstantAndLevels(len(matrix))
        else:
            matrix, constant = np.eye(len(variable.values)), False
        codings.append(recoding)
        parts.append([((name.name, k),) * (k > 0 or not constant) for k in range(len(matrix))])
        matrices.append(matrix)
    keys = [tuple(sorted(sum(each, ()))) for each in itertools.product(*reversed(parts))]
    return (
        replace(term, codings=tuple(codings)),
        keys,
        functools.reduce(np.kron, reversed(matrices)),
    )
