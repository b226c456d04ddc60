"""Prepare the folds' rows for branch and bound under cross-validation."""

import jax
import numpy as np

from jreg._engine.search.tree import Tree
from jreg._labels import scatter
from jreg.kernels._core import held_out
from jreg.kernels._core.bound import Charges, Columns, Node
from jreg.kernels._core.branching import KEPT, Branches
from jreg.kernels._core.triangle import compress

# The series for (I - H)⁻¹ is long enough once a typical term has fallen to this.
_NEGLIGIBLE = 0.02
# A node that has only dropped columns is refitted once its bound has lost this share of a charge.
_STALE = 0.1


def folded(tree: Tree) -> held_out.Folded[np.ndarray]:
    sample = tree.spec.sample
    if sample.fold_rows.every is not None:
        rows = sample.fold_rows.every[:, None]
    else:
        each = sample.fold_rows.held_out
        rows = np.zeros((len(each), max(map(len, each)), each[0].shape[1]))
        for fold, own in enumerate(each):
            rows[fold, : len(own)] = own
    flat, first = rows.reshape(-1, rows.shape[-1]), int(sample.intercept)
    scaled, ones = (
        sample.centred(flat) / sample.triangle.scale,
        flat[:, :first] / sample.weight**0.5,
    )
    flat = np.column_stack([scaled[:, tree.columns], ones, np.zeros(len(flat)), scaled[:, -1]])
    # The bound's diagonals then lose nothing to the correlation among a factor's own columns.
    for wide in np.flatnonzero(tree.widths > 1):
        own = flat[:, tree.starts[wide] : tree.starts[wide + 1]]
        own[:] = np.linalg.qr(own)[0]
    term_of = np.repeat(np.arange(tree.depth + 1), [*tree.widths, first])
    rows, size = flat.reshape(*rows.shape[:2], -1), sample.n / len(rows)
    # This is about the largest eigenvalue of a fold's H, in a model with half of the columns.
    typical = min((size**0.5 + (sample.width / 2) ** 0.5) ** 2 / sample.n, 0.9)
    terms = np.clip(np.log(_NEGLIGIBLE) / np.log(typical), 2, held_out.SERIES_TERMS)
    return held_out.Folded(rows, compress(flat), term_of, tree.starts, round(np.log2(terms)))


def uncharged(root: Node) -> Node:
    """Give roots charges of zero, which `refreshed` will find out of date."""
    zeros, count = np.zeros_like(root.coef), len(root.rss)
    matrix, never = np.zeros_like(root.inverse), np.full(count, -1)
    return root._replace(charges=Charges(matrix, zeros, zeros, np.ones(count), root.rss, never))


def refreshed(
    node: Node, branches: Branches, columns: Columns, data: held_out.Folded
) -> tuple[Node, Columns]:
    """Refit the nodes whose weights or charges would gain by it. An ancestor's are still true."""
    charges, dropping = node.charges, columns.dropping
    costs = node.coef**2 / np.where(dropping, np.linalg.diagonal(node.inverse), np.inf)
    lost = (1 - charges.share) * (node.rss - charges.rss + costs.sum(axis=1))
    stale = lost > _STALE * charges.alone.max(axis=1)
    stale |= (branches.status == KEPT).sum(axis=1) != charges.kept
    if stale.any():
        old, own, roles = jax.tree.map(lambda field: field[stale], (node, branches, columns))
        new = held_out.refit(old, own, roles, data)
        scatter(jax.tree.leaves(node), stale, jax.tree.leaves(new))
    return node, columns._replace(dropping=dropping & ~stale[:, None])


def aliasing_margin(tree: Tree, data: held_out.Folded, worst_conditioning: float) -> float:
    """Return the margin, over the root of the conditioning, for folds that may lack a column.

    Such a fold leaves out a column that is within its tolerance, so its fit is not quite the best.
    """
    tolerance, (folds, height, _) = float(tree.tolerance.max()), data.rows.shape
    q = np.linalg.qr(data.rows.reshape(folds * height, -1)[:, :-2])[0].reshape(folds, height, -1)
    leverage = np.linalg.eigvalsh(q @ q.mT)[:, -1]
    lacking = np.count_nonzero(1 - leverage < 4 * tolerance**2 * worst_conditioning)
    return 16 * held_out.SERIES_TERMS * tolerance * int(lacking)
