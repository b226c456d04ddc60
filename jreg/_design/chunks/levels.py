"""Make chunks agree on what each column holds, and on a factor's levels."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, TreatmentContrasts

from jreg._design.language.factors import MovedFirst
from jreg._design.tables.table import Table, as_numbers
from jreg._design.variables.python_code import Memory
from jreg._design.variables.variable import Variable
from jreg._design.wording import listing
from jreg.errors import DataError


class Kinds:
    """Refuse a column that holds numbers in one chunk and text in another, as readers can guess."""

    def __init__(self) -> None:
        self._kinds: dict[tuple[str, bool], bool] = {}
        self._memories: dict[str, Memory] = {}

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
        first = self._memories.setdefault(name, memory)
        if _numbered_levels(memory) != _numbered_levels(first):
            raise DataError(
                f"{name} numbers other levels than in an earlier chunk. List them all, as in "
                "as.integer(factor(g, levels=c('a', 'b', 'c')))."
            )
        if memory.units != first.units:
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


def _numbered_levels(memory: Memory) -> list[list[Any]]:
    return [state["levels"].tolist() for state in memory.states.values() if "levels" in state]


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
