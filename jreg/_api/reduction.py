"""Read the data for a verb, and reduce its design to a sample."""

from dataclasses import replace
from typing import Any

import numpy as np

from jreg._design.binding import read
from jreg._design.checks.limits import check_columns, check_folds
from jreg._design.chunks.source import is_chunked
from jreg._design.chunks.stream import Reduced, Stream
from jreg._design.columns.mixed_basis import MixedBasis
from jreg._design.design import Design
from jreg._design.formula.formula import Formula
from jreg._design.tables.table import Table
from jreg._engine.linear.sample import Sample, reduce_rows
from jreg._engine.linear.streaming import RunningTriangles
from jreg._folds import Folds

# A design of up to this many rows and entries is built whole, and not again for each fold.
_SHORT, _BUILT_ONCE = 2**12, 2**20


def open_stream(chunks: Any, folds: Any = None, seed: Any = 0) -> Stream:
    return Stream(chunks, folds, seed, RunningTriangles())


def read_reducible(
    model: Any, data: Any, intercept: bool, weights: Any, folds: Any = None, seed: Any = 0
) -> tuple[Formula, Table]:
    """Do as `read` does, and also accept chunks, of which only a triangle per fold is kept."""
    if isinstance(model, str) and is_chunked(data):
        data = open_stream(data, folds, seed)
    return read(model, data, intercept, weights, folds)


def reduce(design: Design, folds: Folds | None = None, rows: np.ndarray | None = None) -> Sample:
    """Reduce the design, or these of its rows, which may repeat."""
    check_columns(design.nobs, int(design.widths.sum()))
    if folds and folds.labels is not None and design.has_rows:
        length = len(folds.labels)
        check_folds(length, int(design.widths.sum()), len(design.variables), folds.count(length))
    sample = _reduced(design, folds, rows)
    return replace(sample, tol=design.tolerances(sample.uncentred_lengths))


def _reduced(design: Design, folds: Folds | None, rows: np.ndarray | None) -> Sample:
    intercept, source = design.formula.intercept, design.source
    if isinstance(source, Reduced):
        columns = source.span.express(design.formula, design.coded, design.basis, source.codes)
        return source.triangles.sample(columns, intercept, folds is not None, rows)
    weights, length = design.weights, len(design.response)
    if rows is not None:
        weights, length = None if weights is None else weights[rows], len(rows)
    if length <= _SHORT and length * (design.widths.sum() + 1) <= _BUILT_ONCE:
        whole = design.block(slice(None) if rows is None else rows)
        return reduce_rows(lambda some: whole[:, some], weights, length, intercept, folds)
    block = design.block if rows is None else lambda some: design.block(rows[some])
    return reduce_rows(block, weights, length, intercept, folds)


def raw_sample(design: Design, sample: Sample, places: np.ndarray | None = None) -> Sample:
    """Return the sample of the raw columns, if the design's columns are mixed from them.

    ``places`` gives each predictor's place in the design, if the sample has another order.
    """
    if not isinstance(design.basis, MixedBasis):
        return sample
    places, first = np.arange(sample.width) if places is None else places, int(sample.intercept)
    columns = np.flatnonzero(np.isin(places, design.basis.columns))
    change = design.basis.raw_columns[:, places[columns] + first]
    sample = sample.combined(columns, change[places[columns] + first])
    sample.triangle.shift[columns] += change[0] * first
    return sample
