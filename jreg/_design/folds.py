"""Read the ``folds`` argument into the rows that each fold holds out."""

from numbers import Integral
from typing import Any, Literal

import numpy as np
import pandas as pd

from jreg._design.design import Design
from jreg._design.fold_rules import DEFAULT_FOLDS as DEFAULT_FOLDS
from jreg._design.fold_rules import check_count, check_trained, factorize_labels, generator
from jreg._design.frame import Table, to_pandas
from jreg._design.stream import Reduced
from jreg._design.wording import listing
from jreg._labels import rows_by_label
from jreg.errors import InputError

# Leave-one-out, a fold number per row, or (training rows, held-out rows) per fold. What is left of
# data in chunks has a triangle for each fold, and those are its rows here.
Folds = Literal["loo"] | np.ndarray | list[tuple[np.ndarray, np.ndarray]]


def read_folds(folds: Any, seed: Any, design: Design, table: Table) -> Folds:
    if isinstance(design.source, Reduced):
        if folds is None:
            raise InputError("folds must be a count or a column name; found None.")
        return np.arange(len(design.source.fold_sizes))
    row_folds = _read(folds, seed, design, table)
    if design.weights is not None and not isinstance(row_folds, str):
        positive = design.weights > 0
        if isinstance(row_folds, list):
            trained = all(positive[train].any() for train, _ in row_folds)
        else:
            trained = len(np.unique(row_folds[positive])) > 1
        check_trained(trained, design.nobs)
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
    return rows_by_label(np.arange(rows) if isinstance(folds, str) else folds)


def shuffled(count: int, seed: Any, rows: int) -> np.ndarray:
    check_count(count, rows)
    return generator(seed).permutation(rows) % count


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
    labels, distinct = factorize_labels(pd.Series(to_pandas(folds)).set_axis(design.index))
    if len(distinct) < 2:
        raise InputError(f"folds needs at least two labels; found only {listing(distinct)}.")
    return labels
