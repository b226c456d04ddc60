"""One pass over the rows, leaving a triangle for the fit and one for each fold."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import lapack

from jreg._engine.runtime import blas
from jreg._folds import Folds
from jreg._labels import rows_by_label
from jreg._threads import in_threads
from jreg._tolerances import DEFAULT_TOL, EXACT_TOL, FAR_FROM_ALIASED
from jreg.kernels.solve import Solution, fit, independent, solve
from jreg.kernels.triangle import Triangle, alias_tolerance, compress, shrink, split, standardize

# Gives the predictors and then the response on some rows, with shape (columns, rows).
Block = Callable[[slice | np.ndarray], np.ndarray]

_BLOCK_ENTRIES, _WORTH_PRODUCTS = 2**17, 2**15
# Blocks of many columns, and the triangles that wait to be merged, stay near this size.
_MOST_ENTRIES = 2**24
_FOLDS_AT_ONCE = 32
# Cross-products lose as many digits as the largest VIF has, counting the response's.
_MOST_INFLATION = 1e3


@dataclass(frozen=True)
class Sample:
    """The data, reduced. Parts keep the intercept's column, because each fold has its own mean."""

    triangle: Triangle
    intercept: bool
    n: int  # rows with positive weight
    weight: float
    log_weights: float
    held_out: int  # predictions that cross-validation makes
    # One of three: every row, a partition into folds, or (training, held-out) pairs.
    rows: np.ndarray | None = None
    parts: tuple[np.ndarray, ...] = ()
    pairs: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    # The share of each column's length that may be error in the data, or one share for all.
    tol: np.ndarray | float = DEFAULT_TOL

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickles from releases up to 0.2.0 keep the tolerance that decided their rank."""
        vars(self).update({"tol": EXACT_TOL} | state)

    @property
    def tols(self) -> np.ndarray:
        return np.full(self.width + 1, self.tol)

    @functools.cached_property
    def tolerance(self) -> np.ndarray:
        """The alias tolerance of each column of the triangle."""
        return alias_tolerance(self.triangle.noise, self.tol)

    def uncentred_lengths(self) -> np.ndarray:
        """Each predictor's length about zero, in units of its length in the triangle."""
        triangle = self.triangle
        means = (triangle.shift + triangle.centre) * (triangle.noise > 0)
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
        """The same sample with these predictors, in this order."""
        if np.array_equal(columns, np.arange(self.width)):
            return self
        columns = np.append(columns, self.width)
        with_one = self._with_intercept(columns)
        triangle = Triangle(*(field[..., columns] for field in self.triangle))
        return replace(
            self,
            triangle=triangle._replace(rows=shrink(triangle.rows)),
            rows=None if self.rows is None else self.rows[:, with_one],
            parts=tuple(shrink(part[:, with_one]) for part in self.parts),
            pairs=tuple((shrink(a[:, with_one]), shrink(b[:, with_one])) for a, b in self.pairs),
            tol=self.tols[columns],
        )

    def combined(self, columns: np.ndarray, change: np.ndarray) -> "Sample":
        """The same sample with these predictors replaced by combinations of them."""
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
        return replace(
            self,
            triangle=Triangle(rows, mixed(old.shift, 0), mixed(old.centre, 0), scale, noise),
            rows=None if self.rows is None else mixed(self.rows),
            parts=tuple(map(mixed, self.parts)),
            pairs=tuple((mixed(a), mixed(b)) for a, b in self.pairs),
            tol=tol,
        )

    def _with_intercept(self, columns: np.ndarray) -> np.ndarray:
        return np.append(0, columns + 1) if self.intercept else columns

    @property
    def leave_one_out(self) -> bool:
        return self.rows is not None

    @property
    def holds_each_row_once(self) -> bool:
        """If so, no model's held-out error is below its RSS."""
        return not self.pairs

    @property
    def fold_count(self) -> int:
        return len(self.pairs or self.parts)

    def fold_pairs(self, folds: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The compressed training rows and the held-out rows of these folds, in rising order."""
        if self.pairs:
            pairs: Iterable[tuple[np.ndarray, np.ndarray]] = (self.pairs[fold] for fold in folds)
        else:
            pairs = _with_complements(self.parts, folds)
        return ((compress(training), held_out) for training, held_out in pairs)

    def each_fold(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Standardized training and held-out rows."""
        pairs = self.fold_pairs(np.arange(self.fold_count))
        return (split(*pair, self.triangle.scale, self.intercept) for pair in pairs)

    @functools.cached_property
    def folds(self) -> tuple[np.ndarray, np.ndarray]:
        """`each_fold`, stacked with shape (folds, rows, columns) and padded with zeros."""
        pairs, width = self.pairs or [(part[:0], part) for part in self.parts], self.width + 1
        most_training, most_held = np.max([list(map(len, pair)) for pair in pairs], axis=0)
        if not self.pairs:
            most_training = sum(map(len, self.parts)) - min(map(len, self.parts))
        height = max(len(self.triangle.rows), min(most_training - self.intercept, width))
        training, held_out = (np.zeros((len(pairs), rows, width)) for rows in (height, most_held))
        for fold, (fitted, held) in enumerate(self.each_fold()):
            training[fold, : len(fitted)], held_out[fold, : len(held)] = fitted, held
        return training, held_out

    @functools.cached_property
    def uncentred(self) -> np.ndarray:
        """Few rows with the weighted cross-products of any intercept and the predictors."""
        triangle = self.triangle
        rows = (triangle.rows * triangle.scale)[:, :-1]
        if not self.intercept:
            return rows
        means = np.append(1, (triangle.shift + triangle.centre)[:-1])
        return np.vstack([means * np.sqrt(self.weight), np.pad(rows, ((0, 0), (1, 0)))])

    @functools.cached_property
    def loose_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """For leave-one-out: the standardized rows, and 1 less their leverage on the intercept."""
        assert self.rows is not None
        if not self.intercept:
            return self.rows / self.triangle.scale, np.ones(len(self.rows))
        centred = self.rows[:, 1:] - self.rows[:, :1] * self.triangle.centre
        return centred / self.triangle.scale, 1 - self.rows[:, 0] ** 2 / self.weight

    def without_row(self, row: int, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For leave-one-out: one fold's training and held-out rows, on these columns."""
        assert self.rows is not None
        rows = self.rows[:, self._with_intercept(columns)]
        training = compress(np.delete(rows, row, axis=0))
        return split(training, rows[row : row + 1], self.triangle.scale[columns], self.intercept)

    @functools.cached_property
    def kept(self) -> np.ndarray:
        """Which columns add rank to those before them."""
        if _plainly_independent(self.triangle.rows[:, :-1], self.tolerance[:-1]):
            return np.ones(self.width, dtype=bool)
        return kept_columns(self.triangle.rows, self.tolerance, self.n - self.intercept)

    def fit(self, columns: np.ndarray, rows: np.ndarray | None = None) -> Solution:
        """Decide rank and solve on these columns, the response's last, or on other rows of them."""
        rows = gather(self.triangle.rows, columns) if rows is None else rows
        return fit(rows, self.triangle.noise[columns], self.tolerance[columns])

    @functools.cached_property
    def full_model(self) -> Solution:
        """The fit to the `kept` columns alone."""
        columns = np.append(np.flatnonzero(self.kept), self.width)
        return solve(self.triangle.rows[:, columns], self.triangle.noise[columns])


def _plainly_independent(columns: np.ndarray, tolerance: np.ndarray) -> bool:
    """Whether these columns are a triangle whose VIFs leave no doubt of its rank."""
    width = len(tolerance)
    if not 0 < width <= len(columns) or columns[np.tri(len(columns), width, -1, dtype=bool)].any():
        return False
    # SciPy has its own BLAS, whose threads would spin against NumPy's. A small call wakes none.
    with blas.single_threaded() if width > 32 else contextlib.nullcontext():
        inverse, singular = lapack.dtrtri(columns[:width])
    with np.errstate(over="ignore", invalid="ignore"):
        return not singular and np.vecdot(inverse, inverse) @ tolerance**2 < FAR_FROM_ALIASED


def kept_columns(rows: np.ndarray, tolerance: np.ndarray, most: int) -> np.ndarray:
    """Mark the predictors that add rank, of which there are at ``most`` so many."""
    kept = np.zeros(rows.shape[1] - 1, dtype=bool)
    # In steps, so that far more columns than rows cost no more than the rows.
    step = max(len(rows), 64)
    for start in range(0, len(kept), step):
        if np.count_nonzero(kept) < min(len(rows), most):
            kept[start : start + step] = True
            (trial,) = kept.nonzero()
            kept[trial] = independent(rows[:, trial], tolerance[trial])
    return kept


def gather(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each model's columns of (..., rows, all columns), with shape (..., models, rows, columns)."""
    return rows.mT[..., columns, :].mT


def row_blocks(rows: int, columns: int) -> Iterator[slice]:
    step = max(_BLOCK_ENTRIES // columns, min(8 * columns, _MOST_ENTRIES // columns), 1)
    return (slice(start, start + step) for start in range(0, rows, step))


def probe_mean(block: Block, weights: np.ndarray | None, length: int) -> np.ndarray:
    """Any value near the mean will do as a shift: the intercept's column takes up the rest."""
    step = 1 + length // 1024
    spread = np.arange(0, length, step) if weights is None else np.flatnonzero(weights)[::step]
    return np.average(block(spread), axis=1, weights=None if weights is None else weights[spread])


@dataclass(frozen=True)
class ShiftedRows:
    """The weighted rows of any intercept's column and ``block - shift``."""

    block: Block
    weights: np.ndarray | None
    shift: np.ndarray
    intercept: bool

    def __call__(self, rows: slice | np.ndarray) -> np.ndarray:
        values = self.block(rows)
        out = np.empty((len(values) + self.intercept, values.shape[1]))
        out[:1] = 1
        np.subtract(values, self.shift[:, None], out=out[int(self.intercept) :])
        if self.weights is not None:
            out *= np.sqrt(self.weights[rows])
        return out.T

    def factors(self, groups: Iterable[slice | np.ndarray]) -> list[np.ndarray]:
        """For each group of rows, or slice of all rows, a few with its cross-products."""
        width, factors = len(self.shift) + self.intercept, []
        for rows in groups:
            blocks: list[Any] = (
                list(row_blocks(rows.stop, width))
                if isinstance(rows, slice)
                else [rows[part] for part in row_blocks(max(len(rows), 1), width)]
            )
            factors.append(_factor(self, blocks))
        return factors


def reduce_rows(
    block: Block,
    weights: np.ndarray | None,
    length: int,
    intercept: bool,
    folds: Folds | None = None,
) -> Sample:
    """Read ``length`` rows in blocks."""
    positive = np.ones(length, dtype=bool) if weights is None else weights > 0
    shift = probe_mean(block, weights, length)
    shift = shift if intercept else np.zeros_like(shift)
    shifted = ShiftedRows(block, weights, shift, intercept)

    n = held_out = int(positive.sum())
    pieces: dict = {}
    if folds and folds.labels is not None:
        parts = tuple(shifted.factors(r for r in rows_by_label(folds.labels) if len(r)))
        pieces["parts"] = parts
        step = max(1, _MOST_ENTRIES // max(part.size for part in parts))
        factor = _factor(
            np.concatenate, [parts[at : at + step] for at in range(0, len(parts), step)]
        )
    else:
        (factor,) = shifted.factors([slice(0, length)])
    if folds and folds.leave_one_out:
        pieces["rows"] = shifted(np.flatnonzero(positive))
    elif folds and folds.pairs:
        pieces["pairs"] = tuple(tuple(shifted.factors(pair)) for pair in folds.pairs)
        held_out = sum(int(positive[test].sum()) for _, test in folds.pairs)
    triangle = standardize(compress(factor), shift, intercept)
    if weights is None:
        return Sample(triangle, intercept, n, n, 0.0, held_out, **pieces)
    log_weights = float(np.log(weights[positive]).sum())
    return Sample(triangle, intercept, n, float(weights.sum()), log_weights, held_out, **pieces)


def _factor(read: Callable[[Any], np.ndarray], blocks: Sequence[Any]) -> np.ndarray:
    """Reduce many rows by cross-products, which beat QR, if they lose few digits."""

    def products(block: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            return block.T @ block

    first, others = read(blocks[0]), blocks[1:]
    if not others and (first.size < _WORTH_PRODUCTS or len(first) < 4 * first.shape[1]):
        return shrink(first)
    with blas.single_threaded():
        # A block with few rows for its columns says little about their VIFs.
        gram, telling = products(first), len(first) >= 4 * first.shape[1] or not others
        del first  # so that later blocks reuse its pages
        factor = _cholesky(gram) if telling else gram
        if factor is not None and others:
            later = in_threads(lambda rows: products(read(rows)), others)
            factor = _cholesky(functools.reduce(np.add, later, gram))
        if factor is not None:
            return factor
        del gram
        if telling:
            return merge(in_threads(lambda rows: shrink(read(rows)), blocks))
    # Blocks this wide are held one at a time, and BLAS's own threads share the work.
    return merge(map(read, blocks))


def _cholesky(gram: np.ndarray) -> np.ndarray | None:
    lengths = np.sqrt(np.diag(gram))
    if not ((lengths > 1e-100) & (lengths < 1e100)).all():
        return None
    factor, failed = lapack.dpotrf(gram / lengths / lengths[:, None])
    if failed or not (lapack.dtrtri(factor)[0] ** 2).sum(axis=1).max() < _MOST_INFLATION:
        return None
    return factor * lengths


def merge(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """Few rows with the cross-products of all the blocks."""
    pending: list[np.ndarray] = []
    for block in blocks:
        pending.append(shrink(block))
        if len(pending) == 16 or (
            len(pending) > 1 and sum(each.size for each in pending) > _MOST_ENTRIES
        ):
            pending = [shrink(np.concatenate(pending))]
    return pending[0] if len(pending) == 1 else shrink(np.concatenate(pending))


def _with_complements(
    parts: Sequence[np.ndarray], wanted: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each wanted part, all the others and itself. Parts go in groups, so that few are held."""
    heavy = len(parts) <= _FOLDS_AT_ONCE and len(parts) * parts[0].shape[1] ** 2 > 4 * _MOST_ENTRIES
    # The running merges below cost as much as three complements, and hold a triangle each.
    if len(wanted) <= 3 or heavy:
        yield from ((merge([*parts[:fold], *parts[fold + 1 :]]), parts[fold]) for fold in wanted)
        return
    size = max(_FOLDS_AT_ONCE, math.isqrt(len(parts)))
    groups = [parts[start : start + size] for start in range(0, len(parts), size)]
    outside = _complements([merge(own) for own in groups]) if len(groups) > 1 else [parts[0][:0]]
    for number, (own, others) in enumerate(zip(groups, outside, strict=True)):
        if len(places := wanted[wanted // size == number] % size):
            pairs = zip(_complements(own, others), own, strict=True)
            yield from itertools.compress(pairs, np.bincount(places))


def _complements(
    parts: Sequence[np.ndarray], outside: np.ndarray | None = None
) -> Iterator[np.ndarray]:
    """For each part, all the others and any rows ``outside``, from running merges each way."""

    def running(parts: Iterable[np.ndarray], initial: np.ndarray) -> Iterator[np.ndarray]:
        return itertools.accumulate(parts, lambda a, b: merge([a, b]), initial=initial)

    empty = parts[0][:0]
    before = running(parts[:-1], empty if outside is None else outside)
    after = reversed(list(running(parts[:0:-1], empty)))
    return (np.concatenate(pair) for pair in zip(before, after, strict=True))
