"""A formula means what it means in R. The figures are R 4.2's."""

import collections
import gzip
import pickle
import random

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_series_equal

import jreg
from tests import generated, stored_terms
from tests.data import ROOT, from_r, packaged


@pytest.fixture
def cars(cars):
    return cars.assign(manual=cars.am == 1, o=pd.Categorical(cars.gear, ordered=True))


@pytest.fixture
def air():
    return packaged("datasets", "airquality")


def in_chunks(frame, size=7):
    return (frame[start : start + size] for start in range(0, len(frame), size))


def test_generated_formulas_agree_with_r():
    frames, *cases = from_r("generated")
    found = list(generated.outcomes(frames, cases))
    pairs = zip(cases, found, strict=True)
    assert [(case["formula"], each) for case, each in pairs if each.startswith("MISMATCH")] == []
    # Refusing, or pleading a listed difference, is no way to pass.
    assert collections.Counter(found)["same"] > 0.8 * len(cases)
    assert sum(each.startswith("refused") for each in found) < 0.04 * len(cases)


@pytest.mark.filterwarnings("ignore:.*keeps every level")
def test_generated_formulas_mean_the_same_everywhere():
    """In chunks, from a fit's own text, after pickling, on one new row, and in a search."""
    rng = random.Random(5)
    frame, _ = generated.tables(generated.draw_frame(rng), 0)
    chunked = 0
    for _ in range(120):
        formula = generated.draw(rng, "formula")
        try:
            fit = jreg.lm(formula, frame)
        except jreg.InputError:
            continue
        assert_series_equal(jreg.lm(fit.formula, frame).coef, fit.coef, obj=formula)
        row = fit.fitted.index[-1:]
        alone = pickle.loads(pickle.dumps(fit)).predict(frame.loc[row])
        assert_allclose(alone, fit.fitted[row], atol=1e-9, err_msg=formula)
        best = jreg.subsets(formula, frame, "rss", top=1, hierarchy=False)
        assert_allclose([best.table.rss[0], best.best.rss], fit.rss, atol=1e-8, err_msg=formula)
        try:
            coef = jreg.lm(formula, in_chunks(frame)).coef
        except jreg.InputError:
            continue
        assert_series_equal(coef, fit.coef, rtol=1e-6, atol=1e-8, obj=formula)
        chunked += 1
    assert chunked > 80


@pytest.mark.parametrize(
    ("right", "rss", "names"),
    [
        ("manual/wt", 188.01, ["Intercept", "manual", "manual[False]:wt", "manual[True]:wt"]),
        ("0 + manual", 720.90, ["manual[False]", "manual[True]"]),
        ("wt:manual", 269.76, ["Intercept", "wt:manual[False]", "wt:manual[True]"]),
        ("wt * manual", 188.01, ["Intercept", "wt", "manual", "wt:manual"]),
    ],
)
@pytest.mark.parametrize("dtype", [bool, "boolean", object, "bool[pyarrow]"])
def test_a_logical_is_a_factor(cars, right, rss, names, dtype):
    frame = cars.astype({"manual": dtype})
    theirs = smf.ols(f"mpg ~ {right}", cars).fit()
    for data in (frame, in_chunks(frame)):
        fit = jreg.lm(f"mpg ~ {right}", data)
        assert fit.coef.index.tolist() == names
        assert fit.rss == pytest.approx(rss, abs=0.005)
        assert_allclose(fit.predict(frame), theirs.fittedvalues)


def test_a_logical_is_a_number_elsewhere(cars):
    assert_allclose(jreg.lm("manual ~ wt", cars).coef, jreg.lm("am ~ wt", cars).coef)
    curves = (jreg.polynomial(f"mpg ~ wt + {name}", cars, 2).fit(2) for name in ("manual", "am"))
    assert_allclose(*(curve.fitted for curve in curves))
    many = "mpg ~ 0 + manual + wt + hp + disp + drat + qsec"
    assert jreg.lm(many, cars).rank == jreg.lm(many.replace("0", "1"), cars).rank == 7
    logical, factor = (jreg.lm(f"mpg ~ wt * {g}", cars).anova(3) for g in ("manual", "C(am)"))
    assert_allclose(logical, factor)


def test_a_term_that_is_logical_in_the_first_chunk_alone(cars):
    formula = "mpg ~ 0 + ifelse(hp > 200, 2, manual)"
    frame = cars.sort_values("hp")
    assert_series_equal(jreg.lm(formula, in_chunks(frame)).coef, jreg.lm(formula, frame).coef)


@pytest.mark.parametrize(
    ("term", "slope"),
    [
        ("I((hp>120) + (wt>3) + (cyl>4))", -3.8716),
        ("pmin(wt, gear, carb)", -4.8053),
        ("I(2*hp %% 7)", -0.1822),
        ('I(cyl == "4")', 10.016),
    ],
)
def test_slopes(cars, term, slope):
    assert jreg.lm(f"mpg ~ {term}", cars).coef.iloc[1] == pytest.approx(slope, rel=3e-4)


def test_a_trimmed_mean(cars):
    trimmed, plain = (jreg.lm(f"mpg ~ {x}", cars) for x in ("I(wt - mean(wt, trim=0.2))", "wt"))
    assert trimmed.coef.iloc[0] == pytest.approx(plain.predict([3.197]).item())


@pytest.mark.parametrize(
    ("term", "rows", "slope"),
    [
        ("ifelse(is.na(Solar.R), 0, Ozone > 40)", 118, 13.2868),
        ("ifelse(Month > 6, Solar.R, Ozone)", 124, 0.05316),
        ("np.where(Month > 6, Solar.R, Ozone)", 124, 0.05316),
    ],
)
def test_missing_values(air, term, rows, slope):
    for frame in (air, air.convert_dtypes()):
        fit = jreg.lm(f"Temp ~ {term}", frame)
        assert (fit.nobs, fit.coef.iloc[1]) == (rows, pytest.approx(slope, rel=1e-4))


@pytest.mark.parametrize("dtype", [object, "string", "string[pyarrow]", "category"])
def test_missing_text_drops_its_row(dtype):
    frame = pd.DataFrame({"y": [1, 2, 4, 8], "g": pd.Series(["a", None, "b", "a"], dtype=dtype)})
    fit = jreg.lm('y ~ ifelse(g == "a", 1, 0)', frame)
    assert (fit.dropped_rows.tolist(), fit.coef.tolist()) == ([1], pytest.approx([4, 0.5]))


@pytest.mark.parametrize(
    ("term", "lacking"),
    [
        ("I((Ozone > 40).astype(int))", lambda f: f.Ozone.isna()),
        ("np.digitize(Ozone, [20, 60])", lambda f: f.Ozone.isna()),
        ("Ozone.between(20, 60)", lambda f: f.Ozone.isna()),
        ("I(Ozone.fillna(0) + (Solar.R > 99))", lambda f: f["Solar.R"].isna()),
        ("Ozone.fillna(Ozone.groupby(Month).transform('mean'))", lambda f: f.Temp < 0),
        ("I((Ozone > 40).shift())", lambda f: f.Ozone.shift().isna()),
    ],
)
def test_missing_values_through_pythons_code(air, term, lacking):
    assert jreg.lm(f"Temp ~ {term}", air).dropped_rows.equals(air.index[lacking(air)])


@pytest.mark.parametrize(
    ("term", "names"),
    [
        ("cut(wt, 3)", ["[T.(2.82,4.12]]", "[T.(4.12,5.43]]"]),
        ("cut(hp, c(52, 110, 335), right=F, inc=T)", ["[T.[110,335]]"]),
        ("factor(am, labels=c('auto', 'stick'))", ["[T.stick]"]),
        ("interaction(vs, manual)", ["[T.1.FALSE]", "[T.0.TRUE]", "[T.1.TRUE]"]),
        ("ordered(cyl)", ["[.L]", "[.Q]"]),
        ("C(o, sum)", ["[S.3]", "[S.4]"]),
        ("relevel(factor(cyl), ref=3)", ["[T.4]", "[T.6]"]),
        ("relevel(factor(cyl), ref=6)", ["[T.4]", "[T.8]"]),
    ],
)
def test_levels(cars, term, names):
    fit = jreg.lm(f"mpg ~ {term}", cars)
    start = len(fit.formula) - len("mpg ~ ")
    assert [name[start:] for name in fit.coef.index[1:]] == names


@pytest.mark.parametrize(
    "case", from_r("bases"), ids=lambda case: case["formula"].removeprefix("mpg ~ ")
)
def test_bases_have_rs_coefficients(cars, case):
    fit = jreg.lm(case["formula"], cars)
    assert_allclose(fit.coef, case["coef"], rtol=1e-8)
    new = cars[:4].assign(wt=[0.5, 2, 5, 7])
    assert_allclose(fit.predict(new), case["predicted"], rtol=1e-8)


@pytest.mark.parametrize(
    ("wrong", "message", "remedy", "same_as"),
    [
        ("relevel(o, ref=3)", "ref='5' or ref='3'", "relevel(o, ref='5')", "C(o, Treatment(5))"),
        ("as.numeric(o)", r"as.numeric\(as.character", "as.numeric(as.character(o))", "gear"),
        ("as.numeric(o)", r"as.integer\(f\)", "as.integer(o)", "I(gear - 2)"),
        ("ifelse(vs, o, 0)", r"as.integer\(f\)", "ifelse(vs, as.integer(o), 0)", "I(vs*(gear-2))"),
        ("I(wt - wt[2])", r"iloc\[1\]", "I(wt - wt.iloc[1])", "I(wt - 2.875)"),
        ("I(cyl == c(4, 6))", "%in%", "I(cyl %in% c(4, 6))", "I(cyl < 8)"),
        ("cyl %in% c(4, 6)", r"I\(x %in%", "I(cyl %in% c(4, 6))", "I(cyl < 8)"),
        ("I(cyl == '4.0')", "unquoted", "I(cyl == 4.0)", "I(cyl < 5)"),
        ("I(2 < wt < 3)", "a < x & x < b", "I(2 < wt & wt < 3)", "I((wt > 2) * (wt < 3))"),
        ("I(factor(cyl) > 4)", r"ordered\(\)", "I(ordered(factor(cyl)) > 4)", "I(cyl > 4)"),
        ("ifelse(TRUE, wt, hp)", "np.where", "np.where(TRUE, wt, hp)", "wt"),
        ("I(wt if vs else hp)", "ifelse", "ifelse(vs, wt, hp)", "I(vs * wt + (1 - vs) * hp)"),
        ("poly(wt, 2)[, 1]", r"poly\(x, 2\)\[1\]", "poly(wt, 2)[1]", "poly(wt, 1)"),
        ("factor(vs:am)", "interaction", "interaction(vs, am)", "factor(vs + 2 * am)"),
        ("(1 + vs):wt", r"b \+ a:b", "wt + vs:wt", "wt + I(vs * wt)"),
        ("hp - offset(wt)", r"offset\(-x\)", "hp + offset(-wt)", "hp + offset(0 - wt)"),
        ("wt | cyl", r"random effects.*x \+ factor\(g\)", "wt + factor(cyl)", "wt + C(cyl)"),
        ("wt + (1 | cyl)", r"factor\(g\) / x", "factor(cyl) / wt", "C(cyl) + C(cyl):wt"),
        ("vs | am", r"I\(a \| b\)", "I(vs | am)", "pmax(vs, am)"),
        ("cbind(wt, hp)", "a \\+ b", "wt + hp", "np.column_stack([wt, hp])"),
        ("C(o, contr.sum(3))", r"C\(g, contr.sum\)", "C(o, contr.sum)", "C(o, Sum)"),
        ("C(o, contr.treatment(3, base=2))", "base=2", "C(o, base=2)", "C(o, Treatment(4))"),
        ("stats::lag(wt)", "function alone", "lag(wt)", "wt.shift()"),
        ("s(wt)", r"ns\(x, df=4\)", "ns(wt, df=4)", "ns(wt, 4)"),
        ("rank(wt)", r"x.rank\(\)", "wt.rank()", "I(wt.rank())"),
    ],
)
def test_a_remedy_works(cars, wrong, message, remedy, same_as):
    cars = cars.reset_index(drop=True)
    with pytest.raises(jreg.FormulaError, match=message):
        jreg.lm(f"mpg ~ {wrong}", cars)
    assert_allclose(*(jreg.lm(f"mpg ~ {right}", cars).coef for right in (remedy, same_as)))


@pytest.mark.parametrize(
    ("wrong", "message", "remedy"),
    [
        ("cut(wt, 3)", "Give the breaks", "cut(wt, c(0, 3, 10))"),
        ("ns(wt, 3)", "Fix the knots", "ns(wt, knots=c(2, 5), Boundary.knots=c(0, 10))"),
        ("interaction(vs, am)", r"factor\(a\) \* factor\(b\)", "factor(vs) * factor(am)"),
        ("relevel(factor(cyl), 2)", "in quotes", "relevel(factor(cyl), '6')"),
        ("C(relevel(o, '4'), Sum)", "list the levels", "C(o, Sum, levels=c(4, 3, 5))"),
        ("factor(am, labels=1:2)", "give levels= too", "factor(am, levels=0:1, labels=1:2)"),
        ("as.integer(factor(cyl))", "List them all", "as.integer(factor(cyl, levels=c(4, 6, 8)))"),
        ("as.numeric(t)", r"as.POSIXct\(x\)", "as.numeric(as.POSIXct(t))"),
    ],
)
def test_a_remedy_for_chunks_works(cars, wrong, message, remedy):
    hours = np.append(24 * np.arange(16), 400 + np.arange(16))
    frame = cars.sort_values("cyl").assign(t=pd.Timestamp("2020") + pd.to_timedelta(hours, "h"))
    with pytest.raises(jreg.InputError, match=message):
        jreg.lm(f"mpg ~ {wrong}", in_chunks(frame))
    formula = f"mpg ~ {remedy}"
    assert_series_equal(jreg.lm(formula, in_chunks(frame)).coef, jreg.lm(formula, frame).coef)


@pytest.mark.parametrize(
    "term", ["I({} > 'B')", "as.integer({})", "I(factor({}, labels=1:3) == 3)"]
)
def test_an_order_that_turns_on_capitals_must_be_stated(cars, term):
    frame = cars.assign(g=cars.cyl.map({4: "a", 6: "B", 8: "c"}))
    with pytest.raises(jreg.FormulaError, match=r"capitals.*ordered\(g, levels="):
        jreg.lm(f"mpg ~ {term.format('ordered(g)')}", frame)
    fit = jreg.lm("mpg ~ " + term.format("ordered(g, levels=c('a', 'B', 'c'))"), frame)
    expected = jreg.lm("mpg ~ cyl" if "integer" in term else "mpg ~ I(cyl == 8)", frame)
    assert fit.rss == pytest.approx(expected.rss)


def test_several_responses(cars):
    with pytest.raises(jreg.FormulaError, match=r"one response at a time.*for each response"):
        jreg.lm("cbind(mpg, hp) ~ wt", cars)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("I(wt - mean(wt, weights=hp))", "'weights' is not one that it takes"),
        ("I(wt - mean(wt, hp))", "trim"),
        ("I(wt - max(wt, na=TRUE))", "'na' is not one"),
        ("I(wt - sd(wt, TRUE, 2))", "too many arguments"),
        ("sqrt(wt, hp)", "too many arguments"),
        ("I(wt, hp)", "too many arguments"),
        ("ifelse(vs, wt)", "lacks the argument 'no'"),
        ("bs(wt, d=4)", "ambiguous"),
        ("bs(wt, df=4, df=5)", "df"),
        ("bs(wt, df=6, knots=3)", "not both"),
        ("factor(cyl, exclude=4)", "'exclude' is not one"),
        ("factor(cyl, labels=c('a', 'b'))", "2 labels"),
        ("C(o, sum, base=2)", "for treatment contrasts"),
        ("poly(wt, hp, degree=2)", "one variable"),
        ("as.numeric(wt, units='days')", "units="),
    ],
)
def test_an_argument_is_used_or_refused(cars, term, message):
    with pytest.raises(jreg.FormulaError, match=message):
        jreg.lm(f"mpg ~ {term}", cars)


def test_a_summary_of_missing_values(air):
    passing = jreg.lm("Temp ~ I(Ozone > mean(Ozone))", air)
    assert_allclose(passing.coef, jreg.lm("Temp ~ I(Ozone > 42.13)", air).coef)
    formula = "Temp ~ ifelse(is.na(Ozone), mean(Ozone{}), Ozone)"
    with pytest.raises(jreg.FormulaError, match=r"na.rm=TRUE.*na.rm=FALSE"):
        jreg.lm(formula.format(""), air)
    assert jreg.lm(formula.format(", na.rm=TRUE"), air).nobs == 153
    assert jreg.lm(formula.format(", na.rm=FALSE"), air).nobs == 116


def test_a_level_that_r_would_lose_is_kept_with_a_warning(cars):
    with pytest.warns(UserWarning, match="every level of o.*With wt among") as warned:
        fit = jreg.lm("mpg ~ wt:hp + wt:o", cars)
    assert warned[0].filename == __file__
    assert fit.rss == pytest.approx(smf.ols("mpg ~ wt:hp + wt:o", cars).fit().ssr)
    assert fit.rss == pytest.approx(jreg.lm("mpg ~ wt + wt:hp + wt:o", cars).rss)


def test_long_identifiers_and_codes_stay_apart():
    ids = pd.array([2**53, 2**53 + 1, None, 2**53 + 1, 2**53], "Int64")
    frame = pd.DataFrame({"y": [1, 5, 9, 7, 3], "id": ids, "zip": ["02134", "02135"] * 2 + [None]})
    for term in ("I(id == 9007199254740993)", "interaction(id)", "I(zip == '02135')"):
        assert jreg.lm(f"y ~ {term}", frame).coef.iloc[1] == pytest.approx(
            1 if "zip" in term else 4
        )
    assert jreg.lm("y ~ I(id %in% c(9007199254740993, 1))", frame).coef.iloc[0] == pytest.approx(
        13 / 3
    )
    assert jreg.lm("y ~ as.numeric(zip)", frame).coef.tolist() == pytest.approx([-2129, 1])


def test_rs_functions_in_a_lambda(cars):
    within = cars.groupby("cyl").wt.transform(lambda own: (own - own.mean()) / own.std())
    fit = jreg.lm("mpg ~ wt.groupby(cyl).transform(lambda own: scale(own))", cars)
    assert_allclose(fit.coef, jreg.lm(within, cars.mpg).coef)


def test_the_callers_own_cut_is_used(cars):
    cut = pd.cut  # noqa: F841
    assert jreg.lm("mpg ~ cut(wt, bins=3)", cars).rank == 3


STORED = pickle.loads(
    gzip.decompress((ROOT / "tests/reference/terms-0.2.0.pickle.gz").read_bytes())
)


@pytest.mark.parametrize("name", STORED)
def test_terms_that_release_0_2_0_stored(name):
    packed, coef, predicted = STORED[name]
    result = pickle.loads(packed)
    if name == f"polynomial {stored_terms.CURVES[-1]}":
        with pytest.raises(jreg.FormulaError, match=r"I\(x \+ .*another meaning"):
            result.fit(2)
        return
    fit = result.fit(2) if name.startswith("polynomial ") else result
    assert_allclose(fit.coef, coef, rtol=1e-10)
    if predicted is None:
        with pytest.raises(jreg.FormulaError, match=name.partition("(")[0]):
            fit.predict(stored_terms.NEW)
    else:
        assert_allclose(fit.predict(stored_terms.NEW), predicted, rtol=1e-10)


def test_an_undefined_value_is_not_dropped_as_missing_text(cars):
    # R would make "NaN" a level.
    with pytest.raises(jreg.FormulaError, match="undefined in rows"):
        jreg.lm("mpg ~ as.character(am / vs)", cars)
