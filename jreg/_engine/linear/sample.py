"""Hold the data in reduced form: a triangle for the fit, and a few rows for each fold."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from jreg._engine.linear.reduction import Block, ShiftedRows, complements, merge_folds, probe_mean
from jreg._engine.runtime import blas
from jreg._folds import Folds
from jreg._labels import rows_by_label
from jreg._tolerances import DEFAULT_TOL, FAR_FROM_ALIASED
from jreg.kernels._core.listed import Standardized, fit_models
from jreg.kernels._core.solve import Solution, independent, solve
from jreg.kernels._core.triangle import (
    Triangle,
    alias_tolerance,
    compress,
    shrink,
    split,
    to_triangle,
)


@dataclass(frozen=True)
class FoldRows:
    """The rows for cross-validation. They keep the intercept's column, for each fold's own mean."""

    every: np.ndarray | None = None  # only if each row is left out in turn
    held_out: tuple[np.ndarray, ...] = ()  # each fold's, reduced
    training: tuple[np.ndarray, ...] = ()  # the same, unless they are the other folds' rows

    def changed(self, change: Callable[[np.ndarray], np.ndarray]) -> "FoldRows":
        """Apply a change of columns to all the rows."""
        folds = (tuple(shrink(change(r)) for r in each) for each in (self.held_out, self.training))
        return FoldRows(None if self.every is None else change(self.every), *folds)


@dataclass(frozen=True)
class Sample:
    """The reduced data, from which any model on its columns can be fitted and cross-validated."""

    triangle: Triangle
    intercept: bool
    n: int  # rows with positive weight
    weight: float
    log_weights: float
    held_out: int  # predictions that cross-validation makes
    fold_rows: FoldRows = FoldRows()
    # The share of each column's length that may be error in the data, or one share for all.
    tol: np.ndarray | float = DEFAULT_TOL

    @property
    def tols(self) -> np.ndarray:
        return np.full(self.width + 1, self.tol)

    @functools.cached_property
    def tolerance(self) -> np.ndarray:
        """The alias tolerance of each column of the triangle."""
        return alias_tolerance(self.triangle.noise, self.tol)

    @property
    def standardized(self) -> Standardized[np.ndarray]:
        return Standardized(self.triangle.rows, self.triangle.noise, self.tolerance)

    def uncentred_lengths(self) -> np.ndarray:
        """Return each predictor's length about zero, in units of its length in the triangle."""
        triangle = self.triangle
        means = triangle.mean * (triangle.noise > 0)
        return np.hypot(1, means / triangle.scale * np.sqrt(self.weight))[:-1]

    @property
    def width(self) -> int:
        return len(self.triangle.scale) - 1

    @property
    def total(self) -> float:
        """The response's sum of squares, which is the unit of standardized errors."""
        varies = self.triangle.rows[:, -1].any()
        return float(self.triangle.scale[-1] ** 2) if varies else 0.0

    def select(self, columns: np.ndarray) -> "Sample":
        """Return the same sample with these predictors, in this order."""
        if np.array_equal(columns, np.arange(self.width)):
            return self
        columns = np.append(columns, self.width)
        with_one = self._with_intercept(columns)
        triangle = Triangle(*(field[..., columns] for field in self.triangle))
        return replace(
            self,
            triangle=triangle._replace(rows=shrink(triangle.rows)),
            fold_rows=self.fold_rows.changed(lambda rows: rows[:, with_one]),
            tol=self.tols[columns],
        )

    def combined(self, columns: np.ndarray, change: np.ndarray) -> "Sample":
        """Return the same sample with these predictors replaced by combinations of them."""
        old, first = self.triangle, int(self.intercept)

        def mixed(values: np.ndarray, offset: int = first) -> np.ndarray:
            out = values.copy()
            out[..., columns + offset] = values[..., columns + offset] @ change
            return out

        standardized = change * (old.scale * old.rows.any(axis=0))[columns, None]
        combined = old.rows[:, columns] @ standardized
        lengths = np.hypot.reduce(combined, axis=0, initial=0)
        rows, scale, noise, tol = old.rows.copy(), old.scale.copy(), old.noise.copy(), self.tols
        scale[columns] = np.where(lengths > 0, lengths, 1)
        rows[:, columns], squares = combined / scale[columns], (standardized / scale[columns]) ** 2
        noise[columns] = np.sqrt(noise[columns] ** 2 @ squares)
        tol[columns] = np.where(lengths > 0, np.sqrt(tol[columns] ** 2 @ squares), DEFAULT_TOL)
        triangle = Triangle(rows, mixed(old.shift, 0), mixed(old.centre, 0), scale, noise)
        return replace(self, triangle=triangle, fold_rows=self.fold_rows.changed(mixed), tol=tol)

    def _with_intercept(self, columns: np.ndarray) -> np.ndarray:
        return np.append(0, columns + 1) if self.intercept else columns

    @property
    def leave_one_out(self) -> bool:
        return self.fold_rows.every is not None

    @property
    def holds_each_row_once(self) -> bool:
        """Whether each row is held out once, so that no held-out error is below the RSS."""
        return not self.fold_rows.training

    @property
    def fold_count(self) -> int:
        return len(self.fold_rows.held_out)

    def fold_pairs(self, folds: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the compressed training rows and the held-out rows of these folds, in order."""
        training, held_out = self.fold_rows.training, self.fold_rows.held_out
        others = (training[fold] for fold in folds) if training else complements(held_out, folds)
        return zip(map(compress, others), (held_out[fold] for fold in folds), strict=True)

    def each_fold(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each fold's standardized training and held-out rows."""
        pairs = self.fold_pairs(np.arange(self.fold_count))
        return (split(*pair, self.triangle.scale, self.intercept) for pair in pairs)

    @functools.cached_property
    def folds(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows of `each_fold`, padded with zeros and stacked as (folds, rows, columns)."""
        lengths, width = list(map(len, self.fold_rows.held_out)), self.width + 1
        most_training = max(map(len, self.fold_rows.training), default=sum(lengths) - min(lengths))
        height = max(len(self.triangle.rows), min(most_training - self.intercept, width))
        training, held_out = (np.zeros((len(lengths), n, width)) for n in (height, max(lengths)))
        for fold, (fitted, held) in enumerate(self.each_fold()):
            training[fold, : len(fitted)], held_out[fold, : len(held)] = fitted, held
        return training, held_out

    @functools.cached_property
    def uncentred(self) -> np.ndarray:
        """A few rows with the weighted cross-products of any intercept and the predictors."""
        triangle = self.triangle
        rows = (triangle.rows * triangle.scale)[:, :-1]
        if not self.intercept:
            return rows
        means = np.append(1, triangle.mean[:-1])
        return np.vstack([means * np.sqrt(self.weight), np.pad(rows, ((0, 0), (1, 0)))])

    @functools.cached_property
    def each_row(self) -> tuple[np.ndarray, np.ndarray]:
        """Every standardized row, and 1 less its leverage on the intercept."""
        rows = self.fold_rows.every
        assert rows is not None
        ones = rows[:, 0] if self.intercept else np.zeros(len(rows))
        return self.centred(rows) / self.triangle.scale, 1 - ones**2 / self.weight

    def centred(self, rows: np.ndarray) -> np.ndarray:
        """Centre a fold's rows on the whole sample's mean, and drop the intercept's column."""
        return rows[:, 1:] - rows[:, :1] * self.triangle.centre if self.intercept else rows

    def without_row(self, row: int, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the training and held-out rows that leave one row out, on these columns."""
        assert self.fold_rows.every is not None
        rows = self.fold_rows.every[:, self._with_intercept(columns)]
        training = compress(np.delete(rows, row, axis=0))
        return split(training, rows[row : row + 1], self.triangle.scale[columns], self.intercept)

    @functools.cached_property
    def kept(self) -> np.ndarray:
        """The marks of the columns that add rank to those before them."""
        if _plainly_independent(self.triangle.rows[:, :-1], self.tolerance[:-1]):
            return np.ones(self.width, dtype=bool)
        return kept_columns(self.triangle.rows, self.tolerance, self.n - self.intercept)

    def fit(self, used: np.ndarray) -> Solution:
        """Decide rank and solve on the marked columns, which include the response."""
        return fit_models(np.flatnonzero(used), self.standardized)

    @functools.cached_property
    def full_model(self) -> Solution:
        """The fit to the `kept` columns alone."""
        return self._fit_kept(inverted=True)

    @functools.cached_property
    def least_rss(self) -> float:
        """The full model's RSS, which on thousands of columns is quicker without its inverse."""
        return float(self._fit_kept(inverted=False).rss)

    def _fit_kept(self, inverted: bool) -> Solution:
        columns = slice(None) if self.kept.all() else np.append(np.flatnonzero(self.kept), -1)
        return solve(
            self.triangle.rows[:, columns], self.triangle.noise[columns], inverted=inverted
        )


def reduce_rows(
    block: Block,
    weights: np.ndarray | None,
    length: int,
    intercept: bool,
    folds: Folds | None = None,
) -> Sample:
    """Read ``length`` rows in blocks, and return their sample."""
    positive = np.ones(length, dtype=bool) if weights is None else weights > 0
    shift = probe_mean(block, weights, length)
    shift = shift if intercept else np.zeros_like(shift)
    shifted = ShiftedRows(block, weights, shift, intercept)

    n = held_out = int(positive.sum())
    fold_rows = FoldRows()
    if folds and folds.labels is not None:
        groups = (rows for rows in rows_by_label(folds.labels) if len(rows))
        fold_rows = FoldRows(held_out=shifted.factors(groups))
        factor = merge_folds(fold_rows.held_out)
    else:
        (factor,) = shifted.factors([slice(0, length)])
    if folds and folds.leave_one_out:
        fold_rows = FoldRows(every=shifted(np.flatnonzero(positive)))
    elif folds and folds.pairs:
        training, tests = zip(*folds.pairs, strict=True)
        fold_rows = FoldRows(held_out=shifted.factors(tests), training=shifted.factors(training))
        held_out = sum(int(positive[test].sum()) for test in tests)
    triangle = to_triangle(factor, shift, intercept)
    if weights is None:
        return Sample(triangle, intercept, n, n, 0.0, held_out, fold_rows)
    log_weights = float(np.log(weights[positive]).sum())
    return Sample(triangle, intercept, n, float(weights.sum()), log_weights, held_out, fold_rows)


def _plainly_independent(columns: np.ndarray, tolerance: np.ndarray) -> bool:
    """Return whether these columns are a triangle whose VIFs leave no doubt of its rank."""
    width = len(tolerance)
    if not 0 < width <= len(columns) or columns[np.tri(len(columns), width, -1, dtype=bool)].any():
        return False
    # SciPy has its own BLAS, whose threads would spin against NumPy's. A small call wakes none.
    with blas.single_threaded() if width > 32 else contextlib.nullcontext():
        inverse, singular = lapack.dtrtri(columns[:width])
    with np.errstate(over="ignore", invalid="ignore"):
        return not singular and np.vecdot(inverse, inverse) @ tolerance**2 < FAR_FROM_ALIASED


def kept_columns(rows: np.ndarray, tolerance: np.ndarray, most: int) -> np.ndarray:
    """Mark the predictors that add rank, given that at ``most`` so many can."""
    kept = np.zeros(rows.shape[1] - 1, dtype=bool)
    # Going in steps, and stopping at full rank, spares work if columns far outnumber rows.
    step = max(len(rows), 64)
    for start in range(0, len(kept), step):
        if np.count_nonzero(kept) < min(len(rows), most):
            kept[start : start + step] = True
            (trial,) = kept.nonzero()
            kept[trial] = independent(rows[:, trial], tolerance[trial])
    return kept


def sketch(sample: Sample) -> tuple[np.ndarray, float]:
    """Return the numbers by which checkpoints and hosts recognise the data, and their tolerance.

    They depend on every fold's cross-products. Checkpoints store them, so they must not change.
    """
    triangle = sample.triangle

    def probe(length: int) -> np.ndarray:
        return np.cos(np.arange(length)) / np.sqrt(length)

    def products(rows: np.ndarray) -> np.ndarray:
        return rows @ probe(rows.shape[1]) @ rows

    folds = sample.fold_rows.held_out
    if training := sample.fold_rows.training:
        folds = tuple(rows for pair in zip(training, folds, strict=True) for rows in pair)
    pieces = [
        np.array([sample.n, sample.weight]),
        np.log(triangle.scale),
        triangle.mean / triangle.scale,
        products(triangle.rows),
        *(products(sample.centred(rows) / triangle.scale) for rows in folds),
    ]
    if sample.leave_one_out:
        pieces.append(probe(sample.n) @ sample.each_row[0])
    return np.concatenate(pieces), 1e-12 + 100 * triangle.noise.max()
