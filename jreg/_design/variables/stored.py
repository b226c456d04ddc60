"""Run the code in a result that release 0.2.0 or 0.1.0 pickled, with the meaning it was fitted by.

Those releases ran a formula's code as Python, on Series of floats, so ``+`` on two conditions was
their "or". The stored coefficients belong to the columns that this gives.
"""

import ast
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import transforms
from formulaic.transforms import stateful_transform

from jreg._design.formula.expression import Expression
from jreg._design.language import curves
from jreg._design.language.values import Categories
from jreg._design.tables.table import Table, as_numbers
from jreg._design.variables.outside import outside_value

# The key in a variable's state of the summaries that it remembers, by the number of their call.
_SUMMARIES = -1


class Probe(NamedTuple):
    """A few training rows, on which code that works row by row gives these values."""

    length: int
    rows: np.ndarray
    columns: dict[str, Any]
    values: np.ndarray


def _labels(x: Any, *_: Any, **__: Any) -> Categories:
    """The stored variable has the order of the levels and the contrasts."""
    return x if isinstance(x, Categories) else Categories(pd.Categorical(x))


def _numeric(x: Any) -> np.ndarray:
    if np.asarray(x).dtype.kind in "mM":
        raise ValueError("it counted dates in a unit that was not stored. Fit the model again")
    return np.asarray(x, dtype=np.float64)


def _summary(statistic: Callable[[np.ndarray], Any]) -> Any:
    def summary(x: Any, *more: Any, _state: dict, **_: Any) -> Any:
        if "value" not in _state:
            _state["value"] = statistic(np.hstack([x, *more]).astype(np.float64))
        return _state["value"]

    return stateful_transform(summary)


def _scaling(function: Callable[..., Any]) -> Any:
    def scaled(x: Any, *settings: Any, _state: dict, **named: Any) -> Any:
        values = function(_numeric(x), *settings, _state=_state, **named)
        return pd.Series(values, x.index) if type(x) is pd.Series and np.ndim(values) else values

    return stateful_transform(scaled)


_FUNCTIONS: dict[str, Any] = {
    **transforms.TRANSFORMS,
    **{name: getattr(np, name) for name in "abs sqrt log1p expm1 floor round sign pi".split()},
    **{name: getattr(np, name) for name in "sin cos tan sinh cosh tanh".split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
    **{
        name: _scaling(getattr(curves, name)) for name in ("scale", "center", "standardize", "poly")
    },
    **{name: _summary(getattr(np, f"nan{name}")) for name in "mean median min max sum".split()},
    **dict.fromkeys(["C", "factor", "as.factor", "relevel"], _labels),
    **{"TRUE": True, "T": True, "FALSE": False, "F": False, "NA": np.nan},
    **{"ceiling": np.ceil, "pmin": np.minimum, "pmax": np.maximum, "ifelse": np.where},
    **{"offset": transforms.identity, "as.numeric": _numeric, "is.na": pd.isna},
    "sd": _summary(functools.partial(np.nanstd, ddof=1)),
    "var": _summary(functools.partial(np.nanvar, ddof=1)),
    "exp10": lambda x: 10.0**x,
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "c": lambda *values: list(values),
}


def run(
    expression: Expression, table: Table, borrowed: Mapping[int, Any], state: dict[int, Any]
) -> tuple[Any, np.ndarray, np.ndarray]:
    """Return the code's value, the rows that are missing, and those that may be."""
    scope: dict[str, Any] = {"_np": np}
    gaps = np.zeros(len(table.index), dtype=bool)
    for position, (role, name) in enumerate(expression.references):
        if role in ("column", "labels"):
            value = table.column(name)
            if role == "column" and (numbers := as_numbers(name, value)) is not None:
                value = pd.Series(numbers, index=table.index, copy=False)
            gaps |= value.isna().to_numpy()
        else:
            value = outside_value(name, position, borrowed, _FUNCTIONS)
        if role == "function" and getattr(value, "__is_stateful_transform__", False):
            value = functools.partial(value, _state=state.setdefault(position, {}))
        scope[f"_{position}"] = value
    remembered = state.get(_SUMMARIES, {})
    scope["_call"] = lambda number, compute: (
        remembered[number] if number in remembered else compute()
    )
    with np.errstate(all="ignore"):
        result = eval(ast.unparse(_Numbering().visit(ast.parse(str(expression.code)))), scope)
    fills, makes = vars(expression)["fills_gaps"], vars(expression)["makes_gaps"]
    return getattr(result, "__wrapped__", result), gaps & (not fills and not makes), gaps | makes


class _Numbering(ast.NodeTransformer):
    """Turn each call into ``_call(number, lambda: call)``."""

    count = 0

    def visit_Call(self, node: ast.Call) -> ast.AST:
        inner = ast.unparse(self.generic_visit(node))
        self.count += 1
        return ast.parse(f"_call({self.count}, lambda: {inner})", mode="eval").body
