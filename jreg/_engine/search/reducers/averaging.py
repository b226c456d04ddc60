"""The reducer that averages all the models, with weights exp(-criterion / 2).

Weights and coefficients are measured from the best model, which a search finds first. So no weight
is above 1, and no mean square cancels against a squared mean.
"""

import functools
import threading
from typing import NamedTuple

import numpy as np

from jreg._engine.runtime.hardware import Run
from jreg._engine.runtime.hosts import Hosts
from jreg._engine.runtime.runner import NUMPY
from jreg._engine.search.leaderboard import Leaderboard
from jreg._engine.search.order import choose_order
from jreg._engine.search.resume import Stage
from jreg._engine.search.screens.products import poison
from jreg._engine.search.traversal import Outcome, Reducer, Shortcut, traverse
from jreg._engine.search.tree import Nodes, Tree
from jreg.errors import InputError
from jreg.kernels._core import averaging, crossproducts
from jreg.kernels._core.arrays import look_up
from jreg.kernels._core.lattice import Shape

STAGE = "average"
_NODES, _NUMPY_MODELS = 256, 2**15
# A weight this far below the best model's, in logarithm, is zero in float64.
_UNDERFLOW = 750
# Cross-products are used where their margin moves a log weight by less than this. The margin is
# pessimistic by orders of magnitude, so the weights are good to many more digits.
_MOST_ERROR = 1e-6


class Sums(NamedTuple):
    """Sums over models, each times the model's weight. Checkpoints store them by these names."""

    inclusion: np.ndarray  # by term
    sizes: np.ndarray
    # These sum how far each combination is below its value in the best model, and that distance's
    # square plus the combination's variance within the model.
    first: np.ndarray
    second: np.ndarray
    error_variance: np.ndarray

    def plus(self, other: "Sums") -> "Sums":
        return Sums(*map(np.add, self, other))


def average(
    best: Leaderboard, reference: np.ndarray, combinations: np.ndarray, run: Run
) -> tuple[Sums, float]:
    """Average each row of ``combinations`` times the standardized coefficients.

    ``best`` holds the best model, and ``reference`` is its coefficients. Returns the sums for a
    total weight of 1, and a bound on the share of the weight that a time limit left out.
    """
    spec = best.spec
    # Each host might round its way to another order, in which the others' regions would be slow.
    order = run.hosts.gather(choose_order(spec, True, as_written=True))[0]
    tree = Tree(spec, order, np.column_stack([combinations, combinations @ reference]))
    reducer = _WeightedSums(tree, best, run)
    parallel = spec.models > run.tuning.averaged_models_for_threads
    traverse(reducer, Stage(STAGE, "Averaging", spec.models, parallel), run)
    sums, unseen = reducer.pooled.plus(reducer.own), reducer.unseen
    if not (total := sums.sizes.sum()):
        raise InputError("time_limit passed before any model was averaged. Raise it.")
    return Sums(*(each / total for each in sums)), float(unseen / (unseen + total))


class _WeightedSums(Reducer):
    def __init__(self, tree: Tree, best: Leaderboard, run: Run) -> None:
        self.tree, self.best, self.results, spec = tree, best, self, tree.spec
        sample, space, cost = spec.sample, spec.space, spec.ranking.cost
        # A model's weight is exp(offset) RSS^-power. The tables hold the offset and one over the
        # residual degrees of freedom, by size and rank, with a last row and column for all beyond.
        self.power = sample.n / 2
        self.tables = np.zeros((2, space.max_size + 2, len(cost) + 1))
        self.tables[0] = -np.inf
        self.tables[0, space.min_size : -1, :-1] = self.power * (best.least_key - cost)
        self.tables[1, :, :-1] = 1 / (sample.n - sample.intercept - np.arange(len(cost)))

        compiled = spec.models > run.tuning.averaged_models_to_compile
        self.runner = run.hardware.double if compiled else NUMPY
        self.shapes = {tree.depth - len(shape.widths): shape for shape in self._shapes()}
        self.level = max(self.shapes)  # of the last kernel
        terms = tree.depth - self.level
        self.buffer = _NODES if self.runner.compiled else _NUMPY_MODELS >> terms
        self.capacities = dict.fromkeys(self.shapes, self.runner.total(self.buffer))
        self.devices = self.runner.total(1)

        passengers = tree.held.stop - tree.held.start
        lengths = tree.depth, space.max_size + 1, passengers, passengers, ()
        # All hosts agree on the pooled sums. This host has added its own since they last met.
        self.pooled = self.own = self.zeros = Sums(*map(np.zeros, lengths))
        if run.resumed and run.resumed.stage == STAGE:
            self.pooled = Sums(*(run.resumed.results[name] for name in Sums._fields))
        self.unseen = 0.0  # a bound on the weight of the models that were given up
        self._lock = threading.Lock()

    def _shapes(self) -> list[Shape]:
        """A kernel takes the last terms that are well conditioned and do not constrain others."""
        tree, space, tail = self.tree, self.tree.space, list[int]()
        for level in reversed(range(tree.depth if tree.spec.max_vif is None else 0)):
            term = tree.terms[level]
            rivals = (tree.level_of[space.rivals[term]] > level).any()
            constrains = space.included[term] or space.children[term] or rivals
            if constrains or np.isinf(tree.inflation[level]):
                break
            tail.insert(0, int(tree.widths[level]))
        if not self.runner.wide:
            return [
                Shape.fitting(tail, (2, 4), (0, 0), (10, 36) if self.runner.compiled else (7, 21))
            ]
        # The host could not keep an accelerator fed without a deeper kernel above the usual one.
        usual, deep = (Shape.fitting(tail, (2, 4), (0, 0), (terms, 48)) for terms in (16, 19))
        return [usual, deep] if _item_bytes(deep) <= self.runner.most_bytes else [usual]

    def start(self) -> list[Shortcut]:
        return [self._sum_below]

    def prune(self, nodes: Nodes, level: int) -> Nodes:
        # With few rows no weight underflows, and testing at every level would not pay.
        if self.power <= _UNDERFLOW or level % 3 or level in self.shapes:
            return nodes
        return nodes.pick(self._most_log_weight(nodes) > -_UNDERFLOW)

    def _most_log_weight(self, nodes: Nodes) -> np.ndarray:
        """No model below a node has a lower rank than the node, or a lower RSS than its least."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.tables[0, -2, nodes.rank] - self.power * np.log(self.tree.least_rss(nodes))

    def leaves(self, nodes: Nodes) -> Sums:
        masks = self.tree.masks(nodes.taken)
        admitted = self.tree.space.admits(masks) & self.tree.spec.within_vif(masks)
        nodes = self._distinct(nodes.pick(admitted))
        rss = self.tree.errors(nodes)
        offset, unit = self.tables[:, nodes.size, nodes.rank]
        weight = np.exp(offset - self.power * np.log(rss))
        moments, variance = weight[:, None, None], weight * rss * unit
        return self._sums(nodes, moments, variance, weight[:, None], np.zeros(0))

    def _distinct(self, nodes: Nodes) -> Nodes:
        """Leave out the models that only repeat a smaller one."""
        tree, repeats = self.tree, np.zeros(nodes.number, dtype=bool)
        suspect = np.flatnonzero(nodes.rank < nodes.taken @ tree.widths)
        masks, space = tree.masks(nodes.taken[suspect]), tree.space
        repeats[suspect] = tree.spec.problem.repeats_smaller(
            masks, nodes.rank[suspect], space.included, space.children
        )
        return nodes.pick(~repeats)

    def _sum_below(self, nodes: Nodes, level: int, deferrals: int) -> Outcome:
        """Sum all the models below each node for which cross-products are accurate enough."""
        if level not in self.shapes:
            return Outcome(nodes)
        tree, shape = self.tree, self.shapes[level]
        margin = crossproducts.margin(tree.inflation[level:].sum(), tree.errors(nodes))
        handled = self.power * margin < _MOST_ERROR * tree.spec.sample.full_model.rss
        # Where constraints leave few of the subsets, a smaller kernel or the walk is quicker.
        most_wasted = 2**10 if level == self.level else 4
        handled &= tree.models_below(nodes, level) * most_wasted >= 2 ** len(shape.widths)
        # The kernel cannot force a term in, as a region from another order of terms may ask it to.
        handled &= ~nodes.forced[:, level:].any(axis=1)
        others, nodes = nodes.pick(~handled), self._distinct(nodes.pick(handled))
        if not nodes.number:
            return Outcome(others)

        vectors = nodes.vectors[:, 0, :, : tree.fitted]
        gram = vectors @ vectors.mT
        poison(gram[:, None], np.repeat(nodes.barred[:, level:], shape.widths, axis=1))
        tables = look_up(self.tables, *shape.reach(nodes.size, nodes.rank))
        moments, variance, tallies = self.runner.map(
            averaging.weighted_sums,
            (gram, tables.reshape(2, nodes.number, -1).swapaxes(0, 1)),
            (self.power,),
            (shape,),
            self.buffer,
            item_bytes=_item_bytes(shape),
        )
        sums = self._sums(nodes, moments, variance, *_read_tallies(tallies, shape))
        return Outcome(others, tally=sums)

    def _sums(
        self,
        nodes: Nodes,
        moments: np.ndarray,
        variance: np.ndarray,
        by_size: np.ndarray,
        by_last_term: np.ndarray,
    ) -> Sums:
        """Turn sums over each node's last few columns into sums over the whole model."""
        rows = nodes.vectors[:, 0, -moments.shape[1] :, self.tree.held]
        carried = moments @ rows
        leverage = -nodes.allowance[:, : rows.shape[-1]]
        sizes = nodes.size[:, None] + np.arange(by_size.shape[1])
        largest = self.tree.space.max_size
        inclusion = moments[:, -1, -1] @ nodes.taken
        inclusion[len(inclusion) - len(by_last_term) :] += by_last_term
        return Sums(
            inclusion[self.tree.level_of],
            np.bincount(np.minimum(sizes, largest).ravel(), by_size.ravel(), largest + 1),
            carried[:, -1].sum(axis=0),
            (carried * rows).sum(axis=(0, 1)) + variance @ leverage,
            variance.sum(),
        )

    def merge(self, tally: Sums) -> None:
        with self._lock:
            self.own = self.own.plus(tally)

    def give_up(self, nodes: Nodes, level: int) -> None:
        most = np.exp(np.fmin(self._most_log_weight(nodes), 0))
        self.unseen += self.tree.models_below(nodes, level) @ most

    def give_up_everything(self) -> None:
        self.give_up(self.tree.root, 0)

    def pool(self, hosts: Hosts) -> None:
        own, unseen = zip(*hosts.gather((self.own, self.unseen)), strict=True)
        self.pooled = functools.reduce(Sums.plus, own, self.pooled)
        self.own, self.unseen = self.zeros, sum(unseen)

    def arrays(self) -> dict[str, np.ndarray]:
        return self.best.arrays() | self.pooled._asdict()


def _item_bytes(shape: Shape) -> int:
    """The kernel keeps every doubling for its way back up, and as much again for the moments."""
    return 2 * shape.item_bytes(True)


def _read_tallies(tallies: np.ndarray, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's weight by the number of terms added, and each term's total weight."""
    unrolled, doubled = len(shape.unrolled) + 1, len(shape.doubled) + 1
    by_size = np.zeros((len(tallies), unrolled + doubled - 1))
    for size in range(unrolled):
        by_size[:, size : size + doubled] += tallies[:, size, :doubled]
    total = tallies.sum(axis=0)
    return by_size, np.append(
        total[:unrolled, doubled:].sum(axis=0), total[unrolled:, :doubled].sum(axis=1)[::-1]
    )
