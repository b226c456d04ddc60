"""Share a polynomial search's groups among the hosts, and fit each as a curve or a surface."""

from typing import NamedTuple

import numpy as np

from jreg._engine.polynomial.curves import MOST_FOLDS, fit_curves
from jreg._engine.polynomial.surfaces import fit_surfaces
from jreg._engine.runtime.checkpoint import Fingerprint
from jreg._engine.runtime.hardware import Hardware
from jreg._folds import Folds
from jreg._labels import rows_by_label, scatter
from jreg.kernels._core.polynomial import Figures


class Rows(NamedTuple):
    X: np.ndarray  # (predictors, rows)
    y: np.ndarray
    weights: np.ndarray
    group: np.ndarray  # numbered from 0
    folds: Folds  # which can be pairs only if there is one group

    def of_host(self, index: int, count: int) -> "Rows":
        """Keep every ``count``-th group, and number those from 0."""
        own = self.group % count == index
        folds = self.folds if self.folds.labels is None else Folds(self.folds.labels[own])
        return Rows(self.X[:, own], self.y[own], self.weights[own], self.group[own] // count, folds)

    def fingerprint(self, exponents: np.ndarray, masks: np.ndarray) -> Fingerprint:
        labels = np.zeros(0) if self.folds.labels is None else self.folds.labels
        splits = [labels, *(rows for pair in self.folds.pairs for rows in pair)]
        options = {
            "the degrees": exponents.tobytes() + masks.tobytes(),
            "the groups": self.group.tobytes(),
            "folds": b"".join(rows.tobytes() for rows in splits),
        }
        # Machines may round a formula's code differently, so the values need only nearly agree.
        values = np.vstack([self.X, self.y, self.weights])
        mean, spread = values.mean(axis=1), np.ptp(values, axis=1)
        units = np.maximum(spread, np.maximum(1e-5 * np.abs(mean), np.finfo(float).tiny))
        probe = np.cos(np.arange(len(self.y))) / np.sqrt(len(self.y))
        mixed = (values - mean[:, None]) @ probe / units
        return Fingerprint.of(options, np.concatenate([np.log(units), mean / units, mixed]), 1e-9)


def fit_groups(
    rows: Rows,
    exponents: np.ndarray,
    masks: np.ndarray,
    tol: np.ndarray,
    hardware: Hardware,
    progress: bool | None,
) -> Figures:
    """Fit the candidates to each group. `fit_surfaces` describes the arguments."""
    hosts = hardware.hosts
    curves = len(rows.X) == 1 and not rows.folds.pairs and rows.folds.count(0) <= MOST_FOLDS

    def fit(own: Rows) -> Figures:
        if not curves:
            return _each_surface(own, exponents, masks, tol, progress)
        (x,), y, weights, group, folds = own
        return fit_curves(x, y, weights, group, folds.labels, len(masks) - 1, hardware, progress)

    if hosts.count == 1:
        return fit(rows)
    hosts.require_same(lambda: rows.fingerprint(exponents, masks))
    groups, own = int(rows.group.max()) + 1, Figures.empty(0, len(masks))
    if hosts.index < groups:
        own = fit(rows.of_host(hosts.index, hosts.count))
    figures = Figures.empty(groups, len(masks))
    for host, found in enumerate(hosts.gather(own)):
        scatter(figures, slice(host, None, hosts.count), found)
    return figures


def _each_surface(
    rows: Rows, exponents: np.ndarray, masks: np.ndarray, tol: np.ndarray, progress: bool | None
) -> Figures:
    X, y, weights, group, folds = rows
    members = rows_by_label(group)
    progress = progress if len(members) == 1 else False

    def fit_group(own: np.ndarray) -> Figures:
        if np.count_nonzero(weights[own]) < 2:
            return Figures.empty(1, len(masks))
        split = folds
        if folds.labels is not None:
            split = Folds(np.unique(folds.labels[own], return_inverse=True)[1])
        return fit_surfaces(X[:, own], y[own], weights[own], split, exponents, masks, tol, progress)

    return Figures(*map(np.concatenate, zip(*map(fit_group, members), strict=True)))
