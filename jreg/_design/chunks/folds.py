"""Give rows their folds as they arrive, whatever the sizes of the chunks."""

from numbers import Integral
from typing import Any

import numpy as np

from jreg._design.checks.fold_rules import (
    check_count,
    check_trained,
    check_two_labels,
    factorize_labels,
    generator,
)
from jreg._design.chunks.levels import Kinds, Levels
from jreg._design.chunks.source import needs_rows
from jreg._design.tables.table import Table
from jreg.errors import TooLargeError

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
            check_count(self._count, None)
            _check_limit(self._count)
            self._generator = generator(seed)
        elif folds is not None and self.column is None:
            others = "A splitter, a list of splits or a fold label per row"
            what = "folds='loo'" if isinstance(folds, str) else others
            raise needs_rows(what, "Give folds as a count or as the name of a column.")

    def labels(self, table: Table, complete: np.ndarray) -> np.ndarray:
        """Return the fold of each complete row."""
        if self.column is not None:
            labels, distinct = factorize_labels(table.column(self.column)[complete])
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
            check_two_labels(self._levels.met)
        elif self._count is not None:
            check_count(self._count, self._dealt)
        else:
            return
        check_trained(len(sizes) > 1, sizes.sum())


def _check_limit(count: int) -> None:
    if count > MOST_FOLDS:
        raise TooLargeError(
            f"folds gives {count:,} folds or more; the limit for data in chunks is "
            f"{MOST_FOLDS:,}. Use fewer."
        )
