"""Call kernels through ``jax.jit`` in float64, without touching the caller's JAX settings."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

_lock = threading.Lock()
# XLA otherwise stops at 256-bit vectors.
_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}


@functools.lru_cache(maxsize=256)
def _compile(kernel: Callable[..., Any], static: tuple, tree: Any, leaves: tuple) -> Any:
    shapes = jax.tree.unflatten(tree, [jax.ShapeDtypeStruct(*leaf) for leaf in leaves])
    function = jax.jit(lambda *arrays: kernel(*arrays, *static))
    return function.lower(*shapes).compile(_OPTIONS)


def call(kernel: Callable[..., Any], arrays: tuple, static: tuple = ()) -> Any:
    """Return ``kernel(*arrays, *static)`` in NumPy, compiling once for each set of shapes."""
    leaves, tree = jax.tree.flatten(arrays)
    leaves = [np.asarray(leaf) for leaf in leaves]
    # These settings are local to the thread, so each worker enters them itself.
    with jax.enable_x64(), jax.default_device("cpu"), jax.disable_jit(False), jax.debug_nans(False):
        with _lock:
            function = _compile(kernel, static, tree, tuple((a.shape, a.dtype) for a in leaves))
        return jax.tree.map(np.asarray, function(*jax.tree.unflatten(tree, leaves)))


def padded(array: np.ndarray, *lengths: int) -> np.ndarray:
    """Extend the leading axes with zeros, to one of the few shapes that are compiled."""
    if array.shape[: len(lengths)] == lengths:
        return array
    out = np.zeros(lengths + array.shape[len(lengths) :], dtype=array.dtype)
    out[tuple(map(slice, array.shape))] = array
    return out
