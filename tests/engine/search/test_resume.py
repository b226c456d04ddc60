"""A search that is killed, or dealt among hosts, ends where an uninterrupted one does."""

import contextlib
import functools
import hashlib
import itertools
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import jreg
from benchmarks.workloads import planted, surveyed, synthetic, with_dummies
from jreg._engine.runtime import checkpoint
from jreg._engine.search.tree import Tree
from tests.data import ROOT
from tests.engine.search.test_bound import Clock, random_search
from tests.hardware import TINY_STEPS, on_hosts, tuned
from tests.problems import awkward, plain


def without_waiting_for_the_disk(patch):
    patch.setattr(os, "fsync", lambda file: None)


def any_search(seed):
    rng = np.random.default_rng(seed)
    formula, frame, options = random_search(rng)
    kind = rng.choice(["bound", "enumerate", "all", "few", "listed", "cv"])
    options["method"] = "bound" if kind == "bound" else "enumerate"
    if kind in ("all", "few"):
        options |= {"top": None, "max_size": 3 + (kind == "all"), "min_size": 0}
    if kind == "listed":
        options["candidates"] = list(itertools.combinations(frame.columns[:-1], 3))
    if kind == "cv":
        options |= {"criterion": "cv", "folds": 3}
    return formula, frame, options


def assert_same_models(found, expected):
    assert found.exact
    pd.testing.assert_frame_equal(found.table, expected.table, rtol=1e-6)


class KilledError(Exception):
    pass


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_resuming_after_any_step(tmp_path_factory, seed):
    formula, frame, options = any_search(seed)
    expected = jreg.subsets(formula, frame, **options)
    path, save = tmp_path_factory.mktemp("search") / "saved", checkpoint.Checkpoint.save

    def save_then_die(self, progress):
        save(self, progress)
        if not next(saves_left):
            raise KilledError

    with pytest.MonkeyPatch.context() as patch:
        without_waiting_for_the_disk(patch)
        options["devices"] = tuned(**TINY_STEPS)
        patch.setattr(checkpoint.Checkpoint, "save", save_then_die)
        for life in itertools.count():
            saves_left = itertools.count(int(1.6**life), -1)
            try:
                found = jreg.subsets(formula, frame, checkpoint=path, **options)
                break
            except KilledError:
                pass
    assert life > 0
    assert_same_models(found, expected)


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_resuming_after_a_time_limit_that_cuts_a_step_short(tmp_path_factory, seed):
    formula, frame, options = any_search(seed)
    expected = jreg.subsets(formula, frame, **options)
    options["checkpoint"] = tmp_path_factory.mktemp("search") / "saved"
    with pytest.MonkeyPatch.context() as patch:
        without_waiting_for_the_disk(patch)
        slow = tuned(**TINY_STEPS | {"longest_round": 3})
        Clock(patch)
        for ticks in (8, 13, 21, 34, 55, 89):
            # It raises if the limit comes before any model.
            with contextlib.suppress(jreg.InputError):
                jreg.subsets(formula, frame, time_limit=ticks / 1000, devices=slow, **options)
    assert_same_models(jreg.subsets(formula, frame, **options), expected)


@settings(max_examples=30)
@given(st.integers(0, 2**32))
def test_three_hosts_find_what_one_does(seed):
    formula, frame, options = any_search(seed)
    expected = jreg.subsets(formula, frame, **options)

    def search(hardware):
        return jreg.subsets(formula, frame, devices=hardware, **options)

    for found in on_hosts(3, search, **TINY_STEPS):
        assert_same_models(found, expected)


@pytest.mark.parametrize("options", [{}, {"max_size": 3}, {"max_vif": 3}], ids=str)
def test_three_hosts_average_as_one_does(options):
    frame = awkward(np.random.default_rng(0), 50, 13, 1, exact=True)
    expected = jreg.average("y ~ .", frame, **options)
    for found in on_hosts(
        3, lambda own: jreg.average("y ~ .", frame, devices=own, **options), **TINY_STEPS
    ):
        pd.testing.assert_frame_equal(found.table, expected.table, rtol=1e-9)
        pd.testing.assert_series_equal(found.inclusion, expected.inclusion, rtol=1e-9)


def any_average(seed):
    rng = np.random.default_rng(seed)
    frame = awkward(rng, 50, 11, rng.integers(3), rng.choice([0, 1e-5]), exact=rng.random() < 0.3)
    sometimes = {"max_size": 5, "max_vif": 4, "exclusive": [["x1", "x2"]], "include": ["x3"]}
    options = {name: value for name, value in sometimes.items() if rng.random() < 0.3}
    formula = "y ~ ." + " + x0:x1 + x4:x5" * (rng.random() < 0.5)
    return functools.partial(jreg.average, formula, frame, **options)


def assert_same_average(found, expected):
    assert found.omitted == 0
    for name in ("table", "inclusion", "size_distribution"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), 1e-8, 1e-14)


@settings(max_examples=25)
@example(seed=7127)  # a rival bars a term that another needs
@given(st.integers(0, 2**32))
def test_an_average_resumes_after_time_limits_and_bounds_what_it_left_out(tmp_path_factory, seed):
    average, path = any_average(seed), tmp_path_factory.mktemp("average") / "saved"
    expected, slow = average(), tuned(batch_bytes=2**15)
    with pytest.MonkeyPatch.context() as patch:
        without_waiting_for_the_disk(patch)
        Clock(patch)
        for ticks in itertools.count(20, 20):
            # It raises if the limit comes before the best model, or before any weight.
            with contextlib.suppress(jreg.InputError):
                found = average(time_limit=ticks / 1000, checkpoint=path, devices=slow)
                assert np.abs(found.inclusion - expected.inclusion).max() <= found.omitted + 1e-9
                assert ("Out of time" in repr(found)) == (found.omitted > 0)
                if not found.omitted:
                    break
    assert ticks > 20
    assert_same_average(found, expected)


def test_hosts_finish_the_average_that_one_began(tmp_path, monkeypatch):
    average = functools.partial(jreg.average, "y ~ .", plain(19), checkpoint=tmp_path / "saved")
    expected = jreg.average("y ~ .", plain(19))
    with monkeypatch.context() as patch:
        Clock(patch)
        for ticks in itertools.count(100, 100):
            with contextlib.suppress(jreg.InputError):
                assert (
                    average(time_limit=ticks / 1000, devices=tuned(batch_bytes=2**15)).omitted > 0
                )
                break
    for found in on_hosts(3, lambda own: average(devices=own), **TINY_STEPS):
        assert_same_average(found, expected)
    assert_refused(tmp_path / "saved", "differs in .*verb", frame=plain(19), criterion="bic", top=1)


def test_a_time_limit_lifts_the_limit_on_an_averages_size(monkeypatch):
    Clock(monkeypatch)
    found = jreg.average("y ~ .", synthetic("half", 50, 0), time_limit=1)
    assert (found.n_models, found.omitted > 0) == (2**50, True)


def test_hosts_resume_what_one_saved_and_share_a_refusal(tmp_path):
    frame, path = plain(26), tmp_path / "saved"

    def search(devices=None, **options):
        options |= {"method": "enumerate", "checkpoint": path, "devices": devices}
        return jreg.subsets("y ~ .", frame, **options)

    def refusal(devices):
        with pytest.raises(jreg.CheckpointError, match="differs in top"):
            search(devices, top=3)

    expected = jreg.subsets("y ~ .", frame)
    assert not search(time_limit=1e-9).exact
    for found in on_hosts(2, search):
        assert_same_models(found, expected)
    on_hosts(2, refusal)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.parametrize(("p", "method", "top"), [(33, "enumerate", 10), (56, "bound", 300)])
def test_sigkill_at_random_moments(tmp_path, monkeypatch, p, method, top):
    frame, path, rng = synthetic("collinear", p, 5), tmp_path / "saved", np.random.default_rng(0)
    script = (
        "import jax, jreg; from benchmarks.workloads import synthetic;"
        "from tests.hardware import tuned;"
        f"jreg.subsets('y ~ .', synthetic('collinear', {p}, 5), top={top}, method={method!r},"
        f" checkpoint={str(path)!r}, devices=tuned(jax.devices(), longest_round=0.01))"
    )
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    path_stamps = [None]
    for devices in (1, 2, 1):
        monkeypatch.setenv("JAX_NUM_CPU_DEVICES", str(devices))
        with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT) as child:
            wanted = len(path_stamps) + rng.integers(3, 8)
            while len(path_stamps) < wanted and child.poll() is None:
                if path.exists() and (stamp := path.stat().st_mtime_ns) != path_stamps[-1]:
                    path_stamps.append(stamp)
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.03))
            child.kill()
        assert child.returncode == -9
    loaded, load = [], checkpoint.Checkpoint.load
    monkeypatch.setattr(
        checkpoint.Checkpoint, "load", lambda self: loaded.append(load(self)) or loaded[0]
    )
    found = jreg.subsets("y ~ .", frame, top=top, method=method, checkpoint=path)
    assert 0 < loaded[0].settled < 1
    assert found.table.equals(jreg.subsets("y ~ .", frame, top=top).table)


@pytest.fixture
def saved(tmp_path):
    jreg.subsets("y ~ .", plain(8), checkpoint=tmp_path / "saved")
    return tmp_path / "saved"


def assert_refused(path, message, formula="y ~ .", frame=None, **options):
    before = path.read_bytes()
    with pytest.raises(jreg.CheckpointError, match=message):
        jreg.subsets(formula, plain(8) if frame is None else frame, checkpoint=path, **options)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "bic"}, "criterion"),
        ({"top": 3, "per_size": True}, "top, per_size"),
        ({"include": ["x1"]}, "include"),
        ({"exclude": ["x1"]}, "terms"),
        ({"intercept": False}, "terms"),
        ({"min_size": 1, "max_size": 5}, "min_size, max_size"),
        ({"exclusive": [["x1", "x2"]]}, "exclusive"),
        ({"max_vif": 9}, "max_vif"),
        ({"method": "bound"}, "method"),
        ({"candidates": [["x1"]]}, "candidates"),
        ({"seed": 1}, "folds"),
        ({"folds": "loo"}, "folds"),
        ({"weights": np.arange(200)}, "weights"),
        ({"formula": "I(y + 1) ~ ."}, "data"),
        ({"frame": plain(8)[1:]}, "data"),
        ({"frame": plain(8).assign(x3=lambda f: f.x3 + 1e-7 * (f.index == 9))}, "data"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_searchs_checkpoint_is_refused(saved, options, message):
    assert_refused(saved, f"differs in .*{message}", **options)


def test_a_damaged_checkpoint_is_refused(saved):
    whole = saved.read_bytes()
    for place in [0, 16, 30, *range(90, len(whole), 211)]:
        for damaged in (
            whole[:place],
            whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :],
        ):
            saved.write_bytes(damaged)
            assert_refused(saved, "damaged")


def test_a_later_format_is_refused(saved):
    first, payload = b"jreg checkpoint 2\n", saved.read_bytes().split(b"\n", 2)[2]
    saved.write_bytes(
        first + hashlib.sha256(first + payload).hexdigest().encode() + b"\n" + payload
    )
    assert_refused(saved, "format 2, which needs a later release")


@pytest.mark.parametrize(("name", "message"), [("absent/saved", "written"), ("", "read")])
def test_a_path_that_cannot_be_used_fails_before_the_search(tmp_path, name, message):
    with pytest.raises(jreg.CheckpointError, match=f"cannot be {message}"):
        jreg.subsets("y ~ .", plain(44), method="enumerate", checkpoint=tmp_path / name)


def test_a_finished_search_is_not_run_again(saved, monkeypatch):
    expected = jreg.subsets("y ~ .", plain(8)).table
    monkeypatch.setattr(Tree, "children", None)
    assert jreg.subsets("y ~ .", plain(8), checkpoint=saved).table.equals(expected)
    assert list(saved.parent.iterdir()) == [saved]


STORED = {
    "enumerate": {"method": "enumerate", "criterion": "cv"},
    "bound": {"method": "bound", "per_size": True, "top": 2},
    "triples": {"max_size": 3},
    "listed": {
        "candidates": list(
            itertools.combinations(
                "AtBat Hits Runs Walks Years CRBI League PutOuts Errors CRuns".split(), 4
            )
        )
    },
}


LATER_STAGES = {
    "pairs": (lambda: synthetic("collinear", 200, 0, 60), {"max_size": 4, "per_size": True}),
    "ridge": (lambda: planted(140, 0.9, 0, 700), {"max_size": 10, "method": "bound"}),
    "groups": (lambda: with_dummies(surveyed(1)), {"top": 50}),
}


@pytest.mark.parametrize("stage", LATER_STAGES)
def test_format_1_opens_in_the_stages_that_need_no_tree(tmp_path, stage):
    """These were stopped part way too, before they had all their models. Never remake them."""
    path = shutil.copy(ROOT / "tests" / "reference" / f"checkpoint-1-{stage}", tmp_path)
    frame, options = LATER_STAGES[stage][0](), LATER_STAGES[stage][1]
    found = jreg.subsets(
        "y ~ .", frame, checkpoint=path, devices=tuned(warm_start=False), **options
    )
    assert_same_models(found, jreg.subsets("y ~ .", frame, **options))


@pytest.mark.parametrize("name", STORED)
def test_format_1_opens(tmp_path, hitters, name):
    """These files were stopped part way by the release that wrote format 1. Never remake them."""
    path = shutil.copy(ROOT / "tests" / "reference" / f"checkpoint-1-{name}", tmp_path)
    found = jreg.subsets("Salary ~ .", hitters, checkpoint=path, **STORED[name])
    assert_same_models(found, jreg.subsets("Salary ~ .", hitters, **STORED[name]))
