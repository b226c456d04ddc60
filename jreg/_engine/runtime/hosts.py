"""Share values among the processes of a ``jax.distributed`` job, which all make the same call."""

import pickle
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from jreg._engine.runtime.fingerprint import Identity
from jreg._engine.runtime.runner import padded, round_up
from jreg.errors import InputError, JregError

Value = TypeVar("Value")
Items = TypeVar("Items", list, range, np.ndarray)


class Hosts:
    def __init__(self, several: bool) -> None:
        self.index: int = jax.process_index() if several else 0
        self.count: int = jax.process_count() if several else 1

    def gather(self, value: Value) -> list[Value]:
        """Every host's value, in order."""
        if self.count == 1:
            return [value]
        own = np.frombuffer(pickle.dumps(value), dtype=np.uint8)
        with jax.enable_x64():
            longest = int(multihost_utils.process_allgather(np.int64(len(own))).max())
            rows = multihost_utils.process_allgather(padded(own, round_up(longest, 2**14, 4)))
        return [pickle.loads(row.tobytes()) for row in rows]

    def from_first(self, work: Callable[[], Value]) -> Value:
        """What the first host's work returns, or the error that it raises, on every host."""
        try:
            outcome = work() if self.index == 0 else None
        except JregError as error:
            outcome = error  # type: ignore[assignment]
        outcome = self.gather(outcome)[0]
        if isinstance(outcome, JregError):
            raise outcome
        return outcome  # type: ignore[return-value]

    def own(self, items: Items) -> Items:
        return items[self.index :: self.count]

    def require_same(self, identity: Callable[[], Identity]) -> None:
        """Parts of different problems would add up to a wrong answer."""
        if self.count == 1:
            return
        first, *others = self.gather(identity())
        for host, other in enumerate(others, 1):
            if difference := first.difference(other):
                raise InputError(
                    f"Processes 0 and {host} differ in {difference}. With devices on several "
                    "hosts, every process must make the same call on all of the data. For "
                    "separate jobs, pass devices=jax.local_devices()."
                )
