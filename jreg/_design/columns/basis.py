"""Fit raw powers in an orthogonal basis that spans the same models.

Powers of a variable far from zero, such as a year, are so alike that floats cannot tell them
apart. Where a model has every lower power too, each can be replaced by an orthogonal polynomial.
"""

import ast
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from jreg._compensated import Compensated
from jreg._design.columns.coding import Assured, Block, CodedTerm
from jreg._design.formula.expression import Expression
from jreg._design.variables.variable import Variable, Variables

# Each variable that holds powers maps to a pair. The first item is the variable whose first column
# gives their base, and the second lists the powers.
Powers = dict[Expression, tuple[Expression, Sequence[int]]]


def find_powers(variables: Variables) -> Powers:
    by_base: dict[str, dict[Expression, Sequence[int]]] = {}
    for name, variable in variables.items():
        if variable.raw_powers:
            arguments = getattr(_parsed(name.name), "args", None)
            x = _named(ast.unparse(arguments[0])) if arguments else name.name
            by_base.setdefault(x, {})[name] = range(1, len(variable.values) + 1)
        elif (found := _as_power(name)) and _is_number(variable):
            by_base.setdefault(found[0], {})[name] = [found[1]]
    for name, variable in variables.items() if by_base else ():
        if name.name in by_base and _is_number(variable) and not _as_power(name):
            by_base[name.name] = {name: [1], **by_base[name.name]}
    powers: Powers = {}
    for own in by_base.values():
        if sum(map(len, own.values())) > 1:
            # Without x itself, a root stands in for it. An odd power also has its sign.
            base = min(own.items(), key=lambda item: (item[1][0] % 2 == 0, item[1][0]))[0]
            powers |= {name: (base, held) for name, held in own.items()}
    return powers


def _is_number(variable: Variable) -> bool:
    return not (variable.is_factor or variable.raw_powers) and len(variable.values) == 1


def highest_powers(powers: Powers) -> dict[Expression, int]:
    degrees = {base: 0 for base, _ in powers.values()}
    for base, own in powers.values():
        degrees[base] = max(degrees[base], *own)
    return degrees


def base_values(base: Expression, values: np.ndarray, side: float = 1.0) -> np.ndarray:
    """Return the x that a base's values are a power of. An even root has the sign of ``side``."""
    _, power = _as_power(base) or ("", 1)
    if power == 1:
        return values
    return np.copysign(np.abs(values) ** (1 / power), values if power % 2 else side)


def _as_power(name: Expression) -> tuple[str, int] | None:
    """Return the name of x and the power k, for ``I(x^k)``, ``I(x * x)`` or ``np.power(x, k)``."""
    return name.power_of or (None if name.code is None else _written_power(name.name))


@functools.lru_cache(maxsize=1024)
def _written_power(code: str) -> tuple[str, int] | None:
    if (tree := _parsed(code)) is None:
        return None
    base, power = _monomial(tree)
    return None if _named(base) == ast.unparse(tree) else (_named(base), power)


def _named(code: str) -> str:
    """Return the name of the variable that holds this code's value."""
    return code if isinstance(_parsed(code), ast.Name | ast.Call) else f"I({code})"


def _parsed(code: str) -> ast.expr | None:
    """Parse the code, or return None for what only R can read, such as a name in backticks."""
    try:
        return ast.parse(code, mode="eval").body
    except SyntaxError:
        return None


def _monomial(tree: ast.expr) -> tuple[str, int]:
    """Return the code of x and the highest k such that the tree is x to the power k."""
    match tree:
        case ast.Call(ast.Name("I"), [inner], []):
            return _monomial(inner)
        case ast.Call(ast.Attribute(ast.Name("np" | "numpy"), "square"), [inner], []):
            return _monomial(ast.BinOp(inner, ast.Pow(), ast.Constant(2)))
        case ast.Call(ast.Attribute(ast.Name("np" | "numpy"), "power"), [inner, power], []):
            return _monomial(ast.BinOp(inner, ast.Pow(), power))
        case ast.BinOp(inner, ast.Pow(), ast.Constant(int() | float() as k)) if (
            k >= 1 and k % 1 == 0
        ):
            base, held = _monomial(inner)
            return base, held * int(k)
        case ast.BinOp(left, ast.Mult(), right):
            (base, held), (other, more) = _monomial(left), _monomial(right)
            if base == other:
                return base, held + more
    return ast.unparse(tree), 1


# A key names a column by its pairs of base and power, and of other variable and label.
_Key = frozenset[tuple[Expression, int | str]]


@dataclass(frozen=True)
class Recurrence:
    """A recurrence defines polynomials in u = (x - centre) * unit.

    They follow P[k+1] = (u - shifts[k]) P[k] - carries[k] P[k-1].
    """

    centre: float
    unit: float
    shifts: np.ndarray
    carries: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, degree: int, counts: np.ndarray | None = None) -> "Recurrence":
        """Find the polynomials orthogonal on x, where each value may occur ``counts`` times."""
        centre = float(np.average(x, weights=counts))
        unit = 2.0 ** -int(np.frexp(np.average(np.abs(x - centre), weights=counts))[1])
        u = (x - centre) * unit
        shifts, carries = np.zeros((2, degree))
        before, last, norm = 0.0, np.ones_like(u) if counts is None else np.sqrt(counts), np.inf
        # The first few values nearly always show that there are enough distinct ones.
        enough = len(np.unique(x[: 8 * (degree + 1)])) > degree
        # Past what the distinct values support, multiplying by u leaves a column plainly aliased.
        for k in range(degree if enough else min(degree, len(pd.unique(x)) - 1)):
            earlier, norm = norm, last @ last
            shifts[k], carries[k] = (u * last) @ last / norm, norm / earlier
            before, last = last, (u - shifts[k]) * last - carries[k] * before
        return cls(centre, unit, shifts, carries)

    def express(self, other: "Recurrence") -> np.ndarray:
        """Write the other's polynomials as combinations of these, in a column for each degree."""
        count = len(self.shifts) + 1
        times_u = np.eye(count, k=-1) + np.diag(np.append(self.shifts, 0))
        times_u += np.diag(np.append(self.carries[1:], 0), 1)
        times_u = (times_u / self.unit + (self.centre - other.centre) * np.eye(count)) * other.unit
        return np.transpose(other._run(np.eye(count)[0], times_u.__matmul__))

    def raw_powers(self, powers: Sequence[int]) -> np.ndarray:
        """Write these powers of x as combinations of the polynomials up to the highest."""
        zeros = np.zeros(max(powers))
        return self.express(Recurrence(0.0, 1.0, zeros, zeros))[: max(powers) + 1, list(powers)]

    def _run(self, one: Any, times_u: Callable[[Any], Any]) -> list[Any]:
        polynomials = [0 * one, one]
        for shift, carry in zip(self.shifts, self.carries, strict=True):
            before, last = polynomials[-2:]
            polynomials.append(times_u(last) - last * shift - before * carry)
        return polynomials[1:]

    def values(self, x: Any) -> list[Any]:
        """Evaluate the polynomial of each degree from 0, in the precision of x."""
        u = (x - self.centre) * self.unit
        return self._run(0 * u + 1, lambda polynomial: polynomial * u)

    @functools.cached_property
    def monomials(self) -> list[Compensated]:
        """Return each polynomial's coefficients on the powers of x."""
        count = len(self.shifts) + 1
        raised = np.arange(count) - 1
        one = Compensated.of(np.arange(count) == 0)
        return self._run(one, lambda p: (p[raised] - p * self.centre) * self.unit)


# For data in chunks, whose values are gone, this has the polynomials that were found on the way.
Known = Mapping[Expression, Recurrence] | None


def recurrence_of(base: Variable, degree: int, known: Known, step: int = 1) -> Recurrence:
    """Return a base's orthogonal polynomials, judged by every ``step``-th row."""
    if not known:
        return Recurrence.of(base_values(base.expression, base.values[0, ::step]), degree)
    own = known[base.expression]
    return replace(own, shifts=own.shifts[:degree], carries=own.carries[:degree])


@dataclass(frozen=True)
class Basis:
    powers: Powers
    recurrences: Mapping[Expression, Recurrence]
    keys: Sequence[_Key]  # Any intercept's key comes first, and then each column's.

    def values(self, raw: Block, held_as: Callable = np.asarray) -> dict[Expression, list]:
        """Return the columns that replace each power's, in the precision of ``held_as``."""
        every = {
            base: recurrence.values(held_as(base_values(base, raw[base][0], recurrence.centre)))
            for base, recurrence in self.recurrences.items()
        }
        return {name: [every[base][k] for k in own] for name, (base, own) in self.powers.items()}

    def substituted(self, raw: Block) -> Block:
        return raw | {name: np.array(own) for name, own in self.values(raw).items()}

    @functools.cached_property
    def to_raw(self) -> Compensated:
        """Return the matrix that turns coefficients in this basis into the raw columns'."""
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
            factors = (
                self.recurrences[base].monomials[top][each]
                for (base, top), each in zip(raised, lower.T, strict=True)
            )
            matrix[rows, column] = functools.reduce(Compensated.__mul__, factors)
        return matrix

    @functools.cached_property
    def raw_columns(self) -> np.ndarray:
        """Write each raw column as a combination of this basis's, by inverting `to_raw`."""
        order = np.argsort([sum(k for _, k in key if isinstance(k, int)) for key in self.keys])
        square, inverse = np.ix_(order, order), np.empty_like(self.to_raw.high)
        inverse[square] = solve_triangular(self.to_raw.high[square], np.eye(len(order)))
        return inverse


def choose_basis(
    coded: Sequence[CodedTerm],
    variables: Variables,
    intercept: bool,
    powers: Powers,
    assured: Assured,
    known: Known,
) -> Basis | None:
    """Replace the powers of each base whose lower powers always come with its higher ones."""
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
                lower = term_of.get((key | {(base, power - 1)}) - {(base, power), (base, 0)})
                if repeated or lower is None or (assured and lower not in (-1, own, *assured[own])):
                    failing.add(base)
        if not failing:
            recurrences = {
                base: recurrence_of(variables[base], degree, known)
                for base, degree in highest_powers(powers).items()
            }
            return Basis(powers, recurrences, keys)
        powers = {name: value for name, value in powers.items() if value[0] not in failing}
    return None


def _keys(term: CodedTerm, powers: Powers) -> list[_Key]:
    choices: list[list[tuple[Expression, int | str]]] = [
        [(powers[name][0], power) for power in powers[name][1]]
        if name in powers
        else [(name, label) for label in labels]
        for name, labels in zip(term.term.variables, term.labels, strict=True)
    ]
    return [frozenset(key) for key in itertools.product(*reversed(choices))]
