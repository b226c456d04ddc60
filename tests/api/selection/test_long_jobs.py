"""Time limits cover the whole call, long jobs say so, and the advice in a refusal works."""

import itertools
import math
import re
import subprocess
import sys
import threading
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import LeaveOneOut, LeavePOut

import jreg
from jreg._engine.montecarlo import resampling
from jreg._engine.runtime import progress, scheduler
from jreg._engine.runtime.runner import Programs
from jreg._engine.search import pace
from jreg._engine.search.shortlist import shortlist, unit_columns
from jreg._engine.search.space import Space
from tests.data import ROOT
from tests.hardware import tuned
from tests.problems import plain


def mixed(seed, rows=150, numeric=40):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, numeric)) + rng.normal(size=(rows, 1)) + 1e6
    frame = pd.DataFrame(X).add_prefix("x")
    codes = rng.integers(0, 4, (2, rows))
    y = X[:, -4:] @ rng.normal(size=4) + codes[1] % 2 + rng.normal(size=rows)
    return frame.assign(g=pd.Categorical(codes[0]), h=pd.Categorical(codes[1]), y=y)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.booleans())
def test_the_shortlist_starts_with_the_forward_path(seed, weighted):
    frame = mixed(seed, numeric=12)
    weights = np.arange(len(frame)) % 4.0 if weighted else None
    path = jreg.stepwise("y ~ .", frame, "forward", weights=weights)
    columns = pd.get_dummies(frame.drop(columns="y"), drop_first=True).assign(y=frame.y)
    values = columns.to_numpy(float).T
    unit = unit_columns(lambda rows: values[:, rows], weights, len(frame), True, 999)
    space = Space(np.zeros(14, dtype=bool), [[]] * 14, [], 0, 14)
    widths = np.array([1] * 12 + [3, 3])
    terms, _ = shortlist(unit, widths, space, 2 / unit.shape[1], 99, math.inf)
    moves = [f"+ {frame.columns[term]}" for term in terms]
    assert moves[: len(path.table) - 1] == path.table.move[1:].tolist()
    assert sorted(terms) == list(range(14))


@pytest.fixture
def slow_setup(monkeypatch):
    """A machine on which a minute is enough to set up a search of 20 columns, but not of 40."""
    monkeypatch.setattr(pace, "setup_seconds", lambda rows, columns, *_: (columns / 9) ** 3)


@pytest.mark.usefixtures("slow_setup")
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ .", {}),
        ("y ~ .", {"criterion": "bic", "per_size": True, "top": 1, "min_size": 1}),
        ("y ~ .", {"criterion": "cv", "include": ["x0"], "exclusive": [["x39", "x38", "x37"]]}),
        ("y ~ . + x39:x38 + h:x37 + I(x36^2)", {"exclude": ["x1"], "max_vif": 50}),
    ],
)
def test_a_search_too_wide_for_its_time_limit(formula, options, tmp_path):
    frame = mixed(0)
    frame.loc[:4, "x2"] = np.nan
    exact = jreg.subsets(formula, frame, max_size=4, **options)
    saved = tmp_path / "saved"
    found = jreg.subsets(formula, frame, max_size=4, time_limit=60, checkpoint=saved, **options)
    assert (found.exact, found.gap, found.n_models) == (False, math.inf, exact.n_models)
    assert found.best.formula == exact.best.formula
    assert found.best.rss == pytest.approx(exact.best.rss)
    assert found.table.cv.min() == pytest.approx(exact.table.cv.min(), rel=0.05)
    assert found.table.cp.isna().all()
    assert not saved.exists()


@pytest.mark.usefixtures("slow_setup")
@pytest.mark.parametrize("options", [{"criterion": "cp"}, {"candidates": [["x1"]]}])
def test_a_time_limit_that_is_too_short_says_by_how_much(options):
    with pytest.raises(jreg.TooLargeError, match="time_limit is too short") as error:
        jreg.subsets("y ~ .", mixed(0), max_size=2, time_limit=60, **options)
    more = int(re.search(r"by (\d+)", str(error.value))[1])
    assert jreg.subsets("y ~ .", mixed(0), max_size=2, time_limit=60 + more, **options).exact


def test_a_time_limit_stops_the_reading():
    for data in (itertools.repeat(plain(3)), plain(3, n=2**17)):
        with pytest.raises(jreg.TooLargeError, match="before the data had been read"):
            jreg.subsets("y ~ .", data, time_limit=1e-9, devices=tuned(grace_seconds=0))


@pytest.mark.parametrize("per_size", [False, True])
def test_a_table_keeps_the_best_rows_that_there_is_time_for(monkeypatch, per_size):
    whole = jreg.subsets("y ~ .", plain(8), top=None, per_size=per_size).table
    monkeypatch.setattr(pace, "row_seconds", lambda sample, ranks: np.full(len(ranks), 1000.0))
    found = jreg.subsets("y ~ .", plain(8), top=None, per_size=per_size, time_limit=9500)
    expected = whole.groupby("size").head(1) if per_size else whole[:9]
    assert found.table.terms.tolist() == expected.terms.tolist()
    assert (found.exact, found.gap) == (False, pytest.approx(0, abs=1e-9))


def test_a_time_limit_does_not_wait_for_a_compilation_or_to_bound_each_node():
    optimum, returned = jreg.subsets("y ~ .", plain(26)).table.aic[0], threading.Event()
    waits = []

    class Slow(Programs):
        def compile(self, program):
            waits.append(returned.wait(60))

    slow = tuned(programs=Slow(), bounding_seconds=-1)
    found = jreg.subsets("y ~ .", plain(26), method="enumerate", time_limit=0.5, devices=slow)
    assert not waits
    returned.set()
    assert not found.exact
    assert found.table.aic[0] - optimum <= found.gap < math.inf


def test_the_forward_path_outlasts_a_tiny_time_limit():
    found = jreg.subsets("y ~ .", mixed(1), max_size=2, time_limit=1e-9)
    assert found.table["size"][0] == 2


@pytest.mark.parametrize("most_states", [16, 64])
def test_an_estimated_count_of_pairwise_interactions(most_states):
    """Main effects are interchangeable, so the states that stand for others lose nothing."""
    pairs = [list(pair) for pair in itertools.combinations(range(30), 2)]
    space = Space(np.zeros(465, dtype=bool), [[]] * 30 + pairs, [], 0, 6)
    expected = [
        sum(math.comb(30, k) * math.comb(math.comb(k, 2), size - k) for k in range(size + 1))
        for size in range(7)
    ]
    assert space.count(most_states) == (expected, False)


class StartedError(Exception):
    pass


@pytest.fixture
def no_work(monkeypatch):
    def stop(*arguments):
        raise StartedError

    monkeypatch.setattr("jreg._api.selection.search.Search.spec", stop)


@pytest.mark.usefixtures("no_work")
@pytest.mark.parametrize(
    ("verb", "formula", "shape", "options", "timed"),
    [
        (jreg.subsets, "y ~ .^2", (100, 500), {}, False),
        (jreg.subsets, "y ~ .^3", (20, 2000), {}, True),
        (jreg.subsets, "y ~ .", (300, 60), {}, False),
        (jreg.subsets, "y ~ .", (300, 60), {"max_size": 10}, True),
        (jreg.subsets, "y ~ .", (200, 500), {"method": "enumerate", "include": ["x1"]}, True),
        (jreg.subsets, "y ~ .", (200, 500), {"criterion": "cv"}, True),
        (jreg.average, "y ~ .", (60, 200), {}, False),
        (jreg.average, "y ~ .^2", (12, 200), {"max_vif": 5}, False),
        (jreg.bootstrap, "y ~ .", (200, 500), {}, False),
        (jreg.cross_validate, "y ~ .", (90, 200), {"select": "cv"}, False),
    ],
)
def test_the_advice_in_a_refusal_works(verb, formula, shape, options, timed):
    frame = plain(shape[0], n=shape[1])
    with pytest.raises(jreg.TooLargeError) as error:
        verb(formula, frame, **options)
    advice = str(error.value)
    assert ("time_limit" in advice) == timed
    # Neither would be accepted for any of these.
    assert "method='auto'" not in advice
    assert "shortlist" not in advice
    size = int(re.search(r"max_size \((\d+)", advice)[1])
    assert size >= 3
    with pytest.raises(StartedError):
        verb(formula, frame, **options | {"max_size": size})


class SlowClock:
    """Each reading is some minutes after the last."""

    def __init__(self, step=1):
        self.minutes = itertools.count(step=step)

    def monotonic(self):
        return 60.0 * next(self.minutes)


def test_the_estimate_of_the_time_to_go(monkeypatch):
    monkeypatch.setattr(progress, "time", SlowClock())

    def work(minutes, limit=math.inf):
        with progress.watch(None, "Averaging", "models", False, most_seconds=limit) as report:
            for minute in range(1, minutes + 1):
                report(minute / minutes)

    with pytest.warns(UserWarning, match="about 5 hours to go.*max_size") as caught:
        work(300)
    assert [warning.filename for warning in caught] == [__file__]
    with progress.one_call("Resampling"):
        progress.expect_repeats(99)
        with pytest.warns(UserWarning, match="about 5 hours to go.*lower reps"):
            work(3)
    with warnings.catch_warnings(action="error"):
        work(11)
        work(300, limit=660)


def test_the_bound_warns_even_if_its_share_stands_still(monkeypatch):
    monkeypatch.setattr(progress, "time", SlowClock())

    def work(minutes):
        with progress.watch(None, "Searching", "models", False, even=False) as report:
            for _ in range(minutes):
                report(1.0)

    with pytest.warns(UserWarning, match="about 16 minutes to go.*time_limit"):
        work(20)
    with warnings.catch_warnings(action="error"):
        work(10)


@pytest.mark.parametrize(
    ("call", "way_out"),
    [
        (lambda: jreg.subsets("y ~ .", plain(14), top=None, method="enumerate"), "time_limit"),
        (lambda: jreg.bootstrap("y ~ .", plain(4), reps=40, max_vif=5), "lower reps"),
        (lambda: jreg.cross_validate("y ~ .", plain(4), 40, select="aic"), "fewer folds"),
        (lambda: jreg.average("y ~ .", plain(12), max_vif=5), "it, lower max_size"),
        (lambda: jreg.stepwise("y ~ .", plain(40)), "fewer terms"),
        (lambda: jreg.simulate([1], n=range(20, 60), reps=9, progress=False), "lower reps"),
    ],
)
def test_a_long_job_warns_once(monkeypatch, call, way_out):
    monkeypatch.setattr(progress, "time", SlowClock(10**6))
    # In one thread, every job reports.
    work_through = scheduler.work_through
    monkeypatch.setattr(
        scheduler, "work_through", lambda jobs, _, *rest: work_through(jobs, False, *rest)
    )
    with pytest.warns(UserWarning, match=f"to go.*{way_out}") as caught:
        call()
    assert len(caught) == 1


def test_a_billion_resamples_start_in_little_memory_and_heed_a_discarded_ctrl_c(monkeypatch):
    class Interrupting:
        def __del__(self):
            raise KeyboardInterrupt

    draw_rows, hook = resampling.draw_rows, sys.unraisablehook

    def draw(key, resamples, n):
        assert resamples[0] < 3
        Interrupting()
        return draw_rows(key, resamples, n)

    monkeypatch.setattr(resampling, "draw_rows", draw)
    tracemalloc.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            jreg.bootstrap("y ~ .", plain(3), reps=10**9, max_vif=5)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    assert sys.unraisablehook is hook


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_child_answers_or_names_spawn():
    script = """if True:
        import multiprocessing, jax, jreg
        from tests.problems import plain
        CALLS = [
            lambda: jreg.subsets("y ~ .", plain(23), method="enumerate"),
            lambda: jreg.average("y ~ .", plain(22)),
            lambda: jreg.simulate([1], noise=jax.random.normal, reps=9),
            lambda: jreg.subsets("y ~ .", plain(10)),
            lambda: jreg.bootstrap("y ~ .", plain(3), reps=600),
            lambda: jreg.lm("y ~ .", plain(9, n=10**5)),
        ]
        def outcome(place):
            try:
                CALLS[place]()
            except jreg.JregError as error:
                return "spawn" * ("'spawn'" in str(error))
            return "answer"
        def forked(places):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                return pool.map_async(outcome, places).get(100)
        print(*forked([0]), outcome(0), *forked(range(6)))
    """
    printed = subprocess.check_output([sys.executable, "-Wignore", "-c", script], cwd=ROOT)
    assert printed.decode().split() == ["answer"] * 2 + ["spawn"] * 3 + ["answer"] * 3


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        (1, {"n": 10**9, "noise": "t"}, "at most 50,000,000"),
        (3, {"n": 10**8, "structure": "polynomial"}, "at most 10,000,000"),
        (12_000, {"n": 20_000}, "fewer terms"),
        (10, {"n": 10**6, "folds": 10**6, "estimators": "cv"}, "fewer folds"),
        (2, {"n": range(10, 1000), "sigma": range(1, 1000)}, "989,010 scenarios"),
    ],
)
def test_a_simulation_that_would_not_fit(terms, options, message):
    with pytest.raises(jreg.TooLargeError, match=message):
        jreg.simulate(np.ones(terms), **options)


def test_splits_too_many_to_keep():
    frame = plain(3, n=16_500)
    found = jreg.cross_validate("y ~ .", frame, LeaveOneOut())
    pd.testing.assert_frame_equal(found, jreg.cross_validate("y ~ .", frame, "loo"))
    with pytest.raises(jreg.TooLargeError, match="limit for 1,000 rows is 268,435 folds"):
        jreg.cross_validate("y ~ .", plain(3, n=1000), LeavePOut(2))
