"""Make chunks agree on what each column holds, on each factor's levels and on the folds."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, TreatmentContrasts

from jreg._design.checks import limits
from jreg._design.chunks.source import needs_rows
from jreg._design.language.factors import MovedFirst
from jreg._design.tables.table import Table, as_numbers
from jreg._design.variables.python_code import Memory
from jreg._design.variables.variable import Variable
from jreg._design.wording import listing
from jreg.errors import DataError, TooLargeError


class Kinds:
    """Refuse a column that holds numbers in one chunk and text in another, as readers can guess."""

    def __init__(self) -> None:
        self._kinds: dict[tuple[str, bool], bool] = {}
        self._meanings: dict[str, tuple[list, list]] = {}

    def check(self, variable: Variable, table: Table) -> None:
        expression = variable.expression
        for role, name in expression.references if expression.code else ():
            if role == "column" and len(values := table.column(name).dropna()):
                numeric = values.dtype.kind in "fiub" or as_numbers(name, values) is not None
                self._agree(name, numeric, values)
        usable = variable.missing is None or not variable.missing.all()
        if usable and variable.memory:
            self._agree_on_meaning(expression.name, variable.memory)
        if variable.levels is not None:
            if len(variable.levels):
                self._agree(expression.name, False, variable.levels)
            self.check_labels(expression.name, variable.levels)
        elif usable:
            self._agree(expression.name, True, variable.values[0])

    def _agree_on_meaning(self, name: str, memory: Memory) -> None:
        """Refuse code that read another unit of time, or other levels, from an earlier chunk."""
        levels = [state["levels"].tolist() for state in memory.states.values() if "levels" in state]
        first_levels, first_units = self._meanings.setdefault(name, (levels, memory.units))
        if levels != first_levels:
            raise DataError(
                f"{name} numbers other levels than in an earlier chunk. List them all, as in "
                "as.integer(factor(g, levels=c('a', 'b', 'c')))."
            )
        if memory.units != first_units:
            raise DataError(
                f"{name} counts time in another unit than in an earlier chunk, because the unit "
                "is read from the values. State it: as.Date(x) counts days and as.POSIXct(x) "
                "seconds, and a difference takes as.numeric(b - a, units='hours')."
            )

    def check_labels(self, name: str, labels: pd.Index) -> None:
        if len(labels):
            self._agree(name, not isinstance(labels[0], str), labels, as_labels=True)

    def _agree(self, name: str, numeric: bool, values: Any, as_labels: bool = False) -> None:
        if self._kinds.setdefault((name, as_labels), numeric) == numeric:
            return
        here, before = ("numbers", "text") if numeric else ("text", "numbers")
        shown = pd.Series(values).dropna().unique()
        raise DataError(
            f"{name!r} holds {here} ({listing(shown, 3)}), but {before} in an earlier chunk. For "
            "numbers, tell the reader what stands for a missing value (pandas.read_csv takes "
            "na_values=). For categories, read the column as text (dtype=) and wrap it in factor()."
        )


class Levels:
    """Number a factor's levels as they are met.

    They end in the order that joining the chunks would give. That is the order of the chunks'
    categories if all have the same. Otherwise it is sorted or, for Arrow's dictionaries,
    ``as_declared``.
    """

    def __init__(self, as_declared: bool = False) -> None:
        self._codes: dict[Any, int] = {}
        self._declared: dict[Any, None] = {}
        self._as_declared, self._alike = as_declared, True
        self.contrasts: Contrasts = TreatmentContrasts()

    @property
    def met(self) -> list[Any]:
        return list(self._codes)

    def declare(self, variable: Variable) -> None:
        assert variable.levels is not None
        if not (levels := variable.levels.tolist()):
            return
        # relevel() finds its reference only in a chunk that has it.
        if not self._declared or getattr(variable.contrasts, "base", None) in levels:
            self.contrasts = variable.contrasts
        self._alike &= not self._declared or list(self._declared) == levels
        self._declared |= dict.fromkeys(levels)

    def codes(self, levels: Iterable[Any]) -> np.ndarray:
        return np.array([self._codes.setdefault(level, len(self._codes)) for level in levels])

    def in_order(self) -> tuple[pd.Index, np.ndarray]:
        """Return the levels met, and the place among them of each code."""
        ordered = pd.Index([level for level in self._declared if level in self._codes])
        if not (self._alike or self._as_declared):
            ordered = pd.Categorical(ordered).categories
        if isinstance(self.contrasts, MovedFirst) and (base := self.contrasts.base) in ordered:
            ordered = ordered.drop(base).insert(0, base)
        return ordered, np.argsort(self.codes(ordered))


# Each fold keeps a triangle throughout the pass, so a column of many labels could fill memory.
MOST_FOLDS = 1000


class ChunkFolds:
    """Take each row's fold from a column, deal it from a count, or put all rows in one fold."""

    def __init__(self, folds: Any, seed: Any) -> None:
        self.column = folds if isinstance(folds, str) and folds != "loo" else None
        self._levels, self._kinds = Levels(), Kinds()
        self._count = int(folds) if isinstance(folds, Integral) else None
        self._left, self._dealt = np.zeros(0, dtype=np.intp), 0
        if self._count is not None:
            limits.check_count(self._count, None)
            _check_limit(self._count)
            self._generator = limits.generator(seed)
        elif folds is not None and self.column is None:
            others = "A splitter, a list of splits or a fold label per row"
            what = "folds='loo'" if isinstance(folds, str) else others
            raise needs_rows(what, "Give folds as a count or as the name of a column.")

    def labels(self, table: Table, complete: np.ndarray) -> np.ndarray:
        """Return the fold of each complete row."""
        if self.column is not None:
            labels, distinct = limits.factorize_labels(table.column(self.column)[complete])
            self._kinds.check_labels(self.column, distinct)
            codes = self._levels.codes(distinct)
            _check_limit(codes.max() + 1)
            return codes[labels]
        rows = int(np.count_nonzero(complete))
        if self._count is None:
            return np.zeros(rows, dtype=np.uint8)
        # Each run of so many complete rows gives one row to every fold, in a random order.
        runs = np.tile(np.arange(self._count), (-((len(self._left) - rows) // self._count), 1))
        labels = np.append(self._left, self._generator.permuted(runs, axis=1))
        self._left, self._dealt = labels[rows:], self._dealt + rows
        return labels[:rows]

    def check(self, sizes: np.ndarray) -> None:
        """Check the folds at the end. ``sizes`` counts each one's rows of positive weight."""
        if self.column is not None:
            limits.check_two_labels(self._levels.met)
        elif self._count is not None:
            limits.check_count(self._count, self._dealt)
        else:
            return
        limits.check_trained(len(sizes) > 1, sizes.sum())


def _check_limit(count: int) -> None:
    if count > MOST_FOLDS:
        raise TooLargeError(
            f"folds gives {count:,} folds or more; the limit for data in chunks is "
            f"{MOST_FOLDS:,}. Use fewer."
        )
