"""The prediction error of given models."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jreg._api.arguments import several
from jreg._api.reduction import read_reducible, reduce
from jreg._api.selection.constraints import Constraints
from jreg._api.selection.options import Options
from jreg._api.selection.search import Search
from jreg._api.statistics import read_criterion
from jreg._design.binding import bind, caller_scope, read
from jreg._design.chunks.source import needs_rows
from jreg._design.chunks.stream import Stream
from jreg._design.design import Design
from jreg._design.folds import DEFAULT_FOLDS, read_folds, shuffled
from jreg._engine.linear.exact_fit import Problem
from jreg._engine.linear.fold_fits import fold_fits
from jreg._engine.linear.reduction import row_blocks
from jreg._engine.runtime import blas
from jreg._engine.runtime.progress import expect_repeats, one_call, watch
from jreg._engine.search.stepwise import step_path
from jreg._folds import Folds
from jreg._report.page import PrintedFrame
from jreg.errors import DataError, InputError
from jreg.kernels._core.triangle import Triangle

_OTHER_SELECT = "Select by another criterion, such as 'aic'."


class FoldFit(NamedTuple):
    """A training fold's fit, and the rows that it holds out."""

    rows: np.ndarray
    triangle: Triangle
    centre: np.ndarray
    coef: np.ndarray  # standardized

    @property
    def signed(self) -> np.ndarray:
        """The combination of the centred columns, with the response last, that gives the errors."""
        return np.append(-self.coef, 1) * self.triangle.scale[-1] / self.triangle.scale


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
    devices: Any = None,
    dtype: Any = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Cross-validate a formula, or a list of them on the same rows and folds.

    Returns a row per formula: ``cv``, the mean squared held-out error; ``cv_se``, its standard
    error over folds; ``rmse``; ``mae``; and ``mape``, in percent. From data in chunks, the last
    two say that they need the rows.

    With ``select``, a criterion of `subsets` or "stepwise", the search is repeated on each training
    fold, under the constraints that follow. That gives the honest error of choosing a model.
    """
    formulas = [formulas] if isinstance(formulas, str) else formulas
    is_list = isinstance(formulas, list | tuple) and formulas
    if not (is_list and all(isinstance(each, str) for each in formulas)):
        raise InputError(
            f"Expected a formula or a list of formulas; found {type(formulas).__name__}."
        )
    include, exclude, exclusive = map(several, (include, exclude, exclusive))
    stepping = isinstance(select, str) and select == "stepwise"
    criterion = read_criterion("aic" if stepping or select is None else select, "ebic", "stepwise")
    chosen = {"criterion": criterion.name, "lower_powers": not stepping}
    options = Options.read(locals() | chosen, "ebic")
    scope = caller_scope()
    first, table = read_reducible(formulas[0], data, True, weights, folds, seed)
    parsed = [first, *(read(formula, table, True, weights, folds)[0] for formula in formulas[1:])]
    if len(responses := {formula.response.name for formula in parsed}) > 1:
        raise InputError(
            f"The formulas have different responses, {sorted(responses)}, so their errors cannot "
            f"be compared."
        )
    shaped = min_size or exclusive or not hierarchy or (max_size, max_vif) != (None, None)
    if (select is None and (include or exclude or shaped)) or (stepping and shaped):
        raise InputError(
            "Constraints apply to the search that select= names; 'stepwise' takes only include "
            "and exclude."
        )

    spaces = [] if select is None else [Constraints(each, options) for each in parsed]

    def prepare(among: np.ndarray | None) -> list[tuple[Design, Search | None]]:
        if select is None:
            return [(bind(each, table, weights, scope, among=among), None) for each in parsed]
        searches = [Search.of(each, table, scope, among) for each in spaces]
        return [(search.design, search) for search in searches]

    if isinstance(table, Stream):
        if criterion.cross_validated:
            raise needs_rows("select='cv', which splits each training fold again,", _OTHER_SELECT)
        table.reduce([each.formula for each in spaces] or parsed, weights, scope)
    models = prepare(None)
    if not isinstance(table, Stream):
        common = np.logical_and.reduce([design.complete for design, _ in models])
        if any((design.complete != common).any() for design, _ in models):
            models = prepare(common)
    if models[0][0].nobs < 2:
        raise DataError("Cross-validation needs at least two complete rows; found one.")
    row_folds = read_folds(folds, seed, models[0][0], table)
    with blas.single_threaded(), one_call("Cross-validating"):
        rows = [
            held_out_summary(design, row_folds)
            if search is None
            else _summarize(design, _fits_after_selection(search, row_folds, stepping))
            for design, search in models
        ]
    return PrintedFrame(rows, index=pd.Index(formulas, name="model"))


def _fits_after_selection(search: Search, folds: Folds, stepping: bool) -> list[FoldFit]:
    design, options, run = search.design, search.options, search.options.run
    counts = [] if stepping else search.count(DEFAULT_FOLDS)
    length = len(design.response) if design.has_rows else folds.count(0)
    held_out, fits = folds.held_out(length), []

    def fit(fold: int) -> FoldFit:
        training, inner = folds.training(fold, length), None
        if options.criterion.cross_validated:
            inner = Folds(shuffled(DEFAULT_FOLDS, options.seed, len(training)))
        sample = reduce(design, inner, training)
        spec = search.spec(sample, counts)
        mask = step_path(spec, "both")[-1].mask if stepping else search.winner(spec, run)
        coef = np.zeros(sample.width)
        coef[spec.problem.columns] = spec.problem.coefficients(mask)
        return FoldFit(held_out[fold], sample.triangle, sample.triangle.centre, coef)

    with watch(len(held_out), "Cross-validating", "folds", run.progress) as report:
        for fold in reversed(range(len(held_out))):
            expect_repeats(fold)
            fits.append(fit(fold))
            report(len(fits) / len(held_out))
    return fits


def held_out_summary(design: Design, folds: Folds) -> dict[str, Any]:
    """Cross-validate one model. A single reduction of the rows serves every fold."""
    sample = reduce(design, folds)
    problem, triangle = Problem.by_column(sample), sample.triangle
    if folds.leave_one_out:
        weights = design.row_weights
        rows = np.flatnonzero(weights)
        errors = problem.errors_left_out() * triangle.scale[-1] / np.sqrt(weights[rows])
        return _summarize_rows(design, rows, rows, errors)
    pairs = zip(folds.held_out(design.nobs), fold_fits(sample), strict=True)
    return _summarize(design, [FoldFit(rows, triangle, *fit) for rows, fit in pairs])


def _summarize(design: Design, fits: list[FoldFit]) -> dict[str, Any]:
    if not design.has_rows:
        squares, counts = np.transpose([_reduced_squares(design, fit) for fit in fits])
        return _squared_errors(squares, counts) | dict.fromkeys(("mae", "mape"), "needs the rows")
    rows = np.concatenate([fit.rows for fit in fits])
    fold = np.repeat(np.arange(len(fits)), [len(fit.rows) for fit in fits])
    errors = np.concatenate([_errors(design, fit) for fit in fits])
    return _summarize_rows(design, rows, fold, errors)


def _summarize_rows(
    design: Design, rows: np.ndarray, fold: np.ndarray, errors: np.ndarray
) -> dict[str, float]:
    weights = design.row_weights[rows]
    rows, fold, errors, weights = (each[weights > 0] for each in (rows, fold, errors, weights))
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = np.abs(errors / design.response[rows])
    return _squared_errors(np.bincount(fold, weights * errors**2), np.bincount(fold)) | {
        "mae": np.average(np.abs(errors), weights=weights),
        "mape": 100 * np.average(shares, weights=weights),
    }


def _squared_errors(squares: np.ndarray, counts: np.ndarray) -> dict[str, Any]:
    """Summarize each fold's weighted sum of squared errors and its number of rows."""
    means, cv = squares[counts > 0] / counts[counts > 0], squares.sum() / counts.sum()
    spread = means.std(ddof=1) / np.sqrt(len(means)) if len(means) > 1 else np.nan
    return {"cv": cv, "cv_se": spread, "rmse": np.sqrt(cv)}


def _errors(design: Design, fit: FoldFit) -> np.ndarray:
    signed, shift, centre = fit.signed, fit.triangle.shift[:, None], fit.centre[:, None]
    blocks = (design.block(fit.rows[some]) for some in row_blocks(len(fit.rows), len(signed)))
    return np.concatenate([signed @ (block - shift - centre) for block in blocks])


def _reduced_squares(design: Design, fit: FoldFit) -> tuple[float, int]:
    """Return the held-out triangle's sum of squared errors, and its number of rows."""
    # Every sample from one set of triangles has the same shift.
    sample = reduce(design, Folds(fit.rows), fit.rows)
    (rows,) = sample.fold_rows.held_out
    if sample.intercept:
        rows = rows[:, 1:] - rows[:, :1] * fit.centre
    return float(((rows @ fit.signed) ** 2).sum()), sample.n
