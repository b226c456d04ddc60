"""Every nested polynomial degree at once, for a batch of curves, from one orthogonal basis each."""

from typing import NamedTuple

import numpy as np

from jreg.kernels._namespace import Array, loop, namespace, times, with_row
from jreg.kernels.collinearity import condition_from_inverse
from jreg.kernels.solve import invert
from jreg.kernels.triangle import compress, shrink

_BAND, _FEW_FOLDS = 24, 10


class Orthogonal(NamedTuple):
    """Polynomials orthonormal under the weights, in u = (x - mean) / sd."""

    basis: Array  # (..., degrees, rows), times the root of the weights
    # u q[k] = below[k + 1] q[k + 1] + middle[k] q[k] + below[k] q[k - 1], and q[0] = 1 / below[0].
    middle: Array
    below: Array
    mean: Array
    sd: Array
    supported: Array  # (..., degrees): whether the distinct values of x support each degree


class Powers(NamedTuple):
    """Triangular (..., degrees, degrees): the Vandermonde matrix is basisᵀ ``factor``."""

    factor: Array
    inverse: Array


class Conditioning(NamedTuple):
    cond_raw: Array
    cond_standardized: Array
    log_det_raw: Array  # of the triangle, so of √det(XᵀX)
    log_det_standardized: Array
    max_vif: Array


def orthogonalize(x: Array, root_weights: Array, present: Array, max_degree: int) -> Orthogonal:
    """Lanczos with reorthogonalisation. Rows not ``present`` are padding, of weight zero."""
    xp = namespace(x, root_weights)
    count = present.sum(axis=-1, keepdims=True).astype(x.dtype)
    mean = xp.where(present, x, 0).sum(axis=-1, keepdims=True) / count
    centred = xp.where(present, x - mean, 0)
    variance = (centred**2).sum(axis=-1, keepdims=True) / xp.maximum(count - 1, 1)
    sd = xp.sqrt(xp.where(variance > 0, variance, 1))
    u = centred / sd
    floor = xp.finfo(x.dtype).eps * (500 + 16 * xp.abs(mean / sd))

    def add_degree(degree: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        basis, recurrence, vector, alive = state
        length = (vector**2).sum(axis=-1, keepdims=True)
        alive = alive & (length > xp.where(degree > 0, floor**2, 0))
        length = xp.sqrt(xp.where(alive, length, 1))
        unit, before = xp.where(alive, vector / length, 0), basis[..., degree - 1, :]
        middle = (u * unit * unit).sum(axis=-1, keepdims=True)
        vector = (u - middle) * unit - length * before
        basis = with_row(basis, degree, unit)
        # A compiled loop keeps its shapes, and the later rows are still zero.
        known = basis[..., : degree + 1, :] if xp is np else basis
        vector = vector - times(times(known, vector[..., None]).mT, known)[..., 0, :]
        row = xp.concatenate([middle, length, alive.astype(x.dtype)], axis=-1)
        return basis, with_row(recurrence, degree, row), vector, alive

    empty = (xp.zeros((*x.shape[:-1], max_degree + 1, k), dtype=x.dtype) for k in (x.shape[-1], 3))
    start = (*empty, root_weights, xp.ones(count.shape, dtype=bool))
    basis, recurrence, *_ = loop(max_degree + 1, add_degree, start, xp)
    middle, below, supported = xp.moveaxis(recurrence, -1, 0)
    return Orthogonal(basis, middle, below, mean[..., 0], sd[..., 0], supported > 0)


def powers(orthogonal: Orthogonal) -> Powers:
    """For raw x and for u, stacked on a new first axis.

    Both triangles come from the recurrence, so each is accurate however ill conditioned the other.
    """
    xp = namespace(orthogonal.middle)
    mean, sd = orthogonal.mean[..., None], orthogonal.sd[..., None]
    middle = xp.stack([mean + sd * orthogonal.middle, orthogonal.middle])
    below = xp.stack([sd * orthogonal.below, orthogonal.below])
    degrees = middle.shape[-1]
    first = xp.broadcast_to(xp.arange(degrees) == 0, middle.shape).astype(middle.dtype)
    length = xp.broadcast_to(orthogonal.below[..., :1], middle.shape)

    def raised(vector: Array) -> Array:
        return xp.concatenate([xp.zeros_like(vector[..., :1]), vector[..., :-1]], axis=-1)

    def lowered(vector: Array) -> Array:
        return xp.concatenate([vector[..., 1:], xp.zeros_like(vector[..., :1])], axis=-1)

    def add_power(k: Array, transposed: tuple[Array, Array]) -> tuple[Array, Array]:
        factor, inverse = transposed
        last = factor[..., k, :]
        power = middle * last + below * raised(last) + lowered(below * last)
        # Row -1 is still zero when k is 0.
        before, last = inverse[..., k - 1, :], inverse[..., k, :]
        following = raised(last) - middle[..., k, None] * last - below[..., k, None] * before
        following = following / below[..., k + 1, None]
        return with_row(factor, k + 1, power), with_row(inverse, k + 1, following)

    start = tuple(
        with_row(xp.zeros((*middle.shape, degrees), dtype=middle.dtype), 0, row)
        for row in (first * length, first / length)
    )
    return Powers(*(each.mT for each in loop(degrees - 1, add_power, start, xp)))


def conditioning(factor: Array, inverse: Array, used: Array) -> Conditioning:
    """From raw and standardized triangles on the first axis, and the leading columns ``used``."""
    xp = namespace(factor)
    block = xp.broadcast_to(used[..., None] & used[..., None, :], factor.shape)
    pivots = xp.where(block[..., 0, :], xp.abs(xp.linalg.diagonal(factor)), 1)
    factor, inverse = xp.where(block, factor, 0), xp.where(block, inverse, 0)
    condition, log_det = condition_from_inverse(factor, inverse), xp.log(pivots).sum(axis=-1)
    vifs = (factor[1, ..., 1:, 1:] ** 2).sum(axis=-2) * (inverse[1, ..., 1:, :] ** 2).sum(axis=-1)
    return Conditioning(
        condition[0], condition[1], log_det[0], log_det[1], vifs.max(axis=-1, initial=1)
    )


def conditioning_by_degree(orthogonal: Orthogonal) -> Conditioning:
    xp = namespace(orthogonal.middle)
    degrees = orthogonal.middle.shape[-1]
    triangles = powers(orthogonal)

    def band(start: int) -> Conditioning:
        """Some degrees, on triangles only as large as the highest of them needs."""
        used = xp.tri(min(start + _BAND, degrees), dtype=bool)[start:]
        end = used.shape[1]
        factor, inverse = (
            xp.broadcast_to(each[..., None, :end, :end], (*each.shape[:-2], len(used), end, end))
            for each in triangles
        )
        return conditioning(factor, inverse, used)

    bands = zip(*map(band, range(0, degrees, _BAND)), strict=True)
    return Conditioning(*(xp.concatenate(field, axis=-1) for field in bands))


def nested_rss(basis: Array, response: Array, rounding: Array) -> tuple[Array, Array]:
    """Each degree's RSS, and the weighted response's coefficients.

    An RSS within ``rounding`` is an exact fit.
    """
    xp = namespace(basis, response)
    coef = times(basis, response[..., None])
    residuals = response - times(coef.mT, basis)[..., 0, :]
    parts = xp.concatenate(
        [coef[..., 1:, 0] ** 2, (residuals**2).sum(axis=-1, keepdims=True)], axis=-1
    )
    rss = xp.cumsum(parts[..., ::-1], axis=-1)[..., ::-1]
    return xp.where(rss > rounding[..., None], rss, 0), coef[..., 0]


def centred_response(y: Array, root_weights: Array) -> tuple[Array, Array]:
    """The weighted response less its mean, and the squared length of its rounding error."""
    xp = namespace(y, root_weights)
    weights = root_weights**2
    total = xp.maximum(weights.sum(axis=-1, keepdims=True), xp.finfo(y.dtype).tiny)
    response = root_weights * (y - (weights * y).sum(axis=-1, keepdims=True) / total)
    size = 16 * (weights * y**2).sum(axis=-1) + 256 * (response**2).sum(axis=-1)
    return response, xp.finfo(y.dtype).eps ** 2 * size


def fold_errors(rows: Array) -> Array:
    """Each degree's held-out squared error, from (..., folds, rows, degrees and the response).

    A degree that a training fold cannot support predicts as the highest one that it can.
    """
    xp = namespace(rows)
    parts, width = shrink(rows), rows.shape[-1]
    training = _other_folds(parts)
    training = _padded(training, -2, max(0, width - training.shape[-2]))
    upper = compress(training)[..., :-1, :]
    kept = xp.cumsum(xp.abs(xp.linalg.diagonal(upper)) < 1e-11, axis=-1) == 0
    identity = xp.broadcast_to(xp.eye(width - 1, dtype=rows.dtype), upper[..., :-1].shape)
    inverse = invert(xp.where(kept[..., None, :], upper[..., :-1], identity))
    steps = times(parts[..., :-1], inverse) * xp.where(kept, upper[..., -1], 0)[..., None, :]
    return ((parts[..., -1:] - xp.cumsum(steps, axis=-1)) ** 2).sum(axis=(-3, -2))


def _other_folds(parts: Array) -> Array:
    """For each fold, few rows with the cross-products of all the others."""
    xp = namespace(parts)
    *batch, folds, height, width = parts.shape
    if folds <= _FEW_FOLDS:
        others = (xp.arange(folds)[:, None] + xp.arange(1, folds)[None]) % folds
        return parts[..., others, :, :].reshape(*batch, folds, -1, width)
    # That is quadratic, so more folds go in pairs: a fold's others are its twin and other pairs.
    parts, own = _padded(parts, -3, folds % 2), xp.arange(folds)
    outside = shrink(_other_folds(shrink(parts.reshape(*batch, -1, 2 * height, width))))
    return xp.concatenate([outside[..., own // 2, :, :], parts[..., own ^ 1, :, :]], axis=-2)


def _padded(array: Array, axis: int, zeros: int) -> Array:
    ends = [(0, zeros * (each == axis)) for each in range(-array.ndim, 0)]
    return namespace(array).pad(array, ends)


def leave_one_out_errors(basis: Array, coef: Array, response: Array) -> Array:
    xp = namespace(basis)
    residuals = response[..., None, :] - xp.cumsum(basis * coef[..., None], axis=-2)
    room = 1 - xp.cumsum(basis**2, axis=-2)
    free = room > 1e-12
    errors = residuals / xp.where(free, room, 1)
    # A row that alone supports a degree is predicted by the highest degree that the others do.
    last = xp.maximum(xp.cumsum(free, axis=-2) - 1, 0)
    return (xp.take_along_axis(errors, last, axis=-2) ** 2).sum(axis=-1)
