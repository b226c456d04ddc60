"""Build columns that span every coding of some formulas, before all the rows have been seen.

A factor has an indicator for each level met so far, so a late level only adds columns, which were
zero until then. Powers of a variable are polynomials near to orthogonal on the rows met so far.
Contrasts, raw powers and the terms of a submodel are all combinations of these columns.
"""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.linalg import eigh_tridiagonal

from jreg._design.columns.basis import Basis, Recurrence, base_values, find_powers, highest_powers
from jreg._design.columns.coding import CodedTerm, Coding, on_constant_and_levels
from jreg._design.columns.mixed_basis import MixedBasis
from jreg._design.columns.storage import most_widening
from jreg._design.formula.expression import Expression
from jreg._design.formula.formula import Formula
from jreg._design.variables.rows import single_column, total_offset
from jreg._design.variables.variable import Variables

# A key names a column by its pieces. A piece is a variable's number with a level, column or degree.
_Key = tuple[tuple[int, int], ...]


class _Abscissae:
    """Keep a few weighted points with the moments of all the values met, by Gauss's quadrature."""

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
            own = Recurrence.of(points, self.degree + 1, counts)
            roots, vectors = eigh_tridiagonal(own.shifts, np.sqrt(own.carries[1:]))
            points, counts = own.centre + roots / own.unit, vectors[0] ** 2 * counts.sum()
        self._points, self._counts = points, counts
        # Each change of basis rounds, so it waits until the range has grown by a tenth, the rows
        # have doubled or there are more points. That happens only a few dozen times.
        now = (self._high - self._low, counts.sum(), len(points))
        if not np.greater(now, np.multiply(self._served, (1.1, 2, 1))).any():
            return None
        self._served = now
        return Recurrence.of(points, self.degree, counts)


class Span:
    """A span numbers the columns. The first is the intercept's, which `block` leaves out."""

    def __init__(self, formulas: Sequence[Formula], variables: Variables) -> None:
        self._formulas = {formula.offsets: formula for formula in formulas}
        self._products = list(dict.fromkeys(t.variables for f in formulas for t in f.terms))
        used = {name: variables[name] for product in self._products for name in product}
        self._numbers = {name: number for number, name in enumerate(used)}
        self._factors = {name for name, v in used.items() if v.levels is not None}
        self._sizes = {name: len(v.values) for name, v in used.items() if v.levels is None}
        # A logical has two pieces: the constant and itself.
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
        """Return the polynomials of the base of each variable that holds powers."""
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
        change, rebased = np.eye(self.width), {}
        for name, (base, _) in self._powers.items():
            size = self._sizes[name]
            rebased[name] = old[base].express(self.recurrences[base])[:size, :size]
        for product in self._products:
            if any(name in self._powers for name in product):
                matrices = [rebased.get(name, np.eye(self._sizes[name])) for name in product]
                change[:, self._rows(product)] = self._combine(product, matrices)
        return change

    def _keys(self, product: Sequence[Expression]) -> list[_Key]:
        """Return the keys of a product's columns. The first variable varies fastest."""
        choices: list[list[_Key]] = []
        for name in reversed(product):
            number = self._numbers[self._powers[name][0] if name in self._powers else name]
            choices.append([((number, own),) for own in range(self._sizes[name])])
            if name in self._powers or name in self._logicals:
                choices[-1][0] = ()
        return [tuple(sorted(sum(pieces, ()))) for pieces in itertools.product(*choices)]

    def _rows(self, product: Sequence[Expression]) -> list[int]:
        return [self._places[key] for key in self._keys(product)]

    def _combine(self, product: Sequence[Expression], matrices: list[np.ndarray]) -> np.ndarray:
        """Write a product's columns in the span's, given each variable's in its own pieces."""
        own = functools.reduce(np.kron, reversed(matrices))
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

    def block(self, variables: Variables, responses: np.ndarray, rows: Any) -> np.ndarray:
        """Build the columns on some rows, of shape (columns, rows). Codes follow the levels met."""
        pieces: dict[int, Sequence[np.ndarray] | np.ndarray] = {-1: responses[:, rows]}
        for name, number in self._numbers.items():
            if name in self._powers and name not in self.recurrences:
                continue
            values = variables[name].at(rows)
            if name in self.recurrences:
                pieces[number] = self.recurrences[name].values(base_values(name, values[0]))
            elif name in self._factors:
                pieces[number] = values == np.c_[: self._sizes[name]]
            else:
                # A logical is its own second piece. No key asks for its first, the constant.
                pieces[number] = [values[0]] * 2 if name in self._logicals else values
        block = np.empty((self.width - 1, len(pieces[-1][0])))
        for column, key in zip(block, itertools.islice(self._places, 1, None), strict=True):
            column[:] = functools.reduce(np.multiply, (pieces[number][own] for number, own in key))
        return block

    def express(
        self,
        formula: Formula,
        coded: Iterable[CodedTerm],
        basis: Basis | MixedBasis | None,
        codes: Mapping[Expression, np.ndarray],
    ) -> np.ndarray:
        """Write a design's columns, with the response last, as combinations of the span's.

        ``codes`` gives each level's place among the design's, in the order met.
        """
        if isinstance(basis, MixedBasis):
            columns = self.express(formula, coded, None, codes)
            products = self.express(formula, basis.products, basis.polynomials, codes)[:, :-1]
            columns[:, basis.columns] = products @ basis.working
            return columns
        matrices = []
        for term in coded:
            own = [
                self._in_pieces(name, coding, basis, codes.get(name))
                for name, coding in zip(term.term.variables, term.codings, strict=True)
            ]
            matrices.append(self._combine(term.term.variables, own))
        response = 1 + list(self._formulas).index(formula.offsets)
        return np.hstack([*matrices, np.eye(self.width, 1, -response)])

    def _in_pieces(
        self, name: Expression, coding: Coding | None, basis: Basis | None, codes: Any
    ) -> np.ndarray:
        """Write a variable's columns as combinations of its pieces."""
        if name in self._logicals:
            return on_constant_and_levels(coding, None)
        if coding is not None:
            return coding.columns(codes).T
        if name not in self._powers:
            return np.eye(self._sizes[name])
        base, own = self._powers[name]
        if not (basis and name in basis.powers):
            return self.recurrences[base].raw_powers(own)
        wanted, own = basis.recurrences[basis.powers[name][0]], basis.powers[name][1]
        return self.recurrences[base].express(wanted)[: self._sizes[name], list(own)]
