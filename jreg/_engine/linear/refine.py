"""Recover the digits that rounding cost a fit, by refinement in compensated arithmetic."""

from collections.abc import Callable, Iterable

import numpy as np

from jreg._compensated import Compensated
from jreg.kernels._core.solve import Solution
from jreg.kernels._core.triangle import Triangle

# Refinement stops once a correction is this share of the first, or after this many passes.
_SETTLED, _MOST_PASSES = 1e-4, 4

# Yields blocks of shape (columns, rows), from the intercept's column to y, and the rows' weights.
PreciseBlocks = Callable[[], Iterable[tuple[Compensated, np.ndarray | None]]]


def rounding_bounds(triangle: Triangle, solution: Solution, intercept: bool) -> np.ndarray:
    """Estimate how far rounding may have moved each coefficient."""
    spread = np.linalg.norm(solution.inverse, axis=1)
    amplified = 1 + np.linalg.norm(solution.coef) + np.linalg.norm(spread) * np.sqrt(solution.rss)
    slopes = np.finfo(float).eps * amplified * spread * triangle.scale[-1] / triangle.scale[:-1]
    if not intercept:
        return slopes
    means = np.abs(triangle.mean)
    return np.append(means[:-1] @ slopes + np.finfo(float).eps * means[-1], slopes)


def refine(coef: np.ndarray, root: np.ndarray, blocks: PreciseBlocks) -> Compensated:
    """Solve XᵀW(y - X coef) = 0, given a ``root`` with root rootᵀ close to (XᵀWX)⁻¹."""
    refined, first = Compensated.of(coef), None
    for _ in range(_MOST_PASSES):
        signed = Compensated(np.append(-refined.high, 1), np.append(-refined.low, 0))
        gradient = Compensated.of(np.zeros_like(coef))
        for block, weights in blocks():
            residuals = (block * signed[:, None]).sum(axis=0)
            weighted = residuals if weights is None else residuals * weights
            gradient += (block[:-1] * weighted).sum(axis=1)
        whitened = gradient.high @ root
        refined += root @ whitened
        size = np.linalg.norm(whitened)
        if first is not None and size <= _SETTLED * first:
            break
        first = size if first is None else first
    return refined
