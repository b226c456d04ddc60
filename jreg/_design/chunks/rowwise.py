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

from jreg._design.formula.expression import Expression, position, tree_of
from jreg._design.language.arguments import match, parameters_of
from jreg._design.language.functions import ELEMENTWISE, FUNCTIONS, ROW_METHODS, TEXT_METHODS
from jreg._design.language.syntax import WITHIN
from jreg._design.language.values import Logical
from jreg._design.variables.evaluation import outside_value
from jreg.errors import FormulaError

_ELEMENTWISE = (
    *ELEMENTWISE.values(),
    *(np.where, np.round, np.clip, np.nan_to_num, pd.isna, pd.notna, builtins.abs, builtins.round),
)
# These take the rows first, and then settings that name no column.
_WITH_SETTINGS = [WITHIN, *"factor as.factor ordered C relevel cut poly bs ns".split()]

_FIXED_SCALE = "Write the figures out, as in I((x - 50) / 10)"
_FIXED_KNOTS = "Fix the knots, as in bs(x, knots=[2, 5], lower_bound=0, upper_bound=10)"
_WAYS_OUT = {
    **dict.fromkeys(["scale", "center", "standardize", "mean", "median", "sd"], _FIXED_SCALE),
    **dict.fromkeys(["bs", "cr", "cc", "cs"], _FIXED_KNOTS),
    "ns": "Fix the knots, as in ns(x, knots=c(2, 5), Boundary.knots=c(0, 10))",
    "cut": "Give the breaks, as in cut(x, c(0, 5, 10))",
    "interaction": "Cross the factors with factor(a) * factor(b)",
    "relevel": "Give the level in quotes, as in relevel(factor(k), '3')",
    **dict.fromkeys(["factor", "ordered"], "With labels=, give levels= too"),
    "C": "In place of relevel(), list the levels: C(g, Sum, levels=c('b', 'a'))",
    "poly": "poly(x, 3, raw=TRUE) fits the same curve as accurately. Use that",
}
_COLUMN = object()


def require_rowwise(expression: Expression, borrowed: Mapping[int, Any]) -> None:
    judge = _Judge(expression, borrowed)
    if expression.code is None or judge.rowwise(tree_of(expression.code)):
        return
    called = (name for role, name in expression.references if role == "function")
    blamed = (name for name in called if name in judge.refused or name not in _WITH_SETTINGS)
    ways_out = (_WAYS_OUT[name] for name in blamed if name in _WAYS_OUT)
    way_out = next(ways_out, "Compute it as a column of each chunk")
    raise FormulaError(
        f"{expression.name} may need all the rows at once, so it cannot be computed chunk by "
        f"chunk. {way_out}, or load the data as one frame."
    )


class _Judge:
    def __init__(self, expression: Expression, borrowed: Mapping[int, Any]) -> None:
        self._values = [
            _COLUMN if role in ("column", "labels") else outside_value(name, place, borrowed)
            for place, (role, name) in enumerate(expression.references)
        ]
        self.refused: set[str] = set()

    def rowwise(self, node: ast.expr) -> bool:
        match node:
            case ast.Constant():
                return True
            case ast.BinOp(left, operator, right):
                return not isinstance(operator, ast.MatMult) and self._all(left, right)
            case ast.UnaryOp(_, operand) | ast.Attribute(ast.Attribute(operand, "dt")):
                return self.rowwise(operand)
            case ast.Compare(left, _, others):
                return self._all(left, *others)
            case ast.BoolOp(_, operands):
                return self._all(*operands)
            case ast.Name() | ast.Attribute():
                value = self._value(node)
                return value is _COLUMN or isinstance(value, Number | str | np.generic | Logical)
            case ast.Call(ast.Attribute(ast.Attribute(column, "str"), name)):
                return name in TEXT_METHODS and self.rowwise(column) and self._fixed(node, 0)
            case ast.Call(ast.Attribute(owner, "astype" | "isin")) if self._has_column(owner):
                return self.rowwise(owner) and self._fixed(node, 0)
            case ast.Call(ast.Attribute(owner, name)) if self._has_column(owner):
                across = any(keyword.arg in ("method", "limit") for keyword in node.keywords)
                by_row = self.rowwise(owner) and name in ROW_METHODS and not across
                return by_row and self._all(*_arguments(node))
            case ast.Call(function):
                return self._call(self._value(function), node)
        return False

    def _call(self, function: Any, call: ast.Call) -> bool:
        ufunc = isinstance(function, np.ufunc) and function.signature is None
        if ufunc or any(function is known for known in _ELEMENTWISE):
            indices = function is np.where and len(call.args) == 1
            return not indices and self._all(*_arguments(call))
        if not (call.args and self.rowwise(call.args[0]) and self._fixed(call, 1)):
            return False
        if not (name := next((own for own in _WITH_SETTINGS if function is FUNCTIONS[own]), "")):
            return function is np.isin
        # Only relevel's own contrasts can say which level comes first in a chunk that lacks it.
        inner = (node.func for node in ast.walk(call.args[0]) if isinstance(node, ast.Call))
        if any(self._value(each) is FUNCTIONS["relevel"] for each in inner):
            self.refused.add("C")
            return False
        try:
            named = {str(keyword.arg): keyword.value for keyword in call.keywords}
            given, _ = match(parameters_of(function), call.args, named)
        except ValueError:
            return True  # Evaluation reports what is wrong with the arguments.
        if not (fixed := self._is_settled(name, given)):
            self.refused.add(name)
        return fixed

    def _is_settled(self, name: str, given: Mapping[str, ast.expr]) -> bool:
        """Tell whether these arguments leave a function nothing to learn from the rows."""
        match name:
            case "poly":
                return "raw" in given and self._value(given["raw"]) in (True, 1)
            case "bs" | "ns":
                ends = [given.get(end) for end in ("lower_bound", "upper_bound")]
                bounded = all(end and self._value(end) is not None for end in ends)
                knotted = "knots" in given or "df" not in given
                return knotted and (bounded or "Boundary_knots" in given)
            case "cut":
                breaks = given["breaks"]
                listed = getattr(breaks, "args", getattr(breaks, "elts", ()))
                return len(listed) > 1 or np.size(self._value(breaks)) > 1
            case "factor" | "ordered":
                return "levels" in given or "labels" not in given
            case "relevel":
                return isinstance(self._value(given["ref"]), str | bool)
        return "base" not in given

    def _all(self, *nodes: ast.expr) -> bool:
        return all(map(self.rowwise, nodes))

    def _fixed(self, call: ast.Call, start: int) -> bool:
        return not any(map(self._has_column, _arguments(call)[start:]))

    def _has_column(self, node: ast.expr) -> bool:
        places = (place for place in map(position, ast.walk(node)) if place is not None)
        return any(self._values[place] is _COLUMN for place in places)

    def _value(self, node: ast.expr) -> Any:
        """Return what a name, an attribute or a literal stands for, or None for other code."""
        match node:
            case ast.Name() if (place := position(node)) is not None:
                return self._values[place]
            case ast.Attribute(owner, name):
                return getattr(self._value(owner), name, None)
            case ast.Constant(value) | ast.UnaryOp(ast.USub(), ast.Constant(value)):
                return value
        return None


def _arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]
