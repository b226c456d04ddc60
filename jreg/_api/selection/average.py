"""Model averaging."""

import functools
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jreg._api.fit.estimates import Estimates, predict_labelled, rows_to_predict
from jreg._api.reduction import reduce
from jreg._api.selection import limits
from jreg._api.selection.options import Options
from jreg._api.selection.search import Search, finish
from jreg._api.selection.time_limit import affordable_terms
from jreg._design.binding import caller_scope
from jreg._design.design import Design
from jreg._engine.linear.sample import Sample
from jreg._engine.runtime import blas
from jreg._engine.runtime.progress import one_call
from jreg._engine.search.reducers import averaging
from jreg._report.page import Copied, Forwarded, Printable, Sections, counted, rows_used
from jreg.errors import DataError, InputError
from jreg.kernels._core import units
from jreg.kernels._core.criteria import Criterion
from jreg.kernels._core.triangle import Triangle

# A term with less weight than this moves no prediction.
_NEGLIGIBLE = 1e-9


def average(
    formula: Any,
    data: Any,
    criterion: str | float = "bic",
    *,
    include: Iterable[str] = (),
    exclude: Iterable[str] = (),
    min_size: int = 0,
    max_size: int | None = None,
    hierarchy: bool = True,
    exclusive: Iterable[Iterable[str]] = (),
    max_vif: float | None = None,
    weights: Any = None,
    intercept: bool = True,
    time_limit: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    devices: Any = None,
    dtype: Any = None,
    progress: bool | None = None,
) -> "Average":
    """Average every model that `subsets` would rank, with weights exp(-criterion / 2), exactly.

    ``criterion`` is "aic", "aicc", "bic" or a penalty per parameter. The other arguments are as for
    `subsets`. If ``time_limit`` passes, the result is the average of the models reached by then.

    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 3))
    >>> average(X, X[:, 1] + rng.normal(size=200)).inclusion.round().to_dict()
    {'x1': 0.0, 'x2': 1.0, 'x3': 0.0}
    """
    options = Options.read(locals())
    if not options.criterion.penalty:
        raise InputError(
            f"criterion={criterion!r} gives no weights. Use 'aic', 'aicc', 'bic' or a penalty."
        )
    search, _ = Search.read(formula, data, options, caller_scope())
    design, counts = search.design, limits.count_averaged(search.space, options)
    affordable_terms(search, 0, divisible=False)

    with blas.single_threaded(), one_call("Averaging"):
        whole = reduce(design)
        best, run = search.start(
            search.spec(whole, counts), checkpoint, options.run, verb="average"
        )
        found_before = run.resumed and run.resumed.stage == averaging.STAGE
        mask = best.masks()[0] if found_before else finish(best, run)
        if not np.isfinite(best.least_key):
            reason = "fits exactly" if best.least_key < 0 else "has too few rows for an AICc"
            raise DataError(f"The best model {reason}, so the models have no finite weights.")
        problem, reference = best.spec.problem, best.spec.problem.coefficients(mask)
        # The sums follow the standardized coefficients for the mean, and raw ones for the spread.
        to_raw = _to_raw(design, whole)[:, problem.columns]
        combinations = np.vstack([to_raw, np.eye(len(reference))])
        found, omitted = averaging.average(best, reference, combinations, run)

    standardized = np.zeros(whole.width)
    standardized[problem.columns] = reference - found.first[len(to_raw) :]
    estimate = units.coefficients(whole.triangle, standardized, whole.intercept)
    estimate = design.basis.to_raw.high @ estimate if design.basis else estimate
    variance = np.maximum(found.second - found.first**2, 0)[: len(to_raw)]
    variance[: whole.intercept] += found.error_variance * whole.total / whole.weight
    figures = pd.DataFrame(
        {"estimate": estimate, "std_error": np.sqrt(variance)}, design.coefficient_names
    )
    names = [term.name for term in design.formula.terms]
    inclusion = pd.Series(np.minimum(found.inclusion, 1), names, name="inclusion")
    sizes = pd.Series(found.sizes, pd.RangeIndex(len(found.sizes), name="size"), name="weight")
    full_rank = problem.sample.width == whole.width and bool(problem.sample.kept.all())
    return Average(
        criterion,
        sum(counts),
        omitted,
        figures,
        inclusion,
        sizes,
        design,
        whole.triangle,
        standardized,
        full_rank,
    )


def _to_raw(design: Design, sample: Sample) -> np.ndarray:
    """Return how the raw coefficients move with the standardized ones."""
    triangle = sample.triangle
    ratio = triangle.scale[-1] / triangle.scale[:-1]
    matrix = np.diag(ratio)
    if sample.intercept:
        matrix = np.vstack([-triangle.mean[:-1] * ratio, matrix])
    return design.basis.to_raw.high @ matrix if design.basis else matrix


@dataclass(frozen=True, repr=False, eq=False)
class Average(Printable):
    """An average over models. A coefficient is 0 in each model that lacks its term."""

    criterion: str | float
    n_models: int
    # A proved bound on the share of the weight that is left out. It is 0 unless time ran out.
    omitted: float
    _table: pd.DataFrame
    _inclusion: pd.Series
    _sizes: pd.Series
    _design: Design
    _triangle: Triangle
    _standardized: np.ndarray
    _has_full_rank: bool  # whether that is known of the largest model

    table = Copied[pd.DataFrame](
        "By coefficient: the estimate, and a std_error that counts the spread between models."
    )
    inclusion = Copied[pd.Series]("The total weight of the models that have each term.")
    size_distribution = Forwarded[pd.Series](lambda self: self._sizes.copy())
    dropped_rows = Forwarded[pd.Index]("_design.dropped_rows")

    def predict(self, new: Any = None) -> pd.Series:
        """The weighted mean of every model's prediction for ``new``, by default the fitted rows.

        A row that the data cannot estimate is NaN.
        """
        models = [] if new is None else self._limiting_models
        rows = rows_to_predict(self._design, new)
        return predict_labelled(*rows, self._triangle, self._standardized, models)

    @functools.cached_property
    def _limiting_models(self) -> list[Estimates]:
        """The models whose aliased columns decide which rows can be predicted."""
        if self._has_full_rank:
            return []
        design, inclusion = self._design, self._inclusion.to_numpy()
        used = np.flatnonzero(inclusion > _NEGLIGIBLE)
        largest = design.keeping(used)
        if (estimates := Estimates(largest, reduce(largest))).df_resid:
            return [estimates]
        # Too few rows alias the columns of all the terms together, but no averaged model has them
        # all. What is left are the empty cells of single terms.
        parents = design.formula.parents()
        always = set(np.flatnonzero(inclusion > 1 - _NEGLIGIBLE).tolist())
        smallest = [
            {term, *parents[term]}
            for term in used.tolist()
            if design.widths[term] > 1 or parents[term]
        ]
        return [Estimates.of(design.keeping(sorted(always | own))) for own in [set(), *smallest]]

    def _sections(self) -> Sections:
        design, models = self._design, counted(self.n_models, "model")
        rows = rows_used(design.nobs, len(self.dropped_rows))
        yield f"Average of {models} by {Criterion.of(self.criterion)}, on {rows}"
        if self.omitted:
            yield f"Out of time. At most {self.omitted:.3g} of the weight is left out."
        inclusion = np.repeat(self._inclusion, design.widths)
        yield self._table.assign(inclusion=np.append([1.0] * design.formula.intercept, inclusion))
