"""The kernel of a simulation, which draws some replicates, fits them and sums the results."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jreg._engine.montecarlo.draws import Sampler, Scenario
from jreg._engine.montecarlo.estimators import Fits, Fitter, Truth
from jreg.kernels._core.arrays import Array, namespace, times
from jreg.kernels._core.stacks import inner, once, transformed


class Totals(NamedTuple):
    """Sums over replicates, for one scenario and estimator."""

    errors: np.ndarray  # (4, terms): of the errors' first four powers
    std_errors: np.ndarray  # (2, terms): of values and their squares
    vifs: np.ndarray
    counts: np.ndarray  # (4, terms): covered, significant, wrongly signed and selected
    models: np.ndarray  # (2, 3): prediction error, exact recovery and size

    @classmethod
    def of(cls, sums: np.ndarray) -> "Totals":
        """Name the sums that `replicate` gives for an estimator."""
        errors, std_errors, vifs, counts = np.split(sums[:-6].reshape(12, -1), [4, 6, 8])
        return cls(errors, std_errors, vifs, counts, sums[-6:].reshape(2, 3))


class Study(NamedTuple):
    """All that the kernel needs for one scenario."""

    sampler: Sampler
    fitters: Sequence[Fitter]
    truth: Truth
    critical: np.ndarray  # Student's critical value for each rank
    second_moments: np.ndarray
    true_terms: np.ndarray

    @classmethod
    def of(
        cls, scenario: Scenario, sampler: Sampler, fitters: Sequence[Fitter], level: float
    ) -> "Study":
        n, beta = scenario.n, scenario.beta[:, None]
        critical = -special.stdtrit(np.maximum(n - np.arange(len(beta) + 3), 1), (1 - level) / 2)
        true_terms = beta != 0
        if scenario.kind == "polynomial":
            true_terms = np.logical_or.accumulate(true_terms[::-1])[::-1]
        truth = Truth(float(n), scenario.sigma, beta)
        return cls(sampler, fitters, truth, critical, scenario.second_moments, true_terms)


def replicate(
    firsts: Array, end: Any, keys: Any, study: Study, block: int, keep: bool
) -> list[tuple[Array, tuple[Array, ...]]]:
    """Run a block of replicates from each of ``firsts``, and leave out those from ``end`` on.

    For each estimator this returns each block's sums and, if they are kept, its errors, standard
    errors and selections. NumPy is given one block, and none of it is left out.
    """
    xp = namespace(firsts)
    replicates = (firsts[:, None] + np.arange(block)).ravel()
    products = once(study.sampler(keys, replicates))
    noise = 1.0 if study.sampler.rows.noise is None else products.whole().square / study.truth.n

    def by_block(values: Array) -> Array:
        values = xp.broadcast_to(values, (len(values), len(replicates)))
        return values.reshape(len(values), len(firsts), block).swapaxes(0, 1)

    def totals(summands: list[Any]) -> Any:
        if xp is np:
            return np.concatenate([s.sum(axis=1) * (block // s.shape[1]) for s in summands])[None]
        # On a CPU, XLA's products are many times faster than its sums.
        values = xp.concatenate([xp.broadcast_to(s, (len(s), len(replicates))) for s in summands])
        wanted = (replicates < end).reshape(len(firsts), block, 1).astype(np.float64)
        return times(by_block(once(values)), wanted)[..., 0]

    results = []
    for fitter in study.fitters:
        fits = once(fitter(products, study.truth))
        sums = totals(_summands(fits, study, noise))
        kept = (fits.error, fits.std_error, fits.selected) if keep else ()
        results.append((sums, tuple(map(by_block, kept))))
    return results


def _summands(fits: Fits, study: Study, noise: Any) -> list[Any]:
    """List what is summed, in the order of `Totals`."""
    xp, error, (_, sigma, beta) = namespace(fits.error), fits.error, study.truth
    # Ridge's rank is fractional.
    whole = fits.rank.astype(np.int32)
    critical, following = study.critical[whole], study.critical[whole + 1]
    half = fits.std_error * once(critical + (fits.rank - whole) * (following - critical))
    estimate, squares = error + beta, error * error
    every = once(xp.concatenate([fits.intercept_error[None], error]))
    prediction = inner(transformed(study.second_moments, every), every) + sigma**2 * noise
    exact, size = (fits.selected == study.true_terms).all(axis=0), fits.selected.sum(axis=0)
    models = [once(prediction)[None], exact[None], size[None]]
    return [
        *(error, squares, squares * error, squares * squares),
        *(fits.std_error, fits.std_error**2, fits.vif, fits.vif**2),
        *(xp.abs(error) <= half, xp.abs(estimate) > half, estimate * beta < 0, fits.selected),
        *models,
        *(each * each for each in models),
    ]
