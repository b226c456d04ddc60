"""The open nodes of a branch and bound, shared by all workers."""

import threading
from typing import Any

import jax
import numpy as np

from jreg._engine.runtime.runner import joined
from jreg.kernels._core.bound import Charges, Dual, Node
from jreg.kernels._core.branching import DROPPED, Branches

_BATCH_BYTES = 2**20
# A CPU relaxes this many nodes at a time, and they all wait for the one that drops most columns.
CHUNK = 8
MOST_COLUMNS = 1024
# Nodes are padded to one of these, so that few shapes are compiled.
_WIDTHS = np.array([16, 24, 32, 48, 64, 80, 104, *range(128, MOST_COLUMNS + 1, 16)])


def capacity(width: Any) -> Any:
    """Return how many nodes of this width make a batch, as a multiple of `CHUNK` if possible."""
    nodes = np.clip(_BATCH_BYTES // (8 * width**2), 1, 256)
    return np.where(nodes > CHUNK, nodes - nodes % CHUNK, nodes)


class Frontier:
    """A stack of families. Children share their parent's matrix until they are taken off it."""

    def __init__(self, spare_term: int) -> None:
        self.spare_term = spare_term
        self.families: list[tuple[Node, Branches]] = []
        self.waiting = self.widest = 0
        self._lock = threading.Lock()

    def push(self, parents: Node, branches: Branches) -> None:
        """Put the narrowest nodes on top, which keeps batches alike and the stack shallow."""
        if len(branches.parent):
            # Nodes of one width are sorted by how many columns they drop, for the sake of `CHUNK`.
            status = np.take_along_axis(branches.status, branches.term, axis=1)
            dropping = (status == DROPPED).sum(axis=1)
            widths = self._widths(branches)
            branches = branches.pick(np.lexsort((dropping, -widths)))
            with self._lock:
                self.widest = max(self.widest, int(widths.max()))
                self.families.append((parents, branches))
                self.waiting += len(branches.parent)

    def _widths(self, branches: Branches) -> np.ndarray:
        return _WIDTHS[np.searchsorted(_WIDTHS, (branches.term != self.spare_term).sum(axis=1))]

    def pop(self, most: int, batches: int, least_width: int = 0) -> tuple[Node, Branches] | None:
        """Take up to ``most`` nodes, each with its own copy of its parent, at one width.

        They fill at most this many ``batches``.
        """
        taken, count, width = [], 0, least_width
        with self._lock:
            while self.families:
                parents, branches = self.families[-1]
                widths = np.maximum(self._widths(branches)[::-1], width)
                free = np.minimum(batches * capacity(widths), most) - count
                fitting = int((np.arange(len(widths)) < free).sum())
                if not fitting:
                    break
                count, width = count + fitting, int(widths[fitting - 1])
                taken.append((parents, branches.pick(slice(-fitting, None))))
                if fitting < len(widths):
                    self.families[-1] = parents, branches.pick(slice(-fitting))
                    break
                self.families.pop()
            self.waiting -= count
        if not taken:
            return None
        return joined([self._at_width(*family, width) for family in taken])

    def _at_width(self, parents: Node, branches: Branches, width: int) -> tuple[Node, Branches]:
        rows, before = branches.parent, branches.term.shape[1]
        if width == before:
            return jax.tree.map(lambda array: array[rows], parents), branches
        # Carried columns move to the front. Any other column will do as padding.
        order = np.argsort(branches.term == self.spare_term, axis=1, kind="stable")
        order = order[:, np.minimum(np.arange(width), before - 1)]
        places = rows[:, None] * before + order

        def columns(array: np.ndarray) -> np.ndarray:
            return array.take(places)

        def by_aim(array: np.ndarray) -> np.ndarray:
            return array[rows[:, None], :, order].mT

        entries = places[:, :, None] * before + order[:, None, :]
        if charges := parents.charges:
            by_column = charges.matrix.take(entries), columns(charges.gain), columns(charges.alone)
            charges = Charges(*by_column, *(field[rows] for field in charges[3:]))
        w, fraction, directions, diagonal, price = parents.dual
        dual = Dual(by_aim(w), by_aim(fraction), by_aim(directions), columns(diagonal), price[rows])
        term = np.take_along_axis(branches.term, order, axis=1)
        term[:, before:] = self.spare_term
        lower = np.full((len(rows), width + 1), np.inf)
        lower[:, : before + 1] = branches.lower[:, : width + 1]
        node = Node(
            parents.inverse.take(entries), columns(parents.coef), parents.rss[rows], dual, charges
        )
        return node, branches._replace(term=term, lower=lower)
