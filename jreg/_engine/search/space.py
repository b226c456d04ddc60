"""The subsets that a search admits, and how many there are."""

import functools
import itertools
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

# A state is the terms that are still allowed, as bits, and the size so far. Each has its ways.
_States = dict[tuple[int, int], int]
# An estimate keeps at most so many states, and fewer if it would otherwise take more steps.
_MOST_SAMPLED, _SAMPLED_STEPS = 256, 2**15


class Tangle:
    """Terms that constrain each other, parents first. Those that constrain are decided in turn."""

    def __init__(
        self,
        terms: list[int],
        barred: set[int],
        children: Sequence[Sequence[int]],
        rivals: Sequence[Sequence[int]],
    ) -> None:
        places = {term: place for place, term in enumerate(terms)}

        def bits(some: Iterable[int]) -> int:
            flags = np.zeros(len(terms), dtype=bool)
            flags[[places[term] for term in some if term in places]] = True
            return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")

        self._size, self._allowed = len(terms), bits(set(terms) - barred)
        # Each term's own bit, and what stays allowed if it is skipped and if it is taken.
        self._decisions = [
            (1 << places[term], ~bits([term, *children[term]]), ~bits([term, *rivals[term]]))
            for term in terms
            if children[term] or rivals[term]
        ]

    def count(self, budget: int, most_states: int) -> tuple[list[int], bool]:
        """Count the subsets of each size up to ``budget``, and say whether that is exact."""
        states: _States = {(self._allowed, 0): 1}
        exact, draw = True, random.Random(0)
        few = max(2, min(most_states, _MOST_SAMPLED, _SAMPLED_STEPS // len(self._decisions)))
        for own, if_skipped, if_taken in self._decisions:
            reached: defaultdict[tuple[int, int], int] = defaultdict(int)
            for (allowed, size), ways in states.items():
                reached[allowed & if_skipped, size] += ways
                if allowed & own and size < budget:
                    reached[allowed & if_taken if size + 1 < budget else 0, size + 1] += ways
            states = reached
            while len(states) > (most_states if exact else few):
                states, exact = _halved(states, draw), False

        # What is still allowed constrains nothing.
        by_freedom: defaultdict[tuple[int, int], int] = defaultdict(int)
        for (allowed, size), ways in states.items():
            by_freedom[allowed.bit_count(), size] += ways
        counts = [0] * (min(self._size, budget) + 1)
        for (free, size), ways in by_freedom.items():
            for more, choices in enumerate(binomials(free, budget - size)):
                counts[size + more] += ways * choices
        return counts, exact


def binomials(terms: int, most: int) -> list[int]:
    """Count the subsets of each size up to ``most``."""
    counts = [1]
    for size in range(min(terms, most)):
        counts.append(counts[-1] * (terms - size) // (size + 1))
    return counts


def _halved(states: _States, draw: random.Random) -> _States:
    """Let one of each two similar states, drawn by its number of ways, stand for both."""
    ordered = sorted(states, key=lambda state: (state[1], state[0].bit_count()))
    # States of different sizes are least alike, so they are kept apart if they are few enough.
    apart = 3 * len({size for _, size in ordered}) < 2 * len(ordered)
    halved: _States = {}
    for _, group in itertools.groupby(ordered, key=lambda state: apart and state[1]):
        alike = list(group)
        for start in range(0, len(alike), 2):
            pair = alike[start : start + 2]
            ways = sum(states[state] for state in pair)
            halved[pair[0] if draw.randrange(ways) < states[pair[0]] else pair[-1]] = ways
    return halved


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
