"""Evaluate a formula's code with R's meaning.

R's operators and functions work on the kinds of value in `values.py`. Everything else is Python's
code, which `python_code.py` runs.
"""

import ast
import builtins
import copy
import functools
import importlib
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from jreg._design import checks
from jreg._design.formula.expression import Expression, position, tree_of
from jreg._design.language import functions as known
from jreg._design.language import operators
from jreg._design.language.arguments import match, parameters_of
from jreg._design.language.factors import CONTRASTS, as_character, cut
from jreg._design.language.values import Categories, Clock, Logical, is_missing, is_text, shape_of
from jreg._design.tables.conversion import unmasked
from jreg._design.tables.table import Table
from jreg._design.variables.foreign import (
    Foreign,
    as_python,
    as_r,
    has_exact_labels,
    is_summary,
    read_column,
)
from jreg._design.variables.python_code import Doubt, PythonCode, Step, key_of
from jreg._design.wording import listing, suggestion
from jreg.errors import FormulaError

# Each operator has R's function, and Python's for the values that R has no kind for.
_OPERATORS: dict[type, tuple[Any, Any]] = {
    ast.Add: (np.add, operator.add),
    ast.Sub: (np.subtract, operator.sub),
    ast.Mult: (np.multiply, operator.mul),
    ast.Div: (np.divide, operator.truediv),
    ast.Pow: (np.power, operator.pow),
    ast.Mod: (np.mod, operator.mod),
    ast.FloorDiv: (np.floor_divide, operator.floordiv),
    ast.MatMult: (None, operator.matmul),
    ast.Eq: (np.equal, operator.eq),
    ast.NotEq: (np.not_equal, operator.ne),
    ast.Lt: (np.less, operator.lt),
    ast.LtE: (np.less_equal, operator.le),
    ast.Gt: (np.greater, operator.gt),
    ast.GtE: (np.greater_equal, operator.ge),
}
# Besides a function's first parameter, these take a value per row. The others are settings.
_ROW_PARAMETERS = frozenset({"y", "yes", "no", "time2"})
_R_FUNCTIONS = {id(function) for function in known.R_FUNCTIONS.values()}


class Evaluation(PythonCode):
    """An evaluation is one run of an expression on a table. This half has R's meaning."""

    def run(self) -> Any:
        with np.errstate(all="ignore"):
            value = self._rows(self._step(tree_of(str(self.expression.code))))
        self._note_units([value])
        if self._training:
            self.memory.makes_gaps = self._makes_gaps
        return value

    def may_lack(self) -> np.ndarray:
        """Mark the rows that can be missing. A NaN in any other is undefined, as log(-1) is."""
        gaps = self._gaps_of([*self._columns.values(), *self._vectors])
        return np.full(self._count, self._makes_gaps) | (False if gaps is None else gaps)

    def _step(self, node: ast.expr) -> Step:
        if isinstance(node, ast.Constant):
            return Step(node, Foreign(node.value), False)
        if (place := position(node)) is not None:
            role, name = self.expression.references[place]
            if role in ("column", "labels"):
                self._reads += 1
                if (role, name) not in self._columns:
                    series, kinds = self.table.column(name), self.memory.kinds
                    self._columns[role, name] = read_column(name, series, role == "labels", kinds)
                return Step(node, self._columns[role, name], True)
            value = outside_value(name, place, self.borrowed)
            self._makes_gaps |= isinstance(value, Logical) or value is np.nan
            return Step(node, value if isinstance(value, Logical) else Foreign(value), False)
        summaries, key = self.memory.summaries, key_of(node)
        if not self._training and key in summaries:
            return Step(node, summaries[key], False)
        reads, doubts, inner = self._reads, len(self.doubts), len(summaries)
        value = self._compute(node)
        if self._training and is_summary(value, self._count):
            # Prediction will not run this code again, so nothing that it drew on matters.
            self._reads = reads
            del self.doubts[doubts:]
            while len(summaries) > inner:
                summaries.popitem()
            summaries[key] = value
        return Step(node, value, self._reads > reads)

    def _compute(self, node: ast.expr) -> Any:
        match node:
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self._binary(node, type(op), [self._step(left), self._step(right)])
            case ast.BoolOp(op, operands):
                logic = functools.partial(operators.logic, int(isinstance(op, ast.Or)))
                return self._by_row(logic, list(map(self._step, operands)))
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return self._by_row(operators.logical_not, [self._step(operand)])
            case ast.UnaryOp(op, operand):
                sign = functools.partial(operators.signed, -1 if isinstance(op, ast.USub) else 1)
                return self._by_row(sign, [self._step(operand)])
            case ast.Call(function):
                return self._call(node, self._step(function))
        return self._python_syntax(node)

    def _binary(self, node: ast.expr, op: type, sides: list[Step]) -> Any:
        in_r, in_python = _OPERATORS[op]

        def apply(left: Any, right: Any) -> Any:
            joins_text = op is ast.Add and is_text(left) and is_text(right)
            if not in_r or joins_text or Foreign in (type(left), type(right)):
                return self._python_call(node, Foreign(in_python), sides, {})
            if not (isinstance(left, Clock) and isinstance(right, Clock)):
                self._note_units([] if is_text(left) or is_text(right) else [left, right])
            if isinstance(node, ast.Compare):
                return operators.compare(in_r, left, right)
            return operators.arithmetic(in_r, left, right, self._state(node))

        exactly = isinstance(node, ast.Compare) and any(has_exact_labels(s.value) for s in sides)
        return self._by_row(apply, sides, exactly)

    def _by_row(self, function: Callable, steps: list[Step], exactly: bool = False) -> Any:
        """Apply one of R's operations to operands that may have a value per row."""
        held = [step.value.value for step in steps if isinstance(step.value, Foreign)]
        indexes = [each.index for each in held if isinstance(each, pd.Series)]
        apart = indexes and len(indexes[0]) != self._count and not any(s.from_data for s in steps)
        if not (apart and all(map(indexes[0].equals, indexes))):
            return function(*(self._rows(step, exactly) for step in steps))
        # The caller's longer Series keeps all its rows until it meets the data, as in mean(q > 0).
        result = function(*(as_r(step.value, exactly) for step in steps))
        return Foreign(as_python(result, indexes[0], nullable=True))

    def _note_units(self, values: Sequence[Any]) -> None:
        if self._training:
            self.memory.units += [each.unit for each in values if isinstance(each, Clock)]

    def _call(self, node: ast.Call, callee: Step) -> Any:
        function = self._python(callee.value)
        unnamed, named = self._arguments(node)
        if id(function) in _R_FUNCTIONS:
            return self._r_call(node, function, unnamed, named)
        counts_levels = unnamed and type(getattr(unnamed[0].value, "value", None)) is int
        if counts_levels and function in CONTRASTS.values():
            raise ValueError(
                "jreg counts the levels itself, so write the contrasts without a number, as in "
                "C(g, contr.sum). For a base level, write C(g, base=2) by position or "
                "C(g, Treatment('b')) by label"
            )
        if function is np.where and len(unnamed) == 3 and not named:
            return self._by_row(functools.partial(self._where, node, unnamed), unnamed)
        return self._python_call(node, callee.value, unnamed, named)

    def _where(self, node: ast.Call, steps: list[Step], *values: Any) -> Any:
        """Treat ``np.where`` as ``ifelse``, except that it keeps labels and dates."""
        if any(isinstance(each, Clock | Foreign) or len(shape_of(each)) > 1 for each in values):
            return self._python_call(node, Foreign(np.where), steps, {})
        labelled = (as_character(v) if isinstance(v, Categories) else v for v in values)
        return operators.choose(*labelled)

    def _r_call(
        self, node: ast.expr, function: Any, unnamed: list[Step], named: dict[str, Step]
    ) -> Any:
        parameters = parameters_of(function)
        matched, more = match(parameters, unnamed, named)
        if function in known.SEQUENCES.values():
            settings = {name: self._setting(step) for name, step in matched.items()}
            return self._opaque(node, Foreign(function(*map(self._setting, more), **settings)))
        by_row = [*parameters.positional[:1], *(_ROW_PARAMETERS & matched.keys())]
        by_row += ["base"] * (function is known.ELEMENTWISE["log"] and "base" in matched)
        steps = [matched.pop(name) for name in by_row] + more
        settings = {name: self._setting(step) for name, step in matched.items()}
        if parameters.keeps_state:
            settings["_state"] = self._state(node)
        self._makes_gaps |= (
            function in (cut, known.ELEMENTWISE["as.logical"]) or "extrapolation" in named
        )

        def apply(*values: Any) -> Any:
            if function is not known.ELEMENTWISE["I"]:
                values = tuple(map(_known_to_r, values))
            if more:
                result = function(*values, **settings)
            else:
                result = function(**dict(zip(by_row, values, strict=True)), **settings)
            if isinstance(result, np.ndarray | float | dict) and "units" not in settings:
                self._note_units(values)
            return result

        if function in known.SUMMARIES.values():
            values = [_known_to_r(as_r(step.value)) for step in steps]
            if "na_rm" in parameters.positional + parameters.named and "na_rm" not in settings:
                settings["na_rm"] = self._skips_gaps
                self.skipped_gaps |= any(is_missing(each).any() for each in values)
            result = apply(*values)
            self._makes_gaps |= bool(is_missing(result).any())
            return result
        if function is operators.within:
            exactly = any(has_exact_labels(step.value) for step in steps)
            among = as_r(steps[1].value, exactly)
            if steps[1].from_data:
                among = self._state(node).setdefault("among", among)
            return self._by_row(lambda x: apply(x, among), steps[:1], exactly)
        if function is as_character or function in known.TAKE_LABELS.values():
            self._require_defined(steps)
        if function in known.ELEMENTWISE.values():
            return self._by_row(apply, steps, exactly=function is as_character)
        return apply(*(self._rows(step) for step in steps))

    def _require_defined(self, steps: list[Step]) -> None:
        """Refuse the NaN that log(-1) gives, of which R would make a level."""
        for step in steps:
            if isinstance(step.value, np.ndarray) and step.value.shape == (self._count,):
                undefined = np.isnan(step.value)
                if undefined.any() and (undefined := undefined & ~self.may_lack()).any():
                    raise ValueError(
                        f"it is undefined in rows {listing(self._index[undefined])}. "
                        "Drop those rows or change the transform"
                    )

    def _setting(self, step: Step) -> Any:
        if step.from_data:
            # A whole column as a setting, as in cut(x, breaks=z), makes each row depend on all.
            self.doubts.append(Doubt(key_of(step.node), None))
        return self._python(step.value)

    def _for_lambda(self, value: Any, node: ast.expr) -> Any:
        if id(value) not in _R_FUNCTIONS:
            return value

        def called(*unnamed: Any, **named: Any) -> Any:
            held = [each for each in unnamed if isinstance(each, pd.Series)]
            rows = Table(held[0].to_frame()) if held else Table({})
            steps = [Step(node, Foreign(each), True) for each in unnamed]
            settings = {name: Step(node, Foreign(each), True) for name, each in named.items()}
            own = Evaluation(self.expression, rows, {})
            return as_python(own._r_call(node, value, steps, settings), rows.index)

        return called


def _known_to_r(value: Any) -> Any:
    if not isinstance(value, Foreign):
        return value
    if isinstance(value.value, pd.Series):
        return Categories(pd.Categorical(value.value), is_text=True)
    return None if value.value is None else np.asarray(value.value, dtype=np.float64)


@dataclass(frozen=True)
class Module:
    """This stands for one of the caller's modules, since a module cannot be pickled."""

    name: str


def borrow(expression: Expression, table: Table, scope: Mapping[str, Any]) -> dict[int, Any]:
    """Copy what an expression takes from the caller, by position among its references."""
    borrowed = {}
    for place, (role, name) in enumerate(expression.references):
        if role in ("column", "labels"):
            continue
        called = role == "function"
        is_builtin = hasattr(builtins, name) if called else name in ("bool", "float", "int", "str")
        # The caller's value `c` or `T` prevails over R's, but their function `poly` does not.
        prevails = name in known.OVERRIDABLE if callable(value := scope.get(name)) else not called
        if name in scope and (name not in known.FUNCTIONS or prevails):
            own = Module(value.__name__) if isinstance(value, ModuleType) else unmasked(value)
            borrowed[place] = copy.copy(own)
        elif name not in known.FUNCTIONS and not is_builtin:
            choices, kind = (known.FUNCTIONS, "function") if called else (table.names, "column")
            hint = (called and known.IN_PLACE_OF.get(name)) or checks.misreading(table, name)
            raise FormulaError(
                f"{expression.name} uses {name!r}, which is not a {kind}. "
                f"{hint or suggestion(name, choices)}"
            )
    return borrowed


def outside_value(
    name: str, place: int, borrowed: Mapping, names: Mapping = known.FUNCTIONS
) -> Any:
    """Return the value of a reference that is not a column."""
    if place not in borrowed:
        return names[name] if name in names else getattr(builtins, name)
    value = borrowed[place]
    return importlib.import_module(value.name) if isinstance(value, Module) else value
