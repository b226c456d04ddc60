"""How a search shares the process: JAX's settings, compilations, progress, Ctrl-C and memory."""

import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jreg
from jreg._engine.runtime.runner import Programs
from tests.data import ROOT
from tests.hardware import tuned
from tests.problems import plain


def search(frame, **options):
    return jreg.subsets("y ~ .", frame, method="enumerate", **options)


def test_float64_whatever_the_callers_settings():
    frame = plain(23)
    # Float32 could not tell these models apart.
    frame["y"] = frame.y * 1e-6 + frame.iloc[:, :20].sum(axis=1)
    before = dict(jax.config.values)
    found = search(frame)
    assert jax.config.values == before
    assert jnp.ones(1).dtype == jnp.float32
    expected = jreg.subsets("y ~ .", frame, top=None, include=frame.columns[:20]).table
    assert found.table.terms[:8].tolist() == expected.terms.tolist()


@pytest.mark.parametrize(
    ("sizes", "options", "tuning"),
    [
        ((23, 25), {}, {}),
        ((19, 20), {"criterion": "cv"}, {}),
        ((300, 305), {"max_size": 3}, {"models_for_pool": np.inf}),
        ((300, 305), {"max_size": 3}, {"pair_tests_to_compile": 2**17}),
    ],
)
def test_new_data_of_a_like_size_compiles_nothing(sizes, options, tuning):
    compilations = []

    def listen(event, duration, **details):
        compilations.extend([event] * event.endswith("backend_compile_duration"))

    options = options | {"devices": tuned(programs=Programs(), **tuning)}
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        search(plain(sizes[0]).assign(y=np.sin(np.arange(200))), **options)
        assert compilations
        compilations.clear()
        search(plain(sizes[1], n=333, seed=1), top=3, folds=7, **options)
        assert not compilations
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize(
    ("p", "options"),
    [(12, {}), (24, {"max_vif": 3}), (100, {"max_size": 4}), (20, {"exclusive": [["x1", "x2"]]})],
)
def test_the_bar_reaches_the_count(capsys, p, options):
    search(plain(p), progress=True, **options)
    last = capsys.readouterr().err.split("\r")[-1]
    assert "100%" in last
    assert "<00:00" in last


def test_no_bar_unasked_outside_a_terminal(capsys):
    search(plain(12))
    assert capsys.readouterr().err == ""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
@pytest.mark.parametrize("options", ["", "criterion='cv', folds='loo', max_size=7"])
def test_ctrl_c_ends_a_search_of_hours(options):
    script = (
        "import signal, jreg; from tests.problems import plain;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        f"jreg.subsets('y ~ .', plain(44), method='enumerate', progress=True, {options})"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=ROOT, stderr=subprocess.PIPE
    ) as child:
        try:
            shown = b""
            while shown.count(b"\r") < 3 and child.poll() is None:
                shown += child.stderr.read1()
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[1].strip().endswith(b"KeyboardInterrupt")
        finally:
            child.kill()


def test_memory_does_not_grow_with_the_models():
    frame = plain(30)
    tracemalloc.start()
    try:
        search(frame)
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()


def test_searches_from_several_threads():
    frames = [plain(23, seed=seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(search, frames))
    assert all(
        found.table.equals(search(frame).table)
        for found, frame in zip(together, frames, strict=True)
    )
