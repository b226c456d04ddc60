"""Check the public kernels' arguments, and choose NumPy or JAX for them."""

import operator
from types import ModuleType
from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jreg._warnings import warn_caller
from jreg.errors import InputError
from jreg.kernels._compiled import compiled_on_jax
from jreg.kernels._core.arrays import Array, namespace


class Data(NamedTuple, Generic[Array]):
    """Arrays of one library and dtype. The columns are kept apart, since one may be mapped."""

    X: Array
    y: Array
    weights: Array | None
    # What was taken off each column before it was narrowed to float32, with the response's last.
    offset: Array | None


class Folds(NamedTuple):
    of_row: Any  # each row's fold, from 0
    most: int | None  # there are at most this many, which is unknown for traced labels


def is_traced(*arrays: object) -> bool:
    return any(isinstance(array, jax.core.Tracer) for array in arrays)


def whole_number(value: Any, name: str, least: int) -> int:
    if is_traced(value):
        raise InputError(f"{name} must be static under jit; pass it in static_argnames.")
    if not hasattr(type(value), "__index__") or np.ndim(value) or operator.index(value) < least:
        raise InputError(f"{name} must be a whole number, {least} or more; found {value!r}.")
    return operator.index(value)


def read_data(
    X: ArrayLike, y: ArrayLike, weights: ArrayLike | None, intercept: bool, *others: object
) -> Data:
    """Return JAX arrays if any argument is one, unless only NumPy can keep the data's digits."""
    if np.ndim(X) != 2 or np.shape(y) != np.shape(X)[:1] or not np.shape(y)[0]:
        raise InputError(
            f"X must have shape (n, p) and y shape (n,), with n > 0; found {np.shape(X)} "
            f"and {np.shape(y)}."
        )
    if is_traced(intercept):
        raise InputError("intercept must be static under jit; pass it in static_argnames.")
    xp, offset = namespace(X, y, weights, *others), None
    columns = [floating(X, xp), floating(y, xp)]
    if xp is jnp and _is_single() and any(map(_is_double_on_host, columns)):
        if namespace(X, y) is np and not is_traced(weights, *others):
            xp = np
        else:
            columns, offset = _narrowed(columns, intercept)
    dtype = np.result_type(np.float32, *(each.dtype for each in columns))
    if xp is jnp:
        dtype = jax.dtypes.canonicalize_dtype(dtype)
    matrix, response = (xp.asarray(each, dtype) for each in columns)
    return Data(matrix, response, _read_weights(weights, len(response), dtype, xp), offset)


def floating(data: ArrayLike, xp: ModuleType = np) -> Any:
    """Return an array of floats, with NaN for masked entries. One on the host stays there."""
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(float), np.nan)
    array = data if isinstance(data, jax.Array) else np.asarray(data)
    if jnp.issubdtype(array.dtype, jnp.complexfloating):
        raise InputError("The kernels take real numbers; found complex ones.")
    if jnp.issubdtype(array.dtype, jnp.floating):
        # No factorisation works in half precision.
        return array if array.dtype.itemsize >= 4 else array.astype(np.float32)
    if xp is jnp and _is_single() and isinstance(array, np.ndarray):
        single = array.astype(np.float32)
        return single if (single == array).all() else array.astype(float)
    return array.astype(float)


def _is_single() -> bool:
    return jax.dtypes.canonicalize_dtype(np.float64) == np.float32


def _is_double_on_host(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype == np.float64


def _narrowed(columns: list[Any], intercept: bool) -> tuple[list[Any], Any]:
    """Centre the float64 columns first, so that one far from zero keeps its variation."""
    warn_caller(
        "Some of the data is float64, but JAX is set to float32, so the kernel computes in that. "
        "Call it under jax.enable_x64(), or convert the data to float32."
    )
    if not intercept:
        return columns, None
    offsets = [np.zeros(each.shape[1:], np.float32) for each in columns]
    for place, column in enumerate(columns):
        if _is_double_on_host(column):
            offsets[place] = np.where(np.isfinite(column), column, 0).mean(0).astype(np.float32)
            columns[place] = column - offsets[place]
    return columns, jnp.asarray(np.append(*offsets))


def _read_weights(weights: ArrayLike | None, n: int, dtype: Any, xp: ModuleType) -> Any:
    if weights is None:
        return None
    if np.shape(weights) != (n,):
        raise InputError(f"weights must have shape ({n},); found {np.shape(weights)}.")
    array = floating(weights)
    if isinstance(array, np.ndarray) and not ((array >= 0) & (array < np.inf)).all():
        raise InputError("weights must be finite and not negative.")
    return xp.asarray(array, dtype)


def read_masks(masks: ArrayLike, data: Data) -> Any:
    p = data.X.shape[1]
    if np.ndim(masks) != 2 or np.shape(masks)[1] != p:
        raise InputError(f"masks must have shape (models, {p}); found {np.shape(masks)}.")
    return namespace(data.X).asarray(masks).astype(bool)


def read_folds(folds: ArrayLike | None, n_folds: int | None, n: int) -> Folds:
    """Number the labels from 0. With none, the rows are dealt to ``n_folds`` folds in turn."""
    if n_folds is not None:
        n_folds = min(n, whole_number(n_folds, "n_folds", 2))
    if folds is None:
        if n_folds is None:
            raise InputError("Cross-validation needs folds, with a label per row, or n_folds.")
        return Folds(np.arange(n) % n_folds, n_folds)
    if np.shape(folds) != (n,):
        raise InputError(f"folds must have shape ({n},), a label per row; found {np.shape(folds)}.")
    if isinstance(folds, jax.core.Tracer):
        return Folds(_numbered(folds), n_folds)
    labels, index = np.unique(np.asarray(folds), return_inverse=True)
    if len(labels) > (n_folds or n):
        raise InputError(f"folds has {len(labels)} different labels, but n_folds is {n_folds}.")
    return Folds(index, len(labels))


@compiled_on_jax
def _numbered(labels: jax.Array) -> jax.Array:
    return jnp.unique(labels, return_inverse=True, size=len(labels))[1]


def counted(folds: Folds) -> int:
    if folds.most is None:
        raise InputError("The labels in folds are traced, so pass n_folds, which is static.")
    return folds.most
