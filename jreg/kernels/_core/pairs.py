"""Test which pairs of columns, added to a few others, could explain enough of the response.

With G = XᵀX and r = Xᵀy, a subset explains at least T exactly when its block of M = G - r rᵀ / T is
not positive definite. So after pivoting on a *prefix* of columns, the pair (j, k) passes when

    |M_jk| >= √M_jj √M_kk

No division is left, and no condition number is needed. Cholesky's steps are exact for a matrix
that is within rounding of M, so lowering M's diagonal by that much makes every rejection a proof.
"""

from typing import Any, Generic, NamedTuple

import jax
import numpy as np

from jreg.kernels._core.arrays import Array, namespace, times

_BITS = 16
# Testing one column after a prefix takes as long as testing this many pairs.
SINGLE_COST = 8


class Test(NamedTuple, Generic[Array]):
    """What a limit adds to the cross-products of columns of unit length."""

    pull: Array  # r / √T
    diagonal: Array  # M's, less the margin
    margin: Any

    @staticmethod
    def at(limit: float, cross: np.ndarray, total: float, rows: int, size: int) -> "Test":
        """``total`` is yᵀy, and the products are sums over so many ``rows``."""
        rounding = (rows + size + 8) * float(np.finfo(float).eps)
        explained = total * (1 - rounding) - max(limit, 0)
        if explained <= 0:
            return Test(0 * cross, np.full_like(cross, -1), np.inf)
        # An entry errs by its own rounding and by its share of r's, and a block by `size` entries.
        pull, margin = (
            cross / np.sqrt(explained),
            size * rounding * (1 + (total / explained) ** 0.5),
        )
        return Test(pull, 1 - margin - pull**2, margin)


def passes(
    prefixes: Array,
    ends: Array,
    products: Array,
    test: Test[Array],
    starts: Array,
    share: Any,
    width: int,
    paired: bool,
    squared: bool,
) -> tuple[Array, Array]:
    """Return bits that `unpacked` reads, and whether each prefix itself is positive definite.

    The pairs are those of two blocks of columns that begin at ``starts``, and pass at this
    ``share`` of the right side. Unless ``paired``, the first block's columns are tested alone.
    ``products`` is G if ``squared``, and otherwise the columns.
    """
    xp, count = namespace(products), prefixes.shape[1]

    def window(array: Array, start: Any, axis: int = 0) -> Array:
        if isinstance(array, np.ndarray):
            return array[(slice(None),) * axis + (slice(start, start + width),)]
        return jax.lax.dynamic_slice_in_dim(array, start, width, axis)

    def entries(rows: Array, start: Any) -> Array:
        if not squared:
            own = times(products[rows], window(products, start).T)
        elif isinstance(products, np.ndarray):
            own = window(products, start, 1)[rows]
        else:
            own = jax.vmap(lambda row: jax.lax.dynamic_slice(products, (row, start), (1, width)))(
                rows.astype(start.dtype)
            )[:, 0]
        return own - test.pull[rows][:, None] * window(test.pull, start)

    # Entry [i][j] is the prefix's own Cholesky factor, with its diagonal inverted.
    factor: list[list[Any]] = []
    definite = xp.ones(len(ends), dtype=bool)
    for i, own in enumerate(prefixes.T):
        row: list[Any] = []
        for j, other in enumerate(prefixes.T[:i]):
            entry = products[own, other] if squared else xp.vecdot(products[own], products[other])
            entry = entry - test.pull[own] * test.pull[other]
            row.append(
                (entry - sum(a * b for a, b in zip(row, factor[j], strict=False))) * factor[j][j]
            )
        pivot = test.diagonal[own] - sum(entry**2 for entry in row)
        definite &= pivot > 0
        factor.append([*row, xp.where(definite, 1 / xp.sqrt(xp.where(definite, pivot, 1)), 0)])

    def reduced(start: Any) -> tuple[list[Array], Array]:
        """Return the factor's rows for a block, and the roots of the diagonal that is left."""
        rows: list[Array] = []
        columns, left = start + xp.arange(width), window(test.diagonal, start)[None]
        allowed = columns < ends[:, None]
        for i in range(count):
            row = entries(prefixes[:, i], start)
            row = row - sum(factor[i][j][:, None] * rows[j] for j in range(i))
            rows.append(row * factor[i][i][:, None])
            left, allowed = left - rows[i] ** 2, allowed & (columns != prefixes[:, i, None])
        left = xp.where(definite[:, None], xp.maximum(left, 0), 0)
        # No comparison with NaN holds, so a column that is not allowed never passes.
        return rows, xp.where(allowed, xp.sqrt(left) if paired else left, xp.nan)

    first, roots = reduced(starts[0])
    if not paired:
        return (roots <= 0).astype(np.uint16)[:, None], definite
    second, others = reduced(starts[1])
    places = starts[:, None] + xp.arange(width)
    block = xp.where(places[1][:, None] < places[0], entries(places[1], starts[0]), xp.nan)
    if xp is not np:
        block, first, roots, second, others = jax.lax.optimization_barrier(
            (block, first, share * roots, second, others)
        )
    else:
        roots = share * roots
    words, step = xp.zeros((), np.uint16), width // _BITS
    for bit in range(_BITS):
        some = slice(bit * step, (bit + 1) * step)
        entry = block[None, some]
        for left, right in zip(second, first, strict=True):
            entry = entry - left[:, some, None] * right[:, None]
        passing = xp.abs(entry) >= others[:, some, None] * roots[:, None]
        words = words | passing * np.uint16(1 << bit)
    return words, definite


def any_pass(*arguments: Any) -> Any:
    """Do what `passes` does, but only say whether anything passes after each prefix."""
    return passes(*arguments)[0].max(axis=(1, 2)) > 0


def unpacked(words: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the prefix and the place in each block, for the bits of the words at flat places."""
    octets = words.ravel()[places].astype("<u2").view(np.uint8)
    word, bit = np.divmod(
        np.flatnonzero(np.unpackbits(octets, bitorder="little").view(bool)), _BITS
    )
    prefix, row, first = np.unravel_index(places[word], words.shape)
    return prefix, first, bit * words.shape[1] + row


def item_bytes(width: int, size: int, paired: bool, rows: int) -> int:
    """Bound the memory for one prefix. ``rows`` is the columns' length if they are not squared."""
    return 8 * size * (6 * width + rows) + paired * width**2
