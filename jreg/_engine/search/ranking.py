"""Order models by a criterion, and turn a criterion's value back into a limit on the error."""

from dataclasses import dataclass

import numpy as np

from jreg._engine.linear.sample import Sample
from jreg.kernels._core.criteria import Criterion


@dataclass(frozen=True)
class Ranking:
    """A criterion on one sample. A model's key is log(error) + cost[rank], and the least is best.

    For Cp the key is error + cost[rank]. The error is the RSS or the held-out error. ``cost`` ends
    at the last rank that leaves a residual degree of freedom.
    """

    cost: np.ndarray
    logarithmic: bool
    cross_validated: bool

    @classmethod
    def of(cls, criterion: Criterion, sample: Sample) -> "Ranking":
        n = sample.n
        ranks = np.arange(int(sample.intercept), min(sample.width + sample.intercept, n - 1) + 1)
        cost = criterion.cost(ranks, n) * (1 if criterion.logarithmic else full_variance(sample))
        return cls(cost, criterion.logarithmic, criterion.cross_validated)

    @property
    def max_rank(self) -> int:
        return len(self.cost) - 1

    def key(self, error: np.ndarray, rank: np.ndarray) -> np.ndarray:
        cost = self.cost[rank]
        with np.errstate(divide="ignore"):
            fit = np.log(error) if self.logarithmic else error
        return np.where(np.isinf(cost), 0, fit) + cost

    def limits(self, keys: np.ndarray) -> np.ndarray:
        """Return the largest error that reaches each key at each rank, or -inf if none does."""
        with np.errstate(invalid="ignore", over="ignore"):
            left = keys[:, None] - self.cost
            limits = np.exp(left) if self.logarithmic else left
        limits[(limits < 0) | np.isinf(self.cost)] = -np.inf
        limits[keys == np.inf] = np.inf
        return limits


def full_variance(sample: Sample) -> float:
    """Return the full model's standardized error variance, or NaN if it leaves no residual."""
    spare = sample.n - sample.intercept - sample.kept.sum()
    return float(sample.full_model.rss / spare) if spare > 0 and sample.full_model.rss else np.nan
