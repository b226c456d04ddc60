"""Test and time jreg on JAX's default device, in a few minutes, with no network and no data.

Each job grows until a call is long or it reaches its last size. The table is only printed.
"""

import collections
import functools
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

import jreg
from benchmarks.case import timed
from benchmarks.enumeration import check, labels, search
from benchmarks.workloads import synthetic
from jreg._engine.runtime.hardware import Hardware

TESTS = [
    "tests/engine/runtime/test_devices.py::test_an_accelerators_programs_agree_and_lower",
    "tests/engine/search/test_float32.py",
    "tests/engine/linear/test_lists.py",
    "tests/engine/polynomial/test_curves.py",
    "tests/kernels",
    "tests/engine/search/test_screens.py::test_options_on_the_compiled_lattice",
]
LONG_SECONDS = 1.5


def check_search(frame, found):
    check(frame, found, neighbours=found.criterion == "aic")
    if found.criterion == "aic" and found.method == "enumerate":
        assert found.table.terms.equals(jreg.subsets("y ~ .", frame, method="bound").table.terms)


def check_average(frame, found):
    sizes = found.size_distribution
    np.testing.assert_allclose(found.inclusion.sum(), sizes @ sizes.index)


def by_bound(frame):
    return jreg.subsets("y ~ .", frame, top=100, method="bound", folds=labels(frame), time_limit=20)


def study(reps):
    return jreg.simulate(np.arange(5) % 2, 100, reps=reps)


def jobs():
    """Each job's name, call, check, numbers of terms, and target on an H100."""
    for dtype in ("float32", "float64"):
        aic, cv = (search(criterion, dtype=dtype) for criterion in ("aic", "cv"))
        yield f"AIC in {dtype}", aic, check_search, (31, 34, 37, 40, 42), "5e11/s at 42"
        yield f"10-fold CV in {dtype}", cv, check_search, (25, 28, 31, 34, 36), "1e10/s at 36"
    yield "Top 100 by branch and bound", by_bound, check_search, (60, 70, 80), ""
    yield "Average", functools.partial(jreg.average, "y ~ ."), check_average, (25, 28, 31, 34), ""


def measure(name, call, checker, sizes, target):
    first, _ = timed(call, synthetic("collinear", sizes[0], 101))
    for p in sizes:
        frame = synthetic("collinear", p, 102)
        warm, found = timed(call, frame)
        # A larger size may have needed another kernel, so a long call is timed again.
        if warm > LONG_SECONDS and (warm := timed(call, frame)[0]) > LONG_SECONDS:
            break
    if getattr(found, "exact", True):
        checker(frame, found)
    else:
        name += ", unfinished"
    rate = "" if call is by_bound else f"{found.n_models / warm:.1e}"
    return f"| {name}, collinear{p} | {first:.2g} s | {warm:.2g} s | {rate} | {target} |"


def main():
    # Before this process touches the device, since each process reserves most of its memory.
    tests = [sys.executable, "-m", "pytest", "-q", "-k", "not real_collinear", *TESTS]
    subprocess.run(tests, cwd=Path(__file__).parents[1], check=True)
    print("| Job | First call, at the least size | Warm | Models/s | Target on an H100 |")
    print("|---|--:|--:|--:|---|")
    for job in jobs():
        print(measure(*job), flush=True)
    first, warm = (timed(study, reps)[0] for reps in (10**7, 10**8))
    print(f"| OLS replicates, 5 terms | {first:.2g} s | {warm:.2g} s | {1e8 / warm:.1e} | 5e8/s |")
    winners = [kernel.__module__ for kernel in Hardware().programs.winners.values()]
    print(f"\nScreens chosen by trial: {dict(collections.Counter(winners))}.")
    print(f"{jax.devices()[0].device_kind}; jax {jax.__version__}.")


if __name__ == "__main__":
    main()
