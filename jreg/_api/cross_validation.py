"""The prediction error of given models."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from jreg._api.estimates import reduce
from jreg._design.design import Design, bind, caller_scope, read
from jreg._design.folds import DEFAULT_FOLDS, Folds, read_folds
from jreg._engine.measure import Problem
from jreg._engine.sample import row_blocks
from jreg.errors import DataError, InputError


def cross_validate(
    formulas: Any, data: Any, folds: Any = DEFAULT_FOLDS, seed: int = 0, *, weights: Any = None
) -> pd.DataFrame:
    """Cross-validate a formula, or a list of them on the same rows and folds.

    Returns a row per formula: ``cv``, the mean squared held-out error; ``cv_se``, its standard
    error over folds; ``rmse``; ``mae``; and ``mape``, in percent.
    """
    formulas = [formulas] if isinstance(formulas, str) else formulas
    if (
        not isinstance(formulas, list | tuple)
        or not formulas
        or not all(isinstance(f, str) for f in formulas)
    ):
        raise InputError(f"Expected a formula or a list of formulas; found {formulas!r}.")
    scope = caller_scope()
    parsed = [read(formula, data, True, weights, folds) for formula in formulas]
    if len(responses := {formula.response.name for formula, _ in parsed}) > 1:
        raise InputError(
            f"The formulas have different responses, {sorted(responses)}, so their errors cannot "
            f"be compared."
        )
    designs = [bind(formula, table, weights, scope) for formula, table in parsed]
    common = np.logical_and.reduce([design.complete for design in designs])
    designs = [
        design if (design.complete == common).all() else bind(*each, weights, scope, among=common)
        for design, each in zip(designs, parsed, strict=True)
    ]
    if designs[0].nobs < 2:
        raise DataError("Cross-validation needs at least two complete rows; found one.")
    row_folds = read_folds(folds, seed, designs[0], parsed[0][1])
    rows = [held_out_summary(design, row_folds) for design in designs]
    return pd.DataFrame(rows, index=pd.Index(formulas, name="model"))


def held_out_summary(design: Design, folds: Folds) -> dict[str, float]:
    parts: Any = zip(*_held_out_errors(design, folds), strict=True)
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


def _held_out_errors(
    design: Design, folds: Folds
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield held-out rows, their folds and their errors. One reduction fits every fold."""
    sample = reduce(design, folds)
    problem, triangle = Problem(sample, np.arange(sample.width)), sample.triangle
    if isinstance(folds, str):
        weights = design.row_weights
        rows = np.flatnonzero(weights)
        yield rows, rows, problem.errors_left_out() * triangle.scale[-1] / np.sqrt(weights[rows])
        return
    if isinstance(folds, list):
        held_out = [test for _, test in folds]
    else:
        held_out = np.split(np.argsort(folds, kind="stable"), np.cumsum(np.bincount(folds))[:-1])
    for fold, (rows, (centre, coef)) in enumerate(zip(held_out, problem.fold_fits(), strict=True)):
        signed = np.append(-coef, 1) * triangle.scale[-1] / triangle.scale
        for part in row_blocks(len(rows), len(signed)):
            block = design.block(rows[part]) - triangle.shift[:, None] - centre[:, None]
            yield rows[part], np.full(block.shape[1], fold), signed @ block
