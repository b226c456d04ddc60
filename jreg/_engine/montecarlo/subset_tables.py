"""Score every subset of a batch of small problems, such as replicates, and choose one for each."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jreg._engine.montecarlo.placement import Plan
from jreg._engine.runtime.runner import NUMPY, Kernel, Runner
from jreg.kernels._core import lattice
from jreg.kernels._core.arrays import Array, namespace

MOST_TERMS = 20
# A call on a CPU makes about this many fits.
_NUMPY_FITS, _COMPILED_FITS = 2**16, 2**18


def search_bytes(widths: list[int], holds_errors: bool) -> int:
    """Estimate the memory of one problem's compiled search."""
    return _shape(widths, (6, 8)).item_bytes(holds_errors)


def _shape(widths: list[int], unrolled: tuple[int, int]) -> lattice.Shape:
    return lattice.Shape.fitting(widths, unrolled, (0, 0), (len(widths), sum(widths)))


@dataclass(frozen=True)
class Tables:
    """A table of all subsets. A subset's *place* in it has bit ``bits[j]`` set if it has term j."""

    shape: lattice.Shape
    # This launches the searches of a kernel on NumPy. A compiled kernel has them inside it.
    runner: Runner | None

    @classmethod
    def of(cls, widths: list[int], cross_validated: bool, plan: Plan) -> "Tables":
        if plan.searcher is NUMPY:
            return cls(_shape(widths, (3, 3)), NUMPY)
        # With one term fewer than a CPU has, a GPU spills far fewer registers.
        unrolled = 6 - cross_validated - plan.runner.wide
        return cls(_shape(widths, (unrolled, 8)), plan.searcher)

    @property
    def bits(self) -> np.ndarray:
        terms, doubled = len(self.shape.widths), len(self.shape.doubled)
        return np.append(np.arange(doubled), np.arange(terms - 1, doubled - 1, -1))

    def masks(self, places: Array) -> Array:
        """Return a column for each place."""
        places = places.astype(np.int32)
        rows = [(places & (1 << bit)) > 0 for bit in self.bits.tolist()]
        return namespace(places).array(rows, bool).reshape(len(rows), len(places))

    def best(self, gram: Array, costs: Array, variance: Array | None = None) -> Array:
        """Return the place that `lattice.best_subsets` chooses for each problem."""
        return self._map(lattice.best_subsets, (gram, variance), (self._laid_out(costs),))

    def by_errors(self, state: tuple[Array, ...], costs: Array, stepwise: bool) -> Array:
        """Return the place that `lattice.choose_by_errors` chooses for each problem."""
        shared = state[0].shape[1], self._laid_out(costs)
        return self._map(lattice.choose_by_errors, (state,), shared, stepwise)

    def clear_winners(
        self, gram: Array, costs: Array, margin: Array, variances: Any
    ) -> tuple[Array, Array]:
        """Return each problem's best place, and whether it wins however far each RSS is off.

        ``variances``, if the score needs them, are the least and the most that each could be.
        """
        return self._map(clear_winners, (gram, margin, variances), (costs,))

    def _laid_out(self, costs: Array) -> Array:
        return costs.reshape(2 ** len(self.shape.unrolled), 1, -1)

    def _map(self, kernel: Kernel, batch: tuple, shared: tuple, *options: Any) -> Any:
        shape = self.shape
        if self.runner is None:
            return kernel(*batch, *shared, shape, *options)
        compiled, chunk = self.runner.compiled, 1
        step = max(1, (_COMPILED_FITS if compiled else _NUMPY_FITS) >> len(shape.widths))
        if compiled and kernel is lattice.best_subsets:
            # This one never holds every subset's error, so it takes more problems.
            step, chunk = max(8, min(256, 16 * step)), max(1, min(8, 512 >> len(shape.doubled)))
        held = shape.item_bytes(kernel is not lattice.best_subsets)
        return self.runner.map(kernel, batch, shared, (shape, *options), step, chunk, held)


def clear_winners(
    gram: Array, margin: Array, variances: Any, costs: Array, shape: lattice.Shape
) -> tuple[Array, Array]:
    xp = namespace(gram)
    errors = lattice.subset_errors((gram[:, None],), 1, shape).reshape(len(gram), -1)
    low, high = errors - margin[:, None], errors + margin[:, None]
    if variances is None:
        low, high = low * costs, high * costs
    else:
        low, high = low + costs * variances[0][:, None], high + costs * variances[1][:, None]
    rivals = xp.count_nonzero(low <= high.min(axis=1, keepdims=True), axis=1)
    return high.argmin(axis=1), rivals == 1
