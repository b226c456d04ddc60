"""A search that has been read and checked, ready to run on the data or on some of its rows."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from jreg._api.reduction import raw_sample, read_reducible
from jreg._api.selection import limits
from jreg._api.selection.constraints import Constraints
from jreg._api.selection.options import Options
from jreg._design.binding import bind
from jreg._design.checks.limits import check_searched_folds
from jreg._design.design import Design
from jreg._design.tables.table import Table
from jreg._engine.linear.exact_fit import Problem
from jreg._engine.linear.mixing import MixedProblem
from jreg._engine.linear.sample import Sample, sketch
from jreg._engine.runtime.checkpoint import Checkpoint, Fingerprint
from jreg._engine.runtime.hardware import Run
from jreg._engine.search import strategy
from jreg._engine.search.leaderboard import Leaderboard
from jreg._engine.search.space import Space
from jreg._engine.search.spec import Spec
from jreg.errors import InputError


def problem_of(design: Design, sample: Sample, first: np.ndarray) -> Problem:
    """Group the sample's columns by the design's terms, with the terms marked ``first`` first."""
    if design.mixed_columns is None:
        return Problem.of(sample, design.widths, first)
    return MixedProblem.with_raw(sample, design.widths, first, design.mixed_columns)


@dataclass(frozen=True)
class Search:
    design: Design
    space: Space
    constraints: Constraints

    @classmethod
    def read(
        cls, formula: Any, data: Any, options: Options, scope: Mapping[str, Any]
    ) -> tuple["Search", Table]:
        """Read a verb's formula and data, which may come in chunks."""
        others = options.intercept, options.weights, options.folds, options.seed
        parsed, table = read_reducible(formula, data, *others)
        return cls.of(Constraints(parsed, options), table, scope), table

    @classmethod
    def of(
        cls,
        constraints: Constraints,
        table: Table,
        scope: Mapping[str, Any],
        among: np.ndarray | None = None,
    ) -> "Search":
        options, assured = constraints.options, constraints.assured()
        cap = options.max_vif
        if cap is not None and not (isinstance(cap, Real) and float(cap) >= 1):
            raise InputError(
                f"max_vif must be a number, 1 or more, as every VIF is; found {cap!r}."
            )
        design = bind(
            constraints.formula, table, options.weights, scope, assured, among, options.interrupt
        )
        return cls._on(design, constraints)

    @classmethod
    def _on(cls, design: Design, constraints: Constraints) -> "Search":
        if constraints.options.max_vif is not None:
            design = design.with_raw_powers()  # the cap is on the raw powers
        space = limits.leaving_a_residual(constraints.space, design.nobs, design.formula.intercept)
        return cls(design, space, constraints)

    def keeping(self, terms: list[int]) -> "Search":
        """Return the search of fewer terms, on the same rows."""
        whole, fewer = self.design, self.constraints.keeping(terms)
        design = Design.of(fewer.formula, whole.variables, whole.source, fewer.assured())
        return self._on(design, fewer)

    @property
    def options(self) -> Options:
        return self.constraints.options

    def count(self, folds: int, each_row_once: bool = True) -> list[int]:
        """Count the models of each size, or refuse a search that would not finish."""
        if (candidates := self.constraints.candidates) is not None:
            return np.bincount(candidates.sum(axis=1)).tolist()
        return limits.count_searched(self.design, self.space, self.options, folds, each_row_once)

    def spec(self, sample: Sample, counts: Sequence[int] = ()) -> Spec:
        """Define the search on this sample, for the engine."""
        given = self.options
        check_searched_folds(sample.n, sample.width, sample.fold_count)
        problem = problem_of(self.design, sample, self.space.included)
        limits.check_rankable(problem.sample, given.criterion, self.design)
        return Spec(
            problem, self.space, given.criterion, counts, given.top, given.per_size, given.max_vif
        )

    def fingerprint(self, spec: Spec, **more: Any) -> Fingerprint:
        """Sum up all that decides the answer. Checkpoints hold these names and values."""
        space, formula, criterion = self.space, self.design.formula, spec.criterion.name
        options = {
            "the formula's terms": [formula.intercept, *(term.name for term in formula.terms)],
            "criterion": criterion if isinstance(criterion, str) else float(criterion),
            "top": spec.top,
            "per_size": bool(spec.per_size),
            "include": space.included,
            "min_size": space.min_size,
            "max_size": space.max_size,
            "hierarchy": space.parents,
            "exclusive": sorted(map(list, space.exclusive)),
            "max_vif": spec.max_vif and float(spec.max_vif),
        }
        sample = raw_sample(self.design, spec.sample, spec.problem.columns)
        return Fingerprint.of(options | more, *sketch(sample))

    def start(self, spec: Spec, checkpoint: Any, run: Run, **more: Any) -> tuple[Leaderboard, Run]:
        """Check that all hosts have the same search, and go on from any checkpoint."""
        board = Leaderboard(spec)
        run.hosts.require_same(lambda: self.fingerprint(spec, **more))
        if (path := run.hosts.gather(checkpoint and os.fspath(checkpoint))[0]) is not None:
            path = Path(path).expanduser().resolve()
            run = run.saving(Checkpoint(path, self.fingerprint(spec, **more)))
        if run.resumed:
            board.restore(run.resumed.results)
        return board, run

    def winner(self, spec: Spec, run: Run) -> np.ndarray:
        """Search to the end, and return the best model."""
        return finish(*self.start(spec, None, run))


def finish(board: Leaderboard, run: Run) -> np.ndarray:
    """Find the best model, as one step of a larger job that has its own progress bar."""
    strategy.search(board, "auto", replace(run, progress=False))
    if len(board.threats()[0]):
        raise InputError("time_limit passed before the best model was found. Raise it.")
    limits.require_a_model(board)
    return board.masks()[0]
