"""Fit every degree to many curves of one predictor, in batches of like length."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jreg._engine.runtime import scheduler
from jreg._engine.runtime.scheduler import Job
from jreg.kernels import polynomial

# Every group is padded to every fold.
MOST_FOLDS = 128
_BATCH_ENTRIES = 2**19


class Figures(NamedTuple):
    """Each of shape (groups, candidates)."""

    supported: np.ndarray
    rss: np.ndarray
    held_out: np.ndarray  # the mean squared error
    cond_raw: np.ndarray
    cond_standardized: np.ndarray
    log_det_raw: np.ndarray
    log_det_standardized: np.ndarray
    max_vif: np.ndarray

    @classmethod
    def empty(cls, groups: int, candidates: int) -> "Figures":
        return cls(
            np.zeros((groups, candidates), dtype=bool), *np.full((7, groups, candidates), np.nan)
        )


def fit_curves(
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    group: np.ndarray,
    fold: np.ndarray | None,
    max_degree: int,
    progress: bool | None,
) -> Figures:
    """Groups are numbered from 0. Without ``fold``, each row is left out in turn."""
    groups = int(group.max()) + 1
    folds = 1 if fold is None else int(fold.max()) + 1
    cell = group * folds + (0 if fold is None else fold)
    counts = np.bincount(cell, minlength=groups * folds)
    starts = (np.cumsum(counts) - counts).reshape(groups, folds)
    counts, order = (
        counts.reshape(groups, folds),
        np.argsort(cell.astype(np.min_scalar_type(counts.size)), kind="stable"),
    )
    figures = Figures.empty(groups, max_degree + 1)

    def fit(chosen: np.ndarray) -> tuple[list[Job], float]:
        place = np.arange(counts[chosen].max())
        present = (place < counts[chosen, :, None]).reshape(len(chosen), -1)
        rows = order.take(starts[chosen, :, None] + place, mode="clip").reshape(present.shape)
        with np.errstate(all="ignore"):
            found = _fit_batch(
                x[rows], y[rows], np.sqrt(weights[rows]) * present, present, max_degree, folds
            )
        for whole, part in zip(figures, found, strict=True):
            whole[chosen] = part
        return [], len(chosen) / groups

    jobs = [Job(functools.partial(fit, chosen)) for chosen in _batches(counts, max_degree + 2)]
    scheduler.run(jobs, groups * (max_degree + 1), "Fitting", progress, len(jobs) > 1)
    return figures


def _batches(counts: np.ndarray, width: int) -> Iterator[np.ndarray]:
    """Groups whose longest folds are within a factor of 1.5, so that little is padding."""
    longest, folds = counts.max(axis=1), counts.shape[1]
    classes = np.ceil(np.log(np.maximum(longest, 1)) / np.log(1.5))
    for length in np.unique(classes):
        alike = np.flatnonzero(classes == length)
        height = longest[alike].max()
        entries = width * (folds * height + folds * min(folds * height, 10 * width) + 4 * width**2)
        yield from np.array_split(
            alike, min(len(alike), -(-len(alike) * entries // _BATCH_ENTRIES))
        )


def _fit_batch(
    x: np.ndarray,
    y: np.ndarray,
    root_weights: np.ndarray,
    present: np.ndarray,
    max_degree: int,
    folds: int,
) -> Figures:
    orthogonal = polynomial.orthogonalize(x, root_weights, present, max_degree)
    response, rounding = polynomial.centred_response(y, root_weights)
    rss, coef = polynomial.nested_rss(orthogonal.basis, response, rounding)
    if folds == 1:
        errors = polynomial.leave_one_out_errors(orthogonal.basis, coef, response)
    else:
        columns = np.concatenate([orthogonal.basis, response[:, None]], axis=1)
        errors = polynomial.fold_errors(
            np.moveaxis(columns.reshape(*columns.shape[:2], folds, -1), 1, -1)
        )
    errors[(rss == 0) & (errors < 1e8 * rounding[:, None])] = 0
    held_out = errors / np.count_nonzero(root_weights, axis=1)[:, None]
    return Figures(
        orthogonal.supported, rss, held_out, *polynomial.conditioning_by_degree(orthogonal)
    )
