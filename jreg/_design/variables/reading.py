"""Read a column for a formula's code, and read new rows as the training rows were read."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jreg._design.language import dates
from jreg._design.language.values import Categories, Clock, Logical, spelling
from jreg._design.tables.table import as_numbers, read_values
from jreg._design.variables.foreign import Column, Foreign, is_logical
from jreg._design.wording import listing
from jreg.errors import DataError


def read_column(name: str, series: pd.Series, as_labels: bool, kinds: dict[Any, Any]) -> Column:
    """Read a training column and note its kind in ``kinds``, or read new rows as that kind."""
    key = (name, as_labels)
    if key not in kinds:
        column = _first_reading(name, series, as_labels)
        is_clock = isinstance(column.value, Clock)
        kinds[key] = (_emptied(column.value), column.series.dtype if is_clock else None)
        return column
    trained, dtype = kinds[key]
    if isinstance(trained, Clock):
        times = dates.like_training(series, dtype, trained.unit)
        return Column(pd.Series(times, series.index), dates.clock_of(times, trained.unit))
    if isinstance(trained, Categories):
        return _as_trained_labels(name, series, trained)
    if isinstance(trained, Foreign):
        return Column(series, Foreign(series))
    values = trained_numbers(name, series)
    return Column(series, Logical(values) if isinstance(trained, Logical) else values)


def _emptied(value: Any) -> Any:
    """Return a value of the same kind, without the rows."""
    if isinstance(value, Categories):
        levels = pd.Categorical([]) if value.is_text else value.values[:0].copy()
        return replace(value, values=levels)
    if isinstance(value, Clock):
        return replace(value, counts=np.zeros(0))
    if isinstance(value, Foreign):
        return Foreign(None)
    return Logical(np.zeros(0)) if isinstance(value, Logical) else None


def _first_reading(name: str, series: pd.Series, as_labels: bool) -> Column:
    declared = isinstance(series.dtype, pd.CategoricalDtype)
    if as_labels or declared:
        return Column(series, Categories(pd.Categorical(series), is_text=not declared))
    values = read_values(name, series)
    if isinstance(values, np.ndarray):
        return Column(series, Logical(values) if is_logical(series) else values)
    if values is not None:
        return Column(series, Categories(values, is_text=True))
    if (times := dates.as_times(series)) is None:
        return Column(series, Foreign(series))
    return Column(pd.Series(times, series.index), dates.clock_of(times))


def trained_numbers(name: str, series: pd.Series) -> np.ndarray:
    """Read new rows of a column that held numbers in training."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.astype(object)
    if (values := as_numbers(name, series)) is None:
        raise DataError(
            f"{name!r} held numbers when the model was fitted, "
            f"but now holds {listing(series.dropna().unique())}."
        )
    return values


def _as_trained_labels(name: str, series: pd.Series, trained: Categories) -> Column:
    if trained.is_text:
        plain = series.astype(object) if isinstance(series.dtype, pd.CategoricalDtype) else series
        return Column(plain, Categories(pd.Categorical(plain), is_text=True))
    # A level keeps its training position, which as.integer() and order depend on.
    new, known = pd.Categorical(series).remove_unused_categories(), trained.values.categories
    places = places_among(new.categories, known)
    if len(unseen := new.categories[places < 0]):
        if trained.values.ordered:
            raise DataError(
                f"{name!r} has the level {listing(unseen)}, which has no place in the order that "
                f"the model was fitted on: {listing(known, 10)}."
            )
        places[places < 0] = len(known) + np.arange(len(unseen))
        known = known.astype(object).append(unseen.astype(object))
    codes = np.append(places, -1)[new.codes]
    values = pd.Categorical.from_codes(codes, known, trained.values.ordered)
    return Column(pd.Series(values, series.index), Categories(values))


def places_among(labels: pd.Index, known: pd.Index) -> np.ndarray:
    """Find new rows' labels among the training levels, or give -1. Their types may differ."""
    places = known.astype(object).get_indexer(labels.astype(object))
    if (places < 0).any():
        spelt = {label: place for place, label in enumerate(map(spelling, known))}
        places[places < 0] = [spelt.get(spelling(label), -1) for label in labels[places < 0]]
    return places
