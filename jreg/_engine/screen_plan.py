"""Choose how many of the last terms each lattice screen covers, to suit the device."""

import functools
from typing import NamedTuple

import numpy as np

from jreg._engine.best import Best
from jreg._engine.hardware import Hardware
from jreg._engine.lattice_screen import LatticeScreen
from jreg._engine.tree import Tree
from jreg.kernels.lattice import Shape

# An accelerator gets a screen above the usual one, or the host could not keep it fed. That screen
# has the first of these numbers of further terms for which a node fits in memory.
_DEEPER = (10, 6)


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


def screens_for(tree: Tree, best: Best, hardware: Hardware | None) -> dict[int, LatticeScreen]:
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
                if more and len(deep.widths) + 2 <= tree.depth:
                    screen = LatticeScreen(tree, best, deep, hardware, more)
                    if screen.item_bytes(runner, 8) <= runner.most_bytes:
                        screens.append(screen)
                        break
    return {screen.level: screen for screen in screens}
