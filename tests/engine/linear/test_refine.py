"""Refined fits, against NIST's certified values and exact rational arithmetic."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jreg
from tests.data import shared_path
from tests.exact import exactly, rational

NIST = {
    "Norris": "x",
    "Pontius": "poly(x, 2, raw=TRUE)",
    "NoInt1": "0 + x",
    "NoInt2": "0 + x",
    "Filip": "poly(x, 10, raw=TRUE)",
    "Longley": ".",
    **{f"Wampler{k}": "poly(x, 5, raw=TRUE)" for k in range(1, 6)},
}


@pytest.mark.parametrize("name", NIST)
def test_nist(name):
    lines = shared_path(f"nist/{name}.dat").read_text().splitlines()
    header = "\n".join(lines[:60])
    coef, std_error = np.array(
        re.findall(r"^\s+B\d+\s+(\S+)\s+(\S+)", header, re.MULTILINE), float
    ).T
    sigma, r2 = (
        float(re.search(rf"{label} +([\d.E-]+)", header)[1])
        for label in ("Standard Deviation", "R-Squared")
    )
    frame = pd.DataFrame(np.loadtxt(lines[60:])).rename(columns={0: "y", 1: "x"})
    fit = jreg.lm(f"y ~ {NIST[name]}", frame)
    assert_allclose(fit.coef, coef, rtol=1e-12)
    assert_allclose(fit.table.std_error, std_error, rtol=1e-11)
    assert_allclose([fit.sigma, fit.r2], [sigma, r2], rtol=1e-11)


@pytest.fixture
def years():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": np.repeat(np.arange(1990, 2021), 2), "g": [0, 1] * 31})
    return frame.assign(
        y=np.sin(frame.x / 3) + frame.g + rng.normal(0, 0.1, 62), w=rng.uniform(1, 2, 62)
    )


@pytest.mark.parametrize("order", [range(1, 9), [3, 1, 2, 8, 7, 6, 5, 4], None], ids=str)
def test_a_polynomial_in_calendar_years(years, order):
    terms = (
        " + ".join(f"I(x^{k})" if k > 1 else "x" for k in order)
        if order
        else "poly(x, 8, raw=TRUE)"
    )
    fit = jreg.lm(f"y ~ {terms}", years, "w")
    x = rational(years.x)
    coef, rss, inverse = exactly(
        [x**k for k in [0, *(order or range(1, 9))]], rational(years.y), years.w
    )
    assert_allclose(fit.coef, coef, rtol=1e-11)
    assert_allclose(fit.table.std_error, np.sqrt(inverse * rss / fit.df_resid), rtol=1e-10)
    grid = pd.DataFrame({"x": [1985.5, 2000.25]})
    assert_allclose(fit.predict(grid), jreg.lm("y ~ poly(x, 8)", years, "w").predict(grid))


def test_powers_of_years_in_interactions_searches_and_tables(years):
    powers = "x + " + " + ".join(f"I(x^{k})" for k in range(2, 8))
    x, g, y = (rational(years[name]) for name in "xgy")
    columns = [x**0, g, *(x**k for k in range(1, 8)), *(g * x**k for k in range(1, 8))]
    assert_allclose(
        jreg.lm(f"y ~ factor(g) * ({powers})", years).coef,
        exactly(columns, y, years.x * 0 + 1)[0],
        rtol=1e-9,
    )

    rss = [exactly([x**k for k in range(d + 1)], y, years.w)[1] for d in range(8)]
    fit = jreg.lm(f"y ~ {powers}", years, "w")
    assert_allclose(fit.anova().sum_sq[:-1], -np.diff(rss), rtol=1e-9)
    found = jreg.subsets(f"y ~ {powers}", years, "rss", 1, per_size=True, weights="w")
    assert_allclose(found.table.rss, rss)
    assert_allclose(found.table.max_vif[2], jreg.vif(found.fit(2)).vif.max())
    for kind in (2, 3):
        assert_allclose(fit.anova(kind).f[:-1], fit.table.t[1:] ** 2, rtol=1e-8)
    inverse = exactly([x**k for k in range(8)], y, years.w)[2]
    spreads = [exactly([x**0], x**k, years.w)[1] for k in range(1, 8)]
    assert_allclose(jreg.vif(fit).vif, inverse[1:] * spreads, rtol=1e-8)
    assert jreg.vif(jreg.lm("y ~ poly(x, 7, raw=TRUE) + g", years)).vif.tolist() == pytest.approx(
        [1, 1]
    )


def test_powers_that_cannot_be_estimated(years):
    three = jreg.lm("y ~ poly(x, 4, raw=TRUE)", years[:6])
    assert three.coef.isna().tolist() == [False, False, False, True, True]
    assert_allclose(three.coef[:3], jreg.lm("y ~ x + I(x^2)", years[:6]).coef)
    twin = jreg.lm("y ~ z + w + I(w^2)", years.assign(z=2 * years.w))
    assert twin.aliased == ("w",)
    assert_allclose(twin.coef.dropna(), jreg.lm("y ~ w + I(w^2)", years).coef * [1, 0.5, 1])


@pytest.mark.parametrize(
    "terms", ["I(w^2) + I(w^3)", "0 + w + I(w^2)", "w + I(w^2):g", "w * I(w^2)"]
)
def test_powers_without_their_lower_ones_are_fitted_as_written(years, terms):
    plain = years.assign(w2=years.w**2, w3=years.w**3)
    expected = jreg.lm("y ~ " + terms.replace("I(w^2)", "w2").replace("I(w^3)", "w3"), plain)
    assert_allclose(jreg.lm(f"y ~ {terms}", years).coef, expected.coef, rtol=1e-9)


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.sampled_from([1, 1e-4, 1e-8]))
def test_nearly_collinear_columns_with_large_residuals(seed, near):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(20, 1)) + near * rng.normal(size=(20, 3))) * 10.0 ** rng.integers(
        -5, 5, 3
    )
    y, weights = rng.normal(size=20) + 1e3, rng.uniform(0.1, 3, 20)
    expected = exactly([rational(np.ones(20)), *map(rational, X.T)], rational(y), weights)[0]
    assert_allclose(jreg.lm(X, y, weights, tol=1e-11).coef, expected, rtol=1e-11)
