"""Measure models among raw powers that are too alike to be columns themselves.

The sample holds working columns, which are well conditioned, and each raw column is a known
combination of them. A model is fitted on the combinations that span its own raw columns.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jreg._echelon import echelon, entangled
from jreg._engine.linear.exact_fit import Measures, Problem
from jreg._engine.linear.sample import Sample
from jreg._labels import scatter
from jreg.kernels._core import collinearity
from jreg.kernels._core.solve import Solution, invert
from jreg.kernels._core.triangle import shrink


class Change(NamedTuple):
    """The well-conditioned columns of unit length that stand in for the mixed ones."""

    columns: np.ndarray  # as combinations of the sample's
    raw: np.ndarray  # the raw columns as combinations of these
    tolerance: np.ndarray


@dataclass(frozen=True)
class Mixing:
    """The working columns of a sample, and how the raw ones follow from them."""

    columns: np.ndarray  # the places in a sample of the columns that are mixed
    raw: np.ndarray  # each one's raw column, of unit length, as a combination of them
    rows: np.ndarray  # a few rows with their cross-products
    tolerance: np.ndarray

    @classmethod
    def of(cls, sample: Sample, raw_columns: np.ndarray, columns: np.ndarray) -> "Mixing":
        """Read the mixing from ``raw_columns``, which gives each raw column in the data's units."""
        triangle = sample.triangle
        rows = shrink(triangle.rows[:, columns])
        scale = triangle.scale[columns] * rows.any(axis=0)
        raw = raw_columns[np.ix_(columns, columns)] * scale[:, None]
        return cls(columns, raw / _lengths(rows @ raw), rows, sample.tolerance[columns])

    def change(self, order: np.ndarray, chosen: np.ndarray | bool = True) -> Change:
        """Return columns that, taken in this order, span what the ``chosen`` raw ones do so far.

        The others are zero. Both arguments index `columns`, and ``chosen`` may be a batch.
        """
        lower, upper = echelon((self.raw * np.atleast_1d(chosen)[..., None, :])[..., order])
        back = np.argsort(order)
        lower, upper = lower[..., back], upper[..., back, :][..., back]
        lengths = _lengths(self.rows @ lower)
        lower /= lengths[..., None, :]
        tolerance = np.sqrt(self.tolerance**2 @ lower**2)
        return Change(lower, upper * lengths[..., None], np.where(tolerance > 0, tolerance, 1))

    def recombine(self, sample: Sample, chosen: np.ndarray) -> tuple[Sample, Change]:
        """Return a sample in which the ``chosen`` of the mixed columns span their raw ones."""
        change = self.change(np.argsort(~chosen, kind="stable"))
        in_units = change.columns / sample.triangle.scale[self.columns, None]
        return sample.combined(self.columns, in_units), change


def _lengths(rows: np.ndarray) -> np.ndarray:
    lengths = np.hypot.reduce(rows, axis=-2, initial=0)
    return np.where(lengths > 0, lengths, 1)


def log_raw_vif(factor: np.ndarray, raw: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Return the log GVIF of the ``own`` columns of ``factor @ raw``, which may be batches.

    It compares the volume that the term and the others span apart with what they span together.
    """

    def log_volume(chosen: np.ndarray) -> np.ndarray:
        lower, upper = echelon(raw[..., chosen])
        pivots = np.linalg.diagonal(np.linalg.qr(factor @ lower, mode="r"))
        return np.log(np.abs(pivots * np.linalg.diagonal(upper))).sum(axis=-1)

    return 2 * (log_volume(own) + log_volume(~own) - log_volume(own | ~own))


@dataclass(frozen=True)
class MixedProblem(Problem):
    """A problem in which the columns of some terms depend on which of those terms a model has."""

    mixing: Mixing

    @classmethod
    def with_raw(
        cls, sample: Sample, widths: np.ndarray, first: np.ndarray, raw_columns: np.ndarray
    ) -> Problem:
        """Do what `Problem.of` does. ``raw_columns`` gives the raw predictors from the sample's."""
        term_of = np.repeat(np.arange(len(widths)), widths)
        mixed = np.bincount(term_of, entangled(raw_columns)) > 0
        plain = Problem.of(sample, widths, first, whole=mixed)
        if not mixed.any():
            return plain
        raw_columns = raw_columns[np.ix_(plain.columns, plain.columns)]
        mixing = Mixing.of(plain.sample, raw_columns, np.flatnonzero(mixed[plain.term_of]))
        return cls(plain.sample, plain.term_of, plain.columns, mixing)

    @property
    def mixed(self) -> np.ndarray:
        return np.bincount(self.term_of[self.mixing.columns], minlength=len(self.widths)) > 0

    def restrict(self, terms: np.ndarray) -> "MixedProblem":
        terms = terms.copy()
        terms[self.term_of[self.mixing.columns]] = True
        plain = super().restrict(terms)
        mixing = replace(
            self.mixing, columns=(terms[self.term_of].cumsum() - 1)[self.mixing.columns]
        )
        return MixedProblem(plain.sample, plain.term_of, plain.columns, mixing)

    def settled(self, mask: np.ndarray) -> "_Settled":
        """Return a plain problem for the models that have the same mixed terms as this one."""
        chosen = mask[self.term_of[self.mixing.columns]]
        sample, change = self.mixing.recombine(self.sample, chosen)
        return _Settled(sample, self.term_of, self.columns, self.mixing.columns, change)

    def measure(self, masks: np.ndarray, **options: Any) -> Measures:
        used, out = masks.sum(axis=0) > 0, Measures.unknown(len(masks))
        # Fewer columns must be reduced again, which pays only when most are left out.
        narrowed = self.restrict(used) if used[self.term_of].mean() < 0.25 else self
        patterns = masks[:, self.term_of[self.mixing.columns]]
        distinct, pattern = np.unique(patterns, axis=0, return_inverse=True)
        for each in range(len(distinct)):
            models = np.flatnonzero(pattern == each)
            settled = narrowed.settled(masks[models[0]])
            scatter(out, models, settled.measure(masks[models], **options))
        return out

    def coefficients(self, mask: np.ndarray) -> np.ndarray:
        settled = self.settled(mask)
        coef = settled.coefficients(mask)
        coef[self.mixing.columns] = settled.change.columns @ coef[self.mixing.columns]
        return coef


@dataclass(frozen=True)
class _Settled(Problem):
    """A problem with one choice of mixed terms. It reports the raw columns' collinearity."""

    changed: np.ndarray
    change: Change

    def _raw(self, columns: np.ndarray, solution: Solution) -> np.ndarray:
        """Write each model's raw columns in its own. An aliased column stays a unit vector."""
        raw = np.eye(self.sample.width)
        raw[np.ix_(self.changed, self.changed)] = self.change.raw
        both = solution.kept[:, :, None] & solution.kept[:, None]
        return np.where(both, raw[columns[:, :, None], columns[:, None]], np.eye(columns.shape[1]))

    def _conditions(self, columns: np.ndarray, solution: Solution) -> np.ndarray:
        raw = self._raw(columns, solution)
        inverse = invert(raw) @ solution.inverse
        return collinearity.condition_from_inverse(solution.factor @ raw, inverse)

    def _vifs(self, columns: np.ndarray, solution: Solution) -> np.ndarray:
        vifs, raw = super()._vifs(columns, solution), self._raw(columns, solution)
        terms, changed = self.term_of[columns], np.isin(columns, self.changed)
        narrow = changed & (self.widths[terms] == 1)
        vifs[narrow] = ((invert(raw) @ solution.inverse) ** 2).sum(axis=-1)[narrow]
        for term in np.unique(terms[changed & ~narrow]):
            places, place = np.unique(terms == term, axis=0, return_inverse=True)
            for each, own in enumerate(places):
                models = np.flatnonzero(place == each)
                log_gvif = log_raw_vif(solution.factor[models], raw[models], own)
                df = np.maximum(solution.kept[models][:, own].sum(axis=1), 1)
                vifs[np.ix_(models, own)] = np.exp(log_gvif / df)[:, None]
        return vifs
