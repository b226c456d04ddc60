"""Keep one model's fit as it gains and loses terms, and foresee what each such move would give."""

import numpy as np

from jreg._engine.linear.exact_fit import Problem
from jreg._engine.linear.mixing import MixedProblem
from jreg.kernels._core.solve import independent, solve
from jreg.kernels._core.triangle import shrink

# A rank-one update can lose as many digits as its column's VIF has. This judgement leaves 9, and
# past it the model is refitted, which is slower but keeps rounding from choosing between moves.
_REFIT_ABOVE = 1e7


class MovingFit:
    """A fit that holds each column's residual and *dual*, or row of the pseudo-inverse.

    An aliased column of the model is *waiting*, since it may add rank once another leaves.
    """

    def __init__(self, problem: Problem, mask: np.ndarray) -> None:
        triangle = problem.sample.triangle
        self.problem, self.mask = problem, mask.copy()
        self._vectors = np.ascontiguousarray(triangle.rows.T)
        self._tolerance = problem.sample.tolerance[:-1]
        self._first = np.unique(problem.term_of, return_index=True)[1]
        self._wide = problem.widths[: len(mask)] > 1
        self._refit()

    def _refit(self) -> None:
        sample = self.problem.sample
        kept = np.flatnonzero(self.mask[self.problem.term_of])
        if not sample.kept.all():
            kept = kept[independent(self._vectors[kept].T, self._tolerance[kept])]
        basis, factor = np.linalg.qr(self._vectors[kept].T)
        self._kept = np.isin(np.arange(sample.width), kept)
        self._duals = np.zeros_like(self._vectors[:-1])
        self._duals[kept] = np.linalg.solve(factor, basis.T)
        self._residuals = self._vectors - (self._vectors @ basis) @ basis.T
        self._waiting_floors = self._tolerance.copy()
        (waiting,) = self._aliased.nonzero()
        self._waiting_floors[waiting] = self._floors(waiting, 0.0)

    @property
    def rank(self) -> int:
        return int(self._kept.sum())

    @property
    def rss(self) -> float:
        return float(self._cleaned(self._residuals[-1] @ self._residuals[-1]))

    @property
    def _aliased(self) -> np.ndarray:
        return self.mask[self.problem.term_of] & ~self._kept

    def _cleaned(self, rss: np.ndarray) -> np.ndarray:
        """Turn an RSS within the columns' rounding error into 0, if the full model fits exactly."""
        sample = self.problem.sample
        noise = sample.triangle.noise[np.append(self._kept, True)]
        # Updates round more than one solve does, so this allows more than `solve` would.
        exact = rss <= max(1e-12, 30 * noise.max()) ** 2
        return np.where(exact, 0, rss) if exact.any() and not sample.full_model.rss else rss

    def _columns(self, term: int) -> np.ndarray:
        return self._first[term] + np.arange(self.problem.widths[term])

    def toggle(self, term: int) -> None:
        """Add the term, or drop it if it is in."""
        adding, stable = not self.mask[term], not self._aliased.any()
        self.mask[term] = adding
        for column in self._columns(term):
            vector = (self._residuals if adding else self._duals)[column].copy()
            length = vector @ vector
            if not (length * _REFIT_ABOVE > 1 if adding else stable and length < _REFIT_ABOVE):
                return self._refit()
            if adding and length <= self._floors(np.array([column]), length)[0] ** 2:
                return self._refit()
            if adding:
                self._duals -= np.outer(self._duals @ self._vectors[column], vector / length)
                self._duals[column] = vector / length
                self._residuals -= np.outer(self._residuals @ vector, vector / length)
            else:
                self._duals -= np.outer(self._duals @ vector, vector / length)
                self._duals[column] = 0
                self._residuals += np.outer(self._vectors @ vector, vector / length)
            self._kept[column] = adding
        return None

    def moves(self, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the RSS and the rank after toggling each of these terms alone."""
        inside, first = self.mask[terms], self._first[terms]
        response = self._residuals[-1]
        rss, rank = np.empty(len(terms)), np.full(len(terms), self.rank)
        one_by_one = self._wide[terms].copy()
        if (waiting := self._aliased).any():
            # Only a column that helps to explain an aliased one needs more than the usual update.
            duals = self._duals[first]
            reach = (duals @ self._vectors[:-1][waiting].T / self._waiting_floors[waiting]) ** 2
            one_by_one |= inside & (reach.max(axis=1) >= np.vecdot(duals, duals))

        dropping = inside & ~one_by_one
        duals = self._duals[first[dropping]]
        coef = duals @ self._vectors[-1]
        rss[dropping] = response @ response + coef**2 / np.vecdot(duals, duals)
        rank[dropping] -= 1

        adding = ~inside & ~one_by_one
        residuals = self._residuals[first[adding]]
        lengths = np.vecdot(residuals, residuals)
        adds = lengths > self._floors(first[adding], lengths) ** 2
        coef = adds * (residuals @ response) / np.where(adds, lengths, 1)
        left = response - coef[:, None] * residuals
        rss[adding] = np.vecdot(left, left)
        rank[adding] += adds

        for move in np.flatnonzero(one_by_one):
            change = self._dropping if inside[move] else self._adding
            rss[move], rank[move] = change(self._columns(terms[move]))
        return self._cleaned(rss), rank

    def _floors(self, columns: np.ndarray, lengths: np.ndarray | float) -> np.ndarray:
        """Return the length up to which each residual, of these squared ``lengths``, is aliased."""
        floors = self._tolerance[columns]
        if self.problem.sample.kept.all():
            return np.zeros_like(floors)
        # No column inherits more than this, so most need not have their coefficients worked out.
        duals, passed_on = self._duals[self._kept], self._tolerance[self._kept]
        most = np.vecdot(duals, duals) @ passed_on**2
        doubtful = lengths <= floors**2 + most
        inherited = (self._vectors[columns[doubtful]] @ duals.T) * passed_on
        floors[doubtful] = np.hypot(floors[doubtful], np.linalg.norm(inherited, axis=1))
        return floors

    def _adding(self, columns: np.ndarray) -> tuple[float, int]:
        residuals, response = self._residuals[columns].T, self._residuals[-1]
        if not self.problem.sample.kept.all():
            residuals = residuals[:, independent(residuals, self._floors(columns, 0.0))]
        basis = np.linalg.qr(residuals)[0]
        left = response - basis @ (response @ basis)
        return left @ left, self.rank + basis.shape[1]

    def _dropping(self, columns: np.ndarray) -> tuple[float, int]:
        lost = np.linalg.qr(self._duals[columns[self._kept[columns]]].T)[0]
        waiting = self._aliased
        waiting[columns] = False
        if waiting.any() and lost.size:
            # Aliased columns of other terms take over the directions that they reach.
            reach = lost.T @ self._vectors[:-1][waiting].T / self._waiting_floors[waiting]
            if (reach := reach[:, (reach**2).sum(axis=0) > 1]).size:
                directions, reach, _ = np.linalg.svd(reach)
                lost = lost @ directions[:, (reach > 1).sum() :]
        response, freed = self._residuals[-1], self._vectors[-1] @ lost
        return response @ response + freed @ freed, self.rank - lost.shape[1]

    def swaps(self, leaving: np.ndarray, entering: np.ndarray) -> np.ndarray:
        """Estimate the RSS after each exchange of two terms of one column each."""
        duals, columns = self._duals[self._first[leaving]], self._first[entering]
        freed = duals / (np.linalg.norm(duals, axis=1, keepdims=True) + 1e-300)
        residuals, response = self._residuals[columns], self._residuals[-1]
        regained, lost = freed @ self._vectors[columns].T, (freed @ self._vectors[-1])[:, None]
        cross = residuals @ response + regained * lost
        lengths = np.vecdot(residuals, residuals) + regained**2
        return response @ response + lost**2 - cross**2 / np.maximum(lengths, 1 / _REFIT_ABOVE)


class MixedFit:
    """An incremental fit with mixed terms, whose moves are solved on the others' residuals."""

    def __init__(self, problem: MixedProblem, mask: np.ndarray) -> None:
        self.problem, self.mask, self._mixed = problem, mask.copy(), problem.mixed
        self._others = MovingFit(problem, mask & ~self._mixed)
        self._settle()

    def _settle(self) -> None:
        """Refit for the mixed terms now in, and find their columns after toggling each of them."""
        problem, owners = self.problem, self.problem.term_of[self.problem.mixing.columns]
        self._whole = MovingFit(problem.settled(self.mask), self.mask)
        toggled = self.mask[owners] ^ (owners == np.flatnonzero(self._mixed)[:, None])
        self._toggled = problem.mixing.change(np.arange(len(owners)), toggled)

    @property
    def rank(self) -> int:
        return self._whole.rank

    @property
    def rss(self) -> float:
        return self._whole.rss

    def toggle(self, term: int) -> None:
        self.mask[term] ^= True
        if self._mixed[term]:
            self._settle()
        else:
            self._whole.toggle(term)
            self._others.toggle(term)

    def moves(self, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mixed, mixing = self._mixed[terms], self.problem.mixing
        rss, rank = np.empty(len(terms)), np.empty(len(terms), dtype=np.intp)
        rss[~mixed], rank[~mixed] = self._whole.moves(terms[~mixed])

        rows = shrink(self._others._residuals[np.append(mixing.columns, -1)].T)
        columns = self._toggled.columns
        response = np.broadcast_to(rows[:, -1:], (len(columns), len(rows), 1))
        rows = np.concatenate([rows[:, :-1] @ columns, response], axis=-1)
        inherited = np.sqrt(self._others._floors(mixing.columns, 0.0) ** 2 @ columns**2)
        tolerance = np.maximum(self._toggled.tolerance, inherited)
        kept = independent(rows[..., :-1], tolerance)
        solution = solve(rows, np.zeros((len(rows), rows.shape[-1])), kept, inverted=False)
        own = self._mixed.cumsum()[terms[mixed]] - 1
        rss[mixed] = self._whole._cleaned(solution.rss[own])
        rank[mixed] = self._others.rank + kept[own].sum(axis=1)
        return rss, rank
