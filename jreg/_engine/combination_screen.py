"""Finish nodes that may take only a few more terms, by listing the combinations.

The undecided terms are cut into tiles, and each job covers the combinations that draw on one set
of tiles. So memory does not grow with the number of terms, and tables of combinations are reused.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jreg._engine import compiled
from jreg._engine.best import Best
from jreg._engine.products import cross_products
from jreg._engine.tree import Nodes, Tree
from jreg._engine.workers import Job, check_cancelled
from jreg.kernels import combinations

MOST_TERMS = 3
_TILE_COLUMNS = 64
_LANES = 2**18
_JOB_LANES = 2**21
_JOBS_AT_ONCE = 256


class _Table(NamedTuple):
    """Combinations with one number of terms and of columns, each a column of these arrays."""

    terms: np.ndarray
    columns: np.ndarray


@functools.lru_cache(maxsize=32)
def _tables(tiles: tuple[tuple[int, ...], ...], budget: int) -> list[_Table]:
    """Every combination of at most ``budget`` terms that has a term from each tile of widths."""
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
    def __init__(self, tree: Tree, best: Best, jit: bool) -> None:
        self.tree, self.best, self.jit = tree, best, jit

    def job(self, nodes: Nodes, level: int, budget: int, give_up: Callable[[], None]) -> Job:
        """A job for the models that add 1 to ``budget`` terms to these nodes."""
        levels = level + np.flatnonzero(~nodes.barred[:, level:].all(axis=0))
        tile_of = (np.cumsum(self.tree.widths[levels]) - 1) // _TILE_COLUMNS
        tiles = np.split(levels, np.flatnonzero(np.diff(tile_of)) + 1)
        sets = itertools.chain.from_iterable(
            itertools.combinations(tiles, count) for count in range(1, budget + 1)
        )
        total = self.tree.subsets_up_to[len(levels), budget] - 1
        if not total:
            return Job(lambda: ([], nodes.share.sum()))

        def jobs() -> Iterator[Job]:
            for chosen in sets:
                lanes = len(np.concatenate(chosen)) ** budget * self.tree.folds
                step = max(1, 4 * _JOB_LANES // lanes)
                for start in range(0, nodes.number, step):
                    some = nodes.pick(slice(start, start + step))
                    yield Job(functools.partial(self._finish, some, chosen, budget, total), give_up)

        return Job(functools.partial(_release, jobs(), give_up), give_up)

    def _finish(
        self, nodes: Nodes, tiles: Sequence[np.ndarray], budget: int, total: float
    ) -> tuple[list[Job], float]:
        tree, levels = self.tree, np.concatenate(tiles)
        tables = _tables(tuple(tuple(tree.widths[tile].tolist()) for tile in tiles), budget)
        chosen = np.zeros(tree.depth, dtype=bool)
        chosen[levels] = True
        columns = np.flatnonzero(np.repeat(chosen, tree.widths))
        bounds = [np.zeros((table.terms.shape[1], nodes.number)) for table in tables]
        folds_at_once = max(1, 2**20 // (nodes.number * len(columns) ** 2))
        for products in cross_products(tree, nodes, columns, folds_at_once, rescale=True):
            state = tuple(m.reshape(-1, *m.shape[2:]) for m in products.state)
            for table, bound in zip(tables, bounds, strict=True):
                for part, each in self._lower_bounds(state, table.columns):
                    by_fold = each.reshape(len(each), nodes.number, -1)
                    bound[part] += by_fold[..., 0] if tree.folds == 1 else by_fold.sum(axis=2)
        for table, bound in zip(tables, bounds, strict=True):
            self._offer(nodes, levels, table, bound)
        return [], nodes.share.sum() * sum(map(len, bounds)) / total

    def _lower_bounds(
        self, state: tuple[np.ndarray, ...], columns: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        (width, count), (batch, size, _) = columns.shape, state[0].shape
        jit = self.jit and width <= combinations.MOST_UNROLLED and count * batch >= 2**13
        if jit:
            lanes, room = _round_up(batch, 1, 4), _round_up(size - 1, 16, 2) + 1
            state = tuple(compiled.padded(matrix, lanes, room, room) for matrix in state)
            step = min(_round_up(count, 256, 4), max(1, _LANES // lanes))
        else:
            step = max(1, _LANES // (batch * (width + 1) ** 2))
        for start in range(0, count, step):
            check_cancelled()
            part = columns[:, start : start + step]
            if jit:
                arrays = (state, compiled.padded(part, width, step), size - 1)
                bounds = compiled.call(combinations.lower_bounds, arrays)[: part.shape[1], :batch]
            else:
                with np.errstate(all="ignore"):
                    bounds = combinations.lower_bounds(state, part, size - 1)
            yield slice(start, start + step), bounds

    def _offer(self, nodes: Nodes, levels: np.ndarray, table: _Table, bound: np.ndarray) -> None:
        size, width = len(table.terms), len(table.columns)
        # A bound of zero may mean aliased columns, so a rank as low as one per term.
        limit = np.maximum(self.best.limit(nodes.size + size, nodes.rank + width), 0)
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
        self.best.offer(bound, nodes.size[node] + size, rank, masks_of)


def _release(jobs: Iterator[Job], give_up: Callable[[], None]) -> tuple[list[Job], float]:
    """Put some jobs on the stack, above a job that will release the rest."""
    some = list(itertools.islice(jobs, _JOBS_AT_ONCE))
    rest = [Job(functools.partial(_release, jobs, give_up), give_up)] * (len(some) == _JOBS_AT_ONCE)
    return rest + some[::-1], 0.0


def _round_up(count: int, least: int, factor: int) -> int:
    """One of a few lengths, so that few shapes are compiled."""
    while least < count:
        least *= factor
    return least
