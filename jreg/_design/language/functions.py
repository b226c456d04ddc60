"""Define the names that a formula knows: R's functions and constants, and formulaic's."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from formulaic import transforms

from jreg._design.language import curves, dates, factors, operators
from jreg._design.language.arguments import switch, whole
from jreg._design.language.syntax import RANGE, WITHIN
from jreg._design.language.values import Clock, Logical, is_missing, numbers, shape_of


def _summary(statistic: Callable[[np.ndarray], Any], given: tuple, na_rm: Any, least: int) -> Any:
    """Compute a statistic of all the given values. It is missing if there are under ``least``."""
    clock = next((value for value in given if isinstance(value, Clock)), None)
    each = [
        np.ravel(value.counted_in(clock.unit) if clock and type(value) is Clock else numbers(value))
        for value in given
    ]
    values = np.concatenate(each) if len(each) > 1 else each[0]
    if (gaps := np.isnan(values)).any():
        values = values[~gaps]
    unknown = len(values) < least or (not switch("na.rm", na_rm) and gaps.any())
    result = np.nan * statistic(np.zeros(2)) if unknown else statistic(values)
    return replace(clock, counts=np.asarray(result)) if clock else result


def mean(x: Any, trim: Any = 0, na_rm: Any = False) -> Any:
    if np.ndim(trim) or isinstance(trim, bool | str) or not 0 <= trim <= 0.5:
        raise ValueError("its second argument, trim, must be a number from 0 to 0.5")

    def trimmed(values: np.ndarray) -> Any:
        if trim == 0.5:
            return np.median(values)
        left_out = int(len(values) * trim)
        kept = np.sort(values)[left_out:-left_out] if left_out else values
        # Extended precision gives R's last digit, on which x > mean(x) may turn.
        return np.float64(kept.mean(dtype=np.longdouble))

    return _summary(trimmed, (x,), na_rm, 1)


def median(x: Any, na_rm: Any = False) -> Any:
    return _summary(np.median, (x,), na_rm, 1)


def var(x: Any, *, na_rm: Any = False) -> Any:
    return _summary(lambda values: np.var(values, ddof=1), (numbers(x),), na_rm, 2)


def sd(x: Any, na_rm: Any = False) -> Any:
    return np.sqrt(var(x, na_rm=na_rm))


def min_(x: Any, *more: Any, na_rm: Any = False) -> Any:
    return _summary(np.min, (x, *more), na_rm, 1)


def max_(x: Any, *more: Any, na_rm: Any = False) -> Any:
    return _summary(np.max, (x, *more), na_rm, 1)


def sum_(x: Any, *more: Any, na_rm: Any = False) -> Any:
    return _summary(np.sum, (x, *more), na_rm, 0)


def range_(x: Any, *more: Any, na_rm: Any = False) -> Any:
    """Return R's least and greatest value of a vector, or Python's range of whole numbers."""
    if all(isinstance(value, int) for value in (x, *more)):
        return np.arange(x, *more)
    return _summary(lambda values: np.array([values.min(), values.max()]), (x, *more), na_rm, 1)


def quantile(x: Any, probs: Any = (0, 0.25, 0.5, 0.75, 1), na_rm: Any = False) -> Any:
    return _summary(lambda values: np.quantile(values, numbers(probs)), (x,), na_rm, 1)


def length(x: Any) -> int:
    return int(np.prod(shape_of(x)))


SUMMARIES: dict[str, Callable[..., Any]] = {
    function.__name__.rstrip("_"): function
    for function in (mean, median, var, sd, min_, max_, sum_, range_, quantile, length)
}


# A sequence is a Python list, and one of this length takes about 300 MB.
_LONGEST_SEQUENCE = 10**7


def identity(x: Any) -> Any:
    return x


def _elementwise(ufunc: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        # These keep a span's unit, as in R.
        if isinstance(x, Clock) and x.is_span and ufunc in (np.abs, np.floor, np.ceil, np.trunc):
            return replace(x, counts=ufunc(x.counts))
        return ufunc(numbers(x))

    return function


def log(x: Any, base: Any = np.e) -> Any:
    base = numbers(base)
    exact = {np.e: np.log, 2: np.log2, 10: np.log10}.get(base.item()) if not base.ndim else None
    return exact(numbers(x)) if exact else np.log(numbers(x)) / np.log(base)


def round_(x: Any, digits: Any = 0, *, decimals: Any = None) -> Any:
    """Round to the nearer of the two candidates as floats have them, or on a tie the even one."""
    if isinstance(x, Clock):
        return replace(x, counts=round_(x.counts, digits, decimals=decimals))
    if decimals is not None and digits:
        raise ValueError("give digits or decimals, not both")
    x, digits = numbers(x), whole("digits", digits if decimals is None else decimals, -300, 300)
    if not digits:
        return np.rint(x)
    power = 10.0**digits
    scaled = np.atleast_1d(x * power)
    rounded = np.rint(scaled)
    # Scaling has its own rounding error, which matters only near a half.
    doubtful = np.flatnonzero(np.abs(np.subtract(scaled, rounded, out=scaled), out=scaled) > 0.499)
    own, low = x.ravel()[doubtful], np.floor(x.ravel()[doubtful] * power)
    below, above = own - low / power, (low + 1) / power - own
    rounded[doubtful] = low + ((above < below) | ((above == below) & (low % 2 == 1)))
    return np.divide(rounded, power, out=rounded).reshape(x.shape)


def signif(x: Any, digits: Any = 6) -> Any:
    x = numbers(x)
    places = whole("digits", digits, 1) - 1 - np.floor(np.log10(np.abs(x)))
    power = 10.0 ** np.abs(places)
    rounded = np.where(places > 0, np.rint(x * power) / power, np.rint(x / power) * power)
    return np.where(np.isfinite(rounded), rounded, x)


def _parallel(plain: np.ufunc, skipping: np.ufunc) -> Callable[..., Any]:
    def function(x: Any, *more: Any, na_rm: Any = False) -> Any:
        operators.require_alike(x, *more)
        values = [numbers(x)]
        for each in more:
            if isinstance(x, Clock):
                each = dates.parsed(each, x.zone) if isinstance(each, str) else each
                each = each.counted_in(x.unit) if isinstance(each, Clock) else each
            values.append(numbers(each))
        result = functools.reduce(skipping if switch("na.rm", na_rm) else plain, values)
        return replace(x, counts=result) if isinstance(x, Clock) else result

    return function


def is_na(x: Any) -> Logical:
    return Logical.of(is_missing(x))


def combine(*values: Any) -> list[Any]:
    return [item for value in values for item in factors.listed(value)]


def seq(from_: Any = 1, to: Any = None, by: Any = None, length_out: Any = None) -> list[Any]:
    if np.ndim(from_) or [to, by, length_out].count(None) not in (1, 2):
        raise ValueError("seq takes a start, and one or two of to, by and length.out")
    if length_out is not None:
        count = whole("length.out", length_out, 1, _LONGEST_SEQUENCE)
        step = (1 if by is None else by) if to is None else (to - from_) / max(count - 1, 1)
    else:
        if to is None:
            raise ValueError("seq needs to or length.out")
        step = (1 if to >= from_ else -1) if by is None else by
        if not step or (to - from_) / step < 0:
            raise ValueError("by does not lead from the start to the end")
        count = int((to - from_) / step + 1e-10) + 1  # R allows the same for rounding.
    if count > _LONGEST_SEQUENCE:
        raise ValueError(f"the sequence has more than {_LONGEST_SEQUENCE:,} values")
    values = from_ + step * np.arange(count)
    if to is not None and ((values[-1] - to) * step > 0 or (length_out and count > 1)):
        values[-1] = to
    return values.tolist()


def colon(from_: Any, to: Any) -> list[Any]:
    if np.ndim(from_) or np.ndim(to):
        raise ValueError(
            ": makes a sequence inside a call. To cross factors, use interaction(a, b)"
        )
    return seq(from_, to)


_AS_IN_NUMPY = "abs sign sqrt exp exp2 expm1 log2 log10 log1p floor trunc".split()
_TRIGONOMETRIC = "sin cos tan sinh cosh tanh".split()
_UFUNCS: dict[str, Any] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY + _TRIGONOMETRIC},
    **{f"a{name}": getattr(np, f"arc{name}") for name in _TRIGONOMETRIC},
    "ceiling": np.ceil,
    "exp10": lambda x: 10.0**x,
}
# Each row of the result comes from the same row of the arguments.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(ufunc) for name, ufunc in _UFUNCS.items()},
    "I": identity,
    "offset": identity,
    "log": log,
    "round": round_,
    "signif": signif,
    "pmin": _parallel(np.minimum, np.fmin),
    "pmax": _parallel(np.maximum, np.fmax),
    "ifelse": operators.ifelse,
    "xor": operators.xor,
    "is.na": is_na,
    "as.numeric": factors.as_numeric,
    "as.double": factors.as_numeric,
    "as.integer": factors.as_integer,
    "as.logical": factors.as_logical,
    "as.character": factors.as_character,
    "as.Date": dates.as_date,
    "as.POSIXct": dates.as_time,
    "difftime": dates.difftime,
}
# These read a column's own values as labels, so no conversion to numbers comes first.
TAKE_LABELS: dict[str, Callable[..., Any]] = {
    "C": factors.with_contrasts,
    "factor": factors.factor,
    "as.factor": factors.as_factor,
    "ordered": factors.ordered,
    "relevel": factors.relevel,
    "interaction": factors.interaction,
}
# These take Python's values, as the settings of the other functions do, and give lists.
SEQUENCES: dict[str, Callable[..., Any]] = {"c": combine, "seq": seq, RANGE: colon}
R_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **ELEMENTWISE,
    **TAKE_LABELS,
    **SEQUENCES,
    **SUMMARIES,
    **{name: getattr(curves, name) for name in "scale center standardize poly bs ns".split()},
    "cut": factors.cut,
    WITHIN: operators.within,
}
FUNCTIONS: dict[str, Any] = {
    **{
        name: transforms.TRANSFORMS[name]
        for name in "np cr cc cs lag contr Treatment Poly Sum Helmert Diff".split()
    },
    **R_FUNCTIONS,
    **{name: factors.CONTRASTS[name] for name in ("treatment", "helmert", "SAS")},
    **{"TRUE": True, "T": True, "FALSE": False, "F": False},
    **{"NA": Logical(np.array(np.nan)), "NaN": np.nan, "Inf": np.inf, "NULL": None, "pi": np.pi},
}
# A caller is likely to have a function of their own under one of these names, and then it is used.
OVERRIDABLE = frozenset(
    "ns cut ordered interaction quantile range length seq trunc signif xor difftime".split()
    + "asinh acosh atanh treatment helmert SAS".split()
)
# An error suggests these in place of the functions of R's that jreg lacks.
IN_PLACE_OF = {
    "cbind": "Write its columns as terms of their own: a + b.",
    "s": "For a smooth curve, use a spline: ns(x, df=4).",
    "paste": "To cross factors, use interaction(a, b).",
    "paste0": "To cross factors, use interaction(a, b).",
    "rank": "Use the column's method: x.rank().",
    "cumsum": "Use the column's method: x.cumsum().",
    "Error": "jreg has no random effects; for fixed ones, add factor(group).",
}

# jreg knows the Python functions and methods below by name. Any other gives a missing value
# wherever an argument has one, and is tried on a few rows to see whether it draws on the others.
# These find gaps, fill them and make them:
GAP_TESTS = frozenset("is.na isna isnull notna notnull isnan isfinite".split())
GAP_FILLERS = frozenset("fillna nan_to_num combine_first fmin fmax".split())
GAP_MAKERS = frozenset("map replace where mask cut qcut to_numeric to_datetime".split())
# The first are meant to draw on other rows, and the second look values up in their argument:
NEIGHBOURS = frozenset("lag shift diff rolling pct_change ffill bfill interpolate".split())
LOOKUPS = frozenset("isin map replace".split())
# These methods of a column, and of its .str, work row by row:
ROW_METHODS = frozenset("abs astype between clip fillna isna isnull mask notna round where".split())
TEXT_METHODS = frozenset("contains endswith len lower startswith strip upper".split())
# These attributes of a column have a value for each row, from that row alone:
FIELDS = frozenset("str dt cat values array".split())
