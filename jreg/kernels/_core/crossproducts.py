"""Add one column to a batch of models by updating cross-products, which is fast but loses digits.

A state is ``(G,)``, the cross-products of the undecided columns and y given the columns taken, or
``(G, H)``, where H holds their cross-products on held-out rows. Once only y is left, the last
matrix holds the model's error. Batch axes come last.

A matrix is either one stacked array or, unrolled, a list of the rows of its upper triangle. XLA
keeps unrolled entries in registers, but compiles each operation on them separately.
"""

from typing import Any, TypeAlias, TypeVar

import jax
import numpy as np

from jreg.kernels._core.arrays import Array, Numbers, namespace

Unrolled: TypeAlias = list[list[Array]]
Matrix = TypeVar("Matrix", np.ndarray, jax.Array, list)
State: TypeAlias = tuple[Matrix, ...]

# An RSS's margin is this many times eps |G⁻¹| yᵀy. For eliminating up to three columns that is a
# proof to first order, even with a GPU's float32 division, which is good to 2 ulp only. For more it
# is a probabilistic allowance, of eight standard deviations at 26. docs/design.md derives both.
_ROUNDINGS = 45
# Past this bound on |G⁻¹|, float64's margin is over 1e-3 of yᵀy, and a screen abstains.
UNUSABLE = 1e11


def unroll(state: State[Array]) -> tuple[Unrolled[Array], ...]:
    size = len(state[0])
    return tuple([[matrix[i, j] for j in range(i, size)] for i in range(size)] for matrix in state)


def corner(matrix: Array | Unrolled[Array]) -> Array:
    return matrix[0][0]


def skip(state: State[Matrix], width: int) -> State[Matrix]:
    return tuple(m[width:] if isinstance(m, list) else m[width:, width:] for m in state)


def take(state: State[Matrix], width: int = 1, where: Numbers = 1) -> State[Matrix]:
    """Take the first ``width`` columns into the model, or skip them wherever ``where`` is 0.

    With g = G[0, 1:], c = g / G[0, 0] and u = H[0, 1:] - H[0, 0] c / 2, each column turns G into
    G[1:, 1:] - c gᵀ, and H into H[1:, 1:] - c uᵀ - u cᵀ.
    """
    step: Any = _take_unrolled if isinstance(state[0], list) else _take_stacked
    for _ in range(width):
        state = step(where, *state)
    return state


def _take_stacked(where: Array, gram: Array, held: Array | None = None) -> State[Array]:
    c = gram[0, 1:] * (where / gram[0, :1])
    gram = gram[1:, 1:] - c[:, None] * gram[0, 1:][None]
    if held is None:
        return (gram,)
    u = held[0, 1:] - held[0, :1] * c / 2
    return gram, held[1:, 1:] - c[:, None] * u[None] - u[:, None] * c[None]


def _take_unrolled(where: Array, gram: Unrolled[Array], held: Unrolled | None = None) -> State:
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
    """Return the trace of G⁻¹, or infinity where G is not positive definite."""
    xp = namespace(gram)
    identity = xp.eye(len(gram), dtype=gram.dtype).reshape(gram.shape[:2] + (1,) * (gram.ndim - 2))
    # With the identity as H, its corner is the squared length of the pivot's coefficients.
    state: State[Array] = (gram, xp.broadcast_to(identity, gram.shape))
    trace = xp.zeros(gram.shape[2:], dtype=gram.dtype)
    for _ in range(len(gram)):
        pivot, length = map(corner, state)
        trace = trace + xp.where(pivot > 0, xp.abs(length) / pivot, xp.inf)
        state = take(state)
    return trace


def margin(
    inverse_bound: Numbers,
    response: Numbers,
    held: tuple[Numbers, Numbers] | None = None,
    dtype: type[np.floating] = np.float64,
) -> Any:
    """Return how far rounding may have moved any subset's error.

    The columns are scaled so that G's diagonal is at most 1, ``inverse_bound`` is at least the norm
    of G⁻¹ and ``response`` is G's entry for y. ``held`` is the trace of H over the columns, and its
    entry for y. The RSS is stationary in the coefficients, but a held-out error is not, so its
    margin has a further square root of ``inverse_bound``.
    """
    rounding = _ROUNDINGS * float(np.finfo(dtype).eps)
    if held is None:
        return rounding * inverse_bound * response
    amplification = inverse_bound * namespace(inverse_bound).sqrt(inverse_bound)
    return rounding * amplification * (held[0] * response + held[1])
