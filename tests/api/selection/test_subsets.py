"""The options, results and refusals of a search."""

import itertools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import model_selection
from sklearn.linear_model import LinearRegression

import jreg
from tests.data import packaged
from tests.problems import awkward, plain


def all_terms(*args, **kwargs):
    return set(jreg.subsets(*args, top=None, **kwargs).table.terms)


def test_the_main_job(hitters):
    found = jreg.subsets("Salary ~ .", hitters, criterion="cv")
    columns = "terms size rss r2 adj_r2 aic aicc bic cp cv max_vif condition delta"
    assert found.table.columns.tolist() == columns.split()
    assert (found.n_models, found.exact, found.method) == (2**19, True, "enumerate")
    assert (found.device, found.nobs, len(found.dropped_rows)) == ("cpu", 263, 59)
    assert found.table.cv.is_monotonic_increasing
    for row in found.table.itertuples():
        fit = found.fit(row.Index)
        assert fit.formula == "Salary ~ " + " + ".join(row.terms)
        assert_allclose(
            [fit.rss, fit.aic, fit.aicc, fit.bic], [row.rss, row.aic, row.aicc, row.bic]
        )
    assert found.best.predict(hitters).notna().all()


def test_every_model_uses_the_same_rows():
    air = packaged("datasets", "airquality")
    found = jreg.subsets("Ozone ~ .", air, top=None)
    assert {found.fit(row).nobs for row in range(32)} == {111}
    assert "111 rows (42 dropped" in repr(found)
    assert jreg.subsets("Ozone ~ .", air, exclude="Solar.R").nobs == 116


def test_an_aliased_column_does_not_hide_the_best_term():
    rng = np.random.default_rng(0)
    a, b, c, e, noise = rng.normal(size=(5, 50))
    frame = pd.DataFrame({"a": a, "b": b, "ab": a + b, "c": c, "e": e, "y": 5 * c + noise})
    found = jreg.subsets("y ~ .", frame, "rss", 1, per_size=True)
    assert found.table["size"].tolist() == [0, 1, 2, 3, 4]
    assert_allclose(found.fit(1).coef, jreg.lm("y ~ c", frame).coef)
    table = jreg.subsets("y ~ .", frame, "rss", 3).table
    assert table.terms.tolist() == [
        ("a", "b", "c", "e"),
        ("a", "ab", "c", "e"),
        ("b", "ab", "c", "e"),
    ]


def test_a_term_that_a_later_factor_spans_is_left_out(cars):
    cars["six"] = cars.cyl == 6
    assert all_terms("mpg ~ six + factor(cyl)", cars) == {(), ("six",), ("factor(cyl)",)}
    assert ("six", "factor(cyl)") in all_terms("mpg ~ six + factor(cyl)", cars, include="six")


def test_a_constant_predictor_is_never_chosen(cars):
    assert all_terms("mpg ~ wt + one + kind", cars.assign(one=1, kind="car")) == {(), ("wt",)}


def test_no_intercept(cars):
    found = jreg.subsets("mpg ~ 0 + wt + hp + qsec", cars, top=None)
    assert found.n_models == 8
    assert found.table.rss.iloc[-1] == pytest.approx((cars.mpg**2).sum())
    assert "Intercept" not in found.best.coef


def test_no_terms(cars):
    assert jreg.subsets("mpg ~ 1", cars, method="bound").n_models == 1
    assert jreg.subsets("mpg ~ 1", cars, "cv").table.aic[0] == pytest.approx(208.7555, abs=1e-4)


def test_include_exclude_and_sizes(cars):
    found = all_terms(
        "mpg ~ .", cars, include=["cyl", "disp"], exclude=["wt"], min_size=3, max_size=4
    )
    assert len(found) == 7 + math.comb(7, 2)
    assert all({"cyl", "disp"} <= set(terms) and "wt" not in terms for terms in found)


def test_hierarchy_of_powers_and_products(cars):
    formula = "mpg ~ wt * hp + I(wt^2) + I(wt^3)"
    square, cube = "I(wt ** 2)", "I(wt ** 3)"
    powers = [(), ("wt",), ("wt", square), ("wt", square, cube)]
    expected = [*powers, *((*p, "hp") for p in powers), *((*p, "hp", "wt:hp") for p in powers[1:])]
    assert set(map(frozenset, all_terms(formula, cars))) == set(map(frozenset, expected))
    assert len(all_terms(formula, cars, hierarchy=False)) == 32
    assert min(all_terms(formula, cars, include=["hp:wt", "I(wt^2)"]), key=len) == (
        "wt",
        "hp",
        square,
        "wt:hp",
    )
    assert all_terms(formula, cars, exclude=["wt"]) == {(), ("hp",)}
    assert len(all_terms("mpg ~ log(hp) + I(log(hp)^2) + I((wt-3)^2) + I(wt-3)", cars)) == 9


@pytest.mark.parametrize(("mains", "max_size"), [(5, None), (14, 6)])
def test_counting_under_a_hierarchy(mains, max_size):
    expected = sum(
        math.comb(mains, k) * math.comb(math.comb(k, 2), pairs)
        for k in range(mains + 1)
        for pairs in range((max_size or 99) - k + 1)
    )
    assert jreg.subsets("y ~ .^2", plain(mains), max_size=max_size).n_models == expected


def test_aicc_never_picks_a_model_with_too_few_rows():
    table = jreg.subsets("y ~ .", plain(7, n=9), "aicc", top=None).table
    assert np.isinf(table.aicc).tolist() == (table["size"] >= 6).tolist()
    assert table["size"].iloc[-8:].tolist() == [6] * 7 + [7]


def test_factors_in_cp_and_vif(cars):
    table = jreg.subsets("mpg ~ factor(cyl) + hp + am", cars, "cp", min_size=3).table
    assert table.cp[0] == pytest.approx(5)
    assert table.max_vif[0] == pytest.approx(4.238903, abs=1e-6)
    two = jreg.subsets("mpg ~ factor(cyl) + hp", cars, min_size=2).table
    assert two.max_vif[0] == pytest.approx(1 / (1 - jreg.lm("hp ~ factor(cyl)", cars).r2))


@pytest.mark.parametrize("criterion", ["aic", "bic", "rss", "adj_r2", "cv"])
@pytest.mark.parametrize("p", [5, 21])
def test_exact_fits_tie_and_the_smallest_wins(criterion, p):
    frame = plain(p).sort_index(axis=1)
    frame["y"] = 2 * frame.x1 - frame.x4 / 3 + 1
    table = jreg.subsets("y ~ .", frame, criterion, top=2).table
    assert table.terms.tolist() == [("x1", "x4"), ("x0", "x1", "x4")]
    assert table[["rss", "cv", "delta"]].to_numpy().tolist() == [[0, 0, 0]] * 2


def test_per_size_best_and_a_numeric_criterion(cars):
    found = jreg.subsets("mpg ~ .", cars, math.log(32), top=2, per_size=True)
    assert found.table["size"].tolist() == [0, *np.repeat(range(1, 10), 2), 10]
    assert found.best.formula == "mpg ~ wt + qsec + am"
    assert_allclose(found.table.criterion, found.table.bic)
    assert_allclose(found.table.delta, found.table.bic - found.best.bic, atol=1e-9)


def test_candidates(cars):
    formula = "mpg ~ factor(cyl) * factor(am) + wt"
    pair = "factor(cyl):factor(am)"
    models = [["wt"], [], [pair], ["factor(am)", "factor(cyl)", pair], ("wt",), ["wt", pair]]
    found = jreg.subsets(formula, cars, candidates=models)
    assert found.n_models == len(found.table) == 5
    for row in found.table.itertuples():
        assert row.aic == pytest.approx(jreg.lm("mpg ~ " + "+".join(["1", *row.terms]), cars).aic)
    assert all_terms(formula, cars, candidates=[[], ["wt"]], include="wt") == {("wt",)}
    assert all_terms(formula, cars, candidates=[[], ["wt"]], exclude="wt") == {()}


def test_the_best_by_aic_can_be_cross_validated(hitters):
    best = jreg.subsets("Salary ~ .", hitters, top=50).table
    again = jreg.subsets("Salary ~ .", hitters, "cv", 50, candidates=best.terms).table
    assert again.terms.tolist() == best.sort_values("cv").terms.tolist()


@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.KFold(5, shuffle=True, random_state=0),
        model_selection.LeaveOneOut(),
        model_selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
        model_selection.TimeSeriesSplit(3),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
def test_scikit_learn_splitters(splitter):
    frame = plain(4, n=40)
    expected = {}
    for terms in itertools.chain(
        *(itertools.combinations(frame.columns[:-1], k) for k in range(1, 5))
    ):
        X, y = frame[list(terms)].to_numpy(), frame.y.to_numpy()
        errors = [
            y[b] - LinearRegression().fit(X[a], y[a]).predict(X[b]) for a, b in splitter.split(X)
        ]
        expected[terms] = np.mean(np.concatenate(errors) ** 2)
    table = jreg.subsets("y ~ .", frame, "cv", 3, min_size=1, folds=splitter).table
    assert table.terms.tolist() == sorted(expected, key=expected.get)[:3]
    assert_allclose(table.cv, sorted(expected.values())[:3])


def test_folds_by_count_label_or_column(cars):
    cars.iloc[2, 0] = np.nan
    labels = np.resize(list("abc"), 32)

    def cv(data=cars, **options):
        return jreg.subsets("mpg ~ .", data, "cv", **options).table.cv

    assert_allclose(cv(cars.assign(fold=labels), folds="fold"), cv(folds=labels))
    assert_allclose(cv(folds=np.delete(labels, 2)), cv(folds=labels))
    assert_allclose(cv(folds=31), cv(folds="loo"))
    assert cv(seed=1).equals(cv(seed=1))
    assert not cv(seed=1).equals(cv(seed=2))


def test_zero_weights_count_for_nothing(cars):
    weights, labels = (np.arange(32) >= 5) * cars.wt, np.arange(32) % 4
    for whole, part in [("loo", "loo"), (labels, labels[5:])]:
        kept = jreg.subsets("mpg ~ .", cars[5:], "cv", weights=weights[5:], folds=part)
        found = jreg.subsets("mpg ~ .", cars, "cv", weights=weights, folds=whole)
        pd.testing.assert_frame_equal(found.table, kept.table)


def test_an_offset(cars):
    found = jreg.subsets("mpg ~ wt + qsec + offset(hp / 100)", cars)
    assert_allclose(found.table.aic, jreg.subsets("mpg - hp / 100 ~ wt + qsec", cars).table.aic)
    assert found.best.formula.endswith("offset(hp / 100)")


def test_pickling_and_printing(cars):
    found = jreg.subsets("mpg ~ .", cars.rename(columns={"wt": "<i>wt"}), top=40)
    again = pickle.loads(pickle.dumps(found))
    assert again.table.equals(found.table)
    assert again.best.aic == found.best.aic
    assert repr(found).startswith("Best by aic: mpg ~ `<i>wt` + qsec + am\n1,024 models on 32 rows")
    assert "<i>" not in found._repr_html_()
    with pytest.raises(jreg.InputError, match="0 to 39"):
        found.fit(40)


@pytest.mark.parametrize(
    ("p", "formula", "options", "message"),
    [
        (60, "y ~ .", {"method": "enumerate"}, f"{2**60:,} models.*max_size"),
        (42, "y ~ .", {"criterion": "cv", "method": "enumerate"}, f"{2**42:,} models.*'auto'"),
        (30, "y ~ .^2", {"criterion": "cv", "max_size": 30}, "about .* models"),
        (500, "y ~ .", {"criterion": "cv"}, r"about .*e\+1\d\d models.*max_size \(5 or less"),
        (25, "y ~ .", {"top": None}, f"{2**25:,} models.*smaller top"),
    ],
)
def test_too_large(p, formula, options, message):
    with pytest.raises(jreg.TooLargeError, match=message):
        jreg.subsets(formula, plain(p), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "AIC!"}, "criterion must be one of"),
        ({"criterion": -1}, "criterion must be one of"),
        ({"top": 0}, "top must be"),
        ({"top": 2.5}, "top must be"),
        ({"method": "fast"}, "method must be"),
        ({"max_vif": 0.5}, "max_vif must be"),
        ({"include": ["weight"]}, "include names 'weight'"),
        ({"exclude": ["qsce"]}, "Did you mean 'qsec'"),
        ({"include": "wt", "exclude": "wt"}, "conflict over 'wt'"),
        ({"include": ["wt", "hp"], "max_size": 1}, "Raise max_size"),
        ({"include": ["wt", "hp"], "exclusive": [["wt", "hp"]]}, "only one of them"),
        ({"exclusive": ["wt", "hp"]}, "groups of terms"),
        ({"exclusive": [["wt", "hp"]], "min_size": 10}, "No model meets"),
        ({"include": ["cyl", "disp"], "max_vif": 2}, "VIF above max_vif=2"),
        ({"min_size": 11}, "only 10 terms"),
        ({"candidates": ["wt", "hp"]}, "list of models"),
        ({"candidates": [["wt"]], "min_size": 2}, "None of"),
        ({"folds": 1}, "folds must be between"),
        ({"folds": 33}, "folds must be between"),
        ({"folds": "lo"}, "folds must be a count"),
        ({"folds": 2.5}, "folds must be a count"),
        ({"folds": [0, 1]}, "folds has 2 values"),
        ({"folds": [0] * 32}, "at least two labels"),
        ({"folds": [None] + [0, 1] * 15 + [1]}, "no label in rows 'Mazda RX4'"),
        ({"folds": model_selection.GroupKFold(3)}, "label per row"),
        ({"seed": None}, "seed must be"),
    ],
)
def test_bad_options(cars, options, message):
    with pytest.raises(jreg.InputError, match=message):
        jreg.subsets("mpg ~ .", cars, **options)


def test_data_that_cannot_be_ranked(cars):
    with pytest.raises(jreg.DataError, match="'mpg' is constant"):
        jreg.subsets("mpg ~ .", cars.assign(mpg=0.1))
    with pytest.raises(jreg.DataError, match="'cp' needs the full model"):
        jreg.subsets("mpg ~ .", cars[:8], "cp")
    with pytest.raises(jreg.DataError, match="only 1 complete row"):
        jreg.subsets("mpg ~ .", cars[:1])


@pytest.mark.parametrize("method", ["enumerate", "bound"])
def test_ebic_counts_terms_and_not_columns(method):
    frame = awkward(np.random.default_rng(1), 50, 7, 2)
    every = jreg.subsets("y ~ .", frame, "bic", None, exclude=["x0"]).table
    every["ebic"] = every.bic + [2 * math.log(math.comb(8, size)) for size in every["size"]]
    expected = every.sort_values("ebic").head(20)
    found = jreg.subsets("y ~ .", frame, "ebic", 20, exclude=["x0"], method=method)
    assert found.table.terms.tolist() == expected.terms.tolist() != every.terms[:20].tolist()
    np.testing.assert_allclose(found.table.ebic, expected.ebic, rtol=1e-12)
    assert "Best by ebic" in repr(pickle.loads(pickle.dumps(found)))
    for verb in (jreg.average, jreg.bootstrap):
        with pytest.raises(jreg.InputError, match="found 'ebic'"):
            verb("y ~ .", frame, "ebic")
