"""Columns that span every coding of some formulas, and can be built before all rows are seen.

A factor has an indicator for each level met so far, so a late level only adds columns, which were
zero until then. Powers of a variable are polynomials near to orthogonal on the rows met so far.
Contrasts, raw powers and the terms of a submodel are all combinations of these columns.
"""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from jreg._design.columns.basis import Basis, Recurrence
from jreg._design.columns.coding import CodedTerm, Coding
from jreg._design.columns.mixed_basis import MixedBasis
from jreg._design.columns.powers import base_values, find_powers, highest_powers
from jreg._design.columns.storage import most_widening
from jreg._design.formula.expression import Expression
from jreg._design.formula.formula import Formula
from jreg._design.variables.rows import single_column, total_offset
from jreg._design.variables.variable import Variables

# A column is a product of parts. A part is a variable's number, and its level, column or degree.
_Key = tuple[tuple[int, int], ...]


class _Abscissae:
    """A few weighted points with the moments of all the values met: Gauss's quadrature."""

    def __init__(self, degree: int) -> None:
        self.degree = degree
        self._points, self._counts = np.zeros((2, 0))
        self._low, self._high = np.inf, -np.inf
        self._served = (0.0, 0.0, 0)

    def add(self, x: np.ndarray) -> Recurrence | None:
        """Return new polynomials if the values have outgrown the last ones."""
        self._low, self._high = min(self._low, x.min()), max(self._high, x.max())
        points, place = np.unique(np.append(self._points, x), return_inverse=True)
        counts: np.ndarray = np.bincount(place, np.append(self._counts, np.ones(len(x))))
        if len(points) > self.degree + 1:
            total = counts.sum()
            points, shares = Recurrence.of(points, self.degree + 1, counts).quadrature()
            counts = shares * total
        self._points, self._counts = points, counts
        # Each change of basis rounds, so it is made only a few dozen times.
        now = (self._high - self._low, counts.sum(), len(points))
        if not np.greater(now, np.multiply(self._served, (1.1, 2, 1))).any():
            return None
        self._served = now
        return Recurrence.of(points, self.degree, counts)


class Span:
    """The first column is the intercept's, which `block` leaves out."""

    def __init__(self, formulas: Sequence[Formula], variables: Variables) -> None:
        self._formulas = {formula.offsets: formula for formula in formulas}
        self._products = list(dict.fromkeys(t.variables for f in formulas for t in f.terms))
        used = {name: variables[name] for product in self._products for name in product}
        self._numbers = {name: number for number, name in enumerate(used)}
        self._factors = {name for name, v in used.items() if v.levels is not None}
        self._sizes = {name: len(v.values) for name, v in used.items() if v.levels is None}
        # A logical has two columns: the constant and itself.
        self._logicals = frozenset(name for name, v in used.items() if v.logical)
        self._sizes |= dict.fromkeys(self._logicals, 2)
        self._powers = find_powers(used)
        self._sizes |= {name: max(own) + 1 for name, (_, own) in self._powers.items()}
        degrees = highest_powers(self._powers)
        self._abscissae = {base: _Abscissae(degree) for base, degree in degrees.items()}
        self.recurrences: dict[Expression, Recurrence] = {}
        self.most_widening: dict[Expression, float] = {}
        # The responses, less each formula's offsets, come next to the intercept.
        self._places: dict[_Key, int] = {(): 0}
        self._places |= {((-1, own),): own + 1 for own in range(len(self._formulas))}

    @property
    def width(self) -> int:
        return len(self._places)

    @property
    def known(self) -> dict[Expression, Recurrence]:
        """For each variable that holds powers, the polynomials of their base."""
        return {name: self.recurrences[base] for name, (base, _) in self._powers.items()}

    def extend(self, levels: Mapping[Expression, int], variables: Variables) -> np.ndarray | None:
        """Make ready for rows with these values, when each factor has met so many levels.

        If the polynomials change, return the new columns as combinations of the old.
        """
        self.most_widening |= most_widening(variables)
        if not levels.items() <= self._sizes.items() or self.width == len(self._formulas) + 1:
            self._sizes |= levels
            for product in self._products:
                for key in self._keys(product):
                    self._places.setdefault(key, len(self._places))
        old = dict(self.recurrences)
        for base, abscissae in self._abscissae.items():
            self.recurrences[base] = (
                abscissae.add(base_values(base, variables[base].values[0])) or old[base]
            )
        if all(old[base] is self.recurrences[base] for base in old):
            return None
        change = np.eye(self.width)
        for product in self._products:
            if any(name in self._powers for name in product):
                parts = [self._rebased(name, old) for name in product]
                change[:, self._rows(product)] = self._combine(product, parts)
        return change

    def _rebased(self, name: Expression, old: Mapping[Expression, Recurrence]) -> np.ndarray:
        size = self._sizes[name]
        if name not in self._powers:
            return np.eye(size)
        base = self._powers[name][0]
        return old[base].express(self.recurrences[base])[:size, :size]

    def _keys(self, product: Sequence[Expression]) -> list[_Key]:
        """The first variable varies fastest."""
        choices: list[list[_Key]] = []
        for name in reversed(product):
            number = self._numbers[self._powers[name][0] if name in self._powers else name]
            choices.append([((number, own),) for own in range(self._sizes[name])])
            if name in self._powers or name in self._logicals:
                choices[-1][0] = ()
        return [tuple(sorted(sum(parts, ()))) for parts in itertools.product(*choices)]

    def _rows(self, product: Sequence[Expression]) -> list[int]:
        return [self._places[key] for key in self._keys(product)]

    def _combine(self, product: Sequence[Expression], parts: list[np.ndarray]) -> np.ndarray:
        """A product's columns in terms of the span's, given each variable's in terms of its own."""
        own = functools.reduce(np.kron, reversed(parts))
        matrix = np.zeros((self.width, own.shape[1]))
        np.add.at(matrix, self._rows(product), own)
        return matrix

    def responses(self, variables: Variables) -> np.ndarray:
        responses = []
        for formula in self._formulas.values():
            response = single_column("The response", variables[formula.response])
            offset = total_offset(formula, variables)
            responses.append(response if offset is None else response - offset)
        return np.array(responses)

    def block(
        self, variables: Variables, responses: np.ndarray, rows: slice | np.ndarray
    ) -> np.ndarray:
        """The columns on some rows, with shape (columns, rows). Codes follow the levels met."""
        parts: dict[int, Sequence[np.ndarray] | np.ndarray] = {-1: responses[:, rows]}
        for name, number in self._numbers.items():
            if name in self.recurrences:
                parts[number] = self.recurrences[name].values(
                    base_values(name, variables[name].at(rows)[0])
                )
            elif name in self._factors:
                parts[number] = variables[name].at(rows) == np.c_[: self._sizes[name]]
            elif name in self._logicals:
                parts[number] = [variables[name].at(rows)[0]] * 2  # the first is never asked for
            elif name not in self._powers:
                parts[number] = variables[name].at(rows)
        block = np.empty((self.width - 1, len(parts[-1][0])))
        for column, key in zip(block, itertools.islice(self._places, 1, None), strict=True):
            column[:] = functools.reduce(np.multiply, (parts[number][own] for number, own in key))
        return block

    def express(
        self,
        formula: Formula,
        coded: Iterable[CodedTerm],
        basis: Basis | MixedBasis | None,
        codes: Mapping[Expression, np.ndarray],
    ) -> np.ndarray:
        """A design's columns, the response last, as combinations of the span's.

        ``codes`` gives each level's place among the design's, in the order met.
        """
        if isinstance(basis, MixedBasis):
            columns = self.express(formula, coded, None, codes)
            products = self.express(formula, basis.products, basis.polynomials, codes)[:, :-1]
            columns[:, basis.columns] = products @ basis.working
            return columns
        matrices = []
        for term in coded:
            parts = [
                self._coded(name, coding, basis, codes)
                for name, coding in zip(term.term.variables, term.codings, strict=True)
            ]
            matrices.append(self._combine(term.term.variables, parts))
        response = 1 + list(self._formulas).index(formula.offsets)
        return np.hstack([*matrices, np.eye(self.width, 1, -response)])

    def _coded(
        self,
        name: Expression,
        coding: Coding | None,
        basis: Basis | None,
        codes: Mapping[Expression, np.ndarray],
    ) -> np.ndarray:
        """A variable's columns in terms of its parts."""
        if name in self._logicals:
            ends = np.array([[0.0, 1.0]])
            return np.diff(ends if coding is None else coding.columns(ends), prepend=0).T
        return self._numeric(name, basis) if coding is None else coding.columns(codes[name]).T

    def _numeric(self, name: Expression, basis: Basis | None) -> np.ndarray:
        if name not in self._powers:
            return np.eye(self._sizes[name])
        base, own = self._powers[name]
        if basis and name in basis.powers:
            wanted, own = basis.recurrences[basis.powers[name][0]], basis.powers[name][1]
        else:
            wanted = Recurrence.raw(max(own))
        return self.recurrences[base].express(wanted)[: self._sizes[name], list(own)]
