"""The Pallas screens equal the plain ones: on a Hopper GPU if there is one, or else interpreted."""

import contextlib

import jax
import numpy as np
import pytest
from jax._src.pallas.mosaic_gpu.interpret.params import force_gpu_interpret_mode
from jax.experimental.pallas import mosaic_gpu

from jreg._engine import compiled
from jreg.kernels import lattice, lattice_pallas
from jreg.kernels.lattice import Shape

SHAPES = [Shape((1, 2), (1, 2), (2, 1)), Shape((1,) * 6, (), (1, 1)), Shape((), (1,), (3,))]


@contextlib.contextmanager
def running_pallas():
    with contextlib.ExitStack() as stack:
        if not compiled.has_pallas(jax.devices()[0]):
            stack.enter_context(force_gpu_interpret_mode())
            # The interpreter has no layouts, and in JAX 0.10 it does not know this hint.
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            patch.setattr(mosaic_gpu, "layout_cast", lambda value, layout: value)
        yield


def arguments(shape, dtype, cross_validated):
    """Three nodes with their limits. Under CV, the last of three folds is padding."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2, 3, 3, 40, sum(shape.widths) + 1)) / 6
    gram, held = (rows.mT @ rows).astype(dtype)
    limits = rng.random((3, (len(shape.widths) + 1) * shape.extras)).astype(dtype)
    return ((gram, held), limits, 2) if cross_validated else (gram[:, 0], limits)


@pytest.mark.parametrize("name", ["least_slack", "held_out_slack"])
@pytest.mark.parametrize(("shape", "dtype"), list(zip(SHAPES, ["f8", "f4", "f8"], strict=True)))
def test_each_branch_has_the_plain_kernels_slack(name, shape, dtype):
    given = arguments(shape, dtype, name == "held_out_slack")
    branching = min(len(shape.doubled + shape.flagged), 4)
    expected = getattr(lattice, name)(*given, shape, branching)
    kernel = jax.jit(lambda *given: getattr(lattice_pallas, name)(*given, shape, branching))
    with jax.enable_x64(), running_pallas():
        found = np.asarray(kernel(*given))
    assert found.dtype == dtype
    np.testing.assert_allclose(found, expected, rtol=0, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", ["least_slack", "held_out_slack"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_kernels_lower_for_cuda(name, dtype):
    shape = Shape((1,) * 5, (1,) * 4, (1,) * 5)
    kernel = jax.jit(lambda *given: getattr(lattice_pallas, name)(*given, shape, 9))
    with jax.enable_x64():
        traced = kernel.trace(*arguments(shape, dtype, name == "held_out_slack"))
        assert "mosaic_gpu" in traced.lower(lowering_platforms=("cuda",)).as_text()
