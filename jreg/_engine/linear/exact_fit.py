"""Measure listed models. Screens only nominate models, and the figures from here decide."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jreg._engine.linear.sample import Sample
from jreg._engine.runtime.tuning import Tuning
from jreg._tolerances import FAR_FROM_ALIASED
from jreg.kernels._core import listed
from jreg.kernels._core.collinearity import column_vifs, log_generalized_vif
from jreg.kernels._core.listed import Standardized, by_folds
from jreg.kernels._core.solve import Solution, independent, invert, residuals

_BATCH_ENTRIES = 2**19
# Leave-one-out divides by 1 - leverage, which keeps 11 digits here. Rows below it are refitted.
LEAST_UNEXPLAINED = 1e-5
# A fold solved from cross-products errs by about eps times its largest VIF, counting the
# response's. Under this limit that is 4e-13, well inside a tie. Above it, folds use QR.
_MOST_INFLATION = 2e3


class Measures(NamedTuple):
    """Each model's figures. Errors are shares of the total, and ``rank`` omits the intercept."""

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
    columns: np.ndarray  # each column's place in the design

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
        """An error that an exact fit stays under, even on held-out rows."""
        # The factor of 100 and the floor are judgements of how far a fold may magnify the noise.
        return max(1e-9, 100 * self.sample.triangle.noise.max()) ** 2

    @functools.cached_property
    def folds_have_full_rank(self) -> bool:
        training, tolerance = self.sample.folds[0], self.sample.tolerance[:-1]

        def kept(training: np.ndarray) -> np.ndarray:
            return independent(training[..., :-1], np.tile(tolerance, (len(training), 1)))

        return bool(self.sample.kept.all() and by_folds(kept, training, len(tolerance)).all())

    @functools.cached_property
    def fold_products(self) -> np.ndarray | None:
        """Each training fold's cross-products, if every model keeps about 12 digits in them."""
        if not self.sample.kept.all():
            return None
        training = self.sample.folds[0]
        products = training.mT @ training
        try:
            inflation = by_folds(_inverse_diagonal, products, self.sample.width).max(axis=0)
        except np.linalg.LinAlgError:
            return None
        nearness = inflation[:-1] @ self.sample.tolerance[:-1] ** 2
        accurate = inflation.max() < _MOST_INFLATION and nearness < FAR_FROM_ALIASED
        return products if accurate else None

    def measure(
        self, masks: np.ndarray, *, cv: bool = False, vif: bool = False, condition: bool = False
    ) -> Measures:
        """Measure the models that are rows of ``masks``. What is not asked for is NaN."""
        out, sample = Measures.unknown(len(masks)), self.sample
        inverted = vif or condition or (cv and sample.leave_one_out)
        data, full_rank = sample.standardized, bool(sample.kept.all())
        for models, columns in self._batches(masks, cv):
            solution = listed.fit_models(columns, data, full_rank, inverted)
            out.rss[models] = solution.rss
            out.rank[models] = solution.kept.sum(axis=1)
            out.aliased[models] = ~solution.kept.all(axis=1)
            if cv:
                errors = self._held_out_errors(columns, solution)
                out.cv[models] = self.without_rounding(errors, solution.rss)
            if vif:
                out.max_vif[models] = self._vifs(columns[:, :-1], solution).max(axis=1, initial=1)
            if condition:
                empty = columns.shape[1] == 1
                out.condition[models] = 1 if empty else self._conditions(columns[:, :-1], solution)
        return out

    def without_rounding(self, held_out: np.ndarray, rss: np.ndarray) -> np.ndarray:
        """Give an exact fit a held-out error of 0, if that error is only rounding."""
        return np.where((rss == 0) & (held_out < self.rounding_error), 0, held_out)

    def coefficients(self, mask: np.ndarray) -> np.ndarray:
        """Return one model's standardized coefficients, with 0 for the columns that it lacks."""
        used, coef = mask[self.term_of], np.zeros(self.sample.width)
        coef[used] = self.sample.fit(np.append(used, True)).coef
        return coef

    def repeats_smaller(
        self,
        masks: np.ndarray,
        rank: np.ndarray,
        spared: np.ndarray,
        children: Sequence[list[int]] = (),
    ) -> np.ndarray:
        """Mark the models that a term, other than those ``spared``, can leave at no loss of rank.

        A term cannot leave before its ``children``, which need it, so it is judged without them.
        """
        repeats = np.zeros(len(masks), dtype=bool)
        optional = masks & ~spared
        # Late terms are tried first, because they are the ones that show as aliased.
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
        """Estimate how many array entries it takes to measure a model of this many columns."""
        sample = self.sample
        rows = len(sample.triangle.rows) + width
        if cv:
            rows = rows + sample.n if sample.leave_one_out else rows * 2 * len(sample.folds[0])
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
        if self.sample.leave_one_out:
            return (self._leave_one_out(columns, solution) ** 2).sum(axis=1)
        training, held_out = self.sample.folds
        if (products := self.fold_products) is not None:
            return listed.errors_from_products(columns, products, held_out)
        fitted = self.sample.standardized._replace(rows=training)
        return listed.held_out_errors(columns, fitted, held_out, self.folds_have_full_rank)

    def errors_left_out(self) -> np.ndarray:
        """Return the full model's standardized and weighted residual on each row left out."""
        columns = np.arange(self.sample.width + 1)[None]
        solution = listed.fit_models(columns, self.sample.standardized)
        return self._leave_one_out(columns, solution)[0]

    def _leave_one_out(self, columns: np.ndarray, solution: Solution) -> np.ndarray:
        sample = self.sample
        errors, unexplained = listed.left_out_residuals(
            columns, solution, *sample.each_row, LEAST_UNEXPLAINED
        )
        doubtful = unexplained < LEAST_UNEXPLAINED
        for row in np.flatnonzero(doubtful.any(axis=0)).tolist():
            models = np.flatnonzero(doubtful[:, row])
            used, places = np.unique(columns[models], return_inverse=True)
            training, held_out = sample.without_row(row, used)
            fold = Standardized(training, sample.triangle.noise[used], sample.tolerance[used])
            coef = listed.fit_models(places, fold).coef
            errors[models, row] = residuals(listed.gather(held_out, places), coef)[:, 0]
        return errors

    def _conditions(self, columns: np.ndarray, solution: Solution) -> np.ndarray:
        singular = np.linalg.svd(solution.factor, compute_uv=False)
        return singular[:, 0] / singular[:, -1]

    def _vifs(self, columns: np.ndarray, solution: Solution) -> np.ndarray:
        """Return VIFs by model and column. A wide term has its GVIF^(1/df) in its first column."""
        terms = self.term_of[columns]
        wide = self.widths[terms] > 1
        vifs = np.where(wide, 1, column_vifs(solution))
        starts = wide & (np.diff(terms, axis=1, prepend=-1) != 0)
        for width in np.unique(self.widths[terms[starts]]):
            models, start = np.nonzero(starts & (self.widths[terms] == width))
            own = (models[:, None], start[:, None] + np.arange(width))
            log_gvif = log_generalized_vif(solution.factor.mT[own], solution.inverse[own])
            df = np.maximum(solution.kept[own].sum(axis=1), 1)
            vifs[models, start] = np.exp(log_gvif / df)
        return vifs


def _inverse_diagonal(products: np.ndarray) -> np.ndarray:
    root = invert(np.linalg.cholesky(products, upper=True))
    return np.vecdot(root, root)


def models_per_job(problem: Problem, masks: np.ndarray, cv: bool, tuning: Tuning) -> int:
    width = masks.sum(axis=0)[problem.term_of].sum() / max(len(masks), 1)
    return max(1, int(tuning.job_entries / (problem.cost(width, cv) + masks.shape[1])))
