"""Parse a formula into terms. formulaic does the term algebra, over placeholders."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Operator, Token

from jreg._design.expression import (
    Expression,
    plain_column,
    quote,
    syntax_hint,
    translate,
    unescape,
)
from jreg._design.wording import suggestion
from jreg.errors import DataError, FormulaError, InputError

INTERCEPT = "Intercept"


class UnknownColumnError(DataError):
    """Only the table can tell whether the name is misspelt or its file was read amiss."""

    def __init__(self, column: str, hint: str) -> None:
        super().__init__(f"The data has no column {column!r}. {hint}")
        self.column, self.hint = column, hint


def _add(terms: Any, more: Any) -> Any:
    terms.values.update(more.values)
    return terms


def _remove(terms: Any, unwanted: Any) -> Any:
    for term in unwanted:
        terms.values.pop(term, None)
    return terms


class _Operators(DefaultOperatorResolver):
    """formulaic's own + and - copy their left side, so a long sum would take quadratic time."""

    @property
    def operators(self) -> list[Operator]:
        in_place = {"+": _add, "-": _remove}
        return [
            Operator(
                each.symbol,
                arity=2,
                precedence=each.precedence,
                associativity=each.associativity,
                to_terms=in_place[each.symbol],
            )
            if each.symbol in in_place and each.arity == 2
            else each
            for each in super().operators
        ]


_PARSER = DefaultFormulaParser(
    _Operators(), feature_flags=DefaultFormulaParser.FeatureFlags.TWOSIDED
)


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
            products, _, _ = _expand(name, self.columns, ())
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
        return [
            sorted(positions[part] for part in _divisors(monomial) if part in positions)
            for monomial in monomials
        ]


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
    left, right = _split(source)
    response = translate(left.strip().removeprefix("{").removesuffix("}"), set(columns))
    unavailable = {*response.columns, *reserved}
    available = [name for name in columns if name not in unavailable]
    products, intercept, written = _expand(right, columns, available)

    offsets, terms = [], []
    for product in products:
        if response in product:
            raise FormulaError(f"{response.name!r} is the response, so it cannot be a predictor.")
        if not any(variable.references[:1] == (("function", "offset"),) for variable in product):
            terms.append(Term(":".join(variable.name for variable in product), product))
        elif len(product) == 1:
            offsets.append(product[0])
        else:
            raise FormulaError("An offset cannot be part of an interaction; add it with `+`.")
    implied = frozenset(available) - {variable.name for variable in written}
    return Formula(response, _distinct_names(terms), intercept, tuple(offsets), implied, columns)


def _distinct_names(terms: list[Term]) -> tuple[Term, ...]:
    """Quote a column whose name is also that of another term, or of the intercept."""
    counts = Counter([INTERCEPT, *(term.name for term in terms)])
    return tuple(
        replace(term, name=f"`{term.name}`")
        if counts[term.name] > 1 and len(term.variables) == 1 and term.variables[0].code is None
        else term
        for term in terms
    )


def _tokens(source: str) -> list[Token]:
    try:
        return list(tokenize(source))
    except FormulaicError as error:
        raise _unreadable(source, error) from None


def _unreadable(source: str, error: Exception) -> FormulaError:
    reason = str(error).partition("\n")[0].partition(" between `")[0].rstrip(".")
    return FormulaError(
        f"Cannot read the formula {source.strip()!r}: {reason}. {syntax_hint(source)}"
    )


def _split(source: str) -> tuple[str, str]:
    tildes = [
        source.index("~", token.source_start)
        for token in _tokens(source)
        if token.kind is Token.Kind.OPERATOR and "~" in token.token
    ]
    if len(tildes) != 1 or not source[: tildes[0]].strip():
        raise FormulaError(f"A formula has the form 'response ~ terms'; found {source!r}.")
    return source[: tildes[0]], source[tildes[0] + 1 :]


def _expand(
    source: str, columns: Sequence[str], available: Sequence[str]
) -> tuple[list[tuple[Expression, ...]], bool, list[Expression]]:
    """Return a right-hand side's products, whether it has an intercept, and what it spells out."""
    known = set(columns)
    placeholders: dict[Expression, str] = {}

    def placeholder(variable: Expression) -> str:
        return placeholders.setdefault(variable, f"v{len(placeholders)}")

    pieces: list[str] = []
    last: Expression | None = None
    for token in _tokens(source):
        if last and token.kind is Token.Kind.OPERATOR and token.token.startswith(("^", "**")):
            raise FormulaError(
                f"Outside I(), a power crosses terms, so {last.text}{token.token}2 is just "
                f"{last.text}. For a square, write I({last.text}^2)."
            )
        last = _variable(token, known)
        pieces.append(placeholder(last) if last else {"in": "%in%"}.get(token.token, token.token))
    written = list(placeholders)

    dotted = [placeholder(plain_column(name)) for name in available] if "." in pieces else []
    try:
        parsed = _PARSER.get_terms(
            " ".join(pieces), context={"__formulaic_variables_available__": dotted}
        ).root
    except (FormulaicError, TypeError, StopIteration) as error:
        raise _unreadable(source, error) from None
    variables = {name: variable for variable, name in placeholders.items()}
    names = [[factor.expr for factor in term.factors if factor.expr != "1"] for term in parsed]
    if any(name not in variables for product in names for name in product):
        raise FormulaError(f"A number cannot multiply a term in {source.strip()!r}. Use I(2 * x).")
    products = [tuple(variables[name] for name in product) for product in names if product]
    return sorted(products, key=len), [] in names, written


def _variable(token: Token, columns: set[str]) -> Expression | None:
    """The variable that a token stands for, if it is one."""
    if token.kind is Token.Kind.PYTHON:
        braced = str(token.source)[token.source_start or 0] == "{"
        variable = translate(f"I({token.token})" if braced else token.token, columns)
    elif token.kind is Token.Kind.NAME:
        variable = plain_column(unescape(token.token))
    else:
        return None
    # Checked here because a misspelt column after `-` is never evaluated.
    for name in variable.columns:
        if name not in columns:
            hint = suggestion(name, columns)
            spaced = [other for other in columns if name in other and quote(other) != other]
            advice = f" In a formula, write {quote(min(spaced))}." if spaced else ""
            raise UnknownColumnError(name, hint + advice)
    return variable
