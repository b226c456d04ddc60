"""A formula's response, terms and offsets."""

import ast
import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jreg._design.formula.expression import Expression, describe, quote
from jreg._design.formula.terms import Expansion
from jreg._design.interruption import between_steps
from jreg._design.language.syntax import is_call_of, parse_sides, parse_terms
from jreg._design.wording import suggestion
from jreg.errors import DataError, FormulaError, InputError

INTERCEPT = "Intercept"


class UnknownColumnError(DataError):
    """Only the table can tell whether the name is misspelt or its file was read amiss."""

    def __init__(self, column: str, hint: str) -> None:
        super().__init__(f"The data has no column {column!r}. {hint}")
        self.column, self.hint = column, hint


@dataclass(frozen=True)
class Term:
    """A product of variables."""

    name: str
    variables: tuple[Expression, ...]

    @property
    def text(self) -> str:
        return ":".join(variable.text for variable in self.variables)

    @property
    def powers(self) -> frozenset[tuple[str, int]]:
        """The term as a monomial: ``I(x^2):z`` is x to the 2 and z to the 1."""
        powers: Counter[str] = Counter()
        for variable in self.variables:
            base, power = variable.power_of or (variable.name, 1)
            powers[base] += power
        return frozenset(powers.items())


@dataclass(frozen=True)
class Formula:
    response: Expression
    terms: tuple[Term, ...]
    intercept: bool
    offsets: tuple[Expression, ...]
    implied: frozenset[str]  # the columns that only `.` brought in
    columns: tuple[str, ...]

    def __str__(self) -> str:
        parts = [term.text for term in self.terms] + [offset.text for offset in self.offsets]
        right = " + ".join(parts if self.intercept else ["0", *parts])
        return f"{self.response.text} ~ {right or '1'}"

    def keeping(self, positions: Iterable[int]) -> "Formula":
        return replace(self, terms=tuple(self.terms[position] for position in positions))

    def names(self, masks: np.ndarray) -> list[tuple[str, ...]]:
        """The names of the terms that each row marks."""
        names = np.array([term.name for term in self.terms], dtype=object)
        return [tuple(names[mask]) for mask in masks]

    @functools.cached_property
    def _positions(self) -> dict[object, int]:
        positions: dict[object, int] = {}
        for position, term in enumerate(self.terms):
            positions[term.name] = positions[_key(term.variables)] = position
        return positions

    def find(self, argument: str, name: object) -> int:
        """Return the position of a term, however it is spelt."""
        name = str(name)
        if name in self._positions:
            return self._positions[name]
        try:
            products = _expand(parse_terms(name, self.columns), self.columns, ()).products
        except InputError:
            products = []
        if len(products) == 1 and _key(products[0]) in self._positions:
            return self._positions[_key(products[0])]
        hint = suggestion(name, (term.name for term in self.terms))
        raise InputError(f"{argument} names {name!r}, which is not a term of the formula. {hint}")

    def parents(self, powers: bool = True) -> list[list[int]]:
        """For each term, the others that divide it. Without ``powers``, x does not divide x^2."""
        monomials = [
            term.powers if powers else frozenset((variable.text, 1) for variable in term.variables)
            for term in self.terms
        ]
        positions = {monomial: position for position, monomial in enumerate(monomials)}
        parents = []
        for monomial in monomials:
            between_steps()
            parents.append(sorted(positions[p] for p in _divisors(monomial) if p in positions))
        return parents


def _key(variables: Iterable[Expression]) -> frozenset[str]:
    return frozenset(variable.text for variable in variables)


def _divisors(monomial: frozenset[tuple[str, int]]) -> Iterator[frozenset[tuple[str, int]]]:
    choices = [[(base, power) for power in range(top + 1)] for base, top in monomial]
    for choice in itertools.product(*choices):
        divisor = frozenset(part for part in choice if part[1])
        if divisor != monomial:
            yield divisor


@functools.lru_cache(maxsize=128)
def parse(source: str, columns: tuple[str, ...], reserved: tuple[str, ...] = ()) -> Formula:
    """Parse ``response ~ terms``. `.` leaves out the response's and the ``reserved`` columns."""
    try:
        left, right = parse_sides(source, known := set(columns))
        if is_call_of(left, "cbind"):
            raise FormulaError(
                "jreg fits one response at a time, so cbind() cannot be on the left. Make a call "
                "for each response; the coefficients are the same as in R's joint fit."
            )
        response = describe(left, known)
        unavailable = {*response.columns, *reserved}
        available = [name for name in columns if name not in unavailable]
        expansion = _expand(right, columns, available)
    except RecursionError:
        raise FormulaError(
            "The formula nests too many operations in one term. Compute it as a column of the data."
        ) from None

    # Only a variable that is spelt out can be the response or an offset.
    special = {each for each in expansion.written if each == response or each.is_offset}
    offsets, terms = [], []
    for product in expansion.products:
        if not special or special.isdisjoint(product):
            terms.append(Term(":".join([variable.name for variable in product]), product))
        elif response in product:
            raise FormulaError(f"{response.name!r} is the response, so it cannot be a predictor.")
        elif len(product) == 1:
            offsets.append(product[0])
        else:
            raise FormulaError("An offset cannot be part of an interaction; add it with `+`.")
    implied = frozenset(available) - {variable.name for variable in expansion.written}
    return Formula(
        response, _distinct_names(terms), expansion.intercept, tuple(offsets), implied, columns
    )


def _distinct_names(terms: list[Term]) -> tuple[Term, ...]:
    """Quote a column whose name is also that of another term, or of the intercept."""
    counts = Counter([INTERCEPT, *(term.name for term in terms)])
    return tuple(
        replace(term, name=f"`{term.name}`")
        if counts[term.name] > 1 and len(term.variables) == 1 and term.variables[0].code is None
        else term
        for term in terms
    )


def _expand(tree: ast.expr, columns: Sequence[str], available: Sequence[str]) -> Expansion:
    return Expansion(tree, functools.partial(_variable, columns=set(columns)), available)


def _variable(node: ast.expr, columns: set[str]) -> Expression:
    if isinstance(node, ast.Compare | ast.BoolOp | ast.UnaryOp | ast.BinOp | ast.IfExp):
        # R takes (x > 2) as a variable. With I(), its name can be written among other terms.
        node = ast.Call(ast.Name("I"), [node], [])
    variable = describe(node, columns)
    # Checked here because a misspelt column after `-` is never evaluated.
    for name in variable.columns:
        if name not in columns:
            hint = suggestion(name, columns)
            spaced = [other for other in columns if name in other and quote(other) != other]
            advice = f" In a formula, write {quote(min(spaced))}." if spaced else ""
            raise UnknownColumnError(name, hint + advice)
    return variable
