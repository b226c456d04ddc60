"""Bound from below the RSS of every submodel of a node, by the dual of the perspective relaxation.

A node is a model with all its open columns in. It has their coefficients b and their block V of the
inverse cross-products, and dropping a set A of them adds b_Aᵀ V_AA⁻¹ b_A to the RSS. For any
diagonal D with E = D - V positive semidefinite, and any vector w, that is at least

    sum over j in A of (b + E w)_j² / D_j  -  wᵀ E w

So the k smallest of those costs bound every way to drop k columns. D and w only set the bound's
strength, never its truth: a few steps improve each, starting from the parent's.

Under cross-validation, keeping a set J of them also adds g_Jᵀ P_JJ⁻¹ g_J, for the gains g and the
matrix P that `held_out` gives. That has the same form, and so is bounded in the same way.
"""

from typing import Any, Generic, NamedTuple

import numpy as np

from jreg.kernels._core.arrays import Array, Count, loop, namespace, times

# Each node has this many vectors w, aimed at different numbers of dropped columns.
AIMS = 4
# These many steps improve a node's w. A root has no parent to start from, so it gets more.
STEPS, FIRST_STEPS = 20, 40
# These were tuned for speed. Any values give a true bound.
_SQUARINGS, _LEAST_CONCERN, _LEAST_CHARGE = 4, 0.05, 0.1
_STEP, _FRACTION_STEP, _PRICE_STEP = 1.3, 0.6, 0.1
# D and wᵀ E w are raised by these shares, as allowances for rounding in their own computation.
_DIAGONAL_MARGIN, _OFFSET_MARGIN = 1e-9, 1e-13


class Dual(NamedTuple, Generic[Array]):
    """The D and w that a child starts from. The first three fields are (nodes, aims, columns)."""

    w: Array
    fraction: Array  # how much of each column the relaxation drops
    directions: Array  # the directions in which D touches V
    diagonal: Array
    price: Array  # (nodes, aims): the root of the cost above which a column is kept


class Charges(NamedTuple, Generic[Array]):
    """What keeping open columns adds under cross-validation, as of a node's last refit."""

    matrix: Array
    gain: Array
    alone: Array  # (nodes, columns): at most what keeping the column alone adds
    share: Array  # beside the gains, only this share of the costs of dropping may be counted
    rss: Array  # what both were added to
    kept: Array  # how many terms the node had kept


class Node(NamedTuple, Generic[Array]):
    inverse: Array
    coef: Array
    rss: Array
    dual: Dual[Array]
    charges: Any = None


class Bounds(NamedTuple, Generic[Array]):
    costs: Array  # (nodes, aims, columns)
    offset: Array  # (nodes, aims): wᵀ E w
    alone: Array  # (nodes, columns): at most what dropping the column's term alone adds
    urgency: Array  # (nodes, columns): branch on the largest
    if_kept: Any = None  # (nodes, columns): under CV, at most what keeping the column adds


def cold_dual(inverse: np.ndarray, rss: np.ndarray) -> Dual[np.ndarray]:
    """Return a start for nodes that have no parent."""
    nodes, columns, _ = inverse.shape
    directions = np.random.default_rng(0).normal(size=(AIMS, columns))
    directions = np.tile(directions / np.linalg.norm(directions, axis=0), (nodes, 1, 1))
    price = np.tile(np.sqrt(rss[:, None] / 100) + 1e-12, AIMS)
    diagonal = np.linalg.diagonal(inverse).copy()
    return Dual(0 * directions, np.full_like(directions, 0.5), directions, diagonal, price)


class Columns(NamedTuple, Generic[Array]):
    """The role of each column in its node. Every field is (nodes, columns)."""

    dropping: Array
    open: Array
    counted: Array  # the open columns that count toward k
    term: Array


def relax(
    node: Node[Array], columns: Columns[Array], aims: Array, steps: Count, grouped: bool
) -> tuple[Node[Array], Bounds[Array]]:
    """Drop each node's marked columns, and bound what dropping more adds.

    If terms have several columns (``grouped``), a term's cost is shared among its counted columns.
    """
    xp = namespace(node.inverse)
    inverse, coef, rss = _drop(node.inverse, node.coef, node.rss, columns.dropping)
    is_open = columns.open
    inverse = xp.where(is_open[:, :, None] & is_open[:, None, :], inverse, 0)
    coef = xp.where(is_open, coef, 0)
    variances = xp.where(is_open, xp.linalg.diagonal(inverse), 1)

    sharing = None
    alone = coef**2 / variances
    if grouped:
        same = columns.term[:, :, None] == columns.term[:, None, :]
        # Absolute row sums dominate the term's block of V.
        spread = xp.where(is_open, xp.where(same, xp.abs(inverse), 0).sum(axis=-1), 1)
        alone = xp.where(same, (coef**2 / spread)[:, None], 0).sum(axis=-1)
        sharers = (same & columns.counted[:, None]).sum(axis=-1, keepdims=True)
        sharing = same.astype(coef.dtype) / xp.maximum(sharers, 1).astype(coef.dtype)

    dual = _dominate(inverse, variances, node.dual)
    dropping, keeping = _Side.of(inverse, coef, dual.diagonal, sharing), None
    if charges := node.charges:
        matrix = xp.where(is_open[:, :, None] & is_open[:, None, :], charges.matrix, 0)
        gain = xp.where(is_open, charges.gain, 0)
        keeping = _Side.of(matrix, gain, _diagonal_above(matrix), sharing)
    dual, w, u = _ascend(dropping, keeping, dual, columns, aims, steps)
    costs, offset = dropping.bound(w)
    bounds = Bounds(costs, offset, alone, costs.sum(axis=1) * dual.diagonal / variances)
    if keeping:
        # Every open column is charged in advance, and refunded to a model that drops it.
        (refunds, unearned), share = keeping.bound(u), charges.share[:, None]
        since = (rss - charges.rss)[:, None]
        advance = xp.where(columns.counted[:, None], refunds, 0).sum(axis=-1) - unearned
        bounds = bounds._replace(
            costs=share[..., None] * costs - refunds,
            offset=share * offset + (1 - share) * since - advance,
            if_kept=xp.where(is_open, charges.alone - since, 0),
        )
    return Node(inverse, coef, rss, dual, charges), bounds


class _Side(NamedTuple):
    """The costs of dropping columns, or of keeping them, in the units where D is the identity."""

    slack: Any  # E
    start: Any  # b
    sharing: Any

    @staticmethod
    def of(matrix: Array, vector: Array, diagonal: Array, sharing: Any) -> "_Side":
        xp = namespace(matrix)
        root = xp.sqrt(diagonal)
        identity = xp.eye(root.shape[1], dtype=root.dtype)[None]
        slack = identity - matrix / (root[:, :, None] * root[:, None, :])
        return _Side(slack, (vector / root)[:, None], sharing)

    def at(self, w: Array) -> tuple[Array, Array]:
        """Return b + E w, and the costs."""
        shifted = self.start + times(w, self.slack)
        return shifted, shifted**2 if self.sharing is None else times(shifted**2, self.sharing)

    def bound(self, w: Array) -> tuple[Array, Array]:
        """Return the costs, and wᵀ E w."""
        shifted, costs = self.at(w)
        return costs, (w * (shifted - self.start + _OFFSET_MARGIN * w)).sum(axis=-1)


def _drop(inverse: Array, coef: Array, rss: Array, dropping: Array) -> tuple[Array, Array, Array]:
    xp = namespace(inverse)
    place = xp.where(dropping, xp.cumsum(dropping, axis=1), 0)
    nodes = xp.arange(len(rss))

    def drop_one(step: Count, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        inverse, coef, rss = state
        due = place == step + 1
        column, any_due = due.argmax(axis=1), due.any(axis=1)
        row, own = inverse[nodes, column], coef[nodes, column]
        weight = xp.where(any_due, 1 / xp.where(any_due, row[nodes, column], 1), 0)
        scaled = row * weight[:, None]
        inverse = inverse - scaled[:, :, None] * row[:, None, :]
        return inverse, coef - scaled * own[:, None], rss + weight * own**2

    return loop(place.max(), drop_one, (inverse, coef, rss), xp)


def _dominate(inverse: Array, variances: Array, dual: Dual[Array]) -> Dual[Array]:
    """Find a diagonal above V that is small where the relaxation drops only a fraction of a column.

    That is the dual of a max-cut relaxation, which a few mixing steps of low rank nearly solve.
    """
    xp = namespace(inverse)
    concern = (dual.fraction * (1 - dual.fraction)).mean(axis=1) + _LEAST_CONCERN
    weight = xp.sqrt(concern / dual.diagonal)
    directions = dual.directions
    for _ in range(2):
        pulled = times(directions * weight[:, None], inverse)
        length = xp.sqrt((pulled**2).sum(axis=1)) + 1e-100
        directions = pulled / length[:, None]
    diagonal = scaled_above(inverse, xp.maximum(length / weight, variances))
    return dual._replace(directions=directions, diagonal=diagonal)


def _diagonal_above(matrix: Array) -> Array:
    """Do the same with no start, by the lengths of the rows of the correlations."""
    xp = namespace(matrix)
    diagonal = xp.maximum(xp.linalg.diagonal(matrix), 1e-100)
    squares = (matrix / diagonal[:, None]) * (matrix / diagonal[..., None])
    return scaled_above(matrix, diagonal * xp.sqrt(xp.maximum(squares.sum(axis=-1), 1)))


def scaled_above(matrix: Array, diagonal: Array) -> Array:
    """Scale a diagonal to lie above the matrix, by the bound ‖Mᵏ‖^(1/k) on an eigenvalue."""
    xp = namespace(matrix)
    unit = 1 / xp.sqrt(diagonal)
    power = matrix * unit[:, :, None] * unit[:, None, :]
    for _ in range(_SQUARINGS):
        power = times(power, power)
    largest = (power**2).sum(axis=(1, 2)) ** (0.5 ** (_SQUARINGS + 1))
    scale = xp.maximum(largest, 0.1) * (1 + _DIAGONAL_MARGIN)
    return diagonal * scale[:, None]


def _ascend(
    dropping: _Side,
    keeping: _Side | None,
    dual: Dual[Array],
    columns: Columns[Array],
    aims: Array,
    steps: Count,
) -> tuple[Dual[Array], Array, Any]:
    """Seek the saddle point in each side's w and the fractions. Prices steer toward the aims."""
    xp = namespace(aims)
    root = xp.sqrt(dual.diagonal)
    counted = columns.counted.astype(root.dtype)[:, None]

    def step(_: Count, state: tuple[Any, Any, Any, Any]) -> tuple[Any, Any, Any, Any]:
        w, u, fraction, price = state
        shifted, costs = dropping.at(w)
        if keeping:
            # A column that is dear to keep is dropped at a higher cost.
            gains, charges = keeping.at(u)
            mean = (charges * counted).sum(axis=-1) / xp.maximum(counted.sum(axis=-1), 1)
            costs = costs / (_LEAST_CHARGE + charges / (mean[..., None] + 1e-300))
        fraction = fraction + _FRACTION_STEP - xp.sqrt(costs) * (_FRACTION_STEP / price)[..., None]
        fraction = xp.minimum(xp.maximum(fraction, 0), 1)
        short = aims - (fraction * counted).sum(axis=-1)
        price = price + price * (_PRICE_STEP * short / (xp.abs(short) + 2))
        if keeping:
            u = u + _STEP * ((1 - fraction) * gains - u)
        return w + _STEP * (fraction * shifted - w), u, fraction, price

    w = xp.where(columns.open[:, None], dual.w * root[:, None], 0)
    start = w, xp.zeros_like(w) if keeping else None, dual.fraction, dual.price
    w, u, fraction, price = loop(steps, step, start, xp)
    return dual._replace(w=w / root[:, None], fraction=fraction, price=price), w, u
