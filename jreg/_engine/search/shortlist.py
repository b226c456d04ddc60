"""Rank terms by a forward path on the rows, for when there is no time to reduce them all.

A step costs one product with the rows, where the reduction costs one for every column. The path
only nominates terms, so cross-products are accurate enough.
"""

import numpy as np

from jreg._engine.linear.reduction import Block, ShiftedRows
from jreg._engine.runtime.scheduler import seconds_left
from jreg._engine.search.space import Space

_BLOCK_ENTRIES = 2**20
# A column with less than this share of its squared length left counts as aliased.
_ALIASED = 1e-9
# The path ends after this many steps that do not improve the criterion.
_PATIENCE = 4


def unit_columns(
    block: Block, weights: np.ndarray | None, length: int, intercept: bool, most_rows: int
) -> np.ndarray:
    """Return centred columns of unit length on evenly spaced rows, with shape (columns, rows)."""
    rows = np.arange(length) if weights is None else np.flatnonzero(weights)
    rows = rows[np.linspace(0, len(rows) - 1, min(most_rows, len(rows))).round().astype(np.intp)]
    # A few rows give a shift near enough to the mean, and a block of many columns is slow to build.
    shift = block(rows[:: 1 + len(rows) // 16]).mean(axis=1)
    shifted = ShiftedRows(block, weights, shift * intercept, intercept)
    columns = np.empty((len(shift) + intercept, len(rows)))
    step = max(512, _BLOCK_ENTRIES // len(columns))
    for start in range(0, len(rows), step):
        columns[:, start : start + step] = shifted(rows[start : start + step]).T
    for column in columns[int(intercept) :]:
        if intercept:
            column -= columns[0] * (column @ columns[0] / (columns[0] @ columns[0]))
        column /= np.abs(column).max() or 1
        column /= np.linalg.norm(column) or 1
    return columns[int(intercept) :]


def shortlist(
    columns: np.ndarray,
    widths: np.ndarray,
    space: Space,
    penalty: float,
    most_columns: int,
    deadline: float,
) -> tuple[list[int], int]:
    """List every term after those that it needs, the path's first, and count the path's.

    ``columns`` ends with the response, and ``penalty`` is a column's cost in log RSS.
    """
    path, mask = _Path(columns, widths), space.included.copy()
    terms = np.flatnonzero(mask).tolist()
    for term in terms:
        path.take(term)
    waited, gains = 0, path.gains() - penalty * widths
    while waited < _PATIENCE and len(terms) < space.max_size:
        needed = len(terms) < space.min_size
        movable = space.addable(mask) & (needed | (widths <= most_columns - widths[mask].sum()))
        if not movable.any() or (seconds_left(deadline) < 0 and not needed):
            break
        term = int(np.flatnonzero(movable)[gains[movable].argmax()])
        waited = 0 if gains[term] > 0 else waited + 1
        mask[term] = True
        terms.append(term)
        path.take(term)
        gains = path.gains() - penalty * widths
    on_path = len(terms)
    for term in np.argsort(-gains).tolist():
        terms += [*sorted(space.parents[term], key=lambda parent: len(space.parents[parent])), term]
    return list(dict.fromkeys(terms)), on_path


class _Path:
    """Each term's cross-products with itself and the response, given the columns taken."""

    def __init__(self, columns: np.ndarray, widths: np.ndarray) -> None:
        self._columns, self._widths = columns, widths
        self._starts = np.cumsum(widths) - widths
        self._cross = columns @ columns[-1]
        self._taken = np.zeros((0, len(columns)))
        # Terms of one width make a batch: which they are, their columns and their cross-products.
        self._batches = []
        for width in np.unique(widths[widths > 0]).tolist():
            terms = np.flatnonzero(widths == width)
            blocks = (columns[start : start + width] for start in self._starts[terms])
            places = self._starts[terms, None] + np.arange(width)
            self._batches.append((terms, places, np.array([own @ own.T for own in blocks])))

    def take(self, term: int) -> None:
        start = self._starts[term]
        products = self._columns[start : start + self._widths[term]] @ self._columns.T
        for column, row in enumerate(products, start):
            row -= self._taken[:, column] @ self._taken
            if row[column] > _ALIASED:
                row /= np.sqrt(row[column])
                self._taken = np.vstack([self._taken, row])
                self._cross -= row * row[-1]
                for _, places, grams in self._batches:
                    grams -= row[places][:, :, None] * row[places][:, None]

    def gains(self) -> np.ndarray:
        """Return how much each term would lower the log RSS."""
        explained = np.zeros(len(self._widths))
        for terms, places, grams in self._batches:
            cross = self._cross[places]
            ridged = grams + _ALIASED * np.eye(places.shape[1])
            explained[terms] = np.vecdot(cross, np.linalg.solve(ridged, cross[..., None])[..., 0])
        # After an exact fit, only rounding error is left to explain.
        rss = self._cross[-1] if self._cross[-1] > _ALIASED else np.inf
        return -np.log(np.clip(1 - explained / rss, _ALIASED, 1))
