"""The public kernels for one model: its fit and its VIFs."""

from typing import Generic, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jreg.errors import InputError
from jreg.kernels._arguments import compiled_on_jax, floating, read_data, shifted
from jreg.kernels._core.arrays import Array, namespace, pad_axis, times
from jreg.kernels._core.collinearity import column_vifs
from jreg.kernels._core.solve import fit
from jreg.kernels._core.triangle import alias_tolerance, to_triangle
from jreg.kernels._core.units import coefficients, covariance_root


class LeastSquares(NamedTuple, Generic[Array]):
    coef: Array
    std_error: Array
    rss: Array
    rank: Array


class Vifs(NamedTuple, Generic[Array]):
    vif: Array


def least_squares(X: ArrayLike, y: ArrayLike, intercept: bool = True) -> LeastSquares:
    """Fit y on the columns of X.

    ``coef`` and ``std_error`` start with the intercept. A column that adds no rank to those before
    it has a zero coefficient and a NaN standard error.

    >>> fit = least_squares(np.array([[0.0], [1.0], [2.0], [3.0]]), np.array([1.0, 3.5, 4.5, 7.0]))
    >>> fit.coef.round(6).tolist(), int(fit.rank)
    ([1.15, 1.9], 2)
    """
    return _least_squares(read_data(X, y), intercept=intercept)


@compiled_on_jax
def _least_squares(data: Array, *, intercept: bool) -> LeastSquares[Array]:
    xp = namespace(data)
    triangle = to_triangle(*shifted(data, intercept), intercept)
    solution = fit(triangle.rows, triangle.noise, alias_tolerance(triangle.noise))
    rank = solution.kept.sum(axis=-1) + int(intercept)
    rss = solution.rss * triangle.scale[-1] ** 2
    variance = rss / xp.where(rank < len(data), len(data) - rank.astype(rss.dtype), xp.nan)
    root = covariance_root(triangle, solution, len(data), intercept)
    unscaled = (root**2).sum(axis=-1)
    # Both branches stay finite, so that an aliased column does not make gradients NaN.
    std_error = xp.sqrt(xp.where(unscaled > 0, unscaled, 1)) * xp.sqrt(variance)
    std_error = xp.where(unscaled > 0, std_error, xp.nan)
    return LeastSquares(coefficients(triangle, solution.coef, intercept), std_error, rss, rank)


def vif(X: ArrayLike, intercept: bool = True) -> Vifs:
    """Return each column's VIF, 1 / (1 - R²), which is infinite if the others explain it.

    >>> vif(np.array([[1.0, 1.0], [2.0, 3.0], [3.0, 2.0], [4.0, 4.0]])).vif.round(4).tolist()
    [2.7778, 2.7778]
    """
    if np.ndim(X) != 2:
        raise InputError(f"X must have shape (n, p); found {np.shape(X)}.")
    return _vif(floating(X, namespace(X)), intercept=intercept)


@compiled_on_jax
def _vif(X: Array, *, intercept: bool) -> Vifs[Array]:
    xp = namespace(X)
    triangle = to_triangle(*shifted(X, intercept), intercept)
    # VIFs do not depend on the response, so it is a column of zeros.
    rows, noise = (pad_axis(each, -1, X.shape[1] + 1) for each in (triangle.rows, triangle.noise))
    tolerance = alias_tolerance(noise)
    solution = fit(rows, noise, tolerance)
    kept, inverse, vifs = solution.kept, solution.inverse, column_vifs(solution)
    # A kept column is explained too, if without it an aliased one would add rank.
    used, squares = xp.where(kept[None], triangle.rows, 0), tolerance[:-1] ** 2
    coef = times(inverse, times(times(used, inverse).mT, triangle.rows - used))
    needed = coef**2 > vifs[:, None] * (squares + times(squares, coef**2))[None]
    return Vifs(xp.where(~kept | needed.any(axis=1), xp.inf, vifs))
