"""Ordinary factors are read as meant, and the remedy in each refusal works."""

import io
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jreg
from jreg.sklearn import BestSubsetRegressor
from tests.data import packaged

ROWS = 96
Y, X = np.random.default_rng(0).normal(size=(2, ROWS))


def frame_of(values, dtype=None):
    return pd.DataFrame({"g": pd.Series(list(np.resize(values, ROWS)), dtype=dtype), "y": Y})


def within_levels(frame):
    return ((frame.y - frame.groupby("g", observed=True).y.transform("mean")) ** 2).sum()


def by_formula(frame):
    return jreg.lm("y ~ .", frame)


def by_arrays(frame):
    return jreg.lm(frame.drop(columns="y"), frame.y)


def by_estimator(frame):
    features = frame.drop(columns="y")
    return BestSubsetRegressor(include=list(features)).fit(features, frame.y).model_


def by_chunks(frame):
    return jreg.lm("y ~ .", [frame[:48], frame[48:]])


ROUTES = [by_formula, by_arrays, by_estimator, by_chunks]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "levels",
    [
        *map(str.split, ["AA Aa aa", "AABB AaBb aabb", "T t", "A/A A/a a/a", "0 1 2 3+"]),
        *map(str.split, [">60 <=60", "3 4 5 6 8 rotary", "50- 55- 60-", "5% 10% 15%", "K 1 2"]),
        *map(str.split, ["02134 10001 94110", "01 02 10", "0 0.5 1 2 some none", "1.2.0 1.2.1"]),
        [*map(str, range(1, 23)), "X", "Y"],
        [*(f"{code:03}" for code in range(60, 80)), "136A"],
    ],
    ids=" ".join,
)
def test_ordinary_factors(route, levels):
    frame = frame_of(levels)
    fit = route(frame)
    assert fit.rank == len(levels)
    assert fit.rss == pytest.approx(within_levels(frame))
    assert_allclose(fit.predict(frame[-1:]), frame.y[frame.g == frame.g.iloc[-1]].mean())


@pytest.mark.parametrize(
    ("package", "name", "column"),
    [
        ("MASS", "Cars93", "Cylinders"),
        ("hwde", "mendelABC", "seedshape"),
        ("vcdExtra", "ICU", "po2"),
        ("vcd", "Lifeboats", "boat"),
        ("openintro", "cards", "value"),
        ("Stat2Data", "Grocery", "Discount"),
        ("aod", "cohorts", "period"),
    ],
)
def test_real_factors(package, name, column):
    g = packaged(package, name)[column].to_numpy()
    frame = pd.DataFrame({"g": g, "y": np.sin(np.arange(len(g)))})
    assert jreg.lm("y ~ g", frame).rss == pytest.approx(within_levels(frame))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.integers(-9, 3000).map(str), min_size=1, max_size=30),
    st.sampled_from(["?", ".", "n/a", "NA", "None", "1,5", "0,25", "1 200", "1.234,5"]),
)
def test_numbers_with_a_gap_or_a_comma_stay_refused(numbers, stray):
    with pytest.raises(jreg.DataError, match=f"mostly numbers.*{re.escape(repr(stray))}"):
        jreg.lm("y ~ g", frame_of([*numbers, stray]))


def test_codes_keep_their_zeros_and_blanks_are_missing():
    fit = jreg.lm("y ~ g", frame_of(["02134", "2134", " ", "10001"]))
    assert fit.coef.index.tolist() == ["Intercept", "g[T.10001]", "g[T.2134]"]
    assert len(fit.dropped_rows) == ROWS / 4
    assert jreg.lm("y ~ g", frame_of(["01.5", "02.0", "10.5"])).rank == 2


@pytest.mark.parametrize(
    "declare",
    [
        lambda f: f.astype({"g": "category"}),
        lambda f: pl.from_pandas(f).cast({"g": pl.Categorical}),
        lambda f: pa.Table.from_pandas(f.astype({"g": "category"})),
        lambda f: f.astype({"g": pd.ArrowDtype(pa.dictionary(pa.int32(), pa.string()))}),
        lambda f: [f.astype({"g": "category"})[start : start + 8] for start in range(0, ROWS, 8)],
    ],
)
def test_a_declared_categorical_is_never_questioned(declare):
    for levels in (
        ["a", "a ", "Male", "male", "?", "", "1", "1,5"],
        ["2020-01-01", "2020-01-02"],
        [f"id{row}" for row in range(60)],
    ):
        assert jreg.lm("y ~ .", declare(frame_of(levels))).rank == len(levels)


def reread(**options):
    return lambda f: pd.read_csv(io.StringIO(f.to_csv(index=False)), **options)


def changing(change):
    return lambda f: f.assign(g=change(f.g))


DECLARE = {".astype('category')": changing(lambda g: g.astype("category"))}


DROP = {"Drop the column": lambda f: f.drop(columns="g").assign(x=X)}


MANY = [str(100 + k) for k in range(24)]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("levels", "remedies"),
    [
        (["1", "2", "?"], {"na_values=": reread(na_values=["?"]), **DECLARE}),
        (["1,5", "2", "3"], {"decimal=": reread(decimal=",", converters={"y": float}), **DECLARE}),
        (["1,500", "2", "3"], {"thousands=": reread(thousands=","), **DECLARE}),
        (
            [f"{number} kg" for number in MANY],
            {".str.replace()": changing(lambda g: g.str.replace(" kg", "")), **DECLARE},
        ),
        (
            ["a", "a\xa0", " a", "b"],
            {".str.strip()": changing(lambda g: g.astype("string").str.strip()), **DECLARE},
        ),
        (
            ["new york", "New  York", "b"],
            {".replace()": changing(lambda g: g.replace("New  York", "new york")), **DECLARE},
        ),
        (
            ["a", "b", "n/a"],
            {".replace(['n/a'], None)": changing(lambda g: g.replace(["n/a"], None)), **DECLARE},
        ),
        (
            np.array([1, "1", "x", "z"], dtype=object),
            {".astype('string')": changing(lambda g: g.astype("string"))},
        ),
        ([f"id{row}" for row in range(60)], DROP | DECLARE),
        (["2020-01-01", "2020-01-02"], DROP | DECLARE),
    ],
)
def test_remedies_for_text(route, levels, remedies):
    frame = frame_of(levels)
    with pytest.raises(jreg.DataError) as error:
        route(frame)
    for words, follow in remedies.items():
        assert words in str(error.value)
        # As everywhere in scikit-learn, missing values must be dropped first.
        assert route(follow(frame).dropna()).rank > 1
    if "factor()" in str(error.value):
        assert jreg.lm("y ~ factor(g)", frame).rank == len(levels)
    for term in re.findall(r"`(- .*?)`", str(error.value)):
        assert jreg.lm(f"y ~ . {term}", frame).rank == 1


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", ["index", "Unnamed: 0"])
def test_remedies_for_row_numbers(route, name):
    frame = pd.DataFrame({name: np.arange(ROWS), "x": X, "y": Y})
    with pytest.raises(jreg.DataError, match=r"Drop the column.*index_col=0.*rename it") as error:
        route(frame)
    assert route(frame.drop(columns=name)).rank == route(reread(index_col=0)(frame)).rank == 2
    assert route(frame.rename(columns={name: "time"})).rank == 3
    term = re.search(r"`- (.*)`,", str(error.value))[1]
    assert [jreg.lm(f"y ~ . {sign} {term}", frame).rank for sign in "-+"] == [2, 3]


@pytest.mark.parametrize("route", [by_formula, by_arrays, by_chunks])
@pytest.mark.parametrize(
    ("spoil", "words", "follow"),
    [
        (lambda f: f.replace(X[0], np.inf), "set them to NaN", lambda f: f.replace(np.inf, np.nan)),
        (lambda f: f.assign(x=X * 1j + X), "real part", lambda f: f.assign(x=np.real(f.x))),
        (lambda f: f.assign(z=np.nan), "leave the columns out", lambda f: f.drop(columns="z")),
        (lambda f: f.assign(z=[[1]] * ROWS), "leave it out", lambda f: f.drop(columns="z")),
        (lambda f: f[["x", "x", "y"]], "drop all but one", lambda f: f.iloc[:, 1:]),
        (
            lambda f: f.assign(y=np.resize(["01", "05", "12"], ROWS)),
            "pandas.to_numeric",
            lambda f: f.assign(y=pd.to_numeric(f.y)),
        ),
        (
            lambda f: pd.concat([f.abs(), f.abs().sum().to_frame("Total").T]),
            "Drop that row",
            lambda f: f.drop("Total"),
        ),
    ],
)
def test_other_remedies(route, spoil, words, follow):
    frame = spoil(pd.DataFrame({"x": X, "y": Y}))
    with pytest.raises(jreg.DataError, match=words):
        route(frame)
    assert route(follow(frame)).rank == 2
