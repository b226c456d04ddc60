"""The same answers on one device or several, on several hosts, and in an accelerator's shapes."""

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
from benchmarks.workloads import synthetic
from jreg import kernels
from jreg._engine.runtime import hardware, runner
from jreg._engine.search.screens import lattice
from tests import everywhere
from tests.data import ROOT
from tests.problems import plain


@pytest.fixture(scope="module")
def on_one_device():
    with pytest.MonkeyPatch.context() as patch:
        everywhere.compile_early(patch)
        return everywhere.results(devices=jax.devices("cpu")[0], dtype="float64")


def assert_same(found, expected):
    for name, table in expected.items():
        if name != "device":
            # An average's sums are added in the order that threads finish.
            exact = name not in ("average", "inclusion")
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


@pytest.fixture
def programs(monkeypatch):
    """Treat the default device as an accelerator, and list what is compiled for it."""
    seen, compile_program = {}, runner._compile

    def record(*key):
        seen[key] = compile_program(*key)
        return seen[key]

    everywhere.compile_early(monkeypatch)
    monkeypatch.setattr(runner, "is_accelerator", lambda device: True)
    monkeypatch.setattr(runner, "_compile", record)
    if jax.default_backend() == "cpu":
        monkeypatch.setattr(runner, "_MOST_BYTES", 2**28)
    return seen


def test_an_accelerators_programs_agree_and_lower(programs, on_one_device, monkeypatch):
    assert_same(everywhere.results(), on_one_device)
    # More folds than a call takes.
    monkeypatch.setattr(lattice, "_MOST_FOLDS", 16)
    expected = jreg.subsets("y ~ .", plain(10), "cv", top=None, folds=20).table[:10]
    assert jreg.subsets("y ~ .", plain(10), "cv", folds=20).table.terms.equals(expected.terms)
    for kernel, static, chunk, devices, tree, shapes in programs:
        arguments = jax.tree.unflatten(tree, [jax.ShapeDtypeStruct(*each) for each in shapes])
        with jax.enable_x64():
            function = runner.sharded(kernel, static, chunk, Mesh(np.array(devices), "items"))
            lower_for_accelerators(function, *arguments)
            if kernel.__name__ in ("least_slack", "held_out_slack", "weighted_sums"):
                # Without a barrier after each doubling, a GPU's compiler takes minutes.
                text = function.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
                assert text.count("optimization_barrier") >= len(static[0].doubled)
    names = {kernel.__name__ for kernel, *_ in programs}
    assert names >= {"least_slack", "held_out_slack", "relax", "weighted_sums", "best_subsets"}
    assert names >= {"by_errors", "lower_bounds", "subset_errors"}
    assert max(key[2] for key in programs if key[0].__name__ == "relax") > 256
    # The deep screen, which gives an accelerator millions of models for each node.
    assert max(len(key[1][0].widths) for key in programs if key[0].__name__ == "least_slack") == 26


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_public_kernels_lower(dtype):
    def every_kernel(X, y, masks, folds):
        return (
            kernels.least_squares(X, y),
            kernels.fit_subsets(X, y, masks),
            kernels.cv_subsets(X, y, masks, folds),
            kernels.all_subsets(X, y),
            kernels.fit_degrees(X[:, 0], y, 3),
            kernels.vif(X),
        )

    X, masks = np.zeros((30, 4), dtype), np.ones((5, 4), bool)
    with jax.enable_x64():
        function = jax.jit(lambda *arrays: jax.tree.leaves(every_kernel(*arrays)))
        lower_for_accelerators(function, X, X[:, 0], masks, np.zeros(30, np.int32))


def test_a_device_without_float64_gets_only_float32(monkeypatch):
    calls, call = [], runner.Runner._call

    def record(runner, kernel, batch, *rest):
        calls.append((runner, jax.tree.leaves(batch)[0].dtype))
        return call(runner, kernel, batch, *rest)

    monkeypatch.setattr(hardware, "has_float64", lambda device: False)
    monkeypatch.setattr(runner.Runner, "_call", record)
    monkeypatch.setattr("jreg._api.selection.average.read_hardware", lambda *_: tpu)
    monkeypatch.setattr("jreg._engine.search.strategy._QUICKLY_ENUMERATED", np.inf)
    everywhere.compile_early(monkeypatch)
    tpu = hardware.Hardware()
    jreg.average("y ~ .", plain(18))
    assert set(calls) == {(tpu.single, np.dtype("float32")), (tpu.host, np.dtype("float64"))}


def test_without_a_cpu_backend_the_hosts_share_runs_on_numpy(monkeypatch, on_one_device):
    devices = jax.local_devices

    def all_but_cpu(backend=None):
        assert backend != "cpu"
        return devices(backend=backend)

    platforms, frame = jax.config.jax_platforms, synthetic("collinear", 70, 3, n=200)
    everywhere.compile_early(monkeypatch)
    monkeypatch.setattr(jax, "local_devices", all_but_cpu)
    jax.config.update("jax_platforms", "cuda")
    try:
        triples = jreg.subsets("y ~ .", frame, max_size=3)
        # Nor has a TPU float64, so all of this is the host's.
        monkeypatch.setattr(hardware, "has_float64", lambda device: False)
        frame = synthetic("collinear", 20, 3, n=200)
        cv = jreg.subsets("y ~ .", frame, "cv", folds=3, dtype="float64")
        bound = jreg.subsets("y ~ .", synthetic("collinear", 24, 3, 200), top=400, method="bound")
    finally:
        jax.config.update("jax_platforms", platforms)
    for name, found in {"triples": triples, "cv": cv, "bound": bound}.items():
        pd.testing.assert_frame_equal(found.table, on_one_device[name], check_exact=True)


def test_a_small_job_looks_for_no_device(monkeypatch):
    monkeypatch.setattr(jax, "local_devices", None)
    frame = plain(10)
    assert jreg.subsets("y ~ .", frame).device == "cpu"
    assert jreg.average("y ~ .", frame).n_models == 1024
    monkeypatch.setattr("jreg._engine.search.bound.branch._compiled_shapes", set())
    assert jreg.subsets("y ~ .", synthetic("half", 40, 0), "bic", top=1).method == "bound"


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
