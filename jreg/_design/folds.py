"""Read the ``folds`` argument into the rows that each fold holds out."""

import reprlib
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from jreg._design.checks import limits
from jreg._design.checks.limits import DEFAULT_FOLDS as DEFAULT_FOLDS
from jreg._design.chunks.stream import Reduced
from jreg._design.design import Design
from jreg._design.tables.conversion import as_column
from jreg._design.tables.table import Table
from jreg._folds import LEAVE_ONE_OUT, Folds, Pairs
from jreg.errors import InputError, TooLargeError

# Pairs are kept only while folds times rows is at most this, when their positions take 2 GB.
_MOST_KEPT = 2**28


def read_folds(folds: Any, seed: Any, design: Design, table: Table) -> Folds:
    if isinstance(design.source, Reduced):
        if folds is None:
            raise InputError("folds must be a count or a column name; found None.")
        # Data in chunks has left one triangle for each fold, and those count as its rows here.
        return Folds(np.arange(len(design.source.fold_sizes)))
    row_folds = _read(folds, seed, design, table)
    if design.weights is not None and not row_folds.leave_one_out:
        positive = design.weights > 0
        if row_folds.labels is None:
            trained = all(positive[train].any() for train, _ in row_folds.pairs)
        else:
            trained = len(np.unique(row_folds.labels[positive])) > 1
        limits.check_trained(trained, design.nobs)
    return row_folds


def _read(folds: Any, seed: Any, design: Design, table: Table) -> Folds:
    rows = len(design.response)
    if isinstance(folds, str) and folds == "loo":
        return LEAVE_ONE_OUT
    if isinstance(folds, Iterator):
        folds = list(folds)
    if isinstance(folds, Integral):
        labels = shuffled(int(folds), seed, rows)
    elif hasattr(folds, "get_n_splits") or _are_pairs(folds):
        splits = _on_complete(folds, design) if _are_pairs(folds) else _split(folds, design)
        if (partition := _as_partition(splits, rows)) is not None:
            labels = partition
        elif isinstance(splits, list):
            return Folds(pairs=splits)
        else:
            raise TooLargeError(
                f"Folds that do not hold each row out once must be kept whole, and the limit for "
                f"{rows:,} rows is {_MOST_KEPT // rows:,} folds. Use fewer."
            )
    else:
        labels = _labelled(folds, design, table)
    return LEAVE_ONE_OUT if labels.max() + 1 == rows else Folds(labels)


def shuffled(count: int, seed: Any, rows: int) -> np.ndarray:
    limits.check_count(count, rows)
    return limits.generator(seed).permutation(rows) % count


def _split(splitter: Any, design: Design) -> Iterable[tuple[np.ndarray, np.ndarray]]:
    """Return a list of pairs, or an iterator of them if there are too many to keep."""
    rows = len(design.response)
    data = np.zeros((rows, 1)), design.response
    try:
        if splitter.get_n_splits(*data) * rows > _MOST_KEPT:
            return splitter.split(*data)
        pairs = list(splitter.split(*data))
    except ValueError as error:
        raise InputError(
            f"folds could not split the {rows:,} complete rows ({error}). Pass a fold label per "
            "row, or the splits themselves, as in folds=list(splitter.split(X, y, groups))."
        ) from error
    return _without_empty(_positions(pairs, rows))


def _are_pairs(folds: Any) -> bool:
    if not (isinstance(folds, list | tuple) and folds):
        return False
    return all(isinstance(p, list | tuple) and len(p) == 2 and all(map(_is_flat, p)) for p in folds)


def _is_flat(values: Any) -> bool:
    if isinstance(values, list | tuple):
        return not any(map(types.is_list_like, values[:1]))
    return np.ndim(values) == 1


def _positions(pairs: Any, rows: int) -> Pairs:
    def read(given: Any) -> np.ndarray:
        own = np.asarray(given)
        if own.dtype == bool and len(own) == rows:
            return np.flatnonzero(own)
        if len(own) and not (own.dtype.kind in "iu" and own.min() >= 0 and own.max() < rows):
            raise InputError(
                f"Each (train, test) pair in folds must hold positions of rows, from 0 to "
                f"{rows - 1:,}, or a True or False per row; found {reprlib.repr(own.tolist())}."
            )
        return own.astype(np.intp, copy=False)

    return [(read(train), read(test)) for train, test in pairs]


def _on_complete(pairs: Any, design: Design) -> Pairs:
    """Renumber pairs of the table's rows, unless they were made for its complete rows alone."""
    complete = design.complete
    splits = _positions(pairs, len(complete))
    named = np.zeros_like(complete)
    for train, test in splits:
        named[train] = named[test] = True
    if not np.array_equal(named, np.arange(len(complete)) < len(design.response)):
        place = np.cumsum(complete) - 1
        splits = [(place[a[complete[a]]], place[b[complete[b]]]) for a, b in splits]
    return _without_empty(splits)


def _without_empty(splits: Pairs) -> Pairs:
    """Drop the pairs that hold out only incomplete rows, since they have nothing to predict."""
    splits = [(train, test) for train, test in splits if len(test)]
    if not splits or not all(len(train) for train, _ in splits):
        raise InputError("folds must give complete rows both to train on and to hold out.")
    return splits


def _as_partition(splits: Iterable[tuple[np.ndarray, np.ndarray]], rows: int) -> np.ndarray | None:
    """Return each row's fold, if each is held out once and all other folds train on it."""
    labels = np.full(rows, -1)
    for fold, (train, test) in enumerate(splits):
        named = np.zeros(rows, dtype=bool)
        named[train] = named[test] = True
        if len(train) + len(test) != rows or not named.all() or (labels[test] >= 0).any():
            return None
        labels[test] = fold
    return labels if labels.min() >= 0 else None


def _labelled(folds: Any, design: Design, table: Table) -> np.ndarray:
    if not (folds in table.names if isinstance(folds, str) else _is_flat(folds)):
        raise InputError(
            "folds must be a count, 'loo', a column name, a label per row, (train, test) pairs or "
            f"a scikit-learn splitter; found {reprlib.repr(folds)}."
        )
    if isinstance(folds, pd.Series):
        for_complete_rows = folds.index.equals(design.index)
    else:
        for_complete_rows = not isinstance(folds, str) and len(folds) == len(design.index)
    if not for_complete_rows:
        folds = table.per_row("folds", folds)[design.complete]
    labels, distinct = limits.factorize_labels(pd.Series(as_column(folds)).set_axis(design.index))
    limits.check_two_labels(distinct)
    return labels
