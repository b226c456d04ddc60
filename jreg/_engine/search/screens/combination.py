"""Finish nodes that may take only a few more terms, by listing the combinations.

The undecided terms are cut into tiles, and each job covers the combinations that draw on one set
of tiles. So memory does not grow with the number of terms, and tables of combinations are reused.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jreg._engine.runtime.runner import NUMPY, Runner, padded, round_up
from jreg._engine.runtime.scheduler import Job, Rest
from jreg._engine.search.leaderboard import Leaderboard
from jreg._engine.search.regions import SOME
from jreg._engine.search.screens.products import cross_products
from jreg._engine.search.traversal import FEW_TERMS, WALK_COST, Outcome, Reducer
from jreg._engine.search.tree import Nodes
from jreg.kernels._core import combinations
from jreg.kernels._core.branching import DROPPED, KEPT, OPEN

# A lane is one combination in one fold of one node. A call has so many, and a job so many.
_LANES, _JOB_LANES = 2**18, 2**23
_JOBS_AT_ONCE = 256


class _Table(NamedTuple):
    """Combinations with one number of terms and of columns, each a column of these arrays."""

    terms: np.ndarray
    columns: np.ndarray


@functools.lru_cache(maxsize=32)
def _tables(tiles: tuple[tuple[int, ...], ...], budget: int) -> list[_Table]:
    """List the combinations of at most ``budget`` terms that have a term from each tile.

    Each tile is given by the widths of its terms.
    """
    widths = np.concatenate(tiles)
    starts = np.cumsum(widths) - widths
    members = np.split(
        np.arange(len(widths), dtype=np.int32), np.cumsum([len(t) for t in tiles[:-1]], dtype=int)
    )
    tables = []
    for size in range(len(tiles), budget + 1):
        choices = []
        for choice in itertools.combinations_with_replacement(range(len(tiles)), size):
            if len(set(choice)) == len(tiles):
                grid = np.stack(np.meshgrid(*(members[tile] for tile in choice), indexing="ij"))
                grid = grid.reshape(size, -1)
                choices.append(grid[:, (grid[1:] > grid[:-1]).all(axis=0)])
        terms = np.concatenate(choices, axis=1)
        if widths.max() == 1:
            tables.append(_Table(terms, terms))
            continue
        totals = widths[terms].sum(axis=0)
        for total in np.unique(totals):
            alike = terms[:, totals == total]
            flat = alike.T.ravel()
            skips = starts[flat] - (np.cumsum(widths[flat]) - widths[flat])
            columns = np.arange(total * alike.shape[1]) + np.repeat(skips, widths[flat])
            tables.append(_Table(alike, columns.reshape(-1, total).T.astype(np.int32)))
    return [table for table in tables if table.terms.size]


class CombinationScreen:
    def __init__(
        self, reducer: Reducer, board: Leaderboard, runner: Runner, tile_columns: int, most: int
    ) -> None:
        """The screen takes the nodes that may add at ``most`` so many terms."""
        self.reducer, self.tree, self.board, self.runner = reducer, reducer.tree, board, runner
        self.tile_columns, self.most = tile_columns, most
        has_children = [bool(self.tree.space.children[term]) for term in self.tree.terms]
        self.first_unconstrained = max(np.flatnonzero(has_children) + 1, default=0)

    def __call__(self, nodes: Nodes, level: int, deferrals: int) -> Outcome:
        tree, left = self.tree, self.tree.depth - level
        if level < tree.first_optional or left <= 8:
            return Outcome(nodes)
        budgets = tree.space.max_size - nodes.size
        few = budgets <= (self.most if level >= self.first_unconstrained else 1)
        if few.any():
            # Where constraints leave few of the combinations, walking to them is quicker.
            listed = tree.subsets_up_to[left, budgets]
            few &= (budgets == 1) | (listed <= WALK_COST * tree.models_below(nodes, level))
        if not few.any():
            return Outcome(nodes)
        self.reducer.leaves(nodes.pick(few))
        jobs = []
        for budget in np.unique(budgets[few]).tolist():
            jobs += self._jobs(nodes.pick(few & (budgets == budget)), level, budget)
        return Outcome(nodes.pick(~few), jobs, nodes.share[few].sum())

    def take_up(self, nodes: Nodes, level: int, status: np.ndarray) -> list[Job] | None:
        """Go on with a region whose models must have a term from one tile."""
        marked, budgets = np.flatnonzero(status[0] == SOME), self.tree.space.max_size - nodes.size
        listed = len(marked) and nodes.number and level >= self.tree.first_plain
        if not (listed and 0 < budgets[0] <= FEW_TERMS):
            return None
        return self._jobs(nodes, level, int(budgets[0]), marked[-1] + 1)

    def _jobs(self, nodes: Nodes, level: int, budget: int, before: int | None = None) -> list[Job]:
        """Cover the models that add 1 to ``budget`` terms, one of them ``before`` that level."""
        tree, nodes = self.tree, self.tree.bar_hopeless(nodes, level)
        give_up = functools.cache(functools.partial(self.reducer.give_up, nodes, level))
        levels = level + np.flatnonzero(~nodes.barred[:, level:].all(axis=0))
        leading = len(levels) if before is None else int(np.searchsorted(levels, before))
        if not leading:
            return [Job(lambda: ([], nodes.share.sum()))]
        tiles = self._tiles(levels[:leading])
        firsts = range(len(tiles))
        tiles += self._tiles(levels[leading:])
        every, later = tree.subsets_up_to[[len(levels), len(levels) - leading], budget]
        finish = functools.partial(self._finish, budget=budget, total=every - later)

        def starting_in(first: int, rest: Rest) -> Iterator[Job]:
            for more in range(budget):
                for others in itertools.combinations(tiles[first + 1 :], more):
                    chosen = (tiles[first], *others)
                    lanes = len(np.concatenate(chosen)) ** budget * tree.folds
                    for some in nodes.split(max(1, _JOB_LANES // lanes)):
                        yield Job(functools.partial(finish, some, chosen), rest)

        def regions(first: int) -> np.ndarray:
            tile, status = tiles[first], np.where(nodes.barred, DROPPED, OPEN).astype(np.int8)
            status[:, : tile[0]] = np.where(nodes.taken[:, : tile[0]], KEPT, DROPPED)
            if first + 1 < len(tiles):
                status[:, tile] *= SOME
                status = status[(status == SOME).any(axis=1)]
            return tree.masks(status)

        rests = [Rest(functools.partial(regions, first), give_up) for first in firsts]
        return [
            Job(functools.partial(_release, starting_in(first, rest), rest), rest)
            for first, rest in reversed(list(enumerate(rests)))
        ]

    def _tiles(self, levels: np.ndarray) -> list[np.ndarray]:
        tile_of = (np.cumsum(self.tree.widths[levels]) - 1) // self.tile_columns
        return np.split(levels, np.flatnonzero(np.diff(tile_of)) + 1) if len(levels) else []

    def _finish(
        self, nodes: Nodes, tiles: Sequence[np.ndarray], budget: int, total: float
    ) -> tuple[list[Job], float]:
        tree, levels = self.tree, np.concatenate(tiles)
        tables = _tables(tuple(tuple(tree.widths[tile].tolist()) for tile in tiles), budget)
        columns = np.flatnonzero(np.repeat(np.bincount(levels, minlength=tree.depth), tree.widths))
        bounds = [np.zeros((table.terms.shape[1], nodes.number)) for table in tables]
        folds_at_once = max(1, 2**20 // (nodes.number * len(columns) ** 2))
        for products in cross_products(tree, nodes, columns, folds_at_once, rescale=True):
            state = tuple(m.reshape(-1, *m.shape[2:]) for m in products.state)
            for table, bound in zip(tables, bounds, strict=True):
                for some, each in self._lower_bounds(state, table.columns):
                    by_fold = each.reshape(len(each), nodes.number, -1)
                    bound[some] += by_fold[..., 0] if tree.folds == 1 else by_fold.sum(axis=2)
        for table, bound in zip(tables, bounds, strict=True):
            self._offer(nodes, levels, table, bound)
        return [], nodes.share.sum() * sum(map(len, bounds)) / total

    def _lower_bounds(
        self, state: tuple[np.ndarray, ...], columns: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        (width, count), (batch, size, _) = columns.shape, state[0].shape
        runner, last = NUMPY, size - 1
        step = max(1, _LANES // (batch * (width + 1) ** 2))
        if self.runner.compiled and width <= combinations.MOST_UNROLLED and count * batch >= 2**13:
            lanes, order = round_up(batch, 1, 4), round_up(size - 1, 16, 2) + 1
            runner, state = self.runner, tuple(padded(m, lanes, order, order) for m in state)
            step = min(round_up(count, 256, 4), max(1, _LANES // lanes))
        for start in range(0, count, runner.total(step)):
            some = slice(start, start + runner.total(step))
            bounds = runner.map(
                combinations.lower_bounds, (columns.T[some],), (state, last), (), step, step
            )
            yield some, bounds[:, :batch]

    def _offer(self, nodes: Nodes, levels: np.ndarray, table: _Table, bound: np.ndarray) -> None:
        size, width = len(table.terms), len(table.columns)
        # A bound of zero may mean aliased columns, so a rank as low as one per term.
        limit = np.maximum(self.board.limit(nodes.size + size, nodes.rank + width), 0)
        passes = bound <= limit
        barred = np.ascontiguousarray(nodes.barred[:, levels].T)
        if barred.any():
            for terms in table.terms:
                passes &= ~barred[terms]
        combination, node = np.divmod(np.flatnonzero(passes), nodes.number)
        bound = bound[combination, node]

        def masks_of(models: np.ndarray) -> np.ndarray:
            taken = nodes.taken[node[models]]
            taken[np.arange(len(models)), levels[table.terms[:, combination[models]]]] = True
            return self.tree.masks(taken)

        rank = nodes.rank[node] + np.where(bound > 0, width, size)
        self.board.offer(bound, nodes.size[node] + size, rank, masks_of)


def _release(jobs: Iterator[Job], rest: Rest) -> tuple[list[Job], float]:
    """Put some jobs on the stack, above a job that will release the others."""
    some = list(itertools.islice(jobs, _JOBS_AT_ONCE))
    others = [Job(functools.partial(_release, jobs, rest), rest)] * (len(some) == _JOBS_AT_ONCE)
    return others + some[::-1], 0.0
