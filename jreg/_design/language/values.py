"""Define R's kinds of value, which a formula's operators and functions take and give.

Numbers are plain floats or arrays, with NaN for a missing value. The other kinds are below.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, TreatmentContrasts

from jreg._design.wording import listing

DAY = 86_400.0


@dataclass(frozen=True)
class Logical:
    values: np.ndarray  # These are 0 for false, 1 for true and NaN for missing.

    @classmethod
    def of(cls, truth: Any, unknown: Any = False) -> "Logical":
        if np.any(unknown):
            return cls(np.where(unknown, np.nan, truth))
        return cls(np.asarray(truth, dtype=np.float64))


@dataclass(frozen=True)
class Categories:
    """This is a factor or, with ``is_text``, text that nobody has declared to be one."""

    values: pd.Categorical
    contrasts: Contrasts = field(default_factory=TreatmentContrasts)
    is_text: bool = False
    # If true, levels without rows no longer count, as after R's factor(). They are kept all the
    # same, because they tell the order of the levels that other chunks have.
    trimmed: bool = False
    # If true, R would have a factor's codes where these are its labels, as after its ifelse.
    for_codes: bool = False

    @property
    def levels(self) -> pd.Index:
        return (self.values.remove_unused_categories() if self.trimmed else self.values).categories

    @property
    def numbered_levels(self) -> pd.Index:
        """Return the levels, for code that takes them by position."""
        if self.trimmed:
            require_one_order(self.levels)
        return self.levels

    def require_labels(self) -> None:
        if self.for_codes:
            raise ValueError(
                "R's ifelse gives a factor's codes in place of its labels. Write as.character(f) "
                "for the labels, or as.integer(f) for the codes"
            )

    def by_level(self, values: Any, missing: Any = np.nan) -> np.ndarray:
        """Give each row the value of its level."""
        return np.append(values, missing)[self.values.codes]


@dataclass(frozen=True)
class Clock:
    """A clock holds dates or times, counted from 1970, or else spans of time."""

    counts: np.ndarray
    unit: float  # This is the number of seconds in one count.
    is_span: bool = False
    zone: Any = None

    def counted_in(self, unit: float) -> np.ndarray:
        return self.counts if unit == self.unit else self.counts * self.unit / unit


class RawPowers(dict):
    """This holds the columns x, x², ... by power. Any other dict of columns is a basis."""


def is_text(value: Any) -> bool:
    return isinstance(value, str | Categories)


def numbers(value: Any) -> np.ndarray:
    if isinstance(value, Logical):
        return value.values
    if isinstance(value, Clock):
        return value.counts
    if isinstance(value, str):
        raise ValueError(f"{value!r} is text, where a number is needed")
    if isinstance(value, Categories):
        raise ValueError(
            f"the labels {listing(value.levels, 3)} are not numbers. Compare them with ==, or, if "
            "they spell numbers, convert them with as.numeric(as.character(x))"
        )
    if isinstance(value, dict):
        if len(value) > 1:
            raise ValueError("it has several columns, where one is needed")
        (value,) = value.values()
    if value is None:
        raise ValueError("an argument is NULL, where a number is needed")
    return np.asarray(value, dtype=np.float64)


def truth(value: Any) -> np.ndarray:
    """Return the value as a condition, which is 1, 0 or NaN."""
    if isinstance(value, Logical):
        return value.values
    return np.abs(np.sign(numbers(value)))


def is_missing(value: Any) -> np.ndarray:
    if isinstance(value, Categories):
        return value.values.codes < 0
    return np.asarray(False) if isinstance(value, str) else np.isnan(numbers(value))


def shape_of(value: Any) -> tuple[int, ...]:
    if isinstance(value, Categories):
        return value.values.shape
    return () if isinstance(value, str) else numbers(value).shape


def level_name(level: Any) -> str:
    return str(int(level)) if isinstance(level, float) and level.is_integer() else str(level)


def spelling(label: Any) -> str:
    """Write a label as R's as.character does. Labels of different types are matched by this."""
    if isinstance(label, bool | np.bool_):
        return str(label).upper()
    if isinstance(label, float | np.floating):
        return f"{label + 0.0:.15g}"
    if isinstance(label, pd.Timestamp) and label == label.normalize():
        return str(label.date())
    return str(label)


def require_one_order(labels: Any) -> None:
    """Refuse text whose sorted order depends on the locale, as it does in R."""
    text = [label for label in labels if isinstance(label, str)]
    by_alphabet = sorted(text, key=lambda label: (label.casefold(), label.swapcase()))
    if text == sorted(text) != by_alphabet:
        raise ValueError(
            f"the order of {listing(text)} depends on whether capitals come first. State it, as "
            "in ordered(g, levels=c('a', 'B')) or factor(g, levels=c('a', 'B'))"
        )
