"""Compile a public kernel for JAX arrays, wherever the caller has put them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jreg.kernels._core.arrays import Result, namespace
from jreg.kernels._core.batching import by_shards, varying_together


def compiled_on_jax(function: Callable[..., Result]) -> Callable[..., Result]:
    """Jit with static keywords for JAX arrays, or JAX would compile each loop on every call."""
    names = inspect.getfullargspec(function)

    @functools.wraps(function)
    def placed(*arrays: Any, **static: Any) -> Result:
        def on_one_device(*arrays: Any) -> Result:
            return function(*varying_together(arrays), **static)

        return by_shards(on_one_device, arrays, [name == "masks" for name in names.args])

    compiled = jax.jit(placed, static_argnames=names.kwonlyargs)

    def call(*arrays: object, **static: Any) -> Result:
        if namespace(*jax.tree.leaves(arrays)) is not np:
            return compiled(*arrays, **static)
        with np.errstate(all="ignore"):
            return function(*arrays, **static)

    return call
