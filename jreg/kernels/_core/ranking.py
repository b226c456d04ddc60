"""Keep the best few of every subset of the columns, with no host in the loop."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jreg.kernels._core import every
from jreg.kernels._core.arrays import Array, Count, loop, namespace
from jreg.kernels._core.batching import batched, broadcast, by_device
from jreg.kernels._core.factor import most_inflation
from jreg.kernels._core.listed import Standardized

# Ranking needs fewer digits than a reported figure, so float64 may lose this many times more.
_LOOSER = 100
# The least scores are looked for among the minima of runs of this many.
_RUN = 64


def least_scores(
    data: Standardized[Array], rule: Array, top: int, *folds: Array
) -> tuple[Array, Array]:
    """Return the masks of the ``top`` subsets of least score, and whether each score is finite.

    A subset of k columns scores its error times ``rule[0, k]``, plus ``rule[1, k]``, or infinity if
    it holds an aliased column. The error is the RSS, unless ``folds`` gives the training and the
    held-out triangles, each of shape (folds, rows, columns).
    """
    xp = namespace(data.rows)
    # Everything goes as a matrix, which is what `batched` takes.
    flat: list = [each.reshape(-1, each.shape[-1]) for each in folds]
    matrices = data.rows, xp.stack([data.noise, data.tolerance]), rule, *flat
    search = functools.partial(_search, top=top, folds=len(folds[0]) if folds else 0)
    if xp is np:
        return search(*matrices)

    def each_problem(*matrices: jax.Array) -> Any:
        # Small problems fill a block together. Each block chooses its own way to score them.
        bits = every.CPU_BITS, every.ACCELERATOR_BITS
        cpu, other = (max(1, 2**each // max(2 ** (rule.shape[1] - 1), 2**8)) for each in bits)
        return by_device(lambda *own: _mapped(search, own), cpu, other, *matrices)

    return batched(each_problem)(*jax.lax.stop_gradient(matrices))


def _mapped(function: Callable[..., Any], arrays: tuple[jax.Array, ...]) -> Any:
    if all(len(each) == 1 for each in arrays):
        return jax.tree.map(lambda each: each[None], function(*(each[0] for each in arrays)))
    return jax.vmap(function)(*broadcast(arrays))


def _search(
    rows: Array, limits: Array, rule: Array, *triangles: Array, top: int, folds: int
) -> tuple[Array, Array]:
    xp, (noise, tolerance) = namespace(rows), limits
    columns, penalties = every.Columns(rows, tolerance), np.zeros(folds + 1, rows.dtype)
    if folds:
        # All the rows come first, with none held out, only to find the subsets that are aliased.
        training, held_out = (t.reshape(folds, -1, rows.shape[-1]) for t in triangles)
        held_out = xp.concatenate([xp.zeros_like(held_out[:1]), held_out])
        columns = every.Columns(xp.concatenate([rows[None], training]), tolerance, held_out)
    penalties[0] = np.inf
    # Exact fits tie at the level of rounding error, so that the smallest of them wins.
    floor = xp.maximum((noise**2).sum(), xp.finfo(rows.dtype).eps ** 2)
    limit = most_inflation(rows.dtype) * (_LOOSER if rows.dtype == np.float64 else 1)

    def search(layout: every.Layout) -> tuple[Array, Array]:
        careful, width = every.loses_digits(columns, layout, limit), layout.low + layout.inner

        def errors(block: Count) -> Array:
            if not folds:
                return every.block_errors(columns, layout, block, careful, np.inf)

            def add(fold: Count, total: Array) -> Array:
                own = every.Columns(columns.rows[fold], tolerance, held_out[fold])
                repeated = xp.asarray(penalties)[fold]
                return total + every.block_errors(own, layout, block, careful, repeated)

            return loop(folds + 1, add, xp.zeros_like(held_out, shape=2**width), xp)

        def best_of(block: Count) -> tuple[Array, Array, Array]:
            factor, addend = (_by_size(each, block, width) for each in rule)
            own = xp.maximum(errors(block), floor).reshape(factor.shape)
            scores = (own * factor + addend).ravel()
            places = _least(scores, top)
            return scores[places], places, xp.full_like(places, block)

        def merge(block: Count, best: tuple) -> Any:
            both = [xp.concatenate(pair) for pair in zip(best, best_of(block), strict=True)]
            order = _least(both[0], top)
            return tuple(each[order] for each in both)

        if layout.high:
            worst = xp.full_like(columns.rows, xp.inf, shape=top) + xp.zeros_like(rule[0, 0])
            nowhere = xp.zeros_like(worst, dtype=int)
            scores, places, blocks = loop(2**layout.high, merge, (worst, nowhere, nowhere), xp)
        else:
            scores, places, blocks = best_of(0)
        masks = xp.hstack([every.bits(places, width), every.bits(blocks, layout.high)])
        return masks, xp.isfinite(scores)

    return every.by_layout(search, rows)


def _by_size(table: Array, block: Count, width: int) -> Array:
    """Look each subset of a block up by its size. Whole rows are copied, which is quick."""
    xp, low = namespace(table), width // 2
    high, sizes = (np.bitwise_count(np.arange(2**n)).astype(np.int32) for n in (width - low, low))
    start = xp.bitwise_count(block).astype(np.int32)
    return table[start + (np.arange(width - low + 1, dtype=np.int32)[:, None] + sizes)][high]


def _least(scores: Array, count: int) -> Array:
    """Return the places of the least scores, in order, without sorting them all."""
    xp = namespace(scores)
    if len(scores) % _RUN or len(scores) <= 2 * _RUN * count:
        return xp.argmin(scores)[None] if count == 1 else xp.argsort(scores, stable=True)[:count]
    grid = scores.reshape(_RUN, -1)
    runs = _least(grid.min(axis=0), count)
    found = _least(grid[:, runs].ravel(), count)
    return found // count * grid.shape[1] + runs[found % count]
