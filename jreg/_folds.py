"""The folds of a cross-validation, read once from the many forms that users give them in."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jreg._labels import rows_by_label

# The training rows and the held-out rows of each fold.
Pairs = Sequence[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Folds:
    """Folds have ``labels`` or ``pairs``. With neither, each row is left out in turn."""

    # Each row's fold, numbered from 0. That fold holds the row out, and all others train on it.
    labels: np.ndarray | None = None
    # Any other splits, such as those of a time series, which may hold a row out twice or never.
    pairs: Pairs = ()

    @property
    def leave_one_out(self) -> bool:
        return self.labels is None and not self.pairs

    def count(self, rows: int) -> int:
        return len(self.pairs) or (rows if self.labels is None else int(self.labels.max()) + 1)

    def held_out(self, rows: int) -> list[np.ndarray]:
        """List the rows that each fold holds out."""
        if self.pairs:
            return [held_out for _, held_out in self.pairs]
        return rows_by_label(np.arange(rows) if self.labels is None else self.labels)

    def training(self, fold: int, rows: int) -> np.ndarray:
        if self.pairs:
            return self.pairs[fold][0]
        return np.flatnonzero((np.arange(rows) if self.labels is None else self.labels) != fold)


LEAVE_ONE_OUT = Folds()
