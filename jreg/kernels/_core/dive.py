"""Run many steps of branch and bound on a device, with a stack of nodes of fixed capacity.

Each node on the stack has its parent's matrix, but those never leave the device. The nodes that are
left go back as statuses and bounds, and the host starts each again from the root that it came from.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jreg.kernels._core import bound, branching, held_out
from jreg.kernels._core.arrays import look_up
from jreg.kernels._core.branching import KEPT, Branches, Counting, Rules

# The stack and the list of nominated models each hold this many batches.
CAPACITY = 8


class Dive(NamedTuple):
    """Only the first ``waiting`` of the nodes and ``nominated`` of the models mean anything."""

    stack: Branches
    waiting: jax.Array
    models: tuple[jax.Array, ...]  # as `branching.own_models` gives them
    nominated: jax.Array
    steps: jax.Array


def dive(
    roots: bound.Node,
    branches: Branches,
    count: jax.Array,
    rules: Rules,
    most_steps: jax.Array,
    folded: held_out.Folded | None,
    counting: Counting,
) -> Dive:
    """Expand a batch of nodes at each step, until none is left or the stack or the list is full.

    The first three arguments, and the result, have a leading axis of length 1 for the runner.
    Only the first ``count`` nodes of the batch are real.
    """
    roots, branches, count = jax.tree.map(lambda array: array[0], (roots, branches, count))
    batch = len(roots.rss)

    def widened(array: jax.Array) -> jax.Array:
        return jnp.pad(array, [(0, (CAPACITY - 1) * batch)] + [(0, 0)] * (array.ndim - 1))

    def appended(arrays: tuple, length: jax.Array, new: tuple, marked: jax.Array) -> tuple:
        places = jnp.where(marked, length + jnp.cumsum(marked) - 1, CAPACITY * batch)
        arrays = jax.tree.map(lambda old, own: old.at[places].set(own, mode="drop"), arrays, new)
        return arrays, length + marked.sum()

    def step(state: tuple[Dive, bound.Node]) -> tuple[Dive, bound.Node]:
        now, matrices = state
        start = jnp.maximum(now.waiting - batch, 0)
        real = start + jnp.arange(batch) < now.waiting
        top, node = jax.tree.map(
            lambda array: jax.lax.dynamic_slice_in_dim(array, start, batch), (now.stack, matrices)
        )
        top = top._replace(status=jnp.where(real[:, None], top.status, KEPT))
        columns, aims = branching.roles(top, counting)
        if folded:
            node = held_out.refit(node, top, columns, folded)
            columns = columns._replace(dropping=jnp.zeros_like(columns.dropping))
        node, bounds = bound.relax(node, columns, aims, bound.STEPS, counting.grouped)

        own = branching.own_models(node.rss, bounds.offset, top, rules)
        within = real & (own[1] <= look_up(rules.limits, *own[2:]))
        parents, status, exists = branching.branch(node.rss, bounds, columns, top, rules, counting)
        parents, node, real = jax.tree.map(
            lambda array: jnp.concatenate([array, array]), (parents, node, real)
        )
        children, possible = branching.decide(parents, status, rules)
        (stack, matrices), waiting = appended(
            (now.stack, matrices), start, (children, node), real & exists & possible
        )
        models, nominated = appended(now.models, now.nominated, own, within)
        return Dive(stack, waiting, models, nominated, now.steps + 1), matrices

    def may_go_on(state: tuple[Dive, bound.Node]) -> jax.Array:
        now = state[0]
        has_space = jnp.maximum(now.waiting, now.nominated) <= (CAPACITY - 1) * batch
        return (now.waiting > 0) & has_space & (now.steps < most_steps)

    branches = branches._replace(parent=jnp.arange(batch))
    stack, matrices, models = jax.tree.map(
        widened, (branches, roots, branching.own_models(roots.rss, roots.coef, branches, rules))
    )
    first = Dive(stack, count, models, 0 * count, 0 * count)
    last, _ = jax.lax.while_loop(may_go_on, step, (first, matrices))
    return jax.tree.map(lambda array: array[None], last)
