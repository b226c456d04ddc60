"""The prediction error of given models."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from jreg._api import search_limits
from jreg._api.constraints import Constraints, several
from jreg._api.estimates import reduce
from jreg._api.search import Search
from jreg._design.binding import bind, caller_scope, read
from jreg._design.design import Design
from jreg._design.folds import DEFAULT_FOLDS, Folds, held_out_rows, read_folds, shuffled
from jreg._design.formula import Formula
from jreg._design.frame import Table
from jreg._engine import blas, workers
from jreg._engine.hardware import Hardware
from jreg._engine.measure import Problem
from jreg._engine.sample import row_blocks
from jreg._engine.workers import Job
from jreg.errors import DataError, InputError
from jreg.kernels.triangle import Triangle

# Held-out rows, their folds and their errors.
Errors = tuple[np.ndarray, np.ndarray, np.ndarray]


def cross_validate(
    formulas: Any,
    data: Any,
    folds: Any = DEFAULT_FOLDS,
    seed: int = 0,
    *,
    weights: Any = None,
    select: str | float | None = None,
    include: Iterable[str] = (),
    exclude: Iterable[str] = (),
    min_size: int = 0,
    max_size: int | None = None,
    hierarchy: bool = True,
    exclusive: Iterable[Iterable[str]] = (),
    max_vif: float | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Cross-validate a formula, or a list of them on the same rows and folds.

    Returns a row per formula: ``cv``, the mean squared held-out error; ``cv_se``, its standard
    error over folds; ``rmse``; ``mae``; and ``mape``, in percent.

    With ``select``, a criterion of `subsets` or "stepwise", the search is repeated on each training
    fold, under the constraints that follow. That gives the honest error of choosing a model.
    """
    formulas = [formulas] if isinstance(formulas, str) else formulas
    if (
        not isinstance(formulas, list | tuple)
        or not formulas
        or not all(isinstance(f, str) for f in formulas)
    ):
        raise InputError(
            f"Expected a formula or a list of formulas; found {type(formulas).__name__}."
        )
    scope = caller_scope()
    parsed = [read(formula, data, True, weights, folds) for formula in formulas]
    if len(responses := {formula.response.name for formula, _ in parsed}) > 1:
        raise InputError(
            f"The formulas have different responses, {sorted(responses)}, so their errors cannot "
            f"be compared."
        )
    include, exclude, exclusive = map(several, (include, exclude, exclusive))
    limits = (include, exclude, min_size, max_size, hierarchy, exclusive)
    stepping = isinstance(select, str) and select == "stepwise"
    if select is not None:
        search_limits.check_criterion(select, "stepwise")
    shaped = min_size or exclusive or not hierarchy or (max_size, max_vif) != (None, None)
    if (select is None and (include or exclude or shaped)) or (stepping and shaped):
        raise InputError(
            "Constraints apply to the search that select= names; 'stepwise' takes only include "
            "and exclude."
        )

    def prepare(
        formula: Formula, table: Table, among: np.ndarray | None
    ) -> tuple[Design, Search | None]:
        if select is None:
            return bind(formula, table, weights, scope, among=among), None
        search = Search.of(
            Constraints(formula, *limits, not stepping), table, weights, scope, max_vif, among
        )
        return search.design, search

    models = [prepare(*each, None) for each in parsed]
    common = np.logical_and.reduce([design.complete for design, _ in models])
    if any((design.complete != common).any() for design, _ in models):
        models = [prepare(*each, common) for each in parsed]
    if models[0][0].nobs < 2:
        raise DataError("Cross-validation needs at least two complete rows; found one.")
    row_folds = read_folds(folds, seed, models[0][0], parsed[0][1])
    with blas.single_threaded():
        rows = [
            held_out_summary(design, row_folds)
            if search is None
            else _summarize(
                design, _errors_after_selection(search, select, row_folds, seed, progress)
            )
            for design, search in models
        ]
    return pd.DataFrame(rows, index=pd.Index(formulas, name="model"))


def _errors_after_selection(
    search: Search, select: Any, folds: Folds, seed: int, progress: bool | None
) -> list[Errors]:
    design = search.design
    counts = [] if select == "stepwise" else search.count(select, DEFAULT_FOLDS)
    held_out = held_out_rows(folds, len(design.response))
    errors: dict[int, Errors] = {}

    def search_fold(fold: int) -> tuple[list[Job], float]:
        rows = held_out[fold]
        training = (
            folds[fold][0]
            if isinstance(folds, list)
            else np.delete(np.arange(len(design.response)), rows)
        )
        inner = shuffled(DEFAULT_FOLDS, seed, len(training)) if select == "cv" else None
        sample = reduce(design, inner, training)
        if select == "stepwise":
            problem = search.problem(sample, "aic")
            mask = search.steps(problem, "aic", "both")[-1].mask
        else:
            best, mask = search.winner(sample, select, counts, Hardware())
            problem = best.problem
        coef = np.zeros(sample.width)
        coef[problem.columns] = problem.coefficients(mask)
        errors[fold] = _errors(design, sample.triangle, sample.triangle.centre, coef, rows, fold)
        return [], 1 / len(held_out)

    jobs = [Job(functools.partial(search_fold, fold)) for fold in range(len(held_out))]
    workers.run(jobs, len(jobs), "Searching", progress, parallel=False, unit="folds")
    return list(errors.values())


def held_out_summary(design: Design, folds: Folds) -> dict[str, float]:
    return _summarize(design, _held_out_errors(design, folds))


def _summarize(design: Design, by_fold: Iterable[Errors]) -> dict[str, float]:
    parts: Any = zip(*by_fold, strict=True)
    rows, fold, errors = (np.concatenate(part) for part in parts)
    weights = design.row_weights[rows]
    rows, fold, errors, weights = (each[weights > 0] for each in (rows, fold, errors, weights))
    squares, counts = weights * errors**2, np.bincount(fold)
    means = np.bincount(fold, squares)[counts > 0] / counts[counts > 0]
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = np.abs(errors / design.response[rows])
    return {
        "cv": squares.mean(),
        "cv_se": means.std(ddof=1) / np.sqrt(len(means)) if len(means) > 1 else np.nan,
        "rmse": np.sqrt(squares.mean()),
        "mae": np.average(np.abs(errors), weights=weights),
        "mape": 100 * np.average(shares, weights=weights),
    }


def _held_out_errors(design: Design, folds: Folds) -> Iterator[Errors]:
    """One reduction fits every fold."""
    sample = reduce(design, folds)
    problem, triangle = Problem.by_column(sample), sample.triangle
    if isinstance(folds, str):
        weights = design.row_weights
        rows = np.flatnonzero(weights)
        yield rows, rows, problem.errors_left_out() * triangle.scale[-1] / np.sqrt(weights[rows])
        return
    held_out = held_out_rows(folds, len(design.response))
    for fold, (rows, (centre, coef)) in enumerate(zip(held_out, problem.fold_fits(), strict=True)):
        yield _errors(design, triangle, centre, coef, rows, fold)


def _errors(
    design: Design,
    triangle: Triangle,
    centre: np.ndarray,
    coef: np.ndarray,
    rows: np.ndarray,
    fold: int,
) -> Errors:
    signed = np.append(-coef, 1) * triangle.scale[-1] / triangle.scale
    blocks = (design.block(rows[part]) for part in row_blocks(len(rows), len(signed)))
    errors = [signed @ (block - triangle.shift[:, None] - centre[:, None]) for block in blocks]
    return rows, np.full(len(rows), fold), np.concatenate(errors)
