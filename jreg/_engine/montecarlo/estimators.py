"""Define the estimators that a simulation compares. Arrays have the replicates last."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from jreg._engine.montecarlo.draws import Scenario
from jreg._engine.montecarlo.subset_tables import MOST_TERMS, Tables
from jreg._engine.runtime.hardware import Hardware
from jreg.errors import DataError, InputError
from jreg.kernels._core import crossproducts
from jreg.kernels._core.criteria import Criterion

# Replicates are solved from cross-products, which lose nine digits of sixteen when a correlation
# matrix has this eigenvalue, or the signal has this many times the noise's variance.
LEAST_EIGENVALUE, _MOST_SIGNAL = 1e-9, 1e9


class Fits(NamedTuple):
    """An estimator's results. A term that is left out has an estimate of 0."""

    error: np.ndarray  # the estimate less the truth; this and the next three are by term
    std_error: np.ndarray
    vif: np.ndarray
    selected: np.ndarray
    intercept_error: np.ndarray
    rank: np.ndarray


# Takes the cross-products that `draw` gives for a batch of replicates.
Fitter = Callable[[np.ndarray], Fits]


@dataclass(frozen=True)
class Estimator(ABC):
    """A way to estimate the coefficients. Each has a row in the API's table of names."""

    name: str
    mask: np.ndarray  # the terms that it may use
    most_terms: ClassVar[float] = math.inf

    @property
    def uses_folds(self) -> bool:
        return False

    def check(self, scenario: Scenario) -> None:
        """Raise an error, before any work, if this estimator cannot serve the scenario."""
        n, coefficients = scenario.n, int(self.mask.sum()) + 1
        training = n - -(-n // scenario.folds) if self.uses_folds else n
        if training <= coefficients:
            folds = f", and a training fold only {training}" * (training < n)
            raise InputError(
                f"n={n} is too small for {self.name}: its {coefficients} coefficients need "
                f"more rows{folds}."
            )

    @abstractmethod
    def prepare(self, scenario: Scenario, replicates: int, hardware: Hardware) -> Fitter:
        """Do the work that replicates share. ``replicates`` counts those of the whole study."""


@dataclass(frozen=True)
class GivenTerms(Estimator):
    """Least squares on the terms of a mask, or ridge regression if there is a penalty."""

    penalty: float = 0.0

    def prepare(self, scenario: Scenario, replicates: int, hardware: Hardware) -> Fitter:
        eliminate = _sharing_one_inverse() if scenario.kind == "fixed" else _eliminate
        return lambda products: fit_selected(
            scenario, products.sum(axis=2), self.mask[:, None], self.penalty, eliminate
        )


@dataclass(frozen=True)
class Selection(Estimator):
    """Least squares on the best subset by a criterion, or on the end of its stepwise path."""

    criterion: Criterion
    stepwise: bool = False
    most_terms = MOST_TERMS

    @property
    def uses_folds(self) -> bool:
        return self.criterion.cross_validated

    def check(self, scenario: Scenario) -> None:
        super().check(scenario)
        beta = scenario.beta
        if beta @ scenario.second_moments[1:, 1:] @ beta > _MOST_SIGNAL * scenario.sigma**2:
            raise InputError(
                f"sigma={scenario.sigma:g} is so small beside beta that {self.name} would "
                f"rank rounding noise."
            )
        if self.uses_folds and scenario.kind == "fixed":
            held = np.array([rows.T @ rows for rows in scenario.fixed_rows])
            lengths = np.sqrt(np.diag(held.sum(axis=0)))
            training = (held.sum(axis=0) - held) / lengths / lengths[:, None]
            if np.linalg.eigvalsh(training).min() < LEAST_EIGENVALUE:
                raise DataError(
                    f"A training fold of X has aliased columns, so {self.name!r} cannot rank every "
                    "model. Use more folds or reorder the rows."
                )

    def prepare(self, scenario: Scenario, replicates: int, hardware: Hardware) -> Fitter:
        beta, sigma, p = scenario.beta[:, None, None], scenario.sigma, len(scenario.beta)
        folds = scenario.folds if self.uses_folds else 1
        tables = Tables(np.ones(p, dtype=int), folds, replicates, hardware)
        masks = tables.masks(np.arange(2**p))
        costs = np.exp(self.criterion.cost(masks.sum(axis=1) + 1, scenario.n))
        if scenario.kind == "polynomial":
            costs[(masks[:, 1:] > masks[:, :-1]).any(axis=1)] = np.inf

        def fit(products: np.ndarray) -> Fits:
            whole = products.sum(axis=2)
            state: tuple[np.ndarray, ...] = (_with_response(whole[:, :, None], beta, sigma),)
            if self.uses_folds:
                held = _with_response(products, beta, sigma)
                state = state[0] - held, held
            state = tuple(matrix.transpose(3, 2, 0, 1) for matrix in crossproducts.take(state))
            if self.uses_folds or self.stepwise:
                places = tables.by_errors(state, costs, self.stepwise)
            else:
                places = tables.best(state[0][:, 0], costs)
            return fit_selected(scenario, whole, tables.masks(places).T, 0.0, _eliminate)

        return fit


def fit_selected(
    scenario: Scenario, whole: np.ndarray, selected: np.ndarray, penalty: float, eliminate: Callable
) -> Fits:
    """Fit the ``selected`` terms of each replicate, from the cross-products of all its rows."""
    beta, n, terms = scenario.beta[:, None], scenario.n, np.arange(len(scenario.beta))
    selected = np.broadcast_to(selected, (len(beta), whole.shape[-1]))
    # Without a penalty, the kept terms' share of y moves their estimates by their own coefficients
    # and does nothing else. Leaving it out gives the errors directly, however small the noise.
    absorbed = beta * (selected & (not penalty))
    gram = _with_response(whole, beta - absorbed, scenario.sigma)
    [centred] = crossproducts.take((gram,))
    lengths = centred[terms, terms]
    ridge = lengths * (penalty / n)
    centred[terms, terms] += ridge
    coef, inverse, rss = eliminate(centred, selected)
    lengths, ridge = lengths[:, : inverse.shape[-1]], ridge[:, : inverse.shape[-1]]
    spread, rank = inverse[terms, terms], 1.0 + selected.sum(axis=0)
    if penalty:
        # The residuals of a smoother S have n - tr(2S - S²) degrees of freedom.
        shrunk = (inverse**2 * ridge).sum(axis=1)
        spread, rss = spread - shrunk, rss - (ridge * coef**2).sum(axis=0)
        rank = rank - (ridge * shrunk).sum(axis=0)
    intercept = (gram[0, -1] - (gram[0, 1:-1] * coef).sum(axis=0)) / n
    std_error = np.sqrt(spread * np.maximum(rss, 0) / (n - rank))
    vif = np.broadcast_to(spread * lengths, coef.shape)
    return Fits(coef + absorbed - beta, std_error, vif, selected, intercept, rank)


def _sharing_one_inverse() -> Callable:
    """Return a quicker `_eliminate` for replicates that all have the same predictors and terms."""
    inverse = None

    def eliminate(state: np.ndarray, selected: np.ndarray) -> tuple[np.ndarray, ...]:
        nonlocal inverse
        if inverse is None:
            inverse = _eliminate(state[..., :1], selected[:, :1])[1]
        coef = inverse[..., 0] @ state[:-1, -1]
        return coef, inverse, state[-1, -1] - (coef * state[:-1, -1]).sum(axis=0)

    return eliminate


def _eliminate(state: np.ndarray, selected: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the selected terms' coefficients and inverse cross-products, and the RSS."""
    # Bordering each pivot with a unit vector leaves minus the coefficients and the inverse.
    bordered = np.zeros((len(state) + 1, len(state) + 1, state.shape[-1]))
    bordered[0, -1] = bordered[-1, 0] = 1
    for chosen in selected:
        bordered[:-1, :-1] = state
        [state] = crossproducts.take((bordered,), 1, chosen)
    return -state[0, 1:], -state[1:, 1:], state[0, 0]


def _with_response(gram: np.ndarray, beta: np.ndarray, sigma: float) -> np.ndarray:
    """Turn the noise's row and column into those of X beta + sigma noise."""
    cross = (gram[:, 1:-1] * beta).sum(axis=1) + sigma * gram[:, -1]
    cross[-1] = (cross[1:-1] * beta).sum(axis=0) + sigma * cross[-1]
    gram = gram.copy()
    gram[-1] = gram[:, -1] = cross
    return gram
