"""Fit every degree to many curves of one predictor, in batches of like length."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jreg._engine.runtime import scheduler
from jreg._engine.runtime.hardware import Hardware
from jreg._engine.runtime.runner import NUMPY, Runner, padded, round_down, round_finely, round_up
from jreg._labels import scatter, sorted_by_label
from jreg.kernels._core.arrays import Array, namespace
from jreg.kernels._core.polynomial import Figures, fit_every_degree

# Every group is padded to every fold, so with more folds than this a batch would be mostly padding.
MOST_FOLDS = 128
# A batch works in about this many array entries on NumPy, or sends accelerators this many rows.
_BATCH_ENTRIES, _SENT_ROWS = 2**19, 2**19
# The longest fold of a batch is at most so many times another group's, on NumPy and if compiled.
_SPREAD, _COMPILED_SPREAD = 1.5, 4
_COUNTED_ROWS = 2**16


class _Shape(NamedTuple):
    """The shape that each curve of a batch is padded to."""

    folds: int
    height: int  # the rows of each fold
    width: int  # the degrees and the response

    @property
    def entries(self) -> int:
        return self.width * (self.folds * self.height + self.width**2 // 2)

    @property
    def device_bytes(self) -> int:
        folds, height, width = self
        training = folds * min(folds * min(height, width), 10 * width)
        return 8 * width * (8 * folds * height + 4 * training + 16 * width**2)


@dataclass(frozen=True)
class _Batch:
    groups: np.ndarray
    shape: _Shape
    runner: Runner
    buffer: int

    def __len__(self) -> int:
        return len(self.groups)


def fit_curves(
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    group: np.ndarray,
    fold: np.ndarray | None,
    max_degree: int,
    hardware: Hardware,
    progress: bool | None,
) -> Figures:
    """Fit each group, numbered from 0. Without ``fold``, each row is left out in turn."""
    labels = np.zeros(len(x), np.uint8) if fold is None else fold.astype(np.uint8)
    folds, columns = 1 if fold is None else max(int(labels.max()) + 1, 2), [x, y, weights, labels]
    if (starts := _starts_if_sorted(group)) is None:
        order, lengths = sorted_by_label(group)
        columns = [column.take(order) for column in columns]
        starts = np.append(0, np.cumsum(lengths))
    counts, groups = _rows_in_folds(columns[-1], starts, folds), len(starts) - 1
    figures = Figures.empty(groups, max_degree + 1)

    def fit(batch: _Batch) -> None:
        chosen, shape = batch.groups, batch.shape
        own = (_runs(column, starts[chosen], folds * shape.height) for column in columns)
        items, sizes = (*own, counts[chosen]), (batch.buffer, 1, shape.device_bytes)
        found = batch.runner.map(fit_padded, items, (), (max_degree,), *sizes)
        adjacent = chosen[-1] - chosen[0] < len(chosen)
        scatter(figures, slice(chosen[0], chosen[-1] + 1) if adjacent else chosen, found)

    classes = _classes(functools.reduce(np.maximum, counts.T), folds, max_degree + 2, hardware)
    batches = [batch for each in classes for batch in _batches(*each)]
    scheduler.for_each(fit, batches, groups * (max_degree + 1), "Fitting", progress)
    return figures


def fit_padded(
    x: Array, y: Array, weights: Array, fold: Array, counts: Array, degree: int
) -> Figures[Array]:
    """Fit curves that have ``counts`` rows in each fold, in any order, and then padding."""
    xp, (curves, length), folds = namespace(x), x.shape, counts.shape[1]
    ends, places = xp.cumsum(counts, axis=1), xp.arange(length // folds)
    present = (places < counts[..., None]).reshape(x.shape)
    if folds > 1:
        order = xp.argsort(xp.where(xp.arange(length) < ends[:, -1:], fold, folds), stable=True)
        firsts = length * xp.arange(curves)[:, None]
        rows = (order + firsts).take((ends - counts + firsts)[..., None] + places, mode="clip")
        x, y, weights = (each.take(rows).reshape(x.shape) for each in (x, y, weights))
    return fit_every_degree(x, y, xp.sqrt(weights) * present, present, degree, folds)


def _starts_if_sorted(group: np.ndarray) -> np.ndarray | None:
    """Return each group's first row and then the number of rows, or None if they are mixed."""
    changes = group[1:] != group[:-1]
    if np.count_nonzero(changes) != group[-1]:
        return None
    starts = np.concatenate([[0], np.flatnonzero(changes) + 1, [len(group)]])
    return starts if (group[starts[:-1]] == np.arange(len(starts) - 1)).all() else None


def _rows_in_folds(fold: np.ndarray, starts: np.ndarray, folds: int) -> np.ndarray:
    """Count the rows of each group and fold, in blocks of groups that fit in the cache."""
    counts, lengths = np.empty((len(starts) - 1, folds), np.int32), np.diff(starts)
    step = max(1, _COUNTED_ROWS * len(counts) // len(fold))
    for first in range(0, len(counts), step):
        own = counts[first : first + step]
        cells = np.arange(0, own.size, folds).repeat(lengths[first : first + step])
        cells += fold[starts[first] : starts[first + len(own)]]
        own[:] = np.bincount(cells, minlength=own.size).reshape(own.shape)
    return counts


def _runs(values: np.ndarray, starts: np.ndarray, length: int) -> np.ndarray:
    """Return ``length`` values from each of some rising starts, and copy only if that is needed."""
    first, end = starts[0], starts[-1] + length
    own = padded(values[first:end], end - first)
    if (np.diff(starts) == length).all():
        return own.reshape(-1, length)
    return sliding_window_view(own, length)[starts - first]


def _batches(groups: np.ndarray, runner: Runner, shape: _Shape) -> Iterator[_Batch]:
    buffer = max(1, _BATCH_ENTRIES // shape.entries)
    if runner.compiled:
        # A degree's figures take as much room as two rows.
        most = _SENT_ROWS // runner.total(shape.folds * shape.height + 2 * shape.width)
        buffer = min(round_down(most), round_up(-(-len(groups) // runner.total(1)), 1, 4))
    for start in range(0, len(groups), step := runner.total(buffer)):
        yield _Batch(groups[start : start + step], shape, runner, buffer)


def _classes(
    longest: np.ndarray, folds: int, width: int, hardware: Hardware
) -> Iterator[tuple[np.ndarray, Runner, _Shape]]:
    """Yield groups of like length, given their ``longest`` folds, and where to fit them.

    An accelerator takes a few wide classes, and only those that repay a compilation.
    """
    left = np.ones(len(longest), dtype=bool)
    for alike in _by_length(longest, _COMPILED_SPREAD):
        shape = _Shape(folds, round_finely(int(longest[alike].max())), width)
        if len(alike) * shape.entries >= hardware.tuning.curve_entries_to_compile:
            runner = hardware.double
            if runner.wide and shape.device_bytes <= runner.most_bytes:
                left[alike] = False
                yield alike, runner, shape
    rest = np.flatnonzero(left)
    for alike in _by_length(longest[rest], _SPREAD):
        yield rest[alike], NUMPY, _Shape(folds, int(longest[rest[alike]].max()), width)


def _by_length(lengths: np.ndarray, spread: float) -> Iterator[np.ndarray]:
    """Yield the places of lengths that are within a factor of each other, the longest first."""
    left = np.arange(len(lengths))
    while len(left):
        alike = lengths[left] * spread >= lengths[left].max()
        yield left[alike]
        left = left[~alike]
