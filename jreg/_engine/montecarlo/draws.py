"""Draw replicates' cross-products of [1, X, noise], from as few random numbers as possible."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jreg.kernels._core.triangle import compress

# Gives noise of shape (replicates, rows) from a generator; None is standard normal.
Noise = Callable[[np.random.Generator, tuple[int, int]], np.ndarray] | None


@dataclass(frozen=True)
class Scenario:
    """One setting of a study, in which y = X beta + sigma noise."""

    n: int
    sigma: float
    beta: np.ndarray
    kind: Literal["gaussian", "fixed", "polynomial"]
    # The Cholesky factor of the predictors' correlation, or the centred fixed design.
    matrix: np.ndarray | None
    noise: Noise
    folds: int  # 1 unless an estimator cross-validates

    @functools.cached_property
    def second_moments(self) -> np.ndarray:
        """The second moments of [1, x] for a new row."""
        p = len(self.beta)
        if self.matrix is None:
            powers = np.arange(p + 1) + np.arange(p + 1)[:, None]
            return (powers % 2 == 0) / (powers + 1)
        moments, matrix = np.eye(p + 1), self.matrix
        moments[1:, 1:] = matrix.T @ matrix / self.n if self.kind == "fixed" else matrix @ matrix.T
        return moments

    @functools.cached_property
    def fixed_rows(self) -> list[np.ndarray]:
        """Each fold's rows of [1, X]. For normal noise, their triangle is enough."""
        assert self.matrix is not None
        rows = np.column_stack([np.ones(self.n), self.matrix])
        folds = (rows[fold :: self.folds] for fold in range(self.folds))
        return [compress(own) if self.noise is None else own for own in folds]

    @property
    def entries(self) -> int:
        """About how many numbers a replicate needs at once."""
        width = len(self.beta) + 2
        rows = self.n * (width if self.kind == "polynomial" else self.noise is not None)
        return max(rows // 8, width**2 * max(4, self.folds))


def draw(scenario: Scenario, rng: np.random.Generator, count: int) -> np.ndarray:
    """Return cross-products of shape (p + 2, p + 2, folds, count). Row i is in fold i % folds."""
    noise = None if scenario.noise is None else scenario.noise(rng, (count, scenario.n))
    draw_fold = {"gaussian": _gaussian, "fixed": _fixed, "polynomial": _polynomial}[scenario.kind]
    products = []
    for fold in range(scenario.folds):
        rows = range(fold, scenario.n, scenario.folds)
        own = None if noise is None else noise[:, fold :: scenario.folds]
        products.append(draw_fold(scenario, rng, count, rows, own))
    return np.stack(products, axis=2)


def _gaussian(
    scenario: Scenario, rng: np.random.Generator, count: int, rows: range, noise: np.ndarray | None
) -> np.ndarray:
    """Use Bartlett's decomposition: R of Gaussian rows is normal above its diagonal, chi on it."""
    n, width = len(rows), len(scenario.beta) + 2
    columns = np.zeros((width, width, count))
    columns[0, 0] = np.sqrt(n)
    for j in range(1, width):
        rng.standard_normal(out=columns[j, : min(j, n)])
        if j < n:
            columns[j, j] = np.sqrt(rng.chisquare(n - j, count))
    if noise is not None:
        # Gaussian X is the same in every direction, so only the noise's mean and length matter.
        mean = noise.mean(axis=1)
        centred = noise - mean[:, None]
        drawn = np.maximum((columns[-1, 1:] ** 2).sum(axis=0), 1e-300)
        columns[-1, 1:] *= np.sqrt(np.vecdot(centred, centred) / drawn)
        columns[-1, 0] = mean * np.sqrt(n)
    assert scenario.matrix is not None
    columns[1:-1] = np.tensordot(scenario.matrix, columns[1:-1], 1)
    return np.einsum("irc,jrc->ijc", columns, columns)


def _fixed(
    scenario: Scenario, rng: np.random.Generator, count: int, rows: range, noise: np.ndarray | None
) -> np.ndarray:
    X = scenario.fixed_rows[rows.start]
    gram = np.empty((X.shape[1] + 1,) * 2 + (count,))
    gram[:-1, :-1] = (X.T @ X)[..., None]
    if noise is None:
        # Normal noise stays normal in the triangle's coordinates.
        inside, spare = rng.standard_normal((len(X), count)), len(rows) - len(X)
        outside = rng.chisquare(spare, count) if spare else 0
        cross, length = X.T @ inside, (inside**2).sum(axis=0) + outside
    else:
        cross, length = (noise @ X).T, np.vecdot(noise, noise)
    gram[-1, :-1] = gram[:-1, -1] = cross
    gram[-1, -1] = length
    return gram


def _polynomial(
    scenario: Scenario, rng: np.random.Generator, count: int, rows: range, noise: np.ndarray | None
) -> np.ndarray:
    n, width = len(rows), len(scenario.beta) + 2
    columns = np.ones((count, width, n))
    columns[:, 1] = rng.uniform(-1, 1, (count, n))
    for power in range(2, width - 1):
        np.multiply(columns[:, power - 1], columns[:, 1], out=columns[:, power])
    columns[:, -1] = rng.standard_normal((count, n)) if noise is None else noise
    return np.moveaxis(columns @ columns.mT, 0, -1)
