"""The subsets that a search admits, and how many there are."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from jreg._engine.search.counting import Tangle, binomials


@dataclass(frozen=True)
class Space:
    included: np.ndarray
    parents: Sequence[Sequence[int]]  # the terms that each term needs, directly or not
    exclusive: Sequence[Sequence[int]]
    min_size: int
    max_size: int

    def __len__(self) -> int:
        return len(self.included)

    @property
    def budget(self) -> int:
        """The most terms that a model may have besides the included ones."""
        return self.max_size - int(self.included.sum())

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        """Turn models that are stored as packed bits back into masks."""
        return np.unpackbits(packed, axis=1, count=len(self)).astype(bool)

    @functools.cached_property
    def children(self) -> list[list[int]]:
        children: list[list[int]] = [[] for _ in self.parents]
        for child, parents in enumerate(self.parents):
            for parent in parents:
                children[parent].append(child)
        return children

    @functools.cached_property
    def rivals(self) -> list[list[int]]:
        rivals: list[set[int]] = [set() for _ in self.parents]
        for group in self.exclusive:
            for term in group:
                rivals[term] |= set(group) - {term}
        return [sorted(each) for each in rivals]

    @functools.cached_property
    def _needs(self) -> np.ndarray:
        pairs = [
            (child, parent) for child, parents in enumerate(self.parents) for parent in parents
        ]
        return np.array(pairs, dtype=np.intp).reshape(-1, 2).T

    def keeps_hierarchy(self, masks: np.ndarray) -> np.ndarray:
        child, parent = self._needs
        return ~(masks[:, child] & ~masks[:, parent]).any(axis=1)

    def addable(self, mask: np.ndarray) -> np.ndarray:
        """Mark the terms that could join a model without breaking the hierarchy or a group."""
        child, parent = self._needs
        addable = ~mask
        addable[child[~mask[parent]]] = False
        for group in self.exclusive:
            addable[group] &= not mask[group].any()
        return addable

    def droppable(self, mask: np.ndarray) -> np.ndarray:
        child, parent = self._needs
        droppable = mask & ~self.included
        droppable[parent[mask[child]]] = False
        return droppable

    def admits(self, masks: np.ndarray) -> np.ndarray:
        sizes = masks.sum(axis=1)
        admitted = (self.min_size <= sizes) & (sizes <= self.max_size)
        admitted &= masks[:, self.included].all(axis=1) & self.keeps_hierarchy(masks)
        for group in self.exclusive:
            admitted &= masks[:, group].sum(axis=1) <= 1
        return admitted

    def packed_subsets(self, total: int) -> np.ndarray:
        """List the subsets as packed bits. There would be ``total`` of them with no min_size."""
        packed = np.zeros((total, -(-len(self) // 8)), dtype=np.uint8, order="F")
        sizes = np.zeros(total, dtype=np.int16)
        packed[0], sizes[0], count = np.packbits(self.included), self.included.sum(), 1

        def has(models: np.ndarray, term: int) -> np.ndarray:
            return packed[models, term // 8] & (128 >> term % 8) > 0

        for term in sorted(
            np.flatnonzero(~self.included).tolist(), key=lambda t: len(self.parents[t])
        ):
            models = np.flatnonzero(sizes[:count] < self.max_size)
            for parent in self.parents[term]:
                models = models[has(models, parent)]
            for rival in self.rivals[term]:
                models = models[~has(models, rival)]
            new = slice(count, count := count + len(models))
            packed[new], sizes[new] = packed[models], sizes[models] + 1
            packed[new, term // 8] |= 128 >> term % 8
        return packed[sizes >= self.min_size] if self.min_size else packed

    def count(self, most_states: int, max_size: int | None = None) -> tuple[list[int], bool]:
        """Count the subsets of each size, up to any other ``max_size``, and say if that is exact.

        Counting under a hierarchy is hard in general. Past ``most_states`` partial choices, the
        count goes on from a random few that stand for the others, which gives an unbiased estimate.
        """
        forced, max_size = int(self.included.sum()), self.max_size if max_size is None else max_size
        budget, (free, tangles) = max_size - forced, self._tangles
        counts, exact = binomials(free, budget), True
        for tangle in tangles:
            more, whole = tangle.count(budget, most_states)
            product = np.convolve(np.array(counts, dtype=object), np.array(more, dtype=object))
            counts, exact = product[: budget + 1].tolist(), exact and whole
        # A search skips the sizes that have no model, so an estimate must never be zero.
        counts = [0] * forced + [count if exact else max(count, 1) for count in counts]
        return [count if size >= self.min_size else 0 for size, count in enumerate(counts)], exact

    @functools.cached_property
    def _tangles(self) -> tuple[int, list[Tangle]]:
        """The number of terms that are free to enter, and the groups that constrain each other."""
        barred = {rival for term in np.flatnonzero(self.included) for rival in self.rivals[term]}
        groups = list(self._components())
        free = sum(len(terms) == 1 and terms[0] not in barred for terms in groups)
        linked = (terms for terms in groups if len(terms) > 1)
        return free, [Tangle(terms, barred, self.children, self.rivals) for terms in linked]

    def _components(self) -> Iterator[list[int]]:
        """Yield the groups of optional terms that constrain each other, parents first."""
        seen = set(np.flatnonzero(self.included).tolist())
        for start in range(len(self)):
            if start in seen:
                continue
            seen.add(start)
            terms = [start]
            for term in terms:
                linked = {*self.parents[term], *self.children[term], *self.rivals[term]} - seen
                seen |= linked
                terms.extend(linked)
            yield sorted(terms, key=lambda term: (len(self.parents[term]), term))
