"""Choose the order in which the search decides terms.

Early terms are decided by orthogonal steps and late ones by cross-products, so the well
conditioned, narrow and unimportant terms go last.
"""

from typing import NamedTuple

import numpy as np

from jreg._engine.measure import Problem
from jreg._engine.space import Space
from jreg.kernels.crossproducts import UNUSABLE
from jreg.kernels.solve import regularized_inverse
from jreg.kernels.triangle import alias_tolerance

_ILL_CONDITIONED = 1e5
# Adding this many squared tolerances to a column's scale makes an aliased column look unusable.
ALIAS_WEIGHT = 10 * UNUSABLE


class Order(NamedTuple):
    terms: np.ndarray
    # For each term: the sum of its columns' VIFs in the full model, in the worst fold.
    inflation: np.ndarray

    @property
    def ill(self) -> np.ndarray:
        return self.inflation > _ILL_CONDITIONED


def choose_order(
    problem: Problem, space: Space, folds: bool, worth_studying: bool, as_written: bool = False
) -> Order:
    triangle, terms = problem.sample.triangle, len(space)
    inflation: np.ndarray = np.full(terms, np.inf)
    importance: np.ndarray = np.zeros(terms)
    if worth_studying and problem.sample.width < len(triangle.rows):
        rows = triangle.rows[None]
        if folds:
            rows = np.concatenate([rows, problem.sample.folds[0]])
        noise = triangle.noise[:-1]
        inverse = regularized_inverse(rows[..., :-1], np.tile(noise, (len(rows), 1)))
        vifs = (inverse**2).sum(axis=-1)
        weighted = vifs.max(axis=0) * (1 + ALIAS_WEIGHT * alias_tolerance(noise) ** 2)
        coef = inverse[0] @ (inverse[0].T @ (rows[0, :, :-1].T @ rows[0, :, -1]))
        inflation = np.bincount(problem.term_of, weighted, terms)
        importance = np.bincount(problem.term_of, coef**2 / vifs[0], terms)

    ill = inflation > _ILL_CONDITIONED
    # A term that constrains others goes before them, and so does each rival but a group's last.
    depth = np.array([len(parents) for parents in space.parents])
    constrains = [
        bool(children) or max(rivals, default=term) > term
        for term, (children, rivals) in enumerate(zip(space.children, space.rivals, strict=True))
    ]
    keys = np.array([-importance, -problem.widths, depth * constrains, np.logical_not(constrains)])
    # Which of two aliased columns a fit drops depends on their order, so it must be lm's.
    keys[:, space.included | (ill & (folds or as_written))] = 0
    return Order(np.lexsort((*keys, ~ill, ~space.included)), inflation)
