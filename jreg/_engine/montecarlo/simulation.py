"""Run a study's replicates in batches, and keep only their sums."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from jreg._engine.montecarlo.draws import Scenario, draw
from jreg._engine.montecarlo.estimators import Estimator, Fits, Fitter
from jreg._engine.runtime import scheduler
from jreg._engine.runtime.hardware import Run
from jreg._engine.runtime.scheduler import Job, check_cancelled
from jreg.kernels._core.arrays import Numbers

# A batch's size decides which random stream each replicate has, so changing it changes results.
_BATCH_ENTRIES, _MOST_JOBS = 2**19, 256
# A job reports its progress after so many batches.
_BATCHES_AT_ONCE = 4


class Totals(NamedTuple):
    """Sums over replicates, for one scenario and estimator."""

    errors: np.ndarray  # (4, terms): of the errors' first four powers
    std_errors: np.ndarray  # (2, terms): of values and their squares
    vifs: np.ndarray
    counts: np.ndarray  # (4, terms): covered, significant, wrongly signed and selected
    models: np.ndarray  # (2, 3): prediction error, exact recovery and size


Draws = list[tuple[np.ndarray, np.ndarray, np.ndarray]]  # errors, standard errors and selections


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

    Each batch has its own random stream, and sums are added in the batches' order. So a result does
    not depend on the number of threads, devices and hosts, or on the rest of the grid.
    """
    results: dict[tuple[int, int], list[tuple[Totals, Draws]]] = {}
    hosts, replicates = run.hardware.hosts, reps * len(scenarios)

    def run_batches(
        place: int, fitters: list[Fitter], size: int, batches: range, first: int
    ) -> tuple[list[Job], float]:
        scenario, done = scenarios[place], 0
        critical = _critical_values(scenario, level)
        sums = results.get((place, first), [])
        for batch in batches[:_BATCHES_AT_ONCE]:
            check_cancelled()
            products = draw(scenario, np.random.default_rng([seed, batch]), size)
            products = products[..., : reps - batch * size]
            fits = [fit(products) for fit in fitters]
            noise = 1.0 if scenario.noise is None else products[-1, -1].sum(axis=0) / scenario.n
            new = [
                (_totals(f, scenario, critical, noise), [(f.error, f.std_error, f.selected)] * keep)
                for f in fits
            ]
            sums = [_add(*pair) for pair in zip(sums, new, strict=True)] if sums else new
            done += products.shape[-1]
        results[place, first], later = sums, batches[_BATCHES_AT_ONCE:]
        rest = Job(functools.partial(run_batches, place, fitters, size, later, first))
        return [rest] if later else [], done * hosts.count / replicates

    jobs = []
    for place, scenario in enumerate(scenarios):
        fitters = [each.prepare(scenario, replicates, run.hardware) for each in estimators]
        size = max(1, _BATCH_ENTRIES // scenario.entries)
        batches = range(-(-reps // size))
        step = -(-len(batches) // max(4, _MOST_JOBS // len(scenarios)))
        jobs += [
            Job(functools.partial(run_batches, place, fitters, size, batches[at : at + step], at))
            for at in batches[::step]
        ]
    own, total = hosts.own(jobs)[::-1], replicates // hosts.count
    scheduler.run(own, total, "Simulating", run.progress, len(own) > 2, unit="replicates")
    for keyed in hosts.gather(list(results.items())):
        results |= {tuple(key): [(Totals(*a), b) for a, b in sums] for key, sums in keyed}
    by_scenario = itertools.groupby(sorted(results), key=lambda key: key[0])
    return [
        functools.reduce(_add, pieces)
        for _, keys in by_scenario
        for pieces in zip(*(results[key] for key in keys), strict=True)
    ]


def _add(first: tuple[Totals, Draws], second: tuple[Totals, Draws]) -> tuple[Totals, Draws]:
    return Totals(*map(np.add, first[0], second[0])), first[1] + second[1]


def _critical_values(scenario: Scenario, level: float) -> Callable[[np.ndarray], np.ndarray]:
    """Return Student's critical value as a function of rank, which for ridge is fractional."""
    ranks = np.arange(1, min(len(scenario.beta) + 2, scenario.n))
    values = -special.stdtrit(scenario.n - ranks, (1 - level) / 2)
    return lambda rank: np.interp(rank, ranks, values)


def _totals(fits: Fits, scenario: Scenario, critical: Callable, noise: Numbers) -> Totals:
    error, beta = fits.error, scenario.beta[:, None]
    half, estimate, squares = fits.std_error * critical(fits.rank), error + beta, error**2
    events = (np.abs(error) <= half, np.abs(estimate) > half, estimate * beta < 0, fits.selected)
    every = np.vstack([fits.intercept_error, error])
    prediction = ((scenario.second_moments @ every) * every).sum(axis=0) + scenario.sigma**2 * noise
    truth = beta != 0
    if scenario.kind == "polynomial":
        truth = np.logical_or.accumulate(truth[::-1])[::-1]
    models = np.stack([prediction, (fits.selected == truth).all(axis=0), fits.selected.sum(axis=0)])
    higher = np.vecdot(squares, error), np.vecdot(squares, squares)
    return Totals(
        np.stack([error.sum(axis=1), squares.sum(axis=1), *higher]),
        _with_squares(fits.std_error),
        _with_squares(fits.vif),
        np.stack([np.count_nonzero(event, axis=1) for event in events]),
        _with_squares(models),
    )


def _with_squares(values: np.ndarray) -> np.ndarray:
    return np.stack([values.sum(axis=1), np.vecdot(values, values)])
