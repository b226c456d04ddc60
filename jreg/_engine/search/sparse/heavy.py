"""Find the pairs of columns from which a subset that passes its limit must start."""

import math

import numpy as np

from jreg._engine.runtime.scheduler import check_cancelled
from jreg._engine.search.sparse.pool import Pool
from jreg._threads import in_threads
from jreg.kernels._core import pairs

_BLOCK = 512
_MOST_PAIRS = 2**23
# A column with a smaller diagonal has no accurate weights, so all its pairs count as the heaviest.
_LEAST_DIAGONAL, _HEAVIEST = 1e-4, 2.0
_TIE_BREAK = 2**-10


class HeavyPairs:
    """A pair's *weight* is the size of its entry in M, once M has a unit diagonal.

    Each subset belongs to its heaviest pair, and so is searched once.
    """

    def __init__(self, pool: Pool, size: int, limit: float) -> None:
        self._pool, columns = pool, len(pool)
        test = pool.test(limit, size)
        self._weak = test.diagonal < _LEAST_DIAGONAL
        self._unit = ~self._weak / np.sqrt(np.maximum(test.diagonal, _LEAST_DIAGONAL))
        self._pull = test.pull * self._unit
        # Two ways to compute a weight, or two machines, differ by less than this.
        self._slack = 4 * min(test.margin, 1) / _LEAST_DIAGONAL
        least = (1 - 2 * self._slack - _TIE_BREAK) / (size - 1)
        # A sample spares the scan where most pairs are heavy.
        sampled = self._weigh(*np.random.default_rng(0).integers(columns, size=(2, 64)))
        found = self._scan(least) if np.median(sampled) < least else None
        first, second = found or np.zeros((2, 0), dtype=np.intp)
        weights = self._weigh(first, second)
        order = np.argsort(weights)
        self.weights, self.columns = weights[order], np.column_stack([first, second])[order]
        # Later pairs are heavy about as often as they are now.
        self.tests = columns**2 / 2 if size % 2 == 0 else pairs.SINGLE_COST * columns
        for more in range(4 - size % 2, size + 1, 2):
            heavy = len(weights) - np.searchsorted(self.weights, 1 / (more - 1))
            self.tests = columns**2 / 2 + max(int(heavy), 1) * self.tests
        self.tests = math.inf if found is None else self.tests

    def _scan(self, least: float) -> tuple[np.ndarray, ...] | None:
        """Return the pairs of at least this weight, or None if there are too many."""
        pool, count = self._pool, 0
        left = np.column_stack([pool.vectors * self._unit[:, None], self._pull])

        def strip(start: int) -> np.ndarray:
            own, found = left[start : start + _BLOCK].copy(), []
            own[:, -1] *= -1
            for other in range(0, start + 1, _BLOCK):
                block = own @ left[other : other + _BLOCK].T
                block[self._weak[start : start + _BLOCK]] = _HEAVIEST
                block[:, self._weak[other : other + _BLOCK]] = _HEAVIEST
                rows, columns = np.divmod(np.flatnonzero(abs(block) >= least), block.shape[1])
                found.append(np.array([start + rows, other + columns]))
            both = np.hstack(found)
            return both[:, both[0] > both[1]]

        strips = [np.zeros((2, 0), dtype=np.intp)]
        for both in in_threads(strip, range(0, len(pool), _BLOCK)):
            check_cancelled()
            strips.append(both)
            if (count := count + both.shape[1]) > min(_MOST_PAIRS, len(pool) ** 2 // 8):
                return None
        return tuple(np.hstack(strips))

    def _weigh(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        entries = self._pool.products(first, second) * self._unit[first] * self._unit[second]
        weights = np.minimum(abs(entries - self._pull[first] * self._pull[second]), _HEAVIEST)
        weights[self._weak[first] | self._weak[second]] = _HEAVIEST
        # A little is added to break ties, so that a range of weights can always be split.
        return weights * (1 + (first * second * 7919 + first + second) % 2**20 * _TIE_BREAK / 2**20)

    def between(self, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights and columns of the pairs in a range."""
        start, stop = np.searchsorted(self.weights, [low - self._slack, high + self._slack])
        return self.weights[start:stop], self.columns[start:stop]

    def within(
        self, columns: np.ndarray, caps: np.ndarray, prefix: np.ndarray, added: np.ndarray
    ) -> np.ndarray:
        """List the additions to each ``prefix`` of the columns that bring no pair above its cap."""
        fresh, last = np.arange(len(prefix)), added.shape[1] - 1
        taken = [(new, old) for new in range(last + 1) for old in range(columns.shape[1])]
        for new, old in [(0, None)] * last + taken:
            other = added[fresh, last] if old is None else columns[prefix[fresh], old]
            weights = self._weigh(added[fresh, new], other)
            fresh = fresh[weights <= caps[prefix[fresh]] + self._slack]
        return fresh
