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

from jreg.kernels._core import bound, crossproducts
from jreg.kernels._core.arrays import Array, diagonal_matrix, loop, namespace, times
from jreg.kernels._core.bound import Bounds, Columns, Node
from jreg.kernels._core.branching import KEPT, Branches
from jreg.kernels._core.solve import invert, solve_square, upper_triangle

# (I - H)⁻¹ is cut off after at most this many terms of its series. Each term is positive, so the
# bound holds however many there are, even where a training fold is singular.
_MOST_DOUBLINGS = 4
SERIES_TERMS = 2**_MOST_DOUBLINGS
# Up to this c, a fold's weights keep half of the RSS's, so that they stay well conditioned.
_STEEPEST = 1.7
# A node's relative margin covers the folds that lack a column, with this share of it taken off too.
_ABSOLUTE_SHARE = 1 / (32 * SERIES_TERMS**2)


class Folded(NamedTuple, Generic[Array]):
    """The data. Its columns are the terms' by level, any intercept's, zeros and the response."""

    rows: Array  # (folds, rows, columns): a few rows with each fold's cross-products
    triangle: Array  # the same for all the rows
    term_of: Array  # for each column but the last two; the intercept's is the spare term
    starts: Array  # each term's first column
    fold_size: Any  # the mean number of rows that a fold holds out
    doublings: Any  # how often the series must double to come near its limit


class Charges(NamedTuple, Generic[Array]):
    """What keeping each open column adds to the error, as (nodes, columns)."""

    together: Array  # these may be summed, if the costs of dropping are cut to `share`
    alone: Array
    share: Array  # (nodes,)


def refit(
    node: Node[Array], branches: Branches, columns: Columns[Array], data: Folded[Array]
) -> tuple[Node[Array], Columns[Array], Charges[Array]]:
    """Fit each node's open columns anew, under the weights that its kept columns give."""
    xp, (folds, height, _) = namespace(node.rss), data.rows.shape
    basis, kept = _basis(branches.status, columns, data)
    count, _, order = basis.shape
    rows = times(data.rows.reshape(folds * height, -1), basis)
    grown, leverage = _grown(rows.reshape(count, folds, height, order), kept, data.doublings)
    slope = 1 + leverage / data.fold_size
    slope = slope if height == 1 else xp.minimum(slope, _STEEPEST)
    by_row = xp.repeat(slope, height, axis=1)[..., None]
    grown = grown.reshape(rows.shape)
    weighted = rows * (-by_row / 2)
    weighted += grown
    weighted *= 2 * by_row
    gram = times(rows.mT, weighted)

    unused = xp.linalg.diagonal(gram)[:, :-1] == 0
    identity = xp.broadcast_to(xp.eye(order - 1), (count, order - 1, order - 1))
    inverse = solve_square(gram[:, :-1, :-1] + diagonal_matrix(unused * 1.0), identity)
    coef = times(inverse, gram[:, :-1, -1:])
    signed = xp.concatenate([-coef, xp.ones_like(coef[:, :1])], axis=1)
    rss = times(signed.mT, times(gram, signed))[:, 0, 0]
    inflation = (basis[..., :-1] ** 2).sum(axis=1) * xp.linalg.diagonal(inverse)
    rss = rss - crossproducts.margin(inflation.sum(axis=1), SERIES_TERMS**2 * gram[:, -1, -1])
    rss = xp.maximum(rss - (branches.margin - 1) * _ABSOLUTE_SHARE, 0)

    charges = _charges(rows[..., kept:-1], grown, signed, inverse, slope)
    node = node._replace(inverse=inverse[:, kept:, kept:], coef=coef[:, kept:, 0], rss=rss)
    return node, columns._replace(dropping=xp.zeros_like(columns.open)), charges


def _basis(status: Array, columns: Columns[Array], data: Folded[Array]) -> tuple[Array, int]:
    """Return coefficients that give each node's columns, and how many of those are for kept ones.

    The kept columns are made orthonormal. The open ones and the response follow, as residuals.
    """
    xp, width = namespace(status), data.triangle.shape[1]
    is_kept, zeros = status[:, data.term_of] == KEPT, width - 2
    most = max(1, int(is_kept.sum(axis=1).max())) if xp is np else zeros
    kept = xp.sort(xp.where(is_kept, xp.arange(zeros), zeros), axis=1)[:, :most]
    place = xp.tril(columns.term[:, :, None] == columns.term[:, None], -1).sum(axis=-1)
    others = xp.where(columns.open, data.starts[columns.term] + place, zeros)
    others = xp.concatenate([others, xp.full_like(others[:, :1], width - 1)], axis=1)

    unit = xp.eye(width) * (np.arange(width) != zeros)
    own = data.triangle.T[kept].mT
    upper = upper_triangle(xp.concatenate([own, diagonal_matrix((kept == zeros) * 1.0)], axis=1))
    inverse = invert(upper)
    whitened = times(unit[kept].mT, inverse)
    along = times(times(own, inverse).mT, data.triangle.T[others].mT)
    return xp.concatenate([whitened, unit[others].mT - times(whitened, along)], axis=-1), most


def _grown(rows: Array, kept: int, doublings: Any) -> tuple[Array, Array]:
    """Multiply each fold's rows by I + H + H² + ..., and return that sum's trace less I's.

    With Q for the kept columns, H is Q Qᵀ. The series is summed in the smaller of that and Qᵀ Q.
    """
    xp, q = namespace(rows), rows[..., :kept]
    short = rows.shape[-2] <= kept
    products = None if short else times(q.mT, rows)
    power = times(q, q.mT.copy()) if products is None else products[..., :kept]

    def double(_: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        total, power = state[0], times(state[1], state[1])
        return total + times(power, total), power

    identity = xp.eye(power.shape[-1])
    total = loop(doublings - 1, double, (identity + power, power), xp)[0]
    if products is None:
        return times(total, rows), xp.linalg.trace(total) - len(identity)
    products = times(total, products)
    grown = times(q, products)
    grown += rows
    return grown, xp.linalg.trace(products[..., :kept])


def _charges(
    residuals: Array, grown: Array, signed: Array, inverse: Array, slope: Array
) -> Charges[Array]:
    """Charge each open column, given its ``residuals`` on the kept ones, by a step in each fold."""
    xp, (count, folds), width = namespace(grown), slope.shape, residuals.shape[-1]
    by_fold = residuals.reshape(count, folds, -1, width)
    steps = times(times(grown, signed).reshape(count, folds, 1, -1), by_fold)[:, :, 0]
    pulls = steps * (2 * slope[..., None])
    gain = xp.einsum("nfc,nfc->nc", steps, pulls)
    curvature = times(residuals.mT, residuals.copy()) * times(steps.mT, pulls)
    # The coefficients can move so as to lower the charges, and that much is taken off.
    moves = times((by_fold * pulls[:, :, None]).reshape(residuals.shape).mT, grown[..., :-1])
    evasion = times(times(moves, inverse), moves.mT)

    own = xp.linalg.diagonal(curvature) + 1e-300
    evaded = xp.maximum(xp.linalg.diagonal(evasion), 0)
    ratio = xp.sqrt((evaded / own).sum(axis=1) / ((gain > 0).sum(axis=1) + 1e-9)) + 1e-3
    both = curvature + evasion * (1 + 1 / ratio)[:, None, None]
    squares = gain**2 * (1 - 1e-9)
    return Charges(squares / _diagonal_above(both), squares / (own + evaded), 1 / (1 + ratio))


def _diagonal_above(matrix: Array) -> Array:
    xp = namespace(matrix)
    diagonal = xp.linalg.diagonal(matrix) + 1e-100
    shares = (matrix / diagonal[:, None]) * (matrix / diagonal[..., None])
    return bound.scaled_above(matrix, diagonal * xp.sqrt(xp.maximum(shares.sum(axis=-1), 1)))


def charged(
    bounds: Bounds[Array], charges: Charges[Array], columns: Columns[Array], grouped: bool
) -> Bounds[Array]:
    """Charge every open column in advance, and refund it to a model that drops it."""
    xp, share, refunds = namespace(bounds.costs), charges.share[:, None], charges.together[:, None]
    if grouped:
        refunds = times(refunds, bound.sharing(columns))
    return bounds._replace(
        costs=share[..., None] * bounds.costs - refunds,
        offset=share * bounds.offset - charges.together.sum(axis=1, keepdims=True),
        if_kept=xp.where(columns.open, charges.alone, 0),
    )
