"""The best models so far, and the limits that a newcomer must meet."""

import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from jreg._engine.linear.exact_fit import Problem
from jreg._engine.runtime.scheduler import check_cancelled
from jreg._engine.search.ranking import Ranking
from jreg._engine.search.space import Space

# Two residual lengths tie when they differ by less than both of these: a share of the response's
# length, and a share of their own, which keeps fits that are nearly exact in their true order.
_TIE, _TIE_OF_OWN = 1e-12, 1e-10
# Two orthogonal computations of one error agree this well at condition numbers to 1e8.
_AGREEMENT = 2e-7
_ROUND_ENTRIES = 2**22


class Entries(NamedTuple):
    packed: np.ndarray  # each model's terms, as bits
    size: np.ndarray
    rank: np.ndarray
    error: np.ndarray

    def pick(self, models: np.ndarray) -> "Entries":
        return Entries(*(field[models] for field in self))


class Best:
    """Shared by all workers. ``limits[size, rank]`` only ever falls."""

    def __init__(
        self,
        problem: Problem,
        space: Space,
        counts: list[int],
        ranking: Ranking,
        top: int | None,
        per_size: bool,
        max_vif: float | None,
    ) -> None:
        self.problem, self.space, self.ranking = problem, space, ranking
        self.top, self.per_size = top, per_size
        self.max_vif = None if max_vif is None else max_vif * (1 + 1e-12)
        self._lock = threading.Lock()
        none = np.zeros(0, dtype=np.intp)
        packed = np.packbits(np.zeros((0, len(space)), dtype=bool), axis=1)
        self._kept = Entries(packed, none, none, np.zeros(0))
        self._pending: list[Entries] = []
        self._seeds: set[bytes] = set()
        self._empty_sizes = np.flatnonzero(
            np.array(counts + [0] * (space.max_size + 1 - len(counts))) == 0
        )
        self.forget_unsettled()
        self._set_limits()

    def limit(self, size: np.ndarray, rank: np.ndarray) -> np.ndarray:
        limits = self.limits
        return limits[np.minimum(size, len(limits) - 1), np.minimum(rank, limits.shape[1] - 1)]

    @property
    def least_key(self) -> float:
        return float(self.ranking.key(self._kept.error, self._kept.rank).min())

    def loosest_limit(self, size: np.ndarray, rank: np.ndarray) -> np.ndarray:
        """The largest limit at these sizes and ranks or above."""
        falling = np.maximum.accumulate(np.maximum.accumulate(self.limits[::-1, ::-1]), axis=1)
        return falling[::-1, ::-1][size, rank]

    def offer(
        self,
        bound: np.ndarray,
        size: np.ndarray,
        rank: np.ndarray,
        masks_of: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        """Measure the models whose lower bound meets its limit, the most promising first."""
        models = np.flatnonzero(bound <= self.limit(size, rank))
        if not len(models):
            return
        keys = self.ranking.key(bound[models], rank[models])
        models = models[np.argsort(keys)]
        cost = self.problem.cost(rank[models].mean(), self.ranking.cross_validated)
        most = max(1, int(_ROUND_ENTRIES / (cost + len(self.space))))
        step = most if self.top is None else min(most, 2 * self.top + 12)
        while len(models):
            check_cancelled()
            limits = self.limits
            masks = masks_of(models[:step])
            if self._seeds:
                masks = masks[
                    [row.tobytes() not in self._seeds for row in np.packbits(masks, axis=1)]
                ]
            if len(masks := masks[self.space.admits(masks)]):
                self.add(masks, self.space.included)
            models, step = models[step:], min(most, 2 * step)
            if self.limits is not limits:
                models = models[bound[models] <= self.limit(size[models], rank[models])]

    def add(self, masks: np.ndarray, spared: np.ndarray) -> None:
        """Measure and rank models. A ``spared`` term may add no rank."""
        cv, capped = self.ranking.cross_validated, self.max_vif is not None
        found = self.problem.measure(masks, cv=cv, vif=capped)
        error, size = found.cv if cv else found.rss, masks.sum(axis=1)
        good = error <= self.limit(size, found.rank)
        if self.max_vif is not None:
            good &= found.max_vif <= self.max_vif
        if len(suspect := np.flatnonzero(good & found.aliased)):
            spared = np.broadcast_to(spared, masks.shape)[suspect]
            good[suspect] = ~self.problem.repeats_smaller(
                masks[suspect], found.rank[suspect], spared, self.space.children
            )
        if not good.any():
            return
        entries = Entries(np.packbits(masks, axis=1), size, found.rank, error).pick(good)
        with self._lock:
            self._pending.append(entries)
            # Sorting after every few newcomers would be quadratic in a large top.
            waiting = sum(len(entries.size) for entries in self._pending)
            if self.top is not None and waiting >= len(self._kept.size) // 8 - 64:
                self._merge()

    @property
    def kept(self) -> Entries:
        self._merge()
        return self._kept

    def absorb(self, others: Iterable[Entries]) -> None:
        """Keep the best of all hosts' models, this one's among them, so that all hosts agree."""
        entries = Entries(*map(np.concatenate, zip(*others, strict=True)))
        self._kept, self._pending = entries, []
        self._merge()

    def remember_seeds(self) -> None:
        """The search will meet the models kept so far again, and need not measure them."""
        self._merge()
        self._seeds = {row.tobytes() for row in self._kept.packed}

    def within_vif(self, masks: np.ndarray) -> np.ndarray:
        if self.max_vif is None:
            return np.ones(len(masks), dtype=bool)
        return self.problem.measure(masks, vif=True).max_vif <= self.max_vif

    def forget_unsettled(self) -> None:
        # After a search is cut short: the least error that a model not yet seen might have.
        self.unseen = np.full((self.space.max_size + 2, self.ranking.max_rank + 2), np.inf)

    def unsettled(self, lower: np.ndarray | float, size: np.ndarray, rank: np.ndarray) -> None:
        """Note that models not yet seen may have errors this low."""
        last_size, last_rank = (length - 1 for length in self.unseen.shape)
        np.minimum.at(
            self.unseen, (np.minimum(size, last_size), np.minimum(rank, last_rank)), lower
        )

    def threats(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The error, size and rank of each bound on unseen models that could change the result."""
        size, rank = np.nonzero(np.isfinite(self.unseen) & (self.unseen <= self.limits))
        return self.unseen[size, rank], size, rank

    def result(self) -> np.ndarray:
        """The kept models in their reported order."""
        return self.unpack(self.kept.packed)

    def rank_again(self, error: np.ndarray) -> tuple[np.ndarray, int]:
        """The order of the result's rows if they had these errors, and which is then the best."""
        entries = self._kept._replace(error=error)
        order = self._reported_order(entries)
        return order, int(self._order(entries.pick(order))[0]) if self.per_size else 0

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        return np.unpackbits(packed, axis=1, count=len(self.space)).astype(bool)

    def _merge(self) -> None:
        entries = Entries(*map(np.concatenate, zip(self._kept, *self._pending, strict=True)))
        entries = entries.pick(self._reported_order(entries))
        place = np.arange(len(entries.size))
        if self.per_size:
            place -= np.searchsorted(entries.size, entries.size)
        self._kept = entries if self.top is None else entries.pick(place < self.top)
        self._pending = []
        self._set_limits()

    def _reported_order(self, entries: Entries) -> np.ndarray:
        order = self._order(entries)
        return order[np.argsort(entries.size[order], kind="stable")] if self.per_size else order

    def _order(self, entries: Entries) -> np.ndarray:
        """Best first, each model once. Ties go to the smaller model, then to the earlier terms."""
        keys = self.ranking.key(entries.error, entries.rank)
        by_key = np.argsort(keys)
        entries = entries.pick(by_key)
        length = np.sqrt(entries.error)
        longest = length + np.minimum(_TIE, _TIE_OF_OWN * length)
        tier = _tiers(keys[by_key], self.ranking.key(longest**2, entries.rank))
        order = np.lexsort((*(~entries.packed).T[::-1], entries.size, tier))
        # Copies of a model from two machines may differ by more than a tie.
        packed = np.zeros((len(order), entries.packed.shape[1] + 1), dtype=np.uint8)
        packed[:, 1:] = entries.packed[order]
        first = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True)[1]
        return by_key[order[np.sort(first)]]

    def _with_rounding(self, limits: np.ndarray) -> np.ndarray:
        """Widen limits by how far rounding may move an error that is nearly zero."""
        sample, widened = self.problem.sample, limits + self.problem.rounding_error
        swamped = (limits >= 0) & (widened > 1.01 * limits)
        if swamped.any() and not self.ranking.cross_validated and sample.kept.all():
            # That would have every nearly exact fit measured. The VIFs give a closer margin.
            reach = 1 + np.linalg.norm(sample.full_model.inverse)
            closer = (np.sqrt(limits[swamped]) + 4 * sample.triangle.noise.max() * reach) ** 2
            widened[swamped] = np.minimum(widened[swamped], closer)
        return widened

    def _set_limits(self) -> None:
        kept, space = self._kept, self.space
        keys = self.ranking.key(kept.error, kept.rank)
        worst = np.full(space.max_size + 1, np.inf)
        largest = space.max_size
        if self.top is not None and self.per_size:
            full = np.flatnonzero(np.bincount(kept.size) >= self.top)
            worst[full] = keys[np.searchsorted(kept.size, full, side="right") - 1]
        elif len(keys) == self.top:
            worst[:] = keys[-1]
            # Exact fits all tie, so no larger model can enter.
            if keys[-1] == -np.inf:
                largest = kept.size[-1]
        with np.errstate(over="ignore"):
            limits = self._with_rounding(self.ranking.limits(worst) * (1 + _AGREEMENT))
        limits[self._empty_sizes] = limits[largest + 1 :] = -np.inf
        # The last row and column stand for every size and rank beyond.
        padded = np.full((len(limits) + 1, limits.shape[1] + 1), -np.inf)
        padded[:-1, :-1] = limits
        self.limits = padded


def _tiers(keys: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Number the groups of ties among sorted keys.

    A group holds the keys within the ``reach`` of its first, so that ties do not form chains.
    """
    following = np.searchsorted(keys, np.maximum(reach, keys), side="right")
    leads = np.ones(len(keys), dtype=bool)
    for first in np.flatnonzero(following > np.arange(1, len(keys) + 1)).tolist():
        if leads[first]:
            leads[first + 1 : following[first]] = False
    return np.cumsum(leads)
