"""A formula's code on new rows gives the variable that was fitted, or an error."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import jreg

SIXTH = datetime.date(2020, 1, 6)
DATED = [
    *(lambda days, unit=unit: {"day": np.array(days, f"M8[{unit}]")} for unit in ("s", "us", "ns")),
    lambda days: {"day": days},
    lambda days: pl.DataFrame({"day": days}),
    lambda days: pl.DataFrame({"day": days}).cast(pl.Datetime("ms")),
    lambda days: pa.table({"day": days}),
    lambda days: pa.table({"day": days}).to_pandas(types_mapper=pd.ArrowDtype),
]


def with_y(table):
    if isinstance(table, pl.DataFrame):
        return table.with_columns(y=np.arange(1, 6))
    if isinstance(table, pa.Table):
        return table.append_column("y", [np.arange(1, 6)])
    return pd.DataFrame(table).assign(y=np.arange(1, 6))


@pytest.mark.parametrize("form", DATED)
@pytest.mark.parametrize(
    "term",
    [
        "as.numeric(day)",
        "I((day - day.min()).dt.days)",
        "I(day - mean(day))",
        "as.numeric(day - as.Date('2019-05-05'))",
    ],
)
def test_a_date_counts_days_in_any_unit_or_frame(form, term):
    fit = jreg.lm(f"y ~ {term}", with_y(form([SIXTH.replace(day=k) for k in range(1, 6)])))
    assert fit.coef.iloc[1] == pytest.approx(1)
    for new in [*(other([SIXTH]) for other in DATED), {"day": ["2020-01-06"]}]:
        assert_allclose(fit.predict(new), [6])


def test_a_time_counts_seconds_and_keeps_its_zone():
    times = pd.date_range("2020-01-01 20:00", periods=5, freq="h", tz="Asia/Tokyo", unit="s")
    frame = with_y({"t": times})
    fit, hourly = (jreg.lm(f"y ~ {term}", frame[:4]) for term in ("as.numeric(t)", "t.dt.hour"))
    assert fit.coef.iloc[1] == pytest.approx(1 / 3600)
    elsewhere = {"t": times.tz_convert("UTC").as_unit("ns")}
    assert_allclose(fit.predict(elsewhere), frame.y)
    assert_allclose(hourly.predict(elsewhere)[:4], frame.y[:4])
    naive = pd.DataFrame({"t": times.tz_localize(None)})
    with pytest.raises(jreg.FormulaError, match=r"tz_localize\('Asia/Tokyo'\)"):
        fit.predict(naive)
    assert_allclose(fit.predict({"t": naive.t.dt.tz_localize("Asia/Tokyo")}), frame.y)
    # A new row at midnight is still a time.
    assert_allclose(jreg.lm("y ~ as.numeric(t)", with_y(naive)).predict(naive[4:]), [5])
    with pytest.raises(jreg.FormulaError, match="held datetime64"):
        fit.predict({"t": [18266]})


def test_pythons_count_of_a_date_keeps_its_unit():
    days = pd.date_range("2020-01-01", periods=6, unit="s")
    fit = jreg.lm("y ~ day.astype('int64')", with_y({"day": days[:5]}))
    assert_allclose(fit.predict({"day": days[5:].as_unit("ns")}), [6])


def test_a_date_alone_is_refused_with_a_remedy():
    frame = with_y({"day": pd.date_range("2020-01-01", periods=5)})
    with pytest.raises(jreg.DataError, match=r"as.numeric\(day\)"):
        jreg.lm("y ~ day", frame)


@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.iloc[0])",
        "I(x - x.values[-1])",
        "I(x / len(x))",
        "I(x / x.shape[0])",
        "I(x - x.describe()['mean'])",
        "I(x - x[x > 11].mean())",
        "x.map(lambda v: 2 * v if v > 0 else log(v))",
    ],
)
def test_what_code_takes_from_other_rows_is_remembered(term):
    fit = jreg.lm(f"y ~ {term}", with_y({"x": np.arange(10, 15)}))
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict({"x": [15, 16]}), [6, 7])


def share_of_most(x):
    return x / x.max()


def capped(x):
    return np.minimum(x, np.quantile(x, 0.99))


@pytest.mark.parametrize(
    "term",
    [
        "wt.rank()",
        "wt.cumsum()",
        "share_of_most(wt)",
        "capped(wt)",
        "lag(wt.rank())",
        "I(wt.rank() > 3)",
        "I(wt - wt.groupby(cyl).transform('mean'))",
        "cyl.duplicated()",
        "cyl.astype('category').cat.codes",
        "pd.cut(wt, 3, labels=False)",
    ],
)
def test_code_that_draws_on_other_rows_predicts_only_its_own_table(cars, term):
    fit = jreg.lm(f"mpg ~ {term}", cars)
    assert_allclose(fit.predict(cars.drop(columns="mpg")).dropna(), fit.fitted)
    for new in (cars[:9], cars.assign(wt=cars.wt + 1, cyl=cars.cyl + 2)):
        with pytest.raises(jreg.FormulaError, match="depends on the other rows"):
            fit.predict(new)


def test_a_lag_uses_the_new_rows_neighbours(cars):
    fit = jreg.lm("mpg ~ np.cbrt(lag(wt)) + hp.rolling(2).mean() + wt.shift().map(abs)", cars)
    predicted = fit.predict(cars[8:12])
    assert_allclose(predicted, [np.nan, *fit.fitted[8:11]])


@pytest.mark.parametrize(
    "term",
    ["I(s['x'])", "I(s.x)", "log(q)", "poly(q, 2)", "I(x * w)", "np.add(x, w)", "x.fillna(q)"],
)
def test_the_callers_vectors_have_no_new_rows(term):
    s = with_y({"x": [10.0, 12, 11, 15, 14]})
    q, w = s.x, np.arange(5.0)  # noqa: F841
    fit = jreg.lm(f"y ~ {term}", s)
    assert_allclose(fit.predict(s), fit.fitted)
    for new in (s.assign(x=s.x + 5), s[:3], pd.DataFrame({"x": s.x * 2})):
        with pytest.raises(jreg.FormulaError, match=r"outside the data.*column of both tables"):
            fit.predict(new)


def test_a_vector_made_a_column_predicts():
    q = pd.Series([10.0, 11, 12, 13, 14])
    assert_allclose(jreg.lm("y ~ I(q)", with_y({"q": q})).predict({"q": [15]}), [6])


@pytest.mark.parametrize(
    "term",
    [
        *(
            "log(q)",
            "poly(q, 2)",
            "scale(q)",
            "bs(q, df=4)",
            "cr(q, df=3)",
            "ns(q, 2)",
            "cut(q, 2)",
        ),
        *("I(q > 3)", "factor(q > 3)", "ifelse(q > 3, q, hp)", "pmin(q, drat)", "np.log(q)"),
        *("np.where(q > 3, 1, 0)", "I(q * hp)", "np.column_stack([q, hp])", "lag(q)"),
    ],
)
def test_a_callers_series_is_matched_by_index(cars, term):
    q, ordered = cars.wt, cars.sort_values("hp")
    expected = jreg.lm(f"mpg ~ {term}", ordered.assign(q=q)).coef
    assert_allclose(jreg.lm(f"mpg ~ {term}", ordered).coef, expected)
    if "stack" not in term:
        expected = jreg.lm(f"mpg ~ {term}", ordered[:20].assign(q=q)).coef
        assert_allclose(jreg.lm(f"mpg ~ {term}", ordered[:20]).coef, expected)


def test_a_callers_series_that_is_no_column(cars):
    means, knots = cars.groupby("cyl").mpg.mean(), cars.wt.quantile([0.3, 0.6])
    part = cars[:20]
    fit = jreg.lm("mpg ~ cyl.map(means) + bs(wt, knots=knots) + I(hp > mean(cars.hp * 1))", part)
    plain = f"mpg ~ m + bs(wt, knots={knots.tolist()}) + I(hp > {cars.hp.mean()})"
    assert_allclose(fit.coef, jreg.lm(plain, part.assign(m=part.cyl.map(means))).coef)
    assert_allclose(fit.predict(part[:2]), fit.fitted[:2])
    q = cars.wt.reset_index(drop=True)  # noqa: F841
    with pytest.raises(jreg.InputError, match=r"index .* does not match"):
        jreg.lm("mpg ~ poly(q, 2)", cars)
    by_position = jreg.lm("mpg ~ poly(q.to_numpy(), 2)", cars)
    assert_allclose(by_position.coef, jreg.lm("mpg ~ poly(wt, 2)", cars).coef)


def test_a_callers_masked_array_has_gaps(cars):
    masked = np.ma.masked_greater(cars.wt.to_numpy(), 5)  # noqa: F841
    fit = jreg.lm("mpg ~ scale(masked)", cars)
    assert_allclose(fit.coef, jreg.lm("mpg ~ scale(wt)", cars[cars.wt < 5]).coef)


@pytest.mark.parametrize(
    "term", ["I(o > 'low')", "as.integer(o)", "factor(g, labels=c('A', 'B', 'C'))", "o.cat.codes"]
)
def test_levels_keep_their_training_positions(term):
    labels = ["low", "mid", "high", "low", "high"]
    frame = with_y({"g": labels, "o": pd.Categorical(labels, labels[:3], ordered=True)})
    fit = jreg.lm(f"y ~ {term}", frame)
    assert_allclose(fit.predict({"g": ["high"], "o": ["high"]}), fit.fitted[4:])
    with pytest.raises(jreg.InputError, match="'top'"):
        fit.predict({"g": ["top"], "o": ["top"]})


@pytest.mark.parametrize("term", ["wt.rank()", "I(wt - mean(wt))", "pmin(wt, median(wt))"])
def test_a_groups_curve_is_in_the_variable_of_all_the_rows(cars, term):
    curves = jreg.polynomial(f"mpg ~ {term}", cars, 2, by="am")
    whole = jreg.lm(f"mpg ~ 0 + factor(am) / poly({term}, 2, raw=TRUE)", cars)
    assert_allclose(curves.fit(2, "raw", group=1).coef, whole.coef[1::2])
