"""Run a batched kernel on NumPy, or compiled and sharded over devices.

The caller's JAX settings are never touched.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jreg._engine.runtime.scheduler import aside, check_cancelled
from jreg._engine.runtime.tuning import Tuning
from jreg.errors import JregError
from jreg.kernels._core.arrays import over_chunks

Kernel = Callable[..., Any]

# XLA otherwise stops at 256-bit vectors, and under JAX 0.10 drops barriers before it fuses.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cse_barrier_expander",
}
# A call on an accelerator works in at most one such share of its memory.
_MEMORY_SHARES = 16
_MOST_PROGRAMS = 256
# This many calls at once keep an accelerator busy, and still fit in its memory.
_in_flight = threading.Semaphore(4)
_lost_threads = False


def _after_fork() -> None:
    global _lost_threads
    # JAX has no public way to ask whether it has started without starting it.
    from jax._src.xla_bridge import backends_are_initialized

    _lost_threads = backends_are_initialized()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def require_live_jax() -> None:
    """A fork copies JAX's runtime but not its threads, so work handed to them would never end."""
    if _lost_threads:
        raise JregError(
            "This job needs JAX, which cannot run in a process that was forked after JAX had "
            "started. Start the workers with 'spawn', as in "
            "multiprocessing.get_context('spawn').Pool(), or use threads."
        )


class Program(NamedTuple):
    """All that a compilation depends on."""

    kernel: Kernel
    static: tuple
    chunk: int
    devices: tuple
    structure: Any  # of the arguments: each device's count, the batch and the shared arrays
    shapes: tuple  # the shape and dtype of each of their leaves

    @property
    def arguments(self) -> tuple:
        leaves = [jax.ShapeDtypeStruct(*each) for each in self.shapes]
        return jax.tree.unflatten(self.structure, leaves)

    def sharded(self, mesh: Mesh) -> Any:
        """Return the jitted function that runs the kernel on each device's share of the batch."""

        def on_device(counts: jax.Array, batch: tuple, shared: tuple) -> Any:
            def on_chunk(*chunk: Any) -> Any:
                return self.kernel(*chunk, *shared, *self.static)

            return over_chunks(on_chunk, batch, counts[0], self.chunk)

        items = PartitionSpec("items")
        specs = (items, items, PartitionSpec())
        return jax.jit(
            jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=items, check_vma=False)
        )


class Programs:
    """The compiled programs, which outlive a call so that the next one starts warm."""

    def __init__(self) -> None:
        self.compiled: dict[Program, Any] = {}
        self.winners: dict[Any, Kernel] = {}  # of the trials in trial.py
        self._lock, self.trying = threading.Lock(), threading.Lock()

    def get(self, program: Program) -> Any:
        return self.compiled.get(program) or aside(lambda: self._add(program))

    def _add(self, program: Program) -> Any:
        with _settings(), self._lock:
            function = self.compiled.get(program) or self.compile(program)
            # Other threads read the table without the lock, so it is replaced and never changed.
            self.compiled = dict([*self.compiled.items(), (program, function)][-_MOST_PROGRAMS:])
        return function

    def compile(self, program: Program) -> Any:
        mesh = Mesh(np.array(program.devices), "items")
        with (
            jax.set_mesh(mesh),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            lowered = program.sharded(mesh).lower(*program.arguments)
        return lowered.compile(_CPU_OPTIONS if program.devices[0].platform == "cpu" else None)


PROGRAMS = Programs()


class Runner:
    """Launches kernels on some devices, or on NumPy if it has none."""

    def __init__(
        self,
        devices: Sequence[jax.Device] = (),
        tuning: Tuning = Tuning(),  # noqa: B008
        programs: Programs = PROGRAMS,
    ) -> None:
        self.devices, self.tuning, self.programs = tuple(devices), tuning, programs
        self.compiled = bool(devices)
        # A CPU wants a few items at a time in its cache, and an accelerator all at once.
        self.wide = self.compiled and (tuning.as_accelerator or devices[0].platform != "cpu")
        # Hopper is the one kind of GPU that the Pallas kernels have been compiled for.
        self.has_pallas = self.wide and getattr(devices[0], "compute_capability", "") == "9.0"
        self.used = False

    @functools.cached_property
    def most_bytes(self) -> int:
        """The memory that a call on an accelerator may work in."""
        memory = min((d.memory_stats() or {}).get("bytes_limit", 2**33) for d in self.devices)
        return min(self.tuning.device_bytes, memory // _MEMORY_SHARES)

    def total(self, buffer: int) -> int:
        """Return how many items a call takes, if each device takes ``buffer`` of them."""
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
        count, step, results = len(jax.tree.leaves(batch)[0]), self.total(buffer), []
        if self.wide:
            chunk = min(buffer, round_down(self.most_bytes // item_bytes))
        for start in range(0, count, step):
            check_cancelled()
            items = batch
            if count > step:
                items = jax.tree.map(lambda array, at=start: array[at : at + step], batch)
            if self.compiled:
                with _in_flight if self.wide else contextlib.nullcontext():
                    results.append(self._call(kernel, items, shared, static, buffer, chunk))
            else:
                with np.errstate(all="ignore"):
                    results.append(kernel(*items, *shared, *static))
        return joined(results)

    def hold(self, array: np.ndarray) -> Any:
        """Copy a shared array to the devices once, so that no launch has to send it."""
        if not self.compiled:
            return array
        require_live_jax()
        with _settings():
            mesh = Mesh(np.array(self.devices), "items")
            return jax.device_put(array, NamedSharding(mesh, PartitionSpec()))

    def apply(self, kernel: Kernel, batch: tuple, shared: tuple, static: tuple) -> Any:
        """Do what `map` does, for a batch that the caller has already cut to fit in memory.

        On NumPy this is a plain call, so it costs nothing and a deadline cannot interrupt it.
        """
        if not self.compiled:
            return kernel(*batch, *shared, *static)
        buffer = round_up(-(-len(batch[0]) // len(self.devices)), 1, 2)
        return self.map(kernel, batch, shared, static, buffer, buffer)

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
            jax.tree.map(lambda a: a if isinstance(a, jax.Array) else np.asarray(a), shared),
        )
        leaves, structure = jax.tree.flatten(arguments)
        shapes = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        self.used = True
        require_live_jax()
        program = Program(kernel, static, chunk, self.devices, structure, shapes)
        function = self.programs.get(program)
        with _settings():
            return jax.tree.map(collected, function(*arguments))


NUMPY = Runner()


@contextlib.contextmanager
def _settings() -> Iterator[None]:
    """JAX's settings are local to a thread, so each worker enters them itself."""
    with jax.enable_x64(), jax.disable_jit(False), jax.debug_nans(False):
        yield


def joined(batches: Sequence[Any]) -> Any:
    """Concatenate batches, which are arrays or nested tuples of them."""
    if len(batches) == 1:
        return batches[0]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *batches)


def padded(array: np.ndarray, *lengths: int) -> np.ndarray:
    """Extend the leading axes with zeros, to one of the few shapes that are compiled."""
    if array.shape[: len(lengths)] == lengths:
        return array
    out = np.zeros(lengths + array.shape[len(lengths) :], dtype=array.dtype)
    out[tuple(map(slice, array.shape))] = array
    return out


def round_down(count: int) -> int:
    """Return the largest power of two within the count, or 1."""
    return 1 << max(count.bit_length() - 1, 0)


def round_up(count: int, least: int, factor: int) -> int:
    """Round up to ``least`` times a power of ``factor``, so that few shapes are compiled."""
    while least < count:
        least *= factor
    return least


def round_finely(count: int) -> int:
    """Round up to a number with at most three leading bits, which adds under a quarter."""
    step = round_down(count // 4)
    return -(-count // step) * step
