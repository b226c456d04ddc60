"""Tell whether an expression's value in a row depends on that row alone.

Only then does a chunk give the values that the whole table would. Code cannot be seen into, so
whatever is not listed here counts as needing every row.
"""

import ast
import builtins
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from jreg._design.expression import Expression
from jreg._design.functions import FUNCTIONS
from jreg._design.variable import outside_value
from jreg.errors import FormulaError

_ELEMENTWISE = (
    *(FUNCTIONS[name] for name in "I log exp10 round ifelse as.numeric is.na".split()),
    *(np.clip, np.nan_to_num, pd.notna, builtins.abs, builtins.round),
)
# These take the rows first, and then settings that name no column.
_WITH_SETTINGS = (FUNCTIONS["factor"], FUNCTIONS["relevel"], np.isin)
_METHODS = frozenset("abs between clip fillna isna isnull mask notna round where".split())
_METHODS_WITH_SETTINGS = frozenset({"astype", "isin"})
_TEXT_METHODS = frozenset("contains endswith len lower startswith strip upper".split())

_FIXED_SCALE = "Write the figures out, as in I((x - 50) / 10)"
_FIXED_KNOTS = "Fix the knots, as in bs(x, knots=[2, 5], lower_bound=0, upper_bound=10)"
_WAYS_OUT = {
    **dict.fromkeys(["scale", "center", "standardize", "mean", "median", "sd"], _FIXED_SCALE),
    **dict.fromkeys(["bs", "cr", "cc", "cs"], _FIXED_KNOTS),
    "poly": "poly(x, 3, raw=TRUE) fits the same curve as accurately. Use that",
}
_COLUMN = object()


def require_rowwise(expression: Expression, borrowed: Mapping[int, Any]) -> None:
    if expression.code is None:
        return
    values = {"_np": np} | {
        f"_{position}": _COLUMN
        if role in ("column", "labels")
        else outside_value(name, position, borrowed)
        for position, (role, name) in enumerate(expression.references)
    }
    if _Judge(values).rowwise(ast.parse(expression.code, mode="eval").body):
        return
    called = [name for role, name in expression.references if role == "function"]
    way_out = next(
        (_WAYS_OUT[name] for name in called if name in _WAYS_OUT),
        "Compute it as a column of each chunk",
    )
    raise FormulaError(
        f"{expression.name} may need all the rows at once, so it cannot be computed chunk by "
        f"chunk. {way_out}, or load the data as one frame."
    )


class _Judge:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values

    def rowwise(self, node: ast.expr) -> bool:
        match node:
            case ast.Constant():
                return True
            case ast.BinOp(left, operator, right):
                return not isinstance(operator, ast.MatMult) and self._all(left, right)
            case ast.UnaryOp(_, operand):
                return self.rowwise(operand)
            case ast.Compare(left, operators, others):
                membership = any(isinstance(each, ast.In | ast.NotIn) for each in operators)
                return not membership and self._all(left, *others)
            case ast.Attribute(ast.Attribute(column, "dt"), _):
                return self.rowwise(column)
            case ast.Name() | ast.Attribute():
                value = self._value(node)
                return value is _COLUMN or isinstance(value, Number | str | np.generic)
            case ast.Call(ast.Attribute(ast.Attribute(column, "str"), name)):
                return name in _TEXT_METHODS and self.rowwise(column) and self._fixed(node, 0)
            case ast.Call(ast.Attribute(owner, name)) if self._has_column(owner):
                return self.rowwise(owner) and self._method(name, node)
            case ast.Call(function):
                return self._call(self._value(function), node)
        return False

    def _method(self, name: str, call: ast.Call) -> bool:
        if name in _METHODS_WITH_SETTINGS:
            return self._fixed(call, 0)
        across = any(keyword.arg in ("method", "limit") for keyword in call.keywords)
        return name in _METHODS and not across and self._all(*_arguments(call))

    def _call(self, function: Any, call: ast.Call) -> bool:
        ufunc = isinstance(function, np.ufunc) and function.signature is None
        if ufunc or any(function is known for known in _ELEMENTWISE):
            indices = function is np.where and len(call.args) == 1
            return not indices and self._all(*_arguments(call))
        if not (call.args and self.rowwise(call.args[0]) and self._fixed(call, 1)):
            return False
        named = {keyword.arg: keyword.value for keyword in call.keywords}
        if function is FUNCTIONS["poly"]:
            raw = named.get("raw", call.args[2] if len(call.args) > 2 else None)
            return raw is not None and self._value(raw) in (True, 1)
        if function is FUNCTIONS["bs"]:
            bounds = [self._value(named[end]) for end in named if str(end).endswith("_bound")]
            from_data = "df" in named or len(call.args) > 1 or len(bounds) < 2
            return not from_data and all(isinstance(bound, Number) for bound in bounds)
        return any(function is known for known in _WITH_SETTINGS)

    def _all(self, *nodes: ast.expr) -> bool:
        return all(map(self.rowwise, nodes))

    def _fixed(self, call: ast.Call, start: int) -> bool:
        return not any(map(self._has_column, _arguments(call)[start:]))

    def _has_column(self, node: ast.expr) -> bool:
        names = (part.id for part in ast.walk(node) if isinstance(part, ast.Name))
        return any(self._values.get(name) is _COLUMN for name in names)

    def _value(self, node: ast.expr) -> Any:
        """What a name, an attribute or a literal stands for; None for anything else."""
        match node:
            case ast.Name(name):
                return self._values.get(name)
            case ast.Attribute(owner, name):
                return getattr(self._value(owner), name, None)
            case ast.Constant(value) | ast.UnaryOp(ast.USub(), ast.Constant(value)):
                return value
        return None


def _arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]
