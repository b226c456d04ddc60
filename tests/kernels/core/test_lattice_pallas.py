"""The Pallas screens equal the plain ones: on a Hopper GPU if there is one, or else interpreted."""

import contextlib

import jax
import numpy as np
import pytest
from jax._src.pallas.mosaic_gpu.interpret.params import force_gpu_interpret_mode
from jax.experimental.pallas import mosaic_gpu

from jreg._engine.runtime.runner import Runner
from jreg._engine.search.screens.products import poison
from jreg.kernels._core import lattice, lattice_pallas
from jreg.kernels._core.lattice import Shape


@contextlib.contextmanager
def running_pallas():
    with contextlib.ExitStack() as stack:
        # The interpreter calls back from other threads, which see only the global setting.
        stack.callback(jax.config.update, "jax_enable_x64", jax.config.jax_enable_x64)
        jax.config.update("jax_enable_x64", True)
        if not Runner(jax.devices()).has_pallas:
            stack.enter_context(force_gpu_interpret_mode())
            # The interpreter has no layouts, and in JAX 0.10 it does not know this hint.
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            patch.setattr(mosaic_gpu, "layout_cast", lambda value, layout: value)
        yield


def arguments(shape, dtype, cross_validated):
    """Make three nodes with their limits. Under CV, the last of three folds is padding."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2, 3, 3, 60, sum(shape.widths) + 1)) / 8
    gram, held = (rows.mT @ rows).astype(dtype)
    # The last node may not take the first column.
    poison(gram, np.eye(3, sum(shape.widths), -2, dtype=bool))
    limits = rng.random((3, (len(shape.widths) + 1) * shape.extras)).astype(dtype)
    return ((gram, held), limits, 2) if cross_validated else (gram[:, 0], limits)


@pytest.mark.parametrize("name", ["least_slack", "held_out_slack"])
@pytest.mark.parametrize(
    ("shape", "branching", "dtype"),
    [
        (Shape((1, 2), (3, 2), (2, 1)), 3, "f8"),
        (Shape((2, 1, 3), (4,), (3, 1)), 4, "f4"),
        (Shape((), (1,), (3,)), 1, "f8"),
    ],
)
def test_each_branch_has_the_plain_kernels_slack(name, shape, branching, dtype):
    given = arguments(shape, dtype, name == "held_out_slack")
    with np.errstate(all="ignore"):
        expected = getattr(lattice, name)(*given, shape, branching).reshape(3, -1)
    kernel = jax.jit(lambda *given: getattr(lattice_pallas, name)(*given, shape, branching))
    with running_pallas():
        found = np.asarray(kernel(*given)).reshape(3, -1)
    rounding = 100 * np.finfo(dtype).eps
    assert found.dtype == dtype
    np.testing.assert_allclose(found, expected, rtol=rounding, atol=rounding)
