"""Repeat a search on bootstrap resamples of the rows."""

import collections
import functools
import itertools
import threading
from collections.abc import Callable

import numpy as np

from jreg._engine.montecarlo import placement, resamples
from jreg._engine.montecarlo.resamples import TO_CHECK, TO_SEARCH, Contest, Rows, draw_rows
from jreg._engine.montecarlo.subset_tables import MOST_TERMS, Tables, search_bytes
from jreg._engine.runtime import scheduler
from jreg._engine.runtime.hardware import Hardware, Run
from jreg._engine.runtime.progress import expect_repeats
from jreg._engine.runtime.runner import NUMPY, padded
from jreg._engine.runtime.scheduler import Job
from jreg._engine.search.spec import Spec
from jreg.kernels._core import generator

# NumPy draws about this many rows at a time, for at most this many resamples.
_BLOCK_ROWS, _MOST_IN_BLOCK = 2**21, 256
_MOST_COLUMNS = 64


def resampled_rows(seed: int, count: int, n: int, first: int = 0) -> np.ndarray:
    """Return the rows of some resamples in turn, as any device draws them."""
    return draw_rows(generator.keys(seed, 1)[0], np.arange(first, first + count), n)


def count_winners(
    spec: Spec,
    search_alone: Callable[[np.ndarray], np.ndarray | None],
    reps: int,
    seed: int,
    run: Run,
) -> collections.Counter[bytes]:
    """Count each winning mask. The sample of ``spec`` must have kept its rows."""
    n, winners, lock = spec.sample.n, collections.Counter[bytes](), threading.Lock()
    batched, hosts = _Batched.of(spec, seed, reps, run.hardware), run.hosts
    each = batched.plan.runner.total(batched.plan.span) if batched else 1
    share, searched = hosts.count / reps, itertools.count(1)

    def search_one(resample: int) -> tuple[list[Job], float]:
        if not batched:
            expect_repeats(reps // hosts.count - next(searched))
        mask = search_alone(resampled_rows(seed, 1, n, resample)[0])
        if mask is not None:
            with lock:
                winners[mask.tobytes()] += 1
        return [], share

    def search_some(some: range) -> tuple[list[Job], float]:
        left = batched.search(np.arange(some.start, some.stop, some.step)) if batched else some
        jobs = [Job(functools.partial(search_one, resample)) for resample in left]
        return jobs, (len(some) - len(left)) * share

    def release(left: range) -> tuple[list[Job], float]:
        """Jobs are made as they are needed, so that memory does not grow with ``reps``."""
        if not left:
            return [], 0.0
        later = functools.partial(release, left[each:])
        return [Job(later), Job(functools.partial(search_some, left[:each]))], 0.0

    start = Job(functools.partial(release, hosts.own(range(reps))))
    # A search on its own has threads of its own.
    parallel = batched is not None and (reps > each or batched.plan.runner.wide)
    scheduler.run([start], None, "Resampling", run.progress, parallel)
    if batched:
        winners.update(batched.winners())
    everyones = collections.Counter[bytes]()
    for own in hosts.gather({mask.hex(): wins for mask, wins in winners.items()}):
        everyones.update({bytes.fromhex(mask): wins for mask, wins in own.items()})
    return everyones


class _Batched:
    """Searches many resamples at once, by scoring every subset from their cross-products."""

    def __init__(
        self, spec: Spec, rows: Rows, checking: bool, seed: int, reps: int, hardware: Hardware
    ) -> None:
        widths = spec.problem.widths[resamples.term_order(spec)].tolist()
        fits, n, entries = 2 ** len(widths), rows.n, rows.columns.shape[1] ** 2
        held = search_bytes(widths, checking) + 24 * (n + 2 * entries)
        self._numpy_block = min(_MOST_IN_BLOCK, max(1, _BLOCK_ROWS // n))
        load = placement.Load(n * (8 + entries / 50), fits, held, self._numpy_block, False)
        searches = placement.searcher(len(widths), reps * fits, hardware)
        self.plan = placement.plan(load, reps, 1, searches, hardware)
        self._contest = Contest.of(spec, rows, Tables.of(widths, False, self.plan), checking)
        self._spec, self._key = spec, generator.keys(seed, 1)[0]
        self._wins, self._lock = np.zeros(fits, np.int64), threading.Lock()

    @classmethod
    def of(cls, spec: Spec, seed: int, reps: int, hardware: Hardware) -> "_Batched | None":
        """Return None if every resample will need a search of its own."""
        small = len(spec.space) <= MOST_TERMS and spec.sample.width <= _MOST_COLUMNS
        if not small or spec.max_vif is not None or spec.problem.mixed.any():
            return None
        rows, triangle = Rows.of(spec), spec.sample.triangle.rows
        # A resample is usually a little worse conditioned than the whole sample is.
        with np.errstate(all="ignore"):
            [rss], [margin] = rows.rss_and_margin((triangle.T @ triangle)[..., None])
        if not margin < resamples.MOST_CHECKED * rss:
            return None
        return cls(spec, rows, bool(2 * margin > resamples.MOST_ERROR * rss), seed, reps, hardware)

    def search(self, some: np.ndarray) -> np.ndarray:
        """Count the winners that cross-products can vouch for, and return the other resamples."""
        runner, _, block, blocks, block_bytes = self.plan
        block = block if runner.compiled else len(some)
        items = padded(some, len(some) + -len(some) % block).reshape(-1, block)
        shared = self._key, self._contest
        places = runner.map(resamples.resample, (items,), shared, (), blocks, 1, block_bytes)
        places = places.ravel()[: len(some)]
        # These are few, since the kernel checks every winner if the whole sample would need it.
        if (doubtful := places == TO_CHECK).any():
            shared = self._key, self._contest.checked_on(NUMPY)
            places = places.copy()
            places[doubtful] = NUMPY.map(
                resamples.resample, (some[doubtful],), shared, (), self._numpy_block
            )
        with self._lock:
            np.add.at(self._wins, places[places >= 0], 1)
        return some[places == TO_SEARCH]

    def winners(self) -> dict[bytes, int]:
        places = np.flatnonzero(self._wins)
        masks = resamples.masks_at(self._spec, self._contest.tables, places)
        return dict(zip(map(np.ndarray.tobytes, masks), self._wins[places].tolist(), strict=True))
