"""Read a search's constraints, which name terms, into the space of subsets."""

import copy
import functools
import itertools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from jreg._api.arguments import several, whole_number
from jreg._api.selection.options import Options
from jreg._design.formula.formula import Formula
from jreg._design.wording import listing
from jreg._engine.search.space import Space
from jreg.errors import InputError


def _find(formula: Formula, argument: str, names: Any) -> set[int]:
    return {formula.find(argument, name) for name in several(names)}


def _names(formula: Formula, terms: set[int]) -> str:
    return listing(formula.terms[term].name for term in sorted(terms))


class Constraints:
    """The search's largest model, which lacks the excluded terms, and the space of its subsets."""

    def __init__(self, formula: Formula, options: Options) -> None:
        self.options, exclusive = options, options.exclusive
        count, parents = len(formula.terms), list[list[int]]([] for _ in formula.terms)
        if options.hierarchy:
            parents = formula.parents(options.lower_powers, options.interrupt)
        included = _find(formula, "include", options.include)
        excluded = _find(formula, "exclude", options.exclude)
        included = included.union(*(parents[term] for term in included))
        if both := included & excluded:
            raise InputError(
                f"include and exclude conflict over {_names(formula, both)}. "
                "With hierarchy=True, including a term also includes the terms that it needs."
            )
        kept = [term for term in range(count) if not excluded.intersection([term, *parents[term]])]

        groups = []
        for names in several(exclusive):
            if isinstance(names, str):
                raise InputError(
                    "exclusive takes groups of terms, such as [['x', 'log(x)']]; "
                    f"found {exclusive!r}."
                )
            group = _find(formula, "exclusive", names)
            if len(both := group & included) > 1:
                raise InputError(
                    f"include needs {_names(formula, both)}, but exclusive allows only one of them."
                )
            groups.append(sorted(group))

        min_size = whole_number("min_size", options.min_size, 0)
        if min_size > len(kept):
            raise InputError(f"min_size is {min_size}, but there are only {len(kept)} terms.")
        max_size = len(kept) if options.max_size is None else options.max_size
        max_size = whole_number("max_size", max_size, 0)
        if max_size < max(min_size, len(included)):
            raise InputError(
                f"max_size is {max_size}, but min_size is {min_size} and include needs "
                f"{len(included)} terms. Raise max_size."
            )
        space = Space(np.isin(range(count), list(included)), parents, groups, min_size, max_size)
        self._keep(formula, space, kept)
        self.options = replace(options, criterion=options.criterion.among(len(kept)))
        self.candidates = None if options.candidates is None else self._read_candidates(formula)

    def keeping(self, terms: list[int]) -> "Constraints":
        """Return the constraints on these terms alone, which must include all that they need."""
        fewer = copy.copy(self)
        fewer._keep(self.formula, self.space, sorted(terms))
        return fewer

    def _keep(self, formula: Formula, space: Space, terms: list[int]) -> None:
        self.formula = formula.keeping(terms)
        self._place = {term: place for place, term in enumerate(terms)}
        self.space = Space(
            space.included[terms],
            [self._places(space.parents[term]) for term in terms],
            [self._places(group) for group in space.exclusive],
            space.min_size,
            min(space.max_size, len(terms)),
        )

    def assured(self) -> list[list[int]]:
        """List for each term the terms that come before it in every model that has it."""
        included = np.flatnonzero(self.space.included).tolist()
        return [
            [*parents, *(term for term in included if term < own or not self.space.included[own])]
            for own, parents in enumerate(self.space.parents)
        ]

    def _places(self, terms: Iterable[int]) -> list[int]:
        return sorted(self._place[term] for term in terms if term in self._place)

    def _read_candidates(self, given: Formula) -> np.ndarray:
        """Return the distinct candidates that meet the constraints, and narrow the space to them.

        The user chose these models, so the hierarchy removes none.
        """
        lists = several(self.options.candidates)
        if not lists or any(isinstance(names, str) for names in lists):
            raise InputError(
                "candidates takes a list of models, each a list of terms, such as "
                f"[['a'], ['a', 'b']]; found {listing(lists) or 'none'}."
            )
        # There may be millions, so no loop in Python goes through their names.
        lists = [names if type(names) in (list, tuple) else several(names) for names in lists]
        excluded = len(self.space)
        place = functools.cache(
            lambda name: self._place.get(given.find("candidates", name), excluded)
        )
        lengths = np.fromiter(map(len, lists), np.intp, len(lists))
        places = np.fromiter(map(place, map(str, itertools.chain.from_iterable(lists))), np.intp)
        masks = np.tile(np.append(self.space.included, False), (len(lists), 1))
        masks[np.repeat(np.arange(len(lists)), lengths), places] = True
        masks, allowed = masks[:, :excluded], ~masks[:, excluded]

        unordered = replace(self.space, parents=[[] for _ in self.space.parents])
        masks = masks[allowed & unordered.admits(masks)]
        packed = np.packbits(np.pad(masks, ((0, 0), (0, 1))), axis=1)
        masks = masks[np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True)[1]]
        space = self.space if self.space.keeps_hierarchy(masks).all() else unordered
        self.space = replace(space, max_size=int(masks.sum(axis=1).max(initial=0)))
        return masks

    def spared(self, masks: np.ndarray, parents: list[list[int]]) -> np.ndarray:
        """Mark each candidate's terms that may add no rank, being included or another's parent."""
        spared = np.tile(self.space.included, (len(masks), 1))
        for child, own in enumerate(parents):
            spared[:, own] |= masks[:, child, None]
        return spared
