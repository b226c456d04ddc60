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
from jreg._design.columns.basis import (
    Basis,
    Known,
    Powers,
    Recurrence,
    highest_powers,
    recurrence_of,
)
from jreg._design.columns.coding import Block, CodedTerm, on_constant_and_levels
from jreg._design.columns.storage import base_widening
from jreg._design.formula.expression import Expression
from jreg._design.variables.variable import Variables
from jreg._echelon import echelon

# Raw powers are used as they are while their least singular value is above this. They then lose
# about four of a float's sixteen digits, and stay a thousand times above the alias tolerance. A
# higher figure would only mix more models, which makes their searches slower.
_LEAST_SINGULAR = 1e-4
# That value is estimated from at most this many rows, since only its order of magnitude matters.
_PROBED_ROWS = 1024

# A key names a product by its pieces. A piece is a variable's name with a degree, level or column.
_Key = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class _ConstantAndLevels:
    """This coding spans every other. It has ones, and an indicator for each level but the first."""

    levels: int

    def columns(self, codes: np.ndarray) -> np.ndarray:
        marks = np.arange(self.levels)[:, None]
        return ((codes == marks) | (marks == 0)).astype(np.float64)


@dataclass(frozen=True)
class MixedBasis:
    # This gives every degree of each power, from 0, in place of its own.
    polynomials: Basis
    # These are the terms that are mixed, coded so that their columns are the products.
    products: Sequence[CodedTerm]
    columns: np.ndarray  # These are the places of those terms among the predictors.
    working: np.ndarray  # The shape is (products' columns, columns).
    # This has each raw column as a combination of the working ones, with any intercept first.
    raw_columns: np.ndarray

    @functools.cached_property
    def to_raw(self) -> Compensated:
        return Compensated.of(solve_triangular(self.raw_columns, np.eye(len(self.raw_columns))))

    def values(self, raw: Block) -> np.ndarray:
        """Build the working `columns` from a block of the variables' values."""
        block = self.polynomials.substituted(raw)
        return self.working.T @ np.concatenate([term.values(block) for term in self.products])


def mix_powers(
    coded: Sequence[CodedTerm],
    variables: Variables,
    intercept: bool,
    powers: Powers,
    known: Known,
    most: Mapping[Expression, float],
    served: Sequence[Expression],
) -> MixedBasis | None:
    """Mix the powers that are too alike, unless a `Basis` has ``served`` all their bases."""
    degrees = highest_powers(powers)

    def too_alike(base: Expression) -> bool:
        names = {name for name, (own, _) in powers.items() if own == base}
        step = 1 + variables[base].values.shape[1] // _PROBED_ROWS
        recurrence = recurrence_of(variables[base], degrees[base], known, step)
        alone = all(len(t.term.variables) == 1 for t in coded if names & {*t.term.variables})
        used = sorted({k for name in names for k in powers[name][1]})
        least = _least_singular(recurrence, used, centred=intercept and alone)
        return least < _LEAST_SINGULAR * base_widening(recurrence, most.get(base, 1))

    alike = [base for base in degrees if base not in served and too_alike(base)]
    if not alike:
        return None
    alike += filter(too_alike, served)
    recurrences = {base: recurrence_of(variables[base], degrees[base], known) for base in alike}
    powers = {name: own for name, own in powers.items() if own[0] in alike}
    mixed = _sharing_products(coded, variables, intercept, powers)
    terms = itertools.compress(coded, mixed)
    expanded = (_expand(term, variables, powers, recurrences) for term in terms)
    products, keys, matrices = zip(*expanded, strict=True)
    first = int(intercept)
    lower, upper = echelon(_side_by_side(keys, matrices, first))

    marked = np.repeat(mixed, [len(term.columns) for term in coded])
    places = np.flatnonzero(np.append([True] * first, marked))
    raw_columns = np.eye(first + len(marked))
    raw_columns[np.ix_(places, places)] = upper
    from_zero: Powers = {name: (base, range(max(own) + 1)) for name, (base, own) in powers.items()}
    basis = Basis(from_zero, recurrences, ())
    return MixedBasis(basis, products, np.flatnonzero(marked), lower[:-1, first:], raw_columns)


def _least_singular(recurrence: Recurrence, used: list[int], centred: bool) -> float:
    """Estimate the least singular value of these raw powers, scaled to unit length."""
    # The highest polynomial's length is not known, but it grows much as the one before did.
    carries = np.concatenate([[1], recurrence.carries[1:], recurrence.carries[-1:]])
    with np.errstate(all="ignore"):
        columns = recurrence.raw_powers([0, *used]) * np.sqrt(carries.cumprod())[:, None]
        columns = columns[1:, 1:] if centred else columns
        columns /= np.hypot.reduce(columns, axis=0)
    return np.linalg.svd(columns, compute_uv=False)[-1] if np.isfinite(columns).all() else np.inf


def _side_by_side(keys: Sequence[list[_Key]], matrices: Sequence, first: int) -> np.ndarray:
    """Join any intercept's column and the terms' matrices, with a row for each product."""
    # A product that several terms have is counted where it first occurs. The last row is spare.
    every = list(itertools.chain(*keys))
    row_of = {key: row for row, key in reversed(list(enumerate(every)))}
    sections = [np.eye(len(every) + 1, first, -row_of.get((), len(every)))]
    for own, matrix in zip(keys, matrices, strict=True):
        sections.append(np.zeros((len(every) + 1, matrix.shape[1])))
        np.add.at(sections[-1], [row_of[key] for key in own], matrix)
    return np.hstack(sections)


def _sharing_products(
    coded: Sequence[CodedTerm], variables: Variables, intercept: bool, powers: Powers
) -> list[bool]:
    """Mark the terms that have a power, or that span part of what such a term has at degree 0."""

    def others(term: CodedTerm) -> tuple[set[Expression], set[Expression]]:
        names = set(term.term.variables).difference(powers)
        factors = {n for n in names if variables[n].is_factor}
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
    term: CodedTerm, variables: Variables, powers: Powers, recurrences: dict[Expression, Recurrence]
) -> tuple[CodedTerm, list[_Key], np.ndarray]:
    """Return a term recoded into products, their keys, and its columns as combinations of them."""
    codings: list[Any] = []
    pieces, matrices = [], []
    for name, coding in zip(term.term.variables, term.codings, strict=True):
        variable, has_constant = variables[name], name in powers or variables[name].is_factor
        if name in powers:
            name, own = powers[name]
            matrix = recurrences[name].raw_powers(own)
        elif variable.is_factor:
            matrix = on_constant_and_levels(coding, variable.levels)
        else:
            matrix = np.eye(len(variable.values))
        codings.append(_ConstantAndLevels(len(matrix)) if variable.is_factor else None)
        pieces.append([((name.name, k),) * (k > 0 or not has_constant) for k in range(len(matrix))])
        matrices.append(matrix)
    keys = [tuple(sorted(sum(each, ()))) for each in itertools.product(*reversed(pieces))]
    return replace(term, codings=tuple(codings)), keys, functools.reduce(np.kron, matrices[::-1])
