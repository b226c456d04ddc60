"""Measure packed models of many widths in one compiled shape.

A narrow model is filled out with spare columns. Each is a unit vector on a row of its own, so it
changes no error, no VIF and no condition number.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jreg._tolerances import FAR_FROM_ALIASED
from jreg.kernels._core import listed
from jreg.kernels._core.collinearity import column_vifs, condition_from_inverse
from jreg.kernels._core.listed import Standardized
from jreg.kernels._core.solve import Solution, residuals


class Columns(NamedTuple):
    """A problem's columns. The predictors come first, then the spare ones and the response."""

    whole: Standardized
    term_of: jax.Array  # for each predictor, with -1 for padding
    place: jax.Array  # each column's place in its term
    # Cross-validation needs one of these.
    products: tuple[jax.Array, jax.Array] | None  # by fold: training's, and the held-out rows
    folds: tuple[jax.Array, jax.Array] | None  # by fold: the training and the held-out rows
    each_row: tuple[jax.Array, jax.Array] | None  # as `Sample.each_row`


class Plan(NamedTuple):
    width: int
    vif: bool
    condition: bool
    has_wide_terms: bool
    full_rank: bool
    folds_have_full_rank: bool
    least_unexplained: float


def measure_packed(packed: jax.Array, data: Columns, plan: Plan) -> tuple[jax.Array | None, ...]:
    """Return the fields of the engine's `Measures`, and last which models the host must redo.

    What is not asked for is None.
    """
    columns, real = _columns(packed, data.term_of, plan.width)
    inverted = plan.vif or plan.condition or data.each_row is not None or not plan.full_rank
    solution = listed.fit_models(columns, data.whole, plan.full_rank, inverted)
    cv = max_vif = condition = None
    unsure = _unsure(solution, data.whole.tolerance[columns], plan.full_rank)
    if data.products is not None:
        cv = listed.errors_from_products(columns, *data.products)
    elif data.folds is not None:
        training = data.whole._replace(rows=data.folds[0])
        cv, in_folds = _fold_errors(columns, training, data.folds[1], plan.folds_have_full_rank)
        unsure |= in_folds
    elif data.each_row is not None:
        least = plan.least_unexplained
        errors, unexplained = listed.left_out_residuals(columns, solution, *data.each_row, least)
        cv, unsure = (errors**2).sum(axis=1), unsure | (unexplained < least).any(axis=1)
    if plan.vif:
        places = data.place[columns[:, :-1]]
        vifs = _term_vifs(solution, places) if plan.has_wide_terms else column_vifs(solution)
        max_vif = vifs.max(axis=1, initial=1)
    if plan.condition:
        condition = condition_from_inverse(solution.factor, solution.inverse)
        condition = jnp.where(real[:, 0], jnp.maximum(condition, 1), 1)
    rank, aliased = (solution.kept & real).sum(axis=1), ~solution.kept.all(axis=1)
    return solution.rss, rank.astype(jnp.int32), aliased, cv, max_vif, condition, unsure


def _columns(packed: jax.Array, term_of: jax.Array, width: int) -> tuple[jax.Array, jax.Array]:
    """List each model's columns, with the response's last, and mark those that are not spare."""
    bits = packed[:, term_of // 8] & (128 >> term_of % 8)
    so_far = jnp.cumsum((bits > 0) & (term_of >= 0), axis=1, dtype=jnp.int32)
    slots, predictors = jnp.arange(width, dtype=jnp.int32), len(term_of)
    found = (so_far[:, None] <= slots[:, None]).sum(axis=-1, dtype=jnp.int32)
    columns = jnp.where(found < predictors, found, predictors + slots)
    return jnp.pad(
        columns, ((0, 0), (0, 1)), constant_values=predictors + width
    ), found < predictors


def _unsure(solution: Solution, tolerance: jax.Array, full_rank: bool) -> jax.Array:
    """Mark the fits with a kept column near its tolerance, where only NumPy decides rank well."""
    if full_rank:
        return jnp.zeros(solution.rss.shape, dtype=bool)
    shares = jnp.where(solution.kept, column_vifs(solution) * tolerance[..., :-1] ** 2, 0)
    return ~(shares.sum(axis=-1) < FAR_FROM_ALIASED)


def _fold_errors(
    columns: jax.Array, training: Standardized, held_out: jax.Array, full_rank: bool
) -> tuple[jax.Array, jax.Array]:
    def in_fold(fold: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        fitted = training._replace(rows=fold[0])
        solution = listed.fit_models(columns, fitted, full_rank, not full_rank)
        errors = (residuals(listed.gather(fold[1], columns), solution.coef) ** 2).sum(axis=-1)
        return errors, _unsure(solution, training.tolerance[columns], full_rank)

    errors, unsure = jax.lax.map(in_fold, (training.rows, held_out))
    return errors.sum(axis=0), unsure.any(axis=0)


def _term_vifs(solution: Solution, places: jax.Array) -> jax.Array:
    """Return the GVIF^(1/df) of each column's term, given each column's place in that term.

    It is a product of the volumes that the term spans in R and in R⁻¹. Gram-Schmidt finds those for
    all terms at once, whatever their widths.
    """
    starts = jnp.arange(places.shape[1]) - places

    def project(place: jax.Array, vectors: jax.Array) -> jax.Array:
        pivot_of = starts + jnp.minimum(place, places)
        pivots = jnp.take_along_axis(vectors, pivot_of[None, ..., None], axis=2)
        coef = (vectors * pivots).sum(axis=-1) / (pivots**2).sum(axis=-1)
        return vectors - jnp.where(places > place, coef, 0)[..., None] * pivots

    vectors = jnp.stack([solution.factor.mT, solution.inverse])
    vectors = jax.lax.fori_loop(0, places.max(), project, vectors)
    logs, same = (
        jnp.log((vectors**2).sum(axis=-1)).sum(axis=0),
        starts[..., None] == starts[:, None],
    )
    df = jnp.maximum((same & solution.kept[:, None]).sum(axis=-1), 1)
    return jnp.exp(jnp.where(same, logs[:, None], 0).sum(axis=-1) / df)
