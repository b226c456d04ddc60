"""Draw noise row by row. Each kind takes a key, the replicates' numbers and the number of rows."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np

from jreg._engine.runtime.runner import require_live_jax, round_down
from jreg._threads import core_count
from jreg.errors import InputError
from jreg.kernels._core import generator
from jreg.kernels._core.arrays import Array, namespace
from jreg.kernels._core.stacks import kernel_input, static

# The user's function draws about this many numbers at once, for at most this many replicates. These
# decide which key a replicate has, so changing them changes results.
_GROUP_ENTRIES, _MOST_IN_GROUP = 2**18, 2**11


def normal_rows(key: Any, replicates: Array, n: int) -> Array:
    pairs = generator.states(key, replicates[:, None], np.arange(0, n, 2), n + n % 2)
    return namespace(replicates).concatenate(list(generator.normal_pair(pairs)), axis=1)[:, :n]


@kernel_input
class Student:
    """Student's t, scaled to a variance of 1."""

    df: float

    def __call__(self, key: Any, replicates: Array, n: int) -> Array:
        states = generator.states(key, replicates[:, None], 2 * np.arange(n), 2 * n)
        return generator.student(states, self.df) * (1 - 2 / self.df) ** 0.5


class UsersFunction:
    """A function of (key, shape). What it refers to may change, so each call wraps it anew."""

    def __init__(self, function: Callable) -> None:
        self.function = function
        # A thread's next block of replicates is often in the same group as its last.
        self._recent = functools.lru_cache(2 * core_count())(self._checked)

    def __call__(self, key_words: Any, n: int) -> Any:
        key = jax.random.wrap_key_data(key_words, impl="threefry2x32")
        return self.function(key, (group(n), n))

    def on_host(self, key_words: np.ndarray, n: int) -> np.ndarray:
        return (self._recent if group(n) > 1 else self._checked)(tuple(key_words), n)

    def _checked(self, key_words: tuple, n: int) -> np.ndarray:
        require_live_jax()
        with jax.enable_x64():
            values = np.asarray(self(np.array(key_words), n), np.float64)
        if values.shape != (shape := (group(n), n)):
            raise InputError(
                f"noise must return values of the shape it is given, {shape}; found shape "
                f"{values.shape}."
            )
        return values

    def traceable(self, n: int) -> bool:
        """Say whether JAX can trace the function, and its draws follow from the key alone."""
        key_words = np.zeros(2, np.uint32)
        try:
            with jax.enable_x64():
                first, second = (jax.make_jaxpr(lambda k: self(k, n))(key_words) for _ in range(2))
        except Exception:
            # On the host it either works or shows the user its error.
            return False
        # Another generator's draws would be constants, which differ between the two traces.
        same = str(first) == str(second) and all(map(np.array_equal, first.consts, second.consts))
        return same and [each.shape for each in first.out_avals] == [(group(n), n)]


@kernel_input
class Supplied:
    """The user's noise. Each `group` of replicates has a key of its own, and is one call."""

    given: UsersFunction = static()

    def __call__(self, key: Any, replicates: Array, n: int) -> Array:
        """The replicates are in order. Compiled, they are whole groups."""
        size = group(n)

        def keys(groups: Array) -> Array:
            words = generator.words(generator.states(key, groups[:, None], np.arange(1), 1))
            return (words >> np.array([32, 0], np.uint64)).astype(np.uint32)

        if isinstance(replicates, np.ndarray):
            groups = np.arange(replicates[0] // size, replicates[-1] // size + 1)
            starts, first, end = groups * size, replicates[0], replicates[-1] + 1
            return np.concatenate(
                [
                    self.given.on_host(own, n)[max(first - start, 0) : end - start]
                    for own, start in zip(keys(groups), starts, strict=True)
                ]
            )
        drawn = jax.vmap(lambda key: self.given(key, n))(keys(replicates[::size] // size))
        return drawn.reshape(-1, n).astype(np.float64)


def group(n: int) -> int:
    return min(round_down(_GROUP_ENTRIES // n), _MOST_IN_GROUP)


Noise: TypeAlias = Student | Supplied | None  # None is standard normal
