"""Compute scalings, polynomials and splines, and keep what they learn from the training rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from formulaic import transforms

from jreg._design.language.arguments import switch, whole
from jreg._design.language.values import RawPowers, numbers

Columns = dict[int, np.ndarray]


def _learnt(name: str, given: Any, state: dict, statistic: Callable[[], Any], off: float) -> Any:
    """Read an argument that is a number, or TRUE for a statistic of the training rows."""
    if isinstance(given, bool | np.bool_):
        if given and name not in state:
            state[name] = statistic()
        return state[name] if given else off
    if np.size(given) != 1:
        raise ValueError(f"{name} must be TRUE, FALSE or one number")
    return numbers(given).item()


def scale(x: Any, center: Any = True, scale: Any = True, *, ddof: int = 1, _state: dict) -> Any:
    values = numbers(x)
    centred = values - _learnt("center", center, _state, lambda: np.nanmean(values), 0.0)

    def spread() -> Any:
        return np.sqrt(np.nansum(centred**2) / (np.isfinite(centred).sum() - ddof))

    return centred / _learnt("scale", scale, _state, spread, 1.0)


def standardize(
    x: Any, center: Any = True, rescale: Any = True, ddof: int = 0, *, _state: dict
) -> Any:
    return scale(x, center, rescale, ddof=ddof, _state=_state)


def center(x: Any, *, _state: dict) -> Any:
    return scale(x, scale=False, _state=_state)


def poly(x: Any, degree: Any = 1, raw: Any = False, *, _state: dict) -> Columns:
    x = numbers(x)
    if np.ndim(degree) or np.ndim(raw):
        raise ValueError("poly takes one variable. For a surface, see jreg.polynomial")
    powers = range(1, whole("the degree", degree, 1) + 1)
    if switch("raw", raw):
        return RawPowers((power, x**power) for power in powers)
    if not _state and degree >= (distinct := np.unique(x[~np.isnan(x)]).size):
        raise ValueError(f"the degree must be less than the {distinct} distinct values")
    standardized = scale(x, _state=_state.setdefault("scale", {}))
    basis = transforms.poly(standardized, int(degree), _state=_state.setdefault("basis", {}))
    return dict(zip(powers, np.asarray(basis).T, strict=True))


def _bounds(x: np.ndarray, given: Any) -> np.ndarray:
    if given is None and (np.isinf(x).any() or np.isnan(x).all()):
        raise ValueError("a spline needs finite values")
    bounds = np.array([np.nanmin(x), np.nanmax(x)]) if given is None else np.sort(numbers(given))
    if bounds.shape != (2,) or not bounds[0] < bounds[1]:
        raise ValueError("a spline needs two different boundary knots")
    return bounds


def _inner_knots(x: np.ndarray, bounds: np.ndarray, df: Any, knots: Any, spent: int) -> np.ndarray:
    """Place or check the inner knots. Without any, the spline has ``spent`` columns."""
    count = None if df is None else whole("df", df, spent) - spent
    if knots is None:
        inside = x[(bounds[0] <= x) & (x <= bounds[1])]
        if count and not len(inside):
            raise ValueError("no value lies between the boundary knots")
        return np.quantile(inside, np.linspace(0, 1, count + 2)[1:-1]) if count else np.zeros(0)
    knots = np.sort(np.atleast_1d(numbers(knots)))
    if count not in (None, len(knots)):
        raise ValueError(f"these knots give df={len(knots) + spent}. Give df or knots, not both")
    if not ((bounds[0] <= knots) & (knots <= bounds[1])).all():
        raise ValueError(f"the knots must lie between {bounds[0]:g} and {bounds[1]:g}")
    return knots


def bs(
    x: Any,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    intercept: Any = False,
    Boundary_knots: Any = None,
    *,
    include_intercept: Any = False,
    lower_bound: Any = None,
    upper_bound: Any = None,
    extrapolation: Any = "extend",
    _state: dict,
) -> Columns:
    """Compute R's B-splines. The arguments that need their names are patsy's and formulaic's."""
    x, degree = numbers(x), whole("degree", degree, 0)
    intercept = switch("intercept", intercept) or switch("include_intercept", include_intercept)
    if "knots" not in _state:
        if Boundary_knots is None and (lower_bound is not None or upper_bound is not None):
            Boundary_knots = [
                np.nanmin(x) if lower_bound is None else lower_bound,
                np.nanmax(x) if upper_bound is None else upper_bound,
            ]
        elif lower_bound is not None or upper_bound is not None:
            raise ValueError("give Boundary.knots or lower_bound and upper_bound, not both")
        bounds = _bounds(x, Boundary_knots)
        inner = _inner_knots(x, bounds, df, knots, degree + intercept)
        _state["lower_bound"], _state["upper_bound"] = bounds
        _state["knots"] = np.pad([bounds[0], *inner, bounds[1]], degree, "edge").tolist()
    basis = transforms.basis_spline(
        x, degree=degree, include_intercept=intercept, extrapolation=extrapolation, _state=_state
    )
    return {key: np.where(np.isnan(x), np.nan, column) for key, column in basis.items()}


def ns(
    x: Any,
    df: Any = None,
    knots: Any = None,
    intercept: Any = False,
    Boundary_knots: Any = None,
    *,
    _state: dict,
) -> Columns:
    """Compute R's natural cubic splines, which go on as straight lines beyond the boundary."""
    x, intercept = numbers(x), switch("intercept", intercept)
    if "knots" not in _state:
        bounds = _bounds(x, Boundary_knots)
        inner = _inner_knots(x, bounds, df, knots, 1 + intercept)
        if np.isin(inner, bounds).any():
            raise ValueError("a knot lies on the boundary. Lower df, or give other knots=")
        _state["knots"] = np.pad([bounds[0], *inner, bounds[1]], 3, "edge")
    from scipy.interpolate import BSpline  # It is slow to import, so it waits until now.

    every = _state["knots"]
    weights = np.eye(len(every) - 4)[:, 1 - intercept :]
    # Keep the combinations of B-splines that have no curvature at either end.
    curvature = BSpline(every, weights, 3)(every[[0, -1]], 2)
    natural = BSpline(every, weights @ np.linalg.qr(curvature.T, "complete")[0][:, 2:], 3)
    inside = np.clip(x, every[0], every[-1])
    values = natural(inside)
    if (beyond := x != inside).any():
        values[beyond] += (x - inside)[beyond, None] * natural(inside[beyond], 1)
    return dict(enumerate(values.T, 1))
