"""Score every model below a node at once, to learn whether any can be among the best."""

import functools
from collections.abc import Iterator

import numpy as np

from jreg._engine import compiled
from jreg._engine.best import Best
from jreg._engine.products import Products, cross_products, diagonal, isolate, poison
from jreg._engine.tree import Nodes, Tree
from jreg.kernels import crossproducts, lattice

# The compiled kernels' buffers, which hold tens of milliseconds of work.
_NODES, _CV_NODES, _CV_FOLDS = 1024, 32, 16
_NUMPY_MODELS = 2**16


def shape_for(widths: np.ndarray, cross_validated: bool, jit: bool) -> lattice.Shape:
    """Take as many of the last terms as keep the lanes in the cache and compilation short."""
    fitting = functools.partial(lattice.Shape.fitting, widths.tolist())
    if not jit:
        return fitting((3, 3), (0, 0), (5, 16))
    if cross_validated:
        return fitting((5, 6), (0, 0), (9, 36))
    flagged = (4, 11 - sum(fitting((7, 11), (0, 0), (0, 0)).unrolled))
    return fitting((7, 11), flagged, (9 - len(fitting((7, 11), flagged, (0, 0)).flagged), 36))


class LatticeScreen:
    def __init__(self, tree: Tree, best: Best, shape: lattice.Shape, jit: bool) -> None:
        self.tree, self.best, self.shape, self.jit = tree, best, shape, jit
        self.terms = len(shape.widths)
        self.level = tree.depth - self.terms
        self.columns = np.arange(tree.starts[self.level], tree.starts[-1])
        self.cross_validated = tree.k_fold or tree.leave_one_out
        if jit and self.cross_validated:
            self.capacity = max(1, _CV_NODES // -(-tree.folds // _CV_FOLDS))
            self._folds_at_once = _CV_NODES * _CV_FOLDS
        else:
            self._folds_at_once = _NODES if jit else _NUMPY_MODELS >> self.terms
            self.capacity = max(1, self._folds_at_once // tree.folds)
        # Taking fewer columns than all can only improve on the root's conditioning.
        self.root_bound = np.inf if tree.leave_one_out else tree.inflation[self.level :].sum()

    def slack(self, nodes: Nodes) -> np.ndarray:
        """Positive if no model below a node can matter; otherwise, lower is more promising."""
        limits = self.best.limit(*self.shape.reach(nodes.size, nodes.rank)).reshape(
            nodes.number, -1
        )
        if np.isposinf(limits).any(axis=1).all():
            return np.full(nodes.number, -np.inf)
        if self.cross_validated:
            return self._held_out_slack(nodes, limits)
        [(products, margin, unusable)] = self._prepared(nodes)
        slack = self._least_slack(products.gram[:, 0], limits + margin)
        return np.where(unusable[:, 0], -np.inf, slack)

    def _held_out_slack(self, nodes: Nodes, limits: np.ndarray) -> np.ndarray:
        chunks = ((self._held_out_errors(p), m.sum(axis=1)) for p, m, _ in self._prepared(nodes))
        errors, margins = functools.reduce(lambda a, b: (a[0] + b[0], a[1] + b[1]), chunks)
        # Most nodes fail even the loosest of their limits, which is quicker to check.
        slack = errors.min(axis=1) - limits.max(axis=1) - margins
        near = np.flatnonzero(slack <= 0)
        each = errors[near] - np.take(limits[near], self.shape.groups.ravel(), axis=1)
        slack[near] = each.min(axis=1) - margins[near]
        return slack

    def _prepared(self, nodes: Nodes) -> Iterator[tuple[Products, np.ndarray, np.ndarray]]:
        """Yield the kernel's cross-products, each fold's margin, and whether it is unusable."""
        rescale = bool(np.isinf(self.root_bound))
        barred = np.repeat(nodes.barred[:, self.level :], self.shape.widths, axis=1)
        poisoned = barred.copy()
        # The last pivot must stay positive, so that column is left as one that changes nothing.
        poisoned[:, -1] = False
        for products in cross_products(
            self.tree, nodes, self.columns, self._folds_at_once, rescale
        ):
            gram, held = products.gram, products.held
            for matrix in products.state:
                isolate(matrix, barred)
            bound = np.full(gram.shape[:2], self.root_bound)
            if rescale:
                with np.errstate(all="ignore"):
                    by_column = np.ascontiguousarray(gram[..., :-1, :-1].transpose(2, 3, 0, 1))
                    bound = crossproducts.inverse_trace(by_column)
            # An unusable fold counts as no error at all, which is still a lower bound.
            unusable = ~(bound < crossproducts.UNUSABLE)
            gram[unusable], bound[unusable] = np.eye(gram.shape[-1]), 0
            traces = None
            if held is not None:
                held[unusable] = 0
                traces = diagonal(held)[..., :-1].sum(axis=-1), held[..., -1, -1]
            poison(gram, poisoned)
            yield products, crossproducts.margin(bound, products.response, traces), unusable

    def _least_slack(self, gram: np.ndarray, limits: np.ndarray) -> np.ndarray:
        count = len(gram)
        if not self.jit:
            return lattice.least_slack(gram, limits, count, self.shape)
        arrays = (compiled.padded(gram, _NODES), compiled.padded(limits, _NODES), count)
        return compiled.call(lattice.least_slack, arrays, (self.shape,))[:count]

    def _held_out_errors(self, products: Products) -> np.ndarray:
        """The kernel sums a few folds for each of its nodes, so many folds pose as more nodes."""
        nodes, folds, size, _ = products.gram.shape
        groups = -(-folds // _CV_FOLDS) if self.jit else folds
        each, count = -(-folds // groups), nodes * groups
        state = [compiled.padded(matrix, nodes, groups * each) for matrix in products.state]
        diagonal(state[0])[:, folds:] = 1
        gram, held = (matrix.reshape(count, each, size, size) for matrix in state)
        if self.jit:
            gram, held = (compiled.padded(m, _CV_NODES, _CV_FOLDS) for m in (gram, held))
            errors = compiled.call(
                lattice.subset_errors, ((gram, held), count, each), (self.shape,)
            )
        else:
            errors = lattice.subset_errors((gram, held), count, each, self.shape)
        errors = errors[:count].reshape(nodes, groups, -1)
        return errors[:, 0] if groups == 1 else errors.sum(axis=1)
