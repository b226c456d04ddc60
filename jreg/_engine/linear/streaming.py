"""Reduce rows that arrive in chunks, in memory that does not grow with their number."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jreg._engine.linear.reduction import Block, ShiftedRows, merge, probe_mean
from jreg._engine.linear.sample import FoldRows, Sample
from jreg._engine.runtime import blas
from jreg._labels import rows_by_label
from jreg.kernels._core.arrays import pad_axis
from jreg.kernels._core.triangle import to_triangle

# A combination of columns that is this much shorter than they are counts as their rounding error,
# and becomes zero. That is about 450 eps, a judgement of what the merges may leave.
_CANCELLED = 1e-13


@dataclass(frozen=True)
class FoldTriangles:
    """Each fold's reduced rows of [1, columns - shift], with its count and its weights' sums."""

    fold_rows: Sequence[np.ndarray]
    shift: np.ndarray  # 0 for the intercept's column
    counts: np.ndarray
    weights: np.ndarray
    log_weights: np.ndarray

    def sample(
        self, columns: np.ndarray, intercept: bool, folded: bool, among: np.ndarray | None = None
    ) -> Sample:
        """Return the sample of these combinations of the columns, on the folds ``among`` or all."""
        among = np.arange(len(self.fold_rows)) if among is None else among
        chosen = [self.fold_rows[fold] for fold in among.tolist()]
        whole = merge(chosen)
        unshifted = whole + whole[:, :1] * self.shift
        reach = np.hypot.reduce(unshifted, axis=0) @ np.abs(columns)
        columns = columns * (np.hypot.reduce(unshifted @ columns, axis=0) > _CANCELLED * reach)

        # Whatever is constant goes to the shift, or without an intercept to the column of ones.
        constant = self.shift @ columns + columns[0]
        shift = constant * intercept
        change = np.vstack([constant - shift, columns[1:]])
        change = np.hstack([np.eye(len(change), int(intercept)), change])
        triangle, n = to_triangle(whole @ change, shift, intercept), int(self.counts[among].sum())
        weight, log_weights = float(self.weights[among].sum()), float(self.log_weights[among].sum())
        folds = FoldRows(held_out=tuple(chosen) if folded else ()).changed(lambda r: r @ change)
        return Sample(triangle, intercept, n, weight, log_weights, n, folds)


class RunningTriangles:
    """A triangle for each fold so far. A chunk's new columns count as zero in earlier ones."""

    def __init__(self) -> None:
        self._shift = np.zeros(0)
        # Each fold has a stack of (number of chunks, their triangle), with the most chunks first.
        self._stacks: dict[int, list[tuple[int, np.ndarray]]] = {}
        self._sums: dict[int, np.ndarray] = {}

    def add(self, block: Block, weights: np.ndarray | None, folds: np.ndarray) -> None:
        if weights is not None and not weights.any():
            return
        mean = probe_mean(block, weights, len(folds))
        shift = self._shift if self._stacks else np.append(0, mean)
        self._shift = pad_axis(shift, -1, len(mean) + 1)
        shifted = ShiftedRows(block, weights, self._shift[1:], True)
        members: list[Any] = rows_by_label(folds) if folds.any() else [slice(0, len(folds))]
        with blas.single_threaded():
            for fold, upper in enumerate(shifted.factors(members)):
                rows = members[fold]
                own = np.ones(len(folds[rows])) if weights is None else weights[rows]
                if len(own := own[own > 0]):
                    sums = np.array([len(own), own.sum(), np.log(own).sum()])
                    self._sums[fold] = self._sums.get(fold, 0) + sums
                    self._push(self._stacks.setdefault(fold, []), upper)

    @staticmethod
    def _push(stack: list[tuple[int, np.ndarray]], upper: np.ndarray) -> None:
        # Every merge rounds. Merging triangles of like size keeps the merges logarithmic.
        chunks = 1
        while stack and stack[-1][0] < 4 * chunks:
            earlier, other = stack.pop()
            chunks, upper = chunks + earlier, merge([pad_axis(other, -1, upper.shape[1]), upper])
        stack.append((chunks, upper))

    def recombine(self, change: np.ndarray) -> None:
        """Replace the columns by these combinations of them. The first stays the intercept's."""
        if not self._stacks:
            return
        self._shift = pad_axis(self._shift, -1, len(change)) @ change
        for stack in self._stacks.values():
            stack[:] = [
                (count, pad_axis(upper, -1, len(change)) @ change) for count, upper in stack
            ]

    def finish(self, width: int) -> FoldTriangles | None:
        """Return the folds that have a row of positive weight, or None if there is none."""
        if not self._stacks:
            return None
        folds = sorted(self._stacks)
        stacks = (self._stacks[fold] for fold in folds)
        merged = [merge(pad_axis(upper, -1, width) for _, upper in stack) for stack in stacks]
        counts, weights, log_weights = np.transpose([self._sums[fold] for fold in folds])
        shift = pad_axis(self._shift, -1, width)
        return FoldTriangles(merged, shift, counts.astype(np.int64), weights, log_weights)
