"""Add one column to a batch of models by updating cross-products: fast, but half the digits.

A state is ``(G,)``, the cross-products of the undecided columns and y given the columns taken, or
``(G, H)`` with H their cross-products on held-out rows. Once only y is left, the last matrix holds
the model's squared error. Batch axes come last.

A matrix is either one stacked array or, unrolled, a list of the rows of its upper triangle. XLA
keeps unrolled entries in registers, but compiles each operation on them separately.
"""

from typing import Any, TypeAlias

import numpy as np

from jreg.kernels._namespace import Array, namespace

State: TypeAlias = tuple[Array, ...]

# Past this bound on a scaled G's inverse, a result says nothing.
UNUSABLE = 1e11
_ROUNDINGS = 45


def unroll(state: State) -> State:
    size = len(state[0])
    return tuple([[matrix[i, j] for j in range(i, size)] for i in range(size)] for matrix in state)


def corner(matrix: Array) -> Array:
    return matrix[0][0]


def skip(state: State, width: int) -> State:
    return tuple(m[width:] if isinstance(m, list) else m[width:, width:] for m in state)


def take(state: State, width: int = 1, where: Array = 1) -> State:
    """With g = G[0, 1:], c = g / G[0, 0] and u = H[0, 1:] - H[0, 0] c / 2:

    G becomes G[1:, 1:] - c gᵀ, and H becomes H[1:, 1:] - c uᵀ - u cᵀ. The column is skipped
    instead wherever ``where`` is 0.
    """
    for _ in range(width):
        unrolled = isinstance(state[0], list)
        state = _take_unrolled(where, *state) if unrolled else _take_stacked(where, *state)
    return state


def _take_stacked(where: Array, gram: Array, held: Array | None = None) -> State:
    c = gram[0, 1:] * (where / gram[0, :1])
    gram = gram[1:, 1:] - c[:, None] * gram[0, 1:][None]
    if held is None:
        return (gram,)
    u = held[0, 1:] - held[0, :1] * c / 2
    return gram, held[1:, 1:] - c[:, None] * u[None] - u[:, None] * c[None]


def _take_unrolled(where: Array, gram: Array, held: Array | None = None) -> State:
    pivot, *g = gram[0]
    reciprocal = where / pivot
    c = [entry * reciprocal for entry in g]
    gram = [[e - c[i] * g[j] for j, e in enumerate(row, i)] for i, row in enumerate(gram[1:])]
    if held is None:
        return (gram,)
    half = held[0][0] / 2
    u = [entry - half * ci for entry, ci in zip(held[0][1:], c, strict=True)]
    return gram, [
        [e - c[i] * u[j] - u[i] * c[j] for j, e in enumerate(row, i)]
        for i, row in enumerate(held[1:])
    ]


def inverse_trace(gram: Array) -> Array:
    """The trace of G⁻¹, or infinity where G is not positive definite."""
    xp = namespace(gram)
    identity = xp.eye(len(gram), dtype=gram.dtype).reshape(gram.shape[:2] + (1,) * (gram.ndim - 2))
    # With the identity as H, its corner is the squared length of the pivot's coefficients.
    state: State = (gram, xp.broadcast_to(identity, gram.shape))
    trace = xp.zeros(gram.shape[2:], dtype=gram.dtype)
    for _ in range(len(gram)):
        pivot, length = map(corner, state)
        trace = trace + xp.where(pivot > 0, xp.abs(length) / pivot, xp.inf)
        state = take(state)
    return trace


def margin(
    inverse_bound: Array,
    response: Array,
    held: tuple[Array, Array] | None = None,
    dtype: Any = np.float64,
) -> Array:
    """Bound the rounding error of any subset's squared error.

    The columns are scaled so that G's diagonal is at most 1, ``inverse_bound`` is at least the
    norm of G⁻¹ and ``response`` is G's entry for y. ``held`` is the trace of H over the columns,
    and its entry for y. The RSS is stationary in the coefficients, but a held-out error is not,
    which costs it the further square root.
    """
    rounding = _ROUNDINGS * float(np.finfo(dtype).eps)
    if held is None:
        return rounding * inverse_bound * response
    amplification = inverse_bound * namespace(inverse_bound).sqrt(inverse_bound)
    return rounding * amplification * (held[0] * response + held[1])
