"""One rule for rank in every verb, and ties."""

import io
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jreg
from jreg._engine.search.leaderboard import _tiers
from jreg._engine.search.screens.lattice import LatticeScreen
from tests.data import from_r, packaged
from tests.problems import plain
from tests.reference.wooldridge import numbers

# Here R keeps a column that is the difference of two others, and fits its rounding error.
R_FITS_ROUNDING = {"beveridge": 2, "crime2": 1, "hseinv": 1, "intqrt": 2, "mathpnl": 1, "mlb1": 1}


def test_rank_of_every_wooldridge_set():
    for case in from_r("rank"):
        name, expected, frame = case["name"], case["rank"], numbers(case["name"])
        fit = jreg.lm(frame, np.sin(np.arange(len(frame)) ** 2))
        assert fit.rank == expected - R_FITS_ROUNDING.get(name, 0), name


def test_a_lower_tol_keeps_what_r_keeps():
    frame, formula = packaged("wooldridge", "beveridge"), "vrate ~ urate + urate_1 + curate"
    assert jreg.lm(formula, frame).aliased == ("curate",)
    assert jreg.lm(formula, frame, tol=1e-8).aliased == ()


def test_phillips():
    frame, formula = packaged("wooldridge", "phillips"), "unem ~ inf + inf_1 + cinf"
    assert_allclose(jreg.lm(formula, frame).coef[1:], [-0.074, 0.315, np.nan], atol=5e-4)
    assert jreg.subsets(formula, frame, top=None).table["size"].max() == 2


STORED = {
    "float32": lambda frame: frame.astype(np.float32),
    "float32 in a CSV file": lambda frame: reread(frame.astype(np.float32)),
    "15 digits of float32": lambda frame: reread(frame.astype(np.float32).astype(float), "%.15g"),
    "8 digits": lambda frame: reread(frame, "%.8g"),
}


def reread(frame, digits=None):
    return pd.read_csv(io.StringIO(frame.to_csv(index=False, float_format=digits)))


def shares(concentration, n=90):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.dirichlet([concentration] * 3, n), columns=list("abc"))
    z = rng.normal(size=n)
    return frame.assign(z=z, y=(frame.a - frame.c / 3) / frame.a.std() + z + rng.normal(size=n))


@pytest.mark.parametrize("concentration", [1, 3000])
@pytest.mark.parametrize("store", STORED)
def test_every_verb_gives_rounded_shares_the_answers_of_exact_ones(store, concentration):
    exact = shares(concentration)
    frame = STORED[store](exact)
    fit = jreg.lm("y ~ .", frame)
    assert fit.aliased == jreg.conditioning(fit).aliased == ("c",)
    assert jreg.lm("y ~ .", [frame[:40], frame[40:]]).aliased == ("c",)
    assert jreg.lm("y ~ z * (a + b + c) + I(a^2)", frame).aliased == ("c", "z:c")
    assert np.isinf(jreg.vif(fit).vif).tolist() == [True, True, True, False]
    calls = [
        lambda data: jreg.lm("y ~ .", data).anova(2).sum_sq,
        lambda data: jreg.lm("y ~ .", data).predict(frame),
        lambda data: jreg.subsets("y ~ .", data, top=None).table.aic,
        lambda data: jreg.subsets("y ~ .", data, "cv", 5).table.cv,
        lambda data: jreg.subsets("y ~ .", data, "cp", 5, method="bound").table.cp,
        lambda data: jreg.stepwise("y ~ .", data).table.aic,
        lambda data: jreg.average("y ~ .", data).inclusion,
        lambda data: jreg.bootstrap("y ~ .", data, 0.01, reps=5).table["size"].max(),
        lambda data: jreg.cross_validate("y ~ .", data, "loo").cv,
        lambda data: jreg.ridge("y ~ .", data, [0]).coef,
    ]
    for call in calls:
        assert_allclose(call(frame), call(exact), rtol=1e-4, atol=1e-6)
    with pytest.raises(jreg.DataError, match="combination of the other"):
        jreg.polynomial("y ~ a + b + c", frame, 2)


@pytest.mark.parametrize("shift", [1e3, 1e5, 1e6, 1e7, 1e9])
def test_shifted_columns_are_kept(cars, shift):
    expected = jreg.lm("qsec ~ mpg + wt + hp + drat", cars).table.t[1:]
    shifted = cars.assign(**{name: cars[name] + shift for name in expected.index})
    assert_allclose(jreg.lm("qsec ~ mpg + wt + hp + drat", shifted).table.t[1:], expected, 1e-5)


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.sampled_from([1e-3, 1e-7, 1e-11]), st.sampled_from([0.9, 1.1]))
def test_tol_is_the_share_of_a_column_that_is_left(seed, tol, factor):
    columns = np.random.default_rng(seed).normal(size=(30, 3))
    x, other, y = np.linalg.qr(columns - columns.mean(axis=0))[0].T
    frame = {"x": x, "near": x + factor * tol * other, "y": y + x}
    fit = pickle.loads(pickle.dumps(jreg.lm("y ~ .", frame, tol=None if tol == 1e-7 else tol)))
    assert fit.aliased == jreg.conditioning(fit).aliased == ("near",) * (factor < 1)
    assert fit.anova(3).df.tolist()[:2] == [int(factor > 1)] * 2
    assert np.isinf(jreg.vif(fit).vif).all() == (factor < 1)


@pytest.mark.parametrize("tol", [-1, 1, np.nan, "1e-7", True])
def test_tol_must_be_a_share(cars, tol):
    with pytest.raises(jreg.InputError, match="tol must be"):
        jreg.lm("mpg ~ wt", cars, tol=tol)


def test_the_order_of_terms_does_not_change_the_rank():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"big": rng.normal(size=50), "small": 1e-5 * rng.normal(size=50)})
    frame = frame.assign(total=frame.big + frame.small, y=rng.normal(size=50)).astype(np.float32)
    for terms in itertools.permutations(["big", "small", "total"]):
        assert jreg.lm("y ~ " + " + ".join(terms), frame).aliased == terms[-1:]


def test_single_precision_data_stays_on_the_screens(monkeypatch):
    frame = (plain(18) + 1000).astype(np.float32)
    slack, passed = LatticeScreen.slack, []

    def counted(screen, nodes):
        passed.append(((found := slack(screen, nodes)) <= 0).mean())
        assert np.isfinite(screen.root_bound)
        return found

    monkeypatch.setattr(LatticeScreen, "slack", counted)
    jreg.subsets("y ~ .", frame, "cv", 1)
    assert min(passed) < 0.01


@pytest.mark.parametrize("method", ["enumerate", "bound"])
def test_nearly_exact_fits_come_in_their_true_order(method):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 18))).add_prefix("x")
    true = list(frame.columns[:5])
    frame["y"] = frame[true].sum(axis=1) + 1e-10 * rng.normal(size=60)
    found = jreg.subsets("y ~ .", frame, method=method)
    assert found.table.delta.is_monotonic_increasing
    assert found.table.aic.is_monotonic_increasing
    # Taking the five terms out of y leaves the same residuals, in a problem that is not near exact.
    noise = frame.y.to_numpy(np.longdouble) - frame[true].to_numpy(np.longdouble).sum(axis=1)
    expected = jreg.subsets("y ~ .", frame.assign(y=noise.astype(float)), include=true)
    assert found.table.terms.tolist() == expected.table.terms.tolist()
    assert found.table.aic[0] <= jreg.stepwise("y ~ .", frame).best.aic + 1e-3


def test_stepwise_does_not_take_a_close_fit_for_an_exact_one():
    frame = plain(8).assign(y=lambda f: f.x0 + f.x5 + 1e-12 * np.sin(np.arange(200) ** 2))
    path = jreg.stepwise("y ~ .", frame)
    assert path.table.rss.iloc[-1] == pytest.approx(path.best.rss, rel=1e-2, abs=0)
    assert path.best.rss > 0


def test_an_interaction_with_an_empty_cell_is_ranked_with_its_main_effects():
    frame = pd.DataFrame({"a": list("pppqq") * 2, "c": list("klmlm") * 2, "y": np.arange(10) % 7})
    for method in ("enumerate", "bound"):
        found = jreg.subsets("y ~ a * c", frame, "rss", method=method)
        assert found.table.rss[0] == pytest.approx(jreg.lm("y ~ a * c", frame).rss)
        assert len(found.table) == 5


def test_ties_do_not_chain():
    keys = np.array([0, 0.6, 1.2, 1.8, 2.4, 9])
    assert _tiers(keys, keys + 1).tolist() == [1, 1, 2, 2, 3, 4]


def test_a_fold_at_the_edge_of_the_tolerance_loses_no_model():
    rng = np.random.default_rng(115)
    X, apart = rng.normal(size=(40, 8)), rng.normal(size=40)
    X[:, 7] = X[:, 6] + rng.uniform(1.1e-7, 2e-7) * apart
    y = X[:, :3].sum(axis=1) + rng.choice([0, 1]) * apart + rng.normal(size=40)
    names = [f"x{j + 1}" for j in range(8)]
    every = [subset for size in range(9) for subset in itertools.combinations(names, size)]
    expected = jreg.subsets(X, y, "cv", folds=4, candidates=every).table
    assert jreg.subsets(X, y, "cv", folds=4).table.terms.equals(expected.terms)
