"""Define the estimators that a simulation compares. Arrays have the replicates last."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, Protocol

import numpy as np

from jreg._engine.montecarlo.draws import Products, Scenario
from jreg._engine.montecarlo.placement import Plan
from jreg._engine.montecarlo.subset_tables import MOST_TERMS, Tables, search_bytes
from jreg.errors import DataError, InputError
from jreg.kernels._core import crossproducts, stacks
from jreg.kernels._core.arrays import Array, namespace
from jreg.kernels._core.criteria import Criterion
from jreg.kernels._core.stacks import inner, kernel_input, matrix_times, once, static

# Replicates are solved from cross-products, which lose nine digits of sixteen when a correlation
# matrix has this eigenvalue, or the signal has this many times the noise's variance.
LEAST_EIGENVALUE, _MOST_SIGNAL = 1e-9, 1e9


class Truth(NamedTuple):
    """The numbers of a scenario that a kernel needs."""

    n: Any
    sigma: Any
    beta: Any  # a column


class Fits(NamedTuple, Generic[Array]):
    """An estimator's results. A term that is left out has an estimate of 0.

    What all the replicates share may have a last axis of length 1.
    """

    error: Array  # the estimate less the truth; this and the next three are by term
    std_error: Array
    vif: Array
    selected: Array
    intercept_error: Array
    rank: Array


class Fitter(Protocol):
    """An estimator's part of the kernel, on NumPy or JAX. It must be a `kernel_input`."""

    def __call__(self, products: Products, truth: Truth) -> Fits: ...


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

    def searched_fits(self, scenario: Scenario) -> int:
        """Count the fits in a replicate's search over subsets, if it has one."""
        return 0

    def item_bytes(self) -> int:
        """Estimate the memory that a replicate needs, beyond a few copies of its cross-products."""
        return 0

    @abstractmethod
    def prepare(self, scenario: Scenario, plan: Plan) -> Fitter:
        """Do the work that replicates share."""


@dataclass(frozen=True)
class GivenTerms(Estimator):
    """Least squares on the terms of a mask, or ridge regression if there is a penalty."""

    penalty: float = 0.0

    def prepare(self, scenario: Scenario, plan: Plan) -> Fitter:
        selected, penalty, shared = self.mask[:, None], self.penalty or None, None
        if scenario.kind == "fixed":
            design = sum(rows.T @ rows for rows in scenario.fixed_rows)
            shared = _Solved.of(np.asarray(design)[..., None], selected, penalty)
        return _Given(selected, penalty, shared)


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

    def searched_fits(self, scenario: Scenario) -> int:
        return 2 ** len(self.mask) * (scenario.folds if self.uses_folds else 1)

    def item_bytes(self) -> int:
        return search_bytes([1] * len(self.mask), self.uses_folds or self.stepwise)

    def prepare(self, scenario: Scenario, plan: Plan) -> Fitter:
        p = len(self.mask)
        tables = Tables.of([1] * p, self.uses_folds, plan)
        by_size = np.exp(self.criterion.cost(np.arange(p + 1) + 1, scenario.n))
        costs = by_size[tables.shape.groups.ravel()]
        if scenario.kind == "polynomial":
            nested = np.append(0, np.cumsum(1 << tables.bits))
            costs = np.full(2**p, np.inf)
            costs[nested] = by_size
        return _Selecting(costs, tables, self.uses_folds, self.stepwise)


class _Solved(NamedTuple):
    """All that follows from the predictors alone. Each is by term, except the rank."""

    inverse: Any  # of the selected terms' centred cross-products, with the penalty
    ridge: Any
    spread: Any  # an estimate's variance, over the noise's
    vif: Any
    rank: Any

    @classmethod
    def of(cls, design: Array, selected: Array, penalty: Any) -> "_Solved":
        [centred] = once(crossproducts.take((design,)))
        lengths, ridge = stacks.diagonal(centred), None
        if penalty is not None:
            ridge = lengths * (penalty / design[0, 0])
            centred = centred + np.eye(len(centred))[..., None] * ridge
        inverse = -stacks.swept(centred, selected)[0]
        spread, rank = stacks.diagonal(inverse), 1.0 + selected.sum(axis=0)
        if ridge is not None:
            # The residuals of a smoother S have n - tr(2S - S²) degrees of freedom.
            shrunk = inner(inverse**2, ridge[:, None])
            spread, rank = spread - shrunk, rank - inner(ridge, shrunk)
        return cls(inverse, ridge, spread, spread * lengths, rank)


@kernel_input
class _Given:
    selected: np.ndarray
    penalty: float | None
    shared: _Solved | None

    def __call__(self, products: Products, truth: Truth) -> Fits:
        return fit_selected(products.whole(), truth, self.selected, self.penalty, self.shared)


@kernel_input
class _Selecting:
    costs: np.ndarray
    tables: Tables = static()
    cross_validated: bool = static()
    stepwise: bool = static()

    def __call__(self, products: Products, truth: Truth) -> Fits:
        def gram(products: Products) -> Any:
            edge = _response(products, truth.beta[..., None], truth.sigma)
            return once(stacks.bordered(products.design, *edge))

        whole = products.whole()
        state: tuple = (gram(Products(*(each[..., None, :] for each in whole))),)
        if self.cross_validated:
            held = gram(products)
            state = state[0] - held, held
        state = tuple(once(each).transpose(3, 2, 0, 1) for each in crossproducts.take(state))
        if self.cross_validated or self.stepwise:
            places = self.tables.by_errors(state, self.costs, self.stepwise)
        else:
            places = self.tables.best(state[0][:, 0], self.costs)
        return fit_selected(whole, truth, self.tables.masks(places))


def fit_selected(
    whole: Products,
    truth: Truth,
    selected: Any,
    penalty: Any = None,
    shared: _Solved | None = None,
) -> Fits:
    """Fit the ``selected`` terms of each replicate, from the cross-products of all its rows."""
    xp, (n, sigma, beta) = namespace(whole.cross), truth
    solved = shared or _Solved.of(whole.design, selected, penalty)
    # Without a penalty, the kept terms' share of y moves their estimates by their own coefficients
    # and does nothing else. Leaving it out gives the errors directly, however small the noise.
    left = beta * ~selected if penalty is None else beta
    cross, square = once(_response(whole, left, sigma))
    sums, mean = whole.design[0, 1:], cross[0] / n
    centred = once(cross[1:] - sums * mean)
    coef = once(matrix_times(solved.inverse, centred))
    rss = square - cross[0] * mean - inner(coef, centred)
    if penalty is not None:
        rss = rss - inner(solved.ridge, coef**2)
    std_error = xp.sqrt(solved.spread * once(xp.maximum(rss, 0) / (n - solved.rank)))
    intercept = mean - inner(sums, coef) / n
    return Fits(coef - left, std_error, solved.vif, selected, intercept, solved.rank)


def _response(products: Products, beta: Array, sigma: Any) -> tuple[Array, Array]:
    """Return the cross-products of X beta + sigma noise, with [1, X] and with itself."""
    noise = sigma * products.cross
    cross = once(inner(products.design[1:], beta[:, None]) + noise)
    return cross, inner(cross[1:] + noise[1:], beta) + sigma**2 * products.square
