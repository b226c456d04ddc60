"""Measure listed models by orthogonal steps. Screens only nominate; this decides."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jreg._engine.linear.fold_fits import fold_fits
from jreg._engine.linear.sample import Sample, gather
from jreg._tolerances import FAR_FROM_ALIASED
from jreg.kernels import collinearity
from jreg.kernels._namespace import in_batches
from jreg.kernels.solve import Solution, adding_rank, independent, invert, residuals, solve

_BATCH_ENTRIES = 2**19
# Nearer to leverage 1 than this, the leave-one-out shortcut divides noise by noise.
LEAST_ROOM = 1e-5
# Cross-products lose as many digits as the largest VIF has, counting the response's.
_MOST_INFLATION = 2e3


class Measures(NamedTuple):
    """Errors are shares of the response's sum of squares; ``rank`` leaves out the intercept."""

    rss: np.ndarray
    rank: np.ndarray
    aliased: np.ndarray
    cv: np.ndarray
    max_vif: np.ndarray
    condition: np.ndarray

    @classmethod
    def unknown(cls, count: int) -> "Measures":
        rss, *others = np.full((4, count), np.nan)
        return cls(rss, np.zeros(count, dtype=np.intp), np.zeros(count, dtype=bool), *others)


@dataclass(frozen=True)
class Problem:
    """A sample whose columns belong to terms. A term's columns are adjacent."""

    sample: Sample
    term_of: np.ndarray
    columns: np.ndarray  # each one's place in the design

    @classmethod
    def of(
        cls, sample: Sample, widths: np.ndarray, first: np.ndarray, whole: np.ndarray | None = None
    ) -> "Problem":
        """Put the terms marked ``first`` first, and drop columns aliased within their own term.

        The terms marked ``whole`` keep all their columns.
        """
        term_of = np.repeat(np.arange(len(widths)), widths)
        useful = np.ones(len(term_of), dtype=bool)
        for term in np.flatnonzero(widths > 1 if whole is None else (widths > 1) & ~whole):
            columns = np.flatnonzero(term_of == term)
            kept = independent(sample.triangle.rows[:, columns], sample.tolerance[columns])
            useful[columns] = kept if kept.any() else columns == columns[0]
        order = np.argsort(~first[term_of], kind="stable")
        order = order[useful[order]]
        return cls(sample.select(order), term_of[order], order)

    @classmethod
    def by_column(cls, sample: Sample) -> "Problem":
        return cls(sample, np.arange(sample.width), np.arange(sample.width))

    def restrict(self, terms: np.ndarray) -> "Problem":
        columns = np.flatnonzero(terms[self.term_of])
        return Problem(self.sample.select(columns), self.term_of[columns], self.columns[columns])

    @functools.cached_property
    def widths(self) -> np.ndarray:
        return np.bincount(self.term_of)

    @property
    def mixed(self) -> np.ndarray:
        """Mark the terms whose columns depend on which other such terms a model has."""
        return np.zeros(len(self.widths), dtype=bool)

    @functools.cached_property
    def rounding_error(self) -> float:
        """A squared error that an exact fit stays under."""
        return max(1e-9, 100 * self.sample.triangle.noise.max()) ** 2

    @functools.cached_property
    def _folds_have_full_rank(self) -> bool:
        training, tolerance = self.sample.folds[0], self.sample.tolerance[:-1]

        def kept(training: np.ndarray) -> np.ndarray:
            return independent(training[..., :-1], np.tile(tolerance, (len(training), 1)))

        return bool(self.sample.kept.all() and _by_folds(kept, training, len(tolerance)).all())

    @functools.cached_property
    def _fold_products(self) -> np.ndarray | None:
        """Each training fold's cross-products, if every model keeps about 12 digits in them."""
        if not self.sample.kept.all():
            return None
        training = self.sample.folds[0]
        products = training.mT @ training
        try:
            inflation = _by_folds(_inverse_diagonal, products, self.sample.width).max(axis=0)
        except np.linalg.LinAlgError:
            return None
        nearness = inflation[:-1] @ self.sample.tolerance[:-1] ** 2
        return (
            products if inflation.max() < _MOST_INFLATION and nearness < FAR_FROM_ALIASED else None
        )

    def measure(
        self, masks: np.ndarray, *, cv: bool = False, vif: bool = False, condition: bool = False
    ) -> Measures:
        """Measure the models that are rows of ``masks``. What is not asked for is NaN."""
        out = Measures.unknown(len(masks))
        triangle = self.sample.triangle
        inverted = vif or condition or (cv and self.sample.rows is not None)
        for models, columns in self._batches(masks, cv):
            if self.sample.kept.all():
                rows = gather(triangle.rows, columns)
                solution = solve(rows, triangle.noise[columns], inverted=inverted)
            else:
                solution = self.sample.fit(columns)
            out.rss[models] = solution.rss
            out.rank[models] = solution.kept.sum(axis=1)
            out.aliased[models] = ~solution.kept.all(axis=1)
            if cv:
                errors = self._held_out_errors(columns, solution)
                exact = (solution.rss == 0) & (errors < self.rounding_error)
                out.cv[models] = np.where(exact, 0, errors)
            if vif:
                out.max_vif[models] = self._vifs(columns[:, :-1], solution).max(axis=1, initial=1)
            if condition:
                empty = columns.shape[1] == 1
                out.condition[models] = 1 if empty else self._conditions(columns[:, :-1], solution)
        return out

    def coefficients(self, mask: np.ndarray) -> np.ndarray:
        """One model's standardized coefficients, with 0 for the columns that it lacks."""
        used = np.append(mask[self.term_of], True)
        coef = np.zeros(self.sample.width)
        coef[used[:-1]] = self.sample.fit(used).coef
        return coef

    def repeats_smaller(
        self,
        masks: np.ndarray,
        rank: np.ndarray,
        spared: np.ndarray,
        children: Sequence[list[int]] = (),
    ) -> np.ndarray:
        """Whether a term, other than those ``spared``, can leave without loss of rank.

        A term cannot leave before its ``children``, which need it, so it is judged without them.
        """
        repeats = np.zeros(len(masks), dtype=bool)
        optional = masks & ~spared
        # Late terms first: they are the ones that show as aliased.
        for term in np.flatnonzero(optional.any(axis=0))[::-1]:
            models = np.flatnonzero(optional[:, term] & ~repeats)
            smaller, before = masks[models], rank[models]
            if children and (needed := smaller[:, children[term]].any(axis=1)).any():
                smaller[:, children[term]] = False
                before[needed] = self.measure(smaller[needed]).rank
            smaller[:, term] = False
            repeats[models] = self.measure(smaller).rank == before
        return repeats

    def cost(self, width: float, cv: bool) -> float:
        """About how many array entries it takes to measure a model of this many columns."""
        sample = self.sample
        rows = len(sample.triangle.rows) + width
        if cv:
            rows = rows + sample.n if sample.rows is not None else rows * 2 * len(sample.folds[0])
        return rows * (width + 1)

    def _batches(self, masks: np.ndarray, cv: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield models of one width, and their columns with the response's last."""
        chosen = np.ones((len(masks), len(self.term_of) + 1), dtype=bool)
        chosen[:, :-1] = masks[:, self.term_of]
        widths = chosen.sum(axis=1)
        for width in np.unique(widths):
            alike = np.flatnonzero(widths == width)
            step = max(1, int(_BATCH_ENTRIES / self.cost(width, cv)))
            for start in range(0, len(alike), step):
                models = alike[start : start + step]
                yield models, np.nonzero(chosen[models])[1].reshape(-1, width)

    def _held_out_errors(self, columns: np.ndarray, solution: Solution) -> np.ndarray:
        if self.sample.rows is not None:
            return (self._leave_one_out(columns, solution) ** 2).sum(axis=1)
        held_out = gather(self.sample.folds[1], columns)
        return (residuals(held_out, self._fold_coefficients(columns)) ** 2).sum(axis=(0, 2))

    def _fold_coefficients(self, columns: np.ndarray) -> np.ndarray:
        def from_products(products: np.ndarray) -> np.ndarray:
            pairs = columns[:, :-1, None] * products.shape[-1] + columns[:, None]
            own = products.reshape(len(products), -1).take(pairs, axis=1)
            return np.linalg.solve(own[..., :-1], own[..., -1:])[..., 0]

        def from_rows(training: np.ndarray) -> np.ndarray:
            rows = gather(training, columns)
            noise, tolerance = (
                np.broadcast_to(each[columns], (len(rows), *columns.shape))
                for each in (self.sample.triangle.noise, self.sample.tolerance)
            )
            kept = None if self._folds_have_full_rank else adding_rank(rows, tolerance, None)
            return solve(rows, noise, kept, inverted=False).coef

        if self._fold_products is None:
            return _by_folds(from_rows, self.sample.folds[0], columns.size)
        return _by_folds(from_products, self._fold_products, columns.size)

    def fold_fits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The full model's centre and standardized coefficients in each training fold."""
        return fold_fits(self.sample)

    def errors_left_out(self) -> np.ndarray:
        """The full model's standardized and weighted error on each row, when it is left out."""
        columns = np.arange(self.sample.width + 1)[None]
        return self._leave_one_out(columns, self.sample.fit(columns))[0]

    def _leave_one_out(self, columns: np.ndarray, solution: Solution) -> np.ndarray:
        rows, room = self.sample.loose_rows
        rows = gather(rows, columns)
        inverse = solution.inverse * solution.kept[..., None]
        room = room - ((rows[..., :-1] @ inverse) ** 2).sum(axis=-1)
        errors = residuals(rows, solution.coef) / np.maximum(room, LEAST_ROOM)
        for row in np.flatnonzero((room < LEAST_ROOM).any(axis=0)).tolist():
            models = np.flatnonzero(room[:, row] < LEAST_ROOM)
            used, places = np.unique(columns[models], return_inverse=True)
            training, held_out = (gather(r, places) for r in self.sample.without_row(row, used))
            coef = self.sample.fit(columns[models], training).coef
            errors[models, row] = residuals(held_out, coef)[:, 0]
        return errors

    def _conditions(self, columns: np.ndarray, solution: Solution) -> np.ndarray:
        return collinearity.condition_number(solution.factor)

    def _vifs(self, columns: np.ndarray, solution: Solution) -> np.ndarray:
        """By model and column. A wide term has its GVIF^(1/df) in its first column."""
        terms = self.term_of[columns]
        wide = self.widths[terms] > 1
        vifs = np.where(wide, 1, collinearity.column_vifs(solution))
        starts = wide & (np.diff(terms, axis=1, prepend=-1) != 0)
        for width in np.unique(self.widths[terms[starts]]):
            models, start = np.nonzero(starts & (self.widths[terms] == width))
            own = (models[:, None], start[:, None] + np.arange(width))
            log_gvif = collinearity.log_generalized_vif(
                solution.factor.mT[own], solution.inverse[own]
            )
            df = np.maximum(solution.kept[own].sum(axis=1), 1)
            vifs[models, start] = np.exp(log_gvif / df)
        return vifs


def _by_folds(
    function: Callable[..., np.ndarray], matrices: np.ndarray, columns: int
) -> np.ndarray:
    """Large folds go a few at a time, because a factorisation makes several copies."""
    entries = 1 + matrices.shape[1] * columns
    return in_batches(function, matrices, max(1, 4 * _BATCH_ENTRIES // entries), np)


def _inverse_diagonal(products: np.ndarray) -> np.ndarray:
    root = invert(np.linalg.cholesky(products, upper=True))
    return np.vecdot(root, root)
