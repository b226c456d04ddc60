"""The best models so far, and the limits that another model must meet to join them."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jreg._engine.linear.exact_fit import Measures
from jreg._engine.runtime.hosts import Hosts
from jreg._engine.runtime.runner import joined
from jreg._engine.runtime.scheduler import check_cancelled
from jreg._engine.search.spec import Spec
from jreg.kernels._core.arrays import look_up

# Two residual lengths tie when they differ by less than both of these. The first is a share of the
# response's length. The second, a share of their own, keeps nearly exact fits in their true order.
_TIE, _TIE_OF_OWN = 1e-12, 1e-10
# The walk and the exact fit each find an error by orthogonal steps, which lose about eps times the
# condition number. Aliasing caps that number near 1e8, so the two agree well within this share.
_AGREEMENT = 2e-7
# Nominated models are measured in batches of about this many array entries.
_BATCH_ENTRIES = 2**22


class Entries(NamedTuple):
    packed: np.ndarray  # each model's terms, as bits
    size: np.ndarray
    rank: np.ndarray
    error: np.ndarray

    def pick(self, models: np.ndarray) -> "Entries":
        return Entries(*(field[models] for field in self))


class Leaderboard:
    """All threads share one leaderboard.

    ``limits[size, rank]`` is the largest error with which such a model could still enter. It only
    ever falls, so a thread that reads an old value merely does needless work.
    """

    # After a time limit, this holds the least error that an unseen model might have.
    unseen: np.ndarray

    def __init__(self, spec: Spec) -> None:
        self.spec, self.ranking, space = spec, spec.ranking, spec.space
        self._lock = threading.Lock()
        none = np.zeros(0, dtype=np.intp)
        packed = np.packbits(np.zeros((0, len(space)), dtype=bool), axis=1)
        self._kept = Entries(packed, none, none, np.zeros(0))
        self._pending: list[Entries] = []
        self._measured: set[bytes] = set()
        # The user's candidates may be larger than the rows allow.
        counts = [*spec.counts, *[0] * (space.max_size + 1)][: space.max_size + 1]
        self._empty_sizes = [size for size, count in enumerate(counts) if not count]
        self.forget_unseen()
        self._set_limits()

    def limit(self, size: np.ndarray, rank: np.ndarray) -> np.ndarray:
        return look_up(self.limits, size, rank)

    @property
    def least_key(self) -> float:
        return float(self.keys(self._kept).min())

    def keys(self, entries: Entries) -> np.ndarray:
        return self.ranking.key(entries.error, entries.size, entries.rank)

    def loosest_limit(self, size: np.ndarray, rank: np.ndarray) -> np.ndarray:
        """Return the largest limit at these sizes and ranks or above."""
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
        space, top = self.spec.space, self.spec.top
        models = models[np.argsort(self.ranking.key(bound[models], size[models], rank[models]))]
        cost = self.spec.problem.cost(rank[models].mean(), self.spec.criterion.cross_validated)
        most = max(1, int(_BATCH_ENTRIES / (cost + len(space))))
        # The first few usually lower the limits enough to rule out most of the others.
        step = most if top is None else min(most, 2 * top + 12)
        while len(models):
            check_cancelled()
            limits = self.limits
            masks = masks_of(models[:step])
            if self._measured:
                packed = np.packbits(masks, axis=1)
                masks = masks[[row.tobytes() not in self._measured for row in packed]]
            if len(masks := masks[space.admits(masks)]):
                self.add(masks, space.included)
            models, step = models[step:], min(most, 2 * step)
            if self.limits is not limits:
                models = models[bound[models] <= self.limit(size[models], rank[models])]

    def add(self, masks: np.ndarray, spared: np.ndarray, found: Measures | None = None) -> None:
        """Measure models, unless that is ``found``, and rank them.

        Only a ``spared`` term may be in a model and add no rank.
        """
        spec, cv = self.spec, self.spec.criterion.cross_validated
        found = found or spec.problem.measure(masks, cv=cv, vif=spec.vif_cap is not None)
        error, size = found.cv if cv else found.rss, masks.sum(axis=1)
        good = error <= self.limit(size, found.rank)
        if spec.vif_cap is not None:
            good &= found.max_vif <= spec.vif_cap
        if len(suspect := np.flatnonzero(good & found.aliased)):
            spared = np.broadcast_to(spared, masks.shape)[suspect]
            good[suspect] = ~spec.problem.repeats_smaller(
                masks[suspect], found.rank[suspect], spared, spec.space.children
            )
        if not good.any():
            return
        entries = Entries(np.packbits(masks, axis=1), size, found.rank, error).pick(good)
        with self._lock:
            self._pending.append(entries)
            # Sorting after every few newcomers would be quadratic in a large top.
            waiting = sum(len(entries.size) for entries in self._pending)
            if spec.top is not None and waiting >= len(self._kept.size) // 8 - 64:
                self._merge()

    @property
    def kept(self) -> Entries:
        with self._lock:
            self._merge()
        return self._kept

    def replace_kept(self, entries: Entries) -> None:
        self._kept, self._pending = entries, []
        self._merge()

    def skip_kept(self) -> None:
        """The search will meet the models kept so far again, and need not measure them twice."""
        self._measured = {row.tobytes() for row in self.kept.packed}

    def pool(self, hosts: Hosts) -> None:
        kept, unseen = zip(*hosts.gather((self.kept, self.unseen)), strict=True)
        self.replace_kept(Entries(*joined(kept)))
        self.unseen = np.minimum.reduce(unseen)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"models": self.kept.packed}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        """Measure a checkpoint's models. They were admitted once, so all their terms are spared."""
        masks = self.spec.space.unpack(arrays["models"])
        self.add(masks, masks)

    def forget_unseen(self) -> None:
        self.unseen = np.full((self.spec.space.max_size + 2, self.ranking.max_rank + 2), np.inf)

    def note_unseen(self, lower: np.ndarray | float, size: np.ndarray, rank: np.ndarray) -> None:
        """Record that unseen models of these sizes and ranks may have errors this low."""
        last_size, last_rank = (length - 1 for length in self.unseen.shape)
        places = np.minimum(size, last_size), np.minimum(rank, last_rank)
        np.minimum.at(self.unseen, places, lower)

    def give_up_everything(self) -> None:
        """Record that any model may be unseen. None has a lower RSS than the one with all terms."""
        spec, sizes = self.spec, np.arange(self.spec.space.max_size + 1)
        ranks = np.maximum(sizes - spec.space.included.sum(), 0)
        self.note_unseen(spec.sample.least_rss if spec.rss_bounds_error else 0.0, sizes, ranks)

    def threats(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the error, size and rank of each bound on unseen models that is within a limit."""
        size, rank = np.nonzero(np.isfinite(self.unseen) & (self.unseen <= self.limits))
        return self.unseen[size, rank], size, rank

    def masks(self) -> np.ndarray:
        """Return the kept models, in the order in which they are reported."""
        return self.spec.space.unpack(self.kept.packed)

    def places(self, entries: Entries) -> np.ndarray:
        """Return each model's place from 0, among all or among those of its size."""
        first = np.searchsorted(entries.size, entries.size) if self.spec.per_size else 0
        return np.arange(len(entries.size)) - first

    def rank_again(self, entries: Entries) -> tuple[np.ndarray, int]:
        """Return the order in which these distinct models are reported, and the best one's row."""
        order = self._reported_order(entries)
        return order, int(self._order(entries.pick(order))[0]) if self.spec.per_size else 0

    def _merge(self) -> None:
        entries = Entries(*map(np.concatenate, zip(self._kept, *self._pending, strict=True)))
        entries = entries.pick(self._reported_order(entries))
        # Copies of a model from two machines may differ by more than a tie.
        packed = np.zeros((len(entries.size), entries.packed.shape[1] + 1), dtype=np.uint8)
        packed[:, 1:] = entries.packed
        first = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True)[1]
        entries = entries.pick(np.sort(first))
        top = self.spec.top
        self._kept = entries if top is None else entries.pick(self.places(entries) < top)
        self._pending = []
        self._set_limits()

    def _reported_order(self, entries: Entries) -> np.ndarray:
        order = self._order(entries)
        if not self.spec.per_size:
            return order
        return order[np.argsort(entries.size[order], kind="stable")]

    def _order(self, entries: Entries) -> np.ndarray:
        """Order the models. Ties go to the smaller model, and then to earlier terms."""
        keys = self.keys(entries)
        order = np.argsort(keys)
        length = np.sqrt(entries.error)
        longest = length + np.minimum(_TIE, _TIE_OF_OWN * length)
        tier = _tiers(keys[order], self.keys(entries._replace(error=longest**2))[order])
        tied = np.flatnonzero(np.bincount(tier)[tier] > 1)
        own = entries.pick(order[tied])
        order[tied] = order[tied[np.lexsort((*(~own.packed).T[::-1], own.size, tier[tied]))]]
        return order

    def _with_rounding(self, limits: np.ndarray) -> np.ndarray:
        """Widen limits by how far rounding may move an error that is nearly zero."""
        sample, widened = self.spec.sample, limits + self.spec.problem.rounding_error
        swamped = (limits >= 0) & (widened > 1.01 * limits)
        if swamped.any() and not self.spec.criterion.cross_validated and sample.kept.all():
            # Every nearly exact fit would pass and be measured. The VIFs give a closer margin.
            reach = 1 + np.linalg.norm(sample.full_model.inverse)
            closer = (np.sqrt(limits[swamped]) + 4 * sample.triangle.noise.max() * reach) ** 2
            widened[swamped] = np.minimum(widened[swamped], closer)
        return widened

    def _set_limits(self) -> None:
        kept, space, top = self._kept, self.spec.space, self.spec.top
        keys = self.keys(kept)
        worst = np.full(space.max_size + 1, np.inf)
        largest = space.max_size
        if top is not None and self.spec.per_size:
            full = np.flatnonzero(np.bincount(kept.size) >= top)
            worst[full] = keys[np.searchsorted(kept.size, full, side="right") - 1]
        elif len(keys) == top:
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
