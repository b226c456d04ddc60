"""Frames as people really have them, through each verb."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import jreg


def lm_figures(*args, **kwargs):
    return jreg.lm(*args, **kwargs).table.to_numpy()


def search_figures(*args, **kwargs):
    return jreg.subsets(*args, **kwargs).table.drop(columns="terms").to_numpy()


@pytest.fixture(params=[lm_figures, search_figures])
def figures(request):
    return request.param


@pytest.fixture
def clean():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "a": rng.normal(size=40),
            "k": rng.integers(1, 50, 40).astype(float),
            "flag": rng.integers(0, 2, 40).astype(float),
            "g": np.resize(["p", "q", "r"], 40),
            "y": rng.normal(size=40),
        }
    )
    frame.loc[3, "k"] = frame.loc[7, "g"] = None
    return frame


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f.convert_dtypes(),
        lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
        lambda f: f.astype(object),
        lambda f: f.astype({"flag": bool, "g": "category"}),
        lambda f: f.astype({"flag": "boolean", "k": "UInt8"}),
        lambda f: f.assign(flag=f.flag.astype(bool).astype(object)),
        lambda f: f.assign(a=f.a.map(repr), k=f.k.map("{:.0f}".format).replace("nan", " ")),
        lambda f: f.assign(a=f.a.map(Decimal)),
        lambda f: f.set_axis([1, 0] * 20),
        lambda f: f.set_axis(pd.MultiIndex.from_product([range(20, 0, -1), ["a", "b"]])),
        lambda f: pd.concat([f[:5], f[:0].reindex([98, 99]), f[5:]]),
        lambda f: f.to_dict("list"),
        pl.from_pandas,
        pa.Table.from_pandas,
    ],
)
def test_the_same_data_in_another_form(figures, clean, change):
    for formula in ("y ~ .", "y ~ sqrt(k) + a:g + I(flag * a)"):
        assert_allclose(figures(formula, change(clean)), figures(formula, clean), atol=1e-12)


def test_rows_keep_their_labels(clean):
    clean.index = pd.MultiIndex.from_product([range(20, 0, -1), ["a", "b"]])
    fit = jreg.lm("y ~ .", clean)
    assert fit.residuals.index.equals(clean.dropna().index)
    assert fit.dropped_rows.tolist() == [(19, "b"), (17, "b")]
    assert_allclose(fit.fitted + fit.residuals, clean.dropna().y)


@pytest.mark.parametrize(
    "name",
    [
        *("two words", "Solar.R", "größe", "a+b", "a:b", "x^2", "back`tick", "class", "log(k)"),
        *("back\\slash", "it's", "2020", 7, "", ".", "0", "Intercept", "in", "{k}", "%", "a~b"),
        "__import__('os').abort()",
    ],
)
def test_any_name_works_under_the_dot(figures, clean, name):
    renamed = clean.rename(columns={"a": name})
    assert_allclose(figures("y ~ .", renamed), figures("y ~ .", clean))
    fit = jreg.subsets("y ~ .", renamed, include=[name]).best
    assert fit.coef.index.is_unique
    if name != "":
        assert_allclose(jreg.lm(fit.formula, renamed.dropna()).coef, fit.coef)
    assert_allclose(fit.predict(renamed.dropna()), fit.fitted)


@pytest.mark.parametrize("bad", ["?", "n/a", "1,5", "1 200", "<5", "twelve"])
def test_text_that_is_mostly_numbers(figures, clean, bad):
    clean["k"] = clean.k.astype(object)
    clean.loc[5, "k"] = bad
    for formula in ("y ~ .", "y ~ log(k)"):
        with pytest.raises(jreg.DataError, match="'k' is mostly numbers") as error:
            figures(formula, clean)
        assert repr(bad) in str(error.value)
    assert jreg.lm("y ~ factor(k)", clean).rank == clean.k.nunique()


def test_decimal_commas_throughout(figures, clean):
    clean["a"] = clean.a.map(lambda value: f"{value:.2f}".replace(".", ","))
    with pytest.raises(jreg.DataError, match=r"'a' is mostly numbers.*decimal="):
        figures("y ~ a", clean)


@pytest.mark.parametrize(
    "column",
    [
        [f"id{row}" for row in range(40)],
        pd.date_range("2020-01-01", periods=40),
        pd.date_range("2020-01-01", periods=40, tz="UTC").date,
        np.resize(["2020-01-31", "2020-02-29"], 40),
        pd.period_range("2020-01", periods=40, freq="M"),
    ],
)
def test_identifiers_and_dates_under_the_dot(figures, clean, column):
    frame = clean.assign(**{"the key": column})
    with pytest.raises(jreg.DataError, match=r"'the key'.*- `the key`"):
        figures("y ~ .", frame)
    assert_allclose(figures("y ~ . - `the key`", frame), figures("y ~ .", clean))


@pytest.mark.parametrize(
    ("formula", "value", "message"),
    [
        ("y ~ .", np.inf, "'k' is infinite in rows 5"),
        ("k ~ a", -np.inf, "'k' is infinite in rows 5"),
        ("y ~ log(k)", 0, r"log\(k\).* rows 5 of column 'k'"),
        ("y ~ log(k)", -1, r"log\(k\).* rows 5 of column 'k'"),
        ("sqrt(k) ~ a", -1, r"sqrt\(k\).* rows 5 of column 'k'"),
    ],
)
def test_values_that_are_not_finite(figures, clean, formula, value, message):
    clean.loc[5, "k"] = value
    with pytest.raises(jreg.DataError, match=message):
        figures(formula, clean)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda f: f.rename(columns={"y": "Y"}), {}, "no column 'y'. Did you mean 'Y'"),
        (lambda f: f.rename(columns={"k": "a"}), {}, "2 columns named 'a'"),
        (lambda f: f[:0], {}, "no rows"),
        (lambda f: f.assign(a=np.nan), {}, "'a' lacks 40"),
        (lambda f: f.assign(a=None), {}, "'a' lacks 40"),
        (lambda f: f.assign(a=1j), {}, "'a' holds complex"),
        (lambda f: f.assign(a=[[1]] * 40), {}, "'a' holds containers"),
        (lambda f: f.to_numpy(), {}, "must be a pandas DataFrame"),
        (lambda f: f, {"weights": "a"}, "not negative; 'a' has"),
        (lambda f: f, {"weights": "g"}, "weights must be numbers"),
        (lambda f: f, {"weights": "kk"}, "Did you mean 'k'"),
        (lambda f: f, {"weights": [1, 2]}, "weights has 2 values"),
        (lambda f: f, {"weights": np.zeros(40)}, "weights are zero"),
        (lambda f: f[20:], {"weights": pd.Series(np.ones(20))}, "index of weights"),
    ],
)
def test_errors_name_the_cause(figures, clean, change, options, message):
    with pytest.raises(jreg.InputError, match=message) as error:
        figures("y ~ .", change(clean), **options)
    assert isinstance(error.value, ValueError)
    assert isinstance(error.value, jreg.JregError)


def test_weights_by_name_position_or_label(figures, clean):
    expected = figures("y ~ . - k", clean, weights=clean.k.to_numpy())
    assert_allclose(figures("y ~ .", clean, weights="k"), expected)
    assert_allclose(figures("y ~ . - k", clean, weights=clean.k[::-1]), expected)


def test_arrays(figures, clean):
    clean = clean.dropna()
    X = clean[["a", "k"]]
    expected = figures("y ~ a + k", clean)
    for arrays in [(X, clean.y), (X.to_numpy(), clean.y), (X, clean.y[::-1]), (X, clean[["y"]])]:
        assert_allclose(figures(*arrays), expected)
    assert_allclose(figures(X.to_numpy().tolist(), clean.y.tolist()), expected)
    assert_allclose(figures(X.rename(columns={"a": "y"}), clean.y), expected)
    assert_allclose(figures(X, clean.y, intercept=False), figures("y ~ 0 + a + k", clean))
    assert_allclose(figures(clean.a.to_numpy(), clean.y.to_numpy()), figures("y ~ a", clean))
    with pytest.raises(jreg.InputError, match="y has 5 values but the data has 38 rows"):
        figures(X, np.ones(5))


def test_predicting_one_row(cars):
    fit = jreg.lm("mpg ~ wt + factor(cyl)", cars)
    for new in ({"wt": 2.62, "cyl": 6}, cars.iloc[0], {"wt": [2.62], "cyl": 6}):
        assert_allclose(fit.predict(new), fit.fitted[:1])
    line = jreg.lm("mpg ~ wt", cars)
    assert_allclose(line.predict(cars.wt), line.fitted)
    with pytest.raises(jreg.InputError, match="not a table"):
        fit.predict({"wt": [1, 2], "cyl": [4, 6, 8]})


def test_predicting_from_an_array(clean):
    X, y = clean[["a", "flag"]].to_numpy(), clean.flag.to_numpy() + clean.y.to_numpy() / 9
    fit = jreg.subsets(X, y, "bic").best
    assert fit.formula == "y ~ x2"
    assert_allclose(fit.predict(X), fit.fitted)


def test_the_frame_and_the_result_are_independent(clean):
    before = clean.copy(deep=True)
    fit, found = jreg.lm("y ~ .", clean, weights="k"), jreg.subsets("y ~ . + log(k)", clean)
    whole = jreg.lm("y ~ a", clean, weights="flag")
    pd.testing.assert_frame_equal(clean, before)
    clean.iloc[:, [0, 1, 2, 4]] = 5.0
    coef, table = fit.coef, found.table
    coef.iloc[0] = table.loc[0, "aic"] = 0
    assert_allclose(fit.coef, jreg.lm("y ~ .", before, weights="k").coef)
    assert_allclose(whole.residuals, jreg.lm("y ~ a", before, weights="flag").residuals)
    assert found.table.aic[0] == pytest.approx(found.best.aic)
    with pytest.raises(AttributeError):
        found.n_models = 0
