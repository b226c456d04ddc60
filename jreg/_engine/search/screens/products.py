"""Form the cross-products that the screens start from."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jreg._engine.runtime.scheduler import check_cancelled
from jreg._engine.search.tree import Nodes, Tree
from jreg.kernels._core.crossproducts import UNUSABLE

# Adding this many squared tolerances to a column's scale makes an aliased column look unusable.
_ALIAS_WEIGHT = 2 * UNUSABLE


class Products(NamedTuple):
    """Matrices of shape (nodes, folds, m, m) with y last. Without CV there is one fold."""

    gram: np.ndarray
    held: np.ndarray | None
    response: np.ndarray  # the size of the numbers that y's entry of ``gram`` came from

    @property
    def state(self) -> tuple[np.ndarray, ...]:
        return (self.gram,) if self.held is None else (self.gram, self.held)


def diagonal(matrices: np.ndarray) -> np.ndarray:
    """Return a view of the diagonals that can be written to."""
    return np.einsum("...ii->...i", matrices)


def isolate(matrices: np.ndarray, marked: np.ndarray) -> None:
    """Make each node's marked columns change nothing, in matrices of shape (nodes, folds, m, m)."""
    node, column = np.nonzero(marked)
    matrices[node, :, column] = matrices[node, :, :, column] = 0
    matrices[node, :, column, column] = 1


def poison(gram: np.ndarray, marked: np.ndarray) -> None:
    """Make taking a marked column add a vast error, which bars it at no cost to a kernel."""
    isolate(gram, marked)
    node, column = np.nonzero(marked)
    vast = float(np.finfo(gram.dtype).max) ** (1 / 6)
    gram[node, :, column, column], gram[node, :, column, -1] = -1, vast


def cross_products(
    tree: Tree, nodes: Nodes, columns: np.ndarray, folds_at_once: int, rescale: bool
) -> Iterator[Products]:
    """Yield the nodes' cross-products on some of their columns, a few folds at a time.

    Columns have unit length at the root. ``rescale`` restores that, except for a column whose
    residual is near rounding error, which stays small enough to be distrusted.
    """
    vectors = nodes.vectors
    if len(columns) + 1 < vectors.shape[2]:
        vectors = vectors[:, :, np.append(columns - tree.starts[-1] - 1, -1)]
    may_be_aliased = np.isinf(tree.inflation).repeat(tree.widths)[columns]
    whole = None if tree.k_fold else _gram(vectors[..., : tree.fitted])
    for start in range(0, tree.folds, folds_at_once):
        check_cancelled()
        folds = slice(start, start + folds_at_once)
        fits, gram, held = vectors, whole, None
        if tree.k_fold:
            fits = vectors[:, 1:][:, folds]
            gram, held = _gram(fits[..., : tree.fitted]), _gram(fits[..., tree.held])
        assert gram is not None
        lengths = diagonal(gram)
        if tree.leave_one_out:
            rows = vectors[:, 0, :, tree.held][..., folds].mT
            weights = tree.row_weights(nodes, folds)[..., None, None]
            outer = rows[..., None] * rows[..., None, :] * weights
            gram, held = gram - outer, outer * weights
            lengths = lengths + diagonal(held)
        response = lengths[..., -1].copy()
        if rescale:
            floors = tree.floors(nodes, fits[:, :, :-1], columns) * may_be_aliased
            unit = np.ones_like(lengths)
            unit[..., :-1] = (lengths[..., :-1] + _ALIAS_WEIGHT * floors) ** -0.5
            units = unit[..., None] * unit[..., None, :]
            gram, held = gram * units, None if held is None else held * units
            if tree.k_fold and held is not None:
                # A column that the fold lacks was zeroed at the root, and so changes nothing.
                diagonal(gram)[..., :-1] += ((lengths == 0) & (diagonal(held) == 0))[..., :-1]
        yield Products(gram, held, response)


def _gram(vectors: np.ndarray) -> np.ndarray:
    return vectors @ vectors.mT
