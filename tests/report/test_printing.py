"""Every result in a terminal and as HTML."""

import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jreg

AWKWARD = "<b>a_b & 5% $x$"
RESULTS = {
    "lm": jreg.lm,
    "summary": lambda *given: jreg.lm(*given).summary(),
    "regression_table": lambda *given: jreg.regression_table(jreg.lm(*given)),
    "subsets": jreg.subsets,
    "stepwise": jreg.stepwise,
    "average": jreg.average,
    "bootstrap": lambda *given: jreg.bootstrap(*given, reps=20),
    "conditioning": jreg.conditioning,
    "ridge": jreg.ridge,
    "polynomial": lambda *given: jreg.polynomial(*given, max_degree=2, degrees="each"),
    "simulate": lambda _, data: jreg.simulate([1, 0], X=data.drop(columns="mpg"), reps=20),
}


@pytest.fixture(autouse=True)
def _narrow_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def parsed(result):
    return ElementTree.fromstring(f"<div>{result._repr_html_()}</div>")


def wide(terms, real=0, rows=300):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(rows, terms))).add_prefix("a measurement ")
    return data.assign(y=data.iloc[:, :real].sum(axis=1) + rng.normal(size=rows))


@pytest.mark.parametrize("verb", RESULTS)
def test_names_stay_text(cars, verb):
    result = RESULTS[verb]("mpg ~ .", cars[["mpg", "wt", "hp"]].rename(columns={"wt": AWKWARD}))
    assert AWKWARD in repr(result)
    page = parsed(result)
    assert AWKWARD in "".join(page.itertext())
    assert page.find(".//b") is None
    assert all("mathjax_ignore" in part.get("class") for part in page)
    assert max(map(len, repr(result).splitlines())) <= 80


def test_the_answer_comes_first(cars):
    def first(result):
        return repr(result).splitlines()[0]

    # R's leaps, step and lm agree on these.
    assert first(jreg.subsets("mpg ~ .", cars)).endswith("mpg ~ wt + qsec + am")
    assert first(jreg.stepwise("mpg ~ .", cars)).endswith("mpg ~ wt + qsec + am")
    assert first(jreg.polynomial("mpg ~ wt", cars, 4)).startswith("Degree 2 by aic")
    resampled = jreg.bootstrap("y ~ .", wide(1, 1), reps=20)
    assert first(resampled) == "Most often best by bic (100.0%): a measurement 0"


@pytest.mark.parametrize("scale", [1, 1e-3, 1e-12, 1e12])
def test_printed_estimates_keep_four_digits(cars, scale):
    fit = jreg.lm("mpg ~ wt + disp", cars.assign(disp=cars.disp * scale))
    rows = [line.split()[1:] for line in repr(fit).splitlines()[2:5]]
    assert_allclose(np.array(rows, float)[:, :3], fit.table.iloc[:, :3], rtol=5e-4)
    assert_allclose(np.array(rows, float)[:, 3], fit.table.p, rtol=5e-3)
    assert [[cell.text for cell in row[1:]] for row in parsed(fit).find(".//tbody")] == rows


def test_columns_line_up(cars):
    fit = jreg.lm("mpg ~ wt + 馬力", cars.rename(columns={"hp": "馬力"}))
    for result, rows in ((fit, slice(2, 5)), (jreg.regression_table(fit), slice(2, 8))):
        lines = repr(result).replace("馬力", "four").splitlines()[rows]
        assert len({line.index(".") for line in lines}) == 1


@pytest.mark.parametrize("verb", ["lm", "summary", "regression_table", "ridge", "conditioning"])
def test_every_one_of_many_terms_has_its_row(verb):
    data = wide(70)
    result = RESULTS[verb]("y ~ .", data)
    lines = repr(result).splitlines()
    assert max(map(len, lines)) <= 80
    labels = [row[0].text for row in parsed(result).iter("tr")]
    for name in data.columns[:-1]:
        assert labels.count(name) == sum(line.startswith(f"{name} ") for line in lines) == 1


def test_very_long_output_is_cut_and_says_so():
    fit = jreg.lm("y ~ .", wide(250))
    assert "and 51 more rows" in repr(fit)
    assert len(repr(fit).splitlines()) < 230
    assert len(parsed(jreg.regression_table(fit)).find(".//tbody")) == 2 * 251 + 8


def test_long_models_print_as_changes_from_the_best():
    found = jreg.subsets("y ~ .", wide(12, 9), criterion="bic")
    written = [row[-1].text for row in parsed(found).find(".//tbody")]
    assert written[0] == "(best)"
    for text, terms in zip(written, found.table.terms, strict=True):
        changed = set(re.findall(r"a measurement \d+", text))
        assert changed == set(terms) ^ set(found.table.terms[0])
    assert max(map(len, repr(found).splitlines())) <= 80


def test_a_wide_table_goes_on_below(monkeypatch):
    found = jreg.conditioning("y ~ .", wide(8))
    narrow = repr(found)
    monkeypatch.setenv("COLUMNS", "300")
    assert max(map(len, narrow.splitlines())) <= 80 < max(map(len, repr(found).splitlines()))
    assert sorted(re.findall(r"\d\.\d+", narrow)) == sorted(re.findall(r"\d\.\d+", repr(found)))


def test_few_groups_are_listed_and_many_are_counted():
    x = np.tile(np.arange(4.0), 300)
    data = pd.DataFrame({"x": x, "y": x**2 + np.sin(x) / 99, "g": np.arange(1200) // 4 + 0.5})
    few = repr(jreg.polynomial("y ~ x", data[:8], 2, by="g")).splitlines()
    assert [line.split() for line in few[1:]] == [["g", "degree"], ["0.5", "2"], ["1.5", "2"]]
    many = repr(jreg.polynomial("y ~ x", data, 5, by="g")).splitlines()
    assert many[2].split() == ["2", "300"]
    assert many[3].endswith("too few distinct values: 4, 5 in 300 groups")


def test_a_simulation_states_its_scenario_and_keeps_small_units():
    study = jreg.simulate([1e-8], n=100, sigma=1e-8, reps=2000)
    heading, names, row = repr(study).splitlines()
    assert "n=100" in heading
    assert float(row.split()[1:][names.split().index("sd")]) == pytest.approx(1e-9, rel=0.1, abs=0)


def test_a_model_without_coefficients(cars):
    assert repr(jreg.lm("mpg ~ 0", cars)).splitlines()[:2] == ["mpg ~ 0", "(none)"]


def test_verbs_that_return_a_frame_print_every_column(cars, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    cars = cars.rename(columns={"hp": "$<hp>$"})
    formulas = ["mpg ~ disp + `$<hp>$`", "mpg ~ disp + `$<hp>$` + am + factor(cyl)"]
    fits = [jreg.lm(formula, cars) for formula in formulas]
    held_out = jreg.cross_validate(formulas, cars)
    for table in (jreg.anova(*fits), jreg.compare(*fits), jreg.vif(fits[1]), held_out):
        assert set(table.columns) <= set(repr(table).split())
        assert "<hp>" not in table._repr_html_()
        assert type(table.round(2)) is pd.DataFrame
