"""Turn a node's bounds into its children. No shape depends on the data, so this can be compiled.

A node's *count* is how many more counted columns its models drop. The node keeps a bound for each
count, and a count is alive while that bound is within its limit.
"""

from typing import Any, Generic, NamedTuple

import numpy as np

from jreg.kernels._core.arrays import Array, look_up, namespace, with_entries
from jreg.kernels._core.bound import AIMS, Bounds, Columns

# The status of a term in a node.
DROPPED, OPEN, KEPT = 0, 1, 2


class Branches(NamedTuple):
    """Nodes that have yet to be relaxed. Terms are numbered by level, with a spare one last."""

    parent: Any  # the row of the matrix that the node starts from
    status: Any  # by term; the spare term is always kept
    # Each column's term, or the spare term if the column no longer needs carrying.
    term: Any
    # Entry k bounds the RSS at count k, and is infinite once that count is ruled out.
    lower: Any
    aliased: Any  # how many of the kept columns add no rank
    margin: Any  # the factor by which rounding may have raised an RSS
    share: Any

    def pick(self, which: Any) -> "Branches":
        return Branches(*(field[which] for field in self))


class Rules(NamedTuple, Generic[Array]):
    """What all the nodes of a search share."""

    widths: Array  # of each term
    weights: Array  # what dropping each term adds to the count
    # Entry [i, j] is 1 if term i needs term j, or bars it. They are empty if no term does.
    needs: Array
    rivals: Array
    min_size: Any
    limits: Array  # by size and rank


class Counting(NamedTuple):
    grouped: bool  # whether any term has several columns
    by_terms: bool  # whether a term counts once, and not once for each column


def roles(branches: Branches, counting: Counting) -> tuple[Columns, Any]:
    """Return each column's role, and evenly spaced live counts for the relaxation to aim at."""
    xp = namespace(branches.term)
    status = xp.take_along_axis(branches.status, branches.term, axis=1)
    is_open = counted = status == OPEN
    if counting.grouped and counting.by_terms:
        counted = is_open & (xp.diff(branches.term, axis=1, prepend=-1) != 0)
    seen = xp.cumsum(xp.isfinite(branches.lower[:, 1:]), axis=1)
    spots = seen[:, -1:] * ((np.arange(AIMS) + 0.5) / AIMS)
    aims = (seen[:, None] <= spots[..., None]).sum(axis=2) + 1.0
    columns = Columns(status == DROPPED, is_open, counted, branches.term)
    return columns, xp.minimum(aims, counted.sum(axis=1)[:, None])


def own_models(
    rss: Array, offset: Array, branches: Branches, rules: Rules[Array]
) -> tuple[Array, ...]:
    """Return the terms, least error, size and rank of each node's model with all open terms in.

    The error is NaN if the node's parent had the same model, or if that count was ruled out.
    """
    xp, inside = namespace(rss), branches.status[:, :-1] != DROPPED
    error = rss - offset.min(axis=1, initial=0)
    lower = xp.where(xp.isfinite(branches.lower[:, 0]), error / branches.margin, xp.nan)
    return inside, lower, inside.sum(axis=1), inside @ rules.widths[:-1] - branches.aliased


def outcomes(branches: Branches, rules: Rules[Array], counting: Counting) -> tuple[Array, Array]:
    """For each count, return the size and rank that it can leave with the loosest limit."""
    xp, kept, is_open = namespace(branches.lower), branches.status == KEPT, branches.status == OPEN
    size = kept[:, :-1].sum(axis=1, keepdims=True)
    rank = (kept @ rules.widths - branches.aliased)[:, None]
    left = xp.maximum((is_open @ rules.weights)[:, None] - np.arange(branches.lower.shape[1]), 0)
    if not counting.grouped:
        return size + left, rank + left
    # These are the fewest and the most columns that each number of open terms can have.
    fewest = xp.cumsum(xp.sort(xp.where(is_open, rules.widths, 2**20), axis=1), axis=1)
    if counting.by_terms:
        columns = xp.take_along_axis(xp.pad(fewest, ((0, 0), (1, 0))), left, axis=1)
        return size + left, rank + columns
    most = xp.cumsum(-xp.sort(-(is_open * rules.widths), axis=1), axis=1)
    least_terms = (most[:, None] < left[..., None]).sum(axis=2) + (left > 0)
    most_terms = (fewest[:, None] <= left[..., None]).sum(axis=2)
    sizes = xp.maximum(size + least_terms, rules.min_size)
    return xp.where(sizes <= size + most_terms, sizes, len(rules.widths)), rank + left


def branch(
    rss: Array,
    bounds: Bounds[Array],
    columns: Columns[Array],
    branches: Branches,
    rules: Rules[Array],
    counting: Counting,
) -> tuple[Branches, Array, Array]:
    """Rule out counts and settle terms by the bounds, and then split each node on one term.

    Returns the nodes with their new bounds, the statuses of all their first children followed by
    those of all their second children, and which of those children exist.
    """
    xp, spare = namespace(rss), len(rules.widths) - 1
    # The differences below need finite limits.
    limits = xp.minimum(look_up(rules.limits, *outcomes(branches, rules, counting)), 1e100)
    slack = limits[:, 1:] * branches.margin[:, None] - rss[:, None]
    costs = xp.sort(xp.where(columns.counted[:, None], bounds.costs, xp.inf), axis=-1)
    by_aim = xp.cumsum(costs, axis=-1) - bounds.offset[..., None]
    relaxed = by_aim.max(axis=1)
    alone = xp.sort(xp.where(columns.counted, bounds.alone, xp.inf), axis=-1)
    added = xp.maximum(xp.maximum(relaxed, alone), branches.lower[:, 1:] - rss[:, None])
    alive = added <= slack

    # A column is settled if swapping it into or out of the k cheapest breaks every live count k.
    spared = (xp.where(alive, slack, 0) - xp.where(alive, relaxed, 0))[:, None]
    binding = (by_aim == relaxed[:, None]) & alive[:, None]
    dearest = (costs + spared).max(axis=-1, where=binding, initial=-xp.inf, keepdims=True)
    cheapest = (costs[..., 1:] - spared[..., :-1]).min(
        axis=-1, where=binding[..., :-1], initial=xp.inf, keepdims=True
    )
    most_slack = slack.max(axis=1, where=alive, initial=-xp.inf, keepdims=True)
    keep = columns.open & ((bounds.costs > dearest).all(axis=1) | (bounds.alone > most_slack))
    drop = columns.open & (bounds.costs < cheapest).all(axis=1)
    if bounds.if_kept is not None:
        drop |= bounds.if_kept > most_slack
    alive &= ~(keep & drop).any(axis=1, keepdims=True)

    term = branches.term
    status = with_entries(branches.status.copy(), xp.where(keep, term, spare), KEPT)
    status = with_entries(status, xp.where(drop, term, spare), DROPPED)
    unsettled = columns.open & (xp.take_along_axis(status, term, axis=1) == OPEN)
    splits = unsettled.any(axis=1)
    chosen = term[xp.arange(len(rss)), xp.where(unsettled, bounds.urgency, -1).argmax(axis=1)]
    chosen = xp.where(splits, chosen, spare)[:, None]
    children = [with_entries(status.copy(), chosen, outcome) for outcome in (KEPT, DROPPED)]
    status = xp.where(np.arange(spare + 1) == spare, KEPT, xp.concatenate(children))

    lower = xp.where(alive, rss[:, None] + added, xp.inf)
    lower = xp.concatenate([xp.full_like(lower[:, :1], xp.inf), lower], axis=1)
    # The relaxed nodes have dropped their columns, so their children need not carry those.
    term = xp.where(columns.open, term, spare)
    parents = branches._replace(term=term, lower=lower, share=branches.share / (1 + splits))
    exists = xp.concatenate([alive.any(axis=1), alive.any(axis=1) & splits])
    return parents, status, exists


def decide(branches: Branches, status: Array, rules: Rules[Array]) -> tuple[Branches, Array]:
    """Move the nodes to a later status and all that it implies. Mark those that stay possible."""
    xp = namespace(status)
    possible = xp.ones(len(status), dtype=bool)
    if len(rules.needs):
        kept, dropped = status == KEPT, status == DROPPED
        kept |= kept @ rules.needs > 0
        dropped |= kept @ rules.rivals > 0
        dropped |= dropped @ rules.needs.T > 0
        possible = ~(kept & dropped).any(axis=1)
        status = xp.where(kept, KEPT, xp.where(dropped, DROPPED, OPEN)).astype(np.int8)

    counts = np.arange(branches.lower.shape[1])
    newly_dropped = ((branches.status == OPEN) & (status == DROPPED)) @ rules.weights
    shifted = xp.minimum(newly_dropped[:, None] + counts, counts[-1])
    lower = xp.take_along_axis(branches.lower, shifted, axis=1)
    lower = xp.where(counts > ((status == OPEN) @ rules.weights)[:, None], xp.inf, lower)
    carried = xp.take_along_axis(status, branches.term, axis=1) != KEPT
    term = xp.where(carried, branches.term, len(rules.widths) - 1)
    moved = branches._replace(status=status, term=term, lower=lower)
    return moved, possible & xp.isfinite(lower).any(axis=1)
