"""Check the public kernels' arguments, and choose NumPy or JAX for them."""

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jreg.errors import InputError
from jreg.kernels._core.arrays import Array, Result, namespace


def compiled_on_jax(function: Callable[..., Result]) -> Callable[..., Result]:
    """Jit with static keywords for JAX arrays, or JAX would compile each loop on every call."""
    compiled = jax.jit(function, static_argnames=inspect.getfullargspec(function).kwonlyargs)

    def call(*arrays: object, **static: Any) -> Result:
        return (function if namespace(*arrays) is np else compiled)(*arrays, **static)

    return call


def floating(data: ArrayLike, xp: ModuleType) -> Any:
    """Return an array of floats from ``xp``, with NaN for masked entries."""
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(float), np.nan)
    array = xp.asarray(data)
    return array if xp.issubdtype(array.dtype, xp.floating) else array.astype(float)


def read_data(X: ArrayLike, y: ArrayLike, *others: ArrayLike) -> Any:
    """Return ``[X, y]``, as a JAX array if any argument is one."""
    if np.ndim(X) != 2 or np.shape(y) != np.shape(X)[:1] or not np.shape(y)[0]:
        raise InputError(
            f"X must have shape (n, p) and y shape (n,), with n > 0; found {np.shape(X)} "
            f"and {np.shape(y)}."
        )
    xp = namespace(X, y, *others)
    return xp.concatenate([floating(X, xp), floating(y, xp)[:, None]], axis=1)


def read_masks(masks: ArrayLike, data: Array) -> Array:
    p = data.shape[1] - 1
    if np.ndim(masks) != 2 or np.shape(masks)[1] != p:
        raise InputError(f"masks must have shape (models, {p}); found {np.shape(masks)}.")
    return namespace(data).asarray(masks).astype(bool)


def shifted(data: Array, intercept: bool) -> tuple[Array, Array]:
    """Return the rows that `to_triangle` takes, and their shift."""
    xp = namespace(data)
    if not intercept:
        return data, xp.zeros_like(data[0])
    shift = data.mean(axis=0)
    return xp.concatenate([xp.ones_like(data[:, :1]), data - shift[None]], axis=1), shift
