"""Compute ridge regression's whole path from one SVD of the triangle, and one for each fold."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from jreg._engine.linear.sample import Sample, kept_columns
from jreg.kernels._core.solve import back_substitute, invert


class Path(NamedTuple):
    """The figures for each penalty, on standardized columns of unit length."""

    df: np.ndarray
    rss: np.ndarray
    cv: np.ndarray
    max_vif: np.ndarray


class Spectrum(NamedTuple):
    """The SVD of the standardized raw columns, without the directions in which they are aliased."""

    values: np.ndarray
    directions: np.ndarray  # a row for each value
    response: np.ndarray
    # The same directions among the sample's columns, if those are mixed from the raw ones.
    working: np.ndarray | None = None

    @classmethod
    def of(cls, rows: np.ndarray, tolerance: np.ndarray, raw: np.ndarray | None) -> "Spectrum":
        """Decompose ``rows``. ``raw`` gives each raw column as a combination of its predictors."""
        if raw is None:
            left, values, directions = np.linalg.svd(rows[:, :-1], full_matrices=False)
            nearness = values / np.linalg.norm(directions * tolerance[:-1], axis=1)
            real = nearness > 10
            # The rule for rank could only agree about directions this far from the tolerance.
            if (real | (nearness < 1e-4)).all():
                return cls(values[real], directions[real], (rows[:, -1] @ left)[real])
        kept = kept_columns(rows, tolerance, len(rows))
        basis, factor = np.linalg.qr(rows[:, :-1][:, kept])
        columns, response = basis.T @ rows[:, :-1], rows[:, -1] @ basis
        if raw is None or not kept.any():
            left, values, directions = np.linalg.svd(columns, full_matrices=False)
            return cls(values, directions, response @ left)
        left, values, directions = _graded_svd(columns, raw)
        # Along a weak direction this product is rounding error, which the left vector corrects.
        working = raw @ directions.T
        working[kept] += back_substitute(factor, left * values - columns @ working)
        # A column that takes little part in a weak direction has more digits this way round.
        to_raw = invert(raw + np.diag(np.diag(raw) == 0))
        finer = np.outer(values, np.abs(to_raw).sum(axis=1)) < 1
        directions = np.where(finer, (to_raw @ working).T, directions)
        return cls(values, directions, response @ left, working.T)

    @property
    def fitting(self) -> np.ndarray:
        return self.directions if self.working is None else self.working

    def gains(self, penalties: np.ndarray) -> np.ndarray:
        return self.values / (self.values**2 + penalties[:, None])

    def raw_coef(self, penalties: np.ndarray) -> np.ndarray:
        return (self.gains(penalties) * self.response) @ self.directions

    def coef(self, penalties: np.ndarray) -> np.ndarray:
        """Return the coefficients of the sample's own columns, with a row for each penalty."""
        return (self.gains(penalties) * self.response) @ self.fitting


def _graded_svd(columns: np.ndarray, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the SVD of ``columns @ raw``, accurate in every value though ``raw``'s rows shrink.

    A pivoted QR moves the grading to the rows of the product, and Jacobi's method respects it.
    """
    sizes = np.abs(raw).max(axis=1)
    basis, factor, order = linalg.qr(columns * sizes, mode="economic", pivoting=True)
    graded = factor @ (raw / np.where(sizes > 0, sizes, 1)[:, None])[order]
    values, right, left, scales, *_ = linalg.lapack.dgejsv(graded.T, joba=0, jobr=0, jobp=0)
    return basis @ left, values * scales[0] / scales[1], right.T


def default_penalties(spectrum: Spectrum) -> np.ndarray:
    """Return 0, then penalties from barely touching the weakest direction to flattening all."""
    squares = spectrum.values**2 if len(spectrum.values) else np.ones(1)
    return np.append(0, np.geomspace(squares[-1] / 1e3, squares[0] * 1e3, 99))


def ridge_path(
    sample: Sample, spectrum: Spectrum, penalties: np.ndarray, raw: np.ndarray | None
) -> Path:
    gains, coef = spectrum.gains(penalties), spectrum.coef(penalties)
    tolerance = sample.tolerance
    if not sample.leave_one_out:
        cv = sum(
            (_residuals(held, Spectrum.of(fit, tolerance, raw).coef(penalties)) ** 2).sum(axis=0)
            for fit, held in sample.each_fold()
        )
    else:
        cv = _leave_one_out(sample, spectrum, penalties)
    return Path(
        gains @ spectrum.values,
        (_residuals(sample.triangle.rows, coef) ** 2).sum(axis=0),
        np.asarray(cv),
        (gains**2 @ spectrum.directions**2).max(axis=1, initial=0),
    )


def _residuals(rows: np.ndarray, coef: np.ndarray) -> np.ndarray:
    return rows[:, -1:] - rows[:, :-1] @ coef.T


def _leave_one_out(sample: Sample, spectrum: Spectrum, penalties: np.ndarray) -> np.ndarray:
    rows, unexplained = sample.each_row
    left = rows[:, :-1] @ spectrum.fitting.T / spectrum.values
    # Residuals and leverages are split into those of least squares and what the penalty adds. Where
    # a leverage is 1 to within rounding, the first are exactly 0, and so nothing cancels.
    unexplained = unexplained - (left**2).sum(axis=1)
    decided = unexplained < 1e-10
    residuals = np.where(decided, 0, rows[:, -1] - left @ spectrum.response)
    unexplained = np.where(decided, 0, unexplained)
    errors = np.empty(len(penalties))
    # A penalty too small to move any estimate keeps those rows from dividing 0 by 0.
    least = 1e-30 * spectrum.values.min(initial=1) ** 2
    for place, penalty in enumerate(np.maximum(penalties, least)):
        removed = penalty / (spectrum.values**2 + penalty)
        each = residuals + left @ (removed * spectrum.response)
        each /= unexplained + left**2 @ removed
        errors[place] = each @ each
    return errors
