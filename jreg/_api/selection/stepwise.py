"""Stepwise selection."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jreg._api.arguments import require_choice
from jreg._api.fit.lm import Fit
from jreg._api.reduction import reduce
from jreg._api.selection.options import Options
from jreg._api.selection.search import Search
from jreg._api.statistics import criteria_columns
from jreg._design.binding import caller_scope
from jreg._design.design import Design
from jreg._design.folds import DEFAULT_FOLDS, read_folds
from jreg._engine.runtime import blas
from jreg._engine.search.stepwise import step_path
from jreg._report.page import Copied, Printable, Sections, counted, rows_used
from jreg.kernels._core.criteria import Criterion


def stepwise(
    formula: Any,
    data: Any,
    direction: str = "both",
    criterion: str | float = "aic",
    *,
    include: Iterable[str] = (),
    exclude: Iterable[str] = (),
    max_size: int | None = None,
    lower_powers: bool = False,
    folds: Any = DEFAULT_FOLDS,
    seed: int = 0,
    weights: Any = None,
    intercept: bool = True,
) -> "Stepwise":
    """Add or drop one term at a time while that improves the criterion, as R's ``step`` does.

    Args:
        formula: The largest model as a formula, or a matrix X.
        data: A pandas, Polars or Arrow table, or the response y.
        direction: "forward" starts from the empty model; "backward" and "both" from the full one.
        criterion: As for `subsets`. A number is R's ``k``.
        include: Terms that are in every model.
        exclude: Terms that are in none.
        max_size: The most terms. If the full model has more, "both" starts from the empty model,
            and "backward" drops terms at least until it is within this.
        lower_powers: ``a:b`` always needs ``a`` and ``b``. With True, ``I(x^2)`` needs ``x`` too,
            which it does not in R.
        folds: For criterion="cv", as for `subsets`.
        seed: Shuffles the rows into a count of folds.
        weights: A column's name, or a weight per row.
        intercept: False leaves the intercept out.

    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 6))
    >>> stepwise(X, X[:, 1] - 2 * X[:, 4] + rng.normal(size=100), "forward", 10).table.move.tolist()
    ['start', '+ x5', '+ x2']
    """
    options = Options.read(locals(), "ebic")
    require_choice("direction", direction, "both", "forward", "backward")
    search, table = Search.read(formula, data, options, caller_scope())
    design, cv = search.design, options.criterion.cross_validated
    row_folds = read_folds(folds, seed, design, table) if cv else None
    with blas.single_threaded():
        spec = search.spec(reduce(design, row_folds))
        masks, rss, rank = map(np.array, zip(*step_path(spec, direction, max_size), strict=True))
        sample, terms = spec.sample, design.formula.terms
        moves = [
            f"{'+' if masks[step + 1, term] else '-'} {terms[term].name}"
            for step, term in np.argwhere(masks[1:] != masks[:-1])
        ]
        held_out = spec.problem.measure(masks, cv=True).cv if cv else None
        columns = {
            "move": ["start", *moves],
            "terms": design.formula.names(masks),
            "size": masks.sum(axis=1),
            **criteria_columns(sample, rss, masks.sum(axis=1), rank, spec.criterion, held_out),
        }
    best = design.keeping(np.flatnonzero(masks[-1]))
    return Stepwise(direction, criterion, pd.DataFrame(columns), best)


@dataclass(frozen=True, repr=False, eq=False)
class Stepwise(Printable):
    """The path of a stepwise selection."""

    direction: str
    criterion: str | float
    _table: pd.DataFrame
    _design: Design

    table = Copied[pd.DataFrame]("A row per step, from the starting model to the chosen one.")

    @property
    def best(self) -> Fit:
        """The model where the path ends, on the rows complete in the largest model."""
        return Fit.of(self._design)

    def _sections(self) -> Sections:
        design, criterion = self._design, Criterion.of(self.criterion)
        rows = rows_used(design.nobs, len(design.dropped_rows))
        yield f"Stepwise ({self.direction}) by {criterion}: {design.formula}"
        yield f"{counted(len(self._table) - 1, 'step')} on {rows}"
        yield self._table[list(dict.fromkeys(["size", criterion.column, "r2", "move"]))]
