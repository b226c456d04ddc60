"""Check the rules that folds follow, whether the rows are in memory or come in chunks."""

from collections.abc import Collection
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from jreg._design.wording import listing
from jreg.errors import InputError

DEFAULT_FOLDS = 10


def check_count(count: int, rows: int | None) -> None:
    # The default must suit any data; with fewer rows than that, it leaves one out.
    if count < 2 or (rows is not None and count > max(rows, DEFAULT_FOLDS)):
        most = "number of" if rows is None else f"{rows:,}"
        raise InputError(f"folds must be between 2 and the {most} rows; found {count}.")


def generator(seed: Any) -> np.random.Generator:
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"seed must be a whole number, 0 or more; found {seed!r}.")
    return np.random.default_rng(int(seed))


def check_trained(trained: bool, nobs: int) -> None:
    if not trained and nobs > 1:
        raise InputError(
            "One of the folds holds out every row of positive weight. Use other folds."
        )


def check_two_labels(distinct: Collection) -> None:
    if len(distinct) < 2:
        raise InputError(f"folds needs at least two labels; found only {listing(distinct)}.")


def factorize_labels(given: pd.Series) -> tuple[np.ndarray, pd.Index]:
    labels, distinct = pd.factorize(given)
    if (labels < 0).any():
        raise InputError(f"folds has no label in rows {listing(given.index[labels < 0])}.")
    return labels, distinct
