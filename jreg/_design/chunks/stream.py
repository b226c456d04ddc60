"""Make one pass over data in chunks, which leaves each fold's triangle and no rows."""

import functools
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jreg._design import Interrupt, carry_on, checks
from jreg._design.checks.limits import check_columns
from jreg._design.chunks.agreement import ChunkFolds, Kinds, Levels
from jreg._design.chunks.rowwise import require_rowwise
from jreg._design.chunks.source import Chunks, DroppedCount, needs_rows
from jreg._design.chunks.span import Span
from jreg._design.formula.expression import Expression
from jreg._design.formula.formula import Formula, variables_of
from jreg._design.tables.table import Table
from jreg._design.variables.evaluation import borrow
from jreg._design.variables.rows import (
    check_predictors,
    complete_rows,
    count_missing,
    no_usable_rows,
    on_complete,
)
from jreg._design.variables.variable import Variable, Variables, evaluate_all
from jreg._design.wording import listing
from jreg.errors import DataError, JregError


@dataclass(frozen=True)
class Reduced:
    """A design holds this in place of the rows of data in chunks."""

    variables: Variables  # These have levels and contrasts, but no values.
    span: Span
    codes: Mapping[Expression, np.ndarray]  # These give each level's place, in the order met.
    triangles: Any
    fold_sizes: np.ndarray  # These count the rows of positive weight.
    dropped: Any
    # These are equal for the same rows with the same response and weights.
    checksums: tuple[int, ...]

    @property
    def nobs(self) -> int:
        return int(self.fold_sizes.sum())


class Stream(Table):
    """A stream is data in chunks. As a table it has their columns, and no rows."""

    def __init__(self, data: Any, folds: Any, seed: Any, triangles: Any) -> None:
        """``triangles`` is the engine's `RunningTriangles`, which reduces the rows as they come."""
        self._folds, self._triangles = ChunkFolds(folds, seed), triangles
        self._chunks = data if isinstance(data, Chunks) else Chunks(data)
        self._zeros: dict[str, float] = {}
        self.reduced: Reduced | None = None
        super().__init__(self._chunks.header)

    def with_zeros(self, name: str) -> "Stream":
        self._zeros[name] = 0.0
        super().__init__(self.frame.assign(**self._zeros))
        return self

    def reduce(
        self,
        formulas: Sequence[Formula],
        weights: Any,
        scope: Mapping[str, Any],
        interrupt: Interrupt = carry_on,
    ) -> Reduced:
        """Read the rows complete in all these formulas, unless an earlier call has."""
        if self.reduced:
            return self.reduced
        if not (weights is None or isinstance(weights, str)):
            raise needs_rows("A weight per row", "Give weights as the name of a column.")
        named = variables_of(*formulas)
        for expression in named:
            require_rowwise(expression, borrow(expression, self, scope))
        columns = [name for expression in named for name in expression.columns]
        columns += [name for name in (weights, self._folds.column) if name is not None]
        for name in columns:
            interrupt()
            self.column(name)

        reading = _Pass(formulas, self._triangles, self._chunks)
        dotted, known = any(formula.implied for formula in formulas), set(self.names)
        wanted = [name for name in dict.fromkeys(columns) if name not in self._zeros]
        for number, table in self._chunks.tables(wanted):
            if not len(table.index):
                continue
            try:
                if dotted and (extra := sorted(set(table.names) - known)):
                    raise DataError(
                        f"The first chunk lacks the column {listing(extra)}, so `.` is ambiguous. "
                        "Give every chunk the same columns, or write the terms out."
                    )
                table = Table(table.frame.assign(**self._zeros)) if self._zeros else table
                variables = evaluate_all(named, table, scope, interrupt)
                complete, own = complete_rows(variables, table, weights)
                reading.note(table, variables, complete)
                if complete.any():
                    reading.keep(variables, complete, own, self._folds.labels(table, complete))
            except JregError as error:
                raise type(error)(f"In chunk {number:,}: {error}") from error.__cause__
            reading.reduce_if_full()
        self.reduced = reading.finish()
        self._folds.check(self.reduced.fold_sizes)
        return self.reduced


class _Pass:
    def __init__(self, formulas: Sequence[Formula], triangles: Any, chunks: Chunks) -> None:
        self._formulas, self._triangles = formulas, triangles
        self._chunks, self._header = chunks, Table(chunks.header)
        self._kinds, self._totals = Kinds(), checks.Totals(formulas[0])
        self._levels: dict[Expression, Levels] = {}
        self._variables: dict[Expression, Variable] = {}
        self._rows = self._complete = self._waiting = 0
        self._missing: Counter[str] = Counter()
        self._checksums = [0, 0, 0]
        self._gathered: list[tuple[dict[Expression, np.ndarray], Any, np.ndarray]] = []

    def note(self, table: Table, variables: Variables, complete: np.ndarray) -> None:
        """Take what even incomplete rows decide: the kinds of columns and the order of levels."""
        self._rows += len(complete)
        self._totals.add(table, complete)
        self._checksums[0] = zlib.crc32(complete.data, self._checksums[0])
        if not self._complete:
            self._missing += count_missing(variables)
        for name, variable in variables.items():
            self._kinds.check(variable, table)
            if variable.levels is not None:
                labels = (own for role, own in name.references if role == "labels" or not name.code)
                as_met = self._chunks.from_arrow and any(map(table.is_categorical, labels))
                self._levels.setdefault(name, Levels(as_met)).declare(variable)

    def keep(
        self, variables: Variables, complete: np.ndarray, weights: Any, folds: np.ndarray
    ) -> None:
        variables = on_complete(variables, complete)
        values = {}
        for name, v in variables.items():
            if name not in self._variables:
                self._variables[name] = replace(v, values=v.values[..., :0].copy())
            elif self._variables[name].logical and not v.logical:
                # A logical becomes a number if another chunk has numbers there.
                self._variables[name] = replace(self._variables[name], logical=False)
            values[name] = v.values
            if v.levels is not None:
                values[name] = self._levels[name].codes(v.levels)[v.values]
        for place, own in enumerate([values[self._formulas[0].response], weights], 1):
            if own is not None:
                self._checksums[place] = zlib.crc32(own.ravel().data, self._checksums[place])
        self._gathered.append((values, weights, folds))
        self._complete += len(folds)
        self._waiting += len(folds)

    @functools.cached_property
    def _span(self) -> Span:
        return Span(self._formulas, self._variables)

    def _factors(self) -> dict[Expression, Levels]:
        return {n: self._levels[n] for n, v in self._variables.items() if v.levels is not None}

    def reduce_if_full(self) -> None:
        entries = self._waiting * len(self._variables)
        if self._waiting >= self._chunks.least_rows and entries >= self._chunks.least_entries:
            self._reduce()

    def _reduce(self) -> None:
        values, weights, folds = zip(*self._gathered, strict=True)
        self._gathered, self._waiting = [], 0
        variables = {
            name: replace(variable, values=_joined([each[name] for each in values]))
            for name, variable in self._variables.items()
        }
        responses = self._span.responses(variables)
        met = {name: pd.Index(levels.met) for name, levels in self._factors().items()}
        for formula in self._formulas:
            check_predictors(formula, variables, met, self._complete, self._header)
        change = self._span.extend({name: len(own) for name, own in met.items()}, variables)
        check_columns(self._complete, self._span.width - 1 - len(responses))
        if change is not None:
            self._triangles.recombine(change)
        block = functools.partial(self._span.block, variables, responses)
        self._triangles.add(block, None if weights[0] is None else _joined(weights), _joined(folds))

    def finish(self) -> Reduced:
        self._totals.check()
        if self._gathered:
            self._reduce()
        triangles = self._triangles.finish(self._span.width) if self._complete else None
        if triangles is None:
            raise no_usable_rows(self._rows, self._complete, self._missing)
        variables, codes = dict(self._variables), {}
        for name, levels in self._factors().items():
            ordered, codes[name] = levels.in_order()
            variables[name] = replace(variables[name], levels=ordered, contrasts=levels.contrasts)
        count, sizes = self._rows - self._complete, triangles.counts
        dropped = DroppedCount(count) if count else pd.Index([])
        return Reduced(variables, self._span, codes, triangles, sizes, dropped, (*self._checksums,))


def _joined(pieces: Sequence[np.ndarray]) -> np.ndarray:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=-1)
