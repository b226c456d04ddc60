"""Parse a formula into its response, terms and offsets, expanding its right side as R does."""

import ast
import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jreg._design import Interrupt, carry_on
from jreg._design.formula.expression import Expression, describe, plain_column, quote
from jreg._design.language import syntax
from jreg._design.wording import suggestion
from jreg.errors import DataError, FormulaError, InputError, TooLargeError

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class Term:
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
            products = Expansion(syntax.parse_terms(name, self.columns), self.columns, ()).products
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
        left, right = syntax.parse_sides(source, known := set(columns))
        if syntax.is_call_of(left, "cbind"):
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
    # Quote a column whose name is also that of another term, or of the intercept.
    counts = Counter([INTERCEPT, *(term.name for term in terms)])
    for place, term in enumerate(terms):
        if counts[term.name] > 1 and len(term.variables) == 1 and term.variables[0].code is None:
            terms[place] = replace(term, name=f"`{term.name}`")
    implied = frozenset(available) - {variable.name for variable in expansion.written}
    return Formula(response, tuple(terms), expansion.intercept, tuple(offsets), implied, columns)


# A formula such as .^5 can expand to more terms than memory holds, so expansion stops here.
MAX_TERMS = 100_000

# This keeps products in the order that they arose. A key has a bit per variable, so b:a is a:b.
_Products = dict[int, tuple[Expression, ...]]


class UnknownColumnError(DataError):
    """A caller that has the table catches this, to add whether the file was read amiss."""

    def __init__(self, column: str, hint: str) -> None:
        super().__init__(f"The data has no column {column!r}. {hint}")
        self.column, self.hint = column, hint


class Expansion:
    """An expansion holds the products that a parsed right side stands for. `.` is ``dotted``."""

    def __init__(self, tree: ast.expr, columns: Iterable[str], dotted: Sequence[str]) -> None:
        self._columns, self._dotted = set(columns), dotted
        self._bits: dict[Expression, int] = {}
        self.intercept = True
        self.written: list[Expression] = []  # The formula spells out these variables.
        self.products = sorted(self._expand(tree, True).values(), key=len)

    def _expand(self, node: ast.expr, adding: bool) -> _Products:
        """``adding`` is False under a minus sign, which turns the meaning of 0 and 1 round."""
        match node:
            case ast.BinOp(_, ast.Add() | ast.Sub()):
                return self._sum(node, adding)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._expand(operand, adding)
            case ast.UnaryOp(ast.USub(), operand):
                self._removed(operand, adding)
                return {}
            case ast.Constant(0 | 1):
                self.intercept = bool(node.value) == adding
                return {}
            case ast.Constant(value):
                raise FormulaError(
                    f"{value!r} cannot be a term. Put backticks around a column of that name."
                )
            case ast.Name(".") if type(node) is ast.Name:
                return self._each(map(plain_column, self._dotted))
            case ast.BinOp(base, ast.Pow(), order):
                return self._power(base, order, adding)
            case ast.BinOp(left, ast.Mult(), right):
                first, second = self._operands(left, right, adding)
                return _extend(first, second, _crossed(first, second))
            case ast.BinOp(left, ast.Div(), right):
                outer, inner = self._operands(left, right, adding)
                return _extend(outer, _crossed(_merged(outer), inner))
            case ast.Call(_, [left, right]) if syntax.is_call_of(node, syntax.WITHIN):
                if syntax.is_call_of(right, "c") or isinstance(right, ast.List):
                    raise FormulaError(
                        "Among the terms, %in% nests one in another. To test membership, wrap it: "
                        "I(x %in% c(4, 6))."
                    )
                inner, outer = self._operands(left, right, adding)
                return _crossed(_merged(outer), inner)
            case ast.Call(_, [left, right]) if syntax.is_call_of(node, syntax.RANGE):
                if _adds_one(left) or _adds_one(right):
                    raise FormulaError(
                        "R and statsmodels read a 1 inside an interaction differently. Write the "
                        "terms out, as in b + a:b for (1 + a):b."
                    )
                return _crossed(*self._operands(left, right, adding))
            case ast.BoolOp(ast.Or()):
                raise FormulaError(
                    "Cannot read | among the terms: jreg has no random effects, instruments or "
                    "conditioning. For a fixed effect per group, write x + factor(g); for a line "
                    "per group, factor(g) / x; for a logical or, I(a | b)."
                )
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp() | ast.BinOp() | ast.IfExp():
                # R takes (x > 2) as a variable. With I(), its name can stand among other terms.
                node = ast.Call(ast.Name("I"), [node], [])
        return self._variable(describe(node, self._columns))

    def _variable(self, variable: Expression) -> _Products:
        # Names are checked here because a misspelt column after `-` is never evaluated.
        for name in variable.columns:
            if name not in self._columns:
                spaced = [each for each in self._columns if name in each and quote(each) != each]
                advice = f" In a formula, write {quote(min(spaced))}." if spaced else ""
                raise UnknownColumnError(name, suggestion(name, self._columns) + advice)
        self.written.append(variable)
        return self._each([variable])

    def _each(self, variables: Iterable[Expression]) -> _Products:
        return {self._bits.setdefault(each, 1 << len(self._bits)): (each,) for each in variables}

    def _sum(self, node: ast.expr, adding: bool) -> _Products:
        # This is a loop because a sum may have more terms than Python can recurse over.
        steps = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            steps.append(node)
            node = node.left
        products = self._expand(node, adding)
        for step in reversed(steps):
            if isinstance(step.op, ast.Add):
                _extend(products, self._expand(step.right, adding))
            else:
                for key in self._removed(step.right, adding):
                    products.pop(key, None)
        return products

    def _removed(self, node: ast.expr, adding: bool) -> _Products:
        products = self._expand(node, not adding)
        if any(product[0].is_offset for product in products.values()):
            raise FormulaError("An offset cannot be removed. To subtract it, add offset(-x).")
        return products

    def _operands(self, left: ast.expr, right: ast.expr, adding: bool) -> list[_Products]:
        for side in (left, right):
            if isinstance(side, ast.Constant) and not isinstance(side.value, str):
                raise FormulaError("A number cannot multiply a term. Use I(2 * x).")
            if isinstance(side, ast.UnaryOp) and isinstance(side.op, ast.USub):
                raise FormulaError("A negated term cannot be part of an interaction. Use I(-x).")
        return [self._expand(left, adding), self._expand(right, adding)]

    def _power(self, base: ast.expr, order: ast.expr, adding: bool) -> _Products:
        products = result = self._expand(base, adding)
        is_dot = isinstance(base, ast.Name) and base.id == "."
        if products and not (is_dot or syntax.is_bracketed(base)):
            text = self.written[-1].text
            raise FormulaError(
                f"Outside I(), a power crosses terms, so {text}^2 is just {text}. "
                f"For a square, write I({text}^2)."
            )
        if not (isinstance(order, ast.Constant) and order.value in range(1, 2**16)):
            raise FormulaError(
                "The power of a sum of terms must be a whole number of at least 1, as in (a + b)^2."
            )
        for _ in range(min(int(order.value), len(products)) - 1):  # type: ignore[arg-type]
            result = _crossed(result, products)
        return result


def _adds_one(node: ast.expr) -> bool:
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        if isinstance(node.op, ast.Add) and _adds_one(node.right):
            return True
        node = node.left
    return isinstance(node, ast.Constant) and node.value == 1


def _extend(products: _Products, *others: _Products) -> _Products:
    for other in others:
        for key, product in other.items():
            products.setdefault(key, product)
    return _within_limit(products)


def _crossed(first: _Products, second: _Products) -> _Products:
    crossed: _Products = {}
    for key, product in first.items():
        for other, more in second.items():
            if (both := key | other) not in crossed:
                new = tuple(each for each in more if each not in product) if key & other else more
                crossed[both] = product + new
        _within_limit(crossed)
    return crossed


def _merged(products: _Products) -> _Products:
    """Return the single product of all their variables."""
    merged: _Products = {0: ()}
    for key, product in products.items():
        merged = _crossed(merged, {key: product})
    return merged


def _within_limit(products: _Products) -> _Products:
    if len(products) > MAX_TERMS:
        raise TooLargeError(
            f"The formula expands to more than {MAX_TERMS:,} terms, which is the limit. "
            "Lower the order of its interactions, or cross fewer columns."
        )
    return products
