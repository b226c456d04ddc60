"""Run a batched kernel on NumPy, or compiled and sharded over devices.

The caller's JAX settings are never touched.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jreg._engine.runtime.forks import require_live_jax
from jreg._engine.runtime.scheduler import aside, check_cancelled
from jreg.kernels._namespace import over_chunks

Kernel = Callable[..., Any]

# XLA otherwise stops at 256-bit vectors.
_CPU_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
# A call on an accelerator holds at most this many bytes, and this share of its memory.
_MOST_BYTES, _MEMORY_SHARE = 2**31, 16
_compiling = threading.Lock()
# Enough calls in flight to keep an accelerator busy, and few enough to fit in its memory.
_in_flight = threading.Semaphore(4)


class Runner:
    """Without devices, kernels run on NumPy."""

    def __init__(self, devices: Sequence[jax.Device] = ()) -> None:
        self.devices = tuple(devices)
        self.compiled = bool(devices)
        # A CPU wants a few items at a time in its cache, and an accelerator all at once.
        self.wide = self.compiled and is_accelerator(devices[0])
        self.used = False
        self._functions: dict[tuple, Any] = {}

    @functools.cached_property
    def most_bytes(self) -> int:
        """The memory that a call on an accelerator may work in."""
        memory = min((d.memory_stats() or {}).get("bytes_limit", 2**33) for d in self.devices)
        return min(_MOST_BYTES, memory // _MEMORY_SHARE)

    def total(self, buffer: int) -> int:
        return buffer * max(len(self.devices), 1)

    def map(
        self,
        kernel: Kernel,
        batch: tuple,
        shared: tuple,
        static: tuple,
        buffer: int,
        chunk: int = 1,
        item_bytes: int = 1,
    ) -> Any:
        """Return ``kernel(*batch, *shared, *static)``, whose results lead with the batch's axis.

        Batches are padded to ``buffer`` items a device, so that one compilation serves all. A
        device goes through a few items at a time, and stops at the padding. A CPU takes ``chunk``
        of them, and an accelerator as many as fit in memory if each needs ``item_bytes``.
        """
        count, step, parts = len(jax.tree.leaves(batch)[0]), self.total(buffer), []
        for start in range(0, count, step):
            check_cancelled()
            part = batch
            if count > step:
                part = jax.tree.map(lambda array, at=start: array[at : at + step], batch)
            if self.wide:
                chunk = min(buffer, round_down(self.most_bytes // item_bytes))
                with _in_flight:
                    parts.append(self._call(kernel, part, shared, static, buffer, chunk))
            elif self.compiled:
                parts.append(self._call(kernel, part, shared, static, buffer, chunk))
            else:
                with np.errstate(all="ignore"):
                    parts.append(kernel(*part, *shared, *static))
        return parts[0] if len(parts) == 1 else jax.tree.map(lambda *a: np.concatenate(a), *parts)

    def _call(
        self, kernel: Kernel, batch: tuple, shared: tuple, static: tuple, buffer: int, chunk: int
    ) -> Any:
        count, shards = len(jax.tree.leaves(batch)[0]), len(self.devices)
        each = -(-count // shards)

        def dealt(array: np.ndarray) -> np.ndarray:
            by_device = padded(array, shards * each).reshape(shards, each, *array.shape[1:])
            return padded(by_device, shards, buffer).reshape(shards * buffer, *array.shape[1:])

        def collected(result: jax.Array) -> np.ndarray:
            by_device = np.asarray(result).reshape(shards, buffer, *result.shape[1:])
            return by_device[:, :each].reshape(shards * each, *result.shape[1:])[:count]

        arguments = (
            np.clip(count - each * np.arange(shards), 0, each),
            jax.tree.map(dealt, batch),
            jax.tree.map(np.asarray, shared),
        )
        leaves, tree = jax.tree.flatten(arguments)
        shapes = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        self.used = True
        require_live_jax()
        program = (kernel, static, chunk, self.devices, tree, shapes)

        def compiled() -> Any:
            with _settings(), _compiling:
                return _compile(*program)

        if (function := self._functions.get(program)) is None:
            function = self._functions[program] = aside(compiled)
        with _settings():
            return jax.tree.map(collected, function(*arguments))


NUMPY = Runner()


@contextlib.contextmanager
def _settings() -> Iterator[None]:
    """These are local to the thread, so each worker enters them itself."""
    with jax.enable_x64(), jax.disable_jit(False), jax.debug_nans(False):
        yield


def is_accelerator(device: jax.Device) -> bool:
    return device.platform != "cpu"


def sharded(kernel: Kernel, static: tuple, chunk: int, mesh: Mesh) -> Any:
    """The jitted function of (each device's count, batch, shared arrays)."""

    def on_device(counts: jax.Array, batch: tuple, shared: tuple) -> Any:
        return over_chunks(lambda *part: kernel(*part, *shared, *static), batch, counts[0], chunk)

    items = PartitionSpec("items")
    specs = (items, items, PartitionSpec())
    return jax.jit(
        jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=items, check_vma=False)
    )


@functools.lru_cache(maxsize=256)
def _compile(
    kernel: Kernel, static: tuple, chunk: int, devices: tuple, tree: Any, shapes: tuple
) -> Any:
    arguments = jax.tree.unflatten(tree, [jax.ShapeDtypeStruct(*each) for each in shapes])
    mesh = Mesh(np.array(devices), "items")
    with (
        jax.set_mesh(mesh),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        lowered = sharded(kernel, static, chunk, mesh).lower(*arguments)
    return lowered.compile(_CPU_OPTIONS if devices[0].platform == "cpu" else None)


def padded(array: np.ndarray, *lengths: int) -> np.ndarray:
    """Extend the leading axes with zeros, to one of the few shapes that are compiled."""
    if array.shape[: len(lengths)] == lengths:
        return array
    out = np.zeros(lengths + array.shape[len(lengths) :], dtype=array.dtype)
    out[tuple(map(slice, array.shape))] = array
    return out


def round_down(count: int) -> int:
    """The largest power of two within the count, or 1."""
    return 1 << max(count.bit_length() - 1, 0)


def round_up(count: int, least: int, factor: int) -> int:
    """One of a few lengths, so that few shapes are compiled."""
    while least < count:
        least *= factor
    return least
