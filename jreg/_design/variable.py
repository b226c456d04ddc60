"""Evaluate a formula's variables on a table, for training and for prediction."""

import builtins
import copy
import functools
import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, TreatmentContrasts

from jreg._design import summaries
from jreg._design.expression import Expression
from jreg._design.frame import Table, as_numbers, read_values
from jreg._design.functions import FUNCTIONS, IN_PLACE_OF, Categories, RawPowers, factor, level_name
from jreg._design.wording import listing, suggestion
from jreg.errors import DataError, FormulaError, JregError

# The key in a variable's state of the summaries that it remembers.
_SUMMARIES = -1
_PROBED_ROWS = 32


class _Probe(NamedTuple):
    """A few training rows, to learn whether code that jreg cannot see into works row by row."""

    length: int
    rows: np.ndarray
    columns: dict[str, Any]
    values: np.ndarray


@dataclass(frozen=True)
class _Module:
    """Stands for one of the caller's modules, which cannot be pickled."""

    name: str


@dataclass(frozen=True)
class Variable:
    """An evaluated expression: numbers of shape (columns, rows), or a factor's codes.

    The values are a copy, so that no result changes with the user's frame.
    """

    expression: Expression
    values: np.ndarray
    missing: np.ndarray | None  # None where nothing is missing
    finite: bool = True
    suffixes: tuple[str, ...] = ("",)
    raw_powers: bool = False
    levels: pd.Index | None = None
    contrasts: Contrasts = field(default_factory=TreatmentContrasts)
    # What prediction needs, by position among the expression's references.
    borrowed: Mapping[int, Any] = field(default_factory=dict)
    state: Mapping[int, dict[str, Any]] = field(default_factory=dict)
    probe: _Probe | None = None
    # A logical is held as 0 and 1, and coded as a factor with those two levels.
    logical: bool = False

    def at(self, rows: np.ndarray | slice) -> np.ndarray:
        # take() gathers about twice as fast as an index does.
        return self.values[..., rows] if isinstance(rows, slice) else self.values.take(rows, -1)

    def on_rows(self, rows: np.ndarray | None) -> "Variable":
        """Keep these rows, or all, and the levels that they have."""
        if self.levels is None and self.missing is None and rows is None:
            return self
        values = self.values if rows is None else self.at(rows)
        if self.levels is None:
            return replace(self, values=values, missing=None)
        present = np.bincount(values, minlength=len(self.levels)) > 0
        codes = (np.cumsum(present, dtype=np.int32) - 1)[values]
        return replace(self, values=codes, missing=None, levels=self.levels[present])

    def on_new(self, table: Table) -> "Variable":
        """Evaluate on new rows with the training levels and bases."""
        expression = self.expression
        if self.levels is None:
            new = _evaluate(expression, table, self.borrowed, copy.deepcopy(self.state))
            if new.levels is not None:
                new = _as_trained_numbers(new)
            self._require_same_transform(new)
            return new
        if expression.code is None:
            new = _from_categories(expression, factor(table.column(expression.name)))
        else:
            new = _evaluate(expression, table, self.borrowed, copy.deepcopy(self.state), True)
        assert new.levels is not None
        self._require_same_transform(new)
        positions = self.levels.astype(object).get_indexer(new.levels.astype(object))
        used = np.isin(np.arange(len(new.levels)), new.values)
        if (unseen := used & (positions < 0)).any():
            raise DataError(
                f"{expression.name!r} has the level {listing(new.levels[unseen])}, which the model "
                f"was not fitted on. Its levels are {listing(self.levels, 10)}."
            )
        codes = np.append(np.maximum(positions, 0), 0)[new.values]
        return replace(self, values=codes, missing=new.missing)

    def _require_same_transform(self, new: "Variable") -> None:
        probe = self.probe
        if probe is None or (
            new.values.shape[-1] == probe.length and new._matches(probe, probe.rows)
        ):
            return
        table, state = Table(probe.columns), copy.deepcopy(self.state)
        try:
            alone = _evaluate(self.expression, table, self.borrowed, state, self.levels is not None)
            if alone._matches(probe, slice(None)):
                return
        except JregError:
            pass
        raise FormulaError(
            f"{self.expression.name} depends on the other rows, so on new data it would not be the "
            "variable that was fitted. Use scale(), or summaries such as mean(x) and x.std(), "
            "which keep their training values; or add the column to both tables yourself."
        )

    def _plain(self, rows: np.ndarray | slice) -> np.ndarray:
        """Numbers, or the text of labels."""
        if self.levels is None:
            return self.values[:, rows].copy()
        return np.array(
            [level_name(self.levels[code]) if code >= 0 else "" for code in self.values[rows]]
        )

    def _matches(self, probe: _Probe, rows: np.ndarray | slice) -> bool:
        own = self._plain(rows)
        if self.levels is not None or own.shape != probe.values.shape:
            return np.array_equal(own, probe.values)
        rounding = 1e-9 * np.abs(np.nan_to_num(own)).max(initial=0)
        return np.allclose(own, probe.values, rtol=0, atol=rounding, equal_nan=True)

    def require_finite(self, rows: np.ndarray, index: pd.Index) -> None:
        """Refuse infinities and undefined values among the rows marked True."""
        if self.levels is not None or self.finite:
            return
        bad = rows & ~np.isfinite(self.values).all(axis=0)
        if not bad.any():
            return
        where = f"in rows {listing(index[bad])}"
        if self.expression.code is None:
            raise DataError(
                f"Column {self.expression.name!r} is infinite {where}. "
                "Correct those values, or set them to NaN to drop the rows."
            )
        raise DataError(
            f"{self.expression.name} is infinite or undefined {where} of column "
            f"{listing(dict.fromkeys(self.expression.columns))}. "
            "Drop those rows or change the transform."
        )


def evaluate(expression: Expression, table: Table, scope: Mapping[str, Any]) -> Variable:
    """Evaluate on training rows. ``scope`` holds the caller's variables."""
    variable = _evaluate(expression, table, borrow(expression, table, scope), {})
    length = len(table.index)
    shapes = (getattr(value, "shape", None) for value in variable.borrowed.values())
    # A lag is meant to draw on the new rows' neighbours, and the caller's arrays have no new rows.
    if not expression.opaque or expression.makes_gaps or length < 2 or (length,) in shapes:
        return variable
    # The higher values alone have other ranks, quantiles and means than the whole.
    rows = np.arange(0, length, 1 + length // _PROBED_ROWS)
    rows = rows[np.argsort(np.atleast_2d(variable.at(rows))[0], kind="stable")[len(rows) // 2 :]]
    columns = {name: table.column(name).array[rows] for name in expression.columns}
    return replace(variable, probe=_Probe(length, rows, columns, variable._plain(rows)))


def evaluate_all(
    expressions: Sequence[Expression], table: Table, scope: Mapping[str, Any]
) -> dict[Expression, Variable]:
    plain = _plain_columns(expressions, table)
    return {name: plain.get(name) or evaluate(name, table, scope) for name in expressions}


def evaluate_again(
    variables: Mapping[Expression, Variable], table: Table
) -> dict[Expression, Variable]:
    """Evaluate on new rows."""
    plain = _plain_columns([name for name, v in variables.items() if v.levels is None], table)
    return {name: plain.get(name) or variable.on_new(table) for name, variable in variables.items()}


def _plain_columns(expressions: Sequence[Expression], table: Table) -> dict[Expression, Variable]:
    named = {expression.name: expression for expression in expressions if expression.code is None}
    columns = table.float_columns(list(named))
    return {named[name]: Variable(named[name], own[None], None) for name, own in columns.items()}


def borrow(expression: Expression, table: Table, scope: Mapping[str, Any]) -> dict[int, Any]:
    """Copy what an expression takes from the caller, by position among its references."""
    borrowed = {}
    for position, (role, name) in enumerate(expression.references):
        if role in ("column", "labels"):
            continue
        # The caller's `c` or `T` is a value, but their `poly` or `scale` is not R's function.
        ours = name in FUNCTIONS and (role == "function" or callable(scope.get(name)))
        if name in scope and not ours:
            value = scope[name]
            borrowed[position] = (
                _Module(value.__name__) if isinstance(value, ModuleType) else copy.copy(value)
            )
        elif name not in FUNCTIONS and not (role == "function" and hasattr(builtins, name)):
            known, kind = (FUNCTIONS, "function") if role == "function" else (table.names, "column")
            raise FormulaError(
                f"{expression.name} uses {name!r}, which is not a {kind}. "
                + (IN_PLACE_OF.get(name) or table.misreading([name]) or suggestion(name, known))
            )
    return borrowed


def outside_value(name: str, position: int, borrowed: Mapping[int, Any]) -> Any:
    """What a reference that is not a column stands for."""
    if position not in borrowed:
        return FUNCTIONS[name] if name in FUNCTIONS else getattr(builtins, name)
    value = borrowed[position]
    return importlib.import_module(value.name) if isinstance(value, _Module) else value


def _evaluate(
    expression: Expression,
    table: Table,
    borrowed: Mapping[int, Any],
    state: Any,
    as_categories: bool = False,
) -> Variable:
    if expression.code is None:
        return _from_column(expression, table.column(expression.name))

    namespace: dict[str, Any] = {"_np": np}
    gaps = np.zeros(len(table.index), dtype=bool)
    for position, (role, name) in enumerate(expression.references):
        if role in ("column", "labels"):
            value = table.column(name)
            if role == "column" and (numbers := as_numbers(name, value)) is not None:
                value = pd.Series(numbers, index=table.index, copy=False)
            gaps |= value.isna().to_numpy()
        else:
            value = outside_value(name, position, borrowed)
        if role == "function" and getattr(value, "__is_stateful_transform__", False):
            value = functools.partial(value, _state=state.setdefault(position, {}))
        namespace[f"_{position}"] = value
    try:
        with np.errstate(all="ignore"):
            training = _SUMMARIES not in state
            remembered = state.setdefault(_SUMMARIES, {})
            result = summaries.run(
                expression.code, namespace, remembered, len(gaps) if training else None
            )
        variable = _from_result(expression, factor(result) if as_categories else result, table)
    except JregError:
        raise
    except Exception as error:
        raise FormulaError(f"Cannot evaluate {expression.name}: {error}") from error

    missing = np.zeros_like(gaps) if variable.missing is None else variable.missing
    if variable.levels is None and not expression.makes_gaps:
        # A NaN that the transform itself made is an error, not a missing value.
        missing = missing & gaps
    if not expression.fills_gaps and not expression.makes_gaps:
        missing = missing | gaps
    return replace(variable, missing=missing, borrowed=borrowed, state=state)


def _from_result(expression: Expression, result: Any, table: Table) -> Variable:
    result = getattr(result, "__wrapped__", result)
    if isinstance(result, Categories):
        table.per_row(expression.name, result.values)
        return _from_categories(expression, result)
    if isinstance(result, pd.DataFrame):
        result = dict(result.items())
    elif np.ndim(result) == 2:
        result = dict(enumerate(np.asarray(result).T))
    if not isinstance(result, dict):
        return _from_column(expression, table.per_row(expression.name, result))
    columns = [table.per_row(expression.name, column) for column in result.values()]
    suffixes = tuple(f"[{key}]" for key in result)
    variable = _from_numbers(expression, np.array(columns, dtype=np.float64), suffixes)
    return replace(variable, raw_powers=isinstance(result, RawPowers))


def _from_column(expression: Expression, column: pd.Series) -> Variable:
    values = read_values(expression.name, column)
    if isinstance(values, np.ndarray):
        return _from_numbers(expression, values[None], ("",))
    if values is None:
        raise DataError(
            f"Column {expression.name!r} holds dates or times. Convert it to a number, "
            f"or leave it out with `- {expression.text}`."
        )
    return _from_categories(expression, factor(values))


def _from_numbers(
    expression: Expression, values: np.ndarray, suffixes: tuple[str, ...]
) -> Variable:
    finite = bool(np.isfinite(values).all())
    return Variable(
        expression, values, None if finite else np.isnan(values).any(axis=0), finite, suffixes
    )


def _from_categories(expression: Expression, categories: Categories) -> Variable:
    codes = categories.values.codes
    levels = categories.values.categories
    return Variable(expression, codes, codes < 0, levels=levels, contrasts=categories.contrasts)


def _as_trained_numbers(variable: Variable) -> Variable:
    assert variable.levels is not None
    numbers = as_numbers(variable.expression.name, pd.Series(variable.levels))
    if numbers is None:
        raise DataError(
            f"{variable.expression.name!r} held numbers when the model was fitted, "
            f"but now holds {listing(variable.levels)}."
        )
    return _from_numbers(
        variable.expression, np.append(numbers, np.nan)[variable.values][None], ("",)
    )
