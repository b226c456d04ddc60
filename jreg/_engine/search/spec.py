"""The definition of a search, which stays the same while the search runs."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jreg._engine.linear.exact_fit import Problem
from jreg._engine.linear.sample import Sample
from jreg._engine.search.ranking import Ranking
from jreg._engine.search.space import Space
from jreg.kernels._core.criteria import Criterion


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
