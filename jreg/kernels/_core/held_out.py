"""Bound from below the cross-validated error of every model between a node's kept and open columns.

Let r be a model's residuals on a fold's rows, and H its block of the hat matrix. The held-out
residuals are (I - H)⁻¹ r, and for any number c their squared length is at least

    rᵀ (2c (I - H)⁻¹ - c²) r

H only grows with the model, so the kept columns' H may stand in for it. That leaves a weighted RSS,
which `bound` can relax. Each open column that a model keeps raises H further, and is charged for
that. docs/design.md derives the charges and the margin.
"""

from typing import Any, Generic, NamedTuple

import numpy as np

from jreg.kernels._core import crossproducts
from jreg.kernels._core.arrays import Array, diagonal_matrix, in_batches, loop, namespace, times
from jreg.kernels._core.bound import Charges, Columns, Node
from jreg.kernels._core.branching import KEPT, Branches
from jreg.kernels._core.solve import invert, solve_square, upper_triangle

# (I - H)⁻¹ is cut off after at most this many terms of its series. Each term is positive, so the
# bound holds however many there are, even where a training fold is singular.
_MOST_DOUBLINGS = 4
SERIES_TERMS = 2**_MOST_DOUBLINGS
# Up to this c, a fold's weights keep half of the RSS's, so that they stay well conditioned.
_STEEPEST = 1.7
# No weight exceeds this, nor does the series magnify the rounding error in H by more.
_SIZE_OF_WEIGHTS = SERIES_TERMS**2
_CACHED_ENTRIES = 2**17
# A node's relative margin covers the folds that lack a column, with this share of it taken off too.
_ABSOLUTE_SHARE = 1 / (32 * SERIES_TERMS**2)


class Folded(NamedTuple, Generic[Array]):
    """The data. Its columns are the terms' by level, any intercept's, zeros and the response."""

    rows: Array  # (folds, rows, columns): a few rows with each fold's cross-products
    triangle: Array  # the same for all the rows
    term_of: Array  # for each column but the last two; the intercept's is the spare term
    starts: Array  # each term's first column
    doublings: Any  # how often the series must double to come near its limit


def refit(
    node: Node[Array], branches: Branches, columns: Columns[Array], data: Folded[Array]
) -> Node[Array]:
    """Fit each node's open columns anew, under the weights that its kept columns give."""
    xp, (count, width) = namespace(node.rss), node.coef.shape
    # NumPy works on as few columns as it can, and JAX on shapes that do not depend on the data.
    order = xp.argsort(~columns.open, axis=1, stable=True)
    order = order[:, : max(1, int(columns.open.sum(axis=1).max()))] if xp is np else order
    basis, kept = _basis(branches.status, columns, order, data)
    some = max(1, _CACHED_ENTRIES // data.rows.size) if xp is np else count
    inverse, coef, rss, response, gain, curvature, moves = in_batches(
        lambda own: _fit(own, kept, data), basis, some
    )
    # The coefficients can move so as to lower the charges, and that much is taken off.
    evasion = times(times(moves, inverse), moves.mT)
    own, evaded = xp.linalg.diagonal(curvature) + 1e-300, xp.abs(xp.linalg.diagonal(evasion))
    ratio = xp.sqrt((evaded / own).sum(axis=1) / ((gain > 0).sum(axis=1) + 1e-9)) + 1e-3
    matrix = curvature + evasion * (1 + 1 / ratio)[:, None, None]

    lengths = (basis**2).sum(axis=1)
    inflation = lengths.sum(axis=1) + xp.vecdot(lengths[:, kept:-1], xp.linalg.diagonal(inverse))
    rss = rss - crossproducts.margin(inflation, _SIZE_OF_WEIGHTS * (1 + response))
    rss = xp.maximum(rss - (branches.margin - 1) * _ABSOLUTE_SHARE, 0)
    back = (order[..., None] == xp.arange(width)).astype(rss.dtype)
    inverse, matrix = (times(back.mT, times(each, back)) for each in (inverse, matrix))
    vectors = times(xp.stack([coef, gain, gain**2 / (own + evaded)], axis=1), back)
    coef, gain, alone = vectors.swapaxes(0, 1)
    charges = Charges(matrix, gain, alone, 1 / (1 + ratio), rss, (branches.status == KEPT).sum(1))
    return Node(inverse, coef, rss, node.dual, charges)


def _basis(
    status: Array, columns: Columns[Array], order: Array, data: Folded[Array]
) -> tuple[Array, int]:
    """Return coefficients that give each node's columns, and how many of those are for kept ones.

    The kept columns are made orthonormal. The open ones and the response follow, as residuals on
    them. Every model's residuals are a combination of those alone.
    """
    xp, width = namespace(status), data.triangle.shape[1]
    is_kept, zeros = status[:, data.term_of] == KEPT, width - 2
    most = max(1, int(is_kept.sum(axis=1).max())) if xp is np else zeros
    kept = xp.sort(xp.where(is_kept, xp.arange(zeros), zeros), axis=1)[:, :most]
    places = xp.arange(columns.term.shape[1])
    firsts = xp.maximum.accumulate((xp.diff(columns.term, prepend=-1) != 0) * places, axis=1)
    others = xp.where(columns.open, data.starts[columns.term] + places - firsts, zeros)
    others = xp.take_along_axis(others, order, axis=1)
    others = xp.concatenate([others, xp.full_like(others[:, :1], width - 1)], axis=1)

    unit, own = xp.eye(width) * (np.arange(width) != zeros), data.triangle.T[kept].mT
    padded = xp.concatenate([own, diagonal_matrix((kept == zeros) * 1.0)], axis=1)
    inverse = invert(upper_triangle(padded))
    whitened = times(unit[kept].mT, inverse)
    along = times(times(own, inverse).mT, data.triangle.T[others].mT)
    return xp.concatenate([whitened, unit[others].mT - times(whitened, along)], axis=-1), most


def _fit(basis: Array, kept: int, data: Folded[Array]) -> tuple[Array, ...]:
    """Solve the weighted problem, and step each open column in each fold to see what it gains."""
    xp, (folds, height, _), count = namespace(basis), data.rows.shape, len(basis)
    every_row, width = data.rows.reshape(folds * height, -1), basis.shape[-1] - kept - 1
    q, rows = (
        times(every_row, part).reshape(count, folds, height, -1)
        for part in (basis[..., :kept], basis[..., kept:])
    )

    def flat(by_fold: Array) -> Array:
        return by_fold.reshape(count, folds * height, -1)

    grown, own = _grown(q, rows, data.doublings), rows[..., -1]
    # This c is the best for the residuals of the kept columns' own model.
    slope = xp.maximum(xp.vecdot(own, grown[..., -1]) / (xp.vecdot(own, own) + 1e-300), 1)
    slope = slope if height == 1 else xp.minimum(slope, _STEEPEST)
    weighted = rows * (-slope / 2)[..., None, None]
    weighted += grown
    weighted *= 2 * slope[..., None, None]
    gram = times(flat(rows).mT, flat(weighted))

    unused = xp.linalg.diagonal(gram)[:, :-1] == 0
    identity = xp.broadcast_to(xp.eye(width), (count, width, width))
    inverse = solve_square(gram[:, :-1, :-1] + diagonal_matrix(unused * 1.0), identity)
    coef = times(inverse, gram[:, :-1, -1:])
    signed = xp.concatenate([-coef, xp.ones_like(coef[:, :1])], axis=1)
    rss = times(signed.mT, times(gram, signed))[:, 0, 0]

    steps = times(times(flat(grown), signed).reshape(count, folds, 1, height), rows)[:, :, 0]
    pulls, residuals = steps * (2 * slope[..., None]), times(data.triangle, basis[..., kept:])
    curvature = (times(residuals.mT, residuals) * times(steps.mT, pulls))[:, :-1, :-1]
    moves = times(flat(rows * pulls[:, :, None]).mT, flat(grown))[:, :-1, :-1]
    gain = (steps * pulls).sum(axis=1)[:, :-1]
    return inverse, coef[..., 0], rss, gram[:, -1, -1], gain, curvature, moves


def _grown(q: Array, rows: Array, doublings: Any) -> Array:
    """Multiply each fold's rows by I + H + H² + ..., summed in the smaller of H = Q Qᵀ and Qᵀ Q."""
    xp, short = namespace(rows), q.shape[-2] <= q.shape[-1]
    # NumPy takes a slower way with two views of one array.
    first = times(q, q.mT.copy()) if short else times(q.mT.copy(), q)

    def double(_: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        total, power = state[0], times(state[1], state[1])
        return total + times(power, total), power

    total = loop(doublings - 1, double, (xp.eye(first.shape[-1]) + first, first), xp)[0]
    if short:
        return times(total, rows)
    grown = times(q, times(total, times(q.mT, rows)))
    grown += rows
    return grown
