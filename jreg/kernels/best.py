"""The public kernel that searches every subset of the columns and keeps the best."""

import functools
import math
from numbers import Real
from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jreg.errors import InputError, TooLargeError
from jreg.kernels._arguments import Data, counted, read_data, read_folds, whole_number
from jreg.kernels._compiled import compiled_on_jax
from jreg.kernels._core.arrays import Array, namespace
from jreg.kernels._core.criteria import CRITERIA, Criterion, adjusted_r2, mallows_cp
from jreg.kernels._core.listed import fit_models, held_out_errors
from jreg.kernels._core.ranking import least_scores
from jreg.kernels._core.solve import fit
from jreg.kernels._reduction import Reduced, unless_more_folds

MOST_COLUMNS, MOST_KEPT = 40, 2**16


class BestSubsets(NamedTuple, Generic[Array]):
    masks: Array
    score: Array
    rss: Array


def best_subsets(
    X: ArrayLike,
    y: ArrayLike,
    top: int = 1,
    criterion: str | float = "aic",
    folds: ArrayLike | None = None,
    n_folds: int | None = None,
    *,
    intercept: bool = True,
    weights: ArrayLike | None = None,
) -> BestSubsets:
    """Search all 2**p subsets for the ``top`` best, in memory that does not grow with 2**p.

    ``criterion`` is as for `jreg.subsets`, and ``score`` is its value. A subset that holds an
    aliased column or leaves no residual is not ranked. Places that no subset fills have an empty
    mask and NaN.

    >>> X = np.array([[1.0, 0], [2, 1], [3, 1], [4, 0], [5, 0], [6, 1]])
    >>> best_subsets(X, np.array([1.1, 2.0, 2.9, 3.9, 5.0, 6.1]), top=2).masks.tolist()
    [[True, False], [True, True]]
    """
    data = read_data(X, y, weights, intercept, folds)
    if (p := data.X.shape[1]) > MOST_COLUMNS:
        raise TooLargeError(
            f"X has {p} columns, which gives {2**p:,} subsets; best_subsets scores each one and "
            f"takes at most {MOST_COLUMNS} columns. jreg.subsets can prune a larger search."
        )
    if (top := whole_number(top, "top", 1)) > min(2**p, MOST_KEPT):
        raise InputError(f"top can be at most {min(2**p, MOST_KEPT):,} here; found {top:,}.")
    index, count = None, 0
    if _read_criterion(criterion).cross_validated:
        read = read_folds(folds, n_folds, len(data.y))
        index, count = read.of_row, counted(read)
    elif folds is not None or n_folds is not None:
        raise InputError(f'folds and n_folds need criterion="cv"; found {criterion!r}.')
    return _best_subsets(data, index, top=top, name=criterion, count=count, intercept=intercept)


def _read_criterion(name: Any) -> Criterion:
    is_penalty = (
        isinstance(name, Real) and not isinstance(name, bool) and 0 <= float(name) < math.inf
    )
    if not is_penalty and not (isinstance(name, str) and name in CRITERIA):
        raise InputError(
            f"criterion must be one of {', '.join(map(repr, CRITERIA))}, or a penalty of 0 or "
            f"more, and static under jit; found {name!r}."
        )
    return Criterion.of(name if isinstance(name, str) else float(name))


@compiled_on_jax
def _best_subsets(
    data: Data, index: Array | None, *, top: int, name: str | float, count: int, intercept: bool
) -> BestSubsets[Array]:
    xp, criterion, reduced = namespace(data.X), _read_criterion(name), Reduced.of(data, intercept)
    columns, n, dtype = reduced.standardized, reduced.counts.n, data.X.dtype
    ranks = xp.arange(data.X.shape[1] + 1, dtype=dtype) + int(intercept)
    costs, variance = xp.asarray(criterion.cost(ranks, n), dtype), None
    if criterion.logarithmic:
        factors, addends = xp.exp(costs - costs[0]), xp.zeros_like(costs)
    else:
        largest = fit(*columns)
        spare = n - (largest.kept.sum() + int(intercept)).astype(dtype)
        variance = largest.rss / xp.where(spare > 0, spare, xp.nan)
        factors, addends = xp.ones_like(costs), costs * variance
    rule = xp.stack([xp.where(ranks < n, factors, xp.inf), addends])

    folds: tuple = ()
    if index is not None:
        fold = functools.partial(reduced.fold, index)
        if xp is np:
            folds = tuple(map(np.stack, zip(*map(fold, range(count)), strict=True)))
        else:
            folds = jax.lax.map(fold, jnp.arange(count, dtype=index.dtype))
    masks, found = least_scores(columns, rule, top, *folds)

    # The search only ranks. What is reported comes from fitting the winners, and has a gradient.
    fitted = fit_models(masks, columns, inverted=False).rss
    rank, rss = masks.sum(axis=1).astype(dtype) + int(intercept), fitted * reduced.total
    if index is not None:
        errors = held_out_errors(masks, columns._replace(rows=folds[0]), folds[1], False)
        score = unless_more_folds(errors * reduced.total / n, index, count)
    elif criterion.penalty:
        score = reduced.counts.information(criterion, rss, rank)
    elif variance is not None:
        score = mallows_cp(fitted, rank, n, variance)
    else:
        score = rss if criterion.sign > 0 else adjusted_r2(1 - fitted, rank, n, intercept)
    found = found & ~xp.isnan(score + rss)
    score, rss = (xp.where(found, each, xp.nan) for each in (score, rss))
    best = BestSubsets(masks & found[:, None], score, rss)
    if top == 1:
        return best
    order = xp.argsort(criterion.sign * score, stable=True)
    return BestSubsets(*(field[order] for field in best))
