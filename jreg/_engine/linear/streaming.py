"""Reduce rows that arrive in batches, in memory that does not grow with them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jreg._engine.linear.sample import Block, Sample, ShiftedRows, merge, probe_mean
from jreg._engine.runtime import blas
from jreg._labels import rows_by_label
from jreg.kernels.triangle import compress, standardize

# A combination of columns that is this much shorter than they are is their rounding error.
_CANCELLED = 1e-13


@dataclass(frozen=True)
class FoldTriangles:
    """By fold: few rows with the cross-products of [1, columns - shift], and the weights' sums."""

    parts: Sequence[np.ndarray]
    shift: np.ndarray  # 0 for the intercept's column
    counts: np.ndarray
    weights: np.ndarray
    log_weights: np.ndarray

    def sample(
        self, columns: np.ndarray, intercept: bool, folded: bool, among: np.ndarray | None = None
    ) -> Sample:
        """The sample of these combinations of the columns, on all folds or those ``among``."""
        among = np.arange(len(self.parts)) if among is None else among
        parts = [self.parts[fold] for fold in among.tolist()]
        whole = merge(parts)
        unshifted = whole + whole[:, :1] * self.shift
        reach = np.hypot.reduce(unshifted, axis=0) @ np.abs(columns)
        columns = columns * (np.hypot.reduce(unshifted @ columns, axis=0) > _CANCELLED * reach)

        # Whatever is constant goes to the shift, or without an intercept to the column of ones.
        constant = self.shift @ columns + columns[0]
        shift = constant * intercept
        change = np.vstack([constant - shift, columns[1:]])
        change = np.hstack([np.eye(len(change), int(intercept)), change])
        n = int(self.counts[among].sum())
        return Sample(
            standardize(compress(whole @ change), shift, intercept),
            intercept,
            n,
            float(self.weights[among].sum()),
            float(self.log_weights[among].sum()),
            n,
            parts=tuple(merge([part @ change]) for part in parts) if folded else (),
        )


class RunningTriangles:
    """Later batches may have more columns, which count as zero in the earlier ones."""

    def __init__(self) -> None:
        self._shift = np.zeros(0)
        # By fold: triangles with the number of batches in each, the largest first.
        self._stacks: dict[int, list[tuple[int, np.ndarray]]] = {}
        self._sums: dict[int, np.ndarray] = {}

    def add(self, block: Block, weights: np.ndarray | None, folds: np.ndarray) -> None:
        if weights is not None and not weights.any():
            return
        mean = probe_mean(block, weights, len(folds))
        self._shift = _padded(self._shift if self._stacks else np.append(0, mean), len(mean) + 1)
        shifted = ShiftedRows(block, weights, self._shift[1:], True)
        members: list[Any] = rows_by_label(folds) if folds.any() else [slice(0, len(folds))]
        with blas.single_threaded():
            for fold, (rows, part) in enumerate(
                zip(members, shifted.factors(members), strict=True)
            ):
                own = np.ones(len(folds[rows])) if weights is None else weights[rows]
                if len(own := own[own > 0]):
                    sums = np.array([len(own), own.sum(), np.log(own).sum()])
                    self._sums[fold] = self._sums.get(fold, 0) + sums
                    self._push(self._stacks.setdefault(fold, []), part)

    @staticmethod
    def _push(stack: list[tuple[int, np.ndarray]], part: np.ndarray) -> None:
        # Every merge rounds. Merging parts of like size keeps their number logarithmic.
        batches = 1
        while stack and stack[-1][0] < 4 * batches:
            earlier, other = stack.pop()
            batches, part = batches + earlier, merge([_padded(other, part.shape[1]), part])
        stack.append((batches, part))

    def recombine(self, change: np.ndarray) -> None:
        """Replace the columns by these combinations of them. The first stays the intercept's."""
        if not self._stacks:
            return
        self._shift = _padded(self._shift, len(change)) @ change
        for stack in self._stacks.values():
            stack[:] = [(count, _padded(part, len(change)) @ change) for count, part in stack]

    def finish(self, width: int) -> FoldTriangles | None:
        """None if no row had a positive weight. Folds without such a row are left out."""
        if not self._stacks:
            return None
        folds = sorted(self._stacks)
        parts = [merge(_padded(part, width) for _, part in self._stacks[fold]) for fold in folds]
        counts, weights, log_weights = np.transpose([self._sums[fold] for fold in folds])
        shift = _padded(self._shift, width)
        return FoldTriangles(parts, shift, counts.astype(np.int64), weights, log_weights)


def _padded(columns: np.ndarray, width: int) -> np.ndarray:
    extra = width - columns.shape[-1]
    return np.pad(columns, [(0, 0)] * (columns.ndim - 1) + [(0, extra)]) if extra else columns
