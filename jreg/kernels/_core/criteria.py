"""The criteria that models are ranked by, with R's definitions.

``rank`` counts the intercept, and ``n`` is the number of rows. To add a criterion, add it to
`CRITERIA`: every verb then accepts it, and tables get a column for it if it has a penalty.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jreg.kernels._core.arrays import Numbers, namespace


@dataclass(frozen=True)
class Criterion:
    """A criterion orders models as log(error) + `cost` does, with the smallest first."""

    name: str | float
    # What an information criterion adds to -2 log likelihood, as a function of (rank, n).
    penalty: Callable[[Numbers, Numbers], Any] | None = None
    # The cost of a criterion that has no penalty.
    other_cost: Callable[[Numbers, Numbers], Any] = lambda rank, n: np.zeros(np.shape(rank))
    # If False, the order is that of error + cost × the largest model's error variance.
    logarithmic: bool = True
    # Whether the error is the held-out one, and not the RSS.
    cross_validated: bool = False
    # The reported value times this sign is smaller for a better model.
    sign: int = 1
    # What is added to the penalty for each size of model, given the number of candidate terms.
    size_penalties: Callable[[int], np.ndarray] | None = None
    terms: int = 0

    @staticmethod
    def of(name: str | float) -> "Criterion":
        """Look up a name. A number is the penalty for each parameter, as ``k`` is in R's AIC."""
        if isinstance(name, str):
            return _OF_SOME_VERBS.get(name) or CRITERIA[name]
        return Criterion(name, lambda rank, n: name * _parameters(rank))

    @property
    def column(self) -> str:
        """The column of a result's table that holds this criterion."""
        if self is BACKWARD:
            return "p_last"
        return self.name if isinstance(self.name, str) else "criterion"

    @property
    def by_rss(self) -> "Criterion":
        """This criterion, or for CV the AIC, which ranks models nearly as leave-one-out does."""
        return AIC if self.cross_validated else self

    def __str__(self) -> str:
        return self.name if isinstance(self.name, str) else f"a penalty of {self.name:g}"

    def cost(self, rank: Numbers, n: Numbers) -> Any:
        return self.penalty(rank, n) / n if self.penalty else self.other_cost(rank, n)

    def among(self, terms: int) -> "Criterion":
        return replace(self, terms=terms) if self.size_penalties else self

    @functools.cached_property
    def by_size(self) -> np.ndarray:
        """The penalty for each size. The last entry stands for any size beyond."""
        return self.size_penalties(self.terms) if self.size_penalties else np.zeros(1)

    def information(self, loglik: Numbers, rank: Numbers, n: Numbers) -> Any:
        """Return the value of a criterion that has a penalty, which is infinite if that is."""
        assert self.penalty
        xp, penalty = namespace(loglik, rank), self.penalty(rank, n)
        return penalty - 2 * xp.where(xp.isinf(penalty), 0, loglik)


def _parameters(rank: Numbers) -> Any:
    """R counts the error variance as a parameter."""
    return rank + 1


def _corrected_aic(rank: Numbers, n: Numbers) -> Any:
    xp, spare = namespace(rank), n - _parameters(rank) - 1
    return xp.where(spare > 0, 2 * _parameters(rank) * n / xp.maximum(spare, 1), xp.inf)


def _bic(rank: Numbers, n: Numbers) -> Any:
    return (math.log(n) if isinstance(n, int | float) else namespace(n).log(n)) * _parameters(rank)


def _twice_log_binomials(terms: int) -> np.ndarray:
    sizes = np.arange(terms)
    return np.append(0, 2 * np.cumsum(np.log((terms - sizes) / (sizes + 1))))


AIC = Criterion("aic", lambda rank, n: 2.0 * _parameters(rank))
AICC = Criterion("aicc", _corrected_aic)
BIC = Criterion("bic", _bic)
CRITERIA = {
    criterion.name: criterion
    for criterion in (
        AIC,
        AICC,
        BIC,
        Criterion("cp", other_cost=lambda rank, n: 2.0 * rank, logarithmic=False),
        Criterion("adj_r2", other_cost=lambda rank, n: -namespace(rank, n).log(n - rank), sign=-1),
        Criterion("rss"),
        Criterion("cv", cross_validated=True),
    )
}
# Only `polynomial` takes this one. It tests the top power instead of ranking the degrees.
BACKWARD = Criterion("backward")
# Only a search for the best models takes this one, since it needs a number of candidate terms.
EBIC = Criterion("ebic", _bic, size_penalties=_twice_log_binomials)
_OF_SOME_VERBS = {"backward": BACKWARD, "ebic": EBIC}


def log_likelihood(rss: Numbers, n: Numbers, log_weights: Numbers = 0.0) -> Any:
    """Return R's ``logLik``. ``log_weights`` is the sum of the weights' logarithms."""
    with np.errstate(divide="ignore"):
        log_variance = namespace(rss).log(rss / n)
    return (log_weights - n * (math.log(2 * math.pi) + 1 + log_variance)) / 2


def adjusted_r2(r2: Numbers, rank: Numbers, n: Numbers, intercept: bool) -> Any:
    xp = namespace(r2, rank)
    return 1 - (1 - r2) * (n - intercept) / xp.where(n > rank, n - rank, xp.nan)


def mallows_cp(rss: Numbers, rank: Numbers, n: Numbers, full_variance: Numbers) -> Any:
    return rss / full_variance - n + 2 * rank
