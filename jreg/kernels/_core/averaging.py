"""Sum every subset's weight and weighted moments below a node, down the lattice and back up.

With v = (-coefficients, 1) on the undecided columns and y, a node's ``moments`` are the sum over
its subsets of weight times (v vᵀ + the coefficients' covariance). Taking a column with
c = G[0, 1:] / G[0, 0] gives it the entry -cᵀv, and adds the error variance over G[0, 0] to its own.
"""

import functools
import itertools
from types import ModuleType
from typing import Any, Generic, NamedTuple

import numpy as np

from jreg.kernels._core.arrays import Array, namespace, stored, times
from jreg.kernels._core.crossproducts import Matrix, State, Unrolled, corner, skip, take, unroll
from jreg.kernels._core.lattice import Shape, over_nodes


class Sums(NamedTuple, Generic[Array]):
    moments: Array
    variance: Array  # the sum of weight times the error variance
    tallies: Array  # sums of weights, by `indicators` of the unrolled and of the doubled terms


def indicators(terms: int, xp: ModuleType) -> Any:
    """Return a row for each subset that marks its size, and then each term that it has."""
    bits = xp.arange(2**terms)[:, None] >> xp.arange(terms) & 1
    return xp.hstack([bits.sum(axis=1, keepdims=True) == xp.arange(terms + 1), bits])


def weighted_sums(gram: Array, tables: Array, power: Array, shape: Shape) -> Sums[Array]:
    """Sum over each node's subsets, whose weights are exp(offset) RSS^-power.

    ``gram`` is (nodes, m, m). ``tables`` is (nodes, 2, groups), and holds each group's offset and
    then 1 over its residual degrees of freedom.
    """
    xp = namespace(gram)
    # A small table is a constant of the program, and a large one is made on the device.
    left, right = (
        indicators(len(terms), xp if len(terms) > 10 else np).astype(gram.dtype)
        for terms in (shape.unrolled, shape.doubled)
    )

    def kernel(gram: Array, tables: Array) -> Sums[Array]:
        nodes, state, path = gram.shape[-1], (gram,), []
        for width in shape.doubled:
            taken, steps = _descend(state, width)
            path.append(steps)
            state = (stored(xp.concatenate([skip(state, width)[0], taken[0]], axis=-1)),)
        weights = []

        def below(state: State, widths: tuple[int, ...], group: int) -> tuple[Unrolled, Array]:
            if not widths:
                offset, unit = tables[:, shape.lane_groups[0] + group].reshape(2, -1)
                rss = corner(state[0])
                weights.append(xp.exp(offset - power * _log(rss)))
                return [[weights[-1]]], weights[-1] * rss * unit
            width, rest = widths[0], widths[1:]
            skipped, skipped_variance = below(skip(state, width), rest, group)
            taken, steps = _descend(state, width)
            moments, variance = below(taken, rest, group + shape.step(width))
            for row in steps:
                moments = _lift_unrolled(moments, variance, row)
            both = [list(map(xp.add, *pair)) for pair in zip(moments[width:], skipped, strict=True)]
            return moments[:width] + both, variance + skipped_variance

        rows, variance = below(unroll(state), shape.unrolled, 0)
        span = range(len(rows))
        moments = xp.stack([rows[min(i, j)][abs(i - j)] for i, j in itertools.product(span, span)])
        moments = moments.reshape(len(rows), len(rows), -1)
        for steps in reversed(path):
            (skipped, moments), variances = xp.split(moments, 2, axis=-1), xp.split(variance, 2)
            for row in steps:
                moments = _lift_stacked(moments, variances[1], row)
            moments = moments + xp.pad(skipped, ((len(steps), 0), (len(steps), 0), (0, 0)))
            moments, variance = stored(moments), variances[0] + variances[1]

        by_node = xp.moveaxis(xp.stack(weights).reshape(len(weights), -1, nodes), -1, 0)
        return Sums(moments, variance, xp.moveaxis(times(times(left.T, by_node), right), 0, -1))

    return over_nodes(kernel, gram, tables)


def _log(x: Array) -> Array:
    """Return the log of positive normal floats. XLA's is not vectorised for float64 on a CPU."""
    if (xp := namespace(x)) is np:
        return xp.log(x)
    bits = x.view(np.int64)
    exponent = (bits - np.sqrt(0.5).view(np.int64)) >> 52
    mantissa = (bits - (exponent << 52)).view(np.float64)
    # The log is 2 atanh(s) with |s| under 0.172, so 11 terms of its series reach rounding error.
    s = (mantissa - 1) / (mantissa + 1)
    series = functools.reduce(lambda total, k: total * (s * s) + 2 / k, range(19, 0, -2), 2 / 21)
    return exponent.astype(x.dtype) * np.log(2) + s * series


def _descend(state: State[Matrix], width: int) -> tuple[State[Matrix], list]:
    """Take a term, and return its pivots' rows in the order of the way back."""
    rows: list = []
    for _ in range(width):
        rows.insert(0, state[0][0])
        state = take(state)
    return state, rows


def _lift_stacked(moments: Array, variance: Array, row: Array) -> Array:
    """Add a taken column's row and column to the moments, given its pivot's row of G."""
    xp = namespace(moments)
    c = row[1:] / row[:1]
    cross = -_total(moments * c[:, None])
    own = variance / row[0] - _total(cross * c)
    first = xp.concatenate([own[None], cross])
    return xp.concatenate([first[None], xp.concatenate([cross[:, None], moments], axis=1)])


def _total(terms: Array) -> Any:
    """Sum over the first axis. A sum that is written out runs faster, but compiles far slower."""
    return terms.sum(axis=0) if len(terms) > 6 else sum(terms[j] for j in range(len(terms)))


def _lift_unrolled(moments: Unrolled, variance: Array, row: list[Array]) -> Unrolled:
    reciprocal, span = 1 / row[0], range(len(moments))
    c = [entry * reciprocal for entry in row[1:]]
    cross: list = [-sum(moments[min(i, j)][abs(i - j)] * c[j] for j in span) for i in span]
    return [[variance * reciprocal - sum(cross[j] * c[j] for j in span), *cross], *moments]
