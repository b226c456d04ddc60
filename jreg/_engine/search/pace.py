"""Foresee how long the steps take that cannot be interrupted, so that a time limit can cover them.

The figures are seconds on a machine that takes `_REFERENCE_SECONDS` for the trial in `_slowness`.
"""

import functools
import time
import timeit
from typing import Any

import numpy as np

from jreg._engine.linear.sample import Sample

_REFERENCE_SECONDS = 1.9e-3
# How many times the trial is repeated, and for how long its outcome is used.
_TRIALS, _TRUSTED_SECONDS = 16, 20
# The time to build one entry of the design matrix, and to pass over one when measuring a model.
_BUILD_SECONDS, _MEASURE_SECONDS = 1.5e-8, 3e-9
# Python's own time for each row of the result's table, and for each column of the design.
_ROW_SECONDS, _COLUMN_SECONDS = 5e-6, 5e-5
# The times to study a triangle and to make one fold's, for each cubed number of columns.
_STUDY_SECONDS, _FOLD_SECONDS = 4.5e-10, 4e-10
_POOL_SECONDS = 6e-11


@functools.lru_cache(maxsize=1)
def _slowness(period: int) -> float:
    """The trial is long enough to feel other processes' share of the cores, which changes."""
    matrix = np.random.default_rng(0).normal(size=(320, 320))
    seconds = timeit.timeit(lambda: np.linalg.qr(matrix, mode="r"), number=_TRIALS)
    return seconds / _TRIALS / _REFERENCE_SECONDS


def _on_this_machine(seconds: Any) -> Any:
    """Scale reference seconds to this machine. Small jobs are not worth the trial."""
    if np.sum(seconds) < 0.1:
        return seconds
    return seconds * _slowness(int(time.monotonic() / _TRUSTED_SECONDS))


def path_seconds(rows: int, columns: int) -> tuple[float, float]:
    """Return the time to copy these rows for a forward path, and the least that the path takes."""
    copying, least = rows * columns * _BUILD_SECONDS, columns * _COLUMN_SECONDS / 2
    return _on_this_machine(copying), _on_this_machine(least)


def setup_seconds(rows: int, columns: int, folds: int, pooled: bool) -> float:
    """Return the time to reduce the rows and to study the triangle and those of ``folds``.

    A ``pooled`` search studies the cross-products instead.
    """
    order = min(rows, columns)
    # Few rows are reduced by QR, and many by cross-products.
    reduction = rows * columns * (_BUILD_SECONDS + order * (5e-11 if rows < 40 * order else 2e-11))
    study = _POOL_SECONDS if pooled else _STUDY_SECONDS
    study += folds * (_FOLD_SECONDS + _STUDY_SECONDS / 2)
    return float(_on_this_machine(reduction + columns * (_COLUMN_SECONDS + order**2 * study)))


def closing_seconds(sample: Sample, pooled: bool) -> float:
    """Return the time to finish the last step, bound what is left, and fit the largest model."""
    study = _POOL_SECONDS if pooled else _STUDY_SECONDS
    study *= len(sample.triangle.rows) ** 2 * sample.width
    return float(_on_this_machine(study / 3))


def row_seconds(sample: Sample, ranks: np.ndarray) -> np.ndarray:
    """Return the time to give a model of each of these ranks its row in the result's table."""
    rows = len(sample.triangle.rows) + ranks  # as `Problem.cost`, which would make the folds
    rows = rows + sample.n if sample.leave_one_out else 2 * rows * sample.fold_count
    seconds = _ROW_SECONDS + _MEASURE_SECONDS * rows * (ranks + 1.0)
    return _on_this_machine(seconds)


def fold_seconds(sample: Sample, columns: np.ndarray) -> np.ndarray:
    """Return the time to make every training fold's triangle on this many columns."""
    return _on_this_machine(_FOLD_SECONDS * sample.fold_count * columns**3.0)
