"""Random regression problems with the features that break solvers."""

import numpy as np
import pandas as pd


def awkward(rng, n, p, factors=0, near=None, exact=False, scales=False):
    """Correlated predictors x0.. and factors f0.., and a response that depends on some."""
    X = rng.normal(size=(n, p))
    for j in range(1, p):
        X[:, j] += rng.uniform(0, 1.5) * X[:, j - 1]
    y = X @ (rng.normal(size=p) * (rng.random(p) < 0.4)) + rng.normal(size=n)
    a, b, c, d, e = np.resize(rng.permutation(p), 5)
    if near and p >= 2:
        # The response follows the small difference, which cross-products cannot see.
        hidden = rng.normal(size=n)
        X[:, b] = X[:, a] + near * hidden
        y += rng.choice([0, 2]) * hidden
    if exact and p >= 5:
        X[:, e] = X[:, c] - rng.choice([0, 2]) * X[:, d]
    if scales:
        X *= 10.0 ** rng.integers(-8, 9, p)
    frame = pd.DataFrame(X, columns=[f"x{j}" for j in range(p)])
    for j in range(factors):
        levels = rng.integers(2, 5)
        codes = rng.permutation(n) % levels
        frame[f"f{j}"] = np.array(list("abcd"))[codes]
        y += rng.choice([0, 1]) * rng.normal(size=levels)[codes]
    frame = frame[rng.permutation(frame.columns)]
    return frame.assign(y=y * (10.0 ** rng.integers(-8, 9) if scales else 1))


def plain(p, n=200, seed=0):
    return awkward(np.random.default_rng(seed), n, p)
