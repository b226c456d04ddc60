"""Choose the order in which the search decides terms.

Early terms are decided by orthogonal steps and late ones by cross-products, so the well
conditioned, narrow and unimportant terms go last.
"""

import numpy as np

from jreg._engine.linear.sample import Sample
from jreg._engine.search.spec import Spec
from jreg._tolerances import EXACT_TOL, FAR_FROM_ALIASED
from jreg.kernels._core.solve import regularized_inverse
from jreg.kernels._core.triangle import alias_tolerance

# Cross-products lose about as many digits as a VIF has. Past this one, a screen's margin would let
# too much through, so the walk decides the term.
_ILL_CONDITIONED = 1e5


def choose_order(
    spec: Spec, worth_studying: bool, as_written: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the terms in order, and each one's sum of VIFs in the full model's worst fold.

    That inflation is infinite for ill-conditioned terms, which ``as_written`` keeps in order.
    """
    problem, space = spec.problem, spec.space
    folds = spec.criterion.cross_validated and not spec.sample.leave_one_out
    sample, triangle, terms = problem.sample, problem.sample.triangle, len(space)
    inflation: np.ndarray = np.full(terms, np.inf)
    importance: np.ndarray = np.zeros(terms)
    if studied := worth_studying and sample.width < len(triangle.rows):
        rows = triangle.rows[None]
        if folds:
            rows = np.concatenate([rows, sample.folds[0]])
        # The screens' margins need the true VIFs, so this ridge is far below the alias tolerance.
        ridge = alias_tolerance(triangle.noise[:-1], EXACT_TOL)
        inverse = regularized_inverse(rows[..., :-1], np.tile(ridge, (len(rows), 1)))
        vifs = (inverse**2).sum(axis=-1)
        worst = vifs.max(axis=0)
        worst[_may_be_aliased(sample, worst)] = np.inf
        coef = inverse[0] @ (inverse[0].T @ (rows[0, :, :-1].T @ rows[0, :, -1]))
        inflation = np.bincount(problem.term_of, worst, terms)
        importance = np.bincount(problem.term_of, coef**2 / vifs[0], terms)

    ill = problem.mixed | (inflation > _ILL_CONDITIONED)
    # A term that constrains others goes before them, and so does each rival but a group's last.
    depth = np.array([len(parents) for parents in space.parents])
    constrains = [
        bool(children) or max(rivals, default=term) > term
        for term, (children, rivals) in enumerate(zip(space.children, space.rivals, strict=True))
    ]
    keys = np.array([-importance, -problem.widths, depth * constrains, np.logical_not(constrains)])
    # Which of two aliased columns a fit drops depends on their order, so it must be lm's.
    as_written = (
        as_written or folds or (problem.widths.max(initial=1) > 1 and not sample.kept.all())
    )
    keys[:, space.included | (ill & as_written)] = 0
    # No screen can start before the last mixed term is decided.
    early = problem.mixed & ~space.included & (not (studied and as_written))
    return np.lexsort((*keys, ~early, ~ill, ~space.included)), np.where(ill, np.inf, inflation)


def _may_be_aliased(sample: Sample, vifs: np.ndarray) -> np.ndarray:
    """Mark the columns that could add no rank, if they were the last to join a model."""
    tolerance = sample.tolerance[:-1]
    nearness = vifs * tolerance**2
    if nearness.sum() < FAR_FROM_ALIASED:
        return np.zeros(len(vifs), dtype=bool)
    # A column with a modest VIF can still be all that tells two other columns apart.
    inverse = regularized_inverse(sample.triangle.rows[:, :-1], tolerance)
    products = inverse @ inverse.T
    inherited = tolerance**2 @ products**2 / np.diag(products)
    return (nearness * len(vifs) > FAR_FROM_ALIASED) | (inherited > 0.25)
