"""Describe one variable of a formula, such as ``log(Solar.R + 1)``: its name and what it reads."""

import ast
import copy
import functools
import keyword
import re
from collections.abc import Container
from dataclasses import dataclass
from typing import Any, Literal

from jreg._design.language.functions import FUNCTIONS, TAKE_LABELS
from jreg._design.language.syntax import BACKTICKS, RANGE, WITHIN, Quoted
from jreg.errors import FormulaError

# A column with the role "labels" is read as it is, even if its text could be read as numbers.
Role = Literal["column", "labels", "function", "value"]
_SPACED = {WITHIN: f" {WITHIN} ", RANGE: RANGE}


@dataclass(frozen=True)
class Expression:
    """An expression is a column, or code over columns.

    ``code`` is written in Python's syntax, and calls its i-th reference ``_i``.
    """

    name: str
    references: tuple[tuple[Role, str], ...]
    code: str | None = None
    power_of: tuple[str, int] | None = None

    def __hash__(self) -> int:
        # Expressions key every lookup, and a string remembers its hash.
        return hash(self.name)

    @property
    def columns(self) -> list[str]:
        return [name for role, name in self.references if role in ("column", "labels")]

    @property
    def text(self) -> str:
        """Return what to write in a formula to get this variable."""
        return quote(self.columns[0]) if self.code is None else self.name

    @property
    def is_offset(self) -> bool:
        return self.references[:1] == (("function", "offset"),)


def quote(column: str) -> str:
    if re.fullmatch(r"[^\W\d][\w.]*", column) and not keyword.iskeyword(column):
        return column
    return "`" + re.sub(r"([`\\])", r"\\\1", column) + "`"


def plain_column(name: str) -> Expression:
    return Expression(name, (("column", name),))


@functools.lru_cache(maxsize=256)
def tree_of(code: str) -> ast.expr:
    """Return the parsed code, which is shared and must not be changed."""
    return ast.parse(code, mode="eval").body


def describe(node: ast.expr, columns: Container[str]) -> Expression:
    """Return the variable that a parsed node stands for. A bare name is taken to be a column."""
    if isinstance(node, Quoted) or (
        isinstance(node, ast.Name) and _column_prefix(node.id, columns) in ("", node.id)
    ):
        return plain_column(node.id)
    resolver = _Resolver(columns)
    tree = resolver.visit(node)
    references = tuple(resolver.references)
    name, code = _display(tree, references), ast.unparse(tree)
    try:
        tree_of(code)
    except SyntaxError as error:
        raise FormulaError(f"Cannot read {name!r} ({error.msg}). {BACKTICKS}") from None
    return Expression(name, references, code, _power_of(tree, references))


def _column_prefix(dotted: str, columns: Container[str]) -> str:
    """Return the longest start of a dotted name that is a column. The rest are its attributes."""
    while dotted and dotted not in columns:
        dotted = dotted.rpartition(".")[0]
    return dotted


class _Resolver(ast.NodeTransformer):
    def __init__(self, columns: Container[str]) -> None:
        self._columns = columns
        self._parameters: list[str] = []
        self.references: list[tuple[Role, str]] = []

    def _refer(self, role: Role, name: str, dotted: str = "") -> ast.expr:
        node: ast.expr = ast.Name(f"_{len(self.references)}")
        self.references.append((role, name))
        return functools.reduce(ast.Attribute, dotted[len(name) :].split(".")[1:], node)

    def visit_Quoted(self, node: Quoted) -> ast.expr:
        return self._refer("column", node.id)

    def visit_Name(self, node: ast.Name, called: bool = False) -> ast.expr:
        name = node.id
        head, *attributes = name.split(".")
        if head in self._parameters:
            parameter: ast.expr = ast.Name(head)
            return functools.reduce(ast.Attribute, attributes, parameter)
        if called and name in FUNCTIONS:
            return self._refer("function", name)
        if column := _column_prefix(name.rpartition(".")[0] if called else name, self._columns):
            return self._refer("column", column, name)
        # No Python name is a keyword, so this one is R's, such as as.matrix.
        head = name if keyword.iskeyword(head) or not head else head
        is_function = called and (head == name or head in FUNCTIONS)
        return self._refer("function" if is_function else "value", head, name)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = node.func.id if type(node.func) is ast.Name else ""
        function = self.visit_Name(ast.Name(name), True) if name else self.visit(node.func)
        arguments = [self.visit(argument) for argument in node.args]
        labelled = arguments if name == "interaction" else arguments[: name in TAKE_LABELS]
        for place in map(position, labelled):
            if place is not None and self.references[place][0] == "column":
                self.references[place] = ("labels", self.references[place][1])
        return ast.Call(function, arguments, [self.visit(each) for each in node.keywords])

    def visit_keyword(self, node: ast.keyword) -> ast.keyword:
        name = node.arg and node.arg.replace(".", "_") + "_" * keyword.iskeyword(node.arg)
        return ast.keyword(name, self.visit(node.value))

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        self._parameters.append(node.args.args[0].arg)
        body = self.visit(node.body)
        self._parameters.pop()
        return ast.Lambda(node.args, body)


def position(node: ast.AST) -> int | None:
    """Return a node's position among its expression's references, or None if it is not one."""
    if isinstance(node, ast.Name) and node.id[0] == "_" and node.id[1:].isdigit():
        return int(node.id[1:])
    return None


def _display(tree: ast.expr, references: tuple[tuple[Role, str], ...]) -> str:
    """Return text that parses to the same tree."""

    def named(node: Any, tight: bool) -> Any:
        if (place := position(node)) is not None:
            role, name = references[place]
            return ast.Name(quote(name) if role in ("column", "labels") else name)
        # ast.unparse does not know R's own operators, so their text stands in as a name.
        if isinstance(node, ast.Call) and (place := position(node.func)) is not None:
            role, name = references[place]
            if role == "function" and name in _SPACED:
                text = _SPACED[name].join(map(operand, node.args))
                return ast.Name(f"({text})" if tight else text)
        shown = copy.copy(node)
        binds = isinstance(node, ast.BinOp | ast.UnaryOp | ast.Attribute | ast.Subscript | ast.Dict)
        for field, value in ast.iter_fields(node):
            if isinstance(value, ast.AST):
                setattr(shown, field, named(value, binds))
            elif isinstance(value, list):
                setattr(shown, field, [named(each, binds) for each in value])
        return shown

    def operand(node: ast.expr) -> str:
        text = ast.unparse(named(node, True))
        loose = isinstance(node, ast.BinOp | ast.UnaryOp | ast.BoolOp | ast.Compare | ast.IfExp)
        return f"({text})" if loose else text

    return ast.unparse(named(tree, False))


def _power_of(tree: ast.expr, references: tuple[tuple[Role, str], ...]) -> tuple[str, int] | None:
    """Return the name of x and the power k, if the variable is x to a whole power k."""
    match tree:
        case ast.Call(ast.Name(), [inner]) if references[0] == ("function", "I"):
            tree = inner
    match tree:
        case ast.BinOp(base, ast.Pow(), ast.Constant(int() | float() as k)) if (
            k >= 2 and k % 1 == 0
        ):
            if (place := position(base)) is not None:
                return references[place][1], int(k)
            text = _display(base, references)
            return text if isinstance(base, ast.Call) else f"I({text})", int(k)
    return None
