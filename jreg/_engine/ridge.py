"""Ridge regression's whole path from one SVD of the triangle, and one of each fold's."""

from typing import NamedTuple

import numpy as np

from jreg._engine.sample import Sample


class Path(NamedTuple):
    """By penalty, for standardized columns of unit length."""

    df: np.ndarray
    rss: np.ndarray
    cv: np.ndarray
    max_vif: np.ndarray


class Spectrum(NamedTuple):
    values: np.ndarray
    directions: np.ndarray  # a row for each value
    response: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, tolerance: np.ndarray) -> "Spectrum":
        left, values, directions = np.linalg.svd(rows[:, :-1], full_matrices=False)
        real = values > np.linalg.norm(directions * tolerance[:-1], axis=1)
        return cls(values[real], directions[real], (rows[:, -1] @ left)[real])

    def gains(self, penalties: np.ndarray) -> np.ndarray:
        return self.values / (self.values**2 + penalties[:, None])

    def coef(self, penalties: np.ndarray) -> np.ndarray:
        return (self.gains(penalties) * self.response) @ self.directions


def default_penalties(spectrum: Spectrum) -> np.ndarray:
    """None, then from one that barely touches the weakest direction to one that flattens all."""
    squares = spectrum.values**2 if len(spectrum.values) else np.ones(1)
    return np.append(0, np.geomspace(squares[-1] / 1e3, squares[0] * 1e3, 99))


def ridge_path(sample: Sample, spectrum: Spectrum, penalties: np.ndarray) -> Path:
    gains, coef = spectrum.gains(penalties), spectrum.coef(penalties)
    tolerance = sample.tolerance
    if sample.rows is None:
        folds = zip(*sample.folds, strict=True)
        cv = sum(
            (_residuals(held, Spectrum.of(fit, tolerance).coef(penalties)) ** 2).sum(axis=0)
            for fit, held in folds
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
    rows, room = sample.loose_rows
    left = rows[:, :-1] @ spectrum.directions.T / spectrum.values
    # Split into least squares' part and the penalty's, so that a leverage of 1 cancels nothing.
    room = room - (left**2).sum(axis=1)
    decided = room < 1e-10
    residuals = np.where(decided, 0, rows[:, -1] - left @ spectrum.response)
    room = np.where(decided, 0, room)
    errors = np.empty(len(penalties))
    least = 1e-30 * spectrum.values.min(initial=1) ** 2
    for place, penalty in enumerate(np.maximum(penalties, least)):
        removed = penalty / (spectrum.values**2 + penalty)
        each = (residuals + left @ (removed * spectrum.response)) / (room + left**2 @ removed)
        errors[place] = each @ each
    return errors
