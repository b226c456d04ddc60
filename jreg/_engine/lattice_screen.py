"""Score every model below a node at once, to learn which branches can hold one of the best."""

import functools
from collections.abc import Iterator
from types import ModuleType
from typing import NamedTuple

import numpy as np

from jreg._engine.best import Best
from jreg._engine.compiled import NUMPY, Runner, padded, round_down, round_up
from jreg._engine.hardware import Hardware
from jreg._engine.precision import Precision, narrow
from jreg._engine.products import Products, cross_products, diagonal, isolate, poison
from jreg._engine.tree import Nodes, Tree
from jreg.kernels import crossproducts, lattice
from jreg.kernels.lattice import Shape
from jreg.kernels.triangle import compress

# The compiled kernels' buffers on a CPU, which hold tens of milliseconds of work.
_NODES, _CV_FITS = 1024, 1024
_LEAST_FOLDS, _MOST_FOLDS = 16, 4096
_NUMPY_MODELS = 2**16
# A call on an accelerator holds a few milliseconds of work, and at most this many folds of nodes.
_WIDE_FITS, _WIDE_FOLDS = 2**33, 2048
# An accelerator's first screen has one of these numbers of further terms, or the host could not
# keep it fed. Each doubles the memory of a node, so a search with many folds takes fewer.
_DEEPER, _MOST_DEEP_FOLDS = (10, 6), 2**14


class _Split(NamedTuple):
    """The most terms of each kind that keep a kernel's inner levels in one loop, in registers."""

    unrolled: int
    unrolled_columns: int
    flagged: int
    inner_columns: int  # of the unrolled and flagged terms together
    outer: int  # flagged and doubled terms together


# For each kind of device: without cross-validation, and with it.
_SPLITS = {
    "cpu": (_Split(7, 11, 4, 11, 9), _Split(5, 8, 0, 8, 9)),
    "accelerator": (_Split(5, 11, 6, 11, 11), _Split(5, 8, 0, 8, 9)),
    "pallas": (_Split(7, 11, 4, 11, 9), _Split(5, 8, 4, 9, 9)),
}


def screens_for(tree: Tree, best: Best, hardware: Hardware | None) -> dict[int, "LatticeScreen"]:
    """By level. The last is on NumPy, and with ``hardware`` there are compiled ones above it.

    Each takes as many of the last terms as keep its lanes in the cache and compilation short.
    """
    fitting = functools.partial(Shape.fitting, tree.widths.tolist())
    # Leaving one of many rows out, the walk is quicker than any but a full compiled screen.
    fewest = 12 if tree.leave_one_out and tree.folds > 100 else 2
    small, screens = fitting((3, 3), (0, 0), (5, 16)), []
    if len(small.widths) >= fewest:
        screens.append(LatticeScreen(tree, best, small, None))
    if hardware:
        runner = hardware.double if hardware.dtype == np.float64 else hardware.single
        kind = "pallas" if runner.has_pallas else "accelerator" if runner.wide else "cpu"
        split = _SPLITS[kind][best.ranking.cross_validated]
        unrolled = split.unrolled, split.unrolled_columns
        spare = split.inner_columns - sum(fitting(unrolled, (0, 0), (0, 0)).unrolled)
        flagged = split.flagged, spare
        doubled = split.outer - len(fitting(unrolled, flagged, (0, 0)).flagged)
        usual = fitting(unrolled, flagged, (doubled, 36))
        if len(usual.widths) >= max(fewest, 9):
            screens.append(LatticeScreen(tree, best, usual, hardware))
            for deeper in _DEEPER if runner.wide else ():
                deep = fitting(unrolled, flagged, (doubled + deeper, 36 + 2 * deeper))
                more = len(deep.widths) - len(usual.widths)
                roomy = len(deep.widths) + 2 <= tree.depth
                if more and roomy and tree.folds << more <= _MOST_DEEP_FOLDS:
                    screens.append(LatticeScreen(tree, best, deep, hardware, more))
                    break
    return {screen.level: screen for screen in screens}


class _Prepared(NamedTuple):
    """Some folds of a batch. All but the first have shape (nodes, folds)."""

    products: Products
    inverse_bound: np.ndarray
    margin: np.ndarray
    unusable: np.ndarray


class LatticeScreen:
    def __init__(
        self, tree: Tree, best: Best, shape: Shape, hardware: Hardware | None, branching: int = 0
    ) -> None:
        """Results are for each choice of the first ``branching`` terms; by default, each lane."""
        self.tree, self.best, self.shape, self.hardware = tree, best, shape, hardware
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
            # Pallas works on padded folds too, so it gets a closer fit: 5, 10, 20 and so on.
            steps = (5, 2) if runner.has_pallas else (_LEAST_FOLDS, 4)
            self._folds = min(round_up(tree.folds, *steps), _MOST_FOLDS)
            self.capacity = runner.total(self._buffer(runner))
        else:
            self._folds = _NUMPY_MODELS >> self.terms
            self.capacity = max(1, self._folds // tree.folds)

    def _study_root(self) -> tuple[np.ndarray, float]:
        """For each fold an RSS that no model beats, and a bound on the norm of every G⁻¹."""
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
        """How many nodes a device takes in a call."""
        folds = self._folds if self.cross_validated else 1
        if runner.wide:
            # A fold carries two matrices, and has no shortcut at the last term.
            fits = 3 * folds if self.cross_validated else 1
            return round_down(min((_WIDE_FITS >> self.terms) // fits, _WIDE_FOLDS // folds))
        if not runner.compiled:
            return max(1, (_NUMPY_MODELS >> self.terms) * 16 // folds)
        return max(1, _CV_FITS // folds) if self.cross_validated else _NODES

    def slack(self, nodes: Nodes) -> np.ndarray:
        """By node and branch: positive if no model matters, and otherwise lower if promising."""
        limits = self.best.limit(*self.shape.reach(nodes.size, nodes.rank)).reshape(
            nodes.number, -1
        )
        if np.isposinf(limits).any(axis=1).all():
            return np.full((nodes.number, 2**self.branching), -np.inf)
        barred = np.repeat(nodes.barred[:, self.level :], self.shape.widths, axis=1)
        chunks = self._prepared(nodes, barred)
        # The last pivot must stay positive, so that column is left as one that changes nothing.
        poisoned = barred & (self.columns < self.columns[-1])
        if self.cross_validated and (not self.hardware or self.tree.folds > self._folds):
            return self._summed_on_host(chunks, limits, poisoned)
        [prepared] = chunks
        slack = self._in_one_call(prepared, limits + prepared.margin.sum(axis=1)[:, None], poisoned)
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
        hardware = self.hardware
        if hardware and self.precision.suits(
            norms := np.minimum(prepared.inverse_bound, self._inverse_norm)
        ):
            narrowed = narrow(prepared.products, limits, norms, self._least_rss)
            slack = self._call(hardware.single, narrowed.state, narrowed.limits, poisoned)
            if self.precision.trusts(slack, narrowed.margin):
                # Only the sign must survive; the size just puts the nodes in order.
                return slack * narrowed.unit[:, None].clip(1e-20, 1).astype(np.float32)
        runner = hardware.double if hardware else NUMPY
        return self._call(runner, prepared.products.state, limits, poisoned)

    def _call(
        self,
        runner: Runner,
        state: tuple[np.ndarray, ...],
        limits: np.ndarray,
        poisoned: np.ndarray,
    ) -> np.ndarray:
        poison(state[0], poisoned)
        nodes, folds = state[0].shape[:2]
        if self.cross_validated:
            state = tuple(padded(matrix, nodes, self._folds) for matrix in state)
        kernels: ModuleType = lattice
        item_bytes = self.shape.item_bytes(self.cross_validated)
        if runner.has_pallas:
            # Imported here, because Pallas takes a while to load.
            from jreg.kernels import lattice_pallas

            kernels, matrices = lattice_pallas, len(state) * state[0].shape[1]
            item_bytes = lattice_pallas.item_bytes(self.shape, matrices, limits.itemsize)
        run = functools.partial(
            runner.map,
            static=(self.shape, self.branching),
            buffer=self._buffer(runner),
            item_bytes=item_bytes,
        )
        if self.cross_validated:
            return run(kernels.held_out_slack, (state, limits), (folds,)).reshape(nodes, -1)
        return run(kernels.least_slack, (state[0][:, 0], limits), ()).reshape(nodes, -1)

    def _summed_on_host(
        self, chunks: Iterator[_Prepared], limits: np.ndarray, poisoned: np.ndarray
    ) -> np.ndarray:
        """For NumPy, and for more folds than a call takes."""
        errors, margins = 0.0, 0.0
        for products, _, margin, _ in chunks:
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
            return runner.map(
                lattice.subset_errors,
                (state,),
                (folds,),
                (self.shape,),
                self._buffer(runner),
                item_bytes=self.shape.item_bytes(True),
            )
        # NumPy needs long arrays, so the folds pose as nodes.
        state = tuple(matrix.reshape(-1, 1, *square) for matrix in products.state)
        errors = lattice.subset_errors(state, 1, self.shape)
        return errors.reshape(nodes, folds, *errors.shape[1:]).sum(axis=1)
