"""Call kernels through ``jax.jit`` in float64, without touching the caller's JAX settings."""

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

_lock = threading.Lock()


@functools.lru_cache(maxsize=256)
def _compile(kernel: Callable[..., Any], static: Hashable, tree: Any, leaves: Hashable) -> Any:
    shapes = tree.unflatten(jax.ShapeDtypeStruct(*leaf) for leaf in leaves)  # type: ignore[attr-defined]
    function = jax.jit(lambda *arrays: kernel(*arrays, *static))  # type: ignore[misc]
    # XLA otherwise stops at 256-bit vectors.
    return function.lower(*shapes).compile({"xla_cpu_prefer_vector_width": 512})


def call(kernel: Callable[..., Any], arrays: tuple, static: tuple = ()) -> Any:
    """Return ``kernel(*arrays, *static)`` as NumPy arrays, compiling once for each set of shapes."""
    leaves, tree = jax.tree.flatten(arrays)
    leaves = [np.asarray(leaf) for leaf in leaves]
    # These settings are local to the thread, so each worker enters them itself.
    with jax.enable_x64(), jax.default_device("cpu"), jax.disable_jit(False), jax.debug_nans(False):
        with _lock:
            function = _compile(kernel, static, tree, tuple((a.shape, a.dtype) for a in leaves))
        return jax.tree.map(np.asarray, function(*tree.unflatten(leaves)))


def padded(array: np.ndarray, *lengths: int) -> np.ndarray:
    """Extend the leading axes with zeros, to one of the few shapes that are compiled."""
    if array.shape[: len(lengths)] == lengths:
        return array
    out = np.zeros(lengths + array.shape[len(lengths) :], dtype=array.dtype)
    out[tuple(map(slice, array.shape))] = array
    return out
