"""Reduce rows to a triangle with the same cross-products, after which nothing costs in n."""

from typing import NamedTuple

import jax
import numpy as np

from jreg._tolerances import DEFAULT_TOL
from jreg.kernels import _lapack
from jreg.kernels._namespace import Array, namespace, times


class Triangle(NamedTuple):
    """Centred columns of unit length, the response last.

    A column of the data is ``shift + centre + scale * (its column of rows)``. The mean is kept in
    two parts so that a column far from zero loses nothing to it.
    """

    rows: Array
    shift: Array
    centre: Array
    scale: Array
    noise: Array  # each column's rounding error, relative to its scale


def compress(rows: Array) -> Array:
    """Return R of the QR decomposition."""
    return np.linalg.qr(rows, mode="r") if namespace(rows) is np else _compress_jax(rows)


def shrink(rows: Array) -> Array:
    """`compress`, where that leaves fewer rows."""
    return compress(rows) if rows.shape[-2] > rows.shape[-1] else rows


@jax.custom_jvp
def _compress_jax(rows: Array) -> Array:
    return _lapack.r_alone(rows)


@_compress_jax.defjvp
def _compress_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # Callers depend on RᵀR alone, so the tangent may leave the triangle. QR's own derivative
    # inverts R, and would be NaN whenever a column is aliased.
    q, r = _lapack.qr(primals[0])
    return r, times(q.mT, tangents[0])


def alias_tolerance(noise: Array, tol: Array = DEFAULT_TOL) -> Array:
    """The error that a column of unit length may hold.

    A column's residual has its own error and, usually, as much again from those that explain it.
    The two together then come to ``tol``.
    """
    return namespace(noise).maximum(16 * noise, tol * 0.5**0.5)


def standardize(factor: Array, shift: Array, intercept: bool) -> Triangle:
    """Centre and scale a compressed ``[1, X - shift, y - shift]``, or scale ``[X, y]``."""
    xp = namespace(factor)
    if intercept:
        centre = factor[0, 1:] / factor[0, 0]
        rows, level = factor[1:, 1:], xp.abs((shift + centre) * factor[0, 0])
    else:
        rows, centre, level = factor, xp.zeros_like(shift), xp.zeros_like(shift)
    length = _column_lengths(rows)
    rounding = xp.finfo(rows.dtype).eps * (4 * level + 16 * length)
    varies = length > 16 * rounding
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
    """Centre a fold's two sets of rows on the training mean, and scale them.

    Both start with the intercept's column, if there is one, and ``training`` is compressed.
    """
    if intercept:
        centre = training[:1, 1:] / training[0, 0]
        training, held_out = training[1:, 1:], held_out[:, 1:] - held_out[:, :1] * centre
    return training / scale[None], held_out / scale[None]
