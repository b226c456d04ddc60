"""The public kernel for the degrees of a polynomial."""

from typing import Generic, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jreg.errors import InputError
from jreg.kernels._arguments import compiled_on_jax, floating, read_data
from jreg.kernels._core.arrays import Array, namespace
from jreg.kernels._core.criteria import AIC, log_likelihood
from jreg.kernels._core.polynomial import fit_every_degree


class DegreeFits(NamedTuple, Generic[Array]):
    rss: Array
    aic: Array
    cond_raw: Array
    cond_standardized: Array
    rank: Array


def fit_degrees(x: ArrayLike, y: ArrayLike, max_degree: int) -> DegreeFits:
    """Fit polynomials in x of every degree. Entry d of each field is degree d, from 0.

    A degree that the distinct values of x cannot support repeats the highest that they can, with
    that ``rank`` and infinite condition numbers.

    >>> fit_degrees(np.arange(5.0), np.array([0.0, 1.0, 4.0, 9.0, 16.0]), 2).rss.round(6).tolist()
    [174.0, 14.0, 0.0]
    """
    if np.ndim(x) != 1 or max_degree < 0:
        raise InputError(
            f"x must have shape (n,) and max_degree be 0 or more; found {np.shape(x)} and "
            f"{max_degree}."
        )
    data = read_data(floating(x, namespace(x, y))[:, None], y)
    return _fit_degrees(*data.T, max_degree=int(max_degree))


@compiled_on_jax
def _fit_degrees(x: Array, y: Array, *, max_degree: int) -> DegreeFits[Array]:
    xp, n = namespace(x), len(x)
    ones = xp.ones_like(x)
    found = fit_every_degree(x, y, ones, ones > 0, max_degree, folds=0)
    rank = xp.cumsum(found.supported)
    aic = AIC.information(log_likelihood(found.rss, n), rank.astype(x.dtype), n)
    conditions = found.cond_raw, found.cond_standardized
    raw, standardized = (xp.where(found.supported, each, xp.inf) for each in conditions)
    return DegreeFits(found.rss, aic, raw, standardized, rank)
