"""The bootstrap, and cross-validation of a search, against a search of each resample or fold."""

import collections
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jreg
from jreg._api.selection.search import Search
from jreg._engine.montecarlo.resampling import resampled_rows
from jreg._engine.runtime.runner import Programs
from tests.hardware import on_hosts, tuned
from tests.problems import awkward, plain


def assert_equals_a_loop(formula, frame, reps, **options):
    found = jreg.bootstrap(formula, frame, reps=reps, seed=3, **options)
    draws = resampled_rows(3, reps, len(frame))
    winners = [
        jreg.subsets(formula, frame.iloc[rows], top=1, **options).table.terms[0] for rows in draws
    ]
    assert dict(zip(found.table.terms, found.table.wins, strict=True)) == collections.Counter(
        winners
    )
    assert_allclose(
        found.inclusion, [np.mean([t in w for w in winners]) for t in found.inclusion.index]
    )
    assert found.table.wins.is_monotonic_decreasing


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from(["aic", "aicc", "bic", "cp", "adj_r2", 5]))
def test_bootstrap_equals_a_loop(seed, criterion):
    rng = np.random.default_rng(seed)
    frame = awkward(rng, 50, 5, 2, rng.choice([0, 0, 1e-7]), exact=rng.random() < 0.2, scales=True)
    frame["w"] = rng.uniform(0.5, 2, 50)
    if rng.random() < 0.3:
        frame.loc[0, "f0"] = "rare"
    sometimes = {
        "include": ["x3"],
        "max_size": 3,
        "exclusive": [["x0", "f1"]],
        "max_vif": 4,
        "intercept": False,
    }
    options = {name: value for name, value in sometimes.items() if rng.random() < 0.25}
    assert_equals_a_loop("y ~ . + x1:x2", frame, 12, criterion=criterion, weights="w", **options)


def test_the_compiled_bootstrap_across_blocks():
    frame, early = awkward(np.random.default_rng(0), 60, 9, 2), tuned(replicated_fits_to_compile=0)
    assert_equals_a_loop("y ~ .", frame, 270, criterion="bic", devices=early)


@pytest.mark.parametrize("criterion", ["bic", "cp"])
def test_nearly_aliased_columns_stay_in_the_batch(monkeypatch, criterion):
    frame, alone, winner = awkward(np.random.default_rng(1), 80, 6, near=1e-4), [], Search.winner
    monkeypatch.setattr(Search, "winner", lambda *given: alone.append(1) or winner(*given))
    assert_equals_a_loop("y ~ .", frame, 60, criterion=criterion)
    assert len(alone) < 50


@pytest.mark.parametrize(("near", "criterion"), [(0, "bic"), (1e-4, "cp")])
def test_an_accelerator_finds_the_winners_that_numpy_does(near, criterion):
    frame, programs = awkward(np.random.default_rng(2), 70, 5, 1, near), Programs()
    # Some resamples lack this level, and so need a search of their own.
    frame.loc[:3, "f0"] = "rare"
    tuning = {"replicated_work_to_compile": 0, "as_accelerator": True, "device_bytes": 2**16}
    options = {"criterion": criterion, "reps": 301, "max_size": 4}
    found = jreg.bootstrap("y ~ .", frame, devices=tuned(programs=programs, **tuning), **options)
    assert found.table.equals(jreg.bootstrap("y ~ .", frame, **options).table)
    assert [program.kernel.__name__ for program in programs.compiled] == ["resample"]


def test_rows_in_several_blocks():
    assert_equals_a_loop("y ~ .", plain(6, n=20_001), 4, criterion=0.5)


def test_hosts_share_the_resamples(cars):
    def run(hardware=None):
        return jreg.bootstrap("mpg ~ wt + hp + qsec", cars, reps=700, devices=hardware).table

    assert all(table.equals(run()) for table in on_hosts(3, run))


def test_more_terms_than_a_table_holds():
    assert_equals_a_loop("y ~ .", plain(24), 3, criterion="bic")


def test_the_bootstraps_result(cars):
    found = pickle.loads(pickle.dumps(jreg.bootstrap("mpg ~ wt + hp", cars, reps=300)))
    assert "300 resamples of 32 rows" in repr(found)
    assert found.table.equals(jreg.bootstrap("mpg ~ wt + hp", cars, reps=300).table)
    assert not found.table.equals(jreg.bootstrap("mpg ~ wt + hp", cars, reps=300, seed=1).table)
    assert jreg.bootstrap("mpg ~ 1", cars, reps=5).table.terms.tolist() == [()]
    # A resample without the one nonzero response has nothing to rank.
    sparse = jreg.bootstrap("I(carb == 8) ~ wt", cars, reps=200)
    assert sparse.unranked == pytest.approx(200 * (31 / 32) ** 32, abs=25)
    assert sparse.table.share.sum() == pytest.approx(1)
    with pytest.raises(jreg.InputError, match="repeats rows"):
        jreg.bootstrap("mpg ~ .", cars, "cv")


@pytest.mark.parametrize(
    ("select", "options"),
    [
        ("bic", {}),
        ("cv", {"max_size": 2}),
        (3, {"include": ["qsec"], "max_vif": 3}),
        ("stepwise", {}),
    ],
)
def test_selection_inside_each_fold(cars, select, options):
    formula, labels, squares = "mpg ~ wt * hp + qsec + factor(cyl) + am", np.arange(32) % 4, 0
    for held in (labels == label for label in range(4)):
        if select == "stepwise":
            fit = jreg.stepwise(formula, cars[~held], weights="drat").best
        else:
            fit = jreg.subsets(formula, cars[~held], select, weights="drat", **options).best
        squares += cars.drat[held] @ (cars.mpg[held] - fit.predict(cars[held])) ** 2
    table = jreg.cross_validate(formula, cars, labels, weights="drat", select=select, **options)
    assert table.cv.iloc[0] == pytest.approx(squares / 32)


def test_a_searchs_own_cv_is_optimistic():
    frame = plain(14, n=40).assign(y=np.random.default_rng(1).normal(size=40))
    honest = jreg.cross_validate("y ~ .", frame, select="cv").cv.iloc[0]
    assert jreg.subsets("y ~ .", frame, "cv").table.cv[0] < frame.y.var() < honest
    with pytest.raises(jreg.InputError, match="select="):
        jreg.cross_validate("y ~ .", frame, max_size=2)
