"""Group the terms that depend on each other, and list each group's choices once for each span.

A full set of dummies has a best model for each choice of baseline, and they all fit alike. They are
one *choice* here, and are told apart only when a model is offered.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from jreg._engine.linear.dependencies import Dependencies
from jreg._engine.search.spec import Spec
from jreg.kernels._core.every import bits
from jreg.kernels._core.triangle import compress

# A group's subsets are listed, so it may have at most so many terms.
MOST_TERMS = 12
# Between these singular values, the exact fit might give a subset another rank than is given here.
_ALIASED, _CLEAR = 1e-9, 1e-3
# A dependency with a longer residual does not make its models tie.
_EXACT = 1e-13
_WORST_CONDITIONING = 1e8


class Group(NamedTuple):
    """Some terms, on coordinates in which their block of the inverse cross-products is I."""

    coordinates: np.ndarray  # (coordinates, columns that add rank)
    # By choice: the projection on what it leaves out, its size, its rank, and its models.
    left_out: np.ndarray
    size: np.ndarray
    rank: np.ndarray
    masks: list[np.ndarray]
    tie: bool  # whether its dependencies are so exact that the models of one choice tie


class Groups(NamedTuple):
    groups: list[Group]
    margin: float  # how far a dependency's residual, or rounding, may have moved an RSS
    baselines: float  # the number of ways to have every dependent term's span

    @classmethod
    def of(cls, spec: Spec) -> "Groups | None":
        """Return None if a group is too large, or the columns that add rank are nearly aliased."""
        sample, term_of, terms = spec.sample, spec.problem.term_of, len(spec.space)
        kept, root, found = sample.kept, sample.full_model.inverse, Dependencies.of(sample)
        conditioning = float((root**2).sum())
        linked = np.zeros((terms, terms), dtype=bool)
        basis, aliased = np.nonzero(found.needed)
        linked[term_of[kept][basis], term_of[~kept][aliased]] = True
        labels = connected_components(linked, directed=False)[1]
        if np.bincount(labels).max() > MOST_TERMS or conditioning > _WORST_CONDITIONING:
            return None
        written = np.zeros((len(root), sample.width))
        written[:, kept], written[:, ~kept] = np.eye(len(root)), found.coef * found.needed
        rows = sample.triangle.rows[:, :-1]
        residuals = np.linalg.norm(rows[:, kept] @ written - rows, axis=0)

        groups, margin = [], 1e-13 * conditioning
        for label in range(labels.max() + 1):
            own, columns = labels[term_of[kept]] == label, labels[term_of] == label
            coordinates = np.eye(len(root))[own]
            coordinates = np.linalg.solve(compress(root[own].T).T, coordinates)
            vectors, members = coordinates @ written[:, columns], np.flatnonzero(labels == label)
            listed = _choices(vectors, members, term_of[columns], spec.space.included)
            if listed is None:
                return None
            (choices, least), residual = listed, float(np.linalg.norm(residuals[columns]))
            groups.append(Group(coordinates, *choices, residual < _EXACT))
            # A subset's coefficients are at most √conditioning / least, on a response of length 1.
            margin += 4 * residual * conditioning**0.5 / least
        baselines = np.prod([float(max(map(len, group.masks))) for group in groups])
        return cls(groups, margin, float(baselines))

    def masks(self, choices: np.ndarray, top: int) -> np.ndarray:
        """Return the models of one choice in each group, leaving out ties beyond the ``top``."""
        masks = np.zeros_like(self.groups[0].masks[0][:1])
        pairs = sorted(zip(self.groups, choices, strict=True), key=lambda pair: not pair[0].tie)
        for group, choice in pairs:
            masks = (masks[:, None] | group.masks[choice]).reshape(-1, masks.shape[1])
            if group.tie and len(masks) > top:
                masks = masks[np.lexsort(~masks.T[::-1])[:top]]
        return masks


def _choices(
    vectors: np.ndarray, terms: np.ndarray, term_of: np.ndarray, included: np.ndarray
) -> tuple[tuple[np.ndarray, np.ndarray, np.ndarray, list], float] | None:
    """Return a group's fields by choice, and the least singular value that counts toward a rank."""
    numbers, owners = np.arange(2 ** len(terms)), np.searchsorted(terms, term_of)
    subsets, units = bits(numbers, len(terms)), 1 << np.arange(len(terms))
    vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=0), 1e-300)
    spans, singular, _ = np.linalg.svd(vectors * subsets[:, None, owners], full_matrices=False)
    if ((singular > _ALIASED) & (singular < _CLEAR)).any():
        return None
    spans, rank = spans * (singular > _ALIASED)[:, None], (singular > _ALIASED).sum(axis=1)
    # Toggling an idle term changes no rank. A model has none, other than those included.
    idle, needed = rank[numbers[:, None] ^ units] == rank[:, None], included[terms]
    ranked = np.flatnonzero(np.where(needed, subsets, ~(subsets & idle)).all(axis=1))
    size, closure = subsets.sum(axis=1), (subsets | idle) @ units
    keys = ((rank * (len(terms) + 1) + size) << len(terms) | closure)[ranked]
    _, first, choice = np.unique(keys, return_index=True, return_inverse=True)
    masks = np.zeros((len(ranked), len(included)), dtype=bool)
    masks[:, terms], first = subsets[ranked], ranked[first]
    by_choice = np.split(masks[np.argsort(choice)], np.cumsum(np.bincount(choice))[:-1])
    left_out = np.eye(len(vectors)) - spans[first] @ spans[first].mT
    least = singular.min(where=singular > _ALIASED, initial=1)
    return (left_out, size[first], rank[first], by_choice), least
