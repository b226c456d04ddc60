"""Order models by a criterion, and turn a criterion's value back into a limit on the error."""

from dataclasses import dataclass

import numpy as np

from jreg._engine.linear.sample import Sample
from jreg.kernels import criteria


@dataclass(frozen=True)
class Ranking:
    """Every criterion orders models as log(error) + cost[rank] does, or Cp as error + cost[rank].

    The error is the RSS, or the held-out error. ``cost`` ends at the last rank that leaves a
    residual degree of freedom.
    """

    cost: np.ndarray
    logarithmic: bool
    cross_validated: bool

    @classmethod
    def of(cls, criterion: str | float, sample: Sample) -> "Ranking":
        n = sample.n
        ranks = np.arange(int(sample.intercept), min(sample.width + sample.intercept, n - 1) + 1)
        if criterion == "cp":
            cost = 2 * ranks * full_variance(sample)
        elif criterion == "adj_r2":
            cost = -np.log(n - ranks)
        elif criterion in ("rss", "cv"):
            cost = np.zeros(len(ranks))
        else:
            cost = criteria.penalty(criterion, ranks, n) / n
        return cls(cost, criterion != "cp", criterion == "cv")

    @property
    def max_rank(self) -> int:
        return len(self.cost) - 1

    def key(self, error: np.ndarray, rank: np.ndarray) -> np.ndarray:
        cost = self.cost[rank]
        with np.errstate(divide="ignore"):
            fit = np.log(error) if self.logarithmic else error
        return np.where(np.isinf(cost), 0, fit) + cost

    def limits(self, keys: np.ndarray) -> np.ndarray:
        """The largest error that reaches each key at each rank, or -inf if none does."""
        with np.errstate(invalid="ignore", over="ignore"):
            left = keys[:, None] - self.cost
            limits = np.exp(left) if self.logarithmic else left
        limits[(limits < 0) | np.isinf(self.cost)] = -np.inf
        limits[keys == np.inf] = np.inf
        return limits


def full_variance(sample: Sample) -> float:
    """The full model's standardized error variance, or NaN if it leaves no residual."""
    spare = sample.n - sample.intercept - sample.kept.sum()
    return float(sample.full_model.rss / spare) if spare > 0 and sample.full_model.rss else np.nan
