"""Reduce a public kernel's rows to triangles: all of them, or those in and out of a fold."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jreg.kernels._arguments import Data
from jreg.kernels._core.arrays import Array, Count, namespace
from jreg.kernels._core.criteria import Criterion, log_likelihood
from jreg.kernels._core.factor import by_products_or_qr, compress_beside
from jreg.kernels._core.listed import Standardized
from jreg.kernels._core.triangle import Triangle, alias_tolerance, split, standardize


class Counts(NamedTuple):
    """The rows of positive weight, and the sums of their weights and of the weights' logarithms."""

    n: Any
    weight: Any
    log_weights: Any

    @staticmethod
    def of(data: Data) -> "Counts":
        if (weights := data.weights) is None:
            return Counts(len(data.y), len(data.y), 0.0)
        xp, used = namespace(weights), weights != 0
        logarithms = xp.log(xp.where(used, weights, 1))
        return Counts(used.sum().astype(weights.dtype), weights.sum(), logarithms.sum())

    def information(self, criterion: Criterion, rss: Array, rank: Array) -> Array:
        xp, exact = namespace(rss), rss == 0
        loglik = log_likelihood(xp.where(exact, 1, rss), self.n, self.log_weights)
        return criterion.information(
            xp.where(exact, xp.inf, loglik), rank.astype(rss.dtype), self.n
        )

    def std_error(self, unscaled: Array, rss: Array, rank: Array) -> Array:
        """Return standard errors from (XᵀWX)⁻¹'s diagonal, which is 0 for a column not fitted."""
        xp, spare = namespace(rss), self.n - rank.astype(rss.dtype)
        sigma = root(rss / xp.maximum(spare, 1))[..., None]
        return xp.where((unscaled != 0) & (spare > 0)[..., None], root(unscaled) * sigma, xp.nan)


def root(squares: Array) -> Array:
    """Return square roots, with a finite gradient at 0."""
    xp = namespace(squares)
    return xp.where(squares == 0, 0, xp.sqrt(xp.where(squares == 0, 1, squares)))


class Reduced(NamedTuple):
    """The weighted and shifted rows, after the intercept's column if any, and their triangle."""

    columns: Any
    response: Any
    triangle: Triangle
    counts: Counts
    intercept: bool

    @staticmethod
    def of(data: Data, intercept: bool) -> "Reduced":
        xp, counts = namespace(data.X), Counts.of(data)
        weights = None if data.weights is None else data.weights[:, None]
        X, y = data.X, data.y[:, None]
        if weights is not None:
            # A row of weight zero may be padding, and hold anything.
            X, y = (xp.where(weights != 0, each, 0) for each in (X, y))
        shifts = [_mean(each, weights) if intercept else xp.zeros_like(each[0]) for each in (X, y)]
        if intercept:
            X, y = (
                xp.hstack([xp.ones_like(X, shape=y.shape), X - shifts[0][None]]),
                y - shifts[1][None],
            )
        if weights is not None:
            X, y = (each * root(weights) for each in (X, y))
        upper = _compress(X, y[:, 0])
        triangle = standardize(upper, xp.concatenate(shifts), intercept)
        if data.offset is not None:
            triangle = triangle._replace(shift=data.offset, centre=triangle.mean)
        # A NaN would pass for a constant column. Through the scale it reaches every result instead.
        scale = xp.where(xp.isfinite(upper).all(), triangle.scale, xp.nan)
        return Reduced(X, y[:, 0], triangle._replace(scale=scale), counts, intercept)

    @property
    def standardized(self) -> Standardized:
        rows, noise = self.triangle.rows, self.triangle.noise
        return Standardized(rows, noise, alias_tolerance(noise))

    @property
    def total(self) -> Any:
        """The response's sum of squares, which is the unit of a standardized error."""
        return self.triangle.scale[-1] ** 2

    def fold(self, index: Array, fold: Count) -> tuple[Array, Array]:
        """Return the standardized triangles of the rows out of a fold, and of those in it."""
        xp, held = namespace(self.columns), index == fold
        training, held_out = (
            _compress(xp.where(rows[:, None], self.columns, 0), xp.where(rows, self.response, 0))
            for rows in (~held, held)
        )
        return split(training, held_out, self.triangle.scale, self.intercept)


def _mean(columns: Any, weights: Any) -> Any:
    """Return a shift near the mean. No result depends on it, so it needs no gradient."""
    if weights is None:
        mean = columns.mean(axis=0)
    else:
        mean = (weights * columns).sum(axis=0) / weights.sum()
    return mean if isinstance(mean, np.ndarray) else jax.lax.stop_gradient(mean)


def _compress(columns: Array, response: Array) -> Array:
    if isinstance(columns, np.ndarray):
        return by_products_or_qr(np.column_stack([columns, response]))
    return compress_beside(columns, response)


def unless_more_folds(errors: Array, index: Array, count: int | None) -> Array:
    """Return NaN if traced labels turn out to have more than ``count`` folds."""
    if count is None or isinstance(errors, np.ndarray):
        return errors
    return jnp.where(index.max() < count, errors, jnp.nan)
