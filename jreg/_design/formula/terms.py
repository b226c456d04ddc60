"""Expand the right side of a formula into products of variables, by R's rules."""

import ast
from collections.abc import Iterable, Sequence

from jreg._design.formula.expression import Expression, describe, plain_column, quote
from jreg._design.language.syntax import RANGE, WITHIN, is_bracketed, is_call_of
from jreg._design.wording import suggestion
from jreg.errors import DataError, FormulaError, TooLargeError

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
            case ast.Call(_, [left, right]) if is_call_of(node, WITHIN):
                if is_call_of(right, "c") or isinstance(right, ast.List):
                    raise FormulaError(
                        "Among the terms, %in% nests one in another. To test membership, wrap it: "
                        "I(x %in% c(4, 6))."
                    )
                inner, outer = self._operands(left, right, adding)
                return _crossed(_merged(outer), inner)
            case ast.Call(_, [left, right]) if is_call_of(node, RANGE):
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
        if products and not (is_dot or is_bracketed(base)):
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
