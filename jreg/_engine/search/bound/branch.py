"""Branch and bound below nodes of the tree whose remaining columns are well conditioned."""

import collections
import math
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError

import numpy as np

from jreg._engine.runtime.hardware import Hardware
from jreg._engine.runtime.runner import NUMPY
from jreg._engine.runtime.scheduler import Job, Rest
from jreg._engine.search.bound.frontier import CHUNK, Branches, Frontier, capacity
from jreg._engine.search.leaderboard import Leaderboard
from jreg._engine.search.regions import DROPPED, KEPT, OPEN
from jreg._engine.search.tree import Tree
from jreg._threads import core_count
from jreg.kernels._core import bound

# The steps that improve a node's bound. A root has no parent to start from, so it gets more.
_STEPS, _FIRST_STEPS = 20, 40
# On wider nodes, NumPy's matrix products are as fast as compiled ones.
_WIDEST_COMPILED = 128
_LEAST_BATCH = 64
# An accelerator takes this many batches in one call.
_WIDE_BATCHES = 8


class BranchAndBound:
    def __init__(self, tree: Tree, board: Leaderboard, hardware: Hardware) -> None:
        self.tree, self.board, self.hardware, space = tree, board, hardware, tree.space
        self.rest = Rest(self._regions, self._give_up)
        self.spare = tree.depth
        self.frontier = Frontier(self.spare)
        self.widths = np.append(tree.widths, 0)
        self.grouped = bool(self.widths.max() > 1)
        # The bound counts whichever the limits depend on more: a model's terms or its columns.
        flat = board.ranking.cost[0] == board.ranking.cost[-1]
        self.counts_terms = tree.spec.per_size or flat or 4 * space.max_size <= len(space)
        self.weights = np.minimum(self.widths, 1) if self.counts_terms else self.widths
        self.constrained = any(space.parents) or any(space.rivals)
        self.needs, self.rivals = (self._links(links) for links in (space.parents, space.rivals))
        self._relaxed: collections.Counter[int] = collections.Counter()
        # What an earlier search compiled costs nothing, so it is used from the first node.
        self._compiled_widths = {
            program.arguments[1][0].coef.shape[1]
            for program in hardware.programs.compiled
            if (program.kernel, program.static) == (bound.relax, (self.grouped,))
        }
        self._jobs = self._total = 0
        self._lock = threading.Lock()

    def _links(self, links: Sequence[Sequence[int]]) -> np.ndarray:
        matrix = np.zeros((self.spare + 1,) * 2 if self.constrained else (0, 0), dtype=np.float32)
        for term, others in enumerate(links if self.constrained else ()):
            matrix[self.tree.level_of[term], self.tree.level_of[list(others)]] = 1
        return matrix

    def start(self, roots: bound.Node, branches: Branches) -> list[Job]:
        self.frontier.push(roots, branches)
        return self._more_jobs(0)

    def _more_jobs(self, ending: int) -> list[Job]:
        """Keep a job on the stack while nodes wait, and one per core while there are enough."""
        with self._lock:
            self._jobs -= ending
            wanted = min(core_count(), -(-self.frontier.waiting // _LEAST_BATCH))
            count = max(wanted - self._jobs, min(wanted, 1))
            self._jobs += count
        return [Job(self._step, self.rest)] * count

    def _step(self) -> tuple[list[Job], float]:
        on_devices = self._total > self.hardware.tuning.nodes_for_devices
        batches = self.hardware.double.total(self._batches) if on_devices else 1
        most = max(_LEAST_BATCH, self.frontier.waiting // core_count() + 1)
        if (batch := self.frontier.pop(most, batches)) is None:
            return self._more_jobs(1), 0.0
        node, branches = batch
        try:
            relaxed, children = self._expand(node, branches)
        except CancelledError:
            # The gap and the checkpoint must still cover these nodes.
            self.frontier.push(node, branches._replace(parent=np.arange(len(node.rss))))
            raise
        self.frontier.push(relaxed, children)
        return self._more_jobs(1), branches.share.sum() - children.share.sum()

    @property
    def _batches(self) -> int:
        return _WIDE_BATCHES if self.hardware.double.wide else 1

    def _expand(self, node: bound.Node, branches: Branches) -> tuple[bound.Node, Branches]:
        status = np.take_along_axis(branches.status, branches.term, axis=1)
        is_open = counted = status == OPEN
        if self.grouped and self.counts_terms:
            counted = is_open & (np.diff(branches.term, axis=1, prepend=-1) != 0)
        columns = bound.Columns(status == DROPPED, is_open, counted, branches.term)
        node, bounds = self._relax(node, columns, branches.lower)
        self._offer_own(node.rss, branches)
        return node, self._branch(node.rss, bounds, columns, branches)

    def _relax(
        self, node: bound.Node, columns: bound.Columns, lower: np.ndarray
    ) -> tuple[bound.Node, bound.Bounds]:
        count, width = columns.term.shape
        # Aim at evenly spaced counts among those not yet ruled out.
        seen = np.cumsum(np.isfinite(lower[:, 1:]), axis=1)
        spots = seen[:, -1:] * ((np.arange(bound.AIMS) + 0.5) / bound.AIMS)
        aims = np.minimum(
            (seen[:, None] <= spots[..., None]).sum(axis=2) + 1.0,
            columns.counted.sum(axis=1)[:, None],
        )
        steps = _STEPS if node.dual.w.any(axis=(1, 2)).all() or count > 8 else _FIRST_STEPS

        self._relaxed[width] += count
        self._total += count
        if self._relaxed[width] > self.hardware.tuning.nodes_to_compile:
            self._compiled_widths.add(width)
        buffer = int(capacity(width))
        if count > buffer:
            runner, buffer = self.hardware.double, buffer * self._batches
        else:
            compiled = width in self._compiled_widths and width <= _WIDEST_COMPILED
            runner = self.hardware.host if compiled else NUMPY
        batch = (node, columns, aims)
        return runner.map(
            bound.relax, batch, (steps,), (self.grouped,), buffer, math.gcd(buffer, CHUNK)
        )

    def _offer_own(self, rss: np.ndarray, branches: Branches) -> None:
        """Offer each node's model with every open term in, unless its parent's was the same."""
        new = np.flatnonzero(np.isfinite(branches.lower[:, 0]))
        inside = branches.status[new, :-1] != DROPPED
        rank = inside @ self.tree.widths - branches.aliased[new]
        lower = rss[new] / branches.margin[new]
        self.board.offer(
            lower, inside.sum(axis=1), rank, lambda some: self.tree.masks(inside[some])
        )

    def outcomes(self, branches: Branches) -> tuple[np.ndarray, np.ndarray]:
        """For each count dropped, return the size and rank it can leave with the loosest limit."""
        kept, is_open = branches.status == KEPT, branches.status == OPEN
        size = kept[:, :-1].sum(axis=1, keepdims=True)
        rank = (kept @ self.widths - branches.aliased)[:, None]
        left = np.maximum((is_open @ self.weights)[:, None] - np.arange(branches.lower.shape[1]), 0)
        if not self.grouped:
            return size + left, rank + left
        # The fewest and the most columns that each number of open terms can have.
        fewest = np.cumsum(np.sort(np.where(is_open, self.widths, 2**20), axis=1), axis=1)
        if self.counts_terms:
            columns = np.take_along_axis(np.pad(fewest, ((0, 0), (1, 0))), left, axis=1)
            return size + left, rank + columns
        most = np.cumsum(-np.sort(-(is_open * self.widths), axis=1), axis=1)
        least_terms = (most[:, None] < left[..., None]).sum(axis=2) + (left > 0)
        most_terms = (fewest[:, None] <= left[..., None]).sum(axis=2)
        sizes = np.maximum(size + least_terms, self.tree.space.min_size)
        return np.where(sizes <= size + most_terms, sizes, self.spare + 1), rank + left

    def _branch(
        self, rss: np.ndarray, bounds: bound.Bounds, columns: bound.Columns, branches: Branches
    ) -> Branches:
        """Rule out counts and settle terms by the bounds, then split each node on one term."""
        # No model is worse than the empty one, whose RSS is 1.
        limits = np.minimum(self.board.limit(*self.outcomes(branches)), 1 + 1e-6)[:, 1:]
        slack = limits * branches.margin[:, None] - rss[:, None]
        costs = np.sort(np.where(columns.counted[:, None], bounds.costs, np.inf), axis=-1)
        by_aim = np.cumsum(costs, axis=-1) - bounds.offset[..., None]
        relaxed = by_aim.max(axis=1)
        alone = np.sort(np.where(columns.counted, bounds.alone, np.inf), axis=-1)
        added = np.maximum(np.maximum(relaxed, alone), branches.lower[:, 1:] - rss[:, None])
        alive = added <= slack
        lower = np.full_like(branches.lower, np.inf)
        lower[:, 1:] = np.where(alive, rss[:, None] + added, np.inf)

        # A column is settled if swapping it into or out of the k cheapest breaks every live k.
        spare_slack = np.subtract(slack, relaxed, out=np.zeros_like(slack), where=alive)[:, None]
        binding = (by_aim == relaxed[:, None]) & alive[:, None]
        dearest = (costs + spare_slack).max(axis=-1, where=binding, initial=-np.inf, keepdims=True)
        cheapest = (costs[..., 1:] - spare_slack[..., :-1]).min(
            axis=-1, where=binding[..., :-1], initial=np.inf, keepdims=True
        )
        most_slack = slack.max(axis=1, where=alive, initial=-np.inf, keepdims=True)
        keep = columns.open & ((bounds.costs > dearest).all(axis=1) | (bounds.alone > most_slack))
        drop = columns.open & (bounds.costs < cheapest).all(axis=1)

        rows = np.flatnonzero(alive.any(axis=1) & ~(keep & drop).any(axis=1))
        term, status = branches.term[rows], branches.status[rows]
        for settled, outcome in ((keep[rows], KEPT), (drop[rows], DROPPED)):
            node, column = np.nonzero(settled)
            status[node, term[node, column]] = outcome
        unsettled = np.take_along_axis(status, term, axis=1) == OPEN
        splitting = np.flatnonzero(unsettled.any(axis=1))
        chosen = np.where(unsettled, bounds.urgency[rows], -1).argmax(axis=1)[splitting]
        dropping = status[splitting]
        status[splitting, term[splitting, chosen]] = KEPT
        dropping[np.arange(len(splitting)), term[splitting, chosen]] = DROPPED
        halved = np.ones(len(rows))
        halved[splitting] = 0.5

        parent = np.concatenate([rows, rows[splitting]])
        children = branches._replace(
            parent=np.arange(len(rss)),
            term=np.where(columns.open, branches.term, self.spare),
            lower=lower,
        ).pick(parent)
        share = children.share * np.concatenate([halved, halved[splitting]])
        return self.decided(children._replace(share=share), np.concatenate([status, dropping]))

    def decided(self, branches: Branches, status: np.ndarray) -> Branches:
        """Move to a later status and all that it implies, and keep the nodes that stay possible."""
        possible = np.ones(len(status), dtype=bool)
        if self.constrained:
            kept, dropped = status == KEPT, status == DROPPED
            kept |= kept @ self.needs > 0
            dropped |= kept @ self.rivals > 0
            dropped |= dropped @ self.needs.T > 0
            possible = ~(kept & dropped).any(axis=1)
            status = np.where(kept, KEPT, np.where(dropped, DROPPED, OPEN)).astype(np.int8)

        was_open, counts = branches.status == OPEN, np.arange(branches.lower.shape[1])
        shifted = np.minimum(
            ((was_open & (status == DROPPED)) @ self.weights)[:, None] + counts, counts[-1]
        )
        lower = np.take_along_axis(branches.lower, shifted, axis=1)
        lower[counts > ((status == OPEN) @ self.weights)[:, None]] = np.inf
        possible &= np.isfinite(lower).any(axis=1)
        if self.tree.spec.max_vif is not None:
            grown = possible & (was_open & (status == KEPT)).any(axis=1)
            possible[grown] = self.tree.spec.within_vif(self.tree.masks(status[grown, :-1] == KEPT))
        carried = np.take_along_axis(status, branches.term, axis=1) != KEPT
        term = np.where(carried, branches.term, self.spare)
        return branches._replace(status=status, term=term, lower=lower).pick(possible)

    def _regions(self) -> np.ndarray:
        statuses = [branches.status for _, branches in self.frontier.families]
        none = np.zeros((0, self.spare + 1), dtype=np.int8)
        return self.tree.masks(np.concatenate([none, *statuses]))

    def _give_up(self) -> None:
        """Record what the open nodes might still hold."""
        for _, branches in self.frontier.families:
            self.board.note_unseen(
                branches.lower / branches.margin[:, None], *self.outcomes(branches)
            )
