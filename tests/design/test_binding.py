"""Masks, long identifiers, splits and other arguments are read as meant."""

import re

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

import jreg
from jreg.sklearn import BestSubsetRegressor, PolynomialRegressor

ROWS = 96
Y, X = np.random.default_rng(0).normal(size=(2, ROWS))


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
