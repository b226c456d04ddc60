"""Replace many rows by a few with the same cross-products, holding one block at a time."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack

from jreg._engine.runtime import blas
from jreg._threads import in_threads
from jreg.kernels._core.factor import most_inflation
from jreg.kernels._core.triangle import shrink

# Gives the predictors and then the response on some rows, with shape (columns, rows).
Block = Callable[[slice | np.ndarray], np.ndarray]

# A block fits in the cache. One of fewer entries than the second figure is quickest by QR.
_BLOCK_ENTRIES, _WORTH_PRODUCTS = 2**17, 2**15
# Blocks of many columns, and the triangles that wait to be merged, stay near this size.
_MOST_ENTRIES = 2**24
_FOLDS_AT_ONCE, _WIDE = 32, 1024


def row_blocks(rows: int, columns: int) -> Iterator[slice]:
    step = max(_BLOCK_ENTRIES // columns, min(8 * columns, _MOST_ENTRIES // columns), 1)
    return (slice(start, start + step) for start in range(0, rows, step))


def probe_mean(block: Block, weights: np.ndarray | None, length: int) -> np.ndarray:
    """Return the mean of about 1,000 rows as a shift. The intercept's column takes up the rest."""
    step = 1 + length // 1024
    spread = np.arange(0, length, step) if weights is None else np.flatnonzero(weights)[::step]
    return np.average(block(spread), axis=1, weights=None if weights is None else weights[spread])


@dataclass(frozen=True)
class ShiftedRows:
    """A reader of weighted rows, which hold any intercept's column and then ``block - shift``."""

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

    def factors(self, groups: Iterable[slice | np.ndarray]) -> tuple[np.ndarray, ...]:
        """Reduce each group of rows, given as their indices or as the slice of all rows."""
        return tuple(_factor(self, self._blocks(rows)) for rows in groups)

    def _blocks(self, rows: slice | np.ndarray) -> list:
        width = len(self.shift) + self.intercept
        if isinstance(rows, slice):
            return list(row_blocks(rows.stop, width))
        return [rows[block] for block in row_blocks(max(len(rows), 1), width)]


def _factor(read: Callable[[Any], np.ndarray], blocks: Sequence[Any]) -> np.ndarray:
    """Reduce blocks by cross-products if those lose few digits, and otherwise by the slower QR."""

    def products(block: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            return block.T @ block

    first, others = read(blocks[0]), blocks[1:]
    if not others and (first.size < _WORTH_PRODUCTS or len(first) < 4 * first.shape[1]):
        return shrink(first)
    # On many columns BLAS's own threads share a block's work, and on few each core takes a block.
    wide = first.shape[1] >= _WIDE
    with blas.every_thread(first.size) if wide else blas.single_threaded():
        # A block with few rows for its columns says little about their VIFs.
        gram, telling = products(first), len(first) >= 4 * first.shape[1] or not others
        del first  # so that later blocks reuse its pages
        factor = _cholesky(gram) if telling else gram
        if factor is not None and others:
            later = (map if wide else in_threads)(lambda rows: products(read(rows)), others)
            factor = _cholesky(functools.reduce(np.add, later, gram))
        if factor is not None:
            return factor
        del gram
        if telling and not wide:
            return merge(in_threads(lambda rows: shrink(read(rows)), blocks))
    # Blocks this wide are held one at a time, and BLAS's own threads share the work.
    return merge(map(read, blocks))


def _cholesky(gram: np.ndarray) -> np.ndarray | None:
    """Return the Cholesky factor, or None if it would lose too many digits."""
    lengths = np.sqrt(np.diag(gram))
    # Outside this range, some products may have overflowed or underflowed.
    if not ((lengths > 1e-100) & (lengths < 1e100)).all():
        return None
    factor, failed = lapack.dpotrf(gram / lengths / lengths[:, None])
    if failed or not (lapack.dtrtri(factor)[0] ** 2).sum(axis=1).max() < most_inflation(gram.dtype):
        return None
    return factor * lengths


def merge(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """Return a few rows with the cross-products of all the blocks."""
    pending: list[np.ndarray] = []
    for block in blocks:
        pending.append(shrink(block))
        large = len(pending) > 1 and sum(each.size for each in pending) > _MOST_ENTRIES
        if large or len(pending) == 16:
            pending = [shrink(np.concatenate(pending))]
    return pending[0] if len(pending) == 1 else shrink(np.concatenate(pending))


def merge_folds(folds: Sequence[np.ndarray]) -> np.ndarray:
    """Do what `merge` does for the folds' rows, by cross-products where those will do."""
    step = max(1, _MOST_ENTRIES // max(rows.size for rows in folds))
    return _factor(np.concatenate, [folds[at : at + step] for at in range(0, len(folds), step)])


def complements(folds: Sequence[np.ndarray], wanted: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the other folds' rows for each wanted fold in rising order, holding few at a time."""
    heavy = len(folds) <= _FOLDS_AT_ONCE and len(folds) * folds[0].shape[1] ** 2 > 4 * _MOST_ENTRIES
    # The running merges below cost as much as three complements, and hold a triangle each.
    if len(wanted) <= 3 or heavy:
        yield from (merge([*folds[:fold], *folds[fold + 1 :]]) for fold in wanted)
        return
    size = max(_FOLDS_AT_ONCE, math.isqrt(len(folds)))
    groups = [folds[start : start + size] for start in range(0, len(folds), size)]
    none = folds[0][:0]
    outside = _complements([merge(own) for own in groups], none) if len(groups) > 1 else [none]
    for number, (own, others) in enumerate(zip(groups, outside, strict=True)):
        if len(places := wanted[wanted // size == number] % size):
            yield from itertools.compress(_complements(own, others), np.bincount(places))


def _complements(folds: Sequence[np.ndarray], outside: np.ndarray) -> Iterator[np.ndarray]:
    """Yield for each fold all the others and the rows ``outside``, by running merges each way."""

    def running(folds: Iterable[np.ndarray], initial: np.ndarray) -> Iterator[np.ndarray]:
        return itertools.accumulate(folds, lambda a, b: merge([a, b]), initial=initial)

    before, after = running(folds[:-1], outside), reversed(list(running(folds[:0:-1], outside[:0])))
    return (np.concatenate(pair) for pair in zip(before, after, strict=True))
