"""Exact model averaging: the search's tree, with sums in place of a running best."""

import functools
import hashlib
import threading
from typing import NamedTuple

import numpy as np

from jreg._engine.runtime import scheduler
from jreg._engine.runtime.hosts import Hosts
from jreg._engine.runtime.runner import NUMPY, Runner
from jreg._engine.runtime.scheduler import Job
from jreg._engine.search.leaderboard import Best
from jreg._engine.search.order import choose_order
from jreg._engine.search.resume import Run
from jreg._engine.search.screens.products import poison
from jreg._engine.search.tree import Nodes, Tree
from jreg.kernels import averaging, crossproducts
from jreg.kernels.lattice import Shape

_WORTH_COMPILING, _WORTH_THREADS = 2**21, 2**18
_NODES, _NUMPY_MODELS = 256, 2**15
# A weight this far below the best model's, in logarithm, is zero in float64.
_UNDERFLOW = 750
# Cross-products may be this far off in a log weight; otherwise the walk goes on to the leaves.
_MOST_ERROR = 1e-6
# A node goes to one host once it is this small beside a host's part.
_DEALT_SHARE = 2**-10


class Average(NamedTuple):
    inclusion: np.ndarray
    sizes: np.ndarray
    # Of each row of ``combinations`` times the standardized coefficients, less the best model's.
    mean: np.ndarray
    variance: np.ndarray
    error_variance: float


def average(
    best: Best, reference: np.ndarray, combinations: np.ndarray, models: int, run: Run
) -> Average:
    """``best`` holds the best model, and ``reference`` its standardized coefficients."""
    hosts = run.hardware.hosts
    # The hosts must cut up one tree, though each might round its way to another order.
    own = choose_order(best.problem, best.space, folds=False, worth_studying=True, as_written=True)
    order = hosts.gather(own)[0]
    # Measuring from the best model keeps a mean square from cancelling against a squared mean.
    passengers = np.column_stack([combinations, combinations @ reference])
    tree = Tree(best, order, passengers)
    runner = run.hardware.double if models > _WORTH_COMPILING else NUMPY
    summing = _Summing(tree, best, runner, hosts)
    jobs = summing.jobs(tree.root, 0, hosts.count > 1)
    scheduler.run(jobs, models, "Averaging", run.progress, models > _WORTH_THREADS)
    inclusion, sizes, first, second, error_variance = map(
        sum, zip(*hosts.gather(summing.sums), strict=True)
    )
    total = np.sum(sizes)
    mean = -first / total
    variance = np.maximum(second / total - mean**2, 0)
    inclusion = np.minimum(tree.masks(np.atleast_2d(inclusion))[0] / total, 1)
    return Average(inclusion, sizes / total, mean, variance, error_variance / total)


class _Summing:
    def __init__(self, tree: Tree, best: Best, runner: Runner, hosts: Hosts) -> None:
        self.tree, self.best, self.runner, self.hosts = tree, best, runner, hosts
        sample, space, cost = best.problem.sample, best.space, best.ranking.cost
        self.power = sample.n / 2
        # By size and rank, with a last row and column for all beyond.
        self.tables = np.zeros((2, space.max_size + 2, len(cost) + 1))
        self.tables[0] = -np.inf
        self.tables[0, space.min_size : -1, :-1] = self.power * (best.least_key - cost)
        self.tables[1, :, :-1] = 1 / (sample.n - sample.intercept - np.arange(len(cost)))
        self.shape = self._shape()
        self.level = tree.depth - len(self.shape.widths)

        passengers = tree.held.stop - tree.held.start
        self.inclusion, self.sizes = np.zeros(tree.depth), np.zeros(space.max_size + 1)
        self.first, self.second, self.variance = np.zeros(passengers), np.zeros(passengers), 0.0
        self._lock = threading.Lock()
        self.buffer = _NODES if runner.compiled else _NUMPY_MODELS >> len(self.shape.widths)
        tree.devices = runner.total(1)

    @property
    def sums(self) -> tuple:
        return self.inclusion, self.sizes, self.first, self.second, self.variance

    def _shape(self) -> Shape:
        """The last terms that are well conditioned and constrain none of the others among them."""
        tree, space, tail = self.tree, self.best.space, list[int]()
        for level in reversed(range(tree.depth if self.best.max_vif is None else 0)):
            term = tree.terms[level]
            rivals = (tree.level_of[space.rivals[term]] > level).any()
            if (
                space.included[term]
                or space.children[term]
                or rivals
                or np.isinf(tree.inflation[level])
            ):
                break
            tail.insert(0, int(tree.widths[level]))
        doubled = (16, 48) if self.runner.wide else (10, 36) if self.runner.compiled else (7, 21)
        return Shape.fitting(tail, (2, 4), (0, 0), doubled)

    def jobs(self, nodes: Nodes, level: int, common: bool) -> list[Job]:
        """Every host has the ``common`` nodes, until they are small enough to deal out."""
        return [
            Job(functools.partial(self._deal if common else self._visit, part, level))
            for part in nodes.split(min(self._most(level), self.tree.capacity(nodes)))
        ]

    def _most(self, level: int) -> int:
        return self.runner.total(self.buffer) if level == self.level else 2**13

    def _deal(self, nodes: Nodes, level: int) -> tuple[list[Job], float]:
        tree, hosts = self.tree, self.hosts
        small = (nodes.share * hosts.count < _DEALT_SHARE) | (nodes.size == tree.space.max_size)
        small |= level == self.level
        owners = np.array([_scrambled(taken) % hosts.count for taken in nodes.taken])
        own, share = nodes.pick(small & (owners == hosts.index)), nodes.share.sum()
        children = [] if small.all() else tree.child_batches(nodes.pick(~small), level, 2**13)
        jobs = [job for each in children for job in self.jobs(each, level + 1, True)]
        passed_on = sum(each.share.sum() for each in [own, *children])
        return jobs + self.jobs(own, level, False), share - passed_on

    def _visit(self, nodes: Nodes, level: int) -> tuple[list[Job], float]:
        tree, share = self.tree, nodes.share.sum()
        if level == self.level < tree.depth:
            nodes = self._sum_below(nodes)
        elif self.power > _UNDERFLOW and level % 3 == 0:
            with np.errstate(divide="ignore"):
                most = self.tables[0, -2, nodes.rank] - self.power * np.log(tree.least_rss(nodes))
            nodes = nodes.pick(most > -_UNDERFLOW)
        done = (nodes.size == tree.space.max_size) | (level == tree.depth)
        if done.any():
            self._sum_leaves(nodes.pick(done))
        nodes = nodes.pick(~done)
        children = tree.child_batches(nodes, level, self._most(level + 1)) if nodes.number else []
        jobs = [job for each in children for job in self.jobs(each, level + 1, False)]
        return jobs, share - sum(each.share.sum() for each in children)

    def _distinct(self, nodes: Nodes) -> Nodes:
        """Leave out the models that repeat a smaller one."""
        suspect = np.flatnonzero(nodes.rank < nodes.taken @ self.tree.widths)
        repeats = np.zeros(nodes.number, dtype=bool)
        masks = self.tree.masks(nodes.taken[suspect])
        repeats[suspect] = self.best.problem.repeats_smaller(
            masks, nodes.rank[suspect], self.tree.space.included, self.tree.space.children
        )
        return nodes.pick(~repeats)

    def _sum_leaves(self, nodes: Nodes) -> None:
        masks = self.tree.masks(nodes.taken)
        nodes = self._distinct(
            nodes.pick(self.tree.space.admits(masks) & self.best.within_vif(masks))
        )
        rss = self.tree.errors(nodes)
        offset, unit = self.tables[:, nodes.size, nodes.rank]
        weight = np.exp(offset - self.power * np.log(rss))
        self._add(
            nodes,
            nodes.vectors[:, 0, -1:],
            weight[:, None, None],
            weight * rss * unit,
            weight[:, None],
            np.zeros(0),
        )

    def _sum_below(self, nodes: Nodes) -> Nodes:
        """Sum the subsets below the nodes that cross-products can handle, and return the others."""
        tree, shape = self.tree, self.shape
        # The margin is pessimistic by orders of magnitude, and no RSS is below the full model's.
        margin = crossproducts.margin(tree.inflation[self.level :].sum(), tree.errors(nodes))
        handled = self.power * margin < _MOST_ERROR * self.best.problem.sample.full_model.rss
        handled &= tree.models_below(nodes, self.level) * 2**10 >= 2 ** len(shape.widths)
        others, nodes = nodes.pick(~handled), self._distinct(nodes.pick(handled))
        if not nodes.number:
            return others

        vectors = nodes.vectors[:, 0, :, : tree.fitted]
        gram = vectors @ vectors.mT
        poison(gram[:, None], np.repeat(nodes.barred[:, self.level :], shape.widths, axis=1))
        sizes, ranks = shape.reach(nodes.size, nodes.rank)
        tables = self.tables[
            :,
            np.minimum(sizes, self.tables.shape[1] - 1),
            np.minimum(ranks, self.tables.shape[2] - 1),
        ]
        tables = tables.reshape(2, nodes.number, -1).swapaxes(0, 1)
        moments, variance, tallies = self.runner.map(
            averaging.weighted_sums,
            (gram, tables),
            (self.power,),
            (shape,),
            self.buffer,
            item_bytes=4 * shape.item_bytes(True),
        )
        self._add(nodes, nodes.vectors[:, 0], moments, variance, *_read_tallies(tallies, shape))
        return others

    def _add(
        self,
        nodes: Nodes,
        vectors: np.ndarray,
        moments: np.ndarray,
        variance: np.ndarray,
        by_size: np.ndarray,
        inclusion: np.ndarray,
    ) -> None:
        """Add sums over the last columns of ``vectors``, carried through the nodes' own columns."""
        rows = vectors[..., self.tree.held]
        carried = moments @ rows
        # A passenger's room is minus its leverage on the columns taken.
        second = (carried * rows).sum(axis=(0, 1)) - variance @ nodes.room[:, : rows.shape[-1]]
        sizes = np.minimum(nodes.size[:, None] + np.arange(by_size.shape[1]), len(self.sizes) - 1)
        with self._lock:
            self.first += carried[:, -1].sum(axis=0)
            self.second += second
            self.variance += variance.sum()
            self.sizes += np.bincount(sizes.ravel(), by_size.ravel(), len(self.sizes))
            self.inclusion += moments[:, -1, -1] @ nodes.taken
            self.inclusion[len(self.inclusion) - len(inclusion) :] += inclusion


def _scrambled(taken: np.ndarray) -> int:
    return int.from_bytes(hashlib.sha256(taken.tobytes()).digest()[:8])


def _read_tallies(tallies: np.ndarray, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Each node's weight by number of terms added, and each term's weight over all nodes."""
    unrolled, doubled = len(shape.unrolled) + 1, len(shape.doubled) + 1
    by_size = np.zeros((len(tallies), unrolled + doubled - 1))
    for size in range(unrolled):
        by_size[:, size : size + doubled] += tallies[:, size, :doubled]
    total = tallies.sum(axis=0)
    return by_size, np.append(
        total[:unrolled, doubled:].sum(axis=0), total[unrolled:, :doubled].sum(axis=1)[::-1]
    )
