"""Reduce rows to a triangle with the same cross-products, so that no later step costs in n."""

from typing import Any, Generic, NamedTuple

import jax
import numpy as np

from jreg._tolerances import DEFAULT_TOL
from jreg.kernels import _lapack
from jreg.kernels._namespace import Array, Numbers, namespace, times

# A column's rounding error is taken to be eps times these multiples of two lengths. Storing a value
# errs by eps / 2 of its size, so the first allows eight roundings of the column's mean, in storing
# it and in whatever computed it. The second is for QR, which errs by a few eps of the centred
# column's length. Both are judgements: with less, rounding error could be fitted as if it were
# data, and with more, a column far from zero would be taken for a constant sooner.
_MEAN_ROUNDINGS, _SPREAD_ROUNDINGS = 4, 16
# A column must vary by this many times its rounding error not to be a constant, and its residual
# must be as many times that error to add rank. What is kept thus has at least one true digit.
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
    xp = namespace(rows)
    return xp.linalg.qr(rows, mode="r") if xp is np else _compress_jax(rows)


def shrink(rows: Array) -> Array:
    """Compress the rows if that leaves fewer of them."""
    return compress(rows) if rows.shape[-2] > rows.shape[-1] else rows


@jax.custom_jvp
def _compress_jax(rows: jax.Array) -> Any:
    return _lapack.r_alone(rows)


@_compress_jax.defjvp
def _compress_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    # Callers depend on RᵀR alone, so the tangent may leave the triangle. QR's own derivative
    # inverts R, and would be NaN whenever a column is aliased.
    q, r = _lapack.qr(primals[0])
    return r, times(q.mT, tangents[0])


def alias_tolerance(noise: Array, tol: Numbers = DEFAULT_TOL) -> Array:
    """Return the error that each column of unit length may hold.

    A column's residual has its own error and, usually, as much again from the columns that explain
    it. Independent errors add in squares, so tol / √2 for each comes to ``tol`` in all.
    """
    return namespace(noise).maximum(_CLEARANCE * noise, tol * 0.5**0.5)


def to_triangle(shifted: Array, shift: Array, intercept: bool) -> Triangle[Array]:
    """Reduce rows of ``[1, X - shift, y - shift]``, or of ``[X, y]`` without an intercept.

    Any rows with the same cross-products will do. Every sample and public kernel starts here.
    """
    xp, factor = namespace(shifted), compress(shifted)
    if intercept:
        centre = factor[0, 1:] / factor[0, 0]
        rows, level = factor[1:, 1:], xp.abs((shift + centre) * factor[0, 0])
    else:
        rows, centre, level = factor, xp.zeros_like(shift), xp.zeros_like(shift)
    length = _column_lengths(rows)
    rounding = xp.finfo(rows.dtype).eps * (_MEAN_ROUNDINGS * level + _SPREAD_ROUNDINGS * length)
    varies = length > _CLEARANCE * rounding
    scale = xp.where(varies, length, 1)
    noise = xp.where(varies, rounding / scale, 0)
    return Triangle(xp.where(varies[None], rows / scale[None], 0), shift, centre, scale, noise)


def _column_lengths(rows: Array) -> Array:
    xp = namespace(rows)
    largest = xp.max(xp.abs(rows), axis=0, initial=0)
    unit = xp.where(largest > 0, largest, 1)
    squares = xp.sum((rows / unit[None]) ** 2, axis=0)
    return largest * xp.sqrt(xp.where(largest > 0, squares, 1))


def split(training: Array, held_out: Array, scale: Array, intercept: bool) -> tuple[Array, Array]:
    """Centre a fold's training and held-out rows on the training mean, and scale them.

    Both start with the intercept's column, if there is one, and ``training`` is compressed.
    """
    if intercept:
        centre = training[:1, 1:] / training[0, 0]
        training, held_out = training[1:, 1:], held_out[:, 1:] - held_out[:, :1] * centre
    return training / scale[None], held_out / scale[None]
