"""Translate one variable of a formula, such as ``log(Solar.R + 1)``, from R or Python to code."""

import ast
import keyword
import re
from collections.abc import Container
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jreg._design.functions import FILL_GAPS, FUNCTIONS, MAKE_GAPS, TAKE_LABELS
from jreg.errors import FormulaError

_NAME = r"[^\W\d][\w.]*"
_PIECES = re.compile(
    rf"""(?P<string>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')
    |`(?P<quoted>(?:\\.|[^`\\])*)`
    |\bQ\(\s*(?P<mark>["'])(?P<patsy>.*?)(?P=mark)\s*\)
    |(?<![\w.])(?P<name>{_NAME})(?P<after>\s*(?:\(|=(?!=)))?
    |(?P<operator>\^|%%|%/%|&&?|\|\|?|!(?!=))""",
    re.VERBOSE | re.DOTALL,
)
# The keywords have R's precedence, which Python's ^, & and | do not.
_OPERATORS = {"^": "**", "%%": "%", "%/%": "//", "!": " not "}
_OPERATORS |= {"&": " and ", "&&": " and ", "|": " or ", "||": " or "}

_R_ONLY = {
    r"\(.*%in%": "Inside a call, write x.isin(c(4, 6)) for R's %in%.",
    r"^[^`]*\w\$\w": "Name the column alone, or put backticks around a name that has $.",
    r"\bas\.(?!numeric|factor)": "Of R's conversions, there are as.numeric and as.factor.",
    r"\w::\w": "Name the function alone, without its R package.",
    r"\b\d+L\b": "Write a whole number without R's L.",
    r"[(+]\s*[01]\s*\|": "jreg has no random effects; for fixed ones, add factor(group).",
}

Role = Literal["column", "labels", "function", "value"]


@dataclass(frozen=True)
class Expression:
    """A column, or code over columns. ``code`` calls its i-th reference ``_i``."""

    name: str
    references: tuple[tuple[Role, str], ...]
    code: str | None = None
    power_of: tuple[str, int] | None = None
    fills_gaps: bool = False
    makes_gaps: bool = False
    opaque: bool = False  # whether it calls code that is not jreg's

    def __hash__(self) -> int:
        # Expressions key every lookup, and a string remembers its hash.
        return hash(self.name)

    @property
    def columns(self) -> list[str]:
        return [name for role, name in self.references if role in ("column", "labels")]

    @property
    def text(self) -> str:
        """What to write in a formula to get this variable."""
        if self.code is None:
            return quote(self.columns[0])
        return self.name


def quote(column: str) -> str:
    if re.fullmatch(_NAME, column) and not keyword.iskeyword(column):
        return column
    return "`" + re.sub(r"([`\\])", r"\\\1", column) + "`"


def unescape(quoted: str) -> str:
    return re.sub(r"\\([`\\])", r"\1", quoted)


def r_only_hint(source: str) -> str:
    return next((hint for pattern, hint in _R_ONLY.items() if re.search(pattern, source)), "")


def syntax_hint(source: str) -> str:
    return r_only_hint(source) or "Put backticks around a column name that has spaces or symbols."


def plain_column(name: str) -> Expression:
    return Expression(name, (("column", name),))


def translate(source: str, columns: Container[str]) -> Expression:
    references: list[tuple[Role, str]] = []

    def refer(role: Role, name: str) -> str:
        references.append((role, name))
        return f"_{len(references) - 1}"

    def replace(piece: re.Match[str]) -> str:
        if piece["operator"]:
            return _OPERATORS[piece["operator"]]
        if piece["quoted"] is not None:
            return refer("column", unescape(piece["quoted"]))
        if piece["patsy"] is not None:
            return refer("column", piece["patsy"])
        if piece["string"]:
            return piece[0]
        name, after = piece["name"], piece["after"] or ""
        called = after.endswith("(")
        if after and not called:
            return name.replace(".", "_") + after
        if called and name in FUNCTIONS:
            return refer("function", name) + after
        # The longest dotted prefix that names a column is one; the rest are attributes.
        head = name.rpartition(".")[0] if called else name
        while head and head not in columns:
            head = head.rpartition(".")[0]
        if head:
            return refer("column", head) + name[len(head) :] + after
        head, dot, attributes = name.partition(".")
        if keyword.iskeyword(head):
            return piece[0]
        return refer("function" if called else "value", head) + dot + attributes + after

    try:
        tree = ast.parse(_PIECES.sub(replace, source).strip(), mode="eval").body
    except SyntaxError as error:
        raise FormulaError(
            f"Cannot read {source.strip()!r} ({error.msg}). {syntax_hint(source)}"
        ) from None
    if isinstance(tree, ast.Name):
        return plain_column(references[0][1])
    return _describe(tree, references)


def _describe(tree: ast.expr, references: list[tuple[Role, str]]) -> Expression:
    def name_of(node: ast.AST) -> str | None:
        return references[int(node.id[1:])][1] if isinstance(node, ast.Name) else None

    def is_known(function: ast.expr) -> bool:
        if isinstance(function, ast.Attribute) and name_of(function.value) == "np":
            return isinstance(getattr(np, function.attr, None), np.ufunc)
        return name_of(function) in FUNCTIONS

    def display(node: ast.expr) -> str:
        copy = ast.parse(ast.unparse(node), mode="eval")
        for part in ast.walk(copy):
            if isinstance(part, ast.Name):
                role, name = references[int(part.id[1:])]
                part.id = quote(name) if role in ("column", "labels") else name
        return ast.unparse(copy)

    mentioned = {name for role, name in references if role != "column"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            mentioned.add(node.attr)
        if isinstance(node, ast.Call) and node.args and name_of(node.func) in TAKE_LABELS:
            first = node.args[0]
            if isinstance(first, ast.Name) and references[int(first.id[1:])][0] == "column":
                references[int(first.id[1:])] = ("labels", str(name_of(first)))

    name = display(tree)
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    opaque = not all(is_known(call.func) for call in calls)
    if isinstance(tree, ast.Call) and name_of(tree.func) == "I" and len(tree.args) == 1:
        inner = tree.args[0]
    else:
        inner = tree
    power_of = None
    match inner:
        case ast.BinOp(base, ast.Pow(), ast.Constant(int() | float() as k)) if (
            k >= 2 and k % 1 == 0
        ):
            compound = not isinstance(base, ast.Call)
            power_of = (
                name_of(base) or (f"I({display(base)})" if compound else display(base)),
                int(k),
            )
    return Expression(
        name,
        tuple(references),
        ast.unparse(_ElementwiseLogic().visit(tree)),
        power_of,
        fills_gaps=bool(mentioned & FILL_GAPS),
        makes_gaps=bool(mentioned & MAKE_GAPS),
        opaque=opaque,
    )


class _ElementwiseLogic(ast.NodeTransformer):
    """Apply ``and``, ``or`` and ``not`` row by row, through NumPy under the name ``_np``."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        function = "logical_and" if isinstance(node.op, ast.And) else "logical_or"
        result, *others = map(self.visit, node.values)
        for other in others:
            result = _numpy_call(function, result, other)
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not | ast.Invert):
            return _numpy_call("logical_not", self.visit(node.operand))
        return self.generic_visit(node)


def _numpy_call(function: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name("_np"), function), list(arguments), [])
