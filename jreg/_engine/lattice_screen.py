"""Score every model below a node at once, to learn whether any can be among the best."""

from collections.abc import Iterator

import numpy as np

from jreg._engine import compiled
from jreg._engine.best import Best
from jreg._engine.products import Products, cross_products, diagonal
from jreg._engine.tree import Nodes, Tree
from jreg.kernels import crossproducts, lattice

_FOLDS_AT_ONCE = 16
_POISON = 1e50


def shape_for(widths: np.ndarray, cross_validated: bool, jit: bool) -> lattice.Shape:
    """Take as many of the last terms as keep one node's lanes in the cache."""

    def last(widths: np.ndarray, terms: int, columns: int) -> tuple[int, ...]:
        count = min(terms, int((np.cumsum(widths[::-1]) <= columns).sum()))
        return tuple(widths[len(widths) - count :].tolist())

    if not jit:
        unrolled = last(widths, 3, 3)
        return lattice.Shape(last(widths[: len(widths) - len(unrolled)], 5, 16), unrolled)
    unrolled = last(widths, 4, 6) if cross_validated else last(widths, 6, 10)
    return lattice.Shape(last(widths[: len(widths) - len(unrolled)], 9, 36), unrolled)


class LatticeScreen:
    def __init__(self, tree: Tree, best: Best, shape: lattice.Shape, jit: bool) -> None:
        self.tree, self.best, self.shape, self.jit = tree, best, shape, jit
        self.terms = len(shape.widths)
        self.level = tree.depth - self.terms
        self.columns = np.arange(tree.starts[self.level], tree.starts[-1])
        self.cross_validated = tree.k_fold or tree.leave_one_out
        # Nodes per call: tens of milliseconds compiled, or what NumPy can keep in the cache.
        if jit:
            self.capacity = 32 if self.cross_validated else 512
        else:
            self.capacity = max(1, 2**16 >> self.terms)
        # Taking fewer columns than all can only improve on the root's conditioning.
        self.root_bound = np.inf if tree.leave_one_out else tree.inflation[self.level :].sum()
        self._sizes = np.arange(self.terms + 1)[:, None]
        self._ranks = self._sizes + np.arange(shape.extras)

    def slack(self, nodes: Nodes) -> np.ndarray:
        """The least error less its limit below each node: positive if nothing there can matter."""
        size, rank = nodes.size[:, None, None], nodes.rank[:, None, None]
        limits = self.best.limit(size + self._sizes, rank + self._ranks).reshape(nodes.number, -1)
        if self.cross_validated:
            errors, margins = 0.0, 0.0
            for products, margin, _ in self._prepared(nodes):
                errors, margins = (
                    errors + self._held_out_errors(products),
                    margins + margin.sum(axis=1),
                )
            slack = errors - np.take(limits, self.shape.groups, axis=1)
            return slack.min(axis=(1, 2)) - margins
        [(products, margin, unusable)] = self._prepared(nodes)
        slack = self._least_slack(products.gram[:, 0], limits) - margin[:, 0]
        return np.where(unusable[:, 0], -np.inf, slack)

    def _prepared(self, nodes: Nodes) -> Iterator[tuple[Products, np.ndarray, np.ndarray]]:
        """Yield cross-products for the kernel, with each fold's margin and whether it is unusable."""
        rescale = bool(np.isinf(self.root_bound))
        barred = np.repeat(nodes.barred[:, self.level :], self.shape.widths, axis=1)
        node, column = np.nonzero(barred)
        for products in cross_products(self.tree, nodes, self.columns, _FOLDS_AT_ONCE, rescale):
            gram, held = products.gram, products.held
            for matrix in products.state:
                matrix[node, :, column] = matrix[node, :, :, column] = 0
                matrix[node, :, column, column] = 1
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
            # Taking a barred column now adds a vast error, at no cost to the kernel.
            gram[node, :, column, column], gram[node, :, column, -1] = -1, _POISON
            yield products, crossproducts.margin(bound, products.response, traces), unusable

    def _least_slack(self, gram: np.ndarray, limits: np.ndarray) -> np.ndarray:
        count = len(gram)
        if not self.jit:
            return lattice.least_slack(gram, limits, count, self.shape)
        arrays = (
            compiled.padded(gram, self.capacity),
            compiled.padded(limits, self.capacity),
            count,
        )
        return compiled.call(lattice.least_slack, arrays, (self.shape,))[:count]

    def _held_out_errors(self, products: Products) -> np.ndarray:
        count, folds = products.gram.shape[:2]
        if not self.jit:
            return lattice.held_out_errors(*products.state, count, folds, self.shape)
        state = (compiled.padded(m, self.capacity, _FOLDS_AT_ONCE) for m in products.state)
        return compiled.call(lattice.held_out_errors, (*state, count, folds), (self.shape,))[:count]
