"""Ordinary factors, masks, long identifiers and splits are read as meant, and remedies work."""

import io
import re

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

import jreg
from jreg.sklearn import BestSubsetRegressor, PolynomialRegressor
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


@pytest.mark.parametrize("dtype", [float, np.float32, int, bool])
def test_masked_is_missing(dtype):
    values, hidden = (3 * X).round().astype(dtype), np.arange(ROWS) % 9 == 0
    masked, plain = np.ma.array(values, mask=hidden), np.where(hidden, np.nan, values)
    for call in [
        lambda v: jreg.lm(v, Y).coef,
        lambda v: jreg.lm(np.ma.column_stack([v, X**2]), Y).coef,
        lambda v: jreg.lm(list(v[:, None]), Y).coef,
        lambda v: jreg.subsets(Y, v).table.rss,
        lambda v: jreg.lm("y ~ x", {"x": v, "y": Y}).coef,
        lambda v: jreg.lm(X, Y, weights=abs(v)).coef,
        lambda v: jreg.lm(X, Y).predict(v),
        lambda v: jreg.lm(X, Y).predict({"x1": v}),
        lambda v: jreg.vif(np.ma.column_stack([v, Y])).vif,
        lambda v: jreg.simulate([1], X=v, reps=9).table.sd,
        lambda v: jreg.polynomial("y ~ x", {"x": X, "y": Y}, 1, by=v * 0).table.rss,
    ]:
        assert_allclose(call(masked), call(plain))
    for call in [
        lambda: BestSubsetRegressor().fit(masked[:, None], Y),
        lambda: PolynomialRegressor().fit(X[:, None], masked),
        lambda: BestSubsetRegressor().fit(X[:, None], Y, abs(masked)),
        lambda: BestSubsetRegressor().fit(X[:, None], Y).predict(masked[:, None]),
        lambda: jreg.cross_validate("y ~ x", {"x": X, "y": Y}, masked),
        lambda: jreg.simulate(masked[:2]),
    ]:
        with pytest.raises(ValueError, match=r"NaN|no label|finite number"):
            call()


IDS = [None, *(2**60 + row % 3 for row in range(1, ROWS))]


@pytest.mark.parametrize(
    ("table", "ids"),
    [
        *((table, IDS) for table in (dict, pl.DataFrame, pa.table, pa.record_batch)),
        (dict, [np.nan, *IDS[1:]]),
        (dict, np.ma.masked_equal([each or 0 for each in IDS], 0)),
    ],
)
def test_long_identifiers_stay_apart(table, ids):
    data = table({"id": ids, "x": X, "y": np.append(np.nan, Y[1:])})
    small = pd.DataFrame({"id": np.arange(ROWS) % 3, "x": X, "y": Y})[1:]
    fit = jreg.lm("y ~ factor(id)", data)
    assert fit.coef.index[-1] == f"factor(id)[T.{2**60 + 2}]"
    assert_allclose(fit.predict(data)[1:], jreg.lm("y ~ factor(id)", small).fitted)
    assert_allclose(jreg.lm("y ~ factor(id)", iter([data, data])).coef, fit.coef)
    for labels in ("id", data["id"]):
        found = jreg.cross_validate("y ~ x", data, labels)
        assert_allclose(found, jreg.cross_validate("y ~ x", small, "id"))
        groups = jreg.polynomial("y ~ x", data, 1, by=labels).degree.index
        assert groups.tolist() == [2**60, 2**60 + 1, 2**60 + 2]


def held_out_error(frame, splits):
    errors = []
    for train, test in splits:
        line = np.polyfit(*frame.iloc[train].dropna()[["x", "y"]].to_numpy().T, 1)
        held = frame.iloc[test].dropna()
        errors.extend(held.y - np.polyval(line, held.x))
    return np.mean(np.square(errors))


@pytest.mark.parametrize("gaps", [[], [3, 40], [ROWS - 1]])
@pytest.mark.parametrize("splitter", [GroupKFold(3), TimeSeriesSplit(3)], ids=str)
@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_train_and_test_pairs(splitter, gaps):
    frame = pd.DataFrame({"x": X, "y": Y})
    frame.loc[gaps, "x"] = np.nan
    splits = list(splitter.split(frame, groups=np.arange(ROWS) % 7))
    expected, fit = held_out_error(frame, splits), jreg.lm("y ~ x", frame)
    masks = [[np.isin(np.arange(ROWS), rows) for rows in pair] for pair in splits]
    lists = [(train.tolist(), test.tolist()) for train, test in splits]
    for folds in (iter(splits), masks, lists):
        assert jreg.cross_validate("y ~ x", frame, folds).cv.iloc[0] == pytest.approx(expected)
    for found in (
        jreg.subsets("y ~ x", frame, "cv", min_size=1, folds=splits).table,
        jreg.stepwise("y ~ x", frame, criterion="cv", include=["x"], folds=splits).table,
        jreg.ridge("y ~ x", frame, [0], splits).table,
        jreg.polynomial("y ~ x", frame, 1, "cv", splits, min_degree=1).table,
        jreg.compare(fit, criterion="cv", folds=splits),
        jreg.cross_validate("y ~ x", frame, splits, select="aic", include=["x"]),
    ):
        assert found.cv.iloc[-1] == pytest.approx(expected)
    complete = frame.dropna()
    splits = list(KFold(3).split(complete))
    found = jreg.cross_validate("y ~ x", frame, splits)
    assert found.cv.iloc[0] == pytest.approx(held_out_error(complete, splits))


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        (GroupKFold(3), r"folds=list\(splitter.split"),
        ([([0, 1, 2], [ROWS])], "from 0 to 95"),
        ([([0.5, 1], [3])], "from 0 to 95"),
        ([([], [3])], "to train on"),
        ([([0, 1], [2], [3, 4, 5])], "folds must be"),
    ],
)
def test_splits_that_cannot_be_used(folds, message):
    with pytest.raises(jreg.InputError, match=message):
        jreg.cross_validate("y ~ x", {"x": X, "y": Y}, folds)


@pytest.mark.parametrize(
    "relabel",
    [lambda f: f, lambda f: f.reset_index(drop=True), lambda f: f.set_index("cyl", drop=False)],
)
def test_the_same_rows_in_another_order(cars, relabel):
    def fits(order):
        small = jreg.lm("mpg ~ wt + qsec + cyl", relabel(cars), weights="gear")
        big = jreg.lm("mpg ~ wt + qsec + factor(cyl) + hp", relabel(order), weights="gear")
        return small, big

    shuffled, same = fits(cars.sample(frac=1, random_state=0)), fits(cars)
    assert_allclose(jreg.anova(*shuffled), jreg.anova(*same))
    for criterion in ("aic", "cv"):
        found = jreg.compare(*shuffled, criterion=criterion)
        assert_allclose(found, jreg.compare(*same, criterion=criterion))


def test_what_only_resembles_another_order(cars):
    fit, numbered = jreg.lm("mpg ~ wt", cars), cars.reset_index(drop=True)
    with pytest.raises(jreg.InputError, match="different responses"):
        jreg.compare(fit, jreg.lm("mpg ~ wt", cars.assign(mpg=cars.mpg.to_numpy()[::-1])))
    # The first two cars have the same mpg.
    with pytest.raises(jreg.InputError, match="different rows"):
        jreg.compare(jreg.lm("mpg ~ hp", numbered.drop(0)), jreg.lm("mpg ~ wt", numbered.drop(1)))
    pair = jreg.lm("mpg ~ hp", numbered), jreg.lm("mpg ~ wt", numbered[::-1].reset_index())
    with pytest.raises(jreg.InputError, match="the same folds"):
        jreg.compare(*pair, criterion="cv")


def test_adjusted_r2_has_one_baseline(cars):
    data = {"x": range(1, 7), "y": [21, 20, 23, 22, 25, 23]}
    line, through_zero = jreg.lm("y ~ x", data), jreg.lm("y ~ 0 + x", data)
    table = jreg.compare(through_zero, line, criterion="adj_r2")
    variance = np.var(data["y"], ddof=1)
    assert_allclose(table.adj_r2, [1 - through_zero.rss / 5 / variance, line.adj_r2])
    assert table.delta.argmin() == 1
    same = [jreg.lm(f"mpg ~ {terms}", cars) for terms in ("wt + offset(9 * wt)", "wt")]
    assert_allclose(jreg.compare(*same).r2, same[1].r2)


def test_a_sigma_for_each_row():
    levels = np.linspace(0.1, 3, ROWS)
    for design in ({"X": X}, {"X": np.append(X[1:], np.nan)}, {"n": ROWS}):
        with pytest.raises(jreg.InputError, match="for each row or a grid") as error:
            jreg.simulate([1], sigma=levels, **design)
    noise = eval(re.search(r"lambda.*\)", str(error.value))[0], {"jax": jax, "levels": levels})
    centred = X - X.mean()
    sandwich = np.linalg.norm(centred * levels) / (centred @ centred)
    study = jreg.simulate([1], X=X, noise=noise, reps=4000)
    assert study.table.sd[0] == pytest.approx(sandwich, rel=0.05)


@pytest.mark.parametrize("dtype", [bool, "boolean", "bool[pyarrow]", object])
def test_a_logical_column_of_x_has_one_coefficient(dtype):
    features = pd.DataFrame({"flag": X > 0, "x": X}).astype({"flag": dtype})
    before = features.copy()
    fit = jreg.lm(features, Y, intercept=False)
    assert_allclose(fit.coef, np.linalg.lstsq(features.to_numpy(float), Y)[0])
    assert_allclose(fit.predict(features), fit.fitted)
    pd.testing.assert_frame_equal(features, before)


def test_polars_times_keep_their_zone():
    frame = pd.DataFrame(
        {"t": pd.date_range("2020", periods=ROWS, freq="h", tz="Asia/Tokyo"), "y": Y}
    )
    fits = [jreg.lm("y ~ I(t.dt.hour)", data) for data in (frame, pl.from_pandas(frame))]
    assert_allclose(fits[0].coef, fits[1].coef)


def test_nesting_allows_for_single_precision():
    frame = pd.DataFrame({"a": X, "b": X**2}, dtype=np.float32).assign(y=Y)
    frame = frame.assign(c=frame.a + frame.b, d=frame.a + frame.b + np.float32(0.01) * frame.a**3)
    big = jreg.lm("y ~ a + b", frame)
    assert jreg.anova(jreg.lm("y ~ c", frame), big).df.iloc[1] == 1
    with pytest.raises(jreg.InputError, match="not nested"):
        jreg.anova(jreg.lm("y ~ d", frame), big)


def test_a_surface_does_not_predict_off_the_plane_of_its_features():
    model = PolynomialRegressor(2).fit(np.column_stack([X, 2 * X]), Y)
    with pytest.warns(UserWarning, match="estimate"):
        assert np.isnan(model.predict([[1, 2], [1, 3]])).tolist() == [False, True]
