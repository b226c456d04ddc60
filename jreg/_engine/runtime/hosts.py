"""Share values among the processes of a ``jax.distributed`` job, which all make the same call.

Only JSON and arrays of numbers travel, so that one process cannot make another run code.
"""

import io
import json
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from jreg import errors
from jreg._engine.runtime.checkpoint import Fingerprint
from jreg._engine.runtime.runner import padded, round_up

Items = TypeVar("Items", list, range, np.ndarray)

_ERRORS = {name: kind for name, kind in vars(errors).items() if name.endswith("Error")}


class Hosts:
    def __init__(self, index: int = 0, count: int = 1) -> None:
        self.index, self.count = index, count

    def gather(self, value: Any) -> list[Any]:
        """Return every host's value, in order.

        A value is anything that JSON can hold, with arrays anywhere in it. Tuples come back as
        lists from several hosts.
        """
        if self.count == 1:
            return [value]
        return [_decode(message) for message in self.exchange(_encode(value))]

    def exchange(self, message: bytes) -> list[bytes]:
        with jax.enable_x64():
            lengths = multihost_utils.process_allgather(np.int64(len(message)))
            own = padded(np.frombuffer(message, np.uint8), round_up(lengths.max(), 2**14, 4))
            rows = multihost_utils.process_allgather(own)
        return [row[:length].tobytes() for row, length in zip(rows, lengths, strict=True)]

    def from_first(self, work: Callable[[], Any]) -> Any:
        """Do the work on the first host, and give every host its result or its error."""
        if self.count == 1:
            return work()
        result = failure = None
        try:
            result = work() if self.index == 0 else None
        except errors.JregError as error:
            failure = type(error).__name__, str(error)
        result, failure = self.gather((result, failure))[0]
        if failure:
            raise _ERRORS.get(failure[0], errors.JregError)(failure[1])
        return result

    def own(self, items: Items) -> Items:
        """Return this host's share of the items."""
        return items[self.index :: self.count]

    def require_same(self, fingerprint: Callable[[], Fingerprint]) -> None:
        """Refuse to share out different problems, whose pieces would add up to a wrong answer."""
        if self.count == 1:
            return
        first, *others = map(Fingerprint._make, self.gather(fingerprint()))
        for host, other in enumerate(others, 1):
            if difference := first.difference(other):
                raise errors.InputError(
                    f"Processes 0 and {host} differ in {difference}. With devices on several "
                    "hosts, every process must make the same call on all of the data. For "
                    "separate jobs, pass devices=jax.local_devices()."
                )


def _encode(value: Any) -> bytes:
    """Write one line of JSON, and then the arrays that it marks, in NumPy's own format."""
    arrays = io.BytesIO()

    def set_aside(array: np.ndarray | np.generic) -> dict[str, None]:
        np.save(arrays, array, allow_pickle=False)
        return {"npy": None}

    return json.dumps(value, default=set_aside).encode() + b"\n" + arrays.getvalue()


def _decode(message: bytes) -> Any:
    stream = io.BytesIO(message)

    def restore(fields: dict[str, Any]) -> Any:
        return np.load(stream, allow_pickle=False)[()] if "npy" in fields else fields

    return json.loads(stream.readline(), object_hook=restore)
