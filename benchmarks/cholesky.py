"""The peer for enumeration: a Cholesky factorisation per subset, under ``vmap``."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.case import timed
from jreg._threads import core_count


def _explained(matrix, vector):
    z = jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(matrix), vector, lower=True)
    return z @ z


def masked(gram, mask):
    matrix = jnp.where(mask[:, None] & mask, gram[:-1, :-1], jnp.eye(len(mask)))
    return gram[-1, -1] - _explained(matrix, jnp.where(mask, gram[:-1, -1], 0))


def gathered(gram, columns):
    return gram[-1, -1] - _explained(gram[columns[:, None], columns], gram[columns, -1])


def score(one, frame, subsets, batch, threads=1):
    """Return the seconds per subset, warm, and each subset's RSS."""
    centred = frame.to_numpy() - frame.to_numpy().mean(axis=0)
    gram = centred.T @ centred
    function = jax.jit(lambda g, part: jax.lax.map(lambda s: one(g, s), part, batch_size=batch))

    def run(part):
        with jax.enable_x64(), jax.default_device("cpu"):
            return np.asarray(function(gram, part))

    parts = np.array_split(subsets, threads)
    with ThreadPoolExecutor(threads) as pool:
        seconds, rss = min(
            (timed(lambda: list(pool.map(run, parts))) for _ in range(3)), key=lambda r: r[0]
        )
    return seconds / len(subsets), np.concatenate(rss)


def seconds_per_model(frame, masks):
    """The best over batch sizes, from one host thread and from one per core."""
    one = min(score(masked, frame, masks, batch)[0] for batch in (64, 256, 1024))
    # Larger batches go to jaxlib's own pool, which deadlocks when every core calls it at once.
    every = min(score(masked, frame, masks, batch, core_count())[0] for batch in (4, 8, 16))
    return {"`vmap` Cholesky": one, "the same, a thread per core": every}
