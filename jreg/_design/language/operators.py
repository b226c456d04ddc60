"""Apply R's operators to R's kinds of value."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jreg._design.language import dates
from jreg._design.language.factors import as_character
from jreg._design.language.values import (
    Categories,
    Clock,
    Logical,
    is_missing,
    is_text,
    numbers,
    require_one_order,
    shape_of,
    spelling,
    truth,
)


def require_alike(*values: Any) -> None:
    """Refuse vectors of different lengths. R would repeat the shorter, which is seldom meant."""
    lengths = {shape[0] for shape in map(shape_of, values) if len(shape) == 1} - {1}
    if len(lengths) > 1:
        raise ValueError(
            f"it combines {max(lengths):,} values with {min(lengths):,}. Give one value, or one "
            "per row; to compare with several, write x %in% c(4, 6)"
        )


def arithmetic(operation: np.ufunc, left: Any, right: Any, state: dict) -> Any:
    require_alike(left, right)
    if isinstance(left, Clock) or isinstance(right, Clock):
        return dates.arithmetic(operation, left, right, state)
    if operation is np.power:
        # The operator has quick ways for squares and roots, which the ufunc lacks.
        result = numbers(left) ** (right if isinstance(right, int | float) else numbers(right))
    else:
        result = operation(numbers(left), numbers(right))
    # Python's code wants whole numbers to stay ints, as in x.shift(k + 1).
    stays_whole = type(left) is type(right) is int and operation is not np.divide
    return int(result) if stays_whole and abs(result) < 2**53 and result % 1 == 0 else result


def signed(sign: int, x: Any) -> Any:
    return sign * x if isinstance(x, int | float) else arithmetic(np.multiply, x, sign, {})


def compare(operation: np.ufunc, left: Any, right: Any) -> Logical:
    require_alike(left, right)
    if isinstance(left, Clock) or isinstance(right, Clock):
        first, second = dates.in_one_unit(left, right)
    elif not (is_text(left) or is_text(right)):
        first, second = numbers(left), numbers(right)
    else:
        first, second = _ranks(left, right, operation not in (np.equal, np.not_equal))
    return Logical.of(operation(first, second), np.isnan(first) | np.isnan(second))


def _labels(*texts: Any) -> set[str]:
    each = ([text] if isinstance(text, str) else text.values.categories.tolist() for text in texts)
    return set().union(*each)


def _positions(text: Any, order: list[str]) -> np.ndarray:
    """Return the position of each row's label in this order, or NaN where it is missing."""
    place = {label: float(number) for number, label in enumerate(order)}
    if isinstance(text, str):
        return np.array(place[text])
    return text.by_level([place[label] for label in text.values.categories.tolist()])


def _ranks(left: Any, right: Any, ordering: bool) -> list[np.ndarray]:
    """Return numbers that compare as two values do. At least one value is text or a factor."""
    sides = [left, right]
    for text, other in (sides, sides[::-1]):
        if isinstance(text, str) and not is_text(other) and not is_missing(other).all():
            _require_spelt_as(text, other, ordering)
    texts = [as_character(side) for side in sides]
    order = sorted(labels := _labels(*texts))
    factors = [side for side in sides if isinstance(side, Categories) and not side.is_text]
    if ordering and (not factors or factors[0].trimmed):
        require_one_order(factors[0].values.categories if factors else order)
    if ordering and factors:
        order = list(map(spelling, factors[0].values.categories))
        if not all(each.values.ordered for each in factors):
            raise ValueError("the levels of this factor have no order. Wrap it in ordered()")
        if unknown := labels.difference(order):
            raise ValueError(
                f"{min(unknown)!r} is not among the ordered levels. List it in levels="
            )
    elif ordering and not all(is_text(side) or is_missing(side).all() for side in sides):
        raise ValueError("text and numbers have no common order. Use as.numeric() on the text")
    pairs = zip(texts, sides, strict=True)
    return [_positions(text, order).reshape(shape_of(side)) for text, side in pairs]


def _require_spelt_as(text: str, other: Any, ordering: bool) -> None:
    """Refuse text that R would compare as text, so that "4.0" is not 4 and "10" is below "9"."""
    if isinstance(other, Logical):
        if ordering or text not in ("TRUE", "FALSE"):
            raise ValueError(f"it compares a logical with the text {text!r}. Write TRUE or FALSE")
    elif ordering or text != spelling(float(pd.to_numeric(text, errors="coerce"))):
        raise ValueError(f"it compares numbers with the text {text!r}. Write a number, unquoted")


def within(x: Any, y: Any) -> Logical:
    """Implement R's ``x %in% y``, which is never missing."""
    if isinstance(x, Clock) or isinstance(y, Clock):
        x, y = dates.in_one_unit(x, y)
    if not (is_text(x) or is_text(y)):
        found = np.isin(numbers(x), numbers(y))
    else:
        own, wanted = as_character(x), as_character(y)
        among = [wanted] if isinstance(wanted, str) else wanted.values.dropna().unique().tolist()
        if isinstance(own, str):
            return Logical.of(own in among)
        found = own.by_level(own.values.categories.isin(among), False)
    return Logical.of(found | (is_missing(x) & is_missing(y).any()))


def logic(deciding: int, *operands: Any) -> Logical:
    """Apply ``&`` if ``deciding`` is 0 and ``|`` if it is 1. That value prevails over a gap."""
    require_alike(*operands)
    values = [truth(operand) for operand in operands]
    result = functools.reduce(np.maximum if deciding else np.minimum, values)
    if np.isnan(result).any():
        decided = functools.reduce(np.logical_or, (each == deciding for each in values))
        result = np.where(decided, float(deciding), result)
    return Logical(np.asarray(result))


def logical_not(x: Any) -> Logical:
    return Logical(np.asarray(1 - truth(x)))


def xor(x: Any, y: Any) -> Logical:
    require_alike(x, y)
    return Logical(np.asarray(np.abs(truth(x) - truth(y))))


def ifelse(test: Any, yes: Any, no: Any, *, _state: dict) -> Any:
    """Choose by row. As in R, a branch that no training row takes does not affect the kind."""
    if shape_of(test) == () and max(shape_of(yes), shape_of(no)) > (1,):
        raise ValueError(
            "with one test, R's ifelse gives one value. To choose a whole column, use np.where()"
        )
    require_alike(test, yes, no)
    taken = [bool((truth(test) == value).any()) for value in (1, 0)]
    if _state.setdefault("taken", taken) not in ([True, False], [False, True]):
        return choose(test, yes, no)
    used, unused = (yes, no) if _state["taken"][0] else (no, yes)
    if isinstance(used, Categories) and not used.is_text:
        replace(used, for_codes=True).require_labels()
    if is_text(unused) and not is_text(used):
        if taken[_state["taken"][0]]:
            raise ValueError("it gave no text when the model was fitted, but does now")
        yes = no = used
    result = choose(test, yes, no)
    is_logical = isinstance(used, Logical) and not isinstance(result, Logical)
    return Logical(result) if is_logical else result


def choose(test: Any, yes: Any, no: Any) -> Any:
    """Choose by row. A row is missing if its test is, or if the value that it takes is."""
    require_alike(test, yes, no)
    condition = truth(test)
    if not (is_text(yes) or is_text(no)):
        chosen = _select(condition, numbers(yes), numbers(no))
        return Logical(chosen) if isinstance(yes, Logical) and isinstance(no, Logical) else chosen
    factors = [each for each in (yes, no) if isinstance(each, Categories) and not each.is_text]
    # Choose between the branches' places among all the labels.
    texts = [as_character(yes), as_character(no)]
    order = sorted(_labels(*texts))
    places = [_positions(text, order) for text in texts]
    codes = np.nan_to_num(np.atleast_1d(_select(condition, *places)), nan=-1).astype(np.intp)
    values = pd.Categorical.from_codes(codes, pd.Index(order))
    result = Categories(values, is_text=True, trimmed=True, for_codes=bool(factors))
    if factors and not _codes_group_alike(factors[0], no if factors[0] is yes else yes):
        result.require_labels()
    return result


def _select(condition: np.ndarray, yes: Any, no: Any) -> np.ndarray:
    chosen, unknown = np.where(condition == 1, yes, no), np.isnan(condition)
    return np.where(unknown, np.nan, chosen) if unknown.any() else chosen


def _codes_group_alike(factor: Categories, other: Any) -> bool:
    """Tell whether, beside the other branch, the codes would group the rows as the labels do."""
    taken = {*map(spelling, factor.levels), *map(str, range(1, len(factor.levels) + 1))}
    if isinstance(other, Categories):
        return other.is_text and taken.isdisjoint(map(spelling, other.levels))
    return isinstance(other, str) and other not in taken
