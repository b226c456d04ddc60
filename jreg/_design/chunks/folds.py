"""Give rows their folds as they arrive, whatever the sizes of the chunks."""

from numbers import Integral
from typing import Any

import numpy as np

from jreg._design.checks.fold_rules import check_count, check_trained, factorize_labels, generator
from jreg._design.chunks.levels import Kinds, Levels
from jreg._design.chunks.source import needs_rows
from jreg._design.tables.table import Table
from jreg._design.wording import listing
from jreg.errors import InputError, TooLargeError

# Each fold keeps a triangle.
MOST_FOLDS = 1000


class NoFolds:
    column: str | None = None

    def labels(self, table: Table, complete: np.ndarray) -> np.ndarray:
        """The fold of each complete row."""
        return np.zeros(np.count_nonzero(complete), dtype=np.uint8)

    def check(self, sizes: np.ndarray) -> None:
        """Given the number of rows of positive weight in each fold that has any."""


class _Dealt(NoFolds):
    """Each run of ``count`` complete rows gives one to every fold, in a random order."""

    def __init__(self, count: int, seed: Any) -> None:
        check_count(count, None)
        _check_limit(count)
        self._count, self._generator = count, generator(seed)
        self._left, self._dealt = np.zeros(0, dtype=np.intp), 0

    def labels(self, table: Table, complete: np.ndarray) -> np.ndarray:
        rows = int(np.count_nonzero(complete))
        runs = np.tile(np.arange(self._count), (-((len(self._left) - rows) // self._count), 1))
        labels = np.append(self._left, self._generator.permuted(runs, axis=1))
        self._left, self._dealt = labels[rows:], self._dealt + rows
        return labels[:rows]

    def check(self, sizes: np.ndarray) -> None:
        check_count(self._count, self._dealt)
        check_trained(len(sizes) > 1, sizes.sum())


class _Labelled(NoFolds):
    def __init__(self, column: str) -> None:
        self.column: str = column
        self._levels, self._kinds = Levels(), Kinds()

    def labels(self, table: Table, complete: np.ndarray) -> np.ndarray:
        labels, distinct = factorize_labels(table.column(self.column)[complete])
        self._kinds.check_labels(self.column, distinct)
        codes = self._levels.codes(distinct)
        _check_limit(codes.max() + 1)
        return codes[labels]

    def check(self, sizes: np.ndarray) -> None:
        if len(met := self._levels.met) < 2:
            raise InputError(f"folds needs at least two labels; found only {listing(met)}.")
        check_trained(len(sizes) > 1, sizes.sum())


def _check_limit(count: int) -> None:
    if count > MOST_FOLDS:
        raise TooLargeError(
            f"folds gives {count:,} folds or more; the limit for data in chunks is "
            f"{MOST_FOLDS:,}. Use fewer."
        )


def chunk_folds(folds: Any, seed: Any) -> NoFolds:
    if folds is None:
        return NoFolds()
    if isinstance(folds, Integral):
        return _Dealt(int(folds), seed)
    if isinstance(folds, str) and folds != "loo":
        return _Labelled(folds)
    what = (
        "folds='loo'"
        if isinstance(folds, str)
        else "A splitter, a list of splits or a fold label per row"
    )
    raise needs_rows(what, "Give folds as a count or as the name of a column.")
