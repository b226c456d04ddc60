"""Refuse folds that break the rules, and models whose triangles would not fit in memory."""

from collections.abc import Collection
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from jreg._design.wording import listing
from jreg.errors import InputError, TooLargeError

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


# A triangle of this many columns takes 200 MB, and a fit holds several.
MOST_COLUMNS = 5000
# A search by cross-validation holds about ten arrays of this many numbers, or 1.6 GB.
MOST_FOLD_ENTRIES = 20_000_000
# Every verb that takes folds holds one array of this many numbers, or 400 MB. A search holds four.
MOST_TRIANGLE_ENTRIES = 50_000_000


def check_columns(rows: int, columns: int) -> None:
    """Refuse too many columns, unless the rows are so few that the triangle is small anyway."""
    if min(rows, columns) > MOST_COLUMNS:
        raise TooLargeError(
            f"The model has {columns:,} columns, counting one for each level of a factor; the "
            f"limit is {MOST_COLUMNS:,}. Merge levels or leave terms out."
        )


def check_folds(rows: int, columns: int, variables: int, folds: int) -> None:
    """Refuse folds whose triangles are large, and over twice the data, as factors can make them."""
    most = max(MOST_TRIANGLE_ENTRIES, 2 * rows * variables)
    if min(rows, folds * columns) * columns > most:
        fewer = f"use at most {most // columns**2} folds, " * (most >= 2 * columns**2)
        raise TooLargeError(
            f"{folds:,} folds of {columns:,} columns would hold over {most:,} numbers, which is "
            f"the limit. To fit it, {fewer}merge levels or leave terms out."
        )


def check_searched_folds(rows: int, columns: int, folds: int) -> None:
    most = max(DEFAULT_FOLDS, MOST_FOLD_ENTRIES // max(min(rows, columns) * columns, 1))
    if folds > most:
        raise TooLargeError(
            f"A search holds a triangle of its {columns:,} columns for each of the {folds:,} "
            f"folds, which is too much. Use at most {most:,} folds."
        )
