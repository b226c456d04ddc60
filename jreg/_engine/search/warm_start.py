"""Find some good models quickly, to give a search its first limits."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from jreg._engine.linear.incremental_fit import MovingFit
from jreg._engine.runtime.hardware import Run
from jreg._engine.runtime.scheduler import Job, check_cancelled, work_through
from jreg._engine.search.leaderboard import Leaderboard
from jreg._engine.search.spec import Ranking, Spec

# A forward pass ends after this many steps that do not improve the criterion.
_PATIENCE = 4
_MOST_NEIGHBOURS = 64
# Past a deadline, the forward pass gets this many seconds, and measuring its models as many again.
_GRACE = 0.2
_Found = tuple[np.ndarray, np.ndarray, np.ndarray]  # some models' masks, RSS and rank


def warm_start(board: Leaderboard, run: Run) -> None:
    """Offer the models along a forward pass, with exchanges, and a backward pass."""
    if not run.tuning.warm_start:
        return
    spec, passes = board.spec, _Passes(board.spec, run.deadline)
    found = list(passes.forward())
    # An exact fit ties with every larger model and wins the tie, so a backward pass finds nothing.
    if found[-1][1].min() > 0:
        found += passes.backward()
    masks, rss, rank = map(np.concatenate, zip(*found, strict=True))
    if spec.criterion.cross_validated and spec.top and not spec.per_size:
        # An RSS rules none of them out, and each costs a fit for every fold.
        likely = np.argsort(passes.keys(rss, masks.sum(axis=1), rank))[: 4 * spec.top]
        masks, rss, rank = masks[likely], rss[likely], rank[likely]

    def offer() -> tuple[list[Job], float]:
        board.offer(rss * (1 - 1e-6), masks.sum(axis=1), rank, masks.__getitem__)
        return [], 0.0

    work_through([Job(offer)], False, deadline=max(run.deadline, time.monotonic()) + _GRACE)
    board.skip_kept()


class _Passes:
    def __init__(self, spec: Spec, deadline: float) -> None:
        self.spec, self.space, self.deadline = spec, spec.space, deadline
        self.ranking = Ranking.of(spec.criterion.by_rss, spec.sample)
        self.nearly_best = np.inf
        self.narrow = spec.problem.widths[: len(spec.space)] == 1

    def forward(self) -> Iterator[_Found]:
        model = MovingFit(self.spec.problem, self.space.included)
        yield _own(model)
        least, waited, deadline = np.inf, 0, max(self.deadline, time.monotonic()) + _GRACE
        while waited < _PATIENCE and model.mask.sum() < self.space.max_size:
            found = self._step(model, self.space.addable(model.mask), deadline)
            if found is None:
                return
            yield found
            yield from self._exchanges(model)
            key = self._key(model)
            counts = not self.spec.per_size and model.mask.sum() > self.space.min_size
            least, waited = min(least, key), waited + 1 if counts and key >= least else 0
            self.nearly_best = least + 4 / self.spec.sample.n

    def backward(self) -> Iterator[_Found]:
        space, sample = self.space, self.spec.sample
        if (
            sample.width > self.ranking.max_rank
            or space.exclusive
            or 2 * space.max_size < len(space)
            or time.monotonic() > self.deadline
        ):
            return
        model = MovingFit(self.spec.problem, np.ones(len(space), dtype=bool))
        yield _own(model)
        while (found := self._step(model, space.droppable(model.mask), self.deadline)) is not None:
            yield found
            if self.spec.per_size or self._key(model) < self.nearly_best:
                yield from self._exchanges(model)

    def _exchanges(self, model: MovingFit) -> Iterator[_Found]:
        while time.monotonic() < self.deadline and self._exchange(model):
            yield _own(model)

    def _key(self, model: MovingFit) -> float:
        return self.keys(model.rss, model.mask.sum(), model.rank)

    def keys(self, rss: Any, size: Any, rank: Any) -> Any:
        return self.ranking.key(rss, size, np.minimum(rank, self.ranking.max_rank))

    def _step(self, model: MovingFit, movable: np.ndarray, deadline: float) -> _Found | None:
        """Make the best move, and return it with the next best."""
        terms = np.flatnonzero(movable)
        if not len(terms) or time.monotonic() > deadline:
            return None
        check_cancelled()
        rss, rank = model.moves(terms)
        adds_rank = (rank > model.rank) & (rank <= self.ranking.max_rank)
        useful = np.flatnonzero(model.mask[terms] | adds_rank)
        # All the moves of a step lead to one size.
        order = useful[np.argsort(self.keys(rss[useful], 0, rank[useful]))]
        order = order[: _MOST_NEIGHBOURS if self.spec.max_vif else self.spec.top]
        masks = np.tile(model.mask, (len(order), 1))
        masks[np.arange(len(order)), terms[order]] ^= True
        if not model.mask[terms[0]]:
            within = self.spec.within_vif(masks)
            order, masks = order[within], masks[within]
        if not len(order):
            return None
        model.toggle(terms[order[0]])
        top = self.spec.top
        return masks[:top], rss[order[:top]], rank[order[:top]]

    def _exchange(self, model: MovingFit) -> bool:
        """Make the best exchange of one column for another, if it helps."""
        leaving = np.flatnonzero(self.narrow & self.space.droppable(model.mask))
        entering = np.flatnonzero(self.narrow & self.space.addable(model.mask))
        rss, before = model.swaps(leaving, entering), model.rss
        if not rss.size or rss.min() >= before * (1 - 1e-9) - 1e-12:
            return False
        row, column = np.unravel_index(rss.argmin(), rss.shape)
        mask = model.mask.copy()
        mask[[leaving[row], entering[column]]] = False, True
        if not (self.space.keeps_hierarchy(mask[None])[0] and self.spec.within_vif(mask[None])[0]):
            return False
        model.toggle(leaving[row])
        model.toggle(entering[column])
        return model.rss < before


def _own(model: MovingFit) -> _Found:
    return model.mask[None].copy(), np.array([model.rss]), np.array([model.rank])
