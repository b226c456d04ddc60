"""Give a JAX function its whole batch at once, including the axes that `jax.vmap` adds.

Only then can it lay the batch out as lanes, or take it in chunks that fit a CPU's cache. What
`batched` returns has no reverse derivative, so a caller that needs one states it.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap
from jax.sharding import NamedSharding, PartitionSpec

# A CPU takes about this many entries of a batch at a time, in whole multiples of so many lanes.
_CACHED, _LANES = 2**14, 32


def batched(function: Callable[..., Any]) -> Callable[..., Any]:
    """Extend a function of matrices with one batch axis to any batch axes, which broadcast.

    A matrix that the whole batch shares reaches the function with a batch of one.
    """

    def whole(*matrices: Array) -> Any:
        batch = jnp.broadcast_shapes(*(each.shape[:-2] for each in matrices))

        def flat(each: Array) -> Array:
            if math.prod(each.shape[:-2]) != 1:
                each = jnp.broadcast_to(each, batch + each.shape[-2:])
            return each.reshape(math.prod(each.shape[:-2]), *each.shape[-2:])

        results = function(*map(flat, varying_together(matrices)))
        return jax.tree.map(lambda each: each.reshape(batch + each.shape[1:]), results)

    @custom_vmap
    def call(*matrices: Array) -> Any:
        shapes = [each.shape[:-2] for each in matrices]
        if len(set(shapes)) > 1 and math.prod(jnp.broadcast_shapes(*shapes)[1:]) >= _LANES:
            # Item by item, a CPU need not copy a matrix that the item's own batch shares.
            return by_device(whole, 1, None, *matrices)
        return whole(*matrices)

    @call.def_vmap
    def _(size: int, mapped: list[bool], *matrices: Array) -> tuple[Any, Any]:
        results = call(*(m if own else m[None] for m, own in zip(matrices, mapped, strict=True)))
        return results, jax.tree.map(lambda _: True, results)

    return call


def by_shards(function: Callable[..., Any], arrays: Sequence[Any], split: Sequence[bool]) -> Any:
    """Let a function see plain arrays, where they are sharded over a mesh's explicit axes.

    If one that may be ``split`` is sharded along its first axis, each device takes its own part of
    that and the whole of the others. Otherwise the compiler decides, as it does on automatic axes.
    """
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(arrays))
    if (mesh := next((each for each in meshes if each.explicit_axes), None)) is None:
        return function(*arrays)
    firsts = (jax.typeof(each).sharding.spec[0] for each in itertools.compress(arrays, split))
    if (first := next(filter(None, firsts), None)) is None:
        whole = NamedSharding(mesh, PartitionSpec())
        with jax.sharding.use_abstract_mesh(mesh):
            call = jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=whole)
            return call(*arrays)
    items = PartitionSpec(first)
    specs = tuple(items if own else PartitionSpec() for own in split)
    pairs = zip(arrays, specs, strict=True)
    placed = [jax.sharding.reshard(each, NamedSharding(mesh, spec)) for each, spec in pairs]
    # With no axes named, shard_map takes all but those that `jax.vmap` is mapping over.
    axes = set(mesh.explicit_axes if mesh.manual_axes else ())
    call = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=items, axis_names=axes)
    return call(*placed)


def varying_together(arrays: Any) -> Any:
    """Under `jax.shard_map`, make each array vary over the mesh as any of them does.

    A loop's state must keep its type, which it then does if it starts from any of the arrays.
    """
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return arrays
    flags = [jnp.zeros_like(each, bool, ()) for each in jax.tree.leaves(arrays)]
    varying = jnp.stack(flags).any()
    return jax.tree.map(lambda each: jnp.where(varying, each, each), arrays)


def count_of(arrays: Sequence[Array]) -> int:
    return jnp.broadcast_shapes(*(each.shape[:1] for each in arrays))[0]


def broadcast(arrays: Sequence[Array]) -> list[Array]:
    return [jnp.broadcast_to(each, (count_of(arrays), *each.shape[1:])) for each in arrays]


def in_lanes(function: Callable[..., Any], *matrices: Array) -> Any:
    """Apply a function that wants the batch on the last axis."""
    results = function(*(jnp.moveaxis(each, 0, -1) for each in broadcast(matrices)))
    return jax.tree.map(lambda each: jnp.moveaxis(each, -1, 0), results)


def cached_lanes(entries: int) -> int:
    """Count the matrices of this size that a CPU takes at a time."""
    return _LANES * max(1, _CACHED // _LANES // entries)


def in_cached_lanes(function: Callable[..., Any], *matrices: Array) -> Any:
    size = cached_lanes(math.prod(matrices[0].shape[1:]))
    return by_chunks(partial(in_lanes, function), size, *matrices)


def always_in_lanes(function: Callable[..., Any]) -> Callable[..., Any]:
    """Do what `batched` does, for a function that wants the batch on the last axis."""

    def flat(*matrices: Array) -> Any:
        size = cached_lanes(math.prod(matrices[0].shape[1:]))
        return by_device(partial(in_lanes, function), size, None, *matrices)

    return batched(flat)


def by_device(function: Callable[..., Any], cpu: int, other: int | None, *arrays: Array) -> Any:
    """Apply a batched function to so many items at a time on a CPU and elsewhere, or to all."""
    if count_of(arrays) <= cpu:
        return function(*arrays)
    on_cpu, elsewhere = (partial(by_chunks, function, n or count_of(arrays)) for n in (cpu, other))
    return jax.lax.platform_dependent(*arrays, cpu=on_cpu, default=elsewhere)


def by_chunks(function: Callable[..., Any], size: int, *arrays: Array) -> Any:
    """Map over chunks of one size, so that there is one program. The last overlaps the others."""
    if (count := count_of(arrays)) <= size:
        return function(*arrays)

    def chunk(start: Array) -> Any:
        own = partial(jax.lax.dynamic_slice_in_dim, start_index=start, slice_size=size)
        return function(*(each if len(each) == 1 else own(each) for each in arrays))

    def joined(chunks: Array) -> Array:
        whole = chunks.reshape(len(chunks) * size, *chunks.shape[2:])
        if extra := len(whole) - count:
            return jnp.concatenate([whole[:-size], whole[extra - size :]])
        return whole

    return jax.tree.map(joined, jax.lax.map(chunk, jnp.arange(0, count, size)))


def anywhere(flag: Any) -> Any:
    """Return the flag, or under `jax.vmap` whether it is set for any item.

    A condition on the result stays a branch, where one that differs by item would run both sides.
    """
    return _anywhere(flag) if isinstance(flag, Array) else flag


_anywhere = custom_vmap(lambda flag: flag)
_anywhere.def_vmap(lambda size, mapped, flags: (anywhere(flags.any(axis=0)), False))
