"""Factorise many small matrices at once in plain JAX, with the batch on the last axis.

A matrix is (rows, columns, lanes), so every step is one operation on adjacent numbers in all the
lanes. Each loop keeps its shapes, so a program does not grow with the matrix.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

# This many steps of a recurrence make one kernel.
_WRITTEN_OUT = 32


def _dot(left: Array, right: Array) -> Array:
    """Multiply, and sum over the first axis."""
    return (left * right).sum(axis=0)


def _at(array: Array, index: Array, axis: int = 0) -> Array:
    return lax.dynamic_index_in_dim(
        array, index, axis, keepdims=False, allow_negative_indices=False
    )


def _places(length: int) -> Array:
    return jnp.arange(length)[:, None]


def _reflector(column: Array, start: Array) -> tuple[Array, Array]:
    """Return v and d such that I - v vᵀ turns the column, from ``start`` on, into (d, 0, ...)."""
    places = _places(len(column))
    column, head = jnp.where(places >= start, column, 0), _at(column, start)
    length = jnp.sqrt(_dot(column, column))
    pivot, square = jnp.where(head < 0, length, -length), length * (length + jnp.abs(head))
    scale = jnp.where(square == 0, 0, lax.rsqrt(square))
    return (column - jnp.where(places == start, pivot[None], 0)) * scale[None], pivot


def _reflect(vector: Array, matrix: Array) -> Array:
    return matrix - vector[:, None] * _dot(vector[:, None], matrix)[None]


def qr(rows: Array, with_q: bool) -> tuple[Array, ...]:
    """Return R, after Q if that is asked for, by Householder's reflections."""
    steps = min(rows.shape[:2])
    # A power of two keeps the squares in range, and costs no digit.
    largest = jnp.abs(rows).max(axis=0, keepdims=True)
    unit = jnp.ldexp(jnp.ones_like(largest), jnp.frexp(largest)[1] - 1)

    def eliminate(rows: Array, step: Array) -> tuple[Array, Array | None]:
        vector, _ = _reflector(_at(rows, step, 1), step)
        return _reflect(vector, rows), vector if with_q else None

    rows, vectors = lax.scan(eliminate, rows / unit, jnp.arange(steps))
    upper = jnp.where(_places(steps)[..., None] <= _places(rows.shape[1])[None], rows[:steps], 0)
    if not with_q:
        return (upper * unit,)
    basis = jnp.zeros_like(rows[:, :steps]) + jnp.eye(len(rows), steps, dtype=rows.dtype)[..., None]
    basis, _ = lax.scan(lambda q, v: (_reflect(v, q), None), basis, vectors, reverse=True)
    return basis, upper * unit


def solve_upper(upper: Array, right: Array) -> Array:
    def substitute(right: Array, step: Array) -> tuple[Array, Array]:
        column = _at(upper, step, 1)
        solved = _at(right, step) / _at(column, step)[None]
        return right - column[:, None] * solved[None], solved

    return lax.scan(substitute, right, jnp.arange(len(upper)), reverse=True)[1]


def largest_eigenvalue(gram: Array) -> Array:
    """Bisect on a tridiagonal form of cross-products, whose entries must be near 1 in size."""

    def eliminate(gram: Array, step: Array) -> tuple[Array, tuple[Array, Array]]:
        row = _at(gram, step)
        vector, beside = _reflector(row, step + 1)
        moved = _dot(vector[:, None], gram)
        moved = moved - vector * _dot(vector, moved)[None] / 2
        gram = gram - vector[:, None] * moved[None] - moved[:, None] * vector[None]
        return gram, (_at(row, step), beside**2)

    diagonal, squares = lax.scan(eliminate, gram, jnp.arange(len(gram)))[1]

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bracket[0] + bracket[1]) / 2

        def next_pivot(pivot: Array, entries: tuple[Array, Array]) -> tuple[Array, None]:
            # After a pivot that is not positive, none is.
            return middle - entries[0] - entries[1] / jnp.where(pivot > 0, pivot, 0), None

        entries = diagonal[1:], squares[:-1]
        above = lax.scan(next_pivot, middle - diagonal[0], entries, unroll=_WRITTEN_OUT)[0] > 0
        return jnp.where(above, bracket[0], middle), jnp.where(above, middle, bracket[1])

    # By Gershgorin's theorem, the eigenvalue is within three times the largest diagonal entry.
    least = diagonal.max(axis=0)
    return jax.lax.fori_loop(0, jnp.finfo(gram.dtype).nmant + 1, halve, (least, 3 * least))[0]
