"""Figures from five lectures on regression, to the digits that they show."""

import numpy as np
import pandas as pd
import pytest

import jreg
from tests.data import shared

A, B = "mpg ~ disp + hp", "mpg ~ disp + hp + am"
C, D = B + " + cyl * vs", B + " + as.factor(cyl)"


def assert_shown(actual, shown):
    for value, text in zip(np.ravel(actual), shown.split(), strict=True):
        digits, _, exponent = text.partition("e")
        unit = 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
        assert value == pytest.approx(float(text), abs=unit * 0.501, rel=0)


def test_model_a(cars):
    fit = jreg.lm(A, cars)
    assert_shown(fit.coef, "30.735904 -0.030346 -0.024840")
    assert_shown(fit.table.std_error, "1.331566 0.007405 0.013385")
    assert_shown(
        [fit.sigma, fit.r2, fit.adj_r2, fit.f_statistic, fit.aic],
        "3.127 0.7482 0.7309 43.09 168.6186",
    )


def test_models_b_c_and_d(cars):
    new = {"disp": [160], "hp": [110], "am": [0]}
    assert_shown(jreg.lm(B, cars).predict(new, interval="confidence"), "21.06192 19.06074 23.06309")
    for formula in (C, B + " + cyl + vs + I(cyl * vs)"):
        assert_shown(jreg.lm(formula, cars).table.iloc[-1, :2], "-1.724 1.051")
    fit = jreg.lm(D, cars)
    assert_shown([*fit.coef[-2:], fit.vcov.iloc[0, 0]], "-3.222 -1.011 3.405382437")
    fit = jreg.lm(D + " - 1", cars)
    assert_shown([*fit.coef[-3:], fit.r2, fit.f_statistic], "29.004 25.782 27.993 0.987 328.109")
    assert "on 6 and 26 DF" in repr(fit.summary())


def test_comparing_them(cars):
    a, b, c, d = (jreg.lm(formula, cars) for formula in (A, B, C, D))
    for pair in ((a, d), (d, a)):
        assert_shown(jreg.anova(*pair).iloc[1][["f", "p"]], "4.7564 0.008961")
    assert_shown(jreg.compare(a, d).evidence_ratio, "54.58818 1.00000")
    table = jreg.compare(a, b, c, d)
    assert_shown(table.weight / table.weight.max(), "0.01831898 0.25140981 0.18120055 1.000000")


def test_gvif(cars):
    table = jreg.vif("mpg ~ factor(cyl) + hp + am", cars)
    assert_shown(table.vif, "5.486920 4.238903 1.668652")
    assert table.df.tolist() == [2, 1, 1]
    assert table.adjusted.tolist() == pytest.approx(table.vif ** [0.25, 0.5, 0.5])


def test_fev():
    fev, shown = shared("fev"), "3.5685906 -1.3941151 0.2712825 -0.0181507 0.0004055"
    assert_shown(jreg.lm("FEV ~ poly(Age, 4, raw = TRUE)", fev).coef, shown)
    curve = jreg.polynomial("FEV ~ Age", fev, 6, "backward")
    assert_shown(curve.table.p_last[[6, 5, 4]], "0.463 0.399 7.05e-05")
    assert curve.degree == 4
    assert_shown(curve.fit(4, basis="raw").coef, shown)


def test_suppressor():
    data = shared("suppressor")
    assert_shown([jreg.lm(f"y ~ {name}", data).r2 for name in ("x1", "x2")], "6.24e-06 0.188")
    assert_shown(jreg.lm("y ~ x1 + x2", data).coef, "-4.51541 3.09701 1.03186")


def test_pinetree():
    data = shared("pinetree")
    assert_shown(jreg.lm("Top ~ First", data).coef, "-6.334 0.763")
    assert_shown(
        jreg.lm("Top ~ poly(First, 3, raw = TRUE)", data).coef, "44.121 -3.972 0.142 -0.001"
    )
    assert_shown(jreg.lm("Top ~ factor(Area)", data).coef, "20.02 -1.96 -5.92")


def test_ozone():
    data = shared("ozone")
    both = jreg.lm("temp ~ wind + rad", data)
    table = jreg.anova(jreg.lm("temp ~ wind", data), both)
    assert_shown(
        [*table.rss, table.f.iloc[1], table.p.iloc[1]], "7521.107 6980.314 8.3672 0.004621"
    )
    assert_shown(jreg.vif(data).vif["rad"], "1.163376")
    partial = jreg.lm("temp ~ 0 + wind", both.partial("wind"))
    assert_shown([partial.coef["wind"], both.table.std_error["wind"]], "-1.251135 0.217133")
    assert partial.rss == pytest.approx(both.rss)


def test_five_points():
    curve = jreg.polynomial("y ~ x", shared("fivepoint"))
    table = curve.table.loc[1:]
    assert_shown(table.f_pvalue, "0.0993 0.0073 0.0654")
    assert_shown(table.adj_r2, "0.5335 0.9853 0.9894")
    assert_shown(table.cond_raw, "3.309 15.194 99.953")
    assert_shown(table.sqrt_det_raw, "2.7276 1.6896 0.3733")
    assert_shown(table.loc[2, ["cond_standardized", "sqrt_det_standardized"]], "2.703 7.4467")
    fit = curve.fit(2, basis="standardized")
    assert_shown([*fit.coef, fit.f_pvalue, fit.adj_r2], "5.6941 1.0568 -0.7176 0.0073 0.9853")
    for basis, shown in [("raw", "15.194 1.6896"), ("standardized", "2.703 7.4467")]:
        matrix = jreg.conditioning(curve.fit(2, basis))
        assert_shown([matrix.raw, matrix.sqrt_det], shown)


def test_a_line_through_a_cubic():
    x = np.linspace(-1, 1, 2001)
    frame = pd.DataFrame({"x": x, "y": x - x**3 + np.random.default_rng(0).normal(0, 1e-3, len(x))})
    assert_shown(jreg.lm("y ~ x", frame).coef["x"], "0.40")
    assert jreg.polynomial("y ~ x", frame, criterion="bic").degree == 3
