"""Decide one group at a time, and bound the others as if they were orthogonal.

This is the relaxation of `_core/bound.py` on the columns that add rank, with a D that is constant
within each group. A choice then costs the squared length of b + E w in what it leaves out, and the
least total for each rank follows by adding one group at a time.

A region has each group's choice, or -1 if that is still open.
"""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from jreg._engine.runtime.hardware import Run
from jreg._engine.runtime.scheduler import Job, Rest
from jreg._engine.search.dependent.groups import Group, Groups
from jreg._engine.search.leaderboard import Leaderboard
from jreg._engine.search.resume import Stage, in_rounds
from jreg.kernels._core.bound import scaled_above

STAGE = "groups"
# These were tuned for speed. Any values give a true bound.
_BATCH_ENTRIES, _FIRST_BATCH, _STEPS = 2**18, 8, (0.8, 0.6, 0.4, 0.3)


class _Nodes(NamedTuple):
    choices: np.ndarray
    inverse: np.ndarray  # the open groups' block
    coef: np.ndarray
    w: np.ndarray
    rss: np.ndarray
    rank: np.ndarray  # of the decided groups
    lower: np.ndarray  # bounds the RSS by the rank that the open groups add

    def pick(self, which: np.ndarray | slice) -> "_Nodes":
        return _Nodes(*(field[which] for field in self))


class _Level:
    """Lays out the choices of some groups, so that all their costs are one matrix product."""

    def __init__(self, groups: list[Group]) -> None:
        self.groups, widths = groups, [len(group.coordinates) for group in groups]
        self.group_of = np.repeat(np.arange(len(groups)), widths)
        self.same = self.group_of[:, None] == self.group_of
        self.rows, self.columns = np.nonzero(self.same)
        self.forms = block_diag(*(group.left_out.reshape(len(group.rank), -1) for group in groups))
        self.rank, self.counts = np.hstack([g.rank for g in groups]), [len(g.rank) for g in groups]
        self.starts = np.cumsum(self.counts) - self.counts
        self.owner = np.repeat(np.arange(len(groups)), self.counts)
        self.runs = np.flatnonzero(np.diff(self.owner, prepend=-1) | np.diff(self.rank, prepend=-1))

    def costs(self, shifted: np.ndarray) -> np.ndarray:
        return (shifted[:, self.rows] * shifted[:, self.columns]) @ self.forms.T

    def dropped(self, shifted: np.ndarray, price: float) -> np.ndarray:
        """Project on what the cheapest choices leave out, if each rank has this price."""
        costs = self.costs(shifted) + price * self.rank
        best = costs == np.minimum.reduceat(costs, self.starts, axis=1)[:, self.owner]
        shares = best / np.add.reduceat(best, self.starts, axis=1, dtype=float)[:, self.owner]
        entries = shares @ self.forms * shifted[:, self.columns]
        return entries @ (self.rows[:, None] == np.arange(shifted.shape[1]))

    def later_totals(self, costs: np.ndarray) -> np.ndarray:
        """Return the least that all the groups but the first cost, by the rank that they add."""
        least, totals = np.minimum.reduceat(costs, self.runs, axis=1).T, np.zeros((1, len(costs)))
        for later in range(1, len(self.groups)):
            before, own = totals, np.flatnonzero(self.owner[self.runs] == later)
            totals = np.full((len(before) + self.groups[later].rank[-1], len(costs)), np.inf)
            for rank, cost in zip(self.rank[self.runs[own]], least[own], strict=True):
                moved = totals[rank : rank + len(before)]
                np.minimum(moved, before + cost, out=moved)
        return totals.T


def search_by_groups(board: Leaderboard, groups: Groups, run: Run) -> bool:
    """Offer the leaderboard every model that could enter it. Return whether that ended in time."""
    whole = np.full((1, len(groups.groups)), -1, dtype=np.int16)
    stage = Stage(STAGE, "Searching", None, True, False)
    return in_rounds(stage, whole, _Search(board, groups).start, board, run)


class _Search:
    def __init__(self, board: Leaderboard, found: Groups) -> None:
        self.board, self.found, groups, full = (
            board,
            found,
            found.groups,
            board.spec.sample.full_model,
        )
        # The groups that explain most go first, since most of their choices are soon ruled out.
        explained = [((group.coordinates @ full.coef) ** 2).sum() for group in groups]
        self.order = np.argsort(np.negative(explained), kind="stable")
        self.level = functools.cache(lambda at: _Level([groups[g] for g in self.order[at:]]))
        coordinates = np.vstack([groups[group].coordinates for group in self.order])
        root, coef = coordinates @ full.inverse, coordinates @ full.coef
        rss = np.array(full.rss - found.margin)
        self.root = root @ root.T, coef, 0 * coef, rss, np.array(0), np.full(len(coef) + 1, rss)
        # These are the sizes and ranks that some model has.
        pairs = {(0, 0)}
        for group in groups:
            own = set(zip(group.size.tolist(), group.rank.tolist(), strict=True))
            pairs = {(size + more, rank + higher) for size, rank in pairs for more, higher in own}
        self.sizes, self.ranks = np.array(list(pairs)).T

    def start(self, regions: np.ndarray, share: float) -> list[Job]:
        roots = (np.broadcast_to(each, (len(regions), *each.shape)) for each in self.root)
        return self._jobs(_Nodes(regions, *roots), 0, share)

    def _jobs(self, nodes: _Nodes, level: int, share: float, first: int = 0) -> list[Job]:
        def job(own: _Nodes) -> Job:
            rest = Rest(lambda: own.choices, lambda: self._give_up(own))
            return Job(lambda: self._visit(own, level, share * len(own.rss) / len(nodes.rss)), rest)

        step = max(1, _BATCH_ENTRIES // (nodes.coef.shape[1] ** 2 + 256))
        ends = [0] * bool(first) + [*range(first, len(nodes.rss), step), len(nodes.rss)]
        return [job(nodes.pick(slice(*pair))) for pair in itertools.pairwise(ends)][::-1]

    def _give_up(self, nodes: _Nodes) -> None:
        lower = np.full(self.ranks.max() + 1, np.inf)
        np.minimum.at(lower, nodes.rank[:, None] + np.arange(nodes.lower.shape[1]), nodes.lower)
        self.board.note_unseen(np.maximum(lower[self.ranks], 0), self.sizes, self.ranks)

    def _limits(self) -> np.ndarray:
        """Return the loosest limit at each rank. No RSS is above 1, so 2 stands for none."""
        limits = np.full(self.ranks.max() + 1, -np.inf)
        np.maximum.at(limits, self.ranks, self.board.limit(self.sizes, self.ranks))
        return np.minimum(limits, 2)

    def _visit(self, nodes: _Nodes, at: int, share: float) -> tuple[list[Job], float]:
        limits = self._limits()
        ranks = nodes.rank[:, None] + np.arange(nodes.lower.shape[1])
        nodes = nodes.pick((nodes.lower <= limits.take(ranks, mode="clip")).any(axis=1))
        if at == len(self.order) or not len(nodes.rss):
            self._offer(nodes)
            return [], share
        level, group = self.level(at), self.order[at]
        falls = -np.diff(limits[limits > 0])
        w, base, costs = _relax(nodes, level, max(np.median(falls), 0) if len(falls) else 0)
        later, own = level.later_totals(costs), level.groups[0]

        # This is how much each node's first group may cost, for each rank that it may have.
        ranks = nodes.rank[:, None, None] + np.arange(own.rank[-1] + 1)[:, None]
        most = limits.take(ranks + np.arange(later.shape[1]), mode="clip") - later[:, None]
        lower = base[:, None] + costs[:, : len(own.rank)]
        slack, fixed = most.max(axis=2)[:, own.rank] - lower, nodes.choices[:, group, None]
        parent, choice = np.nonzero(
            (slack >= 0) & ((fixed < 0) | (fixed == np.arange(len(own.rank))))
        )
        if not len(parent):
            return [], share
        best = np.argsort(-slack[parent, choice])
        parent, choice = parent[best], choice[best]
        children = _decided(nodes._replace(w=w), parent, own.left_out[choice])
        children.choices[:, group] = choice
        bounds = np.maximum(lower[parent, choice, None] + later[parent], children.rss[:, None])
        children = children._replace(rank=children.rank + own.rank[choice], lower=bounds)
        # What the most promising few find rules out most of the others.
        first = _FIRST_BATCH if len(nodes.rss) <= _FIRST_BATCH < len(parent) else 0
        return self._jobs(children, at + 1, share, first), 0.0

    def _offer(self, nodes: _Nodes) -> None:
        sizes: Any = sum(
            group.size[nodes.choices[:, g]] for g, group in enumerate(self.found.groups)
        )
        for choices, *figures in zip(
            nodes.choices, nodes.rss.clip(0), sizes, nodes.rank, strict=True
        ):
            if figures[0] <= self.board.limit(*figures[1:]):
                masks = self.found.masks(choices, self.board.spec.top or 1)
                rss, size, rank = (np.full(len(masks), each) for each in figures)
                self.board.offer(rss, size, rank, masks.__getitem__)


def _relax(nodes: _Nodes, level: _Level, price: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return w, the RSS less wᵀ E w, and every choice's cost."""
    lengths = np.sqrt((nodes.inverse**2).sum(axis=2) @ level.same / level.same.sum(axis=0))
    root = np.sqrt(scaled_above(nodes.inverse, lengths))
    slack = np.eye(root.shape[1]) - nodes.inverse / (root[:, :, None] * root[:, None])
    start, w = nodes.coef / root, nodes.w * root
    for step in _STEPS:
        w = w + step * (level.dropped(start + _applied(slack, w), price) - w)
    moved = _applied(slack, w)
    return w / root, nodes.rss - np.vecdot(w, moved + 1e-13 * w), level.costs(start + moved)


def _decided(nodes: _Nodes, parent: np.ndarray, left_out: np.ndarray) -> _Nodes:
    """Constrain each parent's first group to have no part in what is left out."""
    width, own = left_out.shape[1], nodes.pick(parent)
    pivot = left_out @ own.inverse[:, :width, :width] @ left_out + np.eye(width) - left_out
    weights, beside = np.linalg.solve(pivot, left_out), own.inverse[:, :width, width:]
    moved = _applied(weights, own.coef[:, :width])
    return own._replace(
        inverse=own.inverse[:, width:, width:] - beside.mT @ (weights @ beside),
        coef=own.coef[:, width:] - _applied(beside.mT, moved),
        w=own.w[:, width:],
        rss=own.rss + np.vecdot(own.coef[:, :width], moved),
    )


def _applied(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]
