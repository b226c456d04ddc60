"""Choose where a study's replicates run, deal them out in jobs, and add up their sums."""

import collections
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jreg._engine.montecarlo import noise, placement
from jreg._engine.montecarlo.draws import Sampler, Scenario
from jreg._engine.montecarlo.estimators import Estimator
from jreg._engine.montecarlo.noise import Supplied
from jreg._engine.montecarlo.placement import Load, Plan
from jreg._engine.montecarlo.totals import Study, Totals, replicate
from jreg._engine.runtime import scheduler
from jreg._engine.runtime.hardware import Hardware, Run
from jreg._engine.runtime.runner import NUMPY, round_down
from jreg._engine.runtime.scheduler import Job
from jreg.errors import InputError
from jreg.kernels._core import generator

_MOST_JOBS = 256
# NumPy's block of replicates holds about this many numbers.
_NUMPY_ENTRIES = 2**19

Draws = list[list[np.ndarray]]  # batches of errors, standard errors and selections
Sums = list[tuple[np.ndarray, Draws]]  # by estimator


def simulate(
    scenarios: Sequence[Scenario],
    estimators: Sequence[Estimator],
    reps: int,
    seed: int,
    level: float,
    keep: bool,
    run: Run,
) -> list[tuple[Totals, Draws]]:
    """Return a result for each scenario and estimator in turn.

    A replicate's draws follow from its number, and sums are added in the replicates' order. So no
    bit of a result depends on the number of threads or hosts.
    """
    results: dict[tuple[int, int], Sums] = {}
    hosts, replicates, keys = run.hosts, reps * len(scenarios), generator.keys(seed, 2)

    def launch(place: int, study: Study, first: int, left: range) -> tuple[list[Job], float]:
        plan = plans[place]
        now = left[: plan.runner.total(plan.span)]
        new = _run(plan, study, keys, now, keep)
        results[place, first] = _add(results[place, first], new) if now[0] > first else new
        later = left[len(now) :]
        rest = Job(functools.partial(launch, place, study, first, later))
        return [rest] if later else [], len(now) * hosts.count / replicates

    jobs, samplers = [], [scenario.sampler() for scenario in scenarios]
    plans = _plans(scenarios, samplers, estimators, reps, run.hardware)
    for place, (scenario, plan) in enumerate(zip(scenarios, plans, strict=True)):
        fitters = [each.prepare(scenario, plan) for each in estimators]
        study, span = Study.of(scenario, samplers[place], fitters, level), plan.span
        step = span * -(-reps // (span * max(4, _MOST_JOBS // len(scenarios))))
        jobs += [
            Job(functools.partial(launch, place, study, at, range(reps)[at : at + step]))
            for at in range(0, reps, step)
        ]
    own, total = hosts.own(jobs)[::-1], replicates // hosts.count
    scheduler.run(own, total, "Simulating", run.progress, len(own) > 2, unit="replicates")
    for keyed in hosts.gather(list(results.items())):
        results |= {tuple(key): sums for key, sums in keyed}
    return [
        (Totals.of(sums), draws)
        for _, keys in itertools.groupby(sorted(results), key=lambda key: key[0])
        for sums, draws in functools.reduce(_add, (results[key] for key in keys))
    ]


def _run(plan: Plan, study: Study, keys: np.ndarray, replicates: range, keep: bool) -> Sums:
    block = plan.block if plan.runner.compiled else len(replicates)
    firsts = np.arange(replicates.start, replicates.stop, block)
    shared = replicates.stop, keys, study
    results = plan.runner.map(
        replicate, (firsts,), shared, (block, keep), plan.blocks, 1, plan.block_bytes
    )
    if isinstance(study.sampler.rows.noise, Supplied) and not np.isfinite(results[0][0]).all():
        raise InputError("noise must return finite values, whose squares are finite too.")
    return [
        (sums.sum(axis=0), [[np.hstack(each)[:, : len(replicates)] for each in kept]] * keep)
        for sums, kept in results
    ]


def _add(first: Sums, second: Sums) -> Sums:
    return [(a[0] + b[0], a[1] + b[1]) for a, b in zip(first, second, strict=True)]


def _plans(
    scenarios: Sequence[Scenario],
    samplers: Sequence[Sampler],
    estimators: Sequence[Estimator],
    reps: int,
    hardware: Hardware,
) -> list[Plan]:
    """Scenarios whose arrays have the same shapes share a compilation, and so share a plan."""

    def shapes(sampler: Sampler) -> Any:
        leaves, structure = jax.tree.flatten(sampler)
        return structure, *map(np.shape, leaves)

    groups = list(map(shapes, samplers))
    sizes, examples = collections.Counter(groups), dict(zip(groups, scenarios, strict=True))
    fits = reps * len(scenarios) * max(each.searched_fits(scenarios[0]) for each in estimators)
    searches, plans = placement.searcher(len(scenarios[0].beta), fits, hardware), {}
    for group, scenario in examples.items():
        load = _load(scenario, estimators)
        plans[group] = placement.plan(load, reps, sizes[group], searches, hardware)
        supplied = scenario.noise.given if isinstance(scenario.noise, Supplied) else None
        if supplied and plans[group].runner.compiled and not supplied.traceable(scenario.n):
            plans[group] = Plan(NUMPY, searches, load.numpy_block)
    return [plans[group] for group in groups]


def _load(scenario: Scenario, estimators: Sequence[Estimator]) -> Load:
    width, folds, rows = len(scenario.beta) + 2, scenario.folds, scenario.n * scenario.by_rows
    fits = [each.searched_fits(scenario) for each in estimators]
    # With a fixed design, only a search needs a matrix for each replicate.
    side = 4 if scenario.kind == "fixed" and not any(fits) else width
    products = width * side * max(4, folds)
    powers = rows * width * (scenario.kind == "polynomial")
    work = folds * width * side * (side + 6) * (1 + sum(map(bool, fits))) + 12 * rows + 2 * powers
    held = 32 * products + 24 * (rows + powers) + sum(each.item_bytes() for each in estimators)
    block = round_down(_NUMPY_ENTRIES // max(products, rows, powers // 2))
    if isinstance(scenario.noise, Supplied):
        # The user's function would be compiled anew in each call.
        return Load(work, sum(fits), held, block, False, noise.group(scenario.n))
    return Load(work, sum(fits), held, block, not powers)
