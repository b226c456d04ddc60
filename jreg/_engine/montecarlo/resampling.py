"""Repeat a search on bootstrap resamples of the rows."""

import collections
import functools
import itertools
import threading
from collections.abc import Callable, Iterable

import numpy as np

from jreg._engine.montecarlo.subset_tables import MOST_TERMS, Tables
from jreg._engine.runtime import scheduler
from jreg._engine.runtime.hardware import Hardware, Run
from jreg._engine.runtime.progress import expect_repeats
from jreg._engine.runtime.scheduler import Job
from jreg._engine.search.spec import Spec
from jreg._tolerances import FAR_FROM_ALIASED
from jreg.kernels._core import crossproducts

# Each block of resamples has its own stream, so the draws depend on the seed and n alone.
_BLOCK_ROWS, _MOST_IN_BLOCK = 2**20, 256
# A winner is trusted if the margin is under the first share of the RSS. Under the second, it is
# checked against its nearest rival. Past that, the resample gets a search of its own.
_MOST_ERROR, _MOST_CHECKED = 1e-8, 1e-3
_MOST_COLUMNS, _PRODUCT_ENTRIES = 64, 2**18


def _block_size(n: int) -> int:
    return min(_MOST_IN_BLOCK, max(1, _BLOCK_ROWS // n))


def draw_rows(seed: int, block: int, n: int) -> np.ndarray:
    shape = (_block_size(n), n)
    return np.random.default_rng([seed, block]).integers(n, size=shape, dtype=np.int32)


def count_winners(
    spec: Spec,
    search_alone: Callable[[np.ndarray], np.ndarray | None],
    reps: int,
    seed: int,
    run: Run,
) -> collections.Counter[bytes]:
    """Count each winning mask. The sample of ``spec`` must have kept its rows."""
    n, winners, lock = spec.sample.n, collections.Counter[bytes](), threading.Lock()
    each, hosts = _block_size(n), run.hosts
    small = len(spec.space) <= MOST_TERMS and spec.sample.width <= _MOST_COLUMNS
    plain = spec.max_vif is None and not spec.problem.mixed.any()
    batched = _Batched(spec, reps, run.hardware) if small and plain else None
    share, searched = hosts.count / reps, itertools.count(1)

    def count(masks: Iterable[np.ndarray | None]) -> None:
        with lock:
            winners.update(mask.tobytes() for mask in masks if mask is not None)

    def search_one(rows: np.ndarray) -> tuple[list[Job], float]:
        if not batched:
            expect_repeats(reps // hosts.count - next(searched))
        count([search_alone(rows)])
        return [], share

    def search_block(block: int) -> tuple[list[Job], float]:
        draws = doubtful = draw_rows(seed, block, n)[: reps - block * each]
        if batched:
            masks, doubtful = batched.search(draws)
            count(masks)
        jobs = [Job(functools.partial(search_one, rows)) for rows in doubtful]
        return jobs, (len(draws) - len(doubtful)) * share

    def release(blocks: range) -> tuple[list[Job], float]:
        """Jobs are made as they are needed, so that memory does not grow with ``reps``."""
        if not blocks:
            return [], 0.0
        later, first = functools.partial(release, blocks[1:]), blocks[0]
        return [Job(later), Job(functools.partial(search_block, first))], 0.0

    start = Job(functools.partial(release, hosts.own(range(-(-reps // each)))))
    # A search on its own has threads of its own.
    scheduler.run([start], None, "Resampling", run.progress, bool(batched) and reps > each)
    everyones = collections.Counter[bytes]()
    for own in hosts.gather({mask.hex(): wins for mask, wins in winners.items()}):
        everyones.update({bytes.fromhex(mask): wins for mask, wins in own.items()})
    return everyones


class _Batched:
    """Searches many resamples at once, by scoring every subset from their cross-products."""

    def __init__(self, spec: Spec, reps: int, hardware: Hardware) -> None:
        problem, ranking = spec.problem, spec.ranking
        sample = problem.sample
        assert sample.fold_rows.every is not None
        self.intercept, self.logarithmic = sample.intercept, ranking.logarithmic
        self.order = problem.term_of[np.sort(np.unique(problem.term_of, return_index=True)[1])]
        self.tables = Tables(problem.widths[self.order], 1, reps, hardware)
        self.columns = np.ascontiguousarray(
            (
                sample.fold_rows.every
                / np.append(np.ones(int(sample.intercept)), sample.triangle.scale)
            ).T
        )
        self.tolerance = sample.tolerance[:-1].max(initial=0)
        self.spare = sample.n - sample.intercept - sample.width

        masks = self._masks(np.arange(2 ** len(self.order)))
        rank = masks @ problem.widths
        admitted = spec.space.admits(masks) & (rank <= ranking.max_rank)
        if self.logarithmic:
            # These multiply the RSS, so they are capped to keep the product finite.
            cost = ranking.cost[np.minimum(rank, ranking.max_rank)]
            cost = np.exp(np.minimum(cost - cost[admitted].min(initial=np.inf), 600))
        else:
            cost = spec.criterion.cost(rank, sample.n)  # each resample has its own variance
        self.cost = np.where(admitted, cost, np.inf)

    def _masks(self, places: np.ndarray) -> np.ndarray:
        return self.tables.masks(places)[:, np.argsort(self.order)]

    def search(self, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the winners that cross-products can vouch for, and the other resamples."""
        count, n = draws.shape
        times = np.bincount((draws + n * np.arange(count)[:, None]).ravel(), minlength=count * n)
        times, width = times.reshape(count, n).astype(np.float64), len(self.columns)
        first, second = np.triu_indices(width)
        step = _PRODUCT_ENTRIES // len(first)
        blocks = (slice(start, start + step) for start in range(0, n, step))
        gram = np.empty((width, width, count))
        gram[first, second] = gram[second, first] = sum(
            (self.columns[first, rows] * self.columns[second, rows]) @ times[:, rows].T
            for rows in blocks
        )
        with np.errstate(all="ignore"):
            [gram] = crossproducts.take((gram,), int(self.intercept))
            rss = crossproducts.take((gram,), len(gram) - 1)[0][0, 0]
            trace = crossproducts.inverse_trace(gram[:-1, :-1])
            # A resample that may have an aliased column gets a search of its own.
            trace[trace * self.tolerance**2 > FAR_FROM_ALIASED] = np.inf
            margin = crossproducts.margin(trace, gram[-1, -1])
        gram, variance = np.moveaxis(gram, -1, 0), None if self.logarithmic else rss / self.spare
        sure = margin < _MOST_ERROR * rss
        places = np.zeros(count, dtype=np.intp)
        places[sure] = self.tables.best(
            gram[sure], self.cost, None if variance is None else variance[sure]
        )
        # With a wider margin, a winner still stands if no other model comes within it.
        doubtful = np.flatnonzero(~sure & (margin < _MOST_CHECKED * rss))
        for some in np.array_split(doubtful, len(doubtful) * len(self.cost) // 2**16 + 1):
            if len(some):
                own = None if variance is None else variance[some, None]
                places[some], sure[some] = self._clear_winners(gram[some], margin[some, None], own)
        return self._masks(places[sure]), draws[~sure]

    def _clear_winners(
        self, gram: np.ndarray, margin: np.ndarray, variance: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        errors = self.tables.errors(gram)
        low, high = (
            (errors + error) * self.cost
            if variance is None
            else errors + error + self.cost * (variance + error / self.spare)
            for error in (-margin, margin)
        )
        return high.argmin(axis=1), (low <= high.min(axis=1, keepdims=True)).sum(axis=1) == 1
