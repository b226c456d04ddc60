"""Score every model below a node at once, to learn which branches can hold one of the best."""

import importlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jreg._engine.runtime.hardware import Hardware
from jreg._engine.runtime.runner import NUMPY, Kernel, Runner, padded, round_down, round_up
from jreg._engine.runtime.trial import by_the_faster
from jreg._engine.search.leaderboard import Leaderboard
from jreg._engine.search.screens.precision import Precision, narrow
from jreg._engine.search.screens.products import Products, cross_products, diagonal, isolate, poison
from jreg._engine.search.traversal import WALK_COST, Outcome
from jreg._engine.search.tree import Nodes, Tree
from jreg.kernels._core import crossproducts, lattice
from jreg.kernels._core.lattice import Shape
from jreg.kernels._core.triangle import compress

# On a CPU, a compiled call of this many nodes, or of fits under CV, takes tens of milliseconds.
_NODES, _CV_FITS = 1024, 1024
_NUMPY_MODELS = 2**16
# A call on an accelerator has enough fits to outlast the host's work on it. Its whole buffer is
# sent and fetched however little of it is used, so nodes and their folds are capped.
_WIDE_FITS, _WIDE_NODES, _WIDE_FOLDS = 2**33, 512, 2048


class _Prepared(NamedTuple):
    """Some folds of a batch, ready for the kernel. The arrays have shape (nodes, folds)."""

    products: Products
    inverse_bound: np.ndarray
    margin: np.ndarray
    unusable: np.ndarray


class LatticeScreen:
    def __init__(
        self,
        tree: Tree,
        board: Leaderboard,
        shape: Shape,
        hardware: Hardware | None,
        branching: int = 0,
    ) -> None:
        """Without ``hardware`` the screen runs on NumPy.

        It reports on each choice of its first ``branching`` terms, by default all but the unrolled.
        """
        self.tree, self.board, self.shape, self.hardware = tree, board, shape, hardware
        self.terms = len(shape.widths)
        self.level = tree.depth - self.terms
        self.branching = branching or self.terms - len(shape.unrolled)
        self.columns = np.arange(tree.starts[self.level], tree.starts[-1])
        self.cross_validated = tree.k_fold or tree.leave_one_out
        # Taking fewer columns than all can only improve on the root's conditioning.
        self.root_bound = np.inf if tree.leave_one_out else tree.inflation[self.level :].sum()
        if hardware:
            self._least_rss, self._inverse_norm = self._study_root()
            self.precision = Precision(hardware, self._inverse_norm, self.cross_validated)
            runner = hardware.single if self.precision.single else hardware.double
            # Pallas works on the padding too, so an accelerator gets 5, 10, 20 folds and so on.
            least, factor = (5, 2) if runner.wide else (16, 4)
            self._folds = min(round_up(tree.folds, least, factor), hardware.tuning.most_folds)
            self.capacity = runner.total(self._buffer(runner))
        else:
            self._folds = _NUMPY_MODELS >> self.terms
            self.capacity = max(1, self._folds // tree.folds)

    def _study_root(self) -> tuple[np.ndarray, float]:
        """Return for each fold an RSS that no model beats, and a bound on the norm of every G⁻¹."""
        tree, last = self.tree, len(self.columns) + 1
        vectors = tree.root.vectors[0, int(tree.k_fold) :, :, : tree.fitted]
        if tree.leave_one_out or vectors.shape[1] > tree.fitted:
            return np.zeros(1), np.inf
        upper = compress(vectors.mT)[:, -last:, -last:]
        least_rss = upper[:, -1, -1] ** 2 * (1 - 1e-9)
        if np.isinf(self.root_bound):
            return least_rss, np.inf
        return least_rss, np.linalg.svd(upper[:, :-1, :-1], compute_uv=False).min() ** -2

    def _buffer(self, runner: Runner) -> int:
        """Return how many nodes a device takes in one call."""
        folds = self._folds if self.cross_validated else 1
        if runner.wide:
            # A fold carries two matrices, and has no shortcut at the last term.
            fits = 3 * folds if self.cross_validated else 1
            nodes = (_WIDE_FITS >> self.terms) // fits
            return round_down(min(nodes, _WIDE_NODES, _WIDE_FOLDS // folds))
        if not runner.compiled:
            return max(1, (16 * _NUMPY_MODELS >> self.terms) // folds)
        return max(1, _CV_FITS // folds) if self.cross_validated else _NODES

    def __call__(self, nodes: Nodes, level: int, deferrals: int) -> Outcome:
        """Keep the branches that may hold a model within its limit.

        The most promising few nodes go on first, because what they find rules out most of the
        others, which are then screened again.
        """
        if level != self.level:
            return Outcome(nodes)
        nodes = self.tree.bar_hopeless(nodes, level)
        # Where constraints leave few of the subsets, walking to them is quicker.
        dense = self.tree.models_below(nodes, level) * 4 * WALK_COST >= 2**self.terms
        if dense.all():
            by_branch = self.slack(nodes)
        else:
            by_branch = np.full((nodes.number, 2**self.branching), -np.inf)
            if dense.any():
                by_branch[dense] = self.slack(nodes.pick(dense))
        slack, nodes = by_branch.min(axis=1), nodes._replace(branches=~(by_branch > 0))
        passing, few = np.flatnonzero(~(slack > 0)), 4 ** (deferrals + 1)
        if len(passing) <= few or not dense[passing].any():
            return Outcome(nodes.pick(passing))
        passing = passing[np.lexsort((self.tree.keys(nodes)[passing], slack[passing]))]
        return Outcome(nodes.pick(passing[:few]), deferred=nodes.pick(passing[few:]))

    def slack(self, nodes: Nodes) -> np.ndarray:
        """Return a number for each node and branch, which is positive if no model there matters.

        Otherwise, the lower it is, the more promising is the branch.
        """
        limits = self.board.limit(*self.shape.reach(nodes.size, nodes.rank))
        limits = limits.reshape(nodes.number, -1)
        if np.isposinf(limits).any(axis=1).all():
            return np.full((nodes.number, 2**self.branching), -np.inf)
        barred = np.repeat(nodes.barred[:, self.level :], self.shape.widths, axis=1)
        fold_batches = self._prepared(nodes, barred)
        # The last pivot must stay positive, so that column is left as one that changes nothing.
        poisoned = barred & (self.columns < self.columns[-1])
        if self.cross_validated and (not self.hardware or self.tree.folds > self._folds):
            return self._summed_on_host(fold_batches, limits, poisoned)
        [prepared] = fold_batches
        slack = self._in_one_call(prepared, limits, poisoned)
        if not self.cross_validated and prepared.unusable.any():
            slack = np.where(prepared.unusable, -np.inf, slack)
        return slack

    def _prepared(self, nodes: Nodes, barred: np.ndarray) -> Iterator[_Prepared]:
        rescale = bool(np.isinf(self.root_bound))
        for products in cross_products(self.tree, nodes, self.columns, self._folds, rescale):
            gram, held = products.gram, products.held
            for matrix in products.state:
                isolate(matrix, barred)
            bound = np.full(gram.shape[:2], self.root_bound)
            if rescale:
                with np.errstate(all="ignore"):
                    by_column = np.ascontiguousarray(gram[..., :-1, :-1].transpose(2, 3, 0, 1))
                    bound = crossproducts.inverse_trace(by_column)
            # An unusable fold counts as no error at all, which is still a lower bound.
            unusable = ~(bound < crossproducts.UNUSABLE)
            gram[unusable], bound[unusable] = np.eye(gram.shape[-1]), 0
            traces = None
            if held is not None:
                held[unusable] = 0
                traces = diagonal(held)[..., :-1].sum(axis=-1), held[..., -1, -1]
            margin = crossproducts.margin(bound, products.response, traces)
            yield _Prepared(products, bound, margin, unusable)

    def _in_one_call(
        self, prepared: _Prepared, limits: np.ndarray, poisoned: np.ndarray
    ) -> np.ndarray:
        hardware, margin = self.hardware, prepared.margin.sum(axis=1)
        limits = limits + margin[:, None]
        if hardware and self.precision.suits(
            norms := np.minimum(prepared.inverse_bound, self._inverse_norm)
        ):
            narrowed = narrow(prepared.products, limits, norms, self._least_rss)
            slack = self._call(
                hardware.single, narrowed.state, narrowed.limits, narrowed.margin, poisoned
            )
            if self.precision.trusts(slack, narrowed.margin):
                # Only the sign must survive; the size just puts the nodes in order.
                return slack * narrowed.unit[:, None].clip(1e-20, 1).astype(np.float32)
        runner = hardware.double if hardware else NUMPY
        return self._call(runner, prepared.products.state, limits, margin, poisoned)

    def _call(
        self,
        runner: Runner,
        state: tuple[np.ndarray, ...],
        limits: np.ndarray,
        margin: np.ndarray,
        poisoned: np.ndarray,
    ) -> np.ndarray:
        poison(state[0], poisoned)
        nodes, folds = state[0].shape[:2]
        plain: Kernel = lattice.held_out_slack if self.cross_validated else lattice.least_slack
        static = self.shape, self.branching
        batch: tuple = state[0][:, 0], limits
        shared: tuple = ()
        if self.cross_validated:
            batch = tuple(padded(matrix, nodes, self._folds) for matrix in state), limits
            shared = (folds,)

        def launch(kernel: Kernel) -> np.ndarray:
            return self._map(runner, kernel, batch, shared, static).reshape(nodes, -1)

        if not runner.has_pallas:
            return launch(plain)
        # Pallas takes a while to load, so it is imported only where it will run.
        rival = getattr(
            importlib.import_module("jreg.kernels._core.lattice_pallas"), plain.__name__
        )
        key = plain.__name__, static, self._folds, limits.dtype, runner.devices
        return by_the_faster(launch, (plain, rival), margin[:, None], key, runner.programs)

    def _map(
        self, runner: Runner, kernel: Kernel, batch: tuple, shared: tuple, static: tuple
    ) -> np.ndarray:
        item_bytes = self.shape.item_bytes(self.cross_validated)
        return runner.map(kernel, batch, shared, static, self._buffer(runner), 1, item_bytes)

    def _summed_on_host(
        self, fold_batches: Iterator[_Prepared], limits: np.ndarray, poisoned: np.ndarray
    ) -> np.ndarray:
        """Sum the errors here, as NumPy needs, and as more folds than one call takes do."""
        errors, margins = 0.0, 0.0
        for products, _, margin, _ in fold_batches:
            poison(products.gram, poisoned)
            errors, margins = errors + self._errors(products), margins + margin.sum(axis=1)
        limits = limits + np.reshape(margins, (-1, 1))
        return lattice.slack_of_errors(errors, limits, self.shape, self.branching).reshape(
            len(limits), -1
        )

    def _errors(self, products: Products) -> np.ndarray:
        nodes, folds, *square = products.gram.shape
        if self.hardware:
            runner = self.hardware.double
            state = tuple(padded(matrix, nodes, self._folds) for matrix in products.state)
            return self._map(runner, lattice.subset_errors, (state,), (folds,), (self.shape,))
        # NumPy needs long arrays, so the folds pose as nodes.
        state = tuple(matrix.reshape(-1, 1, *square) for matrix in products.state)
        errors = lattice.subset_errors(state, 1, self.shape)
        return errors.reshape(nodes, folds, *errors.shape[1:]).sum(axis=1)
