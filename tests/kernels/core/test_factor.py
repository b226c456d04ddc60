"""JAX's factorisations, by LAPACK and in plain code."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.test_util import check_grads

from jreg.kernels._core import factor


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
        lambda a: factor.qr(a),
        lambda a: factor.upper_factor(a),
        lambda a: factor.solve_upper(a[..., :3, :] + 3 * np.eye(3)[None], a[..., 2:, :]),
        lambda a: factor.largest_eigenvalue(a.mT @ a),
    ],
)
def test_the_factorisations_derivatives_against_differences(function):
    matrices = jax.numpy.asarray(np.random.default_rng(0).normal(size=(2, 5, 3)))
    check_grads(jax.jit(function), (matrices,), order=2)


@pytest.mark.parametrize("shape", [(1, 1), (7, 4), (3, 5), (25, 9)])
def test_plain_qr_of_columns_in_any_units_and_of_any_rank(shape):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3, 50, *shape))
    rows[0, :, :, 0], rows[1, :, :, -1] = 0, rows[1, :, :, 0]
    units = 10.0 ** rng.integers(-200, 200, size=(3, 50, 1, shape[1]))
    q, r = map(np.asarray, jax.jit(jax.vmap(factor.qr))(rows * units))
    assert not np.tril(r, -1).any()
    assert np.abs(q @ (r / units) - rows).max() < 1e-14
    assert np.abs(q.mT @ q - np.eye(min(shape))).max() < 1e-14


@pytest.mark.parametrize("size", [1, 2, 13])
def test_plain_substitution_and_eigenvalues_with_ties(size):
    rows = np.random.default_rng(0).normal(size=(300, size, size))
    upper = np.triu(rows) + 9 * np.eye(size)
    assert np.abs(upper @ np.asarray(jax.jit(factor.solve_upper)(upper, rows)) - rows).max() < 1e-14
    rows[0], rows[1], rows[2], rows[3] = 0, 1, np.eye(size), np.diag(np.arange(size) % 3)
    rows[4] = np.eye(size) + 1e-9 * rows[4]
    gram = rows.mT @ rows
    expected = np.linalg.eigvalsh(gram)[:, -1]
    np.testing.assert_allclose(jax.jit(factor.largest_eigenvalue)(gram), expected, rtol=1e-14)


def test_a_tall_matrix_keeps_its_digits_whether_or_not_cross_products_would():
    compress, rows = jax.jit(factor.compress), np.random.default_rng(0).normal(size=(2000, 3))
    for gap, unit in [(1, 1), (1e-6, 1), (1, 1e-170), (1, 1e170)]:
        own = np.column_stack([rows[:, :2], rows[:, 0] + gap * rows[:, 2]]) * unit
        expected = np.abs(np.linalg.qr(own, mode="r"))
        np.testing.assert_allclose(np.abs(np.diag(compress(own))), np.diag(expected), rtol=1e-9)


def test_plain_qr_of_many_copies_of_a_column():
    # Each copy's residual is the rounding error of the one before, until its squares underflow.
    rows = np.random.default_rng(0).normal(size=(500, 20, 2)).astype(np.float32)[..., [0] * 9 + [1]]
    upper = np.asarray(jax.jit(factor.compress)(rows))
    assert np.abs(upper.mT @ upper - rows.mT @ rows).max() < 1e-4
