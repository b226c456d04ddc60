"""Branch and bound below nodes of the tree whose remaining columns are well conditioned."""

import collections
import math
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError

import jax
import numpy as np

from jreg._engine.runtime.hardware import Hardware
from jreg._engine.runtime.runner import NUMPY, padded
from jreg._engine.runtime.scheduler import Job, Rest
from jreg._engine.search.bound import folds
from jreg._engine.search.bound.descent import descend
from jreg._engine.search.bound.frontier import CHUNK, Frontier, capacity
from jreg._engine.search.bound.inflation import Inflation
from jreg._engine.search.leaderboard import Leaderboard
from jreg._engine.search.tree import Tree
from jreg._threads import core_count
from jreg.kernels._core import bound, branching, dive, held_out
from jreg.kernels._core.branching import DROPPED, KEPT, OPEN, Branches, Counting, Rules

# On wider nodes, NumPy's matrix products are as fast as compiled ones.
_WIDEST_COMPILED = 128
_LEAST_BATCH = 64
# An accelerator relaxes this many of a CPU's batches at once.
_WIDE_BATCHES = 16
_NODES_A_DESCENT, _MOST_DESCENTS = 2000, 200


class BranchAndBound:
    def __init__(
        self, tree: Tree, board: Leaderboard, hardware: Hardware, folded: held_out.Folded | None
    ) -> None:
        """With ``folded``, the errors that it bounds are cross-validated."""
        self.folded = folded
        self.tree, self.board, self.hardware, space = tree, board, hardware, tree.space
        self.rest = Rest(self._regions, self._give_up)
        self.frontier = Frontier(tree.depth)
        widths = np.append(tree.widths, 0)
        # The bound counts whichever the limits depend on more: a model's terms or its columns.
        flat = board.ranking.cost[0] == board.ranking.cost[-1]
        by_size = tree.spec.per_size or board.ranking.size_cost.any()
        by_terms = bool(by_size or flat or 4 * space.max_size <= len(space))
        self.counting = Counting(bool(widths.max() > 1), by_terms)
        weights = np.minimum(widths, 1) if by_terms else widths
        self._rules = widths, weights, self._links(space.parents), self._links(space.rivals)
        # With aliased or mixed columns, a VIF may fall as terms join.
        cap, plain = tree.spec.vif_cap, tree.spec.sample.kept.all() and not tree.mixed.any()
        self._inflation = Inflation(tree, cap) if cap and plain else None
        self._relaxed: collections.Counter[int] = collections.Counter()
        # What an earlier search compiled costs nothing, so it is used from the first node.
        self._compiled_widths = {
            program.arguments[1][0].coef.shape[1]
            for program in hardware.programs.compiled
            if (program.kernel, program.static) == (bound.relax, (self.counting.grouped,))
            and (program.arguments[1][0].charges is None) == (folded is None)
        }
        self._jobs, self._total, self._nodes, self._descents = 0, 0.0, 0, 0
        self._lock = threading.Lock()

    def _links(self, links: Sequence[Sequence[int]]) -> np.ndarray:
        tree = self.tree
        constrained = any(tree.space.parents) or any(tree.space.rivals)
        matrix = np.zeros(((tree.depth + 1) * constrained,) * 2, dtype=np.float32)
        for term, others in enumerate(links if constrained else ()):
            matrix[tree.level_of[term], tree.level_of[list(others)]] = 1
        return matrix

    @property
    def rules(self) -> Rules:
        return Rules(*self._rules, self.tree.space.min_size, self.board.limits)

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
        if self.folded and (seed := self._due_descent()) is not None:
            descend(self.board, seed)
        most, batches, width = max(_LEAST_BATCH, self.frontier.waiting // core_count() + 1), 1, 0
        if self._total > self.hardware.tuning.nodes_for_devices:
            runner = self.hardware.double
            batches = runner.total(_WIDE_BATCHES if runner.wide else 1)
            # Only the host can check a cap on VIFs, which prunes too much to go without.
            widest = self.frontier.widest
            if runner.wide and self.tree.spec.max_vif is None and self._dive_batches(widest):
                most, width = self.frontier.waiting + 1, widest
                batches = runner.total(self._dive_batches(widest))
        if (batch := self.frontier.pop(most, batches, width)) is None:
            return self._more_jobs(1), 0.0
        node, branches = batch
        self._nodes += len(node.rss) * (self.hardware.tuning.dive_steps if width else 1)
        self._total += node.inverse.size / 32**2
        try:
            parents, children = (self._dive if width else self._expand)(node, branches)
        except CancelledError:
            # The gap and the checkpoint must still cover these nodes.
            self.frontier.push(node, branches._replace(parent=np.arange(len(node.rss))))
            raise
        self.frontier.push(parents, children)
        return self._more_jobs(1), branches.share.sum() - children.share.sum()

    def _due_descent(self) -> int | None:
        """Spend about a tenth of the time on descents, until there have been enough."""
        with self._lock:
            if self._descents >= min(self._nodes // _NODES_A_DESCENT, _MOST_DESCENTS):
                return None
            self._descents += 1
            return (self._descents - 1) * self.hardware.hosts.count + self.hardware.hosts.index

    def _expand(self, node: bound.Node, branches: Branches) -> tuple[bound.Node, Branches]:
        """Take one step on the host, and return the relaxed nodes and their children."""
        columns, aims = branching.roles(branches, self.counting)
        if self.folded:
            node, columns = folds.refreshed(node, branches, columns, self.folded)
        node, bounds = self._relax(node, columns, aims)
        self._offer(*branching.own_models(node.rss, bounds.offset, branches, self.rules))
        parents, status, exists = branching.branch(
            node.rss, bounds, columns, branches, self.rules, self.counting
        )
        rows = np.flatnonzero(exists) % len(aims)
        return node, self.decided(parents.pick(rows)._replace(parent=rows), status[exists])

    def _relax(
        self, node: bound.Node, columns: bound.Columns, aims: np.ndarray
    ) -> tuple[bound.Node, bound.Bounds]:
        count, width = columns.term.shape
        is_root = count <= 8 and not node.dual.w.any(axis=(1, 2)).all()
        steps = bound.FIRST_STEPS if is_root else bound.STEPS
        self._relaxed[width] += count
        if self._relaxed[width] > self.hardware.tuning.nodes_to_compile:
            self._compiled_widths.add(width)
        buffer = int(capacity(width))
        if count > buffer:
            runner = self.hardware.double
            buffer *= _WIDE_BATCHES if runner.wide else 1
        else:
            compiled = width in self._compiled_widths and width <= _WIDEST_COMPILED
            runner = self.hardware.host if compiled else NUMPY
        batch, static = (node, columns, aims), (self.counting.grouped,)
        chunk = math.gcd(buffer, CHUNK)
        return runner.map(bound.relax, batch, (steps,), static, buffer, chunk, _node_bytes(width))

    def _diving_bytes(self, width: int) -> int:
        """A node has several places on the stack, and under CV several copies of the rows."""
        return 4 * _node_bytes(width) + (6 * self.folded.rows.nbytes if self.folded else 0)

    def _dive_batches(self, width: int) -> int:
        """Return how many of a CPU's batches a dive takes at a step, which is 0 if none fits."""
        each = int(capacity(width)) * self._diving_bytes(width)
        return min(_WIDE_BATCHES, self.hardware.tuning.device_bytes // each)

    def _dive(self, roots: bound.Node, branches: Branches) -> tuple[bound.Node, Branches]:
        """Take many steps on each accelerator, and return the roots and the nodes that are left."""
        runner, (count, width) = self.hardware.double, branches.term.shape
        devices, batch = len(runner.devices), int(capacity(width)) * self._dive_batches(width)
        each = -(-count // devices)

        def dealt(array: np.ndarray) -> np.ndarray:
            by_device = padded(array, devices * each).reshape(devices, each, *array.shape[1:])
            return padded(by_device, devices, batch)

        counts = np.clip(count - each * np.arange(devices), 0, each)
        found = runner.map(
            dive.dive,
            (*jax.tree.map(dealt, (roots, branches)), counts),
            (self.rules, self.hardware.tuning.dive_steps, self.folded),
            (self.counting,),
            1,
            item_bytes=batch * self._diving_bytes(width),
        )
        places = np.arange(dive.CAPACITY * batch)
        self._offer(*(field[places < found.nominated[:, None]] for field in found.models))
        left = found.stack._replace(parent=found.stack.parent + each * np.arange(devices)[:, None])
        left = left.pick(places < found.waiting[:, None])
        # From its root, a node must drop again all the columns that it dropped on the device.
        return roots, self.decided(left._replace(term=branches.term[left.parent]), left.status)

    def _offer(
        self, inside: np.ndarray, lower: np.ndarray, size: np.ndarray, rank: np.ndarray
    ) -> None:
        self.board.offer(lower, size, rank, lambda some: self.tree.masks(inside[some]))

    def decided(self, branches: Branches, status: np.ndarray) -> Branches:
        """Move the nodes to a later status, and return those that stay possible."""
        moved, possible = branching.decide(branches, status, self.rules)
        if self.tree.spec.max_vif is not None:
            kept = moved.status == KEPT
            grown = possible & (kept & (branches.status == OPEN)).any(axis=1)
            possible[grown] = self.tree.spec.within_vif(self.tree.masks(kept[grown]))
            if self._inflation and self._nodes > self.hardware.tuning.nodes_for_inflation:
                return self._within_cap(moved.pick(possible), grown[possible], self._inflation)
        return moved.pick(possible)

    def _within_cap(self, branches: Branches, grown: np.ndarray, inflation: Inflation) -> Branches:
        """Drop the terms that can no longer join, and rule out the sizes that cannot be reached."""
        status, hopeless = branches.status, np.zeros(branches.status.shape, dtype=bool)
        if grown.any():
            hopeless[grown] = inflation.hopeless(status[grown] == KEPT)
        status = np.where(hopeless & (status == OPEN), DROPPED, status)
        moved, possible = branching.decide(branches, status, self.rules)
        if self.counting.by_terms or not self.counting.grouped:
            sizes = branching.outcomes(moved, self.rules, self.counting)[0]
            moved.lower[sizes > inflation.most_terms(moved.status != DROPPED)[:, None]] = np.inf
        return moved.pick(possible & np.isfinite(moved.lower).any(axis=1))

    def _regions(self) -> np.ndarray:
        statuses = [branches.status for _, branches in self.frontier.families]
        none = np.zeros((0, self.tree.depth + 1), dtype=np.int8)
        return self.tree.masks(np.concatenate([none, *statuses]))

    def _give_up(self) -> None:
        """Record what the open nodes might still hold."""
        for _, branches in self.frontier.families:
            size, rank = branching.outcomes(branches, self.rules, self.counting)
            self.board.note_unseen(branches.lower / branches.margin[:, None], size, rank)


def _node_bytes(width: int) -> int:
    """A relaxation holds about eight matrices of float64 at once."""
    return 64 * width**2
