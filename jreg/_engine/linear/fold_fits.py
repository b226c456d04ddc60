"""Fit one model to each training fold, in memory that does not grow with the number of folds."""

import numpy as np
from scipy.linalg import lapack

from jreg._engine.linear.sample import Sample
from jreg._tolerances import FAR_FROM_ALIASED
from jreg.kernels._core.collinearity import column_vifs
from jreg.kernels._core.solve import fit
from jreg.kernels._core.triangle import split

# Taking a fold out of the whole fit divides by I less its block of the hat matrix. While that has
# no eigenvalue under this, at most 3 digits are lost. Any other fold is refitted.
_LEAST_UNEXPLAINED = 1e-3


def fold_fits(sample: Sample) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each training fold's mean, less the shift, and its standardized coefficients."""
    fits = {fold: found for fold, found in enumerate(_downdated(sample)) if found}
    others, triangle = np.delete(np.arange(sample.fold_count), list(fits)), sample.triangle
    for fold, (training, held_out) in zip(others.tolist(), sample.fold_pairs(others), strict=True):
        centre = training[0, 1:] / training[0, 0] if sample.intercept else triangle.centre
        rows, _ = split(training, held_out, triangle.scale, sample.intercept)
        fits[fold] = centre, fit(rows, triangle.noise, sample.tolerance).coef
    return [fits[fold] for fold in range(len(fits))]


def _downdated(sample: Sample) -> list[tuple[np.ndarray, np.ndarray] | None]:
    """Take each fold out of the whole fit, at a cost in its own rows, where that is accurate."""
    triangle, whole, first = sample.triangle, sample.full_model, int(sample.intercept)
    nearness = column_vifs(whole) @ sample.tolerance[:-1][sample.kept] ** 2
    # Removing rows raises the VIFs by at most 1 over that eigenvalue, which must alias no column.
    least = max(_LEAST_UNEXPLAINED, nearness / FAR_FROM_ALIASED)

    def without(held_out: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        ones, centred = held_out[:, :first], sample.centred(held_out)
        rows = centred / triangle.scale
        columns = rows[:, :-1][:, sample.kept]
        whitened = np.hstack([ones / np.sqrt(sample.weight), columns @ whole.inverse])
        unexplained = np.eye(len(held_out)) - whitened @ whitened.T
        if lapack.dpotrf(unexplained - least * np.eye(len(held_out)))[1]:
            return None
        errors = np.linalg.solve(unexplained, rows[:, -1] - columns @ whole.coef)
        coef = np.zeros(sample.width)
        coef[sample.kept] = whole.coef - whole.inverse @ (errors @ whitened)[first:]
        moved = (ones * centred).sum(axis=0) / (sample.weight - (ones**2).sum()) if first else 0
        return triangle.centre - moved, coef

    return list(map(without, sample.fold_rows.held_out if sample.holds_each_row_once else ()))
