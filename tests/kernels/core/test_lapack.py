"""JAX's factorisations, one matrix at a time."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.test_util import check_grads

from jreg.kernels._core import lapack


def test_batches_of_factorisations_at_once_do_not_hang():
    script = (
        "import jax, numpy as np; from jreg import kernels;"
        "X = np.random.default_rng(0).normal(size=(4, 3000, 30, 12));"
        "each = jax.vmap(lambda X: kernels.least_squares(X[:, 1:], X[:, 0]).rss);"
        "jax.block_until_ready(jax.jit(lambda X: [each(part) for part in X])(X))"
    )
    # The pool has a thread for each of two cores, whatever the machine.
    two = os.environ | {"PJRT_NPROC": "2", "JAX_PLATFORMS": "cpu"}
    assert subprocess.run([sys.executable, "-c", script], env=two, timeout=120).returncode == 0


@pytest.mark.parametrize(
    "function",
    [
        lambda a: lapack.qr(a),
        lambda a: lapack.upper_factor(a),
        lambda a: lapack.solve_upper(a[..., :3, :] + 3 * np.eye(3)[None], a[..., 2:, :]),
        lambda a: lapack.eigh(a.mT @ a)[0],
    ],
)
def test_the_factorisations_derivatives_against_differences(function):
    matrices = jax.numpy.asarray(np.random.default_rng(0).normal(size=(2, 5, 3)))
    check_grads(jax.jit(function), (matrices,), order=2)
