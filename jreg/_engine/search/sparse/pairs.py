"""Enumerate the subsets of a few columns by the test in `_core/pairs.py`, one size at a time.

A subset that passes has a *heavy* pair, by Gershgorin's theorem. Where those are few, the search
starts from each in turn, and goes on in the same way with two columns fewer. Where they are many,
as in spectra, it starts from every choice of all but the last two columns.

A region is a row of four numbers: the size, the limit at which its heavy pairs were found, and a
range of their weights. Without a limit, the range counts the choices of first columns.
"""

import functools
import math
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jreg._engine.runtime.hardware import Run
from jreg._engine.runtime.runner import NUMPY, Runner, joined, padded, round_up
from jreg._engine.runtime.scheduler import Job, Rest, check_cancelled
from jreg._engine.search.resume import Stage, in_rounds
from jreg._engine.search.sparse.heavy import HeavyPairs
from jreg._engine.search.sparse.pool import Pool
from jreg._threads import core_count
from jreg.kernels._core import pairs

STAGE = "pairs"
# A launch tests a block of this many columns by as many, or the narrow one's for few columns.
_BLOCK, _NARROW_BLOCK, _SINGLES_BLOCK = 128, 32, 1024
# These many tests make a launch on NumPy, on a CPU and on an accelerator.
_NUMPY_TESTS, _CPU_TESTS, _WIDE_TESTS = 2**20, 2**25, 2**30
_CACHED_TESTS, _MOST_PREFIXES = 2**17, 2**16
_LISTED_WORDS, _GATHERED = 2**14, 2**14
_UNPLANNED = -1.0


class _Prefixes(NamedTuple):
    columns: np.ndarray  # (prefixes, columns taken)
    ends: np.ndarray  # the columns that may follow are those before this
    caps: np.ndarray  # no pair may be heavier, since the subset would have started from it

    def pick(self, which: Any) -> "_Prefixes":
        return _Prefixes(*(field[which] for field in self))


class PairSearch:
    def __init__(self, pool: Pool, run: Run) -> None:
        self.pool, self.run, self._lock = pool, run, threading.Lock()
        self._heavy = functools.cache(functools.partial(HeavyPairs, pool))
        self._held: dict[Runner, Any] = {}

    @staticmethod
    def can_number(columns: int, budget: int) -> bool:
        """A region counts the choices of first columns in floats."""
        return math.comb(columns, max(budget - 2, 0)) < 2**52

    def tests(self) -> float:
        """Estimate the work at the present limits. Nearly all of it is for the largest size."""
        size, limit = self.pool.budget, float(self.pool.limit(self.pool.budget))
        every = math.comb(len(self.pool), size)
        return min(self._heavy(size, limit).tests, every) if size > 1 and limit >= 0 else every

    def search(self) -> bool:
        """Offer the leaderboard every model that could enter it. Say whether that ended in time."""
        pool, run = self.pool, self.run
        whole = np.array([[size, np.nan, _UNPLANNED, 0] for size in range(pool.budget, 0, -1)])
        parallel = pool.budget > 2 and pool.spec.models > run.tuning.searched_fits_for_threads
        stage = Stage(STAGE, "Searching", pool.spec.models, parallel, False)
        return in_rounds(stage, whole.reshape(-1, 4), self._jobs, pool.board, run)

    def _jobs(self, regions: np.ndarray, share: float) -> list[Job]:
        counts = np.array([float(math.comb(len(self.pool), int(size))) for size in regions[:, 0]])
        return list(map(self._job, regions, share * counts / max(counts.sum(), 1)))

    def _job(self, region: np.ndarray, share: float) -> Job:
        def give_up() -> None:
            self.pool.give_up(self.pool.spec.sample.least_rss, region[:1].astype(np.intp))

        return Job(lambda: self._visit(region, share), Rest(lambda: region[None], give_up))

    def _visit(self, region: np.ndarray, share: float) -> tuple[list[Job], float]:
        """Split a region until it is one job's work, and then search it."""
        size, (limit, low, high) = int(region[0]), region[1:].tolist()
        if self.pool.limit(size) < 0:
            return [], share
        if low == _UNPLANNED:
            return [self._job(self._plan(size), share)], 0.0
        heavy = None if math.isnan(limit) else self._heavy(size, limit)
        tests = heavy.tests if heavy else math.comb(len(self.pool), size)
        large = tests > self.run.tuning.pair_tests_to_compile
        runner = self.run.hardware.double if large else NUMPY
        if heavy:
            weights, columns = heavy.between(low, high)
            count, each = len(weights), tests / max(len(heavy.weights), 1)
            middle = weights[count // 2] if count else low
        else:
            count, middle = int(high - low), (low + high) // 2
            each = (len(self.pool) - _last_of(len(self.pool), size - 2, high - 1)) ** 2 / 2
        # Every core gets a few jobs, unless those would be less than a launch.
        launch = runner.total(_tests_a_launch(runner))
        most = min(launch * self.run.tuning.launches_a_job, max(launch, tests / 8 / core_count()))
        if count > 1 and low < middle < high and count * max(each, _NARROW_BLOCK**2) > most:
            halves = [[size, limit, low, middle], [size, limit, middle, high]]
            return [self._job(np.array(half), share / 2) for half in halves], 0.0
        if heavy:
            prefixes = _Prefixes(columns, np.full(count, len(self.pool)), weights)
        else:
            prefixes = _numbered(len(self.pool), max(size - 2, 0), int(low), int(high))
        self._extend(prefixes, size, heavy, runner)
        return [], share

    def _plan(self, size: int) -> np.ndarray:
        """Return the region of all the subsets of a size, in the way that takes fewer tests."""
        limit, columns = float(self.pool.limit(size)), len(self.pool)
        if size > 1 and self._heavy(size, limit).tests <= columns**size / math.factorial(size):
            return np.array([size, limit, 0, np.inf])
        return np.array([size, np.nan, 0, math.comb(columns, max(size - 2, 0))])

    def _extend(
        self, prefixes: _Prefixes, size: int, heavy: HeavyPairs | None, runner: Runner
    ) -> None:
        """Add a pair or the last column to each prefix, and go on with those that pass."""
        more = size - prefixes.columns.shape[1]
        if not len(prefixes.ends) or self.pool.limit(size) < 0:
            return None
        if not more:
            return self.pool.offer(prefixes.columns, self.pool.fit(prefixes.columns))
        waiting, count = list[_Prefixes](), 0
        for children in self._passing(prefixes, size, heavy, runner):
            waiting, count = [*waiting, children], count + len(children.ends)
            # Whole models go on at once, since they may lower the limit.
            if more <= 2 or count >= _GATHERED:
                self._extend(joined(waiting), size, heavy, runner)
                waiting, count = [], 0
        return self._extend(joined(waiting), size, heavy, runner) if count else None

    def _passing(
        self, prefixes: _Prefixes, size: int, heavy: HeavyPairs | None, runner: Runner
    ) -> Iterator[_Prefixes]:
        more = size - prefixes.columns.shape[1]
        for block in self._blocks(prefixes.ends, more):
            # Those that reach the block usually come first, and then need not be copied.
            count = np.count_nonzero(reaching := prefixes.ends > block[1])
            own = prefixes.pick(slice(count) if reaching[:count].all() else reaching)
            piece = most = max(1, _CPU_TESTS // block[0] ** 2)
            if more <= 2:
                # Few prefixes pass here, so only a flag comes back. What the first few of those
                # find lowers the limit for the others.
                flags = self._test(pairs.any_pass, own, size, block, runner)
                own, piece = own.pick(np.flatnonzero(flags)), 1
            while len(own.ends):
                some, own = own.pick(slice(piece)), own.pick(slice(piece, None))
                yield from self._children(some, size, block, heavy, runner)
                piece = min(4 * piece, most)

    def _blocks(self, ends: np.ndarray, more: int) -> Iterator[tuple[int, int, int]]:
        """Yield the width and first columns of blocks that cover the columns before each end."""
        end = int(ends.max())
        if more == 1:
            width = min(round_up(len(self.pool), _BLOCK, 2), _SINGLES_BLOCK)
            yield from ((width, start, 0) for start in range(0, end, width))
            return
        width = _BLOCK if ends.mean() > 3 * _NARROW_BLOCK else _NARROW_BLOCK
        for start in range(0, end, width):
            yield from ((width, start, other) for other in range(0, start + 1, width))

    def _children(
        self,
        prefixes: _Prefixes,
        size: int,
        block: tuple[int, int, int],
        heavy: HeavyPairs | None,
        runner: Runner,
    ) -> Iterator[_Prefixes]:
        more = size - prefixes.columns.shape[1]
        few = len(prefixes.ends) * block[0] ** min(more, 2) < _CACHED_TESTS // 2
        words, definite = self._test(pairs.passes, prefixes, size, block, NUMPY if few else runner)
        # A prefix that repeats a smaller model passes with any column, and can be in no model.
        repeats = ~definite
        repeats[repeats] = np.isnan(self.pool.fit(prefixes.columns[repeats]))
        places = np.flatnonzero(words != 0)
        for start in range(0, len(places), _LISTED_WORDS):
            check_cancelled()
            prefix, first, second = pairs.unpacked(words, places[start : start + _LISTED_WORDS])
            added = np.column_stack([block[1] + first, block[2] + second][:more])
            fresh = ~repeats[prefix]
            prefix, added = prefix[fresh], added[fresh]
            if heavy:
                fresh = heavy.within(prefixes.columns, prefixes.caps, prefix, added)
                prefix, added = prefix[fresh], added[fresh]
            children = prefixes.pick(prefix)
            yield children._replace(columns=np.hstack([children.columns, added]))

    def _test(
        self, kernel: Any, own: _Prefixes, size: int, block: tuple[int, int, int], runner: Runner
    ) -> Any:
        pool, more = self.pool, size - own.columns.shape[1]
        products = self._products(runner)
        pull, diagonal, margin = pool.test(float(pool.limit(size)), size)
        test = pairs.Test(padded(pull, len(products)), padded(diagonal, len(products)), margin)
        tests = block[0] ** 2 if more > 1 else pairs.SINGLE_COST * block[0]
        # The whole buffer of bits comes back, however little of it is used.
        most = _tests_a_launch(runner) // (4 if kernel is pairs.passes else 1)
        buffer = min(most // tests, _MOST_PREFIXES)
        shared = products, test, np.array(block[1:]), (1 - 1e-9) / max(more - 1, 1)
        static = block[0], more > 1, pool.squared
        batch, chunk = (
            (own.columns.astype(np.int32), own.ends.astype(np.int32)),
            max(1, _CACHED_TESTS // tests),
        )
        item_bytes = pairs.item_bytes(
            block[0], size, more > 1, products.shape[1] * (not pool.squared)
        )
        return runner.map(kernel, batch, shared, static, buffer, chunk, item_bytes)

    def _products(self, runner: Runner) -> Any:
        """Return the padded cross-products, or else the columns, which stay on the devices."""
        with self._lock:
            if NUMPY not in self._held:
                pool = self.pool
                length = min(
                    round_up(len(pool), _BLOCK, 2), len(pool) + -len(pool) % _SINGLES_BLOCK
                )
                self._held[NUMPY] = (
                    padded(pool.gram, length, length)
                    if pool.squared
                    else padded(pool.vectors, length)
                )
            if runner not in self._held:
                self._held[runner] = runner.hold(self._held[NUMPY])
            return self._held[runner]


def _tests_a_launch(runner: Runner) -> int:
    return _WIDE_TESTS if runner.wide else _CPU_TESTS if runner.compiled else _NUMPY_TESTS


@functools.lru_cache(maxsize=32)
def _binomials(columns: int, chosen: int) -> np.ndarray:
    return np.array([math.comb(count, chosen) for count in range(columns)], dtype=np.int64)


def _last_of(columns: int, chosen: int, number: Any) -> Any:
    """Return the largest member of each combination, where they are numbered in colex order."""
    return _binomials(columns, chosen).searchsorted(number, "right") - 1 if chosen > 0 else 0


def _numbered(columns: int, chosen: int, start: int, stop: int) -> _Prefixes:
    """List a range of the choices of first columns. Neighbours leave the same columns to follow."""
    numbers, members = np.arange(start, stop), np.empty((stop - start, chosen), dtype=np.intp)
    for place in range(chosen):
        members[:, place] = last = _last_of(columns, chosen - place, numbers)
        numbers -= _binomials(columns, chosen - place)[last]
    members = columns - 1 - members
    ends = members[:, 0] if chosen else np.full(len(numbers), columns)
    return _Prefixes(members, ends, np.zeros(len(numbers)))
