"""Every subset's error for a batch of small problems, such as replicates."""

import numpy as np

from jreg._engine import compiled
from jreg._engine.workers import check_cancelled
from jreg.kernels import lattice

MOST_TERMS = 20
_WORTH_COMPILING, _LEAST_COMPILED_TERMS = 2**24, 9
_NUMPY_FITS, _COMPILED_FITS = 2**16, 2**18


class Tables:
    """A subset's place in a table has bit ``bits[j]`` set if it has term j."""

    def __init__(self, widths: np.ndarray, folds: int, problems: int) -> None:
        terms = len(widths)
        self.jit = terms >= _LEAST_COMPILED_TERMS and problems * folds * 2**terms > _WORTH_COMPILING
        unrolled = (6 if folds == 1 else 5, 8) if self.jit else (3, 3)
        self.shape = lattice.Shape.fitting(
            widths.tolist(), unrolled, (0, 0), (terms, int(widths.sum()))
        )
        doubled = len(self.shape.doubled)
        self.bits = np.append(np.arange(doubled), np.arange(terms - 1, doubled - 1, -1))
        self.step = max(1, (_COMPILED_FITS if self.jit else _NUMPY_FITS) >> terms)

    def masks(self, places: np.ndarray) -> np.ndarray:
        return (places[:, None] >> self.bits & 1).astype(bool)

    def parts(self, problems: int) -> list[slice]:
        return [slice(start, start + self.step) for start in range(0, problems, self.step)]

    def errors(self, *state: np.ndarray) -> np.ndarray:
        """From one part's cross-products, (problems, folds, m, m), and any held-out ones."""
        check_cancelled()
        count, folds = state[0].shape[:2]
        if self.jit:
            padded = tuple(compiled.padded(matrix, self.step) for matrix in state)
            errors = compiled.call(lattice.subset_errors, (padded, count, folds), (self.shape,))
        else:
            with np.errstate(all="ignore"):
                errors = lattice.subset_errors(state, count, folds, self.shape)
        return errors[:count].reshape(count, -1)

    def best(
        self, gram: np.ndarray, costs: np.ndarray, variance: np.ndarray | None = None
    ) -> np.ndarray:
        """Each problem's best place, as `lattice.best_subsets` scores them."""
        costs, places = costs.reshape(self.shape.groups.shape), np.zeros(len(gram), dtype=np.intp)
        step = max(8, min(256, 16 * self.step)) if self.jit else self.step
        for start in range(0, len(gram), step):
            check_cancelled()
            part = slice(start, start + step)
            own, count = None if variance is None else variance[part], len(gram[part])
            if self.jit:
                own = None if own is None else compiled.padded(own, step)
                arrays = (compiled.padded(gram[part], step), costs, own, count)
                places[part] = compiled.call(lattice.best_subsets, arrays, (self.shape,))[:count]
            else:
                places[part] = lattice.best_subsets(gram[part], costs, own, count, self.shape)
        return places


def stepwise_ends(scores: np.ndarray, terms: int) -> np.ndarray:
    """Where the path from the full model ends, in both directions, on each row of scores."""
    rows = np.arange(len(scores))[:, None]
    place = np.full(len(scores), scores.shape[1] - 1)
    moves = np.append(0, 1 << np.arange(terms))
    while (move := scores[rows, place[:, None] ^ moves].argmin(axis=1)).any():
        place ^= moves[move]
    return place
