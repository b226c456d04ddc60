"""The kernel of the bootstrap, which draws resamples and scores every subset in each."""

import dataclasses
from typing import Any

import numpy as np

from jreg._engine.montecarlo.subset_tables import Tables
from jreg._engine.search.spec import Spec
from jreg._tolerances import FAR_FROM_ALIASED
from jreg.kernels._core import crossproducts, generator, stacks
from jreg.kernels._core.arrays import Array, loop, namespace, pad_axis, times
from jreg.kernels._core.stacks import kernel_input, once, static

# A winner is trusted if the margin is under the first share of the RSS. Under the second, it is
# checked against its rivals. Past that, the resample gets a search of its own.
MOST_ERROR, MOST_CHECKED = 1e-8, 1e-3
# These stand in for a winner's place.
TO_CHECK, TO_SEARCH = -1, -2
# These many stay in the cache.
_PRODUCT_ENTRIES, _ROWS_AT_ONCE = 2**18, 2**15


def draw_rows(key: Any, resamples: Array, n: int) -> Array:
    """Return the rows that each of these resamples draws."""
    return generator.below(generator.states(key, resamples[:, None], np.arange(n), n), n)


@kernel_input
class Rows:
    """The data, and what says whether cross-products of it can be trusted."""

    columns: np.ndarray  # (blocks, columns, rows in a block), with zeros after the last row
    tolerance: float
    n: int = static()
    intercept: bool = static()

    @classmethod
    def of(cls, spec: Spec) -> "Rows":
        """The sample must have kept its rows."""
        sample = spec.sample
        assert sample.fold_rows.every is not None
        scale = np.append(np.ones(int(sample.intercept)), sample.triangle.scale)
        blocks = -(-sample.n // (2 * _PRODUCT_ENTRIES // len(scale) ** 2))
        columns = pad_axis((sample.fold_rows.every / scale).T, -1, sample.n + -sample.n % blocks)
        columns = np.ascontiguousarray(columns.reshape(len(scale), blocks, -1).swapaxes(0, 1))
        return cls(columns, sample.tolerance[:-1].max(initial=0), sample.n, sample.intercept)

    def products(self, key: Any, resamples: Array) -> Array:
        """Return each resample's cross-products, given the intercept."""
        xp, (blocks, width, rows) = namespace(resamples), self.columns.shape

        def times_drawn(some: Array) -> Array:
            size = len(some) * blocks * rows
            cells = draw_rows(key, some, self.n)
            cells += np.arange(0, size, blocks * rows)[:, None]
            length = {"minlength" if xp is np else "length": size}
            return xp.bincount(cells.ravel(), **length).reshape(len(some), blocks, rows)

        if xp is np:
            # Writing each few into place saves two passes over all the counts.
            counts, step = np.empty((len(resamples), blocks, rows)), max(1, _ROWS_AT_ONCE // self.n)
            for at in range(0, len(resamples), step):
                counts[at : at + step] = times_drawn(resamples[at : at + step])
        else:
            counts = xp.astype(times_drawn(resamples), np.float64)
        first, second = np.triu_indices(width)

        def add(block: Any, total: Any) -> Any:
            own = self.columns[block]
            return total + times(own[first] * own[second], counts[:, block].T)

        pairs = np.empty((width, width), np.intp)
        pairs[first, second] = pairs[second, first] = np.arange(len(first))
        gram = loop(blocks, add, xp.zeros((len(first), len(resamples))), xp)[pairs]
        return once(crossproducts.take((gram,), int(self.intercept))[0])

    def rss_and_margin(self, gram: Array) -> tuple[Array, Array]:
        """The RSS is the largest model's. The margin is infinite if a column may be aliased."""
        xp = namespace(gram)
        swept, least_pivot = stacks.swept(gram, xp.ones((len(gram) - 1, 1), bool))
        trace = -stacks.diagonal(swept)[:-1].sum(axis=0)
        usable = (least_pivot > 0) & (trace * self.tolerance**2 <= FAR_FROM_ALIASED)
        return swept[-1, -1], xp.where(usable, crossproducts.margin(trace, gram[-1, -1]), np.inf)


@kernel_input
class Contest:
    """All that the kernel needs to find a resample's winner."""

    rows: Rows
    costs: np.ndarray  # by place
    spare: int | None  # the largest model's degrees of freedom, if the score needs its variance
    tables: Tables = static()
    checking: bool = static()

    @classmethod
    def of(cls, spec: Spec, rows: Rows, tables: Tables, checking: bool) -> "Contest":
        ranking, sample, shape = spec.ranking, spec.sample, tables.shape
        groups = shape.groups.ravel()
        rank = shape.reach(np.zeros(1, int), np.zeros(1, int))[1].ravel()
        admitted = spec.space.admits(masks_at(spec, tables, np.arange(len(groups))))
        admitted &= (rank <= ranking.max_rank)[groups]
        if ranking.logarithmic:
            # These multiply the RSS, so they are capped to keep the product finite.
            cost = ranking.cost[np.minimum(rank, ranking.max_rank)]
            cost = np.exp(np.clip(cost - cost[groups[admitted]].min(initial=np.inf), 0, 600))
        else:
            cost = spec.criterion.cost(rank, sample.n)  # each resample has its own variance
        spare = None if ranking.logarithmic else sample.n - sample.intercept - sample.width
        return cls(rows, np.where(admitted, cost[groups], np.inf), spare, tables, checking)

    def checked_on(self, runner: Any) -> "Contest":
        return dataclasses.replace(self, tables=Tables(self.tables.shape, runner), checking=True)


def term_order(spec: Spec) -> np.ndarray:
    """Return the terms in the order of their columns, which is a table's order."""
    term_of = spec.problem.term_of
    return term_of[np.sort(np.unique(term_of, return_index=True)[1])]


def masks_at(spec: Spec, tables: Tables, places: np.ndarray) -> np.ndarray:
    return tables.masks(places)[np.argsort(term_order(spec))].T


def resample(resamples: Array, key: Any, contest: Contest) -> Array:
    """Return the place of the winner in each of these resamples, if its margin vouches for one."""
    xp, rows, spare = namespace(resamples), contest.rows, contest.spare
    gram = rows.products(key, resamples.ravel())
    rss, margin = once(rows.rss_and_margin(gram))
    gram, usable = xp.moveaxis(gram, -1, 0), margin < MOST_CHECKED * rss
    if contest.checking:
        variances = None if spare is None else ((rss - margin) / spare, (rss + margin) / spare)
        places, clear = contest.tables.clear_winners(gram, contest.costs, margin, variances)
        otherwise = xp.where(usable & clear, places, TO_SEARCH)
    else:
        places = contest.tables.best(gram, contest.costs, None if spare is None else rss / spare)
        otherwise = xp.where(usable, TO_CHECK, TO_SEARCH)
    places = xp.where(margin < MOST_ERROR * rss, places, otherwise)
    return places.astype(np.int32).reshape(resamples.shape)
