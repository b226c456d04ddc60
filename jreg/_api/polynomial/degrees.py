"""List the candidates of a polynomial search, rank them, and choose one."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from jreg._api.fit.covariance import f_test
from jreg._api.statistics import every_criterion
from jreg._engine.polynomial.curves import Figures
from jreg.errors import TooLargeError
from jreg.kernels._core.criteria import BACKWARD, Criterion

MOST_DEGREE, MOST_COLUMNS, MOST_CANDIDATES = 100, 2000, 200_000


@dataclass(frozen=True)
class Candidates:
    exponents: np.ndarray  # (columns, predictors). A column comes after all that divide it.
    masks: np.ndarray  # (candidates, columns)
    lower: np.ndarray  # (candidates, ways): the candidate with one degree less, or -1
    index: pd.Index

    @classmethod
    def of(
        cls, names: list[str], max_degrees: list[int], each: bool, supported: list[int]
    ) -> "Candidates":
        """A surface leaves out the powers beyond each predictor's ``supported`` degree."""
        count, top = len(names), max(max_degrees)
        columns = sum(max_degrees) + 1 if each else math.comb(count + top, top)
        candidates = math.prod(degree + 1 for degree in max_degrees) if each else top + 1
        if top > MOST_DEGREE or columns > MOST_COLUMNS or candidates > MOST_CANDIDATES:
            raise TooLargeError(
                f"max_degree={top} gives {candidates:,} candidates on {columns:,} columns; the "
                f"limits are degree {MOST_DEGREE}, {MOST_CANDIDATES:,} candidates and "
                f"{MOST_COLUMNS:,} columns. Lower it."
            )
        if each:
            unit = np.eye(count, dtype=int)
            powers = [k * unit[j] for j in range(count) for k in range(1, max_degrees[j] + 1)]
            exponents = np.array([0 * unit[0], *powers])
            shape = [degree + 1 for degree in max_degrees]
            degrees = np.indices(shape).reshape(count, -1).T
            strides = np.array([math.prod(shape[j + 1 :]) for j in range(count)])
            lower = np.where(degrees > 0, np.arange(candidates)[:, None] - strides, -1)
            masks = degrees[:, exponents.argmax(axis=1)] >= exponents.max(axis=1)
            return cls(exponents, masks, lower, pd.MultiIndex.from_arrays(degrees.T, names=names))
        choices = (
            choice
            for total in range(top + 1)
            for choice in itertools.combinations_with_replacement(range(count), total)
        )
        exponents = np.array([[choice.count(j) for j in range(count)] for choice in choices])
        if count > 1:
            exponents = exponents[(exponents <= supported).all(axis=1)]
            top = min(top, sum(supported))
        totals = np.arange(top + 1)[:, None]
        masks = exponents.sum(axis=1) <= totals
        return cls(exponents, masks, totals - 1, pd.RangeIndex(top + 1, name="degree"))


class Groups(NamedTuple):
    """What `fit_statistics` needs to know, with a row for each group."""

    n: np.ndarray
    log_weights: np.ndarray
    total: np.ndarray
    intercept: bool = True


class Ranked(NamedTuple):
    """The figures of a search. Each array has the shape (groups, candidates)."""

    columns: dict[str, np.ndarray]
    ranked: np.ndarray
    weakest: np.ndarray  # the lower candidate that p_last tests against
    rank: np.ndarray


def rank_degrees(
    candidates: Candidates, figures: Figures, groups: Groups, criterion: Criterion
) -> Ranked:
    n, rank = groups.n, np.broadcast_to(candidates.masks.sum(axis=1), figures.rss.shape)
    ranked, df_resid = figures.supported & (rank < n), n - rank
    with np.errstate(all="ignore"):
        rss = np.where(ranked, figures.rss, np.nan)
        shares, variance = np.where(rss == 0, 0, rss / groups.total), rss / df_resid
        largest = np.where(ranked, rank, 0).argmax(axis=1)[:, None]
        full_variance = np.take_along_axis(shares / df_resid, largest, axis=1)
        columns = every_criterion(groups, shares, rank, full_variance, criterion)
        columns["cv"] = figures.held_out
        columns["f_pvalue"] = f_test(groups.total - rss, rank - 1, variance, df_resid)[1]

        lower = candidates.lower
        gained, df = rss[:, lower] - rss[..., None], rank[..., None] - rank[:, lower]
        p = f_test(gained, df, variance[..., None], df_resid[..., None])[1]
        # A power that adds nothing to an exact fit is as insignificant as can be.
        p = np.where(lower >= 0, np.where(gained == 0, 1, p), -1)
        columns["p_last"] = np.where((lower >= 0).any(axis=1), p.max(axis=-1), np.nan)
        columns |= {
            "cond_raw": figures.cond_raw,
            "cond_standardized": figures.cond_standardized,
            "sqrt_det_raw": np.exp(figures.log_det_raw),
            "sqrt_det_standardized": np.exp(figures.log_det_standardized),
            "max_vif": figures.max_vif,
        }
    return Ranked(columns, ranked, lower[np.arange(len(lower)), p.argmax(axis=-1)], rank)


def choose(found: Ranked, allowed: np.ndarray, criterion: Criterion, level: float) -> np.ndarray:
    """Return each group's best candidate, or -1 if it has none. The smaller model wins a tie."""
    groups = np.arange(len(allowed))
    if criterion is BACKWARD:
        choice = np.where(allowed, found.rank, 0).argmax(axis=1)
        while True:
            lower = found.weakest[groups, choice]
            steps = (found.columns["p_last"][groups, choice] > level) & allowed[groups, lower]
            if not steps.any():
                break
            choice = np.where(steps, lower, choice)
    else:
        values = found.columns[criterion.column] * criterion.sign
        # Exact fits leave adjusted R² or Cp undefined, and the smallest of them is best.
        values = np.where(np.isnan(values), found.columns["rss"], values)
        least = np.where(allowed, values, np.inf).min(axis=1, keepdims=True)
        # Values that agree to 12 digits differ by rounding, which must not favour a larger model.
        ties = allowed & np.isclose(values, least, rtol=1e-12, atol=0)
        choice = np.where(ties, found.rank, np.inf).argmin(axis=1)
    return np.where(allowed.any(axis=1), choice, -1)
