"""The public kernel for the degrees of a polynomial."""

from typing import Generic, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jreg.errors import InputError
from jreg.kernels._arguments import Data, counted, floating, read_data, read_folds, whole_number
from jreg.kernels._compiled import compiled_on_jax
from jreg.kernels._core.arrays import Array, namespace
from jreg.kernels._core.criteria import AIC
from jreg.kernels._core.polynomial import fit_curve
from jreg.kernels._reduction import Counts, root, unless_more_folds


class DegreeFits(NamedTuple, Generic[Array]):
    rss: Array
    aic: Array
    cond_raw: Array
    cond_standardized: Array
    rank: Array
    # These are None only in a result that an earlier release stored.
    cv: Array = None  # type: ignore[assignment]
    max_vif: Array = None  # type: ignore[assignment]
    coef: Array = None  # type: ignore[assignment]


def fit_degrees(
    x: ArrayLike,
    y: ArrayLike,
    max_degree: int,
    folds: ArrayLike | None = None,
    n_folds: int | None = None,
    *,
    weights: ArrayLike | None = None,
) -> DegreeFits:
    """Fit polynomials in x of every degree. Entry d of each field is degree d, from 0.

    ``coef[d, k]`` multiplies x**k, and ``cv`` is NaN without ``folds`` or ``n_folds``. A degree
    that the distinct values of x cannot support repeats the highest that they can, with that
    ``rank``, and with infinite condition numbers and ``max_vif``.

    >>> fit_degrees(np.arange(5.0), np.array([0.0, 1.0, 4.0, 9.0, 16.0]), 2).rss.round(6).tolist()
    [174.0, 14.0, 0.0]
    """
    if np.ndim(x) != 1 or np.shape(y) != np.shape(x):
        raise InputError(f"x and y must have shape (n,); found {np.shape(x)} and {np.shape(y)}.")
    max_degree = whole_number(max_degree, "max_degree", 0)
    column = floating(x, namespace(x, y, weights, folds))[:, None]
    data, index, count, longest = read_data(column, y, weights, True, folds), None, 0, 0
    if folds is not None or n_folds is not None:
        read = read_folds(folds, n_folds, len(data.y))
        index, count = read.of_row, counted(read)
        longest = int(np.bincount(index).max()) if isinstance(index, np.ndarray) else len(index)
    return _fit_degrees(data, index, max_degree=max_degree, count=count, longest=longest)


@compiled_on_jax
def _fit_degrees(
    data: Data, index: Array | None, *, max_degree: int, count: int, longest: int
) -> DegreeFits[Array]:
    xp, x, y, counts = namespace(data.y), data.X[:, 0], data.y, Counts.of(data)
    roots = xp.ones_like(x)
    if data.weights is not None:
        roots = root(data.weights)
        x, y = (xp.where(roots != 0, each, 0) for each in (x, y))
    runs = None if index is None else _runs(index, count, longest)
    offset = (0, 0) if data.offset is None else data.offset
    found, coef = fit_curve(x, y, roots, max_degree, runs, offset)
    rank, known = xp.cumsum(found.supported), xp.isfinite(x + y + roots).all()
    rss, cv, coef = (xp.where(known, each, xp.nan) for each in (found.rss, found.held_out, coef))
    raw, standardized, max_vif = (
        xp.where(known, xp.where(found.supported, each, xp.inf), xp.nan)
        for each in (found.cond_raw, found.cond_standardized, found.max_vif)
    )
    cv = cv if index is None else unless_more_folds(cv, index, count)
    aic = counts.information(AIC, rss, rank)
    return DegreeFits(rss, aic, raw, standardized, rank, cv, max_vif, coef)


def _runs(index: Array, count: int, longest: int) -> Array:
    """Return each fold's rows, padded with the number of rows."""
    xp, n = namespace(index), len(index)
    if longest == n:
        return xp.where(
            index[None] == xp.arange(count, dtype=index.dtype)[:, None], xp.arange(n)[None], n
        )
    order = xp.argsort(index, stable=True)
    ends = xp.searchsorted(index[order], xp.arange(count + 1, dtype=index.dtype))
    places = ends[:-1, None] + xp.arange(longest, dtype=ends.dtype)[None]
    return xp.where(places < ends[1:, None], order[xp.minimum(places, n - 1)], n)
