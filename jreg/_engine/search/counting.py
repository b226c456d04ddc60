"""Count the subsets of terms that need or exclude each other."""

import itertools
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence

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
