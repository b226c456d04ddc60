"""Find how a sample's aliased columns follow from its others, and which new rows break that."""

from dataclasses import dataclass

import numpy as np

from jreg._engine.linear.sample import Sample
from jreg._tolerances import DEFAULT_TOL

# A new row may depart from a dependency by _LEEWAY times this many standard deviations, or times
# what a fitted row does. These are judgements: less refuses rows that were merely rounded, and more
# predicts rows of which the data says nothing.
_NEGLIGIBLE, _LEEWAY = 1e-5, 4


@dataclass(frozen=True)
class Dependencies:
    """Each aliased column's regression on the kept ones, all standardized."""

    coef: np.ndarray  # of shape (kept, aliased)
    # This marks each kept column without which the aliased one would add rank.
    needed: np.ndarray
    residual: np.ndarray  # the length of each aliased column's residual
    floor: np.ndarray  # the length up to which a residual adds no rank

    @classmethod
    def of(cls, sample: Sample) -> "Dependencies":
        rows, tolerance = sample.triangle.rows[:, :-1], sample.tolerance[:-1]
        kept, inverse = sample.kept, sample.full_model.inverse
        columns, aliased = rows[:, kept], rows[:, ~kept]
        solver = inverse @ (columns @ inverse).T
        coef = solver @ aliased
        # A second pass recovers the digits that an ill-conditioned inverse cost the first.
        coef += solver @ (aliased - columns @ coef)
        floor = np.sqrt(tolerance[~kept] ** 2 + tolerance[kept] ** 2 @ coef**2)
        needed = np.abs(coef) > np.linalg.norm(inverse, axis=1)[:, None] * floor / 2
        return cls(coef, needed, np.linalg.norm(aliased - columns @ coef, axis=0), floor)

    def departures(self, sample: Sample, centred: np.ndarray) -> np.ndarray:
        """Return how far ``centred`` (predictors, rows) is from each dependency, by row."""
        standardized = centred / sample.triangle.scale[:-1, None]
        return np.abs(standardized[~sample.kept] - self.coef.T @ standardized[sample.kept])

    def broken(self, sample: Sample, centred: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """Mark the `departures` that are well past rounding error and those of ``fitted`` rows."""
        triangle, kept = sample.triangle, sample.kept
        departures, deviation = self.departures(sample, centred), sample.weight**-0.5
        spread = np.hypot(1, np.linalg.norm(self.coef, axis=0))
        rounding = np.maximum(self.floor, _NEGLIGIBLE * spread) * deviation
        # A constant has no spread to be measured by.
        constant = triangle.noise[:-1][~kept] == 0
        means = triangle.mean[:-1][~kept]
        rounding[constant] = DEFAULT_TOL * np.abs(means[constant])
        broken = departures > _LEEWAY * np.maximum(rounding, fitted)[:, None]
        # The dependency's own error grows with a row's distance from the fitted ones.
        (rows,) = broken.any(axis=0).nonzero()
        standardized = centred[:, rows][kept] / triangle.scale[:-1][kept, None]
        distance = np.linalg.norm(sample.full_model.inverse.T @ standardized, axis=0)
        own_error = np.outer(self.floor * ~constant, distance)
        broken[:, rows] &= departures[:, rows] > _LEEWAY * own_error
        return broken

    def in_units(self, sample: Sample) -> np.ndarray:
        """Write the aliased columns as combinations of any intercept and earlier kept columns."""
        triangle, kept = sample.triangle, sample.kept
        earlier = np.flatnonzero(kept)[:, None] < np.flatnonzero(~kept)
        scale, mean = triangle.scale[:-1], triangle.mean[:-1]
        slopes = self.coef * (self.needed & earlier) * scale[~kept] / scale[kept, None]
        constants = mean[~kept] - mean[kept] @ slopes
        return np.vstack([constants, slopes]) if sample.intercept else slopes
