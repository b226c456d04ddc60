"""Define `simulate` and its result, and turn the engine's sums into tables."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jreg._api.arguments import read_hardware, read_level, read_numbers, whole_number
from jreg._api.simulation import scenarios
from jreg._api.simulation.estimators import read_estimators
from jreg._engine.montecarlo import simulation
from jreg._engine.runtime import blas
from jreg._engine.runtime.checkpoint import Fingerprint
from jreg._engine.runtime.hardware import Run
from jreg._report.page import Copied, Printable, Sections, counted
from jreg.errors import InputError, TooLargeError

MOST_DRAWS = 10**7
# A variance under this share of the squared mean is what rounding leaves of a constant.
_SUMS_ROUNDING = 1e-13
_KEYS = ["n", "rho", "sigma", "estimator"]
# A summary is an estimate and its Monte Carlo standard error.
_Summary = tuple[np.ndarray, np.ndarray]


def simulate(
    beta: Any,
    n: Any = None,
    rho: Any = None,
    sigma: Any = 1.0,
    *,
    structure: Any = "equicorrelated",
    X: Any = None,
    noise: Any = "normal",
    df: float = 5,
    estimators: Any = ("ols",),
    reps: int = 10_000,
    seed: int = 0,
    level: float = 0.95,
    folds: int = 10,
    draws: bool = False,
    devices: Any = None,
    dtype: Any = None,
    progress: bool | None = None,
) -> "Simulation":
    """Study estimators on y = X beta + sigma noise, over every combination of n, rho and sigma.

    Args:
        beta: The true coefficients. Every fit also estimates an intercept, whose truth is 0.
        n: Numbers of rows; by default 100.
        rho: Correlations; by default 0.
        sigma: Noise levels.
        structure: "equicorrelated", "ar1" or a correlation matrix, for standard normal predictors.
            With "polynomial", term j is x to the j, for x uniform on (-1, 1).
        X: A fixed design, in place of n, rho and structure.
        noise: "normal", "t" (scaled to variance 1), or a JAX function of (key, shape).
        df: The degrees of freedom of t noise.
        estimators: "ols", "ridge(penalty)", "omit(x2, x3)", or least squares after selection by
            "aic", "aicc", "bic", "cv" or "stepwise".
        reps: Replicates of each scenario.
        seed: The same seed gives the same draws, up to rounding, on any devices and in any grid.
        level: Of the intervals and tests.
        folds: For "cv".
        draws: Keep every replicate's estimates, in ``.draws``.
        devices: As for `subsets`. Hosts and devices share the replicates.
        dtype: As for `subsets`. Replicates are solved in float64 whatever it is.
        progress: By default a bar appears after a second in a terminal or notebook.

    >>> simulate([1, 0.5], n=50, rho=[0, 0.9]).table.mean_vif.round().tolist()
    [1.0, 1.0, 6.0, 6.0]
    """
    beta = read_numbers("beta", beta)
    reps, seed = whole_number("reps", reps, 2), whole_number("seed", seed, 0)
    level = read_level("level", level)
    fixed, names = None, [f"x{j + 1}" for j in range(len(beta))]
    if X is not None:
        fixed, names = scenarios.read_fixed(X, len(beta), sigma)
    chosen = read_estimators(estimators, names)
    folds = whole_number("folds", folds, 2) if any(each.uses_folds for each in chosen) else 1
    draw_noise = scenarios.read_noise(noise, df)
    grid = scenarios.read_grid(beta, n, rho, sigma, structure, fixed, draw_noise, folds)
    for scenario, estimator in itertools.product(grid.values(), chosen):
        estimator.check(scenario)
    keys = pd.DataFrame([(*key, each.name) for key in grid for each in chosen], columns=_KEYS)
    if draws and (rows := len(keys) * reps * len(beta)) > MOST_DRAWS:
        raise TooLargeError(
            f"draws=True would keep {rows:,} rows; the limit is {MOST_DRAWS:,}. Lower reps or "
            f"shrink the grid."
        )

    run = Run(read_hardware(devices, dtype), progress)
    given = {
        "the grid or estimators": [beta, keys.to_numpy()],
        "the design": [np.asarray(structure), fixed],
        "noise": [noise if isinstance(noise, str) else None, str(df)],
        "reps, seed, level, folds or draws": [reps, seed, level, folds, bool(draws)],
    }
    run.hardware.hosts.require_same(lambda: Fingerprint.of(given))
    with blas.single_threaded():
        results = simulation.simulate(list(grid.values()), chosen, reps, seed, level, draws, run)
    totals = simulation.Totals(
        *(np.stack(field, axis=1) for field in zip(*(each[0] for each in results), strict=True))
    )
    by_term = _repeated(keys, len(beta)).assign(
        term=names * len(keys), beta=np.tile(beta, len(keys))
    )
    table = by_term.assign(**_columns(_term_summaries(totals, beta, reps)))
    by_model = {
        name: _mean_and_error(totals.models[0, :, place], totals.models[1, :, place], reps)
        for place, name in enumerate(("prediction_error", "exact_recovery", "size"))
    }
    kept = _draws(keys, names, beta, reps, results) if draws else None
    return Simulation(reps, table, keys.assign(**_columns(by_model)), kept)


@dataclass(frozen=True, repr=False, eq=False)
class Simulation(Printable):
    """A study's summaries. Each has its Monte Carlo standard error beside it, as ``_mcse``."""

    reps: int
    _table: pd.DataFrame
    _models: pd.DataFrame
    _draws: pd.DataFrame | None

    table = Copied[pd.DataFrame]("A row per scenario, estimator and term.")
    models = Copied[pd.DataFrame]("A row per scenario and estimator.")

    @property
    def draws(self) -> pd.DataFrame:
        """A row per scenario, estimator, replicate and term."""
        if self._draws is None:
            raise InputError("The draws were not kept. Call simulate with draws=True.")
        return self._draws.copy()

    def _sections(self) -> Sections:
        varying = [name for name in _KEYS if self._table[name].nunique() > 1]
        shown = self._table[
            [*varying, "term", "beta", "bias", "sd", "mean_se", "coverage", "power", "selected"]
        ]
        first = self._table[_KEYS].iloc[0].drop(varying).dropna()
        fixed = "".join(f", {name}={value}" for name, value in first.items())
        # Show three digits of the least sd, whatever the units.
        least = np.nan_to_num(shown.sd[shown.sd > 0].min(), nan=1)
        decimals = dict.fromkeys(["bias", "sd", "mean_se"], 2 - int(np.floor(np.log10(least))))
        decimals |= dict.fromkeys(["coverage", "power", "selected"], 4)
        return [f"{counted(self.reps, 'replicate')} of each scenario{fixed}", shown.round(decimals)]


def _repeated(keys: pd.DataFrame, times: int) -> pd.DataFrame:
    return keys.iloc[np.repeat(np.arange(len(keys)), times)].reset_index(drop=True)


def _mean_and_error(total: np.ndarray, squares: np.ndarray, count: Any) -> _Summary:
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = total / count
        variance = squares / count - mean**2
        variance = np.where(variance < _SUMS_ROUNDING * mean**2, 0, variance)
        return mean, np.sqrt(variance / (count - 1))


def _term_summaries(totals: simulation.Totals, beta: np.ndarray, reps: int) -> dict[str, _Summary]:
    first, second, third, fourth = totals.errors / reps
    covered, significant, wrong, selected = totals.counts
    bias, bias_error = _mean_and_error(totals.errors[0], totals.errors[1], reps)
    mse, mse_error = _mean_and_error(totals.errors[1], totals.errors[3], reps)
    sd, rmse = bias_error * np.sqrt(reps), np.sqrt(mse)
    central = fourth - 4 * first * third + 6 * first**2 * second - 3 * first**4
    variance_error = np.sqrt(np.maximum(central - sd**4, 0) / reps)
    return {
        "bias": (bias, bias_error),
        # These two are roots of means, so their errors come from the delta method.
        "sd": (sd, variance_error / (2 * np.where(sd > 0, sd, np.inf))),
        "rmse": (rmse, mse_error / (2 * np.where(rmse > 0, rmse, np.inf))),
        "mean_se": _mean_and_error(totals.std_errors[0], totals.std_errors[1], selected),
        "coverage": _mean_and_error(covered, covered, reps),
        "power": _mean_and_error(significant, significant, reps),
        "wrong_sign": _mean_and_error(np.where(beta == 0, np.nan, wrong), wrong, reps),
        "mean_vif": _mean_and_error(totals.vifs[0], totals.vifs[1], selected),
        "selected": _mean_and_error(selected, selected, reps),
    }


def _columns(summaries: dict[str, _Summary]) -> dict[str, np.ndarray]:
    return {
        name + suffix: values.ravel()
        for name, pair in summaries.items()
        for suffix, values in zip(("", "_mcse"), pair, strict=True)
    }


def _draws(
    keys: pd.DataFrame, names: list[str], beta: np.ndarray, reps: int, results: list
) -> pd.DataFrame:
    batches = (batch for _, kept in results for batch in kept)
    error, std_error, selected = (np.hstack(field).T for field in zip(*batches, strict=True))
    return _repeated(keys.astype({"estimator": "category"}), reps * len(beta)).assign(
        rep=np.tile(np.repeat(np.arange(reps), len(beta)), len(keys)),
        term=pd.Categorical.from_codes(np.tile(np.arange(len(beta)), len(error)), names),
        estimate=(error + beta).ravel(),
        std_error=np.where(selected, std_error, np.nan).ravel(),
        selected=selected.ravel(),
    )
