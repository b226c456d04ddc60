"""Every verb from several threads, a thousand calls in one process, and the stated limits."""

import gc
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info

import jreg
from benchmarks.runner import status_bytes
from tests.data import ROOT
from tests.problems import awkward

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def fits(frame):
    return jreg.lm("y ~ x0", frame), jreg.lm("y ~ .", frame)


def kernel_on_jax(frame):
    values = jax.numpy.asarray(frame[["x0", "x1", "y"]][:30].to_numpy())
    return pd.DataFrame(np.asarray(jreg.kernels.least_squares(values[:, :2], values[:, 2]).coef))


VERBS = {
    "lm": lambda frame: fits(frame)[1].predict(frame, "prediction"),
    "anova": lambda frame: jreg.anova(*fits(frame)),
    "compare": lambda frame: jreg.compare(*fits(frame), criterion="cv"),
    "regression_table": lambda frame: pd.DataFrame([jreg.regression_table(*fits(frame)).to_text()]),
    "cross_validate": lambda frame: jreg.cross_validate("y ~ .", frame, 3, select="bic"),
    "vif": lambda frame: jreg.vif("y ~ .", frame),
    "conditioning": lambda frame: jreg.conditioning("y ~ .", frame).table,
    "ridge": lambda frame: jreg.ridge("y ~ .", frame).table,
    "subsets": lambda frame: jreg.subsets("y ~ .", frame, "cv").table,
    "bound": lambda frame: jreg.subsets("y ~ .", frame, method="bound").table,
    "stepwise": lambda frame: jreg.stepwise("y ~ .", frame).table,
    "average": lambda frame: jreg.average("y ~ .", frame).table,
    "bootstrap": lambda frame: jreg.bootstrap("y ~ .", frame, reps=5).table,
    "polynomial": lambda frame: jreg.polynomial("y ~ x0", frame, frame.shape[1]).table,
    "simulate": lambda frame: (
        jreg.simulate(frame.y[: frame.shape[1]], len(frame), estimators="bic", reps=20).table
    ),
    "kernel": kernel_on_jax,
}
# Large enough to compile a kernel and start workers.
COMPILED = {
    "enumerate": lambda n: jreg.subsets(*numeric(23 + n % 2, n), method="enumerate").table,
    "average": lambda n: jreg.average(*numeric(21, n)).table,
    "lm": lambda n: jreg.lm(*numeric(10, 300 * n)).table,
}


def varied(seed):
    """Any number of rows, but six sets of columns, as the last parsed formulas are kept."""
    rng = np.random.default_rng(seed)
    frame = awkward(rng, rng.integers(40, 300), 2 + seed % 6, factors=seed % 3)
    return frame.sort_index(axis=1)


def numeric(p, n):
    values = np.random.default_rng(n).normal(size=(n, p + 1))
    return values[:, 1:], values[:, 0]


def test_threads_give_the_serial_results():
    jobs = [(call, n) for n in (200, 201) for call in COMPILED.values()]
    jobs += [(call, varied(seed)) for seed in range(3) for call in VERBS.values()]
    order = np.random.default_rng(0).permutation(len(jobs))
    limits = {library["filepath"]: library["num_threads"] for library in threadpool_info()}
    with ThreadPoolExecutor(6) as pool:
        together = {place: pool.submit(*jobs[place]) for place in order}
    for place, (call, given) in enumerate(jobs):
        # Sums that workers share may be taken in another order.
        pd.testing.assert_frame_equal(together[place].result(), call(given), rtol=1e-9, atol=1e-12)
    after = {library["filepath"]: library["num_threads"] for library in threadpool_info()}
    assert limits.items() <= after.items()


def footprint():
    for thread in threading.enumerate():
        if thread.name.startswith("jreg"):
            thread.join(60)
    gc.collect()
    return np.array([status_bytes("VmRSS"), sys.getallocatedblocks(), threading.active_count()])


@linux
def test_a_thousand_calls_leave_nothing_behind():
    def call_all(seeds):
        for seed in seeds:
            frame = varied(seed)
            for call in VERBS.values():
                call(frame)
            if seed < 2 or seed % 15 == 0:
                for call in COMPILED.values():
                    call(200 + seed)

    compilations = []

    def listen(event, duration, **details):
        compilations.extend([event] * event.endswith("backend_compile_duration"))

    call_all(range(6))
    before = footprint()
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        call_all(range(6, 6 + 1000 // len(VERBS)))
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    memory, objects, threads = footprint() - before
    assert not compilations
    assert threads <= 0
    assert objects < 1000
    assert memory < 100e6


@linux
def test_limits_under_a_cap_on_memory():
    """`python -m benchmarks.limits` also runs the limits that take minutes or hours to reach."""
    quick = ["terms under the bound", "degree", "degree in a simulation"]
    script = (
        "import json; from benchmarks.limits import LIMITS, outcome;"
        "past = {name: outcome(name, 1) for name in LIMITS};"
        f"print(json.dumps([past, [outcome(name, 0) for name in {quick}]]))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, timeout=300)
    past, within = json.loads(printed)
    for name, ending in past.items():
        assert ending.startswith("refused"), name
        assert any(word in ending for word in ("limit", "at most")), name
    assert within == ["finished"] * len(quick)
