"""Intervals, sums of squares, influence and VIFs against R and car, and by their definitions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jreg
from tests.data import from_r, shared

SHOWN = [1, 6, 18, 32]


def assert_columns(table, expected, name):
    actual, expected = np.asarray(table, float), np.array(expected, float).T
    assert_allclose(actual, expected, rtol=1e-8, atol=1e-13, err_msg=name)


@pytest.mark.parametrize(
    "case", from_r("inference"), ids=lambda case: f"{case['formula']}-{case['gaps']}"
)
def test_against_r(case):
    data = shared(case["data"])
    data["w"] = 1 + np.arange(1, len(data) + 1) % 3 / 2
    for place, name in enumerate(case["variables"] if case["gaps"] else (), 1):
        data[name] = data[name].mask(data.index == 3 * place)
    weights = "w" if case["weights"] else None
    fit = jreg.lm(case["formula"], data, weights)

    assert_columns(fit.confint(0.9), case["confint"], "confint")
    assert_columns(fit.vcov.iloc[1], case["vcov"], "vcov")
    for interval in ("confidence", "prediction"):
        assert_columns(fit.predict(data.iloc[SHOWN], interval, 0.9), case[interval], interval)
    for kind in (1, 2, 3):
        expected = np.array(case[f"type{kind}"], float)
        expected[1, expected[0] == 0] = 0  # R has a blank or rounding noise here
        assert_columns(fit.anova(kind), expected, kind)
    tests = jreg.anova(jreg.lm(case["smaller"], data.drop(fit.dropped_rows), weights), fit)
    assert_columns(tests.iloc[:, :6], case["nested"], "nested")
    assert tests.lr.iloc[1] == pytest.approx(case["lr"], rel=1e-8)
    assert tests.lr_p.iloc[1] == pytest.approx(stats.chi2.sf(case["lr"], tests.df.iloc[1]))
    assert_columns(fit.influence().iloc[SHOWN], case["influence"], "influence")
    if case["most_leverage"] < 0.999:
        assert fit.press == pytest.approx(case["press"], rel=1e-8)
    if case["vif"]:
        assert_columns(jreg.vif(fit).vif, case["vif"], "vif")


def test_type_one_keeps_the_written_order(cars):
    table = jreg.lm("mpg ~ wt + factor(cyl)", cars).anova()
    assert table.index.tolist() == ["wt", "factor(cyl)", "Residuals"]
    assert table.sum_sq["wt"] == pytest.approx(
        jreg.lm("mpg ~ 1", cars).rss - jreg.lm("mpg ~ wt", cars).rss
    )


def test_type_three_ignores_the_fits_coding(cars):
    tables = [
        jreg.lm(f"mpg ~ C(cyl, {coding}) * C(am)", cars).anova(3)
        for coding in ("Treatment(8)", "Helmert")
    ]
    assert_allclose(*tables)


def test_press_refits_a_row_that_decides_its_own_fit(cars):
    fit = jreg.lm("mpg ~ wt + I(carb == 8)", cars)
    errors = [
        cars.mpg[name]
        - jreg.lm(fit.formula, cars.drop(name)).coef.fillna(0)
        @ [1, cars.wt[name], cars.carb[name] == 8]
        for name in cars.index
    ]
    assert fit.press == pytest.approx(np.sum(np.square(errors)))
    assert fit.influence().loc["Maserati Bora"].isna().tolist() == [False, True, True, True, True]


@pytest.mark.parametrize(
    "formula", ["mpg ~ hp + wt + I(wt^2) + offset(qsec)", "mpg ~ 0 + wt + hp + I(2 * hp)"]
)
def test_partial_residuals(cars, formula):
    fit = jreg.lm(formula, cars, "drat")
    others = formula.split("~")[1].replace("+ wt ", "")
    partial = fit.partial("wt")
    assert_allclose(partial.mpg, jreg.lm(f"mpg ~ {others}", cars, "drat").residuals)
    assert_allclose(
        partial.wt,
        jreg.lm(f"I(wt) ~ {others.replace('+ offset(qsec)', '')}", cars, "drat").residuals,
    )


def test_the_ellipse_is_where_the_f_test_rejects(cars):
    fit = jreg.lm("mpg ~ disp + hp + am", cars, "drat")
    for disp, am in fit.ellipse("disp", "am", 0.9, points=7).to_numpy():
        fixed = jreg.lm(f"mpg ~ hp + offset({disp} * disp + {am} * am)", cars, "drat")
        assert jreg.anova(fixed, fit).p.iloc[1] == pytest.approx(0.1)


def test_prediction_intervals_use_weights(cars):
    fit = jreg.lm("mpg ~ wt", cars, "drat")
    own = fit.predict(interval="prediction")
    pd.testing.assert_frame_equal(own, fit.predict(cars, "prediction", weights="drat"))
    mean = fit.predict(cars, "confidence")
    extra = (own.upper - own.fit) ** 2 - (mean.upper - mean.fit) ** 2
    assert_allclose(extra, (stats.t.ppf(0.975, 30) * fit.sigma) ** 2 / cars.drat)


def test_summary(cars):
    cars.iloc[0, 0] = np.nan
    lines = repr(jreg.lm("mpg ~ disp + hp + I(2 * hp)", cars).summary()).splitlines()
    assert "Coefficients: (1 not defined because of singularities)" in lines
    assert next(line for line in lines if line.startswith("Intercept")).endswith("***")
    assert lines[-3] == "  (1 observation deleted due to missingness)"
    assert " on 2 and 28 DF" in lines[-1]


@pytest.mark.parametrize("rows", [1, 3, 32])
@pytest.mark.parametrize("formula", ["mpg ~ 1", "mpg ~ 0", "mpg ~ wt + hp", "I(2 * wt) ~ wt + hp"])
def test_degenerate_fits_give_nan_not_errors(cars, formula, rows):
    fit = jreg.lm(formula, cars[2 : 2 + rows])
    assert len(fit.influence()) == len(fit.predict(interval="prediction")) == fit.nobs
    assert all(fit.anova(kind).df.iloc[-1] == fit.df_resid for kind in (1, 2, 3))
    assert len(fit.confint()) == len(fit.summary().table)
    assert not fit.press < fit.rss * (1 - 1e-9)
    assert "Residual standard error" in repr(fit.summary())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.confint(95), "level must lie"),
        (lambda fit: fit.predict(interval="conf"), "interval must be"),
        (lambda fit: fit.anova("II"), "type must be"),
        (lambda fit: fit.partial("factor(cyl)"), r"not one coefficient.*factor\(cyl\)\[T.8\]"),
        (lambda fit: fit.partial("I(2*wt)"), "is aliased"),
        (lambda fit: fit.ellipse("wt", "wt"), "two different"),
    ],
)
def test_errors(cars, call, message):
    with pytest.raises(jreg.InputError, match=message):
        call(jreg.lm("mpg ~ wt + I(2 * wt) + factor(cyl)", cars))
