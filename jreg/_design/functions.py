"""The functions and constants that a formula can name: formulaic's, with R's added."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import transforms
from formulaic.transforms import stateful_transform
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

from jreg._design.wording import listing

# These read a column's own values as labels, so no conversion to numbers comes first.
TAKE_LABELS = frozenset({"C", "factor", "as.factor", "relevel"})
# These give a value where their input is missing, or a missing value where it is not.
FILL_GAPS = frozenset({"is.na", "isna", "isnull", "notna", "isnan", "fillna", "nan_to_num"})
MAKE_GAPS = frozenset({"lag", "shift", "diff", "rolling", "pct_change", "map", "NA", "nan"})
# R's functions that jreg lacks.
IN_PLACE_OF = {
    "ns": "For a natural cubic spline, use cr(x, df=4, constraints='center').",
    "cut": "Use pandas: pd.cut(x, [0, 10, 20]).",
    "ordered": "Use factor(g), or C(g, Poly) for R's polynomial contrasts.",
    "interaction": "Write factor(a):factor(b).",
}


@dataclass(frozen=True)
class Categories:
    """Values that the formula declares to be categories."""

    values: pd.Categorical
    contrasts: Contrasts


class RawPowers(dict):
    """The columns x, x², ... by power."""


def factor(x: Any, contrasts: Any = None, *, levels: Sequence[Any] | None = None) -> Categories:
    """R's ``factor`` and patsy's ``C``."""
    values = x.values if isinstance(x, Categories) else pd.Categorical(x)
    if isinstance(contrasts, list) and np.ndim(contrasts) == 1:
        levels, contrasts = contrasts, None
    if levels is not None:
        unlisted = values.remove_unused_categories().categories.difference(list(levels))
        if len(unlisted):
            raise ValueError(f"levels= does not list {listing(unlisted)}")
        values = values.set_categories(list(levels))
    if isinstance(contrasts, type):
        contrasts = contrasts()
    if contrasts is None:
        contrasts = TreatmentContrasts()
    if not isinstance(contrasts, Contrasts):
        contrasts = CustomContrasts(contrasts)
    return Categories(values, contrasts)


def relevel(x: Any, ref: Any) -> Categories:
    values = factor(x).values
    # R spells the reference of a numeric factor as text.
    base = next((level for level in values.categories if level_name(level) == ref), ref)
    return Categories(values, TreatmentContrasts(base=base))


def level_name(level: Any) -> str:
    return str(int(level)) if isinstance(level, float) and level.is_integer() else str(level)


def _remembered(state: dict[str, Any], key: str, x: Any, statistic: Any) -> Any:
    if key not in state:
        state[key] = statistic(np.asarray(x, dtype=np.float64))
    return state[key]


@stateful_transform
def scale(x: Any, center: Any = True, scale: Any = True, ddof: int = 1, *, _state: Any) -> Any:
    """Centre and scale as R does, passing over missing values."""

    def spread(centred: np.ndarray) -> Any:
        return np.sqrt(np.nansum(centred**2) / (np.isfinite(centred).sum() - ddof))

    x = x - (_remembered(_state, "center", x, np.nanmean) if center is True else center)
    return x / (_remembered(_state, "scale", x, spread) if scale is True else scale or 1.0)


@stateful_transform
def standardize(
    x: Any, center: Any = True, rescale: Any = True, ddof: int = 0, *, _state: Any
) -> Any:
    return scale(x, center, rescale, ddof, _state=_state)


@stateful_transform
def center(x: Any, *, _state: Any) -> Any:
    return scale(x, scale=False, _state=_state)


def _training_statistic(statistic: Any) -> Any:
    """R's summary of all its arguments, passing over missing values whatever ``na.rm`` says."""

    @stateful_transform
    def summary(x: Any, *more: Any, _state: Any, **_missing_value_options: Any) -> Any:
        return _remembered(_state, "value", np.hstack([x, *more]), statistic)

    return summary


@stateful_transform
def poly(x: Any, degree: int = 1, raw: bool = False, *, _state: Any) -> dict[int, np.ndarray]:
    x = np.asarray(x, dtype=np.float64)
    if np.ndim(degree) or degree != int(degree) or degree < 1:
        raise ValueError("poly takes one variable and a whole degree of at least 1")
    powers = range(1, int(degree) + 1)
    if raw:
        return RawPowers((power, x**power) for power in powers)
    if not _state and degree >= (distinct := np.unique(x[~np.isnan(x)]).size):
        raise ValueError(f"the degree must be less than the {distinct} distinct values")
    standardized = scale(x, _state=_state.setdefault("scale", {}))
    basis = transforms.poly(standardized, int(degree), _state=_state.setdefault("basis", {}))
    return dict(zip(powers, np.asarray(basis).T, strict=True))


def log(x: Any, base: float | None = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


FUNCTIONS: dict[str, Any] = {
    **transforms.TRANSFORMS,
    **{name: getattr(np, name) for name in "abs sqrt log1p expm1 floor round sign".split()},
    **{name: getattr(np, name) for name in "sin cos tan sinh cosh tanh pi".split()},
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "ceiling": np.ceil,
    "exp10": lambda x: 10.0**x,
    "pmin": np.minimum,
    "pmax": np.maximum,
    "ifelse": np.where,
    "log": log,
    "poly": poly,
    "scale": scale,
    "center": center,
    "standardize": standardize,
    "mean": _training_statistic(np.nanmean),
    "median": _training_statistic(np.nanmedian),
    "sd": _training_statistic(lambda x: np.nanstd(x, ddof=1)),
    "var": _training_statistic(lambda x: np.nanvar(x, ddof=1)),
    "min": _training_statistic(np.nanmin),
    "max": _training_statistic(np.nanmax),
    "sum": _training_statistic(np.nansum),
    "C": factor,
    "factor": factor,
    "as.factor": factor,
    "relevel": relevel,
    "offset": transforms.identity,
    "as.numeric": lambda x: np.asarray(x, dtype=np.float64),
    "is.na": pd.isna,
    "c": lambda *values: list(values),
    "TRUE": True,
    "T": True,
    "FALSE": False,
    "F": False,
    "NA": np.nan,
}
