"""Small inputs for the public kernels."""

import numpy as np

from tests.problems import awkward

P = 4
MASKS = (np.arange(2**P)[:, None] >> np.arange(P) & 1).astype(bool)
FOLDS = np.arange(24) % 3 * 7 - 1


def arrays(seed=0, p=P, **flaws):
    frame = awkward(np.random.default_rng(seed), 24, p, **flaws)
    return frame.to_numpy()[:, :-1].copy(), frame.y.to_numpy()
