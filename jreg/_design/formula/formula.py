"""Parse a formula into its response, terms and offsets."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from jreg._design.formula.expression import Expression, describe
from jreg._design.formula.terms import Expansion
from jreg._design.interruption import Interrupt, carry_on
from jreg._design.language.syntax import is_call_of, parse_sides, parse_terms
from jreg._design.wording import suggestion
from jreg.errors import FormulaError, InputError

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class Term:
    """A term is a product of variables."""

    name: str
    variables: tuple[Expression, ...]

    @property
    def text(self) -> str:
        return ":".join(variable.text for variable in self.variables)

    @property
    def powers(self) -> frozenset[tuple[str, int]]:
        """Return the term as a monomial: ``I(x^2):z`` is x to the 2 and z to the 1."""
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
    implied: frozenset[str]  # Only `.` brought in these columns.
    columns: tuple[str, ...]

    def __str__(self) -> str:
        texts = [each.text for each in self.terms + self.offsets]
        right = " + ".join(texts if self.intercept else ["0", *texts])
        return f"{self.response.text} ~ {right or '1'}"

    @property
    def predictors(self) -> list[Expression]:
        """Return the variables of the right side, each as often as it occurs."""
        return [*(name for term in self.terms for name in term.variables), *self.offsets]

    def keeping(self, positions: Iterable[int]) -> "Formula":
        return replace(self, terms=tuple(self.terms[position] for position in positions))

    def names(self, masks: np.ndarray) -> list[tuple[str, ...]]:
        """Return the names of the terms in each mask."""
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
            products = Expansion(parse_terms(name, self.columns), self.columns, ()).products
        except InputError:
            products = []
        if len(products) == 1 and _key(products[0]) in self._positions:
            return self._positions[_key(products[0])]
        hint = suggestion(name, (term.name for term in self.terms))
        raise InputError(f"{argument} names {name!r}, which is not a term of the formula. {hint}")

    def parents(self, powers: bool = True, interrupt: Interrupt = carry_on) -> list[list[int]]:
        """List the terms that divide each term. Without ``powers``, x does not divide x^2."""
        monomials = [
            term.powers if powers else frozenset((variable.text, 1) for variable in term.variables)
            for term in self.terms
        ]
        positions = {monomial: position for position, monomial in enumerate(monomials)}
        parents = []
        for monomial in monomials:
            interrupt()
            choices = [[None, *((base, k + 1) for k in range(top))] for base, top in monomial]
            divisors = {frozenset(filter(None, each)) for each in itertools.product(*choices)}
            parents.append(sorted(positions[d] for d in divisors - {monomial} if d in positions))
        return parents


def _key(variables: Iterable[Expression]) -> frozenset[str]:
    return frozenset(variable.text for variable in variables)


def variables_of(*formulas: Formula) -> list[Expression]:
    named = (name for formula in formulas for name in (formula.response, *formula.predictors))
    return list(dict.fromkeys(named))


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
        expansion = Expansion(right, columns, available)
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
