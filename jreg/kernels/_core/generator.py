"""Make random numbers that depend only on a key and a position, on NumPy or on JAX.

The words are SplitMix64's (Steele, Lea and Flood, 2014), whose state at any position is one product
away from its key. Every distribution is a continuous function of a fixed number of words. So no
draw is ever rejected, and two devices differ only by their rounding.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from jreg.kernels._core.arrays import Array, Numbers, namespace
from jreg.kernels._core.stacks import once

_STEP = 0x9E3779B97F4A7C15
_MIXERS = (30, np.uint64(0xBF58476D1CE4E5B9)), (27, np.uint64(0x94D049BB133111EB))
_BITS_OF_ONE = np.uint64(0x3FF << 52)
# The series of sin(x) / x in x², which is exact to rounding for x within π / 4.
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(8)]
# The series of log((1 + x) / (1 - x)) / x in x², which is exact for a ratio within √2 of 1.
_LOGARITHM = [2 / k for k in range(1, 22, 2)]
# No normal draw is further from 0, since no uniform one is under 2⁻⁵³.
_FURTHEST = math.sqrt(2 * 53 * math.log(2))
# NumPy makes this many draws at a time, so that its many passes over them stay in the cache.
_AT_ONCE = 2**15


def keys(seed: int, count: int) -> np.ndarray:
    """Return the keys of some unrelated sequences."""
    return np.random.SeedSequence(seed).generate_state(count, np.uint64)


def states(key: Any, items: Array, positions: np.ndarray, each: int) -> Array:
    """Return the states at some positions of some items, which each use ``each`` words in turn.

    ``items`` and ``positions`` broadcast together.
    """
    starts = items.astype(np.uint64) * np.uint64(each * _STEP % 2**64) + key
    offsets = np.multiply(positions, np.uint64(_STEP), dtype=np.uint64, casting="unsafe")
    return starts + np.uint64(_STEP) + offsets


def words(state: Array) -> Array:
    for shift, multiplier in _MIXERS:
        state = state ^ (state >> np.uint64(shift))
        state *= multiplier
    state ^= state >> np.uint64(31)
    return state


def _in_pieces(draw: Callable[..., Any]) -> Callable[..., Any]:
    """Let a draw from states of any shape work on a few of them at a time."""

    @functools.wraps(draw)
    def whole(state: Array, *arguments: Any) -> Any:
        if namespace(state) is not np or state.size <= _AT_ONCE:
            return draw(state, *arguments)
        flat, drawn = state.ravel(), np.empty(0)
        for start in range(0, len(flat), _AT_ONCE):
            piece = draw(flat[start : start + _AT_ONCE], *arguments)
            if not start:
                drawn = np.empty(piece.shape[:-1] + flat.shape, piece.dtype)
            drawn[..., start : start + _AT_ONCE] = piece
        return drawn.reshape(drawn.shape[:-1] + state.shape)

    return whole


@_in_pieces
def uniform(state: Array) -> Array:
    """Draw the midpoint of one of 2⁵² equal parts of (0, 1), from one word."""
    bits = words(state)
    bits >>= np.uint64(12)
    bits |= _BITS_OF_ONE
    return bits.view(np.float64) - (1 - 2.0**-53)


@_in_pieces
def below(state: Array, count: int) -> Array:
    """Draw a whole number from 0 to ``count`` - 1, from one word."""
    return (uniform(state) * count).astype(np.int64)


@_in_pieces
def normal_pair(state: Array) -> Array:
    """Draw two standard normals along a new first axis, from two words, by Box and Muller."""
    xp = namespace(state)
    radius = once(xp.sqrt(-2 * _log(uniform(state))))
    sine = _sine_of_quarter(state)
    # Doubling the angle twice spreads it over the whole circle.
    square = sine * sine
    half_cosine = 1 - 2 * square
    cosine = 2 * half_cosine * half_cosine - 1
    sine *= 4 * half_cosine * xp.sqrt(1 - square)
    return xp.stack(once([radius * cosine, radius * sine]))


@_in_pieces
def student(state: Array, df: Numbers) -> Array:
    """Draw from Student's t, from two words, by Bailey's polar method without its rejections."""
    xp = namespace(state)
    square = xp.expm1(_log(uniform(state)) * (-2 / df))
    sine = _sine_of_quarter(state)
    square *= (1 - sine * sine) * (4 * df)
    return sine * xp.sqrt(square)


def _sine_of_quarter(state: Array) -> Array:
    """Draw the sine of an angle within π / 4, from the word after the state's own.

    Neither library has a sine that works on a vector of float64s at once.
    """
    angle = uniform(state + np.uint64(_STEP))
    angle -= 0.5
    angle *= math.pi / 2
    return once(angle * _series(_SINE, angle * angle))


def _series(coefficients: Sequence[float], x: Array) -> Array:
    total = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        total += coefficient
        total *= x
    total += coefficients[0]
    return total


def _log(x: Array) -> Array:
    """XLA's own logarithm takes a CPU's float64s one at a time, and this series does not."""
    if isinstance(x, np.ndarray):
        return np.log(x)
    bits = x.view(np.int64)
    exponent = (bits - np.float64(0.5**0.5).view(np.int64)) >> 52
    near_one = (bits - (exponent << 52)).view(np.float64)
    ratio = (near_one - 1) / (near_one + 1)
    return exponent.astype(np.float64) * math.log(2) + ratio * _series(_LOGARITHM, ratio * ratio)


def chi(normal: Array, series: Array) -> Array:
    """Turn standard normal draws into those of a chi distribution, at the same quantiles.

    ``series`` has the coefficients of `chi_series` on its first axis, and may end in zeros.
    """
    # This is Clenshaw's recurrence.
    twice = normal * (2 / _FURTHEST)
    total, previous = series[-1], 0 * series[-1]
    for degree in range(len(series) - 2, 0, -1):
        following = twice * total
        following -= previous
        following += series[degree]
        total, previous = following, total
    return namespace(normal).exp(twice / 2 * total - previous + series[0])


@functools.lru_cache(2**12)
def chi_series(df: int) -> np.ndarray:
    """Return the Chebyshev series of a chi variable's logarithm in its normal score.

    It gives every quantile to 11 digits.
    """
    nodes = 16 if df >= 80 else 32 if df >= 12 else 48 if df >= 5 else 96
    angles = (np.arange(nodes) + 0.5) * (np.pi / nodes)
    z = _FURTHEST * np.cos(angles)
    if df > 10**5:
        # SciPy's quantiles lose digits far out in the tails here, and Cornish and Fisher's do not.
        root = math.sqrt(2 * df)
        squares = df + root * z + 2 * (z**2 - 1) / 3 + (z**3 - 7 * z) / (9 * root)
        squares -= (6 * z**4 + 14 * z**2 - 32) / (405 * df)
        squares += (9 * z**5 + 256 * z**3 - 433 * z) / (4860 * df * root)
    else:
        tails = special.ndtr(-z[: nodes // 2])
        upper, lower = special.gammainccinv(df / 2, tails), special.gammaincinv(df / 2, tails)
        squares = 2 * np.append(upper, lower[::-1])
    series = np.cos(np.arange(nodes)[:, None] * angles) @ np.log(squares / df) / nodes
    series[0] = (series[0] + math.log(df)) / 2
    return series
