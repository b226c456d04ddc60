"""A search that has been read and checked, ready to run on the data or on part of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jreg._api.fit.estimates import raw_sample
from jreg._api.selection import limits
from jreg._api.selection.constraints import Constraints
from jreg._design.binding import bind
from jreg._design.checks.size_limits import check_searched_folds
from jreg._design.design import Design
from jreg._design.tables.table import Table
from jreg._engine.linear.exact_fit import Problem
from jreg._engine.linear.mixing import MixedProblem
from jreg._engine.linear.sample import Sample
from jreg._engine.runtime.fingerprint import Identity
from jreg._engine.runtime.hardware import Hardware
from jreg._engine.search import strategy
from jreg._engine.search.leaderboard import Best
from jreg._engine.search.ranking import Ranking
from jreg._engine.search.resume import Run
from jreg._engine.search.space import Space
from jreg._engine.search.stepwise import Step, step_path
from jreg.errors import DataError


def problem_of(design: Design, sample: Sample, first: np.ndarray) -> Problem:
    """The subsets of the design's terms, with those marked ``first`` first."""
    if design.mixed_columns is None:
        return Problem.of(sample, design.widths, first)
    return MixedProblem.with_raw(sample, design.widths, first, design.mixed_columns)


@dataclass(frozen=True)
class Search:
    design: Design
    space: Space
    max_vif: float | None

    @classmethod
    def of(
        cls,
        constraints: Constraints,
        table: Table,
        weights: Any,
        scope: Mapping[str, Any],
        max_vif: Any,
        among: np.ndarray | None = None,
    ) -> "Search":
        limits.check_max_vif(max_vif)
        design = bind(constraints.formula, table, weights, scope, constraints.assured(), among)
        if max_vif is not None:
            design = design.with_raw_powers()  # the cap is on the raw powers
        space = limits.leaving_a_residual(constraints.space, design.nobs, design.formula.intercept)
        return cls(design, space, max_vif)

    def count(self, criterion: str | float, folds: int) -> list[int]:
        """The number of models of each size, if a search of them could finish."""
        return limits.count_searched(self.design, self.space, criterion, folds)

    def problem(self, sample: Sample, criterion: str | float) -> Problem:
        check_searched_folds(sample.n, sample.width, sample.fold_count)
        problem = problem_of(self.design, sample, self.space.included)
        limits.check_rankable(problem.sample, criterion, self.design)
        return problem

    def start(
        self,
        sample: Sample,
        criterion: str | float,
        counts: list[int],
        top: int | None = 1,
        per_size: bool = False,
    ) -> Best:
        problem = self.problem(sample, criterion)
        ranking = Ranking.of(criterion, problem.sample)
        return Best(problem, self.space, counts, ranking, top, per_size, self.max_vif)

    def identity(self, best: Best, criterion: str | float, **more: Any) -> Identity:
        """All that decides the search's answer."""
        space, formula = self.space, self.design.formula
        options = {
            "the formula's terms": [formula.intercept, *(term.name for term in formula.terms)],
            "criterion": criterion if isinstance(criterion, str) else float(criterion),
            "top": best.top,
            "per_size": bool(best.per_size),
            "include": space.included,
            "min_size": space.min_size,
            "max_size": space.max_size,
            "hierarchy": space.parents,
            "exclusive": sorted(map(list, space.exclusive)),
            "max_vif": self.max_vif and float(self.max_vif),
        }
        sample = raw_sample(self.design, best.problem.sample, best.problem.columns)
        return Identity.of(options | more, sample)

    def winner(
        self, sample: Sample, criterion: str | float, counts: list[int], hardware: Hardware
    ) -> tuple[Best, np.ndarray]:
        """Run to the end, and return the best model's terms."""
        best = self.start(sample, criterion, counts)
        hardware.hosts.require_same(lambda: self.identity(best, criterion))
        strategy.search(best, sum(counts), "auto", Run(hardware, False))
        masks = best.result()
        limits.require_a_model(masks, best, sum(counts))
        return best, masks[0]

    def steps(self, problem: Problem, criterion: str | float, direction: str) -> list[Step]:
        ranking = Ranking.of(criterion, problem.sample)
        start = self.space.included | (direction != "forward")
        if problem.sample.kept[start[problem.term_of]].sum() > ranking.max_rank:
            raise DataError(
                f"The starting model has as many coefficients as the {problem.sample.n:,} rows, "
                "so it fits anything. Use direction='forward', with fewer terms in include."
            )
        return step_path(problem, self.space, ranking, direction)
