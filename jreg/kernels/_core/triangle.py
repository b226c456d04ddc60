"""Reduce rows to a triangle with the same cross-products, so that no later step costs in n."""

from typing import Generic, NamedTuple

import numpy as np

from jreg._tolerances import DEFAULT_TOL
from jreg.kernels._core import factor
from jreg.kernels._core.arrays import Array, Numbers, namespace

# A column's rounding error is taken to be eps times these multiples of the lengths of its mean, for
# storage, and of its spread, for QR. They are judgements: with less, rounding error could be fitted
# as data, and with more, a column far from zero would be taken for a constant sooner.
MEAN_ROUNDINGS, SPREAD_ROUNDINGS = 4, 16
# A column or its residual must be this many times its rounding error, so that one digit is true.
_CLEARANCE = 16


class Triangle(NamedTuple, Generic[Array]):
    """The R factor of centred columns of unit length, with the response last.

    A column of the data is ``shift + centre + scale * (its column of rows)``. The mean is kept as
    two summands, so that a column far from zero loses no digits to it.
    """

    rows: Array
    shift: Array
    centre: Array
    scale: Array
    noise: Array  # each column's rounding error, relative to its scale

    @property
    def mean(self) -> Array:
        return self.shift + self.centre


def compress(rows: Array) -> Array:
    """Return R of the QR decomposition."""
    return factor.numpy_factor(rows) if isinstance(rows, np.ndarray) else factor.compress(rows)


def shrink(rows: Array) -> Array:
    """Compress the rows if that leaves fewer of them."""
    return compress(rows) if rows.shape[-2] > rows.shape[-1] else rows


def alias_tolerance(noise: Array, tol: Numbers = DEFAULT_TOL) -> Array:
    """Return the error that each column of unit length may hold.

    A column's residual has its own error and, usually, as much again from the columns that explain
    it. Independent errors add in squares, so tol / √2 for each comes to ``tol`` in all.
    """
    return namespace(noise).maximum(_CLEARANCE * noise, tol * 0.5**0.5)


def to_triangle(shifted: Array, shift: Array, intercept: bool) -> Triangle[Array]:
    """Reduce rows with the cross-products of ``[1, X - shift, y - shift]``, or of ``[X, y]``."""
    return standardize(compress(shifted), shift, intercept)


def standardize(upper: Array, shift: Array, intercept: bool) -> Triangle[Array]:
    """Do the rest of `to_triangle`, given the compressed rows."""
    xp = namespace(upper)
    if intercept:
        centre = upper[0, 1:] / upper[0, 0]
        rows, level = upper[1:, 1:], xp.abs((shift + centre) * upper[0, 0])
    else:
        rows, centre, level = upper, xp.zeros_like(shift), xp.zeros_like(shift)
    length = factor.lengths(rows)
    rounding = xp.finfo(rows.dtype).eps * (MEAN_ROUNDINGS * level + SPREAD_ROUNDINGS * length)
    varies = length > _CLEARANCE * rounding
    scale = xp.where(varies, length, 1)
    noise = xp.where(varies, rounding / scale, 0)
    return Triangle(xp.where(varies[None], rows / scale[None], 0), shift, centre, scale, noise)


def split(training: Array, held_out: Array, scale: Array, intercept: bool) -> tuple[Array, Array]:
    """Centre a fold's rows on the training mean, and scale them. ``training`` is compressed."""
    if intercept:
        centre = training[:1, 1:] / training[0, 0]
        training, held_out = training[1:, 1:], held_out[:, 1:] - held_out[:, :1] * centre
    return training / scale[None], held_out / scale[None]
