"""Work out the numbers behind a fit, as arrays. Any intercept is the first coefficient."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jreg._api.reduction import reduce
from jreg._compensated import Compensated
from jreg._design.columns.basis import Basis
from jreg._design.design import Design
from jreg._design.tables.table import Table
from jreg._design.variables.rows import read_weights
from jreg._design.wording import listing, suggestion
from jreg._echelon import entangled
from jreg._engine.linear.dependencies import Dependencies
from jreg._engine.linear.mixing import Mixing
from jreg._engine.linear.reduction import row_blocks
from jreg._engine.linear.refine import refine, rounding_bounds
from jreg._engine.linear.sample import Sample
from jreg._warnings import warn_caller
from jreg.errors import InputError
from jreg.kernels._core import units
from jreg.kernels._core.solve import invert, residuals
from jreg.kernels._core.triangle import Triangle

# Coefficients are refined when their bound on rounding exceeds this share of one of them. The
# figures are by judgement: smaller ones refine more fits, and larger ones leave more rounding.
_OF_COEFFICIENT = 1e-12
# Refinement costs ten times the fit. So if the design has more than this many entries, the bound
# must also exceed this share of the standard error.
_QUICKLY_REFINED, _OF_STD_ERROR = 20_000, 1e-8
PREDICT_EACH = "Read the chunks again, and call predict(chunk) on each."


def _shifted(design: Design, triangle: Triangle, used: np.ndarray | slice) -> Iterator[np.ndarray]:
    """Yield blocks of the used columns less their shift, with shape (columns, rows)."""
    every = isinstance(used, slice) or used.all()
    for rows in row_blocks(max(len(design.response), 1), len(triangle.scale)):
        block = design.block(rows) if every else design.block(rows)[used]
        block -= triangle.shift[:, None]
        yield block


def combined(
    design: Design, triangle: Triangle, used: np.ndarray | slice, coef: np.ndarray
) -> np.ndarray:
    """Combine standardized columns, of which the response is the last, in the response's units."""
    coef = coef / triangle.scale * triangle.scale[-1]
    blocks = _shifted(design, triangle, used)
    return np.concatenate([coef @ block for block in blocks]) - coef @ triangle.centre


@dataclass(frozen=True)
class Estimates:
    design: Design
    sample: Sample

    @classmethod
    def of(cls, design: Design) -> "Estimates":
        estimates = cls(design, reduce(design))
        # A lower power that is aliased must have no coefficient, which a `Basis` cannot give it.
        if isinstance(design.basis, Basis) and estimates.uses_aliased:
            return cls.of(design.with_raw_powers())
        return estimates

    @property
    def uses_aliased(self) -> bool:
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
        """The position of each coefficient's term, which is -1 for the intercept."""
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
    def sigma(self) -> float:
        return self.variance**0.5

    @property
    def df_resid(self) -> int:
        return self.sample.n - self.rank

    @functools.cached_property
    def triangle(self) -> Triangle:
        """The triangle without its aliased columns."""
        used = np.append(self.sample.kept, True)
        return Triangle(*(field[..., used] for field in self.sample.triangle))

    def position(self, name: Any) -> int:
        """Find a coefficient among those kept, by its name or that of its one-column term."""
        names, formula = self.names, self.design.formula
        if name in names:
            column = names.index(name)
        else:
            try:
                columns = np.flatnonzero(self.term_of == formula.find("", name))
            except InputError:
                columns = np.zeros(0, dtype=np.intp)
            if len(columns) != 1:
                raise InputError(
                    f"{name!r} is not one coefficient of the model. {suggestion(str(name), names)}"
                )
            column = columns[0]
        if not self.kept[column]:
            raise InputError(
                f"{name!r} is aliased with the columns before it, so it has no coefficient."
            )
        return int(self.kept[:column].sum())

    def with_aliased(self, values: np.ndarray) -> np.ndarray:
        every = np.full((len(self.kept), *values.shape[1:]), np.nan)
        every[self.kept] = values
        return every

    @functools.cached_property
    def to_raw(self) -> Compensated | None:
        basis, kept = self.design.basis, self.kept
        if self.uses_aliased:
            return Compensated.of(invert(self.raw_columns))
        return basis.to_raw[np.ix_(kept, kept)] if basis else None

    @functools.cached_property
    def raw_columns(self) -> np.ndarray:
        """Each kept raw column, as a combination of the kept columns of the design's basis."""
        assert self.design.basis
        raw, kept = self.design.basis.raw_columns[:, self.kept], self.kept
        if not self.uses_aliased:
            return raw[kept]
        return raw[kept] + self.dependencies.in_units(self.sample) @ raw[~kept]

    @functools.cached_property
    def working_root(self) -> np.ndarray:
        sample, triangle = self.sample, self.triangle
        return units.covariance_root(triangle, sample.full_model, sample.weight, sample.intercept)

    @functools.cached_property
    def root(self) -> np.ndarray:
        """The map from coordinates in `whitened` to kept coefficients. root rootᵀ is (XᵀWX)⁻¹."""
        return self.working_root if self.to_raw is None else self.to_raw.high @ self.working_root

    @functools.cached_property
    def coef(self) -> np.ndarray:
        """The kept coefficients, refined on the rows if rounding may have harmed them."""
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
            std_errors = np.hypot.reduce(self.root, axis=1, initial=0) * np.sqrt(self.variance)
            tolerated = np.fmax(tolerated, _OF_STD_ERROR * std_errors)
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
            weights = None if design.weights is None else design.weights[rows]
            yield design.precise_block(rows)[used], weights

    def whitened(self, design: Design) -> Iterator[np.ndarray]:
        """Yield blocks of rows of a basis of the model that is orthonormal under the weights."""
        triangle = self.triangle
        inverse = self.sample.full_model.inverse / triangle.scale[:-1, None]
        for block in _shifted(design, triangle, np.append(self.sample.kept, True)):
            block -= triangle.centre[:, None]
            rows = block[:-1].T @ inverse
            if self.sample.intercept:
                rows = np.column_stack([np.full(len(rows), self.sample.weight**-0.5), rows])
            yield rows

    def combination(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the values on the fitted rows of the vector with these `whitened` coordinates."""
        return np.concatenate([rows @ coordinates for rows in self.whitened(self.design)])

    def spread(self, design: Design) -> np.ndarray:
        """Return xᵀ (XᵀWX)⁻¹ x for each row x."""
        return np.concatenate([np.vecdot(rows, rows) for rows in self.whitened(design)])

    def leverages(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Mark the rows of positive weight, and return their leverages and weighted residuals."""
        weights = self.design.row_weights
        leverage = weights * self.spread(self.design)
        residuals, rows = np.sqrt(weights) * self.residuals(), weights > 0
        # A leverage within a few hundred roundings of 1 is that of a row that fits itself exactly.
        return rows, np.where(leverage > 1 - 1e-13, 1, leverage)[rows], residuals[rows]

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
        return combined(self.design, self.triangle, used, signed)

    @functools.cached_property
    def raw_factor(self) -> np.ndarray:
        """A short matrix that has the weighted cross-products of the raw columns."""
        basis = self.design.basis
        return self.sample.uncentred @ basis.raw_columns if basis else self.sample.uncentred

    def submodel(self, chosen: np.ndarray) -> tuple[np.ndarray, int]:
        """Return the residuals, on the triangle's rows, and the rank of the chosen columns' fit."""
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


def rows_to_predict(design: Design, new: Any) -> tuple[Design, Table | None]:
    """Return the design on the new rows and their table or, without any, the design itself."""
    if new is None:
        design.require_rows("predict() without new data", PREDICT_EACH)
        return design, None
    table = design.read_new(new)
    return design.on_new(table), table


def weights_to_predict(given: Any, design: Design, table: Table | None) -> np.ndarray:
    if given is None:
        return design.row_weights
    given = np.full(len(design.complete), given) if isinstance(given, Real) else given
    table = table or Table(pd.DataFrame(index=design.table_index))
    return read_weights(given, table)[design.complete]


def predict_labelled(
    design: Design,
    table: Table | None,
    triangle: Triangle,
    coef: np.ndarray,
    models: Iterable[Estimates],
    used: np.ndarray | slice = slice(None),
) -> pd.Series:
    """Predict the rows of `rows_to_predict`, from standardized coefficients of the used columns.

    A new row that one of the ``models`` cannot estimate is NaN, with a warning. Its value would
    depend on which of the aliased columns the fit happened to drop.
    """
    values = combined(design, triangle, used, np.append(coef, 0))
    values = values + triangle.centre[-1] + triangle.shift[-1]
    values = values + (0 if design.offset is None else design.offset)
    blank, columns = np.zeros(len(values), dtype=bool), list[str]()
    for model in models:
        if table is not None and not model.sample.kept.all():
            rows, at_fault = model.broken_dependencies(design.narrowed(model.design))
            blank, columns = blank | rows, columns + at_fault
    if blank.any():
        values[blank] = np.nan
        warn_caller(
            f"The data cannot estimate {blank.sum():,} of the new rows, so their predictions are "
            f"NaN: rows {listing(design.index[blank])}. In the fitted rows, the aliased column "
            f"{listing(dict.fromkeys(columns))} is constant or follows from the other columns, and "
            "in these rows it does not. That happens in a cell that had no rows, or where "
            "predictors no longer keep an exact relation.",
        )
    return design.labelled(values, "fit", table is not None)
