"""Score every subset of a batch of small problems, such as replicates, and choose one for each."""

import numpy as np

from jreg._engine.runtime.hardware import Hardware
from jreg._engine.runtime.runner import NUMPY
from jreg.kernels._core import lattice

MOST_TERMS = 20
_LEAST_COMPILED_TERMS = 9
# A call on a CPU makes about this many fits, and one on an accelerator takes this many problems.
_NUMPY_FITS, _COMPILED_FITS = 2**16, 2**18
_WIDE_PROBLEMS = 256


class Tables:
    """A table of all subsets. A subset's *place* in it has bit ``bits[j]`` set if it has term j."""

    def __init__(self, widths: np.ndarray, folds: int, problems: int, hardware: Hardware) -> None:
        terms, fits = len(widths), problems * folds * 2 ** len(widths)
        jit = terms >= _LEAST_COMPILED_TERMS and fits > hardware.tuning.replicated_fits_to_compile
        self.runner = hardware.double if jit else NUMPY
        unrolled = (6 if folds == 1 else 5, 8) if jit else (3, 3)
        self.shape = lattice.Shape.fitting(
            widths.tolist(), unrolled, (0, 0), (terms, int(widths.sum()))
        )
        doubled = len(self.shape.doubled)
        self.bits = np.append(np.arange(doubled), np.arange(terms - 1, doubled - 1, -1))
        self._step = max(1, (_COMPILED_FITS if jit else _NUMPY_FITS) >> terms)

    def masks(self, places: np.ndarray) -> np.ndarray:
        return (places[:, None] >> self.bits & 1).astype(bool)

    def best(
        self, gram: np.ndarray, costs: np.ndarray, variance: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the place that `lattice.best_subsets` chooses for each problem."""
        if not len(gram):
            return np.zeros(0, dtype=np.intp)
        step = max(8, min(256, 16 * self._step)) if self.runner.compiled else self._step
        return self.runner.map(
            lattice.best_subsets,
            (gram, variance),
            (costs.reshape(self.shape.groups.shape),),
            (self.shape,),
            _WIDE_PROBLEMS if self.runner.wide else step,
            max(1, min(8, 512 // self.shape.lane_groups.size)),
            self.shape.item_bytes(False),
        )

    def errors(self, gram: np.ndarray) -> np.ndarray:
        """Return each problem's RSS at every place, computed on NumPy."""
        return lattice.subset_errors((gram[:, None],), 1, self.shape).reshape(len(gram), -1)

    def by_errors(
        self, state: tuple[np.ndarray, ...], costs: np.ndarray, stepwise: bool
    ) -> np.ndarray:
        """Return the place that `lattice.choose_by_errors` chooses for each problem."""
        return self.runner.map(
            lattice.choose_by_errors,
            (state,),
            (state[0].shape[1], costs.reshape(self.shape.groups.shape)),
            (self.shape, stepwise),
            _WIDE_PROBLEMS if self.runner.wide else self._step,
            item_bytes=self.shape.item_bytes(True),
        )
