"""Every public kernel, on either library and under JAX's transformations."""

import os
import re
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose

import jreg
from jreg import kernels
from tests.data import ROOT
from tests.kernels.inputs import FOLDS, MASKS, arrays

CALLS = {
    "least_squares": lambda X, y: kernels.least_squares(X, y),
    "fit_subsets": lambda X, y: kernels.fit_subsets(X, y, MASKS),
    "cv_subsets": lambda X, y: kernels.cv_subsets(X, y, MASKS, FOLDS),
    "all_subsets": lambda X, y: kernels.all_subsets(X, y),
    "vif": lambda X, y: kernels.vif(X),
    "best_subsets": lambda X, y: kernels.best_subsets(X, y, 3),
    "fit_degrees": lambda X, y: kernels.fit_degrees(X[:, 0], y, 2, FOLDS),
}
each_kernel = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@each_kernel
def test_jax_equals_numpy_on_aliased_and_missing_data(call):
    X, y = arrays()
    X[:, 3] = X[:, 0] + X[:, 1]
    result = call(jnp.asarray(X), jnp.asarray(y))
    chex.assert_trees_all_close(result, call(X, y), rtol=1e-9, atol=1e-12)
    X[5, 0] = np.nan
    for result in (call(X, y), call(jnp.asarray(X), jnp.asarray(y))):
        assert np.isnan(result[1 if len(result) > 1 else 0]).all()


@each_kernel
def test_vmap(call):
    problems = [arrays(seed) for seed in range(3)]
    batched = jax.jit(jax.vmap(call))(*map(np.stack, zip(*problems, strict=True)))
    expected = jax.tree.map(lambda *each: np.stack(each), *(call(*problem) for problem in problems))
    chex.assert_trees_all_close(batched, expected, rtol=1e-9, atol=1e-12)


@each_kernel
def test_grad(call):
    def floats(X, y):
        return [jnp.nan_to_num(each) for each in call(X, y) if each.dtype == jnp.float64]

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


@each_kernel
@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
def test_float32_stays_float32(call, array):
    X, y = arrays()
    result = (call if array is np.asarray else jax.jit(call))(
        *(array(a, np.float32) for a in (X, y))
    )
    assert {field.dtype.name for field in result} <= {"float32", "int64", "bool"}
    chex.assert_trees_all_close(result, call(X, y), rtol=2e-4, atol=1e-5)


def test_shapes_are_checked():
    X, y = arrays()
    for call, message in [
        (lambda: kernels.least_squares(X, y[1:]), "X must have shape"),
        (lambda: kernels.fit_subsets(X, y, MASKS[:, 1:]), "masks must have shape"),
        (lambda: kernels.cv_subsets(X, y, MASKS, FOLDS[1:]), "folds must have shape"),
        (lambda: kernels.all_subsets(*arrays(p=40)), "40 columns"),
        (lambda: kernels.vif(y), "X must have shape"),
        (lambda: kernels.vif(X, weights=y[1:]), "weights must have shape"),
        (lambda: kernels.vif(X, weights=-np.abs(y)), "not negative"),
        (lambda: kernels.vif(X * 1j), "real numbers"),
        (lambda: kernels.cv_subsets(X, y, MASKS, FOLDS, n_folds=2), "3 different labels"),
        (lambda: kernels.best_subsets(*arrays(p=41)), "41 columns"),
        (lambda: kernels.best_subsets(X, y, 17), "at most 16"),
        (lambda: kernels.best_subsets(X, y, 1.5), "whole number"),
        (lambda: kernels.best_subsets(X, y, criterion="r2"), "must be one of"),
        (lambda: kernels.best_subsets(X, y, criterion="cv"), "needs folds"),
        (lambda: kernels.best_subsets(X, y, folds=FOLDS), "need criterion"),
        (lambda: jax.jit(kernels.best_subsets)(X, y, 2), "top must be static"),
        (lambda: jax.jit(lambda f: kernels.fit_degrees(y, y, 2, f))(FOLDS), "pass n_folds"),
    ]:
        with pytest.raises(jreg.InputError, match=message):
            call()


WEIGHTED = {
    "least_squares": lambda X, y, f, w: kernels.least_squares(X, y, weights=w),
    "vif": lambda X, y, f, w: kernels.vif(X, weights=w),
    "fit_subsets": lambda X, y, f, w: kernels.fit_subsets(X, y, MASKS, weights=w),
    "cv_subsets": lambda X, y, f, w: kernels.cv_subsets(X, y, MASKS, f, weights=w),
    "all_subsets": lambda X, y, f, w: kernels.all_subsets(X, y, weights=w),
    "best_subsets": lambda X, y, f, w: kernels.best_subsets(X, y, 2, "cv", f, 3, weights=w),
    "fit_degrees": lambda X, y, f, w: kernels.fit_degrees(X[:, 0], y, 2, f, 3, weights=w),
}
each_weighted = pytest.mark.parametrize("call", WEIGHTED.values(), ids=WEIGHTED)


@each_weighted
def test_rows_of_weight_zero_are_padding(call):
    X, y = arrays()
    weights = np.where(np.arange(24) < 18, np.linspace(0.5, 3, 24), 0)
    expected = call(X[:18], y[:18], FOLDS[:18], weights[:18])
    X[18:] = np.nan
    chex.assert_trees_all_close(call(X, y, FOLDS, weights), expected, rtol=1e-9, atol=1e-12)


@each_weighted
def test_shard_map_accepts_a_response_or_weights_that_alone_vary(call):
    X, y = arrays()
    mesh = jax.sharding.AbstractMesh((4,), ("items",), (jax.sharding.AxisType.Auto,))
    items = jax.P("items")
    for own in (lambda y: call(X, y, FOLDS, None), lambda w: call(X, y, FOLDS, w)):
        mapped = jax.shard_map(jax.vmap(own), mesh=mesh, in_specs=items, out_specs=items)
        assert all(len(field) == 8 for field in jax.eval_shape(mapped, np.ones((8, 24))))


def test_sharded_arguments_on_four_devices():
    four = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-m", "tests.kernels.sharded"], env=four, cwd=ROOT, check=True)


def timestamps():
    X, y = arrays()
    X[:, 0] = 1.7e9 + np.arange(24.0) * 60
    return X, y + np.arange(24) / 10


def test_float64_data_keeps_its_digits_beside_a_jax_argument():
    X, y = timestamps()
    with jax.enable_x64(False):
        fits = kernels.fit_subsets(X, y, jnp.asarray(MASKS), weights=jnp.ones(24))
        errors = kernels.cv_subsets(X, y, MASKS, jnp.asarray(FOLDS))
    chex.assert_trees_all_close(fits, kernels.fit_subsets(X, y, MASKS), rtol=1e-12)
    chex.assert_trees_all_equal(errors, kernels.cv_subsets(X, y, MASKS, FOLDS))


def test_float64_data_in_a_float32_trace_warns_and_keeps_a_timestamp():
    X, y = timestamps()
    with jax.enable_x64(False), pytest.warns(UserWarning, match="enable_x64"):
        fit = jax.jit(lambda y: kernels.least_squares(X, y))(y)
    chex.assert_trees_all_close(fit, kernels.least_squares(X, y), rtol=1e-4)


def test_mapping_over_responses_factorises_the_columns_once():
    X, _ = arrays()
    responses = np.random.default_rng(0).normal(size=(7, 24))
    mapped = jax.jit(jax.vmap(lambda y: kernels.least_squares(X, y).coef))
    assert not re.search(r"7x24x[2-9]", mapped.lower(responses).as_text())
    expected = np.linalg.lstsq(np.column_stack([np.ones(24), X]), responses.T)[0]
    assert_allclose(mapped(responses), expected.T, rtol=1e-9)


def test_gradients_are_finite_for_an_exact_fit_a_constant_column_and_a_weight_of_zero():
    X, _ = arrays()
    X[:, 2], weights = 5, np.arange(24.0)

    def total(X, y, weights):
        fields = [
            each for each in WEIGHTED["fit_subsets"](X, y, None, weights) if each.dtype == float
        ]
        return sum(jnp.where(jnp.isfinite(each), each, 0).sum() for each in fields)

    chex.assert_tree_all_finite(jax.jit(jax.grad(total, (0, 1, 2)))(X, 2 * X[:, 0], weights))
