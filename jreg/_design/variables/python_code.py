"""Run the Python in a formula: other functions, methods, subscripts and lists."""

import ast
import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jreg._design.formula.expression import Expression, position
from jreg._design.language import dates
from jreg._design.language import functions as known
from jreg._design.language.values import DAY, Clock, Logical, numbers
from jreg._design.tables.table import Table
from jreg._design.variables.foreign import Column, Foreign, as_python, as_r, gaps_in, has_rows


@dataclass
class Memory:
    """A memory has what code learnt from the training rows. Its keys stand for pieces of code."""

    kinds: dict[Any, Any] = field(default_factory=dict)  # This has what each column held.
    summaries: dict[Any, Any] = field(default_factory=dict)
    states: dict[Any, dict] = field(default_factory=dict)  # Functions such as poly keep these.
    units: list[float] = field(default_factory=list)  # Dates became numbers in these units.
    makes_gaps: bool = False  # If true, a row can be missing though no column is, as under a lag.


class Step(NamedTuple):
    """A step is a piece of the code with its value."""

    node: ast.expr
    value: Any
    from_data: bool  # This tells whether it draws on the rows, other than through a summary.


class Doubt(NamedTuple):
    """A doubt marks a piece of code whose value in one row may not come from that row alone.

    ``values`` is None if it surely does not. A lag ``is_meant`` to draw on its neighbours.
    """

    key: tuple[int, Any]
    values: Any
    is_meant: bool = False
    is_callers: bool = False


class _Traits:
    """These say what is known of one of Python's functions."""

    def __init__(self, function: Any, name: str, tests_gaps: bool) -> None:
        self.name, owner = name, getattr(function, "__self__", None)
        self.is_method = is_method = isinstance(owner, pd.Series)
        self.is_ufunc = isinstance(function, np.ufunc) and function.signature is None
        # Formulaic's splines are stateful: they learn from the training rows.
        self.is_stateful = getattr(function, "__is_stateful_transform__", False)
        self.is_lookup = (is_method and name in known.LOOKUPS) or function in (np.isin, np.digitize)
        self.on_neighbours = name in known.NEIGHBOURS or isinstance(owner, pd.api.typing.Rolling)
        on_text = name in known.TEXT_METHODS and isinstance(owner, pd.Series.str)
        by_row = self.is_ufunc or on_text or (is_method and name in known.ROW_METHODS)
        self.is_known = by_row or self.is_stateful or self.is_lookup or self.on_neighbours
        # If this is false, a row that is missing in an argument is missing in the result.
        self.minds_gaps = self.on_neighbours or tests_gaps or name in known.GAP_FILLERS


def key_of(node: ast.expr) -> tuple[int, Any]:
    return node.col_offset, node.end_col_offset


class PythonCode(ABC):
    """This is the half of an `Evaluation` that deals with Python's values."""

    def __init__(
        self,
        expression: Expression,
        table: Table,
        borrowed: Mapping[int, Any],
        memory: Memory | None = None,
        skips_gaps: bool = True,
    ) -> None:
        """Without a ``memory``, the table is for training."""
        self.expression, self.table, self.borrowed = expression, table, borrowed
        self._index, self._count = table.index, len(table.index)
        self.memory, self._training = memory or Memory(), memory is None
        self._reads, self._makes_gaps = 0, self.memory.makes_gaps
        # These tell whether a summary without na.rm passes over gaps, and whether one did.
        self._skips_gaps, self.skipped_gaps = skips_gaps, False
        self._columns: dict[tuple[str, str], Any] = {}
        self._vectors: list[Foreign] = []  # These are the caller's values per row.
        self.doubts: list[Doubt] = []
        # A trial on a few rows lacks their neighbours, so it is given the values of lags here.
        self.given: dict[Any, Any] = {}

    @abstractmethod
    def _step(self, node: ast.expr) -> Step: ...

    @abstractmethod
    def _for_lambda(self, value: Any, node: ast.expr) -> Any:
        """Wrap one of R's functions so that Python can call it, and leave any other value."""

    def _state(self, node: ast.expr) -> dict:
        return self.memory.states.setdefault(key_of(node), {})

    def _rows(self, step: Step, exactly: bool = False) -> Any:
        """Return a value as R holds it, with its rows in the data's order."""
        return as_r(self._aligned(step).value, exactly)

    def _covers(self, value: Any) -> bool:
        """Tell whether this is a Series or a frame with a label for every row of the data."""
        if not isinstance(value, pd.Series | pd.DataFrame) or len(value) < max(self._count, 2):
            return False
        index = value.index
        return index.equals(self._index) or (index.is_unique and self._index.isin(index).all())

    def _is_column(self, step: Step, or_longer: bool = False) -> bool:
        own = getattr(step.value, "value", None)
        return self._covers(own) and (or_longer or has_rows(own, self._count))

    def _aligned(self, step: Step) -> Step:
        """Match a Series to the data by its index, and note a vector that is not the data's."""
        if not isinstance(step.value, Foreign):
            return step
        own = step.value.value
        if self._covers(own):
            if not own.index.equals(self._index):
                step = step._replace(value=Foreign(own.reindex(self._index), unit=step.value.unit))
        elif not has_rows(own, self._count):
            return step
        elif isinstance(own, pd.Series) and self._count > 1:
            self.table.per_row(self.expression.name, own)
        if not step.from_data:
            self._vectors.append(step.value)
            self.doubts.append(Doubt(key_of(step.node), None, is_callers=True))
        return step

    def _name_of(self, node: ast.AST) -> str:
        """Return the last name of a function, a method or an attribute."""
        if isinstance(node, ast.Call):
            return self._name_of(node.func)
        if (place := position(node)) is not None:
            role, name = self.expression.references[place]
            return name if role == "function" else ""
        return node.attr if isinstance(node, ast.Attribute) else ""

    def _arguments(self, node: ast.Call) -> tuple[list[Step], dict[str, Step]]:
        unnamed: list[Step] = []
        named: dict[str, Step] = {}
        for argument in node.args:
            if isinstance(argument, ast.Starred):
                step = self._step(argument.value)
                unnamed += [step._replace(value=Foreign(v)) for v in self._python(step.value)]
            else:
                unnamed.append(self._step(argument))
        for keyword in node.keywords:
            step = self._step(keyword.value)
            if keyword.arg is None:
                items = self._python(step.value).items()
                named |= {name: step._replace(value=Foreign(item)) for name, item in items}
            elif keyword.arg in named:
                raise ValueError(f"the argument {keyword.arg!r} is given twice")
            else:
                named[keyword.arg] = step
        return unnamed, named

    def _python_call(
        self, node: ast.expr, callee: Foreign, unnamed: list[Step], named: dict[str, Step]
    ) -> Any:
        calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
        tests_gaps = any(self._name_of(call) in known.GAP_TESTS for call in calls)
        function, traits = callee.value, _Traits(callee.value, self._name_of(node), tests_gaps)
        steps = [*unnamed, *named.values()]
        # The arguments after these are settings, such as a spline's knots or the table of isin.
        rows = 1 if traits.is_stateful else len(steps)
        if traits.is_lookup:
            rows = int(not traits.is_method)
        for place, step in enumerate(steps[:rows]):
            # Unknown code may take a longer Series whole, as np.mean(q) does, so that one stays.
            if traits.is_known or self._is_column(step, or_longer=traits.is_method):
                steps[place] = self._aligned(step)
        values = [self._as_argument(step.value, traits) for step in steps]
        settings = dict(zip(named, values[len(unnamed) :], strict=True))
        if traits.is_stateful:
            settings["_state"] = self._state(node)
        if traits.is_method and traits.minds_gaps and callee.gaps is not None:
            # The Series may hide its gaps, since NaN > 0 is False, and this method must see them.
            owner, hidden = function.__self__, callee.gaps
            if len(hidden) == len(owner) and (hidden & owner.notna().to_numpy()).any():
                owner = (owner.astype("boolean") if owner.dtype == bool else owner).mask(hidden)
            function = getattr(owner, traits.name, function)
        result = self.given.get(key_of(node))
        if result is None:
            result = function(*values[: len(unnamed)], **settings)
        if traits.is_stateful:
            result = getattr(result, "__wrapped__", result)

        sources = [callee, *(step.value for step in steps[:rows])]
        if not (has_rows(result, self._count) or isinstance(result, dict)):
            return self._dated(node, Foreign(result), sources)
        # Nothing is known of a NaN that comes from an object such as x.groupby(g).
        sees_rows = callee.gaps is not None or any(step.from_data for step in steps)
        is_maker = traits.on_neighbours or traits.name in known.GAP_MAKERS
        self._makes_gaps |= is_maker or not sees_rows or "extrapolation" in named
        gaps = None if traits.minds_gaps else self._gaps_of(sources)
        made = self._dated(node, Foreign(result, gaps), sources)
        if traits.on_neighbours:
            self.doubts.append(Doubt(key_of(node), result, is_meant=True))
        is_fixed = not any(step.from_data for step in steps[rows:])
        return made if traits.is_known and is_fixed else self._opaque(node, made)

    def _as_argument(self, value: Any, traits: _Traits) -> Any:
        if _is_logical_column(value) and traits.is_method and traits.name in ("where", "mask"):
            value = value.value
        # On booleans, np.add is "or" and np.exp has half precision.
        on_bits = traits.name.startswith(("bitwise", "invert"))
        if isinstance(value, Logical) and traits.is_ufunc and not on_bits:
            value = numbers(value)
        nullable = traits.name in known.GAP_TESTS or traits.on_neighbours
        return as_python(value, self._index, nullable)

    def _gaps_of(self, values: list[Any]) -> np.ndarray | None:
        found = [gaps for each in values if (gaps := gaps_in(each, self._count)) is not None]
        return functools.reduce(np.logical_or, found) if found else None

    def _opaque(self, node: ast.expr, made: Foreign) -> Foreign:
        held = made.value
        columns = held.values() if isinstance(held, dict) else [held]
        if any(has_rows(column, self._count) for column in columns):
            self.doubts.append(Doubt(key_of(node), held))
        return made

    def _dated(self, node: ast.expr, made: Foreign, sources: list[Any]) -> Foreign:
        """Make the dates from Python's code count in the unit of those that it was given."""
        held = [each.value if isinstance(each, Column) else each for each in sources]
        units = [each.unit for each in held if isinstance(each, Clock | Foreign) and each.unit]
        own = made.value
        if isinstance(own, dates.SCALARS) and own is not pd.NaT:
            own = pd.Series([own])
        if not isinstance(own, pd.Series | pd.Index | np.ndarray) or own.ndim != 1:
            return replace(made, unit=min(units)) if units else made
        if own.dtype.kind not in "mMO" or (times := dates.as_times(own)) is None:
            return made
        if units and own.dtype.kind != "O":
            unit = min(units)
            return replace(made, unit=unit if times.dtype.kind == "m" or unit >= DAY else 1.0)
        return replace(made, unit=self._state(node).setdefault("unit", dates.clock_of(times).unit))

    def _python_syntax(self, node: ast.expr) -> Any:
        match node:
            case ast.Attribute(owner, name):
                return self._attribute(node, self._step(owner), name)
            case ast.Subscript(owner, key):
                return self._subscript(node, self._step(owner), self._step(key))
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                # A Series in a list is matched by its index too, as in np.column_stack([x, q]).
                steps = map(self._step, items)
                values = [(self._aligned(s) if self._is_column(s) else s).value for s in steps]
                kind = {ast.List: list, ast.Tuple: tuple, ast.Set: set}[type(node)]
                return Foreign(kind(map(self._python, values)), self._gaps_of(values))
            case ast.Dict(keys, entries):
                pairs = zip(map(self._plain, keys), map(self._plain, entries), strict=True)
                return Foreign(dict(pairs))
            case ast.Slice(lower, upper, step):
                return Foreign(slice(*map(self._plain, (lower, upper, step))))
            case ast.IfExp(test, yes, no):
                if np.ndim(condition := self._plain(test)):
                    raise ValueError("if takes one condition. For one per row, use ifelse()")
                return self._step(yes if condition else no).value
            case ast.Lambda():
                names = [each for each in ast.walk(node) if position(each) is not None]
                scope = {ast.unparse(n): self._for_lambda(self._plain(n), node) for n in names}
                return Foreign(eval(ast.unparse(node), scope))
        raise ValueError("this kind of code is not supported")

    def _python(self, value: Any) -> Any:
        return as_python(value, self._index)

    def _plain(self, node: Any) -> Any:
        return node and self._python(self._step(node).value)

    def _attribute(self, node: ast.expr, owner: Step, name: str) -> Foreign:
        source = owner.value
        held = self._python(source)
        if isinstance(source, Column) and name == "str":
            held = source.series
        elif _is_logical_column(source) and name == "fillna":
            held = held.map({0.0: False, 1.0: True}).astype(object)
        value = getattr(held, name)
        self._makes_gaps |= value is np.nan or value is pd.NA
        made = self._dated(node, Foreign(value, gaps_in(source, self._count)), [source])
        is_field = self._name_of(owner.node) == "dt" or name in known.FIELDS
        return made if is_field or not owner.from_data else self._opaque(node, made)

    def _subscript(self, node: ast.expr, owner: Step, key: Step) -> Any:
        place = self._python(key.value.value if _is_logical_column(key.value) else key.value)
        if isinstance(owner.value, dict):
            if not (np.isscalar(place) and place in owner.value):
                raise ValueError(f"its columns are {list(owner.value)}")
            return owner.value[place]
        held = self._python(owner.value)
        if self._name_of(owner.node) in known.SEQUENCES and isinstance(owner.node, ast.Call):
            raise ValueError("R and Python count positions differently. Use ifelse() or x.map()")
        if owner.from_data and not isinstance(owner.value, Foreign):
            held, place = _by_position(held, place)
        sources = [owner.value, key.value]
        made = Foreign(held[place], self._gaps_of(sources))
        return self._opaque(node, self._dated(node, made, sources[:1]))


def _is_logical_column(value: Any) -> bool:
    return isinstance(value, Column) and isinstance(value.value, Logical)


def _by_position(column: pd.Series, place: Any) -> tuple[Any, Any]:
    """``x[1]`` is the first row in R and the row labelled 1 in pandas. Refuse to choose."""
    if isinstance(place, int) and place > 0:
        if place not in column.index or column.index[place - 1 : place].tolist() == [place]:
            return column.iloc, place - 1
        start, stop = place - 1, ""
    elif isinstance(place, slice) and place.start and place.stop and place.start > 0:
        start, stop = place.start - 1, f":{place.stop}"
    else:
        return column, place
    raise ValueError(
        "R counts rows from 1, and pandas looks up labels or counts from 0. For R's meaning, "
        f"write x.iloc[{start}{stop}]"
    )
