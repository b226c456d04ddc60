"""Batches of curves, under many folds and on a device."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jreg
from benchmarks.batched import refitted
from jreg._engine.runtime.runner import Programs
from jreg.kernels._core.many_curves import largest_eigenvalues
from tests.hardware import on_hosts, tuned


@pytest.mark.parametrize("folds", [11, 23, 100, 129])
@pytest.mark.parametrize("n", [150, 2000])
def test_degrees_under_many_folds(n, folds):
    x, y = np.random.default_rng(folds).normal(size=(2, n))
    fold = np.arange(n) % folds
    expected = [refitted(np.vander(x, columns), y, fold) for columns in range(1, 6)]
    found = jreg.polynomial("y ~ x", {"x": x, "y": y}, 4, folds=fold)
    assert_allclose(found.table.cv, expected, rtol=1e-10)


def groups_of(lengths, seed=0):
    """Plain groups, and ones with an outlier, few values, an exact fit or x far from zero."""
    rng = np.random.default_rng(seed)
    g = rng.permutation(np.repeat(np.arange(len(lengths)), lengths))
    x, kind = rng.normal(size=len(g)), g % 6
    x = np.select([kind == 1, kind == 2], [x**3, x.round()], x)
    y = x - x**2 + rng.normal(size=len(g)) * (kind != 3)
    x = np.select([kind == 4, kind == 5], [x + 2000, x * 1e40], x)
    return pd.DataFrame({"g": g, "x": x, "y": y, "w": rng.integers(0, 9, len(g))})


@pytest.mark.parametrize("folds", [2, 10, 25])
def test_many_curves_at_once_have_the_figures_of_each_alone(folds):
    frame = groups_of([50] * 36)
    frame["fold"] = frame.groupby("g").cumcount() % folds
    options = {"max_degree": 6, "folds": "fold", "weights": "w"}
    together = jreg.polynomial("y ~ x", frame, by="g", **options).table
    for label, own in frame[frame.g < 12].groupby("g"):
        alone = jreg.polynomial("y ~ x", own, **options).table
        columns = ["cv", "cond_raw", "cond_standardized", "sqrt_det_standardized", "max_vif"]
        assert_allclose(together.loc[label][columns], alone[columns], rtol=1e-7)
    own = frame[frame.g == 0]
    plain = jreg.polynomial("y ~ x", frame, 6, folds="fold", by="g").table.loc[0]
    powers = [np.vander(own.x, columns) for columns in range(1, 8)]
    expected = [refitted(each, own.y.to_numpy(), own.fold.to_numpy()) for each in powers]
    assert_allclose(plain.cv, expected, rtol=1e-9)
    assert_allclose(plain.cond_raw, list(map(np.linalg.cond, powers)), rtol=1e-10)


@pytest.mark.parametrize("size", [1, 2, 3, 9, 40])
def test_largest_eigenvalues_with_gaps_of_every_size(size):
    rng = np.random.default_rng(size)
    values = 1 - rng.uniform(size=(900, size)) ** rng.integers(1, 60, (900, 1))
    values[::2] = 1.000001 - values[::2]
    values[0], vectors = 1, np.linalg.qr(rng.normal(size=(900, size, size))).Q
    gram = vectors * values[:, None] @ vectors.mT
    assert_allclose(largest_eigenvalues(gram), values.max(axis=1), rtol=1e-13)


@pytest.mark.parametrize(("folds", "shortest"), [("loo", 30), (4, 2), (13, 30)])
def test_an_accelerator_fits_uneven_groups_in_a_few_shapes(folds, shortest):
    frame = groups_of(np.geomspace(shortest, 60, 40).astype(int))
    programs, options = Programs(), {"folds": folds, "by": "g", "weights": "w"}
    hardware = tuned(jax.devices(), None, programs, as_accelerator=True, curve_entries_to_compile=0)
    found = jreg.polynomial("y ~ x", frame, 3, "cv", devices=hardware, **options)
    expected = jreg.polynomial("y ~ x", frame, 3, "cv", **options)
    pd.testing.assert_frame_equal(found.table, expected.table, rtol=1e-7)
    pd.testing.assert_series_equal(found.degree, expected.degree)
    assert 1 <= len(programs.compiled) <= 2


def test_small_jobs_and_cpus_compile_nothing():
    frame, programs = groups_of([20] * 50), Programs()
    for tuning in {"as_accelerator": True}, {"curve_entries_to_compile": 0}:
        hardware = tuned(jax.devices("cpu"), None, programs, **tuning)
        jreg.polynomial("y ~ x", frame, by="g", devices=hardware)
    assert not programs.compiled


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x", {"by": "g"}),
        ("y ~ x", {"by": "g", "folds": np.arange(120) // 30 % 3}),
        ("y ~ x + w", {"by": "g"}),
        ("y ~ x", {"folds": [(np.arange(60), np.arange(60, 90))]}),
    ],
)
def test_hosts_share_out_the_groups(formula, options):
    frame = groups_of([30] * 4).sort_values("g")
    expected = jreg.polynomial(formula, frame, 2, **options).table
    for found in on_hosts(3, lambda on: jreg.polynomial(formula, frame, 2, devices=on, **options)):
        pd.testing.assert_frame_equal(found.table, expected, rtol=1e-9)


def test_hosts_with_different_data_are_refused():
    def call(hardware):
        frame = groups_of([30] * 4)
        frame.loc[7, "y"] += hardware.hosts.index / 100
        with pytest.raises(jreg.InputError, match="differ in the data"):
            jreg.polynomial("y ~ x", frame, by="g", devices=hardware)

    on_hosts(2, call)
