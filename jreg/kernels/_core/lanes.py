"""Factorise many small matrices at once in plain JAX, with the batch on the last axis.

A matrix is (rows, columns, lanes), so every step is one operation on adjacent numbers in all the
lanes. Each loop keeps its shapes, so a program does not grow with the matrix.
"""

import itertools
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

# This many steps of a recurrence make one kernel.
_WRITTEN_OUT = 32
# Each stage of a loop costs a compilation, so only a loop over many lanes has several.
_LEAST_STEPS, _STAGED_LANES = 5, 16


def _dot(left: Array, right: Array) -> Array:
    """Multiply, and sum over the first axis."""
    return (left * right).sum(axis=0)


def _at(array: Array, index: Array, axis: int = 0) -> Array:
    return lax.dynamic_index_in_dim(
        array, index, axis, keepdims=False, allow_negative_indices=False
    )


def _places(length: int) -> Array:
    return jnp.arange(length)[:, None]


def _stages(steps: int, lanes: int, most: int) -> list[tuple[int, int]]:
    """Split a loop into a few, each on only the part of the matrix that it changes."""
    count = min(most, max(1, steps // _LEAST_STEPS)) if lanes >= _STAGED_LANES else 1
    return list(itertools.pairwise(steps * stage // count for stage in range(count + 1)))


def _reflector(column: Array, start: Array) -> tuple[Array, Array]:
    """Return v and d such that I - v vᵀ turns the column, from ``start`` on, into (d, 0, ...)."""
    places = _places(len(column))
    column, head = jnp.where(places >= start, column, 0), _at(column, start)
    length = jnp.sqrt(_dot(column, column))
    pivot, square = jnp.where(head < 0, length, -length), length * (length + jnp.abs(head))
    # Squares that underflow would spoil the reflection, and so short a column is as good as zero.
    limits = jnp.finfo(column.dtype)
    scale = jnp.where(square < limits.tiny / limits.eps**2, 0, lax.rsqrt(square))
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

    def eliminate(state: tuple, step: Array) -> tuple[tuple, tuple]:
        # The update waits for the next step, or XLA would work its vectors out for every entry.
        gram, vector, moved = state
        gram = gram - vector[:, None] * moved[None] - moved[:, None] * vector[None]
        row = _at(gram, step)
        vector, beside = _reflector(row, step + 1)
        moved = _dot(vector[:, None], gram)
        moved = moved - vector * _dot(vector, moved)[None] / 2
        return (gram, vector, moved), (_at(row, step), beside**2)

    state, found = (gram, jnp.zeros_like(gram[0]), jnp.zeros_like(gram[0])), []
    for start, end in _stages(len(gram), gram.shape[-1], 2):
        done = end - start
        (gram, vector, moved), entries = lax.scan(eliminate, state, jnp.arange(done))
        state = gram[done:, done:], vector[done:], moved[done:]
        found.append(entries)
    diagonal, squares = map(jnp.concatenate, zip(*found, strict=True))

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
    return lax.fori_loop(0, jnp.finfo(gram.dtype).nmant + 1, halve, (least, 3 * least))[0]


def fit(
    rows: Array, tolerance: Array, chosen: Array, triangular: bool, inverted: bool
) -> tuple[Array, ...]:
    """Return the fields of `solve.Solution`, by one pass of modified Gram-Schmidt.

    ``tolerance`` and ``chosen`` are (columns, 1, lanes), without the response. The same steps turn
    unit vectors into each residual's coefficients, which decide rank and make up R⁻¹. Unless
    that is to be ``inverted``, tolerances of zero save those steps.
    """
    tolerance, chosen, (width, _, lanes) = tolerance[:, 0], chosen[:, 0], chosen.shape
    unit = jnp.eye(width, dtype=rows.dtype)[..., None]
    # Row j of each is for column j: the later columns' slopes on it, and its own coefficients.
    slopes, coef = (jnp.zeros_like(rows, shape=(width, n, lanes)) for n in (width + 1, width))
    left, squares, deciding = rows[:0], coef[0], tolerance.any()

    def eliminate(start: int, end: int, step: Array, state: tuple) -> tuple:
        left, pivot, slopes, coef, squares = state

        def inherit(coef: Array) -> tuple[Array, Array]:
            earlier = _dot(_at(slopes[:end], step, 1)[:, None], coef[:end, :end])
            own = _at(unit, step)[:end] - earlier
            return own, ((tolerance[:end] * own) ** 2).sum(axis=0)

        if inverted:
            own, floor = inherit(coef)
        else:
            own, floor = lax.cond(deciding, inherit, lambda c: (c[0, :end], c[0, 0]), coef)
        products = _dot(pivot[:, None], left)
        square = _at(products, step - start)
        kept = _at(chosen, step) & (square > floor)
        slope = jnp.where(kept[None], products / square[None], 0)
        left = left - pivot[:, None] * slope[None]
        slopes, coef = _put(slopes, slope, step, start), _put(coef, own, step, 0)
        squares = _put(squares, jnp.where(kept, square, 0), step)
        return left, _at(left, step - start + 1, 1), slopes, coef, squares

    for start, end in _stages(width, lanes, 4 if triangular else 2):
        # In a triangle, the rows below a stage's columns are still as they came.
        left = jnp.concatenate([left, rows[len(left) : end if triangular else None, start:]])
        state = left, left[:, 0], slopes, coef, squares
        left, _, slopes, coef, squares = lax.fori_loop(
            start, end, partial(eliminate, start, end), state
        )
        left = left[:, end - start :]
    kept, residuals = squares > 0, jnp.concatenate([left[:, 0], rows[len(left) :, -1]])
    lengths = jnp.sqrt(jnp.where(kept, squares, 1))
    above = _places(width)[..., None] < _places(width)[None]
    upper = jnp.where(kept[None] & above, slopes[:, :-1], unit) * lengths[:, None]
    inverse = jnp.where(kept[None], coef.swapaxes(0, 1) / lengths[None], unit)

    def substitute(done: Array, solved: Array) -> Array:
        row = _at(slopes, step := width - 1 - done)
        return _put(solved, row[-1] - _dot(row[:-1], solved), step)

    solved = lax.fori_loop(0, width, substitute, jnp.zeros_like(squares))
    return solved, _dot(residuals, residuals), kept, upper, inverse[:, : width * inverted]


def _put(array: Array, row: Array, place: Array, *column: int) -> Array:
    starts = place, *(jnp.asarray(each, place.dtype) for each in (*column, 0))
    return lax.dynamic_update_slice(array, row[None], starts, allow_negative_indices=False)
