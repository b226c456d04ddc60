"""Prepare the folds' rows for branch and bound under cross-validation."""

import numpy as np

from jreg._engine.search.tree import Tree
from jreg.kernels._core import held_out
from jreg.kernels._core.triangle import compress

# The series for (I - H)⁻¹ is long enough once a typical term has fallen to this.
_NEGLIGIBLE = 0.02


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
    return held_out.Folded(rows, compress(flat), term_of, tree.starts, size, round(np.log2(terms)))


def aliasing_margin(tree: Tree, data: held_out.Folded, worst_conditioning: float) -> float:
    """Return the margin, over the root of the conditioning, for folds that may lack a column.

    Such a fold leaves out a column that is within its tolerance, so its fit is not quite the best.
    """
    tolerance, (folds, height, _) = float(tree.tolerance.max()), data.rows.shape
    q = np.linalg.qr(data.rows.reshape(folds * height, -1)[:, :-2])[0].reshape(folds, height, -1)
    leverage = np.linalg.eigvalsh(q @ q.mT)[:, -1]
    lacking = np.count_nonzero(1 - leverage < 4 * tolerance**2 * worst_conditioning)
    return 16 * held_out.SERIES_TERMS * tolerance * int(lacking)
