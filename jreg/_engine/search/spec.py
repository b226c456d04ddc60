"""The definition of a search, which stays the same while it runs, and how it orders models."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jreg._engine.linear.exact_fit import Problem
from jreg._engine.linear.sample import Sample
from jreg._engine.search.space import Space
from jreg.kernels._core.criteria import Criterion


@dataclass(frozen=True)
class Ranking:
    """A criterion on one sample. A model's key is log(error) + its costs, and the least is best.

    For Cp the key is error + its costs. The error is the RSS or the held-out error. ``cost`` is by
    rank, and ends at the last one that leaves a residual degree of freedom.
    """

    cost: np.ndarray
    size_cost: np.ndarray
    logarithmic: bool

    @classmethod
    def of(cls, criterion: Criterion, sample: Sample) -> "Ranking":
        n = sample.n
        ranks = np.arange(int(sample.intercept), min(sample.width + sample.intercept, n - 1) + 1)
        cost = criterion.cost(ranks, n) * (1 if criterion.logarithmic else full_variance(sample))
        return cls(cost, criterion.by_size / n, criterion.logarithmic)

    @property
    def max_rank(self) -> int:
        return len(self.cost) - 1

    def key(self, error: np.ndarray, size: np.ndarray, rank: np.ndarray) -> np.ndarray:
        cost = self.cost[rank] + self.size_cost.take(size, mode="clip")
        with np.errstate(divide="ignore"):
            fit = np.log(error) if self.logarithmic else error
        return np.where(np.isinf(cost), 0, fit) + cost

    def limits(self, keys: np.ndarray) -> np.ndarray:
        """Return the largest error that reaches each size's key at each rank, or else -inf."""
        with np.errstate(invalid="ignore", over="ignore"):
            sizes = np.arange(len(keys))
            left = (keys - self.size_cost.take(sizes, mode="clip"))[:, None] - self.cost
            limits = np.exp(left) if self.logarithmic else left
        limits[(limits < 0) | np.isinf(self.cost)] = -np.inf
        limits[keys == np.inf] = np.inf
        return limits


def full_variance(sample: Sample) -> float:
    """Return the full model's standardized error variance, or NaN if it leaves no residual."""
    spare = sample.n - sample.intercept - sample.kept.sum()
    return float(sample.least_rss / spare) if spare > 0 and sample.least_rss else np.nan


@dataclass(frozen=True)
class Spec:
    problem: Problem
    space: Space
    criterion: Criterion
    counts: Sequence[int]  # how many models the space has of each size
    top: int | None
    per_size: bool
    max_vif: float | None

    @property
    def sample(self) -> Sample:
        return self.problem.sample

    @property
    def models(self) -> int:
        return sum(self.counts)

    @functools.cached_property
    def ranking(self) -> Ranking:
        return Ranking.of(self.criterion, self.sample)

    @property
    def rss_bounds_error(self) -> bool:
        """Whether no model's error is below its RSS."""
        return not self.criterion.cross_validated or self.sample.holds_each_row_once

    @property
    def vif_cap(self) -> float | None:
        """A VIF that equals ``max_vif`` but for rounding is within the cap."""
        return self.max_vif and self.max_vif * (1 + 1e-12)

    def within_vif(self, masks: np.ndarray) -> np.ndarray:
        if self.vif_cap is None:
            return np.ones(len(masks), dtype=bool)
        return self.problem.measure(masks, vif=True).max_vif <= self.vif_cap
