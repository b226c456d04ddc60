"""Run the code in a formula that release 0.1.0 or 0.2.0 stored, with the meaning it had then.

Those releases ran a formula's code as Python, on Series of floats, so ``+`` on two conditions was
their "or". The stored coefficients belong to the columns that this gives.
"""

import ast
import copy
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import transforms
from formulaic.transforms import stateful_transform

from jreg._design.formula.expression import Expression
from jreg._design.formula.formula import parse
from jreg._design.language import curves
from jreg._design.language.values import Categories, level_name
from jreg._design.surface import Source, agree
from jreg._design.tables.table import Table, as_numbers
from jreg._design.variables.evaluation import outside_value
from jreg._design.variables.variable import Variable, evaluate, from_column, from_result, naming
from jreg.errors import FormulaError, JregError

# Under this key, a variable's state has the summaries that it remembers, by their call's number.
_SUMMARIES = -1


class Probe(NamedTuple):
    """A few training rows, on which code that works row by row gives these values."""

    length: int
    rows: np.ndarray
    columns: dict[str, Any]
    values: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class OldExpression(Expression):
    fills_gaps: bool  # whether the code can give a value where a column is missing
    makes_gaps: bool  # whether it can give a missing value where no column is


@dataclass(frozen=True, kw_only=True)
class OldVariable(Variable):
    state: dict[int, Any]  # what functions such as poly learnt, by position among the references
    probe: Probe | None

    def on_new(self, table: Table) -> Variable:
        new, probe = self._on(table), self.probe
        is_training = probe and len(table.index) == probe.length and _gives(new, probe, probe.rows)
        if probe and not is_training and not self._works_row_by_row(probe):
            raise FormulaError(
                f"{self.expression.name} depends on the other rows, so on new data it would not be "
                "the variable that was fitted. Add the column to both tables, and fit again."
            )
        return new if self.levels is None else self._with_levels_of(new)

    def _on(self, table: Table) -> Variable:
        state, labelled = copy.deepcopy(self.state), self.levels is not None
        return self._as_trained(_evaluate(self.expression, table, self.borrowed, state, labelled))

    def _works_row_by_row(self, probe: Probe) -> bool:
        try:
            return _gives(self._on(Table(probe.columns)), probe, slice(None))
        except JregError:
            return False


def _gives(variable: Variable, probe: Probe, rows: np.ndarray | slice) -> bool:
    if variable.levels is not None:
        names = np.array([*map(level_name, variable.levels), ""])
        return np.array_equal(names[variable.values[rows]], probe.values)
    own = variable.values[:, rows]
    rounding = 1e-9 * np.abs(np.nan_to_num(own)).max(initial=0)
    same_shape = own.shape == probe.values.shape
    return same_shape and np.allclose(own, probe.values, 0, rounding, equal_nan=True)


class OldSource(Source):
    """A polynomial is refitted from its variables' text, which must mean what it meant then."""

    def computed(self) -> list[Expression]:
        return list(map(self._as_read_now, super().computed()))

    def _as_read_now(self, expression: Expression) -> Expression:
        table, scope = Table(self.frame), self.scope
        names = (name for _, name in expression.references)
        borrowed = {place: scope[name] for place, name in enumerate(names) if name in scope}
        then = _evaluate(expression, table, borrowed, {}, labelled=False)
        try:
            parsed = parse(f"{expression.text} ~ 1", table.names).response
            if agree(evaluate(parsed, table, scope), then.values, self.rows, self.rows):
                return parsed
        except JregError:
            pass
        raise FormulaError(
            f"{expression.name} had another meaning in the release that stored this result. "
            "Call polynomial again."
        )


def _labels(x: Any, *_: Any, **__: Any) -> Categories:
    """Ignore the options, since the stored variable has its levels' order and its contrasts."""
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


def _evaluate(
    expression: Any, table: Table, borrowed: Mapping[int, Any], state: dict, labelled: bool
) -> Variable:
    with naming(expression):
        result, gaps = _run(expression, table, borrowed, state)
        if labelled and not isinstance(result, Categories):
            result = Categories(pd.Categorical(result))
        if isinstance(result, pd.Series | np.ndarray) and result.ndim == 1:
            column = table.per_row(expression.name, result)
            variable = from_column(expression, column, keep_codes=False)
        else:
            variable = from_result(expression, result, table)
    missing = gaps & (not expression.fills_gaps and not expression.makes_gaps)
    if variable.missing is not None:
        missing |= variable.missing & (gaps | expression.makes_gaps | (variable.levels is not None))
    return replace(variable, missing=missing)


def _run(
    expression: Expression, table: Table, borrowed: Mapping[int, Any], state: dict
) -> tuple[Any, np.ndarray]:
    """Return the code's value, and the rows in which a column that it reads is missing."""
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
    return getattr(result, "__wrapped__", result), gaps


class _Numbering(ast.NodeTransformer):
    """Turn each call into ``_call(number, lambda: call)``."""

    count = 0

    def visit_Call(self, node: ast.Call) -> ast.AST:
        inner = ast.unparse(self.generic_visit(node))
        self.count += 1
        return ast.parse(f"_call({self.count}, lambda: {inner})", mode="eval").body
