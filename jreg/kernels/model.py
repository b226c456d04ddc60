"""The public kernels for one model: its fit and its VIFs."""

from typing import Any, Generic, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jreg.errors import InputError
from jreg.kernels._arguments import Data, read_data
from jreg.kernels._compiled import compiled_on_jax
from jreg.kernels._core.arrays import Array, either, namespace, pad_axis, times
from jreg.kernels._core.batching import anywhere
from jreg.kernels._core.collinearity import column_vifs
from jreg.kernels._core.factor import invert_compressed
from jreg.kernels._core.listed import Standardized
from jreg.kernels._core.solve import fit, invert
from jreg.kernels._core.units import coefficients, covariance_root
from jreg.kernels._reduction import Reduced


class LeastSquares(NamedTuple, Generic[Array]):
    coef: Array
    std_error: Array
    rss: Array
    rank: Array


class Vifs(NamedTuple, Generic[Array]):
    vif: Array


def least_squares(
    X: ArrayLike, y: ArrayLike, intercept: bool = True, *, weights: ArrayLike | None = None
) -> LeastSquares:
    """Fit y on the columns of X.

    ``coef`` and ``std_error`` start with the intercept. A column that adds no rank to those before
    it has a zero coefficient and a NaN standard error.

    >>> fit = least_squares(np.array([[0.0], [1.0], [2.0], [3.0]]), np.array([1.0, 3.5, 4.5, 7.0]))
    >>> fit.coef.round(6).tolist(), int(fit.rank)
    ([1.15, 1.9], 2)
    """
    return _least_squares(read_data(X, y, weights, intercept), intercept=intercept)


@compiled_on_jax
def _least_squares(data: Data, *, intercept: bool) -> LeastSquares:
    reduced = Reduced.of(data, intercept)
    triangle, solution = reduced.triangle, fit(*reduced.standardized)
    rank, rss = solution.kept.sum(axis=-1) + int(intercept), solution.rss * reduced.total
    root = covariance_root(triangle, solution, reduced.counts.weight, intercept)
    std_error = reduced.counts.std_error((root**2).sum(axis=-1), rss, rank)
    return LeastSquares(coefficients(triangle, solution.coef, intercept), std_error, rss, rank)


def vif(X: ArrayLike, intercept: bool = True, *, weights: ArrayLike | None = None) -> Vifs:
    """Return each column's VIF, 1 / (1 - R²), which is infinite if the others explain it.

    >>> vif(np.array([[1.0, 1.0], [2.0, 3.0], [3.0, 2.0], [4.0, 4.0]])).vif.round(4).tolist()
    [2.7778, 2.7778]
    """
    if np.ndim(X) != 2 or not all(np.shape(X)):
        raise InputError(f"X must have shape (n, p), with n > 0 and p > 0; found {np.shape(X)}.")
    data = read_data(X, np.zeros(np.shape(X)[0], np.float32), weights, intercept)
    return _vif(data, intercept=intercept)


@compiled_on_jax
def _vif(data: Data, *, intercept: bool) -> Vifs:
    xp = namespace(data.X)
    # The last column stands in the response's place for the reduction, and zeros do for the fit.
    reduced = Reduced.of(Data(data.X[:, :-1], data.X[:, -1], data.weights, None), intercept)
    columns = reduced.standardized
    inverse: Any = invert if xp is np else invert_compressed
    vifs = either(
        _may_be_aliased(columns),
        lambda: _vifs_of_any_rank(columns),
        lambda: (inverse(columns.rows) ** 2).sum(axis=-1),
    )
    return Vifs(xp.where(xp.isnan(reduced.total), xp.nan, vifs))


def _may_be_aliased(columns: Standardized) -> Any:
    rows, _, tolerance = columns
    # NumPy raises on a singular triangle, where JAX gives infinities.
    if len(rows) < len(tolerance) or (isinstance(rows, np.ndarray) and not rows.diagonal().all()):
        return True
    return anywhere(~(((tolerance[:, None] * invert(rows)) ** 2).sum() < 0.25))


def _vifs_of_any_rank(columns: Standardized[Array]) -> Array:
    xp, rows, squares = namespace(columns.rows), columns.rows, columns.tolerance**2
    solution = fit(*(pad_axis(each, -1, len(squares) + 1) for each in columns))
    kept, inverse, vifs = solution.kept, solution.inverse, column_vifs(solution)
    # A kept column is explained too, if without it an aliased one would add rank.
    used = xp.where(kept[None], rows, 0)
    coef = times(inverse, times(times(used, inverse).mT, rows - used))
    needed = coef**2 > vifs[:, None] * (squares + times(squares, coef**2))[None]
    return xp.where(~kept | needed.any(axis=1), xp.inf, vifs)
