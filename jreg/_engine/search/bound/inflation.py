"""What a cap on VIFs says of a node: which open terms cannot join it, and how large it can grow.

A VIF only grows as terms join a model. Without these, the best model of each size would need
every admissible model to be visited, just to prove that the largest sizes have none.
"""

import functools

import numpy as np

from jreg._engine.search.tree import Tree
from jreg.kernels._core.every import bits
from jreg.kernels._core.listed import fit_models

# Every subset of a cluster of this many correlated terms is measured.
_CLUSTER = 11
# VIFs here come from cross-products of columns within the cap, so they err by far less than this.
_MARGIN = 1 + 1e-6


class Inflation:
    """Terms are numbered by level. Only the terms of one column, and their VIFs, are judged."""

    def __init__(self, tree: Tree, cap: float) -> None:
        self.tree, self.cap, sample = tree, cap * _MARGIN, tree.spec.sample
        self._term_of = tree.level_of[tree.spec.problem.term_of]
        self._narrow = tree.widths[self._term_of] == 1
        self._gram = sample.triangle.rows[:, :-1].T @ sample.triangle.rows[:, :-1]

    def hopeless(self, kept: np.ndarray) -> np.ndarray:
        """Mark the terms that would take a VIF over the cap by joining those kept."""
        solution = fit_models(kept[:, self._term_of], self.tree.spec.sample.standardized)
        inverse = solution.inverse * solution.kept[:, None]
        along = inverse.mT @ self._gram
        left, coef = 1 - (along**2).sum(axis=1), (inverse @ along)[:, self._narrow]
        spare = self.cap - (inverse**2).sum(axis=2)[:, self._narrow, None]
        over = (left * self.cap < 1) | (coef**2 > spare * left[:, None]).any(axis=1)
        marks = np.zeros_like(kept)
        marks[:, self._term_of[self._narrow]] = over[:, self._narrow]
        return marks & ~kept

    def most_terms(self, present: np.ndarray) -> np.ndarray:
        """Bound the size of a model within the cap, among the terms that are present."""
        most = present[:, : self.tree.depth].sum(axis=1)
        for terms, excess in self._clusters:
            most -= excess[present[:, terms] @ (1 << np.arange(len(terms)))]
        return most

    @functools.cached_property
    def _clusters(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """List clusters of terms, with the fewest that each subset must lose to meet the cap."""
        left, closeness, clusters = np.flatnonzero(self._narrow).tolist(), self._gram**2, []
        while left:
            own = [left.pop(closeness[np.ix_(left, left)].sum(axis=1).argmin())]
            while left and len(own) < _CLUSTER:
                own.append(left.pop(closeness[np.ix_(left, own)].sum(axis=1).argmax()))
            terms, subsets = self._term_of[own], bits(np.arange(2 ** len(own)), len(own))
            masks = np.zeros((len(subsets), self.tree.depth), dtype=bool)
            masks[:, terms] = subsets
            found = self.tree.spec.problem.measure(self.tree.masks(masks), vif=True)
            most = subsets.sum(axis=1) * ((found.max_vif <= self.cap) | found.aliased)
            for bit in range(len(own)):
                without, having = most.reshape(-1, 2, 2**bit).swapaxes(0, 1)
                np.maximum(having, without, out=having)
            clusters.append((terms, subsets.sum(axis=1) - most))
        return clusters
