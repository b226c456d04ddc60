"""Recognise numbers that were stored in single precision, whose rounding error must not be fitted.

Such a number is rounded in proportion to its distance from zero, and not from its column's mean.
So its column's alias tolerance is widened, from a share of the centred length to a share of the
uncentred one.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from jreg._design.columns.basis import Basis, Recurrence
from jreg._design.columns.coding import CodedTerm
from jreg._design.formula.expression import Expression
from jreg._design.variables.variable import Variables

# About this many rows are looked at. So many doubles hardly ever all pass for float32 by chance.
_PROBED_ROWS = 64
# Decimals with the digits of a float32 may also be exact numbers far from zero, so their tolerance
# widens by no more than this, which is a judgement. With more, such exact columns would be aliased.
# With less, the rounding of a printed float32 could be fitted.
_MOST_FOR_DECIMALS = 1e3


def most_widening(variables: Variables) -> dict[Expression, float]:
    """Find the variables that look stored as float32, and how far each tolerance may widen."""
    numeric = {name: v.values for name, v in variables.items() if v.levels is None}
    if not numeric:
        return {}
    step = 1 + next(iter(numeric.values())).shape[1] // _PROBED_ROWS
    # Of several columns, such as raw powers, the first is the one that was stored.
    sizes = np.abs([values[0, ::step] for values in numeric.values()])
    with np.errstate(all="ignore"):
        single = sizes.astype(np.float32)
        # Text files hold 15 digits of a float32, and some parsers lose the last of them.
        binary = (np.abs(sizes - single) <= 1e-14 * sizes + 1e-16 * (sizes > 1e-5)).all(axis=1)
        binary &= ((single != np.rint(single)) | (single > 2**24)).any(axis=1)
        # A float32 is printed with 7 to 9 digits. These are numbers of 9 digits before the point.
        digits = sizes * 10 ** (8 - np.floor(np.log10(sizes)))
        whole = np.rint(digits)
        decimal = ~(np.abs(digits - whole) > 1e-5).any(axis=1)
        decimal &= ((whole % 1000 > 0) & (sizes != np.rint(sizes))).any(axis=1)
    most = np.where(binary, np.inf, decimal * _MOST_FOR_DECIMALS).tolist()
    return {name: own for name, own in zip(numeric, most, strict=True) if own}


def base_widening(recurrence: Recurrence, most: float) -> float:
    """Return the widening of orthogonal polynomials, which have the rounding of their base."""
    return max(1, min(abs(recurrence.centre) * recurrence.unit, most))


def widening(
    coded: Sequence[CodedTerm], basis: Basis | None, most: Mapping, uncentred: np.ndarray
) -> np.ndarray:
    """Return the factor on each column's tolerance, given its uncentred over its centred length."""
    lower, upper = np.ones((2, len(coded)))
    for place, term in enumerate(coded):
        for name in term.term.variables:
            if basis and name in basis.powers:
                base = basis.powers[name][0]
                own = base_widening(basis.recurrences[base], most.get(base, 1))
                lower[place] = max(lower[place], own)
            elif name in most:
                upper[place] = max(upper[place], most[name])
    widths = [len(term.columns) for term in coded]
    return np.maximum(np.minimum(uncentred, upper.repeat(widths)), lower.repeat(widths))
