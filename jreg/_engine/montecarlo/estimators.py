"""Apply an estimator to a batch of replicates. Arrays have the replicates last."""

from typing import NamedTuple

import numpy as np

from jreg._engine.montecarlo.draws import Scenario
from jreg._engine.montecarlo.subset_tables import Tables
from jreg._engine.runtime.hardware import Hardware
from jreg.kernels import crossproducts
from jreg.kernels.criteria import AIC, CRITERIA

SELECTIONS = ("aic", "aicc", "bic", "cv", "stepwise")


class Estimator(NamedTuple):
    name: str
    selection: str | None
    allowed: np.ndarray
    penalty: float


class Fits(NamedTuple):
    """By term, except the last two. A term that is left out has an estimate of 0."""

    error: np.ndarray
    std_error: np.ndarray
    vif: np.ndarray
    selected: np.ndarray
    intercept_error: np.ndarray
    rank: np.ndarray


class Applied:
    def __init__(
        self, estimator: Estimator, scenario: Scenario, reps: int, hardware: Hardware
    ) -> None:
        self.estimator, self.scenario = estimator, scenario
        self._inverse: np.ndarray | None = None
        if not estimator.selection:
            return
        p, n, selection = len(scenario.beta), scenario.n, estimator.selection
        self.tables = Tables(
            np.ones(p, dtype=int), scenario.parts if selection == "cv" else 1, reps, hardware
        )
        masks = self.tables.masks(np.arange(2**p))
        criterion = AIC if selection == "stepwise" else CRITERIA[selection]
        self.factors = np.exp(criterion.cost(masks.sum(axis=1) + 1, n))
        if scenario.kind == "polynomial":
            self.factors[(masks[:, 1:] > masks[:, :-1]).any(axis=1)] = np.inf

    def fit(self, parts: np.ndarray) -> Fits:
        """``parts`` is what `draw` gives."""
        beta, n, penalty = self.scenario.beta, self.scenario.n, self.estimator.penalty
        whole = parts.sum(axis=2)
        p, count = len(beta), whole.shape[-1]
        selected = (
            self._select(parts, whole)
            if self.estimator.selection
            else self.estimator.allowed[:, None]
        )
        selected = np.broadcast_to(selected, (p, count))
        # The kept terms' part of y moves their estimates by their own coefficients and nothing
        # else. Leaving it out gives the errors directly, however small the noise.
        absorbed = beta[:, None] * (selected & (not penalty))
        gram = _with_response(whole, beta[:, None] - absorbed, self.scenario.sigma)
        [centred] = crossproducts.take((gram,))
        terms = np.arange(p)
        lengths = centred[terms, terms]
        ridge = lengths * (penalty / n)
        centred[terms, terms] += ridge
        if self.scenario.kind == "fixed" and not self.estimator.selection:
            # Every replicate has the same inverse.
            if self._inverse is None:
                self._inverse = _eliminate(centred[..., :1], selected[:, :1])[1]
            inverse = self._inverse
            coef = inverse[..., 0] @ centred[:-1, -1]
            rss = centred[-1, -1] - (coef * centred[:-1, -1]).sum(axis=0)
            lengths, ridge = lengths[:, :1], ridge[:, :1]
        else:
            coef, inverse, rss = _eliminate(centred, selected)
        spread, rank = inverse[terms, terms], 1.0 + selected.sum(axis=0)
        if penalty:
            # The residuals of a smoother S have n - tr(2S - S²) degrees of freedom.
            shrunk = (inverse**2 * ridge).sum(axis=1)
            spread, rss, rank = (
                spread - shrunk,
                rss - (ridge * coef**2).sum(axis=0),
                rank - (ridge * shrunk).sum(axis=0),
            )
        intercept = (gram[0, -1] - (gram[0, 1:-1] * coef).sum(axis=0)) / n
        std_error = np.sqrt(spread * np.maximum(rss, 0) / (n - rank))
        return Fits(
            coef + absorbed - beta[:, None],
            std_error,
            np.broadcast_to(spread * lengths, coef.shape),
            selected,
            intercept,
            rank,
        )

    def _select(self, parts: np.ndarray, whole: np.ndarray) -> np.ndarray:
        beta, sigma, selection = self.scenario.beta, self.scenario.sigma, self.estimator.selection
        gram = _with_response(whole[:, :, None], beta[:, None, None], sigma)
        if selection == "cv":
            held = _with_response(parts, beta[:, None, None], sigma)
            state = crossproducts.take((gram - held, held))
        else:
            state = crossproducts.take((gram,))
        state = tuple(matrix.transpose(3, 2, 0, 1) for matrix in state)
        if selection not in ("cv", "stepwise"):
            return self.tables.masks(self.tables.best(state[0][:, 0], self.factors)).T
        return self.tables.masks(
            self.tables.by_errors(state, self.factors, selection == "stepwise")
        ).T


def _eliminate(state: np.ndarray, selected: np.ndarray) -> tuple[np.ndarray, ...]:
    """The selected terms' coefficients and inverse cross-products, and the RSS."""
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
