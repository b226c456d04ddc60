"""Follow the best single move until none improves the criterion, as R's ``step`` does."""

from typing import NamedTuple

import numpy as np

from jreg._engine.linear.incremental_fit import MixedFit, MovingFit
from jreg._engine.linear.mixing import MixedProblem
from jreg._engine.runtime.progress import watch
from jreg._engine.search.spec import Spec
from jreg.errors import DataError

# A move must lower the criterion's key by more than rounding could.
_TIE = 1e-11


class Step(NamedTuple):
    mask: np.ndarray
    rss: float
    rank: int


def step_path(spec: Spec, direction: str, max_size: int | None = None) -> list[Step]:
    problem, most = spec.problem, len(spec.space) if max_size is None else max_size
    from_full = direction == "backward" or (direction == "both" and most >= len(spec.space))
    start = spec.space.included | from_full
    if spec.sample.kept[start[problem.term_of]].sum() > spec.ranking.max_rank:
        raise DataError(
            f"The starting model has as many coefficients as the {spec.sample.n:,} rows, "
            "so it fits anything. Use direction='forward', with fewer terms in include."
        )
    model = (
        MixedFit(problem, start) if isinstance(problem, MixedProblem) else MovingFit(problem, start)
    )
    # R lists a term that it adds last, and that order decides which aliased term it drops.
    entered = np.arange(len(start))
    path = [Step(model.mask.copy(), model.rss, model.rank)]
    visited = {model.mask.tobytes()}
    with watch(None, "Stepping", "steps", False) as report:
        while move := _best_move(model, spec, direction, entered, most):
            term, improving = move
            model.toggle(term)
            # At the very edge of the alias tolerance, a term can add rank and then seem idle.
            if (key := model.mask.tobytes()) in visited:
                break
            visited.add(key)
            entered[term] = entered.max() + 1
            path.append(Step(model.mask.copy(), model.rss, model.rank))
            report(len(path) / (len(path) + improving))
    return path


def _best_move(
    model: MovingFit | MixedFit, spec: Spec, direction: str, entered: np.ndarray, max_size: int
) -> tuple[int, int] | None:
    """Return the term to toggle and how many moves would help, which is about the steps left."""
    space, ranking, size = spec.space, spec.ranking, int(model.mask.sum())
    drops = np.flatnonzero(space.droppable(model.mask) & (direction != "forward"))
    drops = drops[np.argsort(entered[drops])]
    adds = np.flatnonzero(space.addable(model.mask) & (direction != "backward" and size < max_size))
    terms = np.concatenate([drops, adds])
    rss, rank = model.moves(terms)
    if len(idle := drops[rank[: len(drops)] == model.rank]):
        return int(idle[-1]), len(idle)

    useful = (rank != model.rank) & (rank <= ranking.max_rank)
    terms = terms[useful]
    errors, ranks = np.append(model.rss, rss[useful]), np.append(model.rank, rank[useful])
    if spec.criterion.cross_validated:
        masks = np.tile(model.mask, (len(errors), 1))
        masks[np.arange(1, len(errors)), terms] ^= True
        errors = model.problem.measure(masks, cv=True).cv
    keys = ranking.key(errors, size + np.append(0, np.where(model.mask[terms], -1, 1)), ranks)
    if size > max_size:
        keys[0] = np.inf
    # Exact fits tie, as do models too large to have an AICc, and the smaller wins.
    shrinks = np.isinf(keys[0]) & (keys[1:] == keys[0]) & model.mask[terms]
    tie = _TIE if ranking.logarithmic else _TIE * errors[0]
    choice = int(np.argmax(keys <= keys.min() + tie))
    if choice:
        return int(terms[choice - 1]), int((keys < keys[0]).sum())
    if not shrinks.any():
        return None
    return int(terms[shrinks][np.argmin(errors[1:][shrinks])]), int(shrinks.sum())
