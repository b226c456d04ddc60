"""Benchmarks of simulation, the bootstrap and model averaging."""

import functools

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import softmax

import jreg
from benchmarks import cholesky, r
from benchmarks.case import Case, timed
from benchmarks.workloads import synthetic
from jreg._engine.montecarlo.resampling import resampled_rows

BETA, RHO = np.array([1, 0.5, 0, 0, -0.5]), 0.5
SEARCHED = np.resize([0.4, 0, 0], 12)
_LEAPS = """library(leaps)
best <- function(x, y) which.min(summary(regsubsets(x, y, nvmax = ncol(x)))$bic)"""


def correlation_root(p):
    return np.linalg.cholesky(RHO + (1 - RHO) * np.eye(p))


def numpy_batch(rng, reps, n, noise):
    """Estimates and standard errors, from rows and the normal equations."""
    X = np.ones((reps, n, len(BETA) + 1))
    X[..., 1:] = rng.standard_normal((reps, n, len(BETA))) @ correlation_root(len(BETA)).T
    errors = (
        rng.standard_normal((reps, n))
        if noise == "normal"
        else rng.standard_t(5, (reps, n)) * 0.6**0.5
    )
    y = (X[..., 1:] @ BETA + errors)[..., None]
    inverse = np.linalg.inv(X.mT @ X)
    coef = inverse @ (X.mT @ y)
    variance = ((y - X @ coef) ** 2).sum(axis=1) / (n - len(BETA) - 1)
    return coef[:, 1:, 0], np.sqrt(variance * np.linalg.diagonal(inverse))[:, 1:]


def against_numpy(noise, seed, study):
    """The peer is timed at its best batch size, and scaled to as many replicates."""
    rng, n = np.random.default_rng(seed), study.table.n[0]
    each = []
    for batch in (10_000 // n, 100_000 // n, 1_000_000 // n):
        seconds, parts = timed(
            lambda b=batch: [numpy_batch(rng, b, n, noise) for _ in range(4 * 10**6 // (n * b))]
        )
        coef, std_error = map(np.concatenate, zip(*parts, strict=True))
        each.append(seconds / len(coef))
    assert_allclose(study.table.sd, coef.std(axis=0), rtol=5 / len(coef) ** 0.5)
    assert_allclose(study.table.mean_se, std_error.mean(axis=0), rtol=2 / len(coef) ** 0.5)
    return {"batched NumPy": min(each) * study.reps}


def simulation_against_leaps(seed, study):
    if not r.has("leaps"):
        return {}
    beta = tuple(study.table.beta.tolist())
    draw = (
        f"x <- matrix(rnorm({100 * len(beta)}), 100) %*% root; best(x, x %*% c{beta} + rnorm(100))"
    )
    setup = f"set.seed({seed}); root <- chol({RHO} + {1 - RHO} * diag({len(beta)})); {_LEAPS}"
    seconds, sizes = r.run(
        synthetic("noise", 1, 0), f"replicate(1000, {{ {draw} }})", "result", setup
    )
    assert_allclose(study.models["size"][0], sizes.mean(), atol=5 * sizes.std() / len(sizes) ** 0.5)
    return {"a loop of `regsubsets`": seconds / len(sizes) * study.reps}


def bootstrap_against_leaps(frame, found):
    """On jreg's first 256 resamples the winners must be the same; the peer is timed on its own."""
    if not r.has("leaps"):
        return {}
    setup = _LEAPS
    rows = resampled_rows(0, 256, len(frame))
    resamples = frame.iloc[rows.ravel()]
    same = f"apply(matrix(seq_len(nrow(d)), {len(frame)}), 2, function(i) best(x[i, ], d$y[i]))"
    table = jreg.bootstrap("y ~ .", frame, reps=len(rows), min_size=1).table
    assert_allclose(
        np.sort(r.run(resamples, same, "result", setup)[1]),
        np.sort(np.repeat(table["size"], table.wins)),
    )
    own = "replicate(500, { i <- sample.int(nrow(d), replace = TRUE); best(x[i, ], d$y[i]) })"
    return {"a loop of `regsubsets`": r.run(frame, own, "result", setup)[0] / 500 * found.reps}


def average_against_cholesky(frame, found):
    """The answer is checked on the first 16 terms, where the peer can score every model."""
    n, names = len(frame), frame.columns[:-1]
    part = frame[[*names[:16], "y"]]
    masks = (np.arange(2**16)[:, None] >> np.arange(16) & 1).astype(bool)
    _, rss = cholesky.score(cholesky.masked, part, masks, 256)
    weights = softmax(-(n * np.log(rss) + np.log(n) * masks.sum(axis=1)) / 2)
    assert_allclose(jreg.average("y ~ .", part).inclusion, weights @ masks, rtol=1e-8)
    assert_allclose(found.inclusion.sum(), found.size_distribution @ found.size_distribution.index)
    each = cholesky.seconds_per_model(
        frame, np.random.default_rng(0).random((2**15, len(names))) < 0.5
    )
    return {name: seconds * found.n_models for name, seconds in each.items()}


def least_squares_case(n, noise, reps, target, seeds=Case.seeds):
    def call(seed):
        return jreg.simulate(BETA, n, RHO, noise=noise, reps=reps, seed=seed)

    name = f"{reps:,} replicates, p = 5, n = {n:,}, {noise} noise"
    return Case(name, int, call, functools.partial(against_numpy, noise), target, seeds)


CASES = [
    least_squares_case(100, "normal", 10**6, "5×"),
    least_squares_case(1000, "normal", 10**6, "50×"),
    least_squares_case(100, "t", 10**6, "2×"),
    least_squares_case(100, "normal", 10**7, "20×"),
    least_squares_case(100, "normal", 10**8, "under 1 GB", (101, 102)),
    Case(
        "100,000 replicates, best of 12 terms by BIC",
        int,
        lambda seed: jreg.simulate(SEARCHED, 100, RHO, estimators="bic", reps=10**5, seed=seed),
        simulation_against_leaps,
        "50×",
    ),
    Case(
        "1,000,000 replicates, best of 10 terms by BIC",
        int,
        lambda seed: jreg.simulate(
            SEARCHED[:10], 100, RHO, estimators="bic", reps=10**6, seed=seed
        ),
        simulation_against_leaps,
        "200×",
    ),
    Case(
        "20,000 resamples, collinear12",
        functools.partial(synthetic, "collinear", 12),
        lambda frame: jreg.bootstrap("y ~ .", frame, reps=20_000),
        bootstrap_against_leaps,
        "50×",
    ),
    Case(
        "Average by BIC, collinear26",
        functools.partial(synthetic, "collinear", 26),
        lambda frame: jreg.average("y ~ .", frame),
        average_against_cholesky,
        "500×",
    ),
]
