"""One model's fit to each training fold, in memory that does not grow with the number of folds."""

import numpy as np
from scipy.linalg import lapack

from jreg._engine.linear.sample import Sample
from jreg._tolerances import FAR_FROM_ALIASED
from jreg.kernels.collinearity import column_vifs
from jreg.kernels.triangle import split

# Taking a fold out of the whole fit loses digits as its leverage nears 1.
_LEAST_ROOM = 1e-3


def fold_fits(sample: Sample) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each training fold's mean, less the triangle's shift, and its standardized coefficients.

    A column that is aliased in a fold has the coefficient 0 there.
    """
    fits = {fold: fit for fold, fit in enumerate(_downdated(sample)) if fit}
    others = np.delete(np.arange(sample.fold_count), list(fits))
    columns = np.arange(sample.width + 1)
    for fold, (training, held_out) in zip(others.tolist(), sample.fold_pairs(others), strict=True):
        centre = training[0, 1:] / training[0, 0] if sample.intercept else np.zeros(len(columns))
        rows, _ = split(training, held_out, sample.triangle.scale, sample.intercept)
        fits[fold] = centre, sample.fit(columns, rows).coef
    return [fits[fold] for fold in range(len(fits))]


def _downdated(sample: Sample) -> list[tuple[np.ndarray, np.ndarray] | None]:
    """Take each part out of the whole fit, at a cost in its own rows, where that is accurate."""
    triangle, whole, first = sample.triangle, sample.full_model, int(sample.intercept)
    nearness = column_vifs(whole) @ sample.tolerance[:-1][sample.kept] ** 2
    least_room = max(_LEAST_ROOM, nearness / FAR_FROM_ALIASED)

    def without(part: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        ones = part[:, :first]
        centred = part[:, first:] - ones * triangle.centre if first else part
        rows = centred / triangle.scale
        columns = rows[:, :-1][:, sample.kept]
        whitened = np.hstack([ones / np.sqrt(sample.weight), columns @ whole.inverse])
        room = np.eye(len(part)) - whitened @ whitened.T
        if lapack.dpotrf(room - least_room * np.eye(len(part)))[1]:
            return None
        errors = np.linalg.solve(room, rows[:, -1] - columns @ whole.coef)
        coef = np.zeros(sample.width)
        coef[sample.kept] = whole.coef - whole.inverse @ (errors @ whitened)[first:]
        moved = (ones * centred).sum(axis=0) / (sample.weight - (ones**2).sum()) if first else 0
        return triangle.centre - moved, coef

    return list(map(without, sample.parts))
