"""Implement R's functions that make factors, and those that convert between kinds of value."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import contrasts as formulaic
from formulaic.transforms.contrasts import Contrasts, PolyContrasts, TreatmentContrasts

from jreg._design.language import dates
from jreg._design.language.arguments import switch, whole
from jreg._design.language.values import (
    Categories,
    Clock,
    Logical,
    is_text,
    numbers,
    spelling,
    truth,
)
from jreg._design.wording import listing

CONTRASTS = {
    "treatment": TreatmentContrasts,
    "sum": formulaic.SumContrasts,
    "helmert": formulaic.HelmertContrasts,
    "poly": PolyContrasts,
    "SAS": formulaic.SASContrasts,
}
# An interaction labels every combination of levels, used or not, so their number is capped.
_MOST_CELLS = 10**6


@dataclass
class MovedFirst(TreatmentContrasts):
    """These treatment contrasts put their base first, wherever other chunks would sort it."""


def as_factor(x: Any) -> Categories:
    if isinstance(x, Categories) and not x.is_text:
        return x
    if isinstance(x, Categories):
        values = x.values
    elif isinstance(x, Logical):
        codes = np.nan_to_num(np.atleast_1d(x.values), nan=-1).astype(np.int8)
        values = pd.Categorical.from_codes(codes, [False, True])
    elif isinstance(x, Clock):
        values = pd.Categorical(dates.times_of(x))
    else:
        values = pd.Categorical([x] if isinstance(x, str) else np.atleast_1d(numbers(x)))
    levels = values.categories
    if levels.dtype == np.float64 and (levels.to_numpy() % 1).any():
        # R tells numbers apart by 15 digits, so 0.1 + 0.2 is the level 0.3.
        values = _relabelled(values, [float(spelling(level)) for level in levels])
    return Categories(values, trimmed=True, for_codes=getattr(x, "for_codes", False))


def _places(labels: Any, among: Any) -> np.ndarray:
    """Find each label among the others, or give -1. The number 4 and the text "4" are one label."""
    places = {label: place for place, label in enumerate(map(spelling, among))}
    if len(places) < len(among):
        raise ValueError("a level is listed twice")
    return np.array([places.get(spelling(label), -1) for label in labels], dtype=np.intp)


def listed(values: Any) -> list[Any]:
    return list(values) if pd.api.types.is_list_like(values) else [values]


def _with_levels(values: pd.Categorical, levels: Any) -> pd.Categorical:
    levels = [level for level in listed(levels) if not pd.isna(level)]
    places = _places(values.categories, levels)
    codes = np.append(places, -1)[values.codes]
    if (unlisted := (codes < 0) & (values.codes >= 0)).any():
        raise ValueError(
            f"levels= does not list {listing(values[unlisted].unique())}. Add it, or drop its rows"
        )
    return pd.Categorical.from_codes(codes, levels, values.ordered)


def factor(
    x: Any, levels: Any = None, labels: Any = None, *, ordered: Any = None, _state: dict
) -> Categories:
    made = replace(as_factor(x), trimmed=levels is None)
    values = made.values if levels is None else _with_levels(made.values, levels)
    if labels is not None:
        made.require_labels()
        if "levels" not in _state:
            _state["levels"] = made.numbered_levels if levels is None else values.categories
        known = _state["levels"]
        labels = list(map(spelling, listed(labels)))
        if len(labels) == 1 < len(known):
            labels = [f"{labels[0]}{number}" for number in range(1, len(known) + 1)]
        if len(labels) != len(known):
            raise ValueError(f"it has {len(labels)} labels for the levels {listing(known)}")
        values = _relabelled(_as_in_training(values, known), labels)
    if ordered is not None and switch("ordered", ordered):
        # New rows may lack a level that the code compares them with.
        if (order := _state.setdefault("order", values.categories)) is not values.categories:
            values = _as_in_training(values, order)
        return Categories(values.as_ordered(), PolyContrasts(), trimmed=made.trimmed)
    return Categories(values if ordered is None else values.as_unordered(), trimmed=made.trimmed)


def _as_in_training(values: pd.Categorical, known: pd.Index) -> pd.Categorical:
    """Give values the training levels, for code that takes a level by its position."""
    present = values.remove_unused_categories().categories
    if len(unseen := present[_places(present, known) < 0]):
        raise ValueError(f"the model was not fitted on the level {listing(unseen)}")
    return _with_levels(values, known)


def ordered(x: Any, levels: Any = None, labels: Any = None, *, _state: dict) -> Categories:
    return factor(x, levels, labels, ordered=True, _state=_state)


def with_contrasts(
    data: Any, contrasts: Any = None, *, contr: Any = None, levels: Any = None, base: Any = None
) -> Categories:
    """Implement ``C``, as both R and patsy have it."""
    made = as_factor(data)
    if levels is not None:
        made = Categories(_with_levels(made.values, levels))
    if contr is not None and contrasts is not None:
        raise ValueError("the contrasts are given twice")
    contrasts = contr if contrasts is None else contrasts
    # In R's C(g, sum) and C(g, poly), the functions' names stand for contrasts.
    name = contrasts if isinstance(contrasts, str) else getattr(contrasts, "__name__", "")
    contrasts = CONTRASTS.get(name.removeprefix("contr.").rstrip("_"), contrasts)
    if base is not None:
        if contrasts not in (None, TreatmentContrasts):
            raise ValueError("base= is for treatment contrasts")
        contrasts = TreatmentContrasts(_at_position(made.levels, base))
    if contrasts is None:
        contrasts = made.contrasts
    elif isinstance(contrasts, type):
        contrasts = contrasts()
    if not isinstance(contrasts, Contrasts):
        if not isinstance(contrasts, dict) and np.ndim(contrasts) != 2:
            raise ValueError(f"the contrasts must be a matrix, or one of {', '.join(CONTRASTS)}")
        contrasts = formulaic.CustomContrasts(contrasts)
    return replace(made, contrasts=contrasts)


def _at_position(levels: pd.Index, position: Any) -> Any:
    if position not in range(1, len(levels) + 1):
        raise ValueError(f"{position!r} is not the position of one of {listing(levels)}")
    return levels[int(position) - 1]


def relevel(x: Any, ref: Any, *, _state: dict) -> Categories:
    made = as_factor(x)
    if np.ndim(ref):
        raise ValueError("ref must be one level")
    if "ref" not in _state:
        _state["ref"] = ref if isinstance(ref, str | bool) else _numbered_level(made.levels, ref)
    levels = made.values.categories
    # A chunk, or the new rows, may lack the level. If all the data does, coding says so.
    place = _places([_state["ref"]], levels)[0]
    if place < 0 and _state["ref"] in ("True", "False"):
        place = _places([_state["ref"].upper()], levels)[0]
    if place < 0:
        return replace(made, contrasts=MovedFirst(_state["ref"]))
    moved = made.values.reorder_categories(levels.delete(place).insert(0, levels[place]))
    return replace(made, values=moved, contrasts=MovedFirst(levels.tolist()[place]))


def _numbered_level(levels: pd.Index, ref: Any) -> Any:
    """Return the level that a number means. In R it is a position, but it may be a label too."""
    place = _places([ref], levels)[0]
    if place < 0:
        return _at_position(levels, ref)
    if ref in range(1, len(levels) + 1) and place + 1 != ref:
        label, other = spelling(ref), spelling(_at_position(levels, ref))
        raise ValueError(
            f"ref={label} is a position in R, where it means the level {other!r}, but there is "
            f"also a level {label!r}. Write ref={other!r} or ref={label!r}"
        )
    return levels[place]


def interaction(
    *factors: Any, drop: Any = False, sep: Any = ".", lex_order: Any = False
) -> Categories:
    """Cross the factors. The first varies fastest, unless ``lex_order`` is true."""
    if not factors:
        raise ValueError("it needs at least one factor")
    made = [as_factor(each) for each in factors]
    crossed = [each.values.set_categories(each.levels) for each in made]
    if math.prod(len(each.categories) for each in crossed) > _MOST_CELLS:
        raise ValueError(f"it has more than {_MOST_CELLS:,} combinations of levels")
    step = 1 if switch("lex.order", lex_order) else -1
    names = [list(map(spelling, each.categories)) for each in crossed[::step]]
    labels = [str(sep).join(cell[::step]) for cell in itertools.product(*names)]
    if len(set(labels)) < len(labels):
        raise ValueError(f"two combinations get the same label with sep={sep!r}. Use another sep=")
    codes, gaps = np.zeros(1, dtype=np.intp), np.zeros(1, dtype=bool)
    for each in crossed[::step]:
        codes, gaps = codes * len(each.categories) + each.codes, gaps | (each.codes < 0)
    values = pd.Categorical.from_codes(np.where(gaps, -1, codes), labels)
    return Categories(values, trimmed=switch("drop", drop))


def cut(
    x: Any,
    breaks: Any,
    labels: Any = None,
    include_lowest: Any = False,
    right: Any = True,
    dig_lab: Any = 3,
    ordered_result: Any = False,
    *,
    _state: dict,
) -> Any:
    if isinstance(x, Clock | Logical):
        raise ValueError("it takes numbers. Use as.numeric(x), or a field such as x.dt.year")
    x, right = np.atleast_1d(numbers(x)), switch("right", right)
    if "breaks" not in _state:
        _state["breaks"] = _breaks(x, np.atleast_1d(numbers(breaks)))
    edges = _state["breaks"]
    codes = np.searchsorted(edges, x, "left" if right else "right") - 1
    if closed := switch("include.lowest", include_lowest):
        codes[x == edges[0 if right else -1]] += 1 if right else -1
    codes[codes == len(edges) - 1] = -1
    if labels is False:
        return np.where(codes < 0, np.nan, codes + 1)
    if labels is None:
        labels = _intervals(edges, right, closed, whole("dig.lab", dig_lab, 1))
    if len(labels := listed(labels)) != len(edges) - 1:
        raise ValueError(f"it has {len(labels)} labels for {len(edges) - 1} intervals")
    values = _relabelled(pd.Categorical.from_codes(codes, range(len(labels))), labels)
    if switch("ordered_result", ordered_result):
        return Categories(values.as_ordered(), PolyContrasts())
    return Categories(values)


def _breaks(x: np.ndarray, given: np.ndarray) -> np.ndarray:
    if len(given) > 1:
        edges = np.unique(given[~np.isnan(given)])
        if len(edges) < len(given):
            raise ValueError(f"the breaks {listing(given, 10)} are not all different numbers")
        return edges
    # R makes equal intervals, and adds a thousandth of the range at each end.
    count, low, high = whole("the number of intervals", given[0], 2), np.nanmin(x), np.nanmax(x)
    if not np.isfinite(high - low):
        raise ValueError("equal intervals need finite values")
    if low == high:
        padding = (abs(low) or 1) / 1000
        return np.linspace(low - padding, high + padding, count + 1)
    edges = np.linspace(low, high, count + 1)
    edges[[0, -1]] = low - (high - low) / 1000, high + (high - low) / 1000
    return edges


def _intervals(edges: np.ndarray, right: bool, closed: bool, least_digits: int) -> list[str]:
    for digits in range(least_digits, max(least_digits, 12) + 1):
        ends = [f"{edge + 0.0:.{digits}g}".replace("inf", "Inf") for edge in edges]
        if len(set(ends)) == len(ends):
            break
    else:
        return [f"Range_{number}" for number in range(1, len(edges))]
    labels = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in itertools.pairwise(ends)]
    if closed:
        end = 0 if right else -1
        labels[end] = f"[{labels[end][1:-1]}]"
    return labels


def as_character(x: Any) -> Any:
    if isinstance(x, str):
        return x
    if isinstance(x, Categories):
        x.require_labels()
        if x.is_text and x.values.categories.inferred_type == "string":
            return x
    if isinstance(x, Clock) and x.is_span:
        x = x.counts
    elif isinstance(x, Clock) and x.unit == dates.DAY:
        x = dates.as_date(x)
    values = as_factor(x).values.as_unordered()
    labels = list(map(spelling, values.categories))
    return Categories(_relabelled(values, labels, sort=True), is_text=True, trimmed=True)


def _codes(x: Categories, state: dict) -> np.ndarray:
    if "levels" not in state:
        state["levels"] = x.numbered_levels
    codes = _as_in_training(x.values, state["levels"]).codes
    return np.where(codes < 0, np.nan, codes + 1.0)


def as_numeric(x: Any, *, units: Any = None, _state: dict) -> np.ndarray:
    if units is not None:
        return dates.in_units(x, units)
    if not is_text(x):
        return numbers(x)
    made = as_factor(x)
    labels = pd.Series(made.values.categories, dtype=object)
    spelt = labels.where(pd.to_numeric(labels.map(spelling), errors="coerce").notna())
    values = made.by_level(spelt.to_numpy(np.float64))
    made.require_labels()
    unread = np.isnan(values) & (made.values.codes >= 0)
    if isinstance(x, str) or x.is_text:
        if unread.any():
            raise ValueError(
                f"{listing(made.values[unread].unique(), 3)} is text and not a number. For a "
                "level's position, write as.integer(factor(x))"
            )
        return values[0] if isinstance(x, str) else values
    codes = _codes(x, _state)
    _state.setdefault("spelt", not unread.any())
    if _state["spelt"] and not np.array_equal(codes, values, equal_nan=True):
        raise ValueError(
            "R would give this factor's codes, 1, 2, ..., and not its labels "
            f"{listing(x.levels, 3)}. Write as.numeric(as.character(f)) for the labels, or "
            "as.integer(f) for the codes"
        )
    return codes


def as_integer(x: Any, *, _state: dict) -> np.ndarray:
    if isinstance(x, Categories) and not x.is_text:
        x.require_labels()
        return _codes(x, _state)
    return np.trunc(as_numeric(x, _state=_state))


def as_logical(x: Any) -> Logical:
    if not is_text(x):
        return Logical(np.asarray(truth(x)))
    made = as_factor(x)
    meanings = dict.fromkeys(["T", "TRUE", "True", "true"], 1.0)
    meanings |= dict.fromkeys(["F", "FALSE", "False", "false"], 0.0)
    labels = map(spelling, made.values.categories)
    return Logical(made.by_level([meanings.get(label, np.nan) for label in labels]))


def _relabelled(values: pd.Categorical, labels: Any, sort: bool = False) -> pd.Categorical:
    """Give each level a new label. Levels with the same label merge; None makes one missing."""
    codes, distinct = pd.factorize(pd.Index(labels), sort=sort)
    return pd.Categorical.from_codes(np.append(codes, -1)[values.codes], distinct, values.ordered)
