"""A rival kernel is used only if it runs, agrees with the plain one and is faster."""

import itertools

import jax
import numpy as np
import pytest

import jreg
from jreg._engine.runtime import trial
from jreg._engine.runtime.runner import Programs
from jreg.kernels._core import lattice
from tests.hardware import tuned
from tests.problems import plain

RIGHT = np.array([[1.0, -np.inf]])


@pytest.mark.parametrize(
    ("result", "seconds", "winner"),
    [
        (RIGHT + 0.015, 1, "rival"),
        (RIGHT, 3, "plain"),
        (RIGHT + 0.03, 1, "plain"),
        (RIGHT * np.nan, 1, "plain"),
        (None, 1, "plain"),
    ],
    ids=["faster", "slower", "wrong", "nan", "failing"],
)
def test_which_kernel_wins(monkeypatch, result, seconds, winner):
    launched, programs = [], Programs()
    monkeypatch.setattr(trial.time, "perf_counter", lambda: sum(cost for _, cost in launched))

    def launch(kernel):
        launched.append((kernel, 2 if kernel == "plain" else seconds))
        return RIGHT if kernel == "plain" else result + 0

    first, _ = (trial.by_the_faster(launch, ("plain", "rival"), 0.01, 0, programs) for _ in "12")
    assert first is RIGHT
    assert launched[-1][0] == winner


def test_a_batch_without_a_finite_result_decides_nothing(monkeypatch):
    programs = Programs()
    monkeypatch.setattr(trial.time, "perf_counter", itertools.count().__next__)
    trial.by_the_faster(lambda _: np.array([np.inf]), ("plain", "rival"), 0.01, 0, programs)
    assert not programs.winners


@pytest.mark.parametrize(("criterion", "p"), [("aic", 17), ("cv", 15)])
def test_a_search_goes_on_where_pallas_cannot_run(criterion, p):
    tuning = {"as_accelerator": True, "searched_fits_to_compile": 0}
    hardware = tuned(jax.devices("cpu")[:1], programs=Programs(), **tuning)
    hardware.single.has_pallas = True
    found = jreg.subsets("y ~ .", plain(p), criterion, method="enumerate", devices=hardware)
    assert found.table.equals(jreg.subsets("y ~ .", plain(p), criterion).table)
    plain_kernel = lattice.held_out_slack if criterion == "cv" else lattice.least_slack
    assert list(hardware.programs.winners.values()) == [plain_kernel]
