"""Read the ``folds`` argument into the rows that each fold holds out."""

from numbers import Integral
from typing import Any, Literal

import numpy as np
import pandas as pd

from jreg._design.design import Design
from jreg._design.frame import Table, listing
from jreg.errors import InputError

DEFAULT_FOLDS = 10

# Leave-one-out, a fold number per row, or (training rows, held-out rows) per fold.
Folds = Literal["loo"] | np.ndarray | list[tuple[np.ndarray, np.ndarray]]


def read_folds(folds: Any, seed: Any, design: Design, table: Table) -> Folds:
    row_folds = _read(folds, seed, design, table)
    if design.weights is not None and not isinstance(row_folds, str):
        positive = design.weights > 0
        if isinstance(row_folds, list):
            trained = all(positive[train].any() for train, _ in row_folds)
        else:
            trained = len(np.unique(row_folds[positive])) > 1
        if not trained and design.nobs > 1:
            raise InputError(
                "One of the folds holds out every row of positive weight. Use other folds."
            )
    return row_folds


def _read(folds: Any, seed: Any, design: Design, table: Table) -> Folds:
    rows = len(design.response)
    if isinstance(folds, str) and folds == "loo":
        return "loo"
    if isinstance(folds, Integral):
        labels = shuffled(int(folds), seed, rows)
    elif hasattr(folds, "get_n_splits"):
        splits = _split(folds, design)
        held_out = np.concatenate([test for _, test in splits])
        each_once = len(held_out) == len(np.unique(held_out)) == rows
        if not each_once or any(len(train) + len(test) != rows for train, test in splits):
            return splits
        labels = np.empty(rows, dtype=np.intp)
        labels[held_out] = np.repeat(np.arange(len(splits)), [len(test) for _, test in splits])
    else:
        labels = _labelled(folds, design, table)
    return "loo" if labels.max() + 1 == rows else labels


def fold_count(folds: Folds, rows: int) -> int:
    if isinstance(folds, str):
        return rows
    return len(folds) if isinstance(folds, list) else int(folds.max()) + 1


def held_out_rows(folds: Folds, rows: int) -> list[np.ndarray]:
    if isinstance(folds, list):
        return [test for _, test in folds]
    labels = np.arange(rows) if isinstance(folds, str) else folds
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])


def shuffled(count: int, seed: Any, rows: int) -> np.ndarray:
    # The default must suit any data; with fewer rows than that, it leaves one out.
    if not 2 <= count <= max(rows, DEFAULT_FOLDS):
        raise InputError(f"folds must be between 2 and the {rows:,} rows; found {count}.")
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"seed must be a whole number, 0 or more; found {seed!r}.")
    return np.random.default_rng(int(seed)).permutation(rows) % count


def _split(splitter: Any, design: Design) -> list[tuple[np.ndarray, np.ndarray]]:
    rows = len(design.response)
    try:
        splits = list(splitter.split(np.zeros((rows, 1)), design.response))
        for train, test in splits:
            if not len(train) or not len(test) or max(train.max(), test.max()) >= rows:
                raise ValueError("a split is empty or names other rows")
    except ValueError as error:
        raise InputError(
            f"folds could not split the {rows:,} complete rows ({error}). "
            "Pass a fold label per row instead."
        ) from error
    return splits


def _labelled(folds: Any, design: Design, table: Table) -> np.ndarray:
    if not (folds in table.names if isinstance(folds, str) else np.ndim(folds) == 1):
        raise InputError(
            "folds must be a count, 'loo', a column name, a label per row or a scikit-learn "
            f"splitter; found {folds!r}."
        )
    if isinstance(folds, pd.Series):
        for_complete_rows = folds.index.equals(design.index)
    else:
        for_complete_rows = not isinstance(folds, str) and len(folds) == len(design.index)
    if not for_complete_rows:
        folds = table.per_row("folds", folds)[design.complete]
    labels, distinct = pd.factorize(pd.Series(folds))
    if (labels < 0).any():
        raise InputError(f"folds has no label in rows {listing(design.index[labels < 0])}.")
    if len(distinct) < 2:
        raise InputError(f"folds needs at least two labels; found only {listing(distinct)}.")
    return labels
