"""The public kernels, on NumPy and under JAX's transformations."""

import os
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.test_util import check_grads
from numpy.testing import assert_allclose

import jreg
from benchmarks.batched import refitted
from jreg import kernels
from jreg.kernels import _lapack
from jreg.kernels.solve import back_substitute
from tests.brute import Oracle
from tests.problems import awkward

P = 4
MASKS = (np.arange(2**P)[:, None] >> np.arange(P) & 1).astype(bool)
FOLDS = np.arange(24) % 3 * 7 - 1
CALLS = {
    "least_squares": lambda X, y: kernels.least_squares(X, y),
    "fit_subsets": lambda X, y: kernels.fit_subsets(X, y, MASKS),
    "cv_subsets": lambda X, y: kernels.cv_subsets(X, y, MASKS, FOLDS),
    "all_subsets": lambda X, y: kernels.all_subsets(X, y),
    "vif": lambda X, y: kernels.vif(X),
}
each_kernel = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@pytest.fixture(autouse=True)
def strict_float64():
    with jax.enable_x64(), jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


def arrays(seed=0, p=P, **flaws):
    frame = awkward(np.random.default_rng(seed), 24, p, **flaws)
    return frame.to_numpy()[:, :-1].copy(), frame.y.to_numpy()


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from([0, 1e-4, 3e-6]), st.booleans(), st.booleans())
def test_against_brute_force(seed, near, exact, intercept):
    frame = awkward(np.random.default_rng(seed), 24, 5, near=near, exact=exact, scales=True)
    X, y, names = frame.to_numpy()[:, :-1], frame.y.to_numpy(), frame.columns[:-1]
    masks = (np.arange(32)[:, None] >> np.arange(5) & 1).astype(bool)
    oracle = Oracle(frame, list(names), intercept=intercept, folds=FOLDS)
    models = [list(names[mask]) for mask in masks]
    rtol = 1e-9 + (1e-12 / near if near else 0)

    fits = kernels.fit_subsets(X, y, masks, intercept)
    assert fits.rank.tolist() == [oracle.rank(terms) for terms in models]
    for name in ("rss", "aic", "bic"):
        expected = [oracle.criteria(terms)[name] for terms in models]
        assert_allclose(getattr(fits, name), expected, rtol, 0 if name == "rss" else 24 * rtol)
    ranked = [oracle.is_ranked(terms) for terms in models]
    vifs = [
        oracle.max_vif(terms) if ok else np.inf for terms, ok in zip(models, ranked, strict=True)
    ]
    assert_allclose(fits.max_vif, vifs, rtol)
    design = np.column_stack([np.ones(24), X]) if intercept else X
    assert_allclose(((y - fits.coef @ design.T) ** 2).sum(axis=1), fits.rss, rtol)
    assert_allclose(kernels.all_subsets(X, y, intercept).rss, fits.rss, rtol)
    cv = kernels.cv_subsets(X, y, masks, FOLDS, intercept).cv
    assert_allclose(cv, [oracle.cv(terms) for terms in models], rtol)


@pytest.mark.parametrize("intercept", [True, False])
def test_least_squares_by_the_normal_equations(intercept):
    X, y = arrays()
    design = np.column_stack([np.ones(24), X]) if intercept else X
    inverse = np.linalg.inv(design.T @ design)
    fit = kernels.least_squares(X, y, intercept)
    assert_allclose(fit.coef, inverse @ design.T @ y)
    assert_allclose(fit.std_error, np.sqrt(np.diag(inverse) * fit.rss / (24 - len(inverse))))


def test_vif_is_the_diagonal_of_the_inverse_correlation():
    X, _ = arrays()
    expected = np.diag(np.linalg.inv(np.corrcoef(X.T)))
    assert_allclose(kernels.vif(X).vif, expected)
    extended = np.column_stack([X, X[:, 0] - X[:, 2], np.ones(24)])
    assert_allclose(
        kernels.vif(extended).vif, [np.inf, expected[1], np.inf, expected[3], np.inf, np.inf]
    )


class TestVariants(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True)
    def test_jax_equals_numpy(self):
        X, y = arrays()
        X[:, 3] = X[:, 0] + X[:, 1]
        for call in CALLS.values():
            result = self.variant(call)(jnp.asarray(X), jnp.asarray(y))
            chex.assert_trees_all_close(result, call(X, y), rtol=1e-9, atol=1e-12)


@each_kernel
def test_vmap(call):
    problems = [arrays(seed) for seed in range(3)]
    batched = jax.jit(jax.vmap(call))(*map(np.stack, zip(*problems, strict=True)))
    expected = jax.tree.map(lambda *each: np.stack(each), *(call(*problem) for problem in problems))
    chex.assert_trees_all_close(batched, expected, rtol=1e-9, atol=1e-12)


@each_kernel
def test_grad(call):
    def floats(X, y):
        return [field for field in call(X, y) if jnp.issubdtype(field.dtype, jnp.floating)]

    check_grads(jax.jit(floats), tuple(map(jnp.asarray, arrays())), order=1, eps=1e-6)


def test_gradient_beside_an_aliased_column_and_hessian():
    X, y = arrays()
    X[:, 3] = X[:, 0] + X[:, 1]
    design = np.column_stack([np.ones(24), X])
    annihilator = np.eye(24) - design @ np.linalg.pinv(design, rcond=1e-10)
    for rss in (
        lambda y: kernels.least_squares(X, y).rss,
        lambda y: kernels.fit_subsets(X, y, MASKS).rss[-1],
        lambda y: kernels.all_subsets(X, y).rss[-1],
    ):
        assert_allclose(jax.jit(jax.grad(rss))(y), 2 * annihilator @ y, atol=1e-10)
    hessian = jax.jit(jax.hessian(lambda y: kernels.least_squares(X[:, :3], y).rss))(y)
    assert_allclose(hessian, 2 * annihilator, atol=1e-9)


def test_traced_masks_and_folds_compile_once():
    chex.clear_trace_counter()
    cv = jax.jit(chex.assert_max_traces(lambda *args: kernels.cv_subsets(*args).cv, n=1))
    for seed, folds in enumerate([FOLDS, np.arange(24)]):
        arguments = (*arrays(seed), MASKS, folds)
        assert_allclose(cv(*arguments), kernels.cv_subsets(*arguments).cv)
    X, y = arrays()
    traced = jax.jit(jax.grad(lambda y, folds: kernels.cv_subsets(X, y, MASKS, folds).cv.sum()))
    fixed = jax.jit(jax.grad(lambda y: kernels.cv_subsets(X, y, MASKS, FOLDS).cv.sum()))
    assert_allclose(traced(y, FOLDS), fixed(y))


@each_kernel
@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
def test_float32_stays_float32(call, array):
    X, y = arrays()
    result = (call if array is np.asarray else jax.jit(call))(
        *(array(a, np.float32) for a in (X, y))
    )
    assert {field.dtype.name for field in result} <= {"float32", "int64"}
    chex.assert_trees_all_close(result, call(X, y), rtol=2e-4, atol=1e-5)


def test_float32_keeps_a_large_intercept():
    with jax.enable_x64(False):
        x = jnp.arange(10_000.0)
        assert_allclose(kernels.least_squares(x[:, None], 2020 + x).coef, [2020, 1], rtol=1e-5)


@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
def test_more_models_than_one_batch(array):
    X, y = arrays(p=13)
    masks = (np.arange(2**13)[:, None] >> np.arange(13) & 1).astype(bool)
    everything = kernels.all_subsets if array is np.asarray else jax.jit(kernels.all_subsets)
    assert_allclose(everything(array(X), y).rss, kernels.fit_subsets(array(X), y, masks).rss)


def test_more_columns_than_rows():
    X, y = arrays(p=30)
    fit = kernels.least_squares(X, y)
    assert (fit.rank, fit.rss) == (24, 0)


def test_shapes_are_checked():
    X, y = arrays()
    for call, message in [
        (lambda: kernels.least_squares(X, y[1:]), "X must have shape"),
        (lambda: kernels.fit_subsets(X, y, MASKS[:, 1:]), "masks must have shape"),
        (lambda: kernels.cv_subsets(X, y, MASKS, FOLDS[1:]), "folds must have shape"),
        (lambda: kernels.all_subsets(*arrays(p=40)), "40 columns"),
        (lambda: kernels.vif(y), "X must have shape"),
    ]:
        with pytest.raises(jreg.InputError, match=message):
            call()


@pytest.mark.parametrize("shape", [(0, 0), (1, 1), (130, 130), (2, 100, 100), (10, 20, 7, 7)])
def test_back_substitution_by_rows_and_by_blocks(shape):
    rng = np.random.default_rng(0)
    upper = np.triu(rng.normal(size=shape)) + 20 * np.eye(shape[-1])
    right = rng.normal(size=(*shape[:-1], 3))
    assert_allclose(upper @ back_substitute(upper, right), right, atol=1e-12)


def test_the_program_does_not_grow_with_the_degree():
    def length(degree):
        return str(jax.make_jaxpr(kernels.fit_degrees, 2)(*arrays()[0].T[:2], degree)).count(" = ")

    assert length(20) == length(3)


def test_condition_numbers_of_high_degrees():
    # On Chebyshev nodes, the standardized powers stay within the reach of an SVD.
    x = np.cos(np.pi * (np.arange(200) + 0.5) / 200)
    powers = np.vander(x / x.std(ddof=1), 28, increasing=True)
    expected = [np.linalg.cond(powers[:, :columns]) for columns in range(1, 29)]
    assert_allclose(kernels.fit_degrees(x, x, 27).cond_standardized, expected, rtol=1e-4)


@pytest.mark.parametrize("folds", [11, 23, 100, 129])
@pytest.mark.parametrize("n", [150, 2000])
def test_degrees_under_many_folds(n, folds):
    x, y = np.random.default_rng(folds).normal(size=(2, n))
    fold = np.arange(n) % folds
    expected = [refitted(np.vander(x, columns), y, fold) for columns in range(1, 6)]
    found = jreg.polynomial("y ~ x", {"x": x, "y": y}, 4, folds=fold)
    assert_allclose(found.table.cv, expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("n", "p", "near"),
    [(60, 5, 1), (60, 5, 0.03), (60, 5, 0.02), (60, 5, 1e-3), (700, 470, 1), (700, 470, 1e-3)],
)
def test_folds_keep_their_digits_whether_solved_by_cross_products_or_by_qr(n, p, near):
    values = np.random.default_rng(0).normal(size=(n, p + 1))
    values[:, 1] = values[:, 0] + near * values[:, 1]
    frame = pd.DataFrame(values).add_prefix("x")
    fold = np.arange(n) % 10
    design = np.column_stack([np.ones(n), values[:, :-1]])
    found = jreg.cross_validate(f"x{p} ~ .", frame, fold)
    assert_allclose(found.cv, refitted(design, values[:, -1], fold), rtol=1e-12)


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
        lambda a: _lapack.qr(a),
        lambda a: _lapack.upper_factor(a),
        lambda a: _lapack.solve_upper(a[..., :3, :] + 3 * np.eye(3)[None], a[..., 2:, :]),
        lambda a: _lapack.eigh(a.mT @ a)[0],
    ],
)
def test_the_factorisations_derivatives_against_differences(function):
    matrices = jax.numpy.asarray(np.random.default_rng(0).normal(size=(2, 5, 3)))
    check_grads(jax.jit(function), (matrices,), order=2)
