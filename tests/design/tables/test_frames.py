"""Frames as people really have them, through each verb."""

import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import jreg
from tests.design.conftest import VERBS, numbers_of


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
        lambda f: pl.from_pandas(f).lazy().cast({"g": pl.Categorical, "k": pl.Int8}),
        lambda f: pl.from_pandas(f).cast({"g": pl.Enum(["p", "q", "r"]), "flag": pl.Boolean}),
        pa.Table.from_pandas,
        lambda f: pa.RecordBatch.from_pandas(f.astype({"g": "category"})),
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
def test_any_name_works_under_the_dot(clean, name):
    renamed = clean.rename(columns={"a": name})
    for figures in map(numbers_of, VERBS):
        assert_allclose(figures("y ~ .", renamed), figures("y ~ .", clean))
    fit = jreg.subsets("y ~ .", renamed, include=[name]).best
    assert fit.coef.index.is_unique
    if name != "":
        assert_allclose(jreg.lm(fit.formula, renamed.dropna()).coef, fit.coef)
    assert_allclose(fit.predict(renamed.dropna()), fit.fitted)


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
    shuffled = clean.set_axis(clean.index[::-1])
    for unlabelled in (pl.from_pandas(clean.k), pa.array(clean.k)):
        assert_allclose(figures("y ~ . - k", shuffled, weights=unlabelled), expected)


@pytest.mark.parametrize("verb", [verb for verb in VERBS if verb != "cross_validate"])
def test_arrays(verb, clean):
    figures, clean = numbers_of(verb), clean.dropna()
    X = clean[["a", "k"]]
    expected = figures("y ~ a + k", clean)
    for arrays in [(X, clean.y), (X.to_numpy(), clean.y), (X, clean.y[::-1]), (X, clean[["y"]])]:
        assert_allclose(figures(*arrays), expected)
    assert_allclose(figures(X.to_numpy().tolist(), clean.y.tolist()), expected)
    assert_allclose(figures(X.rename(columns={"a": "y"}), clean.y), expected)
    if verb not in ("polynomial", "vif", "conditioning"):
        assert_allclose(figures(X, clean.y, intercept=False), figures("y ~ 0 + a + k", clean))
    for other in (pl.from_pandas(clean), pa.Table.from_pandas(clean)):
        for arrays in [(X, other["y"]), (other.select(["a", "k"]), clean.y)]:
            assert_allclose(figures(*arrays), expected)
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


def test_polars_levels_and_predictions(clean):
    frame = pl.from_pandas(clean).cast({"g": pl.Enum(["r", "unused", "p", "q"])})
    fit = jreg.lm("y ~ a + g", frame)
    assert fit.coef.index.tolist() == ["Intercept", "a", "g[T.p]", "g[T.q]"]
    assert_allclose(fit.predict(frame.lazy()), jreg.lm("y ~ a + g", clean).predict(clean))
    labels = np.arange(40) % 4
    found = jreg.cross_validate("y ~ a + g", frame, pl.Series(labels))
    assert_allclose(found, jreg.cross_validate("y ~ a + g", clean, labels))
    predictors = frame.select("a", "k").lazy()
    assert_allclose(jreg.vif(predictors), jreg.vif(clean[["a", "k"]]))


def test_polars_needs_no_pyarrow():
    script = """if True:
        import sys
        sys.modules["pyarrow"] = None
        import jreg, polars as pl
        frame = pl.DataFrame({"g": ["b", "a", "b", "a", None], "y": [3, 1, 5, 1, 9]})
        print(*jreg.lm("y ~ g", frame.cast({"g": pl.Categorical})).coef.round(9))
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "1.0 3.0"


def test_a_fixed_design_for_simulation(clean):
    X = clean[["a", "k"]].dropna()
    expected = jreg.simulate([1, 0], X=X, reps=50).table
    for other in (pl.from_pandas(X), X.astype(object)):
        pd.testing.assert_frame_equal(jreg.simulate([1, 0], X=other, reps=50).table, expected)
    with pytest.raises(jreg.DataError, match="'k' is mostly numbers"):
        jreg.simulate([1, 0], X=X.assign(k=["?", *X.k[1:]]))


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f.assign(y=2.5),
        lambda f: f.assign(a=2.5),
        lambda f: f.assign(y=2 * f.a - 1),
        lambda f: f[:3],
        lambda f: f[:1],
    ],
)
@pytest.mark.parametrize("verb", VERBS)
def test_degenerate_data_never_follows_rounding(verb, clean, change):
    def outcome(frame):
        try:
            result = VERBS[verb]("y ~ a + flag + k", frame)
        except jreg.InputError as error:
            return str(error)
        table = result if isinstance(result, pd.DataFrame) else result.table
        chosen = table.terms.tolist() if "terms" in table and verb != "bootstrap" else None
        return chosen, table.shape, table.isna().to_numpy().tolist()

    frame = change(clean)
    assert outcome(frame) == outcome(frame.assign(y=frame.y * 0.7, a=frame.a * 1.1, k=frame.k / 3))


def test_a_polars_x_is_matched_to_a_shuffled_y_by_position(clean):
    shuffled = clean.sample(frac=1, random_state=0)
    fit = jreg.lm(pl.from_pandas(shuffled[["a"]]), shuffled.y)
    pd.testing.assert_series_equal(fit.residuals, jreg.lm("y ~ a", shuffled).residuals)
