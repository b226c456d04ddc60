"""Measure collinearity, by variance inflation and by condition numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jreg._api.fit.estimates import Estimates
from jreg._api.fit.lm import Fit, estimates_of
from jreg._api.reduction import open_stream, read_reducible
from jreg._design.binding import bind, caller_scope, placeholder_response
from jreg._design.chunks.source import is_chunked
from jreg._design.formula.expression import quote
from jreg._design.tables.table import Table
from jreg._echelon import entangled
from jreg._engine.linear.mixing import log_raw_vif
from jreg._report.page import Copied, Printable, PrintedFrame, Sections, number
from jreg.errors import InputError
from jreg.kernels._core import collinearity


def vif(model: Any, data: Any = None, *, weights: Any = None) -> pd.DataFrame:
    """Return each term's VIF, from a fit, a formula and data, or a frame of predictors.

    For a term of several columns, ``vif`` is Fox and Monette's generalised VIF. ``adjusted`` is
    vif^(1/(2 df)), the factor on a standard error. Aliasing makes both infinite.

    >>> vif(pd.DataFrame({"a": [1, 2, 3, 4], "b": [1, 3, 2, 4]})).vif.round(4).tolist()
    [2.7778, 2.7778]
    """
    estimates = _estimates(model, data, weights, caller_scope())
    design, kept, first = estimates.design, estimates.kept, int(estimates.sample.intercept)
    vifs = np.full(len(design.coded), np.inf)
    suspect = _near_a_dependency(estimates)
    for term, width in enumerate(design.widths):
        own = estimates.term_of == term
        if not kept[own].all():
            continue
        if suspect[own].any() and estimates.submodel(~own)[1] + width > estimates.rank:
            continue
        if design.basis and width > 1 and entangled(estimates.raw_columns)[own[kept]].any():
            raw = estimates.raw_columns[first:, first:] * estimates.triangle.scale[:-1, None]
            log_vif = log_raw_vif(estimates.sample.full_model.factor, raw, own[kept][first:])
        else:
            columns, rows = estimates.raw_factor[first:, own].T, estimates.root[own[kept]]
            log_vif = collinearity.log_generalized_vif(columns, rows)
        vifs[term] = np.exp(log_vif)
    figures = {"vif": vifs, "df": design.widths, "adjusted": vifs ** (0.5 / design.widths)}
    return PrintedFrame(figures, index=[term.name for term in design.formula.terms])


def _near_a_dependency(estimates: Estimates) -> np.ndarray:
    """Mark every coefficient whose column may help to explain an aliased one."""
    sample, kept = estimates.sample, estimates.kept
    if kept.all() or estimates.design.basis:
        return np.full(len(kept), not kept.all())
    suspect = ~kept
    suspect[int(sample.intercept) :][sample.kept] = estimates.dependencies.needed.any(axis=1)
    return suspect


def conditioning(model: Any, data: Any = None, *, weights: Any = None) -> "Conditioning":
    """Return a model's condition numbers and Belsley's table. The arguments are as for `vif`."""
    estimates = _estimates(model, data, weights, caller_scope())
    if not estimates.rank:
        raise InputError("The model has no columns, so it has no condition number.")
    factor, root = estimates.raw_factor[:, estimates.kept], estimates.root
    lengths = np.hypot.reduce(factor, axis=0)
    # The inverse has the small singular values to full precision.
    vectors, reciprocals, _ = np.linalg.svd(root * lengths[:, None])
    squares = (vectors * reciprocals)[:, ::-1] ** 2
    names = np.array(estimates.names)[estimates.kept]
    table = pd.DataFrame((squares / squares.sum(axis=1, keepdims=True)).T, columns=names)
    indexes = reciprocals[::-1] * np.linalg.norm(factor / lengths, 2)
    table.insert(0, "condition_index", indexes, allow_duplicates=True)
    aliased = tuple(np.array(estimates.names)[~estimates.kept].tolist())
    if aliased:
        return Conditioning(np.inf, np.inf, 0.0, aliased, table)
    log_det = np.log(np.abs(np.diag(np.linalg.qr(estimates.sample.uncentred, mode="r")))).sum()
    if estimates.design.basis:
        log_det += np.log(np.abs(np.diag(estimates.design.basis.raw_columns))).sum()
    with np.errstate(over="ignore"):
        raw, sqrt_det = collinearity.condition_from_inverse(factor, root), np.exp(log_det)
    return Conditioning(float(raw), float(indexes[-1]), float(sqrt_det), aliased, table)


@dataclass(frozen=True, repr=False, eq=False)
class Conditioning(Printable):
    """The conditioning of the weighted model matrix X, which is uncentred and has any intercept."""

    raw: float  # the condition number of X
    scaled: float  # the same with columns of unit length
    sqrt_det: float  # √det(XᵀX)
    aliased: tuple[str, ...]
    _table: pd.DataFrame

    table = Copied[pd.DataFrame](
        "A row for each dimension, with its condition index and its share of each variance."
    )

    def _sections(self) -> Sections:
        yield (
            f"Condition number {number(self.raw)}, scaled {number(self.scaled)}; "
            f"√det(XᵀX) {number(self.sqrt_det)}"
        )
        shown = self._table.round(3)
        if len(shown) > 12:
            yield f"The 5 weakest of the {len(shown):,} dimensions in .table:"
            shown = shown.tail(5).T
        yield shown
        if self.aliased:
            yield f"Aliased, so not in the table: {', '.join(self.aliased)}"


def _estimates(model: Any, data: Any, weights: Any, scope: Mapping[str, Any]) -> Estimates:
    if isinstance(model, Fit):
        if data is not None or weights is not None:
            raise InputError("A fit has its own data and weights; pass the fit alone.")
        return estimates_of(model)
    if data is None and is_chunked(model):
        model, data = "~ .", model
    if isinstance(model, str) and model.lstrip().startswith("~"):
        # No figure here depends on the response, so any will do.
        table = open_stream(data) if is_chunked(data) else Table(data)
        name = table.unused_name("y")
        model, data = quote(name) + model, table.with_zeros(name)
    data = placeholder_response(model) if data is None else data
    formula, table = read_reducible(model, data, True, weights)
    return Estimates.of(bind(formula, table, weights, scope))
