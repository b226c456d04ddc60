"""Draw replicates' cross-products of [1, X, noise], from as few random numbers as possible."""

import functools
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from jreg._engine.montecarlo.noise import Noise, normal_rows
from jreg.kernels._core import generator
from jreg.kernels._core.arrays import Array, namespace, pad_axis, times
from jreg.kernels._core.stacks import inner, kernel_input, once, static, transformed
from jreg.kernels._core.triangle import compress


class Products(NamedTuple):
    """Cross-products, whose last two axes are the folds and the replicates.

    Row i is in fold i % folds.
    """

    design: Any  # of [1, X]; the last axis has length 1 if the design is fixed
    cross: Any  # of [1, X] with the noise
    square: Any  # of the noise

    def whole(self) -> "Products":
        """Sum over the folds, and drop their axis."""
        if self.square.shape[0] == 1:
            return Products(*(each[..., 0, :] for each in self))
        return Products(*(each.sum(axis=-2) for each in self))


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
    def by_rows(self) -> bool:
        """Whether a replicate draws a number for each row."""
        return self.kind == "polynomial" or self.noise is not None

    def sampler(self) -> "Sampler":
        p, rows = len(self.beta), _Rows(self.noise, self.n * self.by_rows, self.folds)
        if self.kind == "polynomial":
            return _Polynomial(rows, p)
        if self.kind == "gaussian":
            assert self.matrix is not None
            factor = np.eye(p + 1)
            factor[1:, 1:] = self.matrix
            return _Gaussian(rows, _Triangles.of(self.n, self.folds, 0, p + 2), factor)
        triangles = None if self.by_rows else _Triangles.of(self.n, self.folds, p + 1, p + 2)
        height = len(triangles.sources[0]) if triangles else len(self.fixed_rows[0])
        X = np.stack([pad_axis(own.T, -1, height) for own in self.fixed_rows])
        return _Fixed(rows, triangles, X, np.moveaxis(X @ X.mT, 0, -1)[..., None])


@kernel_input
class _Rows:
    """Draws that are made for every row."""

    noise: Noise
    n: int = static()
    folds: int = static()

    def by_fold(self, values: Array) -> Array:
        """Deal the last axis out into (folds, rows), with zeros after a shorter fold's rows."""
        values = pad_axis(values, -1, self.n + -self.n % self.folds)
        return values.reshape(*values.shape[:-1], -1, self.folds).swapaxes(-1, -2)

    def draw_noise(self, keys: Any, replicates: Array) -> Array:
        """Return noise of shape (replicates, folds, rows)."""
        return self.by_fold(once((self.noise or normal_rows)(keys[1], replicates, self.n)))


@kernel_input
class _Triangles:
    """Draws R of each fold's standard normal rows, by Bartlett's decomposition.

    R is normal above its diagonal and chi on it. The intercept is its column 0.
    """

    sizes: np.ndarray  # of the folds, as a column
    series: np.ndarray  # of the chi draws, with shape (degrees, draws, distinct sizes, 1, 1)
    columns: range = static()
    height: int = static()

    @classmethod
    def of(cls, n: int, folds: int, first: int, width: int) -> "_Triangles":
        """Draw the columns from ``first`` on."""
        sizes = (n - 1 - np.arange(folds)) // folds + 1
        height, distinct = min(width, int(sizes[0])), sorted({int(sizes[0]), int(sizes[-1])})
        pivots = range(max(first, 1), height)
        found = [generator.chi_series(max(size - j, 1)) for j in pivots for size in distinct]
        series = np.zeros((max(map(len, found), default=2), len(found)))
        for place, each in enumerate(found):
            series[: len(each), place] = each
        series = series.reshape(len(series), len(pivots), len(distinct), 1, 1)
        return cls(sizes[:, None], series, range(first, width), height)

    @property
    def sources(self) -> np.ndarray:
        """Say where each (column, row) is among a zero, the root of n, the chis and the normals."""
        column, row = np.array(self.columns)[:, None], np.arange(self.height)
        chis, above = (row == column) & (row > 0), row < column
        sources = (row + column == 0).astype(np.intp)
        sources[chis] = 2 + np.arange(chis.sum())
        sources[above] = 2 + chis.sum() + np.arange(above.sum())
        return sources

    def draw(self, key: Any, replicates: Array) -> Array:
        """Return entries of shape (columns, rows, folds, replicates)."""
        xp, sources = namespace(replicates), self.sources
        folds, chis, pairs = len(self.sizes), self.series.shape[1], sources.max() // 2
        positions = 2 * np.arange(pairs * folds).reshape(pairs, folds, 1)
        states = generator.states(key, replicates, positions, 2 * positions.size)
        normals = once(generator.normal_pair(states).reshape(2 * pairs, folds, len(replicates)))
        by_size = generator.chi(normals[:chis, None], self.series)
        chi = by_size[:, 0]
        if by_size.shape[1] > 1:
            chi = xp.where(self.sizes == self.sizes[0], by_size[:, 1], chi)
        known = xp.stack([0.0 * self.sizes, xp.sqrt(self.sizes)])
        known = xp.broadcast_to(known, (2, folds, len(replicates)))
        entries = once(xp.concatenate([known, once(chi), normals[chis:]]))[sources]
        if by_size.shape[1] > 1:
            entries *= np.arange(self.height)[:, None, None] < self.sizes
        return once(entries)


@kernel_input
class _Gaussian:
    rows: _Rows
    triangles: _Triangles
    factor: Any  # turns [1, independent predictors] into [1, X]

    def __call__(self, keys: Any, replicates: Array) -> Products:
        xp, columns = namespace(replicates), self.triangles.draw(keys[0], replicates)
        X, noise = once(transformed(self.factor, columns[:-1])).swapaxes(0, 1), columns[-1]
        if self.rows.noise:
            # Gaussian X is the same in every direction, so only the noise's mean and length matter.
            rows = self.rows.draw_noise(keys, replicates)
            along = rows.sum(axis=-1).T / columns[0, 0]
            across = xp.maximum(xp.vecdot(rows, rows).T - along**2, 0)
            drawn = (noise[1:] ** 2).sum(axis=0)
            scale = xp.sqrt(across / xp.where(drawn > 0, drawn, 1))
            noise = xp.concatenate([along[None], noise[1:] * scale])
        design = inner(X[:, None], X[:, :, None])
        return Products(design, inner(X, noise[:, None]), inner(noise, noise))


@kernel_input
class _Fixed:
    rows: _Rows
    triangles: _Triangles | None  # normal noise stays normal in the coordinates of X's triangle
    X: np.ndarray  # (folds, columns, rows)
    design: np.ndarray

    def __call__(self, keys: Any, replicates: Array) -> Products:
        if self.triangles:
            noise = self.triangles.draw(keys[0], replicates)[0]
        else:
            noise = self.rows.draw_noise(keys, replicates).T
        cross = times(self.X, noise.swapaxes(0, 1)).swapaxes(0, 1)
        return Products(self.design, cross, inner(noise, noise))


@kernel_input
class _Polynomial:
    rows: _Rows
    degree: int = static()

    def __call__(self, keys: Any, replicates: Array) -> Products:
        xp, n = namespace(replicates), self.rows.n
        states = generator.states(keys[0], replicates[:, None], np.arange(n), n)
        x = generator.uniform(states)
        x *= 2
        x -= 1
        x = self.rows.by_fold(x)
        powers = [xp.broadcast_to(self.rows.by_fold(np.ones(n)), x.shape), x]
        while len(powers) <= self.degree:
            powers.append(powers[-1] * x)
        powers, noise = once(powers), self.rows.draw_noise(keys, replicates)
        # The design's cross-products are sums of powers, of which there are few.
        sums = [xp.vecdot(powers[k // 2], powers[k - k // 2]).T for k in range(2 * self.degree + 1)]
        degrees = np.arange(self.degree + 1)
        design = once(xp.stack(sums))[degrees[:, None] + degrees]
        cross = xp.stack([xp.vecdot(power, noise).T for power in powers])
        return Products(design, cross, xp.vecdot(noise, noise).T)


# A sampler takes two keys, for the design and the noise, and the replicates' numbers.
Sampler = _Gaussian | _Fixed | _Polynomial
