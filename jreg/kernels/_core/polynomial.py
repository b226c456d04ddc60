"""Fit every degree of a polynomial at once, for a batch of curves, on one orthogonal basis each."""

from typing import Any, Generic, NamedTuple

import numpy as np

from jreg.kernels._core.arrays import Array, Count, loop, namespace, pad_axis, times, with_row
from jreg.kernels._core.collinearity import condition_from_inverse
from jreg.kernels._core.many_curves import downdated_errors, leading_norms
from jreg.kernels._core.solve import invert, leading_factor
from jreg.kernels._core.triangle import MEAN_ROUNDINGS, SPREAD_ROUNDINGS, shrink

# Condition numbers are found for this many degrees at a time, and more folds than this go in pairs.
_BAND, _FEW_FOLDS = 24, 10
# From this many curves on, `many_curves` is quicker than LAPACK.
_MANY = 32
# Under these, rounding error is all there is to a new polynomial's length, to its residual in a
# training fold, and to 1 less a row's leverage. They are judgements: a higher one calls a degree
# unsupported sooner, and a lower one risks fitting that error.
_LEAST_LENGTH_IN_EPS, _LEAST_PIVOT, _LEAST_UNEXPLAINED = 500, 1e-11, 1e-12


class Orthogonal(NamedTuple, Generic[Array]):
    """Polynomials orthonormal under the weights, in u = (x - mean) / sd."""

    basis: Array  # (..., degrees, rows), multiplied by the root of the weights
    # u q[k] = below[k + 1] q[k + 1] + middle[k] q[k] + below[k] q[k - 1], and q[0] = 1 / below[0].
    middle: Array
    below: Array
    mean: Array
    sd: Array
    supported: Array  # (..., degrees): whether the distinct values of x support each degree


class Figures(NamedTuple, Generic[Array]):
    """What is reported of polynomials, by curve and candidate."""

    supported: Array
    rss: Array
    held_out: Array  # the mean squared error
    cond_raw: Array
    cond_standardized: Array
    log_det_raw: Array  # the log of √det(XᵀX)
    log_det_standardized: Array
    max_vif: Array

    @staticmethod
    def empty(*shape: int) -> "Figures[np.ndarray]":
        return Figures(np.zeros(shape, dtype=bool), *np.full((7, *shape), np.nan))


def fit_every_degree(
    x: Array, y: Array, root_weights: Array, present: Array, max_degree: int, folds: int
) -> Figures[Array]:
    """Fit curves of shape (..., rows), whose rows come in ``folds`` runs of equal length.

    With 1 fold each row is left out in turn, and with 0 the held-out errors are NaN.
    """
    with np.errstate(all="ignore"):
        orthogonal = orthogonalize(x, root_weights, present, max_degree)
        return _figures(orthogonal, powers(orthogonal), y, root_weights, folds)


def fit_curve(
    x: Array, y: Array, root_weights: Array, max_degree: int, runs: Array | None, offset: Any
) -> tuple[Figures[Array], Array]:
    """Do the same for one curve, and also return each degree's coefficients on the powers of x.

    ``runs`` lists each fold's rows, padded with the number of rows. ``offset`` has been taken off
    x and y.
    """
    xp, weights = namespace(x), root_weights**2
    orthogonal = orthogonalize(x, root_weights, root_weights != 0, max_degree)
    triangles: tuple[Array, Array] = powers(orthogonal._replace(mean=orthogonal.mean + offset[0]))
    mean = (weights * y).sum() / weights.sum()
    steps = times(orthogonal.basis, root_weights * (y - mean))
    inverse = xp.where(orthogonal.supported[None], triangles[1][0], 0)
    finite = xp.isfinite(inverse)
    coef = xp.cumsum(xp.where(finite, xp.where(finite, inverse, 0) * steps[None], xp.nan), axis=1).T
    coef = coef + xp.where(xp.arange(max_degree + 1) == 0, mean + offset[1], 0)[None]
    return _figures(orthogonal, triangles, y, root_weights, 0 if runs is None else runs), coef


def _figures(
    orthogonal: Orthogonal[Array],
    triangles: tuple[Array, Array],
    y: Array,
    root_weights: Array,
    folds: int | Array,
) -> Figures[Array]:
    xp = namespace(y)
    response, rounding = _centred_response(y, root_weights)
    coef = times(orthogonal.basis, response[..., None])
    residuals = response - times(coef.mT, orthogonal.basis)[..., 0, :]
    least = (residuals**2).sum(axis=-1, keepdims=True)
    squares = xp.concatenate([coef[..., 1:, 0] ** 2, least], axis=-1)
    rss = xp.cumsum(squares[..., ::-1], axis=-1)[..., ::-1]
    rss = xp.where(rss > rounding[..., None], rss, 0)
    if not isinstance(folds, int) or folds > 1:
        columns = xp.concatenate([orthogonal.basis, response[..., None, :]], axis=-2)
        if isinstance(folds, int):
            columns = columns.reshape(*columns.shape[:-1], folds, -1)
        else:
            columns = pad_axis(columns, -1, y.shape[-1] + 1)[..., folds]
        errors = _fold_errors(xp.moveaxis(columns, -3, -1), coef[..., 0])
    elif folds:
        errors = _leave_one_out_errors(orthogonal.basis, coef, response)
    else:
        errors = xp.full_like(rss, xp.nan)
    # An exact fit's held-out residuals are rounding error, which a fold may magnify 1e4 times.
    errors = xp.where((rss == 0) & (errors < 1e8 * rounding[..., None]), 0, errors)
    held_out = errors / xp.count_nonzero(root_weights, axis=-1)[..., None].astype(y.dtype)
    return Figures(orthogonal.supported, rss, held_out, *_conditioning_by_degree(*triangles))


def orthogonalize(
    x: Array, root_weights: Array, present: Array, max_degree: int
) -> Orthogonal[Array]:
    """Run Lanczos with reorthogonalisation. Rows that are not ``present`` are padding."""
    xp = namespace(x, root_weights)
    count = present.sum(axis=-1, keepdims=True).astype(x.dtype)
    mean = xp.where(present, x, 0).sum(axis=-1, keepdims=True) / count
    centred = xp.where(present, x - mean, 0)
    variance = (centred**2).sum(axis=-1, keepdims=True) / xp.maximum(count - 1, 1)
    sd = xp.sqrt(xp.where(variance > 0, variance, 1))
    u = centred / sd
    # Each u also carries the rounding error of its x, which grows with the distance from zero.
    floor = xp.finfo(x.dtype).eps * (_LEAST_LENGTH_IN_EPS + 16 * xp.abs(mean / sd))

    def add_degree(degree: Count, state: tuple[Array, ...]) -> tuple[Array, ...]:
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

    shape: tuple = (*x.shape[:-1], max_degree + 1)
    basis, recurrence = (xp.zeros_like(u, shape=(*shape, k)) for k in (x.shape[-1], 3))
    start: tuple[Array, ...] = (
        basis,
        recurrence,
        root_weights + xp.zeros_like(u),
        xp.ones_like(sd, dtype=bool),
    )
    basis, recurrence, *_ = loop(max_degree + 1, add_degree, start, xp)
    middle, below, supported = xp.moveaxis(recurrence, -1, 0)
    return Orthogonal(basis, middle, below, mean[..., 0], sd[..., 0], supported > 0)


def powers(orthogonal: Orthogonal[Array]) -> tuple[Array, Array]:
    """Return the triangle R for which the Vandermonde matrix is basisᵀ R, and its inverse.

    Each has a new first axis, for raw x and for u. Both come from the recurrence, so each is
    accurate however ill conditioned they are.
    """
    xp = namespace(orthogonal.middle)
    mean, sd = orthogonal.mean[..., None], orthogonal.sd[..., None]
    middle: Array = xp.stack([mean + sd * orthogonal.middle, orthogonal.middle])
    below = xp.stack([sd * orthogonal.below, orthogonal.below])
    degrees, most = middle.shape[-1], xp.finfo(middle.dtype).max
    first = xp.broadcast_to(xp.arange(degrees) == 0, middle.shape).astype(middle.dtype)
    length = xp.broadcast_to(orthogonal.below[..., :1], middle.shape)

    def raised(vector: Array) -> Array:
        return xp.concatenate([xp.zeros_like(vector[..., :1]), vector[..., :-1]], axis=-1)

    def lowered(vector: Array) -> Array:
        return xp.concatenate([vector[..., 1:], xp.zeros_like(vector[..., :1])], axis=-1)

    def capped(vector: Array) -> Array:
        """Hold an overflow at the largest number, since infinity would make every gradient NaN."""
        return vector if xp is np else xp.where(xp.isfinite(vector), vector, most)

    def add_power(k: Count, transposed: tuple[Array, Array]) -> tuple[Array, Array]:
        factor, inverse = transposed
        last = factor[..., k, :]
        power = middle * last + below * raised(last) + lowered(below * last)
        # Row -1 is still zero when k is 0.
        before, last = inverse[..., k - 1, :], inverse[..., k, :]
        following = raised(last) - middle[..., k, None] * last - below[..., k, None] * before
        following = capped(capped(following) / below[..., k + 1, None])
        return with_row(factor, k + 1, capped(power)), with_row(inverse, k + 1, following)

    start = tuple(
        with_row(xp.zeros_like(middle, shape=(*middle.shape, degrees)), 0, row)
        for row in (first * length, first / length)
    )
    factor, inverse = loop(degrees - 1, add_power, start, xp)
    if xp is not np:
        factor, inverse = (xp.where(each == most, xp.inf, each) for each in (factor, inverse))
    return factor.mT, inverse.mT


def conditioning(factor: Array, inverse: Array, used: Array) -> tuple[Array, ...]:
    """Return the last five `Figures` of the columns ``used``, from triangles like `powers`'."""
    xp = namespace(factor)
    block = xp.broadcast_to(used[..., None] & used[..., None, :], factor.shape)
    pivots = xp.where(block[..., 0, :], xp.abs(xp.linalg.diagonal(factor)), 1)
    factor, inverse = xp.where(block, factor, 0), xp.where(block, inverse, 0)
    condition, log_det = condition_from_inverse(factor, inverse), xp.log(pivots).sum(axis=-1)
    vifs = (factor[1, ..., 1:, 1:] ** 2).sum(axis=-2) * (inverse[1, ..., 1:, :] ** 2).sum(axis=-1)
    return condition[0], condition[1], log_det[0], log_det[1], vifs.max(axis=-1, initial=1)


def _conditioning_by_degree(factor: Array, inverse: Array) -> tuple[Array, ...]:
    """Do what `conditioning` does for every degree, whose triangles are the leading blocks."""
    xp = namespace(factor)
    log_det: Array = xp.cumsum(xp.log(xp.abs(xp.linalg.diagonal(factor))), axis=-1)
    spreads = (factor[1, ..., 1:, :] ** 2).sum(axis=-2)
    vifs = xp.triu(spreads[..., None] * xp.cumsum(inverse[1] ** 2, axis=-1))[..., 1:, :]
    condition: Any
    if _are_many(factor[0, ..., 0, 0]):
        condition = leading_norms(np.asarray(factor)) * leading_norms(np.asarray(inverse))
        if (lost := ~np.isfinite(condition).all(axis=-1)).any():
            condition[lost] = _leading_conditions(factor[lost], inverse[lost])
    else:
        condition = _leading_conditions(factor, inverse)
    return condition[0], condition[1], log_det[0], log_det[1], vifs.max(axis=-2, initial=1)


def _leading_conditions(factor: Array, inverse: Array) -> Array:
    xp, degrees = namespace(factor), factor.shape[-1]

    def band(start: int) -> Array:
        """Measure some degrees, on triangles only as large as the highest of them needs."""
        used = xp.tri(min(start + _BAND, degrees), dtype=bool)[start:]
        end = used.shape[1]
        shape = (*factor.shape[:-2], len(used), end, end)
        block = xp.broadcast_to(used[:, :, None] & used[:, None], shape)
        blocks = (xp.where(block, each[..., None, :end, :end], 0) for each in (factor, inverse))
        return condition_from_inverse(*blocks)

    return xp.concatenate(list(map(band, range(0, degrees, _BAND))), axis=-1)


def _are_many(each_curve: Array) -> bool:
    return isinstance(each_curve, np.ndarray) and each_curve.ndim == 1 and len(each_curve) >= _MANY


def _centred_response(y: Array, root_weights: Array) -> tuple[Array, Array]:
    """Return the weighted response less its mean, and the squared length of its rounding error."""
    xp = namespace(y, root_weights)
    weights = root_weights**2
    total = xp.maximum(weights.sum(axis=-1, keepdims=True), xp.finfo(y.dtype).tiny)
    response = root_weights * (y - (weights * y).sum(axis=-1, keepdims=True) / total)
    size = MEAN_ROUNDINGS**2 * (weights * y**2).sum(axis=-1)
    size = size + SPREAD_ROUNDINGS**2 * (response**2).sum(axis=-1)
    return response, xp.finfo(y.dtype).eps ** 2 * size


def _fold_errors(rows: Array, coef: Array) -> Array:
    """Return each degree's held-out error, from (..., folds, rows, degrees and the response)."""
    fold_rows = shrink(rows)
    if not _are_many(coef[..., 0]):
        return _refitted_errors(_other_folds(fold_rows), fold_rows).sum(axis=-2)
    errors = downdated_errors(np.asarray(fold_rows), np.asarray(coef))
    curve, fold = np.nonzero(np.isnan(errors[..., 0]))
    if len(curve) > _FEW_FOLDS * len(rows):
        training = _other_folds(fold_rows)[curve, fold]
    else:
        folds, height, width = fold_rows.shape[1:]
        others = fold_rows[curve[:, None], (fold[:, None] + np.arange(1, folds)) % folds]
        training = others.reshape(len(curve), (folds - 1) * height, width)
    errors[curve, fold] = _refitted_errors(training, fold_rows[curve, fold])
    return namespace(rows).sum(errors, axis=-2)


def _refitted_errors(training: Array, held_out: Array) -> Array:
    """A degree that a training fold cannot support predicts as the highest one that it can."""
    xp, width = namespace(training), training.shape[-1]
    least = max(_LEAST_PIVOT, _LEAST_LENGTH_IN_EPS * float(np.finfo(training.dtype).eps))
    upper, kept = leading_factor(pad_axis(training, -2, width), least)
    identity = xp.broadcast_to(xp.eye(width - 1, dtype=upper.dtype), upper[..., :-1].shape)
    inverse = invert(xp.where(kept[..., None, :], upper[..., :-1], identity))
    steps = times(held_out[..., :-1], inverse) * xp.where(kept, upper[..., -1], 0)[..., None, :]
    return ((held_out[..., -1:] - xp.cumsum(steps, axis=-1)) ** 2).sum(axis=-2)


def _other_folds(fold_rows: Array) -> Array:
    """Return for each fold a few rows with the cross-products of all the other folds."""
    xp = namespace(fold_rows)
    *batch, folds, height, width = fold_rows.shape
    if folds <= _FEW_FOLDS:
        others = (xp.arange(folds)[:, None] + xp.arange(1, folds)[None]) % folds
        return fold_rows[..., others, :, :].reshape(*batch, folds, -1, width)
    # That is quadratic, so more folds go in pairs: a fold's others are its twin and other pairs.
    fold_rows, own = pad_axis(fold_rows, -3, folds + folds % 2), xp.arange(folds)
    outside = shrink(_other_folds(shrink(fold_rows.reshape(*batch, -1, 2 * height, width))))
    return xp.concatenate([outside[..., own // 2, :, :], fold_rows[..., own ^ 1, :, :]], axis=-2)


def _leave_one_out_errors(basis: Array, coef: Array, response: Array) -> Array:
    xp = namespace(basis)
    residuals = response[..., None, :] - xp.cumsum(basis * coef, axis=-2)
    unexplained = 1 - xp.cumsum(basis**2, axis=-2)
    free = unexplained > _LEAST_UNEXPLAINED
    errors = residuals / xp.where(free, unexplained, 1)
    # A row that alone supports a degree is predicted by the highest degree that the others do.
    last = xp.maximum(xp.cumsum(free, axis=-2) - 1, 0)
    return (xp.take_along_axis(errors, last, axis=-2) ** 2).sum(axis=-1)
