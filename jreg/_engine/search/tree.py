"""The tree of decisions: at each level, a node skips or takes the next term."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jreg._echelon import entangled
from jreg._engine.linear.exact_fit import LEAST_UNEXPLAINED
from jreg._engine.linear.mixing import Change, MixedProblem, Mixing
from jreg._engine.search.spec import Spec
from jreg.kernels._core.solve import independent, project_out, regularized_inverse
from jreg.kernels._core.triangle import compress

# A squared residual within this factor of its floor is at the edge of the tolerance.
_EDGE = 2


class Nodes(NamedTuple):
    """A batch of partial models at one level. Terms are numbered by level."""

    # The residuals of the undecided columns and y on the columns taken, with shape (nodes, fits,
    # columns, rows). The first fit is to all the data, and any others are to training folds. The
    # rows are the fitted ones, then the held-out ones, then the slots. A slot holds each column's
    # coefficient on one taken column, from which VIFs and inherited rounding errors follow.
    vectors: np.ndarray
    # Each row's leverage on the columns taken is subtracted from its allowance. That leaves
    # 1 - leverage for a row that is left out, and for a slot what remains of the cap on its VIF.
    allowance: np.ndarray
    slot_tolerance: np.ndarray
    taken: np.ndarray
    barred: np.ndarray  # the terms that no model below the node may have
    forced: np.ndarray  # the terms that every model below the node must have
    size: np.ndarray
    rank: np.ndarray
    share: np.ndarray  # of the whole search
    # Which choices of the next few terms a screen left alive. Bit j is for the j-th from here.
    branches: np.ndarray

    @property
    def number(self) -> int:
        return len(self.size)

    def pick(self, which: np.ndarray | slice) -> "Nodes":
        if isinstance(which, np.ndarray) and which.dtype == bool and which.all():
            return self
        return Nodes(*(field[which] for field in self))

    def split(self, most: int) -> list["Nodes"]:
        """Split into batches for a stack, with the first batch last."""
        return [self.pick(slice(at, at + most)) for at in reversed(range(0, self.number, most))]

    def join(self, other: "Nodes") -> "Nodes":
        return Nodes(*map(np.concatenate, zip(self, other, strict=True)))


class Tree:
    def __init__(
        self, spec: Spec, order: Sequence[np.ndarray], passengers: np.ndarray | None = None
    ) -> None:
        """``passengers`` are rows to carry along as held-out ones are, with an allowance of 0."""
        problem, space, sample = spec.problem, spec.space, spec.sample
        self.spec, self.space, self.max_rank = spec, space, spec.ranking.max_rank
        self.terms, inflation = order
        self.level_of, self.depth = np.argsort(self.terms), len(self.terms)
        self.widths = problem.widths[self.terms]
        self.starts = np.append(0, np.cumsum(self.widths))
        self.inflation = inflation[self.terms]
        self.columns = columns = np.argsort(self.level_of[problem.term_of], kind="stable")
        self.tolerance = sample.tolerance[columns]
        self.mixed = problem.mixed[self.terms]
        # Above this level, a node's vectors are not the undecided columns, though they span them.
        self.first_plain = int(np.flatnonzero(self.mixed).max(initial=-1) + 1)
        # Above this level the terms are included or mixed, so no shortcut can start there.
        self.first_optional = max(int(space.included.sum()), self.first_plain)
        self.leave_one_out = spec.criterion.cross_validated and sample.leave_one_out
        self.k_fold = spec.criterion.cross_validated and not self.leave_one_out

        rows, allowance = sample.triangle.rows[None], np.zeros(0)
        self.fitted = rows.shape[1]
        if passengers is not None:
            rows = np.concatenate([rows, passengers[None]], axis=1)
            allowance = np.zeros(len(passengers))
        elif self.leave_one_out:
            loose, allowance = sample.each_row
            rows = np.concatenate([rows, loose[None]], axis=1)
        elif self.k_fold:
            training, held_out = sample.folds
            self.fitted = training.shape[1]
            height = self.fitted + held_out.shape[1]
            rows = np.pad(rows, ((0, len(training)), (0, height - rows.shape[1]), (0, 0)))
            np.concatenate(sample.folds, axis=1, out=rows[1:])
        self.held = slice(self.fitted, rows.shape[1])
        self.folds = len(allowance) if self.leave_one_out else max(1, len(rows) - 1)
        most_columns = np.sort(self.widths)[::-1][: space.max_size].sum()
        tracked = np.isinf(inflation).any() or spec.max_vif is not None
        self.slots = int(min(most_columns, self.max_rank) + 1) if tracked else 0

        vectors = np.zeros((len(rows), len(columns) + 1, rows.shape[1] + self.slots))
        vectors[..., : rows.shape[1]] = rows.mT[:, np.append(columns, -1)]
        del rows
        self.caps = np.full(len(columns), np.inf)
        self._study_terms(vectors, spec.vif_cap)

        if isinstance(problem, MixedProblem):
            places = np.argsort(columns)[problem.mixing.columns]
            self._mixer = _Mixer(vectors, places, problem.mixing)
            vectors = self._mixer.vectors(np.ones((1, 0), dtype=bool))[0][0]

        none, zero = np.zeros((1, self.depth), dtype=bool), np.zeros(1, dtype=np.intp)
        allowance = np.append(allowance, np.full(self.slots, np.inf))[None]
        forced = space.included[self.terms][None]
        self.root = Nodes(
            vectors[None],
            allowance,
            np.zeros((1, self.slots)),
            none,
            none,
            forced,
            zero,
            zero,
            np.ones(1),
            np.ones((1, 1), dtype=bool),
        )
        self.subsets_up_to = _subsets_up_to(self.depth, space.max_size)

    def _study_terms(self, vectors: np.ndarray, max_vif: float | None) -> None:
        """Zero what a fold cannot estimate of each term alone, and cap each column's VIF."""
        for width in np.unique(self.widths) if self.k_fold or max_vif else ():
            levels = np.flatnonzero(self.widths == width)
            columns = self.starts[levels, None] + np.arange(width)
            own = vectors[:, columns, : self.fitted].mT
            if self.k_fold:
                kept = independent(own[1:], np.tile(self.tolerance[columns], (self.folds, 1, 1)))
                vectors[1:, columns] *= (kept | self.mixed[levels, None])[..., None]
            if max_vif:
                # A column's VIF is at most its VIF within the term, times the term's GVIF.
                ridge = self.tolerance[columns] / 1e4  # so small that it lowers no VIF
                within = (regularized_inverse(own[0], ridge) ** 2).sum(axis=-1)
                with np.errstate(over="ignore"):
                    caps = within * np.float64(max_vif) ** width * (1 + 1e-6)
                # A term that can stay though aliased has no VIF that only grows.
                stays = (width > 1) | self.space.included[self.terms[levels]]
                caps[stays & np.isinf(self.inflation[levels])] = np.inf
                self.caps[columns] = caps

    def masks(self, taken: np.ndarray) -> np.ndarray:
        """Put terms that are numbered by level back in the formula's order."""
        return taken[:, self.level_of]

    def errors(self, nodes: Nodes) -> np.ndarray:
        """Return the squared error of each node's own model, or under CV a lower bound on it."""
        response = nodes.vectors[:, :, -1]
        if self.k_fold:
            return (response[:, 1:, self.held] ** 2).sum(axis=(1, 2))
        if self.leave_one_out:
            weights = self.row_weights(nodes, slice(None))
            return ((response[:, 0, self.held] * weights) ** 2).sum(axis=1)
        return (response[:, 0, : self.fitted] ** 2).sum(axis=1)

    def keys(self, nodes: Nodes) -> np.ndarray:
        return self.spec.ranking.key(self.errors(nodes), nodes.size, nodes.rank)

    def least_rss(self, nodes: Nodes) -> np.ndarray:
        """Return the RSS with every undecided column in, which no model below a node can beat."""
        vectors = nodes.vectors[:, 0, :, : self.fitted]
        if vectors.shape[1] > self.fitted:
            return np.zeros(nodes.number)
        return compress(vectors.mT)[:, -1, -1] ** 2

    def row_weights(self, nodes: Nodes, rows: slice) -> np.ndarray:
        """Return 1 / (1 - leverage), or 0 for a row that decides its own fit."""
        allowance = nodes.allowance[:, : self.folds][:, rows]
        return (allowance > LEAST_UNEXPLAINED) / np.maximum(allowance, LEAST_UNEXPLAINED)

    def models_below(self, nodes: Nodes, level: int) -> np.ndarray:
        """Bound the number of models below each node from above. The bound is 0 if it has none."""
        barred, forced = nodes.barred[:, level:], nodes.forced[:, level:]
        needed, open_terms = forced.sum(axis=1), self.depth - level - barred.sum(axis=1)
        budget = self.space.max_size - nodes.size - needed
        viable = (budget >= 0) & (nodes.size + open_terms >= self.space.min_size)
        viable &= ~(barred & forced).any(axis=1)
        return (
            self.subsets_up_to[np.maximum(open_terms - needed, 0), np.maximum(budget, 0)] * viable
        )

    def children(self, nodes: Nodes, level: int) -> tuple[Nodes, Nodes]:
        """Return the viable nodes that skip this level's term, and those that take it."""
        term = self.terms[level]
        skipping = nodes._replace(barred=self._marked(nodes.barred, self.space.children[term]))
        taking = nodes._replace(
            taken=self._marked(nodes.taken, [term]),
            barred=self._marked(nodes.barred, self.space.rivals[term]),
            forced=self._marked(nodes.forced, self.space.parents[term]),
            size=nodes.size + 1,
        )
        skips = self.models_below(skipping, level + 1) * ~nodes.forced[:, level]
        takes = self.models_below(taking, level + 1) * ~nodes.barred[:, level]
        unit = nodes.share / np.maximum(skips + takes, 1)
        if nodes.branches.shape[1] > 1:
            skipping = skipping._replace(branches=nodes.branches[:, 0::2])
            taking = taking._replace(branches=nodes.branches[:, 1::2])
            skips, takes = (
                skips * skipping.branches.any(axis=1),
                takes * taking.branches.any(axis=1),
            )
        vectors = nodes.vectors[:, :, self.widths[level] :]
        skipping = skipping._replace(vectors=vectors, share=unit * skips).pick(skips > 0)
        return skipping, self._take(taking._replace(share=unit * takes).pick(takes > 0), level)

    def _marked(self, flags: np.ndarray, terms: Sequence[int]) -> np.ndarray:
        if len(terms):
            flags = flags.copy()
            flags[:, self.level_of[list(terms)]] = True
        return flags

    def _take(self, nodes: Nodes, level: int) -> Nodes:
        if self.mixed[level] and nodes.number:
            taken = self._take_from_root(nodes, level)
        else:
            columns = slice(self.starts[level], self.starts[level + 1])
            taken = self._project(nodes, self.tolerance[columns], self.caps[columns])
        viable = (taken.rank > nodes.rank) | self.space.included[self.terms[level]]
        viable &= taken.rank <= self.max_rank
        if self.slots:
            viable &= taken.allowance[:, -self.slots :].min(axis=1) >= 0
        if self.mixed[level]:
            # VIFs only grow as terms join a model that has no aliased column.
            whole = viable & (taken.rank == taken.taken @ self.widths)
            viable[whole] = self.spec.within_vif(self.masks(taken.taken[whole]))
        return taken.pick(viable)

    def _take_from_root(self, nodes: Nodes, level: int) -> Nodes:
        """Take a mixed term, which changes the columns that stand for the other mixed terms."""
        taken = nodes.taken[:, : level + 1].repeat(self.widths[: level + 1], axis=1)
        vectors, change = self._mixer.vectors(taken)
        tolerance, caps = (np.tile(each, (nodes.number, 1)) for each in (self.tolerance, self.caps))
        places, decided = self._mixer.places, taken.shape[1]
        tolerance[:, places] = change.tolerance
        # A cap holds only for a column that is the raw one.
        own = places < decided
        is_raw = ~entangled(change.raw[:, own][..., own])
        caps[:, places[own]] = np.where(is_raw, self.caps[places[own]], np.inf)
        root = self.root.pick(np.zeros(nodes.number, dtype=np.intp))
        nodes = nodes._replace(
            vectors=vectors,
            allowance=root.allowance,
            slot_tolerance=root.slot_tolerance,
            rank=root.rank,
        )
        return self._project(nodes, tolerance.T[:decided], caps.T[:decided])

    def _project(self, nodes: Nodes, tolerances: np.ndarray, caps: np.ndarray) -> Nodes:
        """Take the next columns. Each has one tolerance and cap, or one for every node."""
        vectors, rank = nodes.vectors, nodes.rank
        allowance, slot_tolerance = nodes.allowance.copy(), nodes.slot_tolerance.copy()
        for tolerance, cap in zip(tolerances, caps, strict=True):
            pivot, floor = vectors[:, :, 0], tolerance**2
            if self.slots:
                each, slot = np.arange(nodes.number), np.minimum(rank - self.slots, -1)
                pivot = pivot.copy()
                pivot[each, :, slot] = 1
                allowance[each, slot] = cap
                slot_tolerance[each, slot] = tolerance
                floor = ((pivot[..., -self.slots :] * slot_tolerance[:, None]) ** 2).sum(axis=-1)
            vectors, weight = project_out(pivot, vectors[:, :, 1:], self.fitted, floor)
            if self.slots and self.k_fold:
                # At the edge of the tolerance, the formula's order of terms may decide otherwise
                # in a fold. Counting no error there keeps the node's errors lower bounds.
                length = np.vecdot(pivot[..., : self.fitted], pivot[..., : self.fitted])
                vectors[(length < _EDGE * floor) & (floor < _EDGE * length), :, self.held] = 0
            allowance -= pivot[:, 0, pivot.shape[-1] - allowance.shape[1] :] ** 2 * weight[:, :1]
            rank = rank + (weight[:, 0] > 0)
        return nodes._replace(
            vectors=vectors, allowance=allowance, slot_tolerance=slot_tolerance, rank=rank
        )

    def floors(self, nodes: Nodes, vectors: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the squared length under which each column's residual adds no rank."""
        own = self.tolerance[columns] ** 2
        if not self.slots:
            return own
        squares = vectors[..., -self.slots :] ** 2
        return own + (squares @ (nodes.slot_tolerance**2)[:, None, :, None])[..., 0]

    def bar_hopeless(self, nodes: Nodes, level: int) -> Nodes:
        """Bar the terms that would add no rank, or push a VIF over its cap."""
        if not self.slots:
            return nodes
        columns = np.arange(self.starts[level], self.starts[-1])
        vectors = nodes.vectors[:, :1, :-1]
        lengths = np.vecdot(vectors[:, 0, :, : self.fitted], vectors[:, 0, :, : self.fitted])
        dead = lengths <= self.floors(nodes, vectors, columns)[:, 0]
        starts = self.starts[level:-1] - self.starts[level]
        hopeless = np.logical_and.reduceat(dead, starts, axis=1)
        if np.isfinite(self.caps).any():
            with np.errstate(divide="ignore", invalid="ignore"):
                used = (
                    vectors[:, 0, :, -self.slots :] ** 2 / nodes.allowance[:, None, -self.slots :]
                )
            inflated = ~dead & (lengths < np.maximum(used.max(axis=-1), 1 / self.caps[columns]))
            hopeless |= np.logical_or.reduceat(inflated, starts, axis=1)
        barred = nodes.barred.copy()
        barred[:, level:] |= hopeless & ~self.space.included[self.terms[level:]]
        return nodes._replace(barred=barred)


class _Mixer(NamedTuple):
    """Builds the root's vectors anew for each choice of mixed terms."""

    root: np.ndarray
    places: np.ndarray  # of the mixed columns among the tree's
    mixing: Mixing

    def vectors(self, taken: np.ndarray) -> tuple[np.ndarray, Change]:
        """Build the vectors of nodes that have ``taken`` some first columns and skipped the rest.

        Undecided columns are eliminated from the last, so that skipping the first of them leaves
        vectors that still span the rest.
        """
        decided = taken.shape[1]
        chosen = np.pad(taken, ((0, 0), (0, self.root.shape[1] - decided)), constant_values=True)
        order = np.lexsort(
            (np.where(self.places < decided, 1, -1) * self.places, self.places >= decided)
        )
        change = self.mixing.change(order, chosen[:, self.places])
        vectors = self.root * chosen[:, None, :, None]
        vectors[:, :, self.places] = change.columns.mT[:, None] @ self.root[:, self.places]
        return vectors, change


def _subsets_up_to(terms: int, most: int) -> np.ndarray:
    """Entry [m, k] counts the subsets of m terms that have at most k."""
    sizes = np.arange(most)
    ratios = np.maximum(np.arange(terms + 1.0)[:, None] - sizes, 0) / (sizes + 1)
    with np.errstate(over="ignore", invalid="ignore"):
        counts = np.cumsum(np.cumprod(np.pad(ratios, ((0, 0), (1, 0)), constant_values=1), 1), 1)
    return np.fmin(counts, 1e300)
