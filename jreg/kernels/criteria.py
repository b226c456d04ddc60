"""R's model-selection statistics. ``rank`` counts the intercept and ``n`` the rows."""

import math

import numpy as np

from jreg.kernels._namespace import Array, namespace


def log_likelihood(rss: Array, n: Array, log_weights: Array = 0.0) -> Array:
    """R's ``logLik``. ``log_weights`` is the sum of the weights' logarithms."""
    with np.errstate(divide="ignore"):
        log_variance = namespace(rss).log(rss / n)
    return (log_weights - n * (math.log(2 * math.pi) + 1 + log_variance)) / 2


def penalty(criterion: str | float, rank: Array, n: Array) -> Array:
    """What AIC, AICc, BIC or a given cost per parameter adds to -2 log likelihood."""
    xp = namespace(rank)
    parameters = rank + 1  # the error variance is one
    if criterion == "aicc":
        spare = n - parameters - 1
        return xp.where(spare > 0, 2 * parameters * n / xp.maximum(spare, 1), xp.inf)
    if isinstance(criterion, str):
        criterion = {"aic": 2.0, "bic": np.log(n) if np.ndim(n) else math.log(n)}[criterion]
    return criterion * parameters


def information(criterion: str | float, loglik: Array, rank: Array, n: Array) -> Array:
    xp = namespace(loglik, rank)
    cost = penalty(criterion, rank, n)
    return cost - 2 * xp.where(xp.isinf(cost), 0, loglik)


def adjusted_r2(r2: Array, rank: Array, n: Array, intercept: bool) -> Array:
    xp = namespace(r2, rank)
    return 1 - (1 - r2) * (n - intercept) / xp.where(n > rank, n - rank, xp.nan)


def mallows_cp(rss: Array, rank: Array, n: Array, full_variance: Array) -> Array:
    return rss / full_variance - n + 2 * rank
