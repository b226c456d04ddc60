"""One model: published figures, and data at the edges."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jreg


def test_the_f_test_and_aicc_by_their_definitions(cars):
    fit = jreg.lm("mpg ~ disp + hp", cars)
    assert fit.f_pvalue == pytest.approx((1 - fit.r2) ** (29 / 2))  # exact on 2 and 29 df
    assert fit.aicc == pytest.approx(fit.aic + 2 * 4 * 5 / (32 - 4 - 1))


@pytest.mark.parametrize(
    "copy", [lambda x: 2 * x + 5, lambda x: x + 1e9, lambda x: x * 1e-12, lambda x: x * 0 + 0.1]
)
def test_an_aliased_column(cars, copy):
    fit = jreg.lm("mpg ~ wt + copy + hp", cars.assign(copy=copy(cars.wt)))
    assert fit.aliased == ("copy",)
    assert fit.table.loc["copy"].isna().all()
    pd.testing.assert_frame_equal(fit.table.drop("copy"), jreg.lm("mpg ~ wt + hp", cars).table)
    assert "copy" in repr(fit).splitlines()[-1]


def test_aliasing_with_an_earlier_column_that_was_rounded(cars):
    cars = cars.assign(shifted=cars.wt + 1e9, near=cars.wt + 1e-6 * cars.qsec)
    assert jreg.lm("mpg ~ shifted + wt", cars).aliased == ("wt",)
    assert jreg.lm("mpg ~ wt + near + qsec", cars).aliased == ("qsec",)


@pytest.mark.parametrize("change", [1e-8, 1e8, 1e-150, 1e150, "shift"])
def test_units_change_no_test(cars, change):
    changed = cars.assign(hp=cars.hp + 1e9 if change == "shift" else cars.hp * change)
    fits = [jreg.lm("mpg ~ hp + wt", data) for data in (cars, changed)]
    assert_allclose(*(fit.table.loc["hp", ["t", "p"]] for fit in fits), rtol=1e-10)
    assert_allclose(*(fit.fitted for fit in fits), rtol=1e-12)


def test_an_exact_line_in_float64():
    x = np.arange(10_000)
    fit = jreg.lm(x, 2020 + 3 * x)
    assert_allclose(fit.coef, [2020, 3], rtol=1e-13)
    assert (fit.rss, fit.r2, fit.aic) == (0, 1, -np.inf)


def test_a_constant_response(cars):
    fit = jreg.lm("mpg ~ wt", cars.assign(mpg=0.1))
    assert_allclose(fit.coef, [0.1, 0])
    assert fit.rss == 0
    assert np.isnan([fit.r2, fit.f_statistic]).all()


def test_more_columns_than_rows(cars):
    fit = jreg.lm("mpg ~ wt + hp + qsec + disp + drat", cars[:4])
    assert (fit.aliased, fit.df_resid) == (("disp", "drat"), 0)
    assert_allclose(fit.fitted, cars.mpg[:4])
    assert fit.table.std_error.isna().all()


def test_degenerate_models(cars):
    assert jreg.lm("mpg ~ wt", cars[:1]).coef.iloc[0] == 21
    assert jreg.lm("mpg ~ 0", cars).rss == pytest.approx((cars.mpg**2).sum())
    assert jreg.lm("mpg ~ wt + kind", cars.assign(kind="car")).aliased == ("kind[car]",)


def test_rows_in_many_blocks():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(700_000, 3)) + 50, rng.uniform(0, 2, 700_000)
    y = X @ [1, 2, 3] + rng.normal(size=len(X))
    scaled = np.column_stack([np.ones(len(X)), X, y]) * np.sqrt(weights)[:, None]
    coef, rss, *_ = np.linalg.lstsq(scaled[:, :-1], scaled[:, -1], rcond=None)
    fit = jreg.lm(X, y, weights)
    assert_allclose(fit.coef, coef, rtol=1e-8)
    assert_allclose([fit.rss, weights @ fit.residuals**2], rss[0])


def test_pickling_and_printing(cars):
    cars = cars.rename(columns={"wt": "<b>&wt"})
    fit = jreg.lm("mpg ~ . - cyl + C(cyl, Sum) + poly(hp, 2)", cars)
    again = pickle.loads(pickle.dumps(fit))
    assert_allclose(again.predict(cars), fit.fitted)
    assert repr(again) == repr(fit)
    assert "<b>" not in fit._repr_html_()
    assert fit._repr_html_().count("&lt;b&gt;&amp;wt") == 2
