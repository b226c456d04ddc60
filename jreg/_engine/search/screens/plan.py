"""Choose how many of the last terms each lattice screen covers, to suit the device."""

import functools
from typing import NamedTuple

import numpy as np

from jreg._engine.runtime.hardware import Hardware
from jreg._engine.search.leaderboard import Leaderboard
from jreg._engine.search.screens.lattice import LatticeScreen
from jreg._engine.search.tree import Tree
from jreg.kernels._core.lattice import Shape

# An accelerator gets a screen above the usual one, or the host could not keep it fed. That screen
# has the first of these numbers of further terms for which a node fits in memory.
_DEEPER = (10, 6)
# With more folds, one node of that screen would outlast a time limit's precision.
_MOST_FOLDS = 64


class _Split(NamedTuple):
    """The most terms of each kind that keep a kernel's inner levels in one loop, in registers."""

    unrolled: int
    unrolled_columns: int
    flagged: int
    inner_columns: int  # of the unrolled and flagged terms together
    outer: int  # flagged and doubled terms together


# Each pair is for a search without cross-validation and with it. On a GPU, XLA may split the loop
# of more than five unrolled terms into several, which then write at least six times as many bytes.
_ON_CPU = _Split(7, 11, 4, 11, 9), _Split(5, 8, 0, 8, 9)
_ON_ACCELERATOR = _Split(5, 11, 6, 11, 11), _Split(5, 8, 0, 8, 9)


def screens_for(tree: Tree, board: Leaderboard, hardware: Hardware | None) -> list[LatticeScreen]:
    """Return a screen on NumPy for the last terms, and with ``hardware`` compiled ones above it.

    Each takes as many of the last terms as keep its lanes in the cache and compilation short.
    """
    fitting = functools.partial(Shape.fitting, tree.widths.tolist())
    # Leaving one of many rows out, the walk is quicker than any but a full compiled screen.
    fewest = 12 if tree.leave_one_out and tree.folds > 100 else 2
    cross_validated = tree.spec.criterion.cross_validated
    small, screens = fitting((3, 3), (0, 0), (5, 16)), []
    if len(small.widths) >= fewest:
        screens.append(LatticeScreen(tree, board, small, None))
    if hardware:
        runner = hardware.double if hardware.dtype == np.float64 else hardware.single
        split = (_ON_ACCELERATOR if runner.wide else _ON_CPU)[cross_validated]
        unrolled = split.unrolled, split.unrolled_columns
        spare = split.inner_columns - sum(fitting(unrolled, (0, 0), (0, 0)).unrolled)
        flagged = split.flagged, spare
        doubled = split.outer - len(fitting(unrolled, flagged, (0, 0)).flagged)
        usual = fitting(unrolled, flagged, (doubled, 36))
        if len(usual.widths) >= max(fewest, 9):
            screens.append(LatticeScreen(tree, board, usual, hardware))
            for deeper in _DEEPER if runner.wide and tree.folds <= _MOST_FOLDS else ():
                deep = fitting(unrolled, flagged, (doubled + deeper, 36 + 2 * deeper))
                more = len(deep.widths) - len(usual.widths)
                fits = deep.item_bytes(cross_validated) <= runner.most_bytes
                if more and fits and len(deep.widths) + 2 <= tree.depth:
                    screens.append(LatticeScreen(tree, board, deep, hardware, more))
                    break
    return list({screen.level: screen for screen in screens}.values())
