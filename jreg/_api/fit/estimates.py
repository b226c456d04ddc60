"""The numbers behind a fit, as arrays. The intercept, if any, is the first coefficient."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jreg._compensated import Compensated
from jreg._design.binding import read
from jreg._design.checks.size_limits import check_columns, check_parts
from jreg._design.chunks.source import is_chunked
from jreg._design.chunks.stream import Reduced, Stream
from jreg._design.columns.basis import Basis
from jreg._design.columns.mixed_basis import MixedBasis
from jreg._design.design import Design
from jreg._design.formula.formula import Formula
from jreg._design.tables.table import Table
from jreg._echelon import entangled
from jreg._engine.linear.dependencies import Dependencies
from jreg._engine.linear.mixing import Mixing
from jreg._engine.linear.refine import refine, rounding_bounds
from jreg._engine.linear.sample import Sample, reduce_rows, row_blocks
from jreg._engine.linear.streaming import RunningTriangles
from jreg._folds import Folds
from jreg.kernels import units
from jreg.kernels.solve import invert, residuals
from jreg.kernels.triangle import Triangle

# Coefficients are refined when rounding may reach this share of one. Refinement costs ten times
# the fit, so past so many entries, rounding must also reach a share of the standard error.
_OF_COEFFICIENT, _OF_STD_ERROR, _QUICKLY_REFINED = 1e-12, 1e-8, 20_000
# A design of up to this many rows and entries is built whole, and not again for each fold.
_SHORT, _BUILT_ONCE = 2**12, 2**20
PREDICT_EACH = "Read the chunks again, and call predict(chunk) on each."


def open_stream(chunks: Any, folds: Any = None, seed: Any = 0) -> Stream:
    return Stream(chunks, folds, seed, RunningTriangles())


def read_reducible(
    model: Any, data: Any, intercept: bool, weights: Any, folds: Any = None, seed: Any = 0
) -> tuple[Formula, Table]:
    """`read`, for a verb that needs only the triangles of the rows and of these folds."""
    if isinstance(model, str) and is_chunked(data):
        data = open_stream(data, folds, seed)
    return read(model, data, intercept, weights, folds)


def reduce(design: Design, folds: Folds | None = None, rows: np.ndarray | None = None) -> Sample:
    """Reduce the design, or these of its rows, which may repeat."""
    check_columns(design.nobs, int(design.widths.sum()))
    if folds and folds.labels is not None and design.has_rows:
        length = len(folds.labels)
        check_parts(length, int(design.widths.sum()), len(design.variables), folds.count(length))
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
        return reduce_rows(lambda part: whole[:, part], weights, length, intercept, folds)
    block = design.block if rows is None else lambda part: design.block(rows[part])
    return reduce_rows(block, weights, length, intercept, folds)


def raw_sample(design: Design, sample: Sample, places: np.ndarray | None = None) -> Sample:
    """The sample of the raw columns themselves, where the design's are mixed from them.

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


def _shifted(design: Design, triangle: Triangle, used: np.ndarray | slice) -> Iterator[np.ndarray]:
    """Blocks of the triangle's columns less its shift, the response last, as (columns, rows)."""
    every = isinstance(used, slice) or used.all()
    for rows in row_blocks(max(len(design.response), 1), len(triangle.scale)):
        block = design.block(rows) if every else design.block(rows)[used]
        block -= triangle.shift[:, None]
        yield block


def _combined(
    design: Design, triangle: Triangle, used: np.ndarray | slice, coef: np.ndarray
) -> np.ndarray:
    """A combination of standardized columns, the response last, in the response's units."""
    coef = coef / triangle.scale * triangle.scale[-1]
    blocks = _shifted(design, triangle, used)
    return np.concatenate([coef @ block for block in blocks]) - coef @ triangle.centre


def predict_rows(
    design: Design, triangle: Triangle, used: np.ndarray | slice, coef: np.ndarray
) -> np.ndarray:
    """From standardized coefficients on the ``used`` columns."""
    values = _combined(design, triangle, used, np.append(coef, 0))
    values = values + triangle.centre[-1] + triangle.shift[-1]
    return values + (0 if design.offset is None else design.offset)


@dataclass(frozen=True)
class Estimates:
    design: Design
    sample: Sample

    @classmethod
    def of(cls, design: Design) -> "Estimates":
        estimates = cls(design, reduce(design))
        # A lower power that is aliased must have no coefficient, which a `Basis` cannot give it.
        if isinstance(design.basis, Basis) and estimates._uses_aliased:
            return cls.of(design.with_raw_powers())
        return estimates

    @property
    def _uses_aliased(self) -> bool:
        """Whether a kept column of the basis is made with an aliased raw one."""
        basis, kept = self.design.basis, self.kept
        return bool(basis and basis.to_raw.high[np.ix_(~kept, kept)].any())

    @functools.cached_property
    def names(self) -> list[str]:
        return self.design.coefficient_names

    @functools.cached_property
    def kept(self) -> np.ndarray:
        return np.append(np.ones(int(self.sample.intercept), dtype=bool), self.sample.kept)

    @functools.cached_property
    def term_of(self) -> np.ndarray:
        """Each coefficient's term; -1 for the intercept."""
        terms = np.repeat(np.arange(len(self.design.coded)), self.design.widths)
        return np.append(np.full(int(self.sample.intercept), -1), terms)

    @property
    def rank(self) -> int:
        return int(self.kept.sum())

    @property
    def rss(self) -> float:
        return float(self.sample.full_model.rss * self.sample.total)

    @property
    def variance(self) -> float:
        return self.rss / self.df_resid if self.df_resid else np.nan

    @property
    def df_resid(self) -> int:
        return self.sample.n - self.rank

    @functools.cached_property
    def triangle(self) -> Triangle:
        """The triangle without its aliased columns."""
        used = np.append(self.sample.kept, True)
        return Triangle(*(field[..., used] for field in self.sample.triangle))

    def with_aliased(self, values: np.ndarray) -> np.ndarray:
        every = np.full((len(self.kept), *values.shape[1:]), np.nan)
        every[self.kept] = values
        return every

    @functools.cached_property
    def to_raw(self) -> Compensated | None:
        basis, kept = self.design.basis, self.kept
        if self._uses_aliased:
            return Compensated.of(invert(self.raw_columns))
        return basis.to_raw[np.ix_(kept, kept)] if basis else None

    @functools.cached_property
    def raw_columns(self) -> np.ndarray:
        """With a basis: each kept raw column as a combination of the kept columns of the basis."""
        assert self.design.basis
        raw, kept = self.design.basis.raw_columns[:, self.kept], self.kept
        if not self._uses_aliased:
            return raw[kept]
        return raw[kept] + self.dependencies.in_units(self.sample) @ raw[~kept]

    @functools.cached_property
    def working_root(self) -> np.ndarray:
        sample = self.sample
        return units.covariance_root(
            self.triangle, sample.full_model, sample.weight, sample.intercept
        )

    @functools.cached_property
    def root(self) -> np.ndarray:
        """For the kept coefficients: root rootᵀ = (XᵀWX)⁻¹, in the coordinates of `whitened`."""
        return self.working_root if self.to_raw is None else self.to_raw.high @ self.working_root

    @property
    def std_errors(self) -> np.ndarray:
        """Of the kept coefficients."""
        return np.hypot.reduce(self.root, axis=1, initial=0) * np.sqrt(self.variance)

    @functools.cached_property
    def coef(self) -> np.ndarray:
        """The kept coefficients."""
        solution, intercept = self.sample.full_model, self.sample.intercept
        working = units.coefficients(self.triangle, solution.coef, intercept)
        bounds = rounding_bounds(self.triangle, solution, intercept)
        coef = working
        if self.to_raw is not None:
            coef, bounds = self.to_raw.high @ working, np.abs(self.to_raw.high) @ bounds
        if not self.design.has_rows:
            return coef
        tolerated = _OF_COEFFICIENT * np.abs(coef)
        if len(self.design.response) * len(coef) > _QUICKLY_REFINED:
            tolerated = np.fmax(tolerated, _OF_STD_ERROR * self.std_errors)
        if not (bounds > tolerated).any():
            return coef
        with np.errstate(all="ignore"):
            refined = refine(working, self.working_root, self._precise_blocks)
            refined = refined if self.to_raw is None else (self.to_raw * refined).sum(axis=1)
        # Compensated products overflow long before plain ones do.
        return refined.high if np.isfinite(refined.high).all() else coef

    def _precise_blocks(self) -> Iterator[tuple[Compensated, np.ndarray | None]]:
        design, used = self.design, np.append(self.kept, True)
        for rows in row_blocks(len(design.response), len(used)):
            yield (
                design.precise_block(rows)[used],
                None if design.weights is None else design.weights[rows],
            )

    def whitened(self, design: Design) -> Iterator[np.ndarray]:
        """Blocks of rows of an orthonormal basis of the model, before weights."""
        triangle = self.triangle
        inverse = self.sample.full_model.inverse / triangle.scale[:-1, None]
        for block in _shifted(design, triangle, np.append(self.sample.kept, True)):
            block -= triangle.centre[:, None]
            rows = block[:-1].T @ inverse
            if self.sample.intercept:
                rows = np.column_stack([np.full(len(rows), self.sample.weight**-0.5), rows])
            yield rows

    def combination(self, coordinates: np.ndarray) -> np.ndarray:
        """The values on the fitted rows of a vector in the model's span."""
        return np.concatenate([rows @ coordinates for rows in self.whitened(self.design)])

    def spread(self, design: Design) -> np.ndarray:
        """xᵀ (XᵀWX)⁻¹ x for each row."""
        return np.concatenate([np.vecdot(rows, rows) for rows in self.whitened(design)])

    def predict(self, design: Design) -> np.ndarray:
        used = np.append(self.sample.kept, True)
        return predict_rows(design, self.triangle, used, self.sample.full_model.coef)

    @functools.cached_property
    def dependencies(self) -> Dependencies:
        return Dependencies.of(self.sample)

    def _centred(self, design: Design) -> Iterator[np.ndarray]:
        triangle = self.sample.triangle
        for block in _shifted(design, triangle, slice(None)):
            yield block[:-1] - triangle.centre[:-1, None]

    @functools.cached_property
    def _fitted_departures(self) -> np.ndarray:
        """The furthest that a fitted row is from each dependency."""
        sample, design, dependencies = self.sample, self.design, self.dependencies
        if not design.has_rows or design.weights is None:
            return dependencies.residual / np.sqrt(sample.weight / sample.n)
        # A row of little weight can be further off than the residual's length shows.
        departures = [dependencies.departures(sample, block) for block in self._centred(design)]
        return np.hstack(departures)[:, design.weights > 0].max(axis=1)

    def broken_dependencies(self, new: Design) -> tuple[np.ndarray, list[str]]:
        """Mark the new rows that the data cannot estimate, and name the columns at fault."""
        aliased = np.array(self.design.columns)[~self.sample.kept]
        rows, columns = [], np.zeros(len(aliased), dtype=bool)
        for block in self._centred(new):
            broken = self.dependencies.broken(self.sample, block, self._fitted_departures)
            rows.append(broken.any(axis=0))
            columns |= broken.any(axis=1)
        return np.concatenate(rows), aliased[columns].tolist()

    def residuals(self) -> np.ndarray:
        signed, used = np.append(-self.sample.full_model.coef, 1), np.append(self.sample.kept, True)
        return _combined(self.design, self.triangle, used, signed)

    @functools.cached_property
    def raw_factor(self) -> np.ndarray:
        """Few rows with the weighted cross-products of every coefficient's own column."""
        basis = self.design.basis
        return self.sample.uncentred @ basis.raw_columns if basis else self.sample.uncentred

    def submodel(self, chosen: np.ndarray) -> tuple[np.ndarray, int]:
        """The residuals, in the triangle's coordinates, and rank with only the chosen columns."""
        sample, first = self.sample, int(self.sample.intercept)
        chosen = chosen[first:]
        if self._mixing:
            sample = self._mixing.recombine(sample, chosen[self._mixing.columns])[0]
        columns = np.append(chosen, True)
        solution = sample.fit(columns)
        left = residuals(sample.triangle.rows[:, columns], solution.coef) * (solution.rss > 0)
        return left * np.sqrt(sample.total), int(solution.kept.sum()) + first

    @functools.cached_property
    def _mixing(self) -> Mixing | None:
        if not self.design.basis:
            return None
        first = int(self.sample.intercept)
        raw_columns = self.design.basis.raw_columns[first:, first:]
        mixed = np.flatnonzero(entangled(raw_columns))
        return Mixing.of(self.sample, raw_columns, mixed) if len(mixed) else None
