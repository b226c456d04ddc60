"""Every public kernel, on either library and under JAX's transformations."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose

import jreg
from jreg import kernels
from tests.kernels.inputs import FOLDS, MASKS, arrays

CALLS = {
    "least_squares": lambda X, y: kernels.least_squares(X, y),
    "fit_subsets": lambda X, y: kernels.fit_subsets(X, y, MASKS),
    "cv_subsets": lambda X, y: kernels.cv_subsets(X, y, MASKS, FOLDS),
    "all_subsets": lambda X, y: kernels.all_subsets(X, y),
    "vif": lambda X, y: kernels.vif(X),
}
each_kernel = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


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


@each_kernel
@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
def test_float32_stays_float32(call, array):
    X, y = arrays()
    result = (call if array is np.asarray else jax.jit(call))(
        *(array(a, np.float32) for a in (X, y))
    )
    assert {field.dtype.name for field in result} <= {"float32", "int64"}
    chex.assert_trees_all_close(result, call(X, y), rtol=2e-4, atol=1e-5)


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
