"""Parse a formula's text with R's precedence, into the nodes of Python's ``ast``.

The grammar is R's, with what statsmodels' users write besides: methods, lists, slices, ``**``,
``%``, ``and`` and so on. Where both languages have an operator, it binds as it does in R.
"""

import ast
import re
from collections.abc import Callable, Container
from typing import Any, NamedTuple

from jreg.errors import FormulaError

# R's operators that Python lacks are parsed as calls of these names.
WITHIN, RANGE = "%in%", ":"
BACKTICKS = "Put backticks around a column name that has spaces or symbols."

_TOKEN = re.compile(
    r"""\s*(?:(?P<string>[rRuU]?(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'))
    |`(?P<quoted>(?:\\.|[^`\\])*)`
    |(?P<number>(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)(?![\w.])
    |(?P<name>[\w.]+)
    |(?P<symbol>%(?:[a-z]+|[/*>])?%|\*\*|//|[<>=!]=|&&|\|\||::|\S))""",
    re.VERBOSE | re.DOTALL,
)
_CHOICE, _OR, _AND, _NOT, _COMPARE, _SUM, _PRODUCT, _SPECIAL, _RANGE, _SIGN, _POWER = range(11)
_INFIX: dict[str, tuple[int, Any]] = {
    **dict.fromkeys(["|", "||", "or"], (_OR, ast.Or)),
    **dict.fromkeys(["&", "&&", "and"], (_AND, ast.And)),
    "==": (_COMPARE, ast.Eq),
    "!=": (_COMPARE, ast.NotEq),
    "<": (_COMPARE, ast.Lt),
    "<=": (_COMPARE, ast.LtE),
    ">": (_COMPARE, ast.Gt),
    ">=": (_COMPARE, ast.GtE),
    "+": (_SUM, ast.Add),
    "-": (_SUM, ast.Sub),
    "*": (_PRODUCT, ast.Mult),
    "/": (_PRODUCT, ast.Div),
    "%": (_PRODUCT, ast.Mod),
    "//": (_PRODUCT, ast.FloorDiv),
    "@": (_PRODUCT, ast.MatMult),
    "%%": (_SPECIAL, ast.Mod),
    "%/%": (_SPECIAL, ast.FloorDiv),
    "%*%": (_SPECIAL, ast.MatMult),
    WITHIN: (_SPECIAL, None),
    RANGE: (_RANGE, None),
    "^": (_POWER, ast.Pow),
    "**": (_POWER, ast.Pow),
}
_PREFIX = {
    "!": (_NOT, ast.Not),
    "not": (_NOT, ast.Not),
    "-": (_SIGN, ast.USub),
    "+": (_SIGN, ast.UAdd),
    "~": (_SIGN, ast.Invert),
}
_CONSTANTS = {"True": True, "False": False, "None": None}
_PACKAGES = ("base", "stats", "splines")
_HINTS = {
    "$": "Name the column alone, or put backticks around a name that has $.",
    "::": "Name the function alone, without its R package.",
    "=": "To compare, write == inside I().",
    "in": "To test membership, write I(x %in% c(4, 6)).",
    "for": "Compute it as a column of the data, or use a method such as x.map(f).",
}


class Quoted(ast.Name):
    """This is a name in backticks or ``Q()``, which is a column whatever it looks like."""


class _Token(NamedTuple):
    kind: str
    text: str


_END, _TILDE = _Token("end", ""), _Token("symbol", "~")


def is_call_of(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Call) and type(node.func) is ast.Name and node.func.id == name


def is_bracketed(node: ast.AST) -> bool:
    return hasattr(node, "bracket")


def parse_sides(source: str, columns: Container[str]) -> tuple[ast.expr, ast.expr]:
    """Parse ``response ~ terms``."""
    tokens = _tokens(source)
    depth, tildes = 0, []
    for place, token in enumerate(tokens):
        if token.kind == "symbol":
            depth += (token.text in "([{") - (token.text in ")]}")
            tildes += [place] * (token == _TILDE and depth == 0)
    if len(tildes) != 1 or not tildes[0]:
        raise FormulaError(f"A formula has the form 'response ~ terms'; found {source!r}.")
    left = _Parser(source, tokens[: tildes[0]], columns).whole()
    if getattr(left, "bracket", "") == "{" and isinstance(left, ast.Call):
        left = left.args[0]
    return left, _Parser(source, tokens[tildes[0] + 1 :] or _tokens("1"), columns).whole()


def parse_terms(source: str, columns: Container[str]) -> ast.expr:
    return _Parser(source, _tokens(source), columns).whole()


def _tokens(source: str) -> list[_Token]:
    matches = _TOKEN.finditer(source.rstrip())
    return [_Token(str(match.lastgroup), match[str(match.lastgroup)]) for match in matches]


def _call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name), list(arguments), [])


class _Parser:
    def __init__(self, source: str, tokens: list[_Token], columns: Container[str]) -> None:
        self._source, self._columns = source, columns
        self._tokens = [_END, _END, _END, *reversed(tokens)]
        # These brackets are open. In a subscript or a dict, `:` is Python's and not R's.
        self._open: list[str] = []

    def whole(self) -> ast.expr:
        tree = self._expression()
        if self._tokens[-1] is not _END:
            raise self._unexpected()
        return tree

    def _ahead(self, steps: int = 0) -> str:
        """Return the text of a coming token, if it can be an operator or a keyword."""
        token = self._tokens[-1 - steps]
        return token.text if token.kind in ("symbol", "name") else ""

    def _take(self, text: str) -> bool:
        return self._ahead() == text and bool(self._tokens.pop())

    def _expect(self, text: str) -> None:
        if not self._take(text):
            raise self._unexpected()

    def _error(self, reason: str, hint: str) -> FormulaError:
        return FormulaError(f"Cannot read the formula {self._source.strip()!r}: {reason}. {hint}")

    def _unexpected(self) -> FormulaError:
        token = self._tokens[-1]
        if token is _END:
            return self._error("it ends too soon", "Look for an open bracket or a last operator.")
        return self._error(f"{token.text!r} is out of place", _HINTS.get(token.text, BACKTICKS))

    def _expression(self, least: int = _CHOICE) -> ast.expr:
        """Read on while the operators bind at least this tightly."""
        left = self._operand()
        while (symbol := self._ahead()) in _INFIX and _INFIX[symbol][0] >= least:
            if symbol == RANGE and self._open[-1:] in (["subscript"], ["{"]):
                break
            self._tokens.pop()
            left = self._infix(symbol, left)
        if least == _CHOICE and self._take("if"):
            test = self._expression(_OR)
            self._expect("else")
            return ast.IfExp(test, left, self._expression())
        return left

    def _infix(self, symbol: str, left: ast.expr) -> ast.expr:
        level, operator = _INFIX[symbol]
        right = self._expression(level + (level != _POWER))
        if operator is None:
            return _call(symbol, left, right)
        if level == _COMPARE:
            if isinstance(left, ast.Compare) and not is_bracketed(left):
                raise self._error("comparisons cannot be chained", "Write a < x & x < b.")
            return ast.Compare(left, [operator()], [right])
        if level not in (_OR, _AND):
            return ast.BinOp(left, operator(), right)
        if isinstance(left, ast.BoolOp) and type(left.op) is operator and not is_bracketed(left):
            return ast.BoolOp(operator(), [*left.values, right])
        return ast.BoolOp(operator(), [left, right])

    def _operand(self) -> ast.expr:
        symbol = self._ahead()
        if symbol in _PREFIX and not (symbol == "not" and symbol in self._columns):
            self._tokens.pop()
            level, operator = _PREFIX[symbol]
            return ast.UnaryOp(operator(), self._expression(level))
        if symbol == "lambda" and self._tokens[-2].kind == "name" and self._ahead(2) == ":":
            _, name, _ = (ast.arg(self._tokens.pop().text) for _ in range(3))
            return ast.Lambda(ast.arguments([], [name], None, [], [], None, []), self._expression())
        node = self._atom()
        while True:
            if self._take("("):
                node = self._arguments(node)
            elif self._take("["):
                keys, comma = self._items("subscript", "]", self._subscript)
                node = ast.Subscript(node, ast.Tuple(keys) if comma or not keys else keys[0])
            elif self._ahead().startswith(".") and self._ahead() != ".":
                for attribute in self._tokens.pop().text[1:].split("."):
                    node = ast.Attribute(node, attribute)
            else:
                return node

    def _atom(self) -> ast.expr:
        kind, text = self._tokens[-1]
        if kind == "end" or (kind == "symbol" and text not in "([{"):
            raise self._unexpected()
        self._tokens.pop()
        if kind == "quoted":
            return Quoted(re.sub(r"\\([`\\])", r"\1", text))
        if kind == "number" and not (text in self._columns and text.endswith("L")):
            digits = text.removesuffix("L").replace("_", "")
            return ast.Constant(int(digits) if digits.isdigit() else float(digits))
        if kind == "string":
            try:
                return ast.Constant(ast.literal_eval(text))
            except SyntaxError as error:
                raise self._error(error.msg, "Write each backslash twice.") from None
        if kind == "symbol":
            return self._bracketed(text)
        # The lag in R's stats package does not shift a column, as jreg's does.
        if text in _PACKAGES and self._ahead(1) != "lag" and self._take("::"):
            return self._atom()
        if text in _CONSTANTS and text not in self._columns:
            return ast.Constant(_CONSTANTS[text])
        return ast.Name(text)

    def _bracketed(self, bracket: str) -> ast.expr:
        if bracket == "[":
            return ast.List(self._items("[", "]", self._expression)[0])
        if bracket == "{" and any(each != "(" for each in self._open):
            pairs, _ = self._items("{", "}", self._entry)
            keys, values = [key for key, _ in pairs], [value for _, value in pairs]
            return ast.Set(keys) if None in values else ast.Dict(keys, values)
        closing = ")" if bracket == "(" else "}"
        items, comma = self._items("(" if bracket == "(" else "call", closing, self._expression)
        node = ast.Tuple(items) if comma or not items else items[0]
        # Among the terms, braces stand for I().
        node = node if bracket == "(" else _call("I", node)
        vars(node)["bracket"] = bracket
        return node

    def _items(self, context: str, closing: str, read: Callable[[], Any]) -> tuple[list[Any], bool]:
        """Read up to a closing bracket. Return the items, and whether there was a comma."""
        self._open.append(context)
        items, comma = [], False
        while not self._take(closing):
            items.append(read())
            if self._ahead() != closing:
                self._expect(",")
                comma = True
        self._open.pop()
        return items, comma

    def _entry(self) -> tuple[ast.expr, ast.expr | None]:
        return self._expression(), self._expression() if self._take(":") else None

    def _subscript(self) -> ast.expr:
        if self._ahead() == ",":
            raise self._error(
                "R's [, j] is not supported", "Take one column of a basis as in poly(x, 2)[1]."
            )
        bounds: list[ast.expr | None] = []
        while not bounds or (len(bounds) < 3 and self._take(":")):
            bounds.append(None if self._ahead() in (":", ",", "]") else self._expression())
        return bounds[0] if len(bounds) == 1 and bounds[0] else ast.Slice(*bounds)

    def _arguments(self, function: ast.expr) -> ast.expr:
        given, _ = self._items("call", ")", self._argument)
        unnamed = [each for each in given if isinstance(each, ast.expr)]
        call = ast.Call(function, unnamed, [each for each in given if type(each) is ast.keyword])
        match given:
            case [ast.Constant(str() as name)] if is_call_of(call, "Q"):
                return Quoted(name)
        return call

    def _argument(self) -> ast.expr | ast.keyword:
        if self._tokens[-1].kind == "name" and self._ahead(1) == "=":
            name, _ = self._tokens.pop().text, self._tokens.pop()
            return ast.keyword(name, self._expression())
        if self._take("**"):
            return ast.keyword(None, self._expression())
        return ast.Starred(self._expression()) if self._take("*") else self._expression()
