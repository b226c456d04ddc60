"""Evaluate a formula's variables on a table, for training and for prediction."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, TreatmentContrasts

from jreg._design import Interrupt, carry_on
from jreg._design.formula.expression import Expression
from jreg._design.language.factors import as_factor
from jreg._design.language.values import Categories, Logical, RawPowers, numbers
from jreg._design.tables.table import Table, read_values
from jreg._design.variables.evaluation import Evaluation, borrow
from jreg._design.variables.foreign import Foreign, is_logical, places_among, trained_numbers
from jreg._design.variables.new_rows import TrainingRows, restriction
from jreg._design.variables.python_code import Memory
from jreg._design.wording import listing
from jreg.errors import DataError, FormulaError, JregError


@dataclass(frozen=True)
class Variable:
    """A variable holds an expression's values: numbers of shape (columns, rows), or level codes.

    The values are a copy, so that no result changes with the user's frame.
    """

    expression: Expression
    values: np.ndarray
    missing: np.ndarray | None  # This may be None if nothing is missing.
    finite: bool = True
    suffixes: tuple[str, ...] = ("",)
    raw_powers: bool = False
    levels: pd.Index | None = None
    contrasts: Contrasts = field(default_factory=TreatmentContrasts)
    # A logical is held as 0 and 1, and coded as a factor with those two levels.
    logical: bool = False
    # Prediction needs these. The caller's values are keyed by position among the references.
    borrowed: Mapping[int, Any] = field(default_factory=dict)
    memory: Memory | None = None
    only_on: TrainingRows | None = None

    @property
    def is_factor(self) -> bool:
        return self.levels is not None or self.logical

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
        if expression.code is None:
            column = table.column(expression.name)
            if self.levels is None:
                return _from_numbers(expression, trained_numbers(expression.name, column)[None])
            new = _from_categories(expression, Categories(pd.Categorical(column)))
        else:
            if self.only_on:
                self.only_on.require(expression, table)
            run = Evaluation(expression, table, self.borrowed, self.memory)
            new = self._as_trained(_evaluate(run))
        return new if self.levels is None else self._with_levels_of(new)

    def _as_trained(self, new: "Variable") -> "Variable":
        """Convert new values to the training kind, since ``x.map(f)`` may give either kind."""
        if (new.levels is None) == (self.levels is None):
            return new
        if new.levels is None:
            return _from_categories(self.expression, as_factor(new.values[0]))
        spelt = trained_numbers(self.expression.name, pd.Series(new.levels))
        return _from_numbers(self.expression, np.append(spelt, np.nan)[new.values][None])

    def _with_levels_of(self, new: "Variable") -> "Variable":
        assert self.levels is not None
        assert new.levels is not None
        positions = places_among(new.levels, self.levels)
        used = np.isin(np.arange(len(new.levels)), new.values)
        if (unseen := used & (positions < 0)).any():
            raise DataError(
                f"{self.expression.name!r} has the level {listing(new.levels[unseen])}, which the "
                f"model was not fitted on. Its levels are {listing(self.levels, 10)}."
            )
        codes = np.append(np.maximum(positions, 0), 0)[new.values]
        return replace(self, values=codes, missing=new.missing)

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


Variables = Mapping[Expression, Variable]


def evaluate(expression: Expression, table: Table, scope: Mapping[str, Any]) -> Variable:
    """Evaluate on training rows. ``scope`` holds the caller's variables."""
    if expression.code is None:
        return from_column(expression, table.column(expression.name))
    borrowed = borrow(expression, table, scope)
    variable = _evaluate(run := Evaluation(expression, table, borrowed))
    if run.skipped_gaps:
        _require_one_reading(variable, Evaluation(expression, table, borrowed, skips_gaps=False))
    return replace(variable, borrowed=borrowed, memory=run.memory, only_on=restriction(run))


def _require_one_reading(variable: Variable, as_in_r: Evaluation) -> None:
    """Let a summary pass over missing values unasked only where R would be left with no row."""
    try:
        other = _evaluate(as_in_r)
    except JregError:
        return
    if other.missing is not None and other.missing.all():
        return
    if not np.array_equal(other.values, variable.values, equal_nan=True):
        raise FormulaError(
            f"In {variable.expression.name}, a summary meets missing values, which in R make it "
            "missing too. Write na.rm=TRUE in it to pass over them, or na.rm=FALSE for R's result."
        )


def evaluate_all(
    expressions: Sequence[Expression], table: Table, scope: Mapping[str, Any], interrupt: Interrupt
) -> Variables:
    plain, variables = _plain_columns(expressions, table, interrupt), {}
    for name in expressions:
        interrupt()
        variables[name] = plain.get(name) or evaluate(name, table, scope)
    return variables


def evaluate_on_new(variables: Variables, table: Table) -> Variables:
    plain = _plain_columns([name for name, v in variables.items() if v.levels is None], table)
    return {name: plain.get(name) or variable.on_new(table) for name, variable in variables.items()}


def _plain_columns(
    expressions: Sequence[Expression], table: Table, interrupt: Interrupt = carry_on
) -> Variables:
    named = {expression.name: expression for expression in expressions if expression.code is None}
    columns = table.float_columns(list(named), interrupt)
    dtypes = dict(zip(table.names, table.frame.dtypes.tolist(), strict=True)) if columns else {}
    return {
        named[name]: Variable(named[name], own[None], None, logical=dtypes[name].kind == "b")
        for name, own in columns.items()
    }


def _evaluate(run: Evaluation) -> Variable:
    expression = run.expression
    with naming(expression):
        variable = from_result(expression, run.run(), run.table)
    if variable.missing is None or variable.levels is not None:
        return variable
    # A NaN that the transform itself made is an error, not a missing value.
    return replace(variable, missing=variable.missing & run.may_lack())


@contextlib.contextmanager
def naming(expression: Expression) -> Iterator[None]:
    """Give any error in a formula's code the name of its variable."""
    try:
        yield
    except JregError:
        raise
    except Exception as error:
        reason = str(error).rstrip(".")
        raise FormulaError(f"Cannot evaluate {expression.name}: {reason}.") from error


def from_result(expression: Expression, result: Any, table: Table) -> Variable:
    result = result.value if isinstance(result, Foreign) else result
    if isinstance(result, pd.DataFrame):
        result = dict(result.items())
    elif isinstance(result, np.ndarray) and result.ndim == 2:
        result = dict(enumerate(result.T))
    if isinstance(result, dict):
        columns = [table.per_row(expression.name, column) for column in result.values()]
        suffixes = tuple(f"[{key}]" for key in result)
        variable = _from_numbers(expression, np.array(columns, dtype=np.float64))
        return replace(variable, suffixes=suffixes, raw_powers=isinstance(result, RawPowers))
    if isinstance(result, pd.Series):
        return from_column(expression, result)
    if isinstance(result, Categories):
        values: Any = result.values
    else:
        values = result if isinstance(result, str) else numbers(result)
    if np.shape(values) != table.index.shape:
        raise ValueError(
            f"it gives {np.size(values):,} value{'s' * (np.size(values) != 1)}, but the data has "
            f"{len(table.index):,} rows"
        )
    if isinstance(result, Categories):
        return _from_categories(expression, result)
    own = values if values.flags.owndata and values.flags.writeable else values.copy()
    return replace(_from_numbers(expression, own[None]), logical=isinstance(result, Logical))


def from_column(expression: Expression, column: pd.Series, keep_codes: bool = True) -> Variable:
    values = read_values(expression.name, column, keep_codes)
    if isinstance(values, np.ndarray):
        variable = _from_numbers(expression, values[None])
        return replace(variable, logical=True) if is_logical(column) else variable
    if values is None:
        raise DataError(
            f"Column {expression.name!r} holds dates or times. Convert it to a number, as "
            f"as.numeric({expression.text}) does in a formula; drop the column; or leave it out of "
            f"a formula with `- {expression.text}`."
        )
    return _from_categories(expression, Categories(values))


def _from_numbers(expression: Expression, values: np.ndarray) -> Variable:
    finite = bool(np.isfinite(values).all())
    return Variable(expression, values, None if finite else np.isnan(values).any(axis=0), finite)


def _from_categories(expression: Expression, categories: Categories) -> Variable:
    codes = categories.values.codes.copy()
    levels = categories.values.categories
    return Variable(expression, codes, codes < 0, levels=levels, contrasts=categories.contrasts)
