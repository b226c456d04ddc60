"""Run these tests under the strictest of JAX's settings."""

import jax
import pytest


@pytest.fixture(autouse=True)
def strict_float64():
    with jax.enable_x64(), jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


@pytest.fixture(autouse=True, scope="package")
def quick_compilation():
    """These tests compile many programs, and run each once on a few rows."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
