"""Estimate the covariance of a fit's coefficients, which all its tests and intervals read."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from jreg._api.arguments import read_level
from jreg._api.fit.estimates import Estimates
from jreg._design.design import Design


@dataclass(frozen=True)
class Covariance(ABC):
    """An assumption about the errors. ``dataclasses.replace`` applies it to other estimates."""

    estimates: Estimates

    @property
    @abstractmethod
    def df(self) -> int:
        """The degrees of freedom of t, and of the denominator of F."""

    @property
    @abstractmethod
    def root(self) -> np.ndarray:
        """A row for each kept coefficient, such that sigma² root rootᵀ is their covariance."""

    @property
    def std_errors(self) -> np.ndarray:
        return np.hypot.reduce(self.root, axis=1, initial=0) * np.sqrt(self.estimates.variance)

    def t_quantile(self, level: Any) -> float:
        return -special.stdtrit(self.df, (1 - read_level("level", level)) / 2)

    @abstractmethod
    def spread(self, design: Design) -> np.ndarray:
        """Return the variance of the fitted value at each of these rows, over sigma²."""

    @abstractmethod
    def f_test(self, sum_sq: Any, df: Any, terms: Sequence[Sequence[int]] | None) -> Any:
        """Return F and its p-value for hypotheses with these sums of squares.

        If each hypothesis takes some terms out of the whole model, ``terms`` has their positions.
        Otherwise it is None, and a covariance that cannot use the sums of squares must refuse.
        """


class Classical(Covariance):
    """The errors are independent, and their variances are one constant over the weights."""

    @property
    def df(self) -> int:
        return self.estimates.df_resid

    @property
    def root(self) -> np.ndarray:
        return self.estimates.root

    def spread(self, design: Design) -> np.ndarray:
        return self.estimates.spread(design)

    def f_test(self, sum_sq: Any, df: Any, terms: Sequence[Sequence[int]] | None) -> Any:
        return f_test(sum_sq, df, self.estimates.variance, self.df)


def f_test(sum_sq: Any, df: Any, variance: Any, df_resid: Any) -> tuple[Any, Any]:
    """Return the classical F and its p-value, which are NaN where there is nothing to test."""
    with np.errstate(divide="ignore", invalid="ignore"):
        f = np.where(df > 0, np.maximum(sum_sq, 0) / df, np.nan) / variance
    return f, special.fdtrc(df, df_resid, f)
