"""Formulas pasted from R, and formulas written for statsmodels."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats  # noqa: F401

import jreg


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "x": rng.uniform(1, 5, 30),
            "k": rng.integers(1, 9, 30),
            "g": np.resize(["a", "b", "c"], 30),
            "y": rng.normal(size=30),
        }
    )


def by_hand(frame, *columns):
    X = np.column_stack([np.ones(len(frame)), *columns])
    return np.linalg.lstsq(X, frame.y, rcond=None)[0]


@pytest.mark.parametrize(
    ("written", "column"),
    [
        ("I(x^2)", lambda f: f.x**2),
        ("I(k^2)", lambda f: f.k**2),
        ("I(2*k^2)", lambda f: 2 * f.k**2),
        ("I((2*k)^2)", lambda f: 4 * f.k**2),
        ("I(k^-1)", lambda f: 1 / f.k),
        ("I(x^0.5 + 1e-1)", lambda f: f.x**0.5 + 0.1),
        ("{x**2}", lambda f: f.x**2),
        ("I(k %% 3)", lambda f: f.k % 3),
        ("I(g == 'b')", lambda f: f.g == "b"),
        ("I((x > 2) & ~(k > 4))", lambda f: (f.x > 2) & (f.k <= 4)),
        ("I(!(x > 2))", lambda f: f.x <= 2),
        ("I(x - mean(x))", lambda f: f.x - f.x.mean()),
        ("I(scale(x) + scale(x)^2)", lambda f: (z := (f.x - f.x.mean()) / f.x.std()) + z**2),
        ("np.log(x)", lambda f: np.log(f.x)),
        ("I(x.clip(2, 4))", lambda f: f.x.clip(2, 4)),
        ("Q('x')", lambda f: f.x),
    ],
)
def test_transforms(frame, written, column):
    fit = jreg.lm(f"y ~ {written}", frame)
    assert_allclose(fit.coef, by_hand(frame, column(frame)))
    assert_allclose(fit.predict(frame[:3]), fit.fitted[:3])
    assert_allclose(jreg.lm(fit.formula, frame).coef, fit.coef)


@pytest.mark.parametrize(
    "terms",
    [
        "C(g) + np.log(x) + I(x**2)",
        "C(g, Sum) * x",
        "C(g, Treatment('b')) + C(k)",
        "C(g, Treatment(reference='c')) + standardize(x) + center(k)",
        "C(g, levels=['c', 'a', 'b']) - 1",
        "bs(x, df=5)",
    ],
)
def test_statsmodels_formulas(frame, terms):
    ours, theirs = jreg.lm(f"y ~ {terms}", frame), smf.ols(f"y ~ {terms}", frame).fit()
    assert_allclose(np.sort(ours.coef), np.sort(theirs.params))
    assert_allclose(ours.predict(frame[3:9]), theirs.predict(frame[3:9]))


def test_names(frame):
    fit = jreg.lm("y ~ g * x + I(x^2) + as.factor(k > 4) + poly(k, 2, raw = TRUE)", frame)
    assert fit.coef.index.tolist() == [
        "Intercept",
        "g[T.b]",
        "g[T.c]",
        "x",
        "I(x ** 2)",
        "as.factor(k > 4)[T.True]",
        "poly(k, 2, raw=TRUE)[1]",
        "poly(k, 2, raw=TRUE)[2]",
        "g[T.b]:x",
        "g[T.c]:x",
    ]


@pytest.mark.parametrize("terms", ["I(big^5)", "I(big**5)", "I(big*big*big*big*big)"])
def test_integer_powers_do_not_overflow(frame, terms):
    frame["big"] = frame.k * 100_000
    slope = by_hand(frame, frame.k**5)[1] / 1e25
    assert_allclose(jreg.lm(f"y ~ {terms}", frame).coef.iloc[1], slope)
    raw = jreg.lm("y ~ poly(big, 5, raw=TRUE)", frame)
    assert_allclose(raw.fitted, jreg.lm("y ~ poly(k, 5)", frame).fitted, rtol=1e-8)


def test_the_responses_column_is_left_out_of_the_dot(frame):
    frame = frame.rename(columns={"x": "Solar.R"})
    for response in ("log(`Solar.R` + 10)", "log(Solar.R + 10)"):
        assert jreg.lm(f"{response} ~ .", frame).formula == "log(Solar.R + 10) ~ k + g + y"


@pytest.mark.parametrize("term", ["scale(x)", "center(x)", "poly(x, 2)", "I(x > 2)", "bs(x, df=4)"])
def test_one_missing_value_drops_one_row(frame, term):
    frame.loc[4, "x"] = np.nan
    fit = jreg.lm(f"y ~ {term}", frame)
    assert fit.dropped_rows.tolist() == [4]
    assert_allclose(fit.coef, jreg.lm(f"y ~ {term}", frame.dropna()).coef)
    assert fit.predict(frame).isna().tolist() == [row == 4 for row in range(30)]


def test_transforms_that_fill_or_make_gaps(frame):
    assert jreg.lm("y ~ lag(x)", frame).dropped_rows.tolist() == [0]
    frame.loc[4, "x"] = np.nan
    assert jreg.lm("y ~ is.na(x) + x.fillna(0)", frame).nobs == 30


def test_a_category_with_no_rows_is_dropped(frame):
    frame["g"] = pd.Categorical(frame.g, categories=["unused", "b", "a", "c"])
    frame.loc[frame.g == "c", "y"] = np.nan
    assert jreg.lm("y ~ g", frame).coef.index.tolist() == ["Intercept", "g[T.a]"]


@pytest.mark.parametrize(
    ("term", "level"), [("g", "'new'"), ("C(g)", "'new'"), ("factor(k)", "99")]
)
def test_a_new_level_at_prediction(frame, term, level):
    fit = jreg.lm(f"y ~ {term}", frame)
    with pytest.raises(jreg.DataError, match=f"[gk].*has the level {level}"):
        fit.predict(pd.DataFrame({"g": ["a", "new"], "k": [1, 99]}))


def test_missing_values_at_prediction(frame):
    fit = jreg.lm("y ~ x + g + factor(k)", frame)
    new = frame[:4].astype({"k": float}).set_axis(list("pqrs"))
    new.loc["q", "x"], new.loc["r", "g"], new.loc["s", "k"] = np.nan, None, np.nan
    expected = pd.Series([fit.fitted[0], np.nan, np.nan, np.nan], index=new.index, name="fit")
    pd.testing.assert_series_equal(fit.predict(new), expected)
    assert fit.predict(new[:0]).empty


def test_poly_predicts_in_the_training_basis(frame):
    grid = pd.DataFrame({"x": np.linspace(-3, 9, 7)})
    expected = np.polyval(np.polyfit(frame.x, frame.y, 2), grid.x)
    assert_allclose(jreg.lm("y ~ poly(x, 2)", frame).predict(grid), expected)


def test_the_callers_variables_are_captured(frame):
    import numpy as numerics  # noqa: F401

    degree, c = 2, [3.0]  # noqa: F841
    fit = jreg.lm("y ~ poly(x, degree, raw=T) + numerics.exp(k - c[0])", frame)
    assert_allclose(fit.coef, by_hand(frame, frame.x, frame.x**2, np.exp(frame.k - 3)))
    c[0] = 100.0
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(frame), fit.fitted)


def test_a_column_may_share_a_functions_name(frame):
    renamed = frame.rename(columns={"x": "log", "k": "T", "g": "C"})
    expected = jreg.lm("y ~ log(x) + I(k^2) + g", frame).coef
    assert_allclose(jreg.lm("y ~ log(log) + I(T^2) + C(C)", renamed).coef, expected)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + x^2", r"I\(x\^2\)"),
        ("y ~ x**2", r"I\(x\^2\)"),
        ("y ~ log(x)^2", r"I\(log\(x\)\^2\)"),
        ("x + k", "response ~ terms"),
        ("~ x", "response ~ terms"),
        ("y ~ x ~ k", "response ~ terms"),
        ("y ~ x +", "Cannot read"),
        ("y ~ (x + k", "Cannot read"),
        ("y ~ log(x", "Cannot read"),
        ("y ~ x | g", "Cannot read"),
        ("y ~ x k", "Cannot read"),
        ("y ~ 2:x", "number cannot multiply"),
        ("y ~ lgo(x)", "'lgo'.*Did you mean 'log'"),
        ("y ~ log(xx)", "'xx'.*Did you mean 'x'"),
        ("y ~ . - kk", "'kk'.*Did you mean 'k'"),
        ("y ~ y + x", "is the response"),
        ("g ~ x", "response 'g' must be numeric"),
        ("y ~ log(g)", r"Cannot evaluate log\(g\)"),
        ("y ~ factor(sign(log(x - 2)))", "undefined in rows"),
        ("y ~ poly(k, 12)", "distinct values"),
        ("y ~ offset(k):x", "offset"),
        ("y ~ factor(g, levels=c('a', 'b'))", "does not list 'c'"),
        ("y ~ relevel(g, 'z')", "'z'"),
    ],
)
def test_errors(frame, formula, message):
    with pytest.raises(jreg.InputError, match=message):
        jreg.lm(formula, frame)


def test_sums_and_differences_of_thousands_of_terms():
    names = [f"c{j}" for j in range(2000)]
    frame = pd.DataFrame(np.eye(3, 2001), columns=[*names, "y"])
    written = "y ~ " + " + ".join(names) + " - " + " - ".join(names[1:-1]) + " + c7 + c0"
    assert jreg.lm(written, frame).formula == "y ~ c0 + c1999 + c7"


@pytest.mark.parametrize(
    "term",
    [
        "I(wt - min(wt))",
        "I(wt / max(wt, na.rm=TRUE))",
        "I((wt - wt.mean()) / np.std(wt))",
        "I(wt > wt.quantile(0.3))",
        "I(np.digitize(wt, np.quantile(wt, [0.2, 0.7])))",
        "C(wt.round())",
    ],
)
def test_a_summary_keeps_its_training_value(cars, term):
    fit = pickle.loads(pickle.dumps(jreg.lm(f"mpg ~ {term}", cars)))
    for rows in (1, 2, 5):
        np.testing.assert_allclose(fit.predict(cars.tail(rows)), fit.fitted.tail(rows))


@pytest.mark.parametrize(
    "term", ["wt.rank()", "stats.zscore(wt)", "C(pd.qcut(wt, 3, labels=False))"]
)
def test_code_that_needs_the_other_rows_predicts_only_the_training_rows(cars, term):
    fit = jreg.lm(f"mpg ~ I({term})", cars)
    np.testing.assert_allclose(fit.predict(cars), fit.fitted)
    with pytest.raises(jreg.FormulaError, match="depends on the other rows"):
        fit.predict(cars.head(12))


@pytest.mark.parametrize(
    ("right", "hint"),
    [
        ("cars$wt", "column alone"),
        ("wt + (1 | cyl)", "random effects"),
    ],
)
def test_r_syntax_that_is_missing_names_its_equivalent(cars, right, hint):
    with pytest.raises(jreg.InputError, match=hint):
        jreg.lm(f"mpg ~ {right}", cars)


def test_the_equivalents_work(cars):
    right = "I(cyl.isin(c(4, 6))) + cr(wt, df=4, constraints='center') + pd.cut(hp, [0, 100, 400])"
    assert jreg.lm(f"mpg ~ {right}", cars).rank == 7


def test_arguments_in_the_wrong_place(cars):
    fit = jreg.lm("mpg ~ wt", cars)
    assert fit.predict([3, 4]).tolist() == fit.predict({"wt": [3, 4]}).tolist()
    with pytest.raises(jreg.InputError, match=r"found Fit\. Pass its \.formula"):
        jreg.stepwise(fit, cars)
    with pytest.raises(jreg.InputError, match="found Subsets"):
        jreg.vif(jreg.subsets("mpg ~ wt", cars))
    with pytest.raises(jreg.InputError, match="X comes first"):
        jreg.lm(cars.mpg, cars[["wt", "hp"]])


def test_high_orders_of_interaction_expand_or_are_refused():
    frame = pd.DataFrame(np.eye(3, 41), columns=[*(f"c{j}" for j in range(40)), "y"])
    assert len(jreg.lm("y ~ .^99", frame.iloc[:, -4:]).coef) == 2**3
    with pytest.raises(jreg.TooLargeError, match="100,000 terms"):
        jreg.lm("y ~ .^4", frame)
