"""anova, compare, regression_table and cross_validate."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import TimeSeriesSplit

import jreg
from tests.data import packaged


@pytest.mark.parametrize(
    ("small", "big", "df"),
    [
        ("cyl", "factor(cyl)", 1),
        ("I(wt + hp)", "wt + hp", 1),
        ("poly(wt, 2)", "wt + I(wt^2) + I(wt^3)", 1),
        ("0 + wt", "wt", 1),
        ("offset(2 * wt)", "wt + hp", 2),
        ("factor(am)", "0 + factor(am):factor(vs)", 2),
    ],
)
def test_nesting_is_judged_by_span(cars, small, big, df):
    assert jreg.anova(*(jreg.lm(f"mpg ~ {terms}", cars) for terms in (small, big))).df.iloc[1] == df


@pytest.mark.parametrize(
    ("small", "big"),
    [
        ("wt", "hp + qsec"),
        ("wt", "0 + wt + hp + qsec"),
        ("offset(wt)", "hp"),
        ("wt", "I(wt + hp / 1e6) + am"),
    ],
)
def test_models_that_are_not_nested(cars, small, big):
    with pytest.raises(jreg.InputError, match="not nested"):
        jreg.anova(*(jreg.lm(f"mpg ~ {terms}", cars) for terms in (small, big)))


def test_three_models_share_the_largest_ones_variance(cars):
    fits = [jreg.lm(f"mpg ~ {terms}", cars) for terms in ("wt + hp", "1", "wt")]
    assert_allclose(jreg.anova(fits).p[1:], jreg.anova(fits[0]).p[:2])


@pytest.mark.parametrize("verb", [jreg.anova, jreg.compare])
def test_different_data_is_refused(verb):
    air = packaged("datasets", "airquality")
    base = jreg.lm("Ozone ~ Wind", air)
    for other, message in [
        (jreg.lm("Ozone ~ .", air), r"different rows \(116 and 111\)"),
        (jreg.lm("log(Ozone) ~ Wind + Temp", air), "different responses"),
        (jreg.lm("Ozone ~ Wind + Temp", air, "Day"), "different weights"),
        ("Ozone ~ Wind", "Expected fits"),
    ]:
        with pytest.raises(jreg.InputError, match=message):
            verb(base, other)


@pytest.mark.parametrize("criterion", ["aic", "aicc", "bic", "cp", "adj_r2", "cv", 3])
def test_compare_agrees_with_a_search(cars, criterion):
    found = jreg.subsets("mpg ~ wt + hp + factor(cyl)", cars, criterion, top=None)
    table = jreg.compare([found.fit(row) for row in range(8)], criterion=criterion)
    assert_allclose(table.delta, found.table.delta, atol=1e-9)
    assert table.weight.sum() == pytest.approx(0 if criterion in ("cp", "adj_r2", "cv") else 1)


def test_regression_table(cars):
    name = "<b>a_b & 5% $|"
    cars = cars.rename(columns={"wt": name})
    fits = jreg.lm("mpg ~ disp + hp", cars), jreg.lm(f"mpg ~ `{name}` + I(hp * 1e6)", cars)
    table = pickle.loads(pickle.dumps(jreg.regression_table(*fits, names=["A", "B"])))
    assert table.table.iloc[:6, 0].tolist() == [
        "30.736***",
        "(1.332)",
        "-0.030***",
        "(0.007)",
        "-0.025",
        "(0.013)",
    ]
    assert table.table.loc["I(hp * 1000000.0)"].tolist() == ["", "-3.2e-08**"]
    assert table.table.loc["AIC", "A"] == "168.619"
    assert name in str(table)
    assert "&lt;b&gt;a_b &amp; 5% $|" in table.to_html()
    assert r"\textless{}b\textgreater{}a\_b \& 5\% \$\textbar{} &  & -3.878" in table.to_latex()
    assert r"| \<b\>a\_b \& 5% \$\| |  | -3.878\*\*\* |" in table.to_markdown()
    with pytest.raises(jreg.InputError, match="one name for each"):
        jreg.regression_table(*fits, names=["A"])


@pytest.mark.parametrize(
    "folds", [np.arange(32) % 5, "loo", TimeSeriesSplit(3)], ids=["labels", "loo", "time"]
)
@pytest.mark.parametrize(
    "formula", ["mpg ~ wt + I(wt^2) + I(carb == 8) + offset(am)", "mpg ~ 0 + wt + qsec"]
)
def test_cross_validate_equals_refitting(cars, formula, folds):
    if isinstance(folds, TimeSeriesSplit):
        splits = list(folds.split(cars))
    else:
        labels = np.arange(32) if isinstance(folds, str) else folds
        splits = [(labels != label, labels == label) for label in np.unique(labels)]

    def with_errors(train, test):
        # A column that a training fold cannot estimate has coefficient zero in it.
        own = formula if (train.carb == 8).any() else formula.replace(" + I(carb == 8)", "")
        return test.assign(e=test.mpg - jreg.lm(own, train, "drat").predict(test))

    parts = [with_errors(cars.iloc[train], cars.iloc[test]) for train, test in splits]
    e, w, y = (np.concatenate([part[name] for part in parts]) for name in ("e", "drat", "mpg"))
    means = [np.mean(part.drat * part.e**2) for part in parts]
    cv = np.mean(w * e**2)
    expected = [
        cv,
        np.std(means, ddof=1) / len(means) ** 0.5,
        cv**0.5,
        w @ abs(e) / w.sum(),
        100 * w @ abs(e / y) / w.sum(),
    ]
    assert_allclose(
        jreg.cross_validate(formula, cars, folds, weights="drat").iloc[0], expected, rtol=1e-9
    )


def test_listed_formulas_share_rows_and_folds():
    air = packaged("datasets", "airquality")
    found = jreg.subsets("Ozone ~ Wind + Solar.R", air, "cv", top=None, seed=3)
    table = jreg.cross_validate([found.fit(row).formula for row in range(4)], air, seed=3)
    assert_allclose(table.cv, found.table.cv)
    with pytest.raises(jreg.InputError, match="different responses"):
        jreg.cross_validate(["Ozone ~ Wind", "log(Ozone) ~ Wind"], air)
