"""Fit every degree to many curves of one predictor, in batches of like length."""

from collections.abc import Iterator

import numpy as np

from jreg._engine.runtime import scheduler
from jreg._engine.runtime.runner import NUMPY, Runner
from jreg._labels import scatter, sorted_by_label
from jreg.kernels._core.polynomial import Figures, fit_every_degree

# Every group is padded to every fold, so with more folds than this a batch would be mostly padding.
MOST_FOLDS = 128
_BATCH_ENTRIES = 2**19


def fit_curves(
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    group: np.ndarray,
    fold: np.ndarray | None,
    max_degree: int,
    progress: bool | None,
    runner: Runner = NUMPY,
) -> Figures:
    """Fit each group, numbered from 0. Without ``fold``, each row is left out in turn."""
    groups = int(group.max()) + 1
    folds = 1 if fold is None else int(fold.max()) + 1
    order, counts = sorted_by_label(group * folds + (0 if fold is None else fold), groups * folds)
    starts = (np.cumsum(counts) - counts).reshape(groups, folds)
    counts = counts.reshape(groups, folds)
    figures = Figures.empty(groups, max_degree + 1)

    def fit(chosen: np.ndarray) -> None:
        place = np.arange(counts[chosen].max())
        present = (place < counts[chosen, :, None]).reshape(len(chosen), -1)
        rows = order.take(starts[chosen, :, None] + place, mode="clip").reshape(present.shape)
        batch = x[rows], y[rows], np.sqrt(weights[rows]) * present, present
        scatter(figures, chosen, runner.apply(fit_every_degree, batch, (), (max_degree, folds)))

    batches = list(_batches(counts, max_degree + 2))
    scheduler.for_each(fit, batches, groups * (max_degree + 1), "Fitting", progress)
    return figures


def _batches(counts: np.ndarray, width: int) -> Iterator[np.ndarray]:
    """Yield groups whose longest folds are within a factor of 1.5, so that little is padding."""
    longest, folds = counts.max(axis=1), counts.shape[1]
    classes = np.ceil(np.log(np.maximum(longest, 1)) / np.log(1.5))
    for length in np.unique(classes):
        alike = np.flatnonzero(classes == length)
        height = longest[alike].max()
        entries = width * (folds * height + folds * min(folds * height, 10 * width) + 4 * width**2)
        batches = -(-len(alike) * entries // _BATCH_ENTRIES)
        yield from np.array_split(alike, min(len(alike), batches))
