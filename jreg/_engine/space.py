"""The subsets that a search admits, and how many there are."""

import functools
import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Space:
    included: np.ndarray
    parents: Sequence[Sequence[int]]  # all that each term needs, directly or not
    exclusive: Sequence[Sequence[int]]
    min_size: int
    max_size: int

    def __len__(self) -> int:
        return len(self.included)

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
        """The terms that could join a model without breaking the hierarchy or a group."""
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

    def packed_subsets(self, room: int) -> np.ndarray:
        """Every admissible subset, whatever ``min_size`` is, as packed bits. There are ``room``."""
        packed = np.zeros((room, -(-len(self) // 8)), dtype=np.uint8, order="F")
        sizes = np.zeros(room, dtype=np.int16)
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

    def count(self, most_states: int) -> tuple[list[int], bool]:
        """Count the subsets of each size, and say whether the counts are exact.

        Counting under a hierarchy is hard in general. Past ``most_states`` partial choices, the
        count goes on from a random half of them, which gives an unbiased estimate.
        """
        forced = int(self.included.sum())
        budget = self.max_size - forced
        barred = {rival for term in np.flatnonzero(self.included) for rival in self.rivals[term]}
        components = list(self._components())
        free = sum(len(terms) == 1 and terms[0] not in barred for terms in components)
        counts, exact = [math.comb(free, size) for size in range(min(free, budget) + 1)], True
        for terms in components:
            if len(terms) > 1:
                more, whole = self._count_component(terms, barred, budget, most_states)
                product = np.convolve(np.array(counts, dtype=object), np.array(more, dtype=object))
                counts, exact = product[: budget + 1].tolist(), exact and whole
        # A search skips the sizes that have no model, so an estimate must never be zero.
        counts = [0] * forced + [count if exact else max(count, 1) for count in counts]
        return [count if size >= self.min_size else 0 for size, count in enumerate(counts)], exact

    def _components(self) -> Iterator[list[int]]:
        """Groups of optional terms that constrain each other, parents first."""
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

    def _count_component(
        self, terms: list[int], barred: set[int], budget: int, most_states: int
    ) -> tuple[list[int], bool]:
        bit = {term: 1 << place for place, term in enumerate(terms)}

        def bits(some: Sequence[int]) -> int:
            return sum(bit.get(term, 0) for term in some)

        # Ways to reach each (terms still allowed, size so far).
        states = {(bits([term for term in terms if term not in barred]), 0): 1}
        exact, draw = True, random.Random(0)
        for term in terms:
            if not (self.children[term] or self.rivals[term]):
                continue
            if_skipped, if_taken = (
                ~bits([term, *others]) for others in (self.children[term], self.rivals[term])
            )
            reached: defaultdict[tuple[int, int], int] = defaultdict(int)
            for (allowed, size), ways in states.items():
                reached[allowed & if_skipped, size] += ways
                if allowed & bit[term] and size < budget:
                    reached[allowed & if_taken if size + 1 < budget else 0, size + 1] += ways
            states = reached
            if len(states) > most_states:
                states = {state: 2 * ways for state, ways in states.items() if draw.random() < 0.5}
                exact = False

        # What is still allowed constrains nothing.
        by_freedom: defaultdict[tuple[int, int], int] = defaultdict(int)
        for (allowed, size), ways in states.items():
            by_freedom[allowed.bit_count(), size] += ways
        counts = [0] * (min(len(terms), budget) + 1)
        for (free, size), ways in by_freedom.items():
            for more in range(min(free, budget - size) + 1):
                counts[size + more] += ways * math.comb(free, more)
        return counts, exact
