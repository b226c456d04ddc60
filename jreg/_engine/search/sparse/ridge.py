"""Branch and bound for a few terms among thousands, where there are more rows than columns.

With λ under the least eigenvalue of the cross-products G, and any coefficients v, a subset S has

    RSS >= yᵀy - vᵀ (G - λ) v - sum over j in S of (Xᵀy - (G - λ) v)_j² / λ

So the largest of those *gains* bound every way to add columns. No node holds a matrix, and v only
sets the bound's strength. A few steps of ADMM improve it, starting from the parent's.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import linalg

from jreg._engine.runtime import blas
from jreg._engine.runtime.hardware import Run
from jreg._engine.runtime.scheduler import Job, Rest, check_cancelled
from jreg._engine.search.resume import Stage, in_rounds
from jreg._engine.search.sparse.pool import Pool
from jreg.kernels._core.branching import DROPPED, KEPT, OPEN

STAGE = "ridge"
# Under this λ, the bound is too weak to rule anything out.
_LEAST_RIDGE = 1e-6
# These were tuned for speed. Any values give a true bound.
_BATCH, _STEPS, _OVERSHOOT, _HALVINGS = 48, 8, 1.6, 12


class _Nodes(NamedTuple):
    status: np.ndarray  # of each column
    lower: np.ndarray  # bounds the error by the number of columns, and is infinite once ruled out
    state: np.ndarray  # (nodes, 2, columns): ADMM's coefficients and dual


def least_eigenvalue(gram: np.ndarray) -> float:
    """Return a proved lower bound near the least eigenvalue, or 0 if that is too small for use."""
    with blas.every_thread(gram.size):
        factor, failed = linalg.lapack.dpotrf(gram.T, clean=False)
        if failed:
            return 0.0
        vectors = np.random.default_rng(0).normal(size=(len(gram), 8))
        for _ in range(6):
            basis = linalg.qr(vectors, mode="economic")[0]
            vectors = linalg.lapack.dpotrs(factor, basis)[0]
        guess = 0.8 / np.linalg.eigvalsh(basis.T @ vectors)[-1]
        while guess > _LEAST_RIDGE:
            # Cholesky's method succeeds only within rounding of a positive definite matrix.
            factor[:] = gram.T
            factor[np.diag_indices_from(factor)] -= guess
            if not linalg.lapack.dpotrf(factor, clean=False, overwrite_a=True)[1]:
                return float(guess - 2 * len(gram) ** 2 * np.finfo(float).eps)
            guess *= 0.7
    return 0.0


def search_by_ridge(pool: Pool, ridge: float, run: Run) -> bool:
    """Offer the leaderboard every model that could enter it. Return whether that ended in time."""
    whole = np.full((1, len(pool)), OPEN, dtype=np.int8)
    stage = Stage(STAGE, "Searching", None, True, False)
    return in_rounds(stage, whole, _Search(pool, ridge).start, pool.board, run)


class _Search:
    def __init__(self, pool: Pool, ridge: float) -> None:
        self.pool, self.ridge, self.counts = pool, ridge, np.arange(pool.budget + 1)
        # Each cross-product and each sum errs by at most eps for each of its terms.
        terms = len(pool) + pool.vectors.shape[1]
        self._rounding = 4 * pool.budget * terms * np.finfo(float).eps / ridge
        # Every node's steps share one inverse, which needs few digits since it only guides v.
        self._step, shifted = ridge**0.5, pool.gram.astype(np.float32).T
        shifted[np.diag_indices_from(shifted)] += self._step - ridge
        with blas.every_thread(shifted.size):
            factor = linalg.lapack.spotrf(shifted, overwrite_a=True)[0]
            self._root = linalg.lapack.strtri(factor, overwrite_c=True)[0]

    def start(self, status: np.ndarray, share: float) -> list[Job]:
        lower = np.zeros((len(status), len(self.counts)))
        state = np.broadcast_to(np.float32(0), (len(status), 2, status.shape[1]))
        return self._jobs(_Nodes(status, lower, state), share)

    def _jobs(self, nodes: _Nodes, share: float) -> list[Job]:
        def job(own: _Nodes) -> Job:
            give_up = functools.partial(self.pool.give_up, own.lower.min(axis=0), self.counts)
            part = share * len(own.status) / len(nodes.status)
            return Job(lambda: self._expand(own, part), Rest(lambda: own.status, give_up))

        starts = reversed(range(0, len(nodes.status), _BATCH))
        return [job(_Nodes(*(field[at : at + _BATCH] for field in nodes))) for at in starts]

    def _expand(self, nodes: _Nodes, share: float) -> tuple[list[Job], float]:
        """Score the models that add at most one column, bound the others, and split the nodes."""
        for status, lower in zip(nodes.status, nodes.lower, strict=True):
            self._offer_nearest(status, lower)
        more = self.counts - (nodes.status == KEPT).sum(axis=1, keepdims=True)
        possible = (more > 1) & (more <= (nodes.status == OPEN).sum(axis=1, keepdims=True))
        lower = np.where(possible, nodes.lower, np.inf)
        limits = np.minimum(self.pool.limit(self.counts), 1e100)
        going = (lower <= limits).any(axis=1)
        if not going.any():
            return [], share
        status, lower, more = nodes.status[going], lower[going], more[going]
        coef, state = self._descend(status, _most(more, lower <= limits), nodes.state[going])
        base, gains = self._bound(status, coef)

        largest = -np.sort(-gains, axis=1)[:, : self.pool.budget]
        places = np.maximum(more - 1, 0)
        relaxed = base[:, None] - np.take_along_axis(np.cumsum(largest, axis=1), places, axis=1)
        lower = np.maximum(lower, relaxed)
        lower[~(alive := lower <= limits)] = np.inf
        # A column is ruled out if putting it in place of the least of the largest breaks the limit.
        needed = np.take_along_axis(largest, places, axis=1) - (limits - relaxed)
        hopeless = gains < needed.min(axis=1, where=alive, initial=np.inf)[:, None]
        status[(status == OPEN) & hopeless] = DROPPED

        children = _split(_Nodes(status, lower, state), np.abs(coef), _most(more, alive))
        held = share * alive.any(axis=1).sum() / len(going)
        return self._jobs(children, held), share - held

    def _offer_nearest(self, status: np.ndarray, lower: np.ndarray) -> None:
        pool, kept = self.pool, np.flatnonzero(status == KEPT)
        pool.offer(kept[None], lower[len(kept), None])
        if lower[len(kept) + 1] <= (limit := pool.limit(len(kept) + 1)):
            errors = pool.additions(kept.tolist()) - self._rounding * pool.total
            added = np.flatnonzero((status == OPEN) & (errors <= limit))
            pool.offer(np.column_stack([np.tile(kept, (len(added), 1)), added]), errors[added])

    def _descend(
        self, status: np.ndarray, aims: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Seek the v that bounds best the models that add ``aims`` columns."""
        (sparse, dual), shift = state.swapaxes(0, 1), self.ridge / self._step
        for _ in range(_STEPS):
            check_cancelled()
            right = (self.pool.cross + self._step * (sparse - dual)).astype(np.float32)
            coef = right @ self._root @ self._root.T
            target = sparse + _OVERSHOOT * (coef - sparse) + dual
            shares = _fractions(np.abs(target) * (status == OPEN), aims, shift)
            shares[status == KEPT] = 1
            sparse = target * shares / (shares + shift)
            dual = target - sparse
        return coef.astype(float), np.stack([sparse, dual], axis=1).astype(np.float32)

    def _bound(self, status: np.ndarray, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the bound for the kept columns alone, and each open column's gain."""
        pool = self.pool
        pulls = pool.cross - coef @ pool.gram + self.ridge * coef
        gains = pulls**2 / self.ridge
        base = pool.total - np.vecdot(coef, pool.cross - pulls) - np.vecdot(gains, status == KEPT)
        margin = self._rounding * (pool.total + np.abs(coef).sum(axis=1) ** 2)
        return base - margin, gains * (status == OPEN)


def _most(more: np.ndarray, alive: np.ndarray) -> np.ndarray:
    return more.max(axis=1, where=alive, initial=0)


def _split(nodes: _Nodes, urgency: np.ndarray, aims: np.ndarray) -> _Nodes:
    """Give each node a child for each column that it may add.

    Child i keeps the i most urgent columns, and all but the last child drop the next one.
    """
    order = np.argsort(np.where(nodes.status == OPEN, -urgency, 1), axis=1)[:, : aims.max()]
    parent, kept = np.nonzero(np.arange(aims.max()) < aims[:, None])
    parent, kept = parent[np.argsort(-kept, kind="stable")], -np.sort(-kept)
    children, places = _Nodes(*(field[parent] for field in nodes)), np.arange(order.shape[1])
    rows = np.arange(len(parent))[:, None], order[parent]
    dropped = (places == kept[:, None]) & (kept < aims[parent] - 1)[:, None]
    statuses = np.where(dropped, DROPPED, children.status[rows])
    children.status[rows] = np.where(places < kept[:, None], KEPT, statuses)
    return children


def _fractions(sizes: np.ndarray, sums: np.ndarray, shift: float) -> np.ndarray:
    """Return clip(a × sizes - shift, 0, 1), with the a for which each row has nearly its sum."""
    # At the first end nothing is above 0, and at the second at least that many columns reach 1.
    ordered, rows = -np.sort(-sizes, axis=1) + 1e-12, np.arange(len(sums))
    low, high = shift / ordered[:, :1], (1 + shift) / ordered[rows, sums - 1, None]
    for _ in range(_HALVINGS):
        middle = np.sqrt(low * high)
        # The columns that stay at 0 in every row need not be summed.
        width = np.count_nonzero((ordered * high).max(axis=0) > shift)
        ordered = ordered[:, :width]
        over = np.clip(middle * ordered - shift, 0, 1).sum(axis=1, keepdims=True) > sums[:, None]
        low, high = np.where(over, low, middle), np.where(over, middle, high)
    return np.clip(np.sqrt(low * high) * sizes - shift, 0, 1)
