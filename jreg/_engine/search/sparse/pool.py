"""The columns that a search for a few terms draws on, and some good models to start from."""

import functools
import time

import numpy as np

from jreg._engine.runtime import blas
from jreg._engine.runtime.hardware import Run
from jreg._engine.runtime.scheduler import check_cancelled
from jreg._engine.search.leaderboard import Leaderboard
from jreg._engine.search.space import Space
from jreg.kernels._core import pairs
from jreg.kernels._core.listed import fit_models
from jreg.kernels._core.solve import independent

# With less of its squared length left, a column is not worth adding to a first model.
_LEAST_LEFT = 1e-10
# Past a deadline, the first models get this many seconds.
_GRACE = 0.2
_FITTED_ENTRIES = 2**20
# The cross-products of more columns would not fit in memory, and are formed as they are needed.
_MOST_SQUARED = 8192


def are_plain(space: Space, widths: np.ndarray) -> bool:
    """Say whether each optional term is one column, and needs no other optional term."""
    optional = ~space.included
    needed = [parent for parents in space.parents for parent in parents]
    return bool((widths[: len(space)][optional] == 1).all() and not optional[needed].any())


class Pool:
    """The optional columns, as unit residuals on the included ones. A model is a row of places."""

    def __init__(self, board: Leaderboard) -> None:
        self.board, self.spec = board, board.spec
        problem, sample = self.spec.problem, self.spec.sample
        self._first = first = int(self.spec.space.included[problem.term_of].sum())
        rows = sample.triangle.rows
        kept = independent(rows[:, :first], sample.tolerance[:first])
        self.size, self.rank = int(self.spec.space.included.sum()), int(kept.sum())
        vectors, basis = rows.T[first:], np.linalg.qr(rows[:, :first][:, kept])[0]
        for _ in range(2 if self.rank else 0):
            vectors = vectors - (vectors @ basis) @ basis.T
        lengths = np.sqrt(np.einsum("cr,cr->c", vectors[:-1], vectors[:-1]))
        useful = np.flatnonzero(lengths > sample.tolerance[first:-1] / 2)
        self._columns, self.vectors = first + useful, vectors[useful]
        self.vectors /= lengths[useful, None]
        self.cross, self.total = self.vectors @ vectors[-1], float(vectors[-1] @ vectors[-1])
        self.budget = min(self.spec.space.budget, len(self), board.ranking.max_rank - self.rank)
        # One or two columns never need a cross-product twice.
        self.squared = len(self) <= _MOST_SQUARED and self.budget > 2
        self._rows: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self._columns)

    @functools.cached_property
    def gram(self) -> np.ndarray:
        with blas.every_thread(self.vectors.size):
            return self.vectors @ self.vectors.T

    def limit(self, count: np.ndarray | int) -> np.ndarray:
        """Return the limit on the error of a model that has so many of these columns."""
        return self.board.limit(np.add(self.size, count), np.add(self.rank, count))

    def test(self, limit: float, size: int) -> pairs.Test:
        return pairs.Test.at(limit, self.cross, self.total, self.vectors.shape[1], size)

    def products(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the cross-product of each pair of columns."""
        if self.squared and (len(first) > 16 * len(self) or "gram" in vars(self)):
            return self.gram.take(first * len(self) + second)
        step = max(1, _FITTED_ENTRIES // self.vectors.shape[1])
        some = (slice(at, at + step) for at in range(0, len(first) + 1, step))
        return np.hstack([np.vecdot(self.vectors[first[s]], self.vectors[second[s]]) for s in some])

    def give_up(self, lower: np.ndarray | float, count: np.ndarray) -> None:
        self.board.note_unseen(lower, self.size + count, self.rank + count)

    def offer(self, models: np.ndarray, lower: np.ndarray) -> None:
        def masks_of(some: np.ndarray) -> np.ndarray:
            masks = np.tile(self.spec.space.included, (len(some), 1))
            terms = self.spec.problem.term_of[self._columns[models[some]]]
            masks[np.arange(len(some))[:, None], terms] = True
            return masks

        count = np.full(len(models), models.shape[1])
        self.board.offer(np.maximum(lower, 0), self.size + count, self.rank + count, masks_of)

    def fit(self, models: np.ndarray) -> np.ndarray:
        """Return each model's RSS by the exact fit, or NaN if a column of it adds no rank."""
        sample, rss = self.spec.sample, np.empty(len(models))
        columns = np.empty((len(models), self._first + models.shape[1] + 1), dtype=np.intp)
        columns[:, : self._first], columns[:, -1] = np.arange(self._first), sample.width
        columns[:, self._first : -1] = self._columns[np.sort(models, axis=1)]
        step = max(1, _FITTED_ENTRIES // (len(sample.triangle.rows) * columns.shape[1]))
        for start in range(0, len(models), step):
            check_cancelled()
            found = fit_models(columns[start : start + step], sample.standardized, inverted=False)
            adds_rank = found.kept[:, self._first :].all(axis=1)
            rss[start : start + step] = np.where(adds_rank, found.rss, np.nan)
        return rss

    def additions(self, chosen: list[int]) -> np.ndarray:
        """Return the RSS, from cross-products, after adding each column to those chosen."""
        rows = np.array([self._row(place) for place in chosen]).reshape(len(chosen), len(self))
        left, cross, rss = np.ones(len(self)), self.cross, self.total
        for step, place in enumerate(chosen):
            row = rows[step] - rows[:step, place] @ rows[:step]
            root = np.sqrt(max(row[place], _LEAST_LEFT))
            rows[step], along = row / root, cross[place] / root
            left, cross, rss = left - rows[step] ** 2, cross - along * rows[step], rss - along**2
        errors = rss - cross**2 / np.maximum(left, _LEAST_LEFT)
        errors[left < _LEAST_LEFT] = errors[chosen] = np.inf
        return errors

    def _row(self, place: int) -> np.ndarray:
        if "gram" in vars(self):
            return self.gram[place]
        if place not in self._rows:
            self._rows[place] = self.vectors @ self.vectors[place]
        return self._rows[place]

    def offer_first_models(self, run: Run) -> None:
        """Go forward, exchange columns while that helps, and offer the best models on the way."""
        self.offer(np.zeros((1, 0), dtype=np.intp), np.array([0.0]))
        if not run.tuning.warm_start:
            return
        deadline, chosen = max(run.deadline, time.monotonic()) + _GRACE, list[int]()
        found: list[dict[tuple[int, ...], float]] = []
        while len(chosen) < self.budget and time.monotonic() < deadline:
            found.append({})
            least, unchanged, others = np.inf, 0, chosen
            while unchanged <= len(others) and time.monotonic() < deadline:
                errors = self.additions(others)
                best = np.argsort(errors)[: self.spec.top]
                for place in best[np.isfinite(errors[best])].tolist():
                    found[-1][tuple(sorted([*others, place]))] = errors[place]
                unchanged += 1
                if errors[best[0]] < least - 1e-12:
                    least, unchanged, chosen = errors[best[0]], 1, [*others, int(best[0])]
                chosen = chosen[1:] + chosen[:1]
                others = chosen[:-1]
            if least == np.inf:
                break
        # The largest models are usually the best, and then rule the others out unmeasured.
        for errors_of in filter(None, reversed(found)):
            some = sorted(errors_of, key=errors_of.__getitem__)[: 4 * (self.spec.top or 1)]
            self.offer(np.array(some), np.array([errors_of[each] for each in some]) * (1 - 1e-6))
        self.board.skip_kept()
