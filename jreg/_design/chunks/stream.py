"""One pass over data in chunks, which leaves each fold's triangle and no rows."""

import functools
import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from jreg._design.checks.exports import Totals, refuse_row_labels
from jreg._design.checks.rows import (
    MAX_LEVELS,
    check_factors,
    complete_rows,
    count_missing,
    expressions,
    on_complete,
    refuse_unusable,
)
from jreg._design.checks.size_limits import check_columns
from jreg._design.chunks.folds import chunk_folds
from jreg._design.chunks.levels import Kinds, Levels
from jreg._design.chunks.source import Chunks, DroppedCount, needs_rows
from jreg._design.chunks.span import Span
from jreg._design.columns.coding import Variables
from jreg._design.formula.expression import Expression
from jreg._design.formula.formula import Formula
from jreg._design.tables.table import Table
from jreg._design.variables.rowwise import require_rowwise
from jreg._design.variables.variable import Variable, borrow, evaluate_all
from jreg._design.wording import listing
from jreg.errors import DataError, JregError

# Small chunks are gathered into batches. With fewer rows, a factor could pass for an identifier.
BATCH_ENTRIES, LEAST_BATCH_ROWS = 2**22, 2 * MAX_LEVELS


class Triangles(Protocol):
    """Where the rows go. The engine supplies it."""

    def add(
        self,
        block: Callable[[slice | np.ndarray], np.ndarray],
        weights: np.ndarray | None,
        folds: np.ndarray,
    ) -> None: ...

    def recombine(self, change: np.ndarray) -> None: ...

    def finish(self, width: int) -> Any: ...


@dataclass(frozen=True)
class Reduced:
    """What a design holds in place of rows."""

    variables: Variables  # their levels and contrasts, without values
    span: Span
    codes: Mapping[Expression, np.ndarray]  # each level's place, in the order that they were met
    triangles: Any
    fold_sizes: np.ndarray  # rows of positive weight
    dropped: Any
    # Equal for the same rows with the same response and weights.
    checksums: tuple[int, ...]

    @property
    def nobs(self) -> int:
        return int(self.fold_sizes.sum())


class Stream(Table):
    """Data in chunks. As a table it has their columns, and no rows."""

    def __init__(self, data: Any, folds: Any, seed: Any, triangles: Triangles) -> None:
        self._folds = chunk_folds(folds, seed)
        self._chunks, self._triangles = Chunks(data), triangles
        self._zeros: dict[str, float] = {}
        self.reduced: Reduced | None = None
        super().__init__(self._chunks.header)

    def with_zeros(self, name: str) -> "Stream":
        self._zeros[name] = 0.0
        super().__init__(self.frame.assign(**self._zeros))
        return self

    def reduce(
        self, formulas: Sequence[Formula], weights: Any, scope: Mapping[str, Any]
    ) -> Reduced:
        """Read the rows complete in all these formulas, unless an earlier call has."""
        if self.reduced:
            return self.reduced
        if not (weights is None or isinstance(weights, str)):
            raise needs_rows("A weight per row", "Give weights as the name of a column.")
        named = expressions(*formulas)
        for expression in named:
            require_rowwise(expression, borrow(expression, self, scope))
        columns = [name for expression in named for name in expression.columns]
        columns += [name for name in (weights, self._folds.column) if name is not None]
        for name in columns:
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
                variables = evaluate_all(named, table, scope)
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
    def __init__(self, formulas: Sequence[Formula], triangles: Triangles, chunks: Chunks) -> None:
        self._formulas, self._triangles = formulas, triangles
        self._from_arrow, self._header = chunks.from_arrow, Table(chunks.header)
        self._kinds, self._totals = Kinds(), Totals(formulas[0])
        self._levels: dict[Expression, Levels] = {}
        self._variables: dict[Expression, Variable] = {}
        self._rows = self._complete = self._waiting = 0
        self._missing: Counter[str] = Counter()
        self._checksums = [0, 0, 0]
        self._batch: list[tuple[dict[Expression, np.ndarray], Any, np.ndarray]] = []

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
                as_met = self._from_arrow and _is_categorical(name, table)
                self._levels.setdefault(name, Levels(as_met)).declare(variable)

    def keep(
        self, variables: Variables, complete: np.ndarray, weights: Any, folds: np.ndarray
    ) -> None:
        variables = on_complete(variables, complete)
        if not self._variables:
            self._variables = {
                name: replace(v, values=v.values[..., :0].copy()) for name, v in variables.items()
            }
        for name, variable in variables.items():
            # Joined to numbers, logicals are numbers.
            if self._variables[name].logical and not variable.logical:
                self._variables[name] = replace(self._variables[name], logical=False)
        values = {
            name: v.values if v.levels is None else self._levels[name].codes(v.levels)[v.values]
            for name, v in variables.items()
        }
        for place, own in enumerate([values[self._formulas[0].response], weights], 1):
            if own is not None:
                self._checksums[place] = zlib.crc32(own.ravel().data, self._checksums[place])
        self._batch.append((values, weights, folds))
        self._complete += len(folds)
        self._waiting += len(folds)

    @functools.cached_property
    def _span(self) -> Span:
        return Span(self._formulas, self._variables)

    def _factors(self) -> dict[Expression, Levels]:
        return {n: self._levels[n] for n, v in self._variables.items() if v.levels is not None}

    def reduce_if_full(self) -> None:
        entries = self._waiting * len(self._variables)
        if self._waiting >= LEAST_BATCH_ROWS and entries >= BATCH_ENTRIES:
            self._reduce()

    def _reduce(self) -> None:
        values, weights, folds = zip(*self._batch, strict=True)
        self._batch, self._waiting = [], 0
        variables = {
            name: replace(variable, values=_joined([each[name] for each in values]))
            for name, variable in self._variables.items()
        }
        responses = self._span.responses(variables)
        met = {name: pd.Index(levels.met) for name, levels in self._factors().items()}
        for formula in self._formulas:
            refuse_row_labels(formula, variables)
            check_factors(formula, met, self._complete, self._header)
        change = self._span.extend({name: len(own) for name, own in met.items()}, variables)
        check_columns(self._complete, self._span.width - 1 - len(responses))
        if change is not None:
            self._triangles.recombine(change)
        block = functools.partial(self._span.block, variables, responses)
        self._triangles.add(block, None if weights[0] is None else _joined(weights), _joined(folds))

    def finish(self) -> Reduced:
        self._totals.check()
        if self._batch:
            self._reduce()
        triangles = self._triangles.finish(self._span.width) if self._complete else None
        if triangles is None:
            raise refuse_unusable(self._rows, self._complete, self._missing)
        variables, codes = dict(self._variables), {}
        for name, levels in self._factors().items():
            ordered, codes[name] = levels.in_order()
            variables[name] = replace(variables[name], levels=ordered, contrasts=levels.contrasts)
        dropped = self._rows - self._complete
        return Reduced(
            variables,
            self._span,
            codes,
            triangles,
            triangles.counts,
            DroppedCount(dropped) if dropped else pd.Index([]),
            tuple(self._checksums),
        )


def _joined(pieces: Sequence[np.ndarray]) -> np.ndarray:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=-1)


def _is_categorical(expression: Expression, table: Table) -> bool:
    """Whether the variable takes its levels from a categorical column."""
    return any(
        table.is_categorical(name)
        for role, name in expression.references
        if role == "labels" or expression.code is None
    )
