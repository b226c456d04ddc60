"""Compensated arithmetic, against exact rational arithmetic."""

from fractions import Fraction

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from jreg._compensated import Compensated
from tests.exact import rational


@settings(max_examples=30)
@given(st.integers(0, 2**32))
def test_compensated_dot_products(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, 50)) * 10.0 ** rng.integers(-3, 3, (2, 50))
    total = ((Compensated.of(a) + 1 / 3) * b).sum(axis=0)
    exact = ((rational(a) + Fraction(1 / 3)) * rational(b)).sum()
    assert (
        abs(Fraction(float(total.high)) + Fraction(float(total.low)) - exact)
        < 1e-27 * np.abs((a + 1) * b).sum()
    )
