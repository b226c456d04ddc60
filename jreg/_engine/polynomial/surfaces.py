"""Fit listed polynomial models in several predictors, from products of orthogonal polynomials."""

from dataclasses import replace

import numpy as np

from jreg._engine.linear.exact_fit import Problem, models_per_job
from jreg._engine.linear.sample import reduce_rows
from jreg._engine.runtime import scheduler
from jreg._engine.runtime.tuning import Tuning
from jreg._folds import Folds
from jreg._labels import scatter
from jreg.kernels._core import polynomial
from jreg.kernels._core.polynomial import Figures
from jreg.kernels._core.solve import invert
from jreg.kernels._core.triangle import compress


def fit_surfaces(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    folds: Folds,
    exponents: np.ndarray,
    masks: np.ndarray,
    tol: np.ndarray,
    progress: bool | None,
) -> Figures:
    """Fit the models that ``masks`` list, as marks on the rows of ``exponents``.

    ``X`` is (predictors, rows), and the first row of ``exponents`` is the intercept's. ``tol`` is
    each predictor's alias tolerance, and a product has the widest of its predictors'.
    """
    n, every = X.shape[1], np.ones(X.shape, dtype=bool)
    orthogonal = polynomial.orthogonalize(X, every * 1.0, every, int(exponents.max()))
    # At a mean square of 1, each degree 0 is the constant 1, which leaves a product unchanged.
    basis, unit = orthogonal.basis * np.sqrt(n), np.sqrt(n)

    def block(rows: slice | np.ndarray) -> np.ndarray:
        products = np.ones((len(exponents) - 1, len(y[rows])))
        for own, powers in zip(basis, exponents[1:].T, strict=True):
            products[powers > 0] *= own[:, rows][powers[powers > 0]]
        return np.vstack([products, y[rows]])

    sample = reduce_rows(block, weights, n, True, folds)
    sample = replace(sample, tol=np.append(((exponents[1:] > 0) * tol).max(axis=1), 0))
    problem = Problem.by_column(sample)
    with np.errstate(all="ignore"):
        factor, inverse = polynomial.powers(orthogonal)
        factor, inverse = _tensor(factor / unit, exponents), _tensor(inverse * unit, exponents)
    columns = sample.uncentred
    figures = Figures.empty(1, len(masks))

    def measure(batch: np.ndarray) -> None:
        found = problem.measure(masks[batch, 1:], cv=True)
        figures.supported[0, batch] = ~found.aliased
        figures.rss[0, batch] = found.rss * sample.total
        figures.held_out[0, batch] = found.cv * sample.total / sample.held_out
        widths = np.where(found.aliased, 0, found.rank + 1)
        for width in np.unique(widths[widths > 0]):
            models = batch[widths == width]
            own = np.nonzero(masks[models])[1].reshape(-1, width)
            upper = compress(columns.T[own].mT)
            square = slice(None), own[:, :, None], own[:, None]
            with np.errstate(all="ignore"):
                triangles = upper @ factor[square], inverse[square] @ invert(upper)
                conditioning = polynomial.conditioning(*triangles, np.ones(width, dtype=bool))
            scatter(figures[3:], (0, models), conditioning)

    step = models_per_job(problem, masks[:, 1:], True, Tuning())
    jobs = np.split(np.arange(len(masks)), np.arange(step, len(masks), step))
    scheduler.for_each(measure, jobs, len(masks), "Fitting", progress)
    return figures


def _tensor(triangles: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    """Build the products' triangles from the predictors' own, of shape (2, predictors, d, d)."""
    product = np.ones((2, len(exponents), len(exponents)))
    for predictor, powers in enumerate(exponents.T):
        # Each triangle's first column is a 1 and then zeros.
        used = np.flatnonzero(powers)
        product[..., used] *= triangles[:, predictor, powers[:, None], powers[used]]
        product[:, used[:, None], np.flatnonzero(powers == 0)] = 0
    return product
