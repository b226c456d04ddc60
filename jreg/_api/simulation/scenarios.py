"""Read a simulation's arguments into scenarios, and refuse impossible ones before any work."""

import itertools
from numbers import Real
from typing import Any

import numpy as np

from jreg._api.arguments import read_numbers, whole_number
from jreg._design.binding import bind, placeholder_response, read
from jreg._engine.montecarlo.draws import Scenario
from jreg._engine.montecarlo.estimators import LEAST_EIGENVALUE
from jreg._engine.montecarlo.noise import Noise, Student, Supplied, UsersFunction
from jreg.errors import DataError, InputError, TooLargeError

MOST_DEGREE, MOST_SCENARIOS = 10, 100_000
# The most numbers that one replicate may need at once.
MOST_NUMBERS = 50_000_000


def read_fixed(X: Any, terms: int, sigma: Any) -> tuple[np.ndarray, list[str]]:
    """Return the centred design and its columns' names."""
    formula, table = read(X, placeholder_response(X), True)
    design = bind(formula, table, None, {})
    refuse_sigma_per_row(sigma, design.nobs, len(table.index))
    matrix = design.block(slice(None))[:-1].T
    if matrix.shape[1] != terms:
        raise InputError(f"X gives {matrix.shape[1]} columns, but beta has {terms} coefficients.")
    matrix = matrix - matrix.mean(axis=0)
    lengths = np.linalg.norm(matrix, axis=0)
    unit = matrix / np.where(lengths > 0, lengths, 1)
    if len(matrix) > terms + 1 and np.linalg.eigvalsh(unit.T @ unit)[0] < LEAST_EIGENVALUE:
        raise DataError(
            "X has a constant column, or columns that are aliased or nearly so. Drop one; "
            "jreg.vif(X) shows which."
        )
    return matrix, design.columns


def refuse_sigma_per_row(sigma: Any, *rows: int) -> None:
    if np.size(sigma) > 1 and np.size(sigma) in rows:
        raise InputError(
            f"sigma has {np.size(sigma):,} values, as many as there are rows, so it could be a "
            "noise level for each row or a grid of scenarios. For one per row, leave sigma out and "
            "pass noise=lambda key, shape: levels * jax.random.normal(key, shape), with the levels "
            "in a NumPy array. For a grid, split the values between two calls."
        )


def correlation_factor(structure: Any, rho: float, terms: int) -> np.ndarray:
    lags = np.abs(np.arange(terms)[:, None] - np.arange(terms))
    if isinstance(structure, str):
        matrix = rho ** (lags if structure == "ar1" else lags > 0)
        name = f"The {structure} correlation matrix of rho={rho:g} and {terms} terms"
    else:
        matrix = read_numbers("structure", np.ravel(structure)).reshape(np.shape(structure))
        name = "The correlation matrix in structure"
        symmetric = matrix.shape == lags.shape and np.allclose(matrix, matrix.T)
        if not (symmetric and np.allclose(np.diag(matrix), 1)):
            raise InputError(
                f"{name} must be symmetric, {terms} by {terms} like beta, with a diagonal of 1."
            )
    least = np.linalg.eigvalsh(matrix)[0]
    if not least >= LEAST_EIGENVALUE:
        raise InputError(
            f"{name} is not positive definite: its least eigenvalue is {least:.3g}, and must be "
            f"at least {LEAST_EIGENVALUE}."
        )
    return np.linalg.cholesky(matrix)


def read_noise(noise: Any, df: Any) -> Noise:
    if isinstance(noise, str) and noise == "normal":
        return None
    if isinstance(noise, str) and noise == "t":
        if not (isinstance(df, Real) and 2 < float(df) < np.inf):
            raise InputError(
                f"df must be more than 2, for t noise to have a variance; found {df!r}."
            )
        return Student(float(df))
    if not callable(noise):
        raise InputError(
            f"noise must be 'normal', 't' or a JAX function of (key, shape); found {noise!r}."
        )
    return Supplied(UsersFunction(noise))


def read_grid(
    beta: np.ndarray,
    n: Any,
    rho: Any,
    sigma: Any,
    structure: Any,
    fixed: np.ndarray | None,
    noise: Noise,
    folds: int,
) -> dict[tuple[int, float, float], Scenario]:
    """Return the scenarios by n, rho and sigma. rho is NaN where the design does not use it."""
    named = structure if isinstance(structure, str) else None
    if named not in (None, "equicorrelated", "ar1", "polynomial"):
        raise InputError(
            f"structure must be 'equicorrelated', 'ar1', 'polynomial' or a correlation matrix; "
            f"found {named!r}."
        )
    uses_rho = fixed is None and named in ("equicorrelated", "ar1")
    if rho is not None and not uses_rho:
        raise InputError("rho applies only to structure='equicorrelated' or 'ar1', without X.")
    if fixed is not None and (n is not None or named != "equicorrelated"):
        raise InputError("X fixes the design, so n and structure cannot be given too.")
    if named == "polynomial" and len(beta) > MOST_DEGREE:
        raise TooLargeError(
            f"A polynomial can have degree {MOST_DEGREE} at most; beta has {len(beta)} "
            f"coefficients."
        )
    sizes = [len(fixed)] if fixed is not None else np.atleast_1d(100 if n is None else n).tolist()
    sizes = [
        whole_number("n", int(size) if isinstance(size, float) and size.is_integer() else size, 1)
        for size in sizes
    ]
    sigmas = read_numbers("sigma", sigma)
    if sigmas.min() <= 0:
        raise InputError(f"sigma must be positive; found {sigma!r}.")
    if len(sizes) == 1 and fixed is None:
        refuse_sigma_per_row(sigma, sizes[0])
    rhos = read_numbers("rho", 0 if rho is None else rho).tolist() if uses_rho else [np.nan]

    if (count := len(sizes) * len(rhos) * len(sigmas)) > MOST_SCENARIOS:
        raise TooLargeError(
            f"n, rho and sigma make {count:,} scenarios; the limit is {MOST_SCENARIOS:,}. "
            "Give fewer values."
        )
    largest = max(sizes, default=1)
    _check_replicate(largest, len(beta), min(folds, largest), named == "polynomial", noise)

    kind: Any = "fixed" if fixed is not None else named if named == "polynomial" else "gaussian"
    scenarios, matrix = {}, fixed
    for size, correlation, deviation in itertools.product(sizes, rhos, sigmas.tolist()):
        if kind == "gaussian":
            matrix = correlation_factor(structure, correlation, len(beta))
        scenarios[size, correlation, deviation] = Scenario(
            size, deviation, beta, kind, matrix, noise, min(folds, size)
        )
    return scenarios


def _check_replicate(n: int, terms: int, folds: int, polynomial: bool, noise: Noise) -> None:
    width = terms + 2
    if folds * width**2 > MOST_NUMBERS:
        raise TooLargeError(
            f"A replicate of {terms:,} terms would hold {folds * width**2:,} cross-products; the "
            f"limit is {MOST_NUMBERS:,}. Use fewer {'folds' if folds > 1 else 'terms'}."
        )
    if (per_row := width if polynomial else noise is not None) and n > MOST_NUMBERS // per_row:
        raise TooLargeError(
            f"This design or noise is drawn row by row, so n can be at most "
            f"{MOST_NUMBERS // per_row:,}; found {n:,}."
        )
