"""The same answers on one device or several, on several hosts, and in an accelerator's shapes."""

import collections
import os
import pickle
import runpy
import socket
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from jax.sharding import Mesh

import jreg
from benchmarks.workloads import synthetic, with_factors
from jreg import kernels
from jreg._engine.runtime.runner import Programs, Runner
from tests import everywhere
from tests.data import ROOT
from tests.hardware import COMPILE_EARLY, tuned
from tests.problems import plain


@pytest.fixture(scope="module")
def on_one_device():
    return everywhere.results(devices=tuned(jax.devices("cpu")[:1], np.float64, **COMPILE_EARLY))


def assert_same(found, expected):
    for name, table in expected.items():
        if name != "device":
            # An average's sums are added in the order that threads finish, and a study's in blocks
            # that suit the device.
            exact = name not in ("average", "inclusion", "simulation")
            pd.testing.assert_frame_equal(found[name], table, check_exact=exact, rtol=1e-9)


def run_processes(folder, devices, *arguments):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    paths = [folder / f"{place}.pickle" for place in range(len(arguments))]
    children = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.everywhere", path, *own], cwd=ROOT, env=environment
        )
        for path, own in zip(paths, arguments, strict=True)
    ]
    try:
        assert [child.wait(timeout=500) for child in children] == [0] * len(children)
    finally:
        for child in children:
            child.kill()
    return [pickle.loads(path.read_bytes()) for path in paths]


def test_four_devices_agree_with_one(tmp_path, on_one_device):
    [found] = run_processes(tmp_path, 4, [])
    assert (found["device"], on_one_device["device"]) == ("4 × cpu", "cpu")
    assert_same(found, on_one_device)


def test_two_processes_agree_with_one(tmp_path, on_one_device):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    for found in run_processes(tmp_path, 1, [address, "0"], [address, "1"]):
        assert found["device"] == "2 × cpu"
        assert_same(found, on_one_device)
        assert "Processes 0 and 1 differ in the data" in found["refusal"]


def test_the_example_of_two_processes(capfd, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setattr(sys, "argv", ["two_processes.py"])
    runpy.run_path(str(ROOT / "examples" / "two_processes.py"), run_name="__main__")
    assert "searched on 2 × cpu" in capfd.readouterr().out


def lower_for_accelerators(function, *arguments):
    for platform in ("cuda", "tpu"):
        assert jax.export.export(function, platforms=[platform])(*arguments).platforms == (
            platform,
        )


def test_an_accelerators_programs_agree_and_lower(on_one_device):
    compiled, tuning = Programs(), COMPILE_EARLY | {"as_accelerator": True}
    if jax.default_backend() == "cpu":
        tuning["device_bytes"] = 2**28
    assert_same(everywhere.results(devices=tuned(programs=compiled, **tuning)), on_one_device)
    # More folds than a call takes.
    expected = jreg.subsets("y ~ .", plain(10), "cv", top=None, folds=20).table[:10]
    few_folds = tuned(programs=compiled, most_folds=16, **tuning)
    found = jreg.subsets("y ~ .", plain(10), "cv", folds=20, devices=few_folds)
    assert found.table.terms.equals(expected.terms)
    by_name = collections.defaultdict(list)
    for program in compiled.compiled:
        by_name[name := program.kernel.__name__].append(program)
        with jax.enable_x64():
            function = program.sharded(Mesh(np.array(program.devices), "items"))
            lower_for_accelerators(function, *program.arguments)
            if name in ("least_slack", "held_out_slack", "weighted_sums"):
                # Without a barrier after each doubling, a GPU's compiler takes minutes.
                lowered = function.trace(*program.arguments).lower(lowering_platforms=("cuda",))
                barriers = lowered.as_text().count("optimization_barrier")
                assert barriers >= len(program.static[0].doubled)
    assert set(by_name) >= {"least_slack", "held_out_slack", "dive", "weighted_sums"}
    assert set(by_name) >= {"replicate", "resample", "lower_bounds", "subset_errors", "any_pass"}
    # The deep screen, which gives an accelerator millions of models for each node.
    assert max(len(program.static[0].widths) for program in by_name["least_slack"]) == 26


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_public_kernels_lower(dtype):
    def every_kernel(X, y, masks, folds):
        return (
            kernels.least_squares(X, y),
            kernels.fit_subsets(X, y, masks),
            kernels.cv_subsets(X, y, masks, folds),
            kernels.all_subsets(X, y),
            kernels.best_subsets(X, y),
            kernels.fit_degrees(X[:, 0], y, 3),
            kernels.vif(X),
        )

    X, masks = np.zeros((30, 4), dtype), np.ones((5, 4), bool)
    with jax.enable_x64():
        function = jax.jit(lambda *arrays: jax.tree.leaves(every_kernel(*arrays)))
        lower_for_accelerators(function, X, X[:, 0], masks, np.zeros(30, np.int32))


def test_a_device_without_float64_gets_only_float32(monkeypatch):
    calls, call = [], Runner.map

    def record(runner, kernel, batch, *rest, **more):
        calls.extend([(runner, jax.tree.leaves(batch)[0].dtype)] * runner.compiled)
        return call(runner, kernel, batch, *rest, **more)

    monkeypatch.setattr(Runner, "map", record)
    tpu = tuned(without_float64=True, quickly_enumerated=np.inf, **COMPILE_EARLY)
    jreg.average("y ~ .", plain(18), devices=tpu)
    assert set(calls) == {(tpu.single, np.dtype("float32")), (tpu.host, np.dtype("float64"))}


def test_without_a_cpu_backend_the_hosts_share_runs_on_numpy(monkeypatch, on_one_device):
    devices = jax.local_devices

    def all_but_cpu(backend=None):
        assert backend != "cpu"
        return devices(backend=backend)

    platforms, frame = jax.config.jax_platforms, synthetic("collinear", 70, 3, n=200)
    monkeypatch.setattr(jax, "local_devices", all_but_cpu)
    jax.config.update("jax_platforms", "cuda")
    try:
        frame = with_factors(frame, 1, 3)
        triples = jreg.subsets("y ~ .", frame, max_size=3, devices=tuned(**COMPILE_EARLY))
        # Nor has a TPU float64, so all of this is the host's.
        tpu = tuned(dtype=np.float64, without_float64=True, **COMPILE_EARLY)
        frame = synthetic("collinear", 20, 3, n=200)
        cv = jreg.subsets("y ~ .", frame, "cv", folds=3, devices=tpu)
        frame = synthetic("collinear", 24, 3, 200)
        bound = jreg.subsets("y ~ .", frame, top=400, method="bound", devices=tpu)
    finally:
        jax.config.update("jax_platforms", platforms)
    for name, found in {"triples": triples, "cv": cv, "bound": bound}.items():
        pd.testing.assert_frame_equal(found.table, on_one_device[name], check_exact=True)


def test_a_small_job_looks_for_no_device(monkeypatch):
    monkeypatch.setattr(jax, "local_devices", None)
    frame = plain(10)
    assert jreg.subsets("y ~ .", frame).device == "cpu"
    assert jreg.average("y ~ .", frame).n_models == 1024
    cold = tuned(programs=Programs())
    assert (
        jreg.subsets("y ~ .", synthetic("half", 40, 0), "bic", top=1, devices=cold).method
        == "bound"
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devices": "abacus"}, "JAX has only"),
        ({"devices": 2}, "a JAX device or a list"),
        ({"devices": []}, "a JAX device or a list"),
        ({"dtype": "float16"}, "dtype must be"),
        ({"dtype": "wide"}, "dtype must be"),
        ({"checkpoint": True}, "a file's path"),
    ],
    ids=str,
)
def test_bad_arguments(options, message):
    with pytest.raises(jreg.InputError, match=message):
        jreg.subsets("y ~ .", plain(4), **options)
