"""The one traversal of the tree of subsets, which a reducer turns into a result.

The host walks the tree depth first, a batch of nodes at a time. At each level the reducer first
prunes nodes that cannot matter, then takes the nodes that are whole models, and then offers the
rest to its shortcuts. Whatever is left goes down one level. Threads, progress, time limits,
checkpoints and hosts are all handled here and in `resume`, so a reducer need not know of them.
"""

import abc
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jreg._engine.runtime.hardware import Run
from jreg._engine.runtime.scheduler import Job, Rest
from jreg._engine.search import regions
from jreg._engine.search.resume import Results, Stage, in_rounds
from jreg._engine.search.tree import Nodes, Tree

# A node that may take no more terms than this has few enough models to list them.
FEW_TERMS = 3
# A shortcut scores about this many models in the time that the walk takes to reach one.
WALK_COST = 256
_MOST_NODES = 2**13


class Outcome(NamedTuple):
    """What a shortcut did with a batch. The nodes that it does not mention are settled."""

    left: Nodes  # the nodes that the walk must go on with
    jobs: Sequence[Job] = ()  # these will finish some other nodes
    held: float = 0.0  # the share of the search that those jobs hold
    deferred: Nodes | None = None  # these are visited again, after the children of ``left``
    tally: Any = None  # for `Reducer.merge`


# A screen, a bound or a kernel that deals with all the models below a node without walking to them.
# It is given nodes, their level, and the number of times that they have been deferred.
Shortcut = Callable[[Nodes, int, int], Outcome]


class Reducer(abc.ABC):
    """Turns the models of a tree into a result. Several threads call its methods at once."""

    tree: Tree
    results: Results
    # The most nodes that a shortcut takes at once, by the shortcut's level.
    capacities: Mapping[int, int] = {}
    devices = 1  # how many devices share a batch

    def start(self) -> Sequence[Shortcut]:
        """Return the shortcuts, in order. This is called again when the work is dealt out anew."""
        return []

    def prune(self, nodes: Nodes, level: int) -> Nodes:
        """Return the nodes below which some model may matter."""
        return nodes

    @abc.abstractmethod
    def leaves(self, nodes: Nodes) -> Any:
        """Score each node's own model, and return a tuple of arrays for `merge`, or None."""

    def merge(self, tally: Any) -> None:  # noqa: B027
        """Add a tally to the results.

        A visit that a deadline interrupts is repeated later, so its tallies are merged only once it
        has finished. A reducer that may safely see a model twice needs no tallies.
        """

    @abc.abstractmethod
    def give_up(self, nodes: Nodes, level: int) -> None:
        """Record how much the models below these nodes, which time did not allow, could matter."""

    def take_up(self, nodes: Nodes, level: int, status: np.ndarray) -> list[Job] | None:
        """Return the jobs for a region that one of the shortcuts wrote, or None for any other."""
        return None


def traverse(reducer: Reducer, stage: Stage, run: Run) -> bool:
    """Go through the tree, or what a checkpoint left of it. Return whether that ended in time."""
    whole = regions.of(reducer.tree, reducer.tree.root, 0)
    return in_rounds(stage, whole, _Walk(reducer, run).start, reducer.results, run)


class _Walk:
    def __init__(self, reducer: Reducer, run: Run) -> None:
        self.reducer, self.tree, tuning = reducer, reducer.tree, run.tuning
        most_bytes = min(tuning.batch_bytes, tuning.stack_bytes // (self.tree.depth + 1))
        self.batch_bytes = most_bytes * reducer.devices

    def start(self, left: np.ndarray, share: float) -> list[Job]:
        """Return the jobs for these regions, which hold this share of the search."""
        self.shortcuts = self.reducer.start()
        return [
            Job(
                functools.partial(self._take_up, status, level, share * len(status) / len(left)),
                Rest(
                    functools.partial(self.tree.masks, status),
                    functools.partial(self._give_up, status, level),
                ),
            )
            for status, level in regions.groups(self.tree, left, self._capacity(self.tree.root))
        ]

    def _take_up(self, status: np.ndarray, level: int, share: float) -> tuple[list[Job], float]:
        nodes = regions.reach(self.tree, status, level, share)
        jobs = self.reducer.take_up(nodes, level, status) or self._jobs(nodes, level)
        return jobs, share - nodes.share.sum()

    def _give_up(self, status: np.ndarray, level: int) -> None:
        self.reducer.give_up(regions.reach(self.tree, status, level, 0.0), level)

    def _capacity(self, nodes: Nodes, level: int = -1) -> int:
        """Return how many nodes like these make a batch at this level."""
        each = sum(field.itemsize * math.prod(field.shape[1:]) for field in nodes[:4])
        most = self.reducer.capacities.get(level, _MOST_NODES)
        return min(most, max(1, self.batch_bytes // each))

    def _jobs(self, nodes: Nodes, level: int, deferrals: int = 0) -> list[Job]:
        return [
            Job(
                functools.partial(self._visit, batch, level, deferrals),
                Rest(
                    functools.partial(regions.of, self.tree, batch, level),
                    functools.partial(self.reducer.give_up, batch, level),
                ),
            )
            for batch in nodes.split(self._capacity(nodes, level))
        ]

    def _visit(self, nodes: Nodes, level: int, deferrals: int) -> tuple[list[Job], float]:
        """Return the jobs that follow, with the most urgent last, and the share that is settled."""
        reducer, settled, tallies = self.reducer, nodes.share.sum(), []
        waiting, urgent = list[Job](), list[Job]()
        if level < self.tree.depth:
            nodes = reducer.prune(nodes, level)
        whole = (nodes.size == self.tree.space.max_size) | (level == self.tree.depth)
        if whole.any():
            tallies.append(reducer.leaves(nodes.pick(whole)))
            nodes = nodes.pick(~whole)
        for shortcut in self.shortcuts:
            if nodes.number:
                nodes, jobs, held, deferred, tally = shortcut(nodes, level, deferrals)
                urgent, settled, tallies = [*urgent, *jobs], settled - held, [*tallies, tally]
                if deferred:
                    waiting += self._jobs(deferred, level, deferrals + 1)
                    settled -= deferred.share.sum()
        for children in self._children(nodes, level) if nodes.number else ():
            waiting += self._jobs(children, level + 1)
            settled -= children.share.sum()
        for tally in filter(None, tallies):
            reducer.merge(tally)
        return waiting + urgent, settled

    def _children(self, nodes: Nodes, level: int) -> list[Nodes]:
        """Return the children in one batch if they fit, or else in two, the more promising last."""
        children = [each for each in self.tree.children(nodes, level) if each.number]
        if len(children) < 2:
            return children
        skipping, taking = children
        if skipping.number + taking.number <= self._capacity(skipping, level + 1):
            return [skipping.join(taking)]
        # Nodes near the size limit end at once, so visiting them first keeps the stack short.
        if self.tree.space.max_size - taking.size.min() <= FEW_TERMS:
            return children
        return sorted(children, key=lambda each: -self.tree.keys(each).min())
