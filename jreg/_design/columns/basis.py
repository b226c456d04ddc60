"""Fit raw powers in an orthogonal basis that spans the same models.

Powers of a variable far from zero, such as a year, are so alike that floats cannot tell them
apart. Where a model has every lower power too, each can be replaced by an orthogonal polynomial.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import eigh_tridiagonal, solve_triangular

from jreg._compensated import Compensated
from jreg._design.columns.coding import CodedTerm
from jreg._design.columns.powers import Powers, base_values, highest_powers
from jreg._design.formula.expression import Expression
from jreg._design.variables.variable import Variables

# A column, as its (base, power) and (variable, label) parts.
_Key = frozenset[tuple[Expression, int | str]]


@dataclass(frozen=True)
class Recurrence:
    """P[k+1] = (u - shifts[k]) P[k] - carries[k] P[k-1], where u = (x - centre) * unit."""

    centre: float
    unit: float
    shifts: np.ndarray
    carries: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, degree: int, counts: np.ndarray | None = None) -> "Recurrence":
        """The polynomials that are orthogonal on x, where each value may occur ``counts`` times."""
        centre = float(np.average(x, weights=counts))
        unit = 2.0 ** -int(np.frexp(np.average(np.abs(x - centre), weights=counts))[1])
        u = (x - centre) * unit
        shifts, carries = np.zeros((2, degree))
        before, last, norm = 0.0, np.ones_like(u) if counts is None else np.sqrt(counts), np.inf
        # Past what the distinct values support, multiplying by u leaves a column plainly aliased.
        for k in range(_count_distinct(x, degree + 1) - 1):
            earlier, norm = norm, last @ last
            shifts[k], carries[k] = (u * last) @ last / norm, norm / earlier
            before, last = last, (u - shifts[k]) * last - carries[k] * before
        return cls(centre, unit, shifts, carries)

    @classmethod
    def raw(cls, degree: int) -> "Recurrence":
        """The powers of x."""
        return cls(0.0, 1.0, np.zeros(degree), np.zeros(degree))

    def up_to(self, degree: int) -> "Recurrence":
        return replace(self, shifts=self.shifts[:degree], carries=self.carries[:degree])

    def quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        """As many points as the degree, with shares that give the moments of x below twice it."""
        roots, vectors = eigh_tridiagonal(self.shifts, np.sqrt(self.carries[1:]))
        return self.centre + roots / self.unit, vectors[0] ** 2

    def express(self, other: "Recurrence") -> np.ndarray:
        """The other's polynomials, a column for each degree, as combinations of these."""
        count = len(self.shifts) + 1
        times_u = np.eye(count, k=-1) + np.diag(np.append(self.shifts, 0))
        times_u += np.diag(np.append(self.carries[1:], 0), 1)
        times_u = (times_u / self.unit + (self.centre - other.centre) * np.eye(count)) * other.unit
        return np.transpose(other._run(np.eye(count)[0], times_u.__matmul__))

    def _run(self, one: Any, times_u: Callable[[Any], Any]) -> list[Any]:
        polynomials = [0 * one, one]
        for shift, carry in zip(self.shifts, self.carries, strict=True):
            before, last = polynomials[-2:]
            polynomials.append(times_u(last) - last * shift - before * carry)
        return polynomials[1:]

    def values(self, x: Any) -> list[Any]:
        """Each degree's values, from 0, in the precision of x."""
        u = (x - self.centre) * self.unit
        return self._run(0 * u + 1, lambda polynomial: polynomial * u)

    @functools.cached_property
    def monomials(self) -> list[Compensated]:
        """Each degree's coefficients on the powers of x."""
        count = len(self.shifts) + 1
        raised = np.arange(count) - 1
        one = Compensated.of(np.arange(count) == 0)
        return self._run(one, lambda p: (p[raised] - p * self.centre) * self.unit)


def _count_distinct(x: np.ndarray, most: int) -> int:
    return most if len(np.unique(x[: 8 * most])) >= most else min(most, len(pd.unique(x)))


@dataclass(frozen=True)
class Basis:
    powers: Powers
    recurrences: Mapping[Expression, Recurrence]
    keys: Sequence[_Key]  # the intercept's, if any, then each column's

    def values(self, raw: Mapping[Expression, np.ndarray], precise: bool) -> dict[Expression, list]:
        """The columns that replace each variable's, given a block of the variables' values."""
        every = {}
        for base, recurrence in self.recurrences.items():
            x = base_values(base, raw[base][0], recurrence.centre)
            every[base] = recurrence.values(Compensated.of(x) if precise else x)
        return {name: [every[base][k] for k in own] for name, (base, own) in self.powers.items()}

    @functools.cached_property
    def to_raw(self) -> Compensated:
        """The matrix that turns coefficients in this basis into those of the raw columns."""
        place = {key: position for position, key in enumerate(self.keys)}
        matrix = Compensated.of(np.eye(len(self.keys)))
        for column, key in enumerate(self.keys):
            raised = [(base, power) for base, power in key if isinstance(power, int)]
            if not raised:
                continue
            others = key.difference(raised)
            lower = np.array(list(itertools.product(*(range(top + 1) for _, top in raised))))
            rows = [
                place[others | {(base, k) for (base, _), k in zip(raised, each, strict=True) if k}]
                for each in lower.tolist()
            ]
            parts = (
                self.recurrences[base].monomials[top][each]
                for (base, top), each in zip(raised, lower.T, strict=True)
            )
            matrix[rows, column] = functools.reduce(Compensated.__mul__, parts)
        return matrix

    @functools.cached_property
    def raw_columns(self) -> np.ndarray:
        """Each raw column as a combination of this basis's: the inverse of `to_raw`."""
        order = np.argsort([sum(k for _, k in key if isinstance(k, int)) for key in self.keys])
        square, inverse = np.ix_(order, order), np.empty_like(self.to_raw.high)
        inverse[square] = solve_triangular(self.to_raw.high[square], np.eye(len(order)))
        return inverse


def choose_basis(
    coded: Sequence[CodedTerm],
    variables: Variables,
    intercept: bool,
    powers: Powers,
    assured: Sequence[Iterable[int]] | None = None,
    known: Mapping[Expression, Recurrence] | None = None,
) -> Basis | None:
    """Replace the powers of each base whose lower powers always come with its higher ones.

    ``known`` has the polynomials of variables whose values were not kept.
    """
    while powers:
        keys, terms = [frozenset[Any]()] * intercept, [-1] * intercept
        for position, term in enumerate(coded):
            keys += _keys(term, powers)
            terms += [position] * len(term.columns)
        term_of = dict(zip(keys, terms, strict=True))
        failing = set()
        for key, own in zip(keys, terms, strict=True):
            raised = [(base, power) for base, power in key if isinstance(power, int)]
            repeated = len(term_of) < len(keys) or len(dict(raised)) < len(raised)
            for base, power in raised:
                lower = term_of.get(
                    key - {(base, power)} | ({(base, power - 1)} if power > 1 else set())
                )
                if repeated or lower is None or (assured and lower not in (-1, own, *assured[own])):
                    failing.add(base)
        if not failing:
            recurrences = {
                base: known[base].up_to(degree)
                if known
                else Recurrence.of(variables[base].values[0], degree)
                for base, degree in highest_powers(powers).items()
            }
            return Basis(powers, recurrences, keys)
        powers = {name: value for name, value in powers.items() if value[0] not in failing}
    return None


def _keys(term: CodedTerm, powers: Powers) -> list[_Key]:
    parts: list[list[tuple[Expression, int | str]]] = [
        [(powers[name][0], power) for power in powers[name][1]]
        if name in powers
        else [(name, label) for label in labels]
        for name, labels in zip(term.term.variables, term.labels, strict=True)
    ]
    return [frozenset(key) for key in itertools.product(*reversed(parts))]
