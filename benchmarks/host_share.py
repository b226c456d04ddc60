"""Measure each verb's ceiling: the most that an infinitely fast accelerator could gain.

    python -m benchmarks.host_share [--only PATTERN] [--scale 0.1] [--write]

Each job runs twice. The first run is a user's, on every core. In the second, the CPU stands in for
an accelerator and gets batches of its shapes, and the time inside those launches is taken off. What
is left is the host's own time, on one thread. The ceiling is the ratio of the two.
"""

import argparse
import contextlib
import functools
import math
import os
import re
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

import jreg
from benchmarks import report
from benchmarks.case import timed
from benchmarks.workloads import grouped, spectra, synthetic
from jreg._api.arguments import read_hardware
from jreg._api.reduction import reduce
from jreg._api.selection.options import Options
from jreg._api.selection.search import Search
from jreg._design.folds import read_folds
from jreg._engine.linear.lists import describe, sizes
from jreg._engine.polynomial.curves import fit_curves
from jreg._engine.runtime.hardware import Hardware, Run
from jreg._engine.runtime.runner import Programs, Runner
from jreg._engine.runtime.tuning import Tuning
from jreg._engine.search.candidates import score_listed
from jreg._engine.search.leaderboard import Entries, Leaderboard
from jreg.kernels._core import lattice
from jreg.kernels._core.crossproducts import skip, take
from jreg.kernels._core.lattice import Shape


class Job(NamedTuple):
    name: str
    # Given a scale, this makes the data and returns the call, which is a function of ``devices``.
    # At a scale of 1 the call takes about ten seconds on two cores.
    prepare: Callable
    target: int


def _by_terms(verb, terms, **options):
    def prepare(scale):
        frame = synthetic("collinear", terms + round(math.log2(scale)), 101)
        return lambda on: verb("y ~ .", frame, devices=on, **options)

    return prepare


def _bound(scale):
    frame = synthetic("collinear", 110 + round(4 * math.log2(scale)), 101)
    return lambda on: jreg.subsets("y ~ .", frame, top=1, method="bound", devices=on)


def _few(scale):
    frame = spectra(round(1000 * scale**0.25), 101, 100)
    return lambda on: jreg.subsets("y ~ .", frame, max_size=4, devices=on)


def _study(estimator, p, reps):
    def prepare(scale):
        options = {"estimators": estimator, "reps": int(reps * scale)}
        return lambda on: jreg.simulate(np.arange(p) % 2, 100, 0.5, devices=on, **options)

    return prepare


def _bootstrap(p, reps):
    def prepare(scale):
        frame = synthetic("collinear", p, 101)
        return lambda on: jreg.bootstrap("y ~ .", frame, reps=int(reps * scale), devices=on)

    return prepare


# The next three jobs start and end one layer below the verbs. That leaves out reading the frame and
# the names of candidates, and labelling the table.
def _curves(scale, shuffled=False):
    frame = grouped(int(5e5 * scale), 101)
    frame = frame.sample(frac=1, random_state=0) if shuffled else frame
    x, y, group, fold = (column.to_numpy() for _, column in frame.items())
    rows = x, y, np.ones(len(x)), group, fold
    return lambda on: fit_curves(*rows, 8, read_hardware(on, None), False)


def _spec(terms, criterion, top):
    options = Options.read({"criterion": criterion, "top": top, "folds": 10})
    search, table = Search.read("y ~ .", synthetic("collinear", terms, 101), options, {})
    sample = reduce(search.design, read_folds(10, 0, search.design, table))
    return search.spec(sample, [math.comb(terms, size) for size in range(terms + 1)])


def _candidates(criterion, models):
    def prepare(scale):
        spec = _spec(40, criterion, 10)
        draws = np.random.default_rng(101).integers(0, 256, (2, int(models * scale), 5), np.uint8)
        packed = draws[0] & draws[1]

        def call(on):
            board, run = Leaderboard(spec), Run(read_hardware(on, None), False)
            score_listed(board, packed, lambda _: spec.space.included, run)
            return describe(spec.problem, board.kept.packed, run)

        return call

    return prepare


def _every_model(scale):
    spec = _spec(20 + round(math.log2(min(scale, 1))), "aic", None)

    def call(on):
        packed = spec.space.packed_subsets(spec.models)
        found = describe(spec.problem, packed, Run(read_hardware(on, None), False))
        return Leaderboard(spec).rank_again(Entries(packed, sizes(packed), found.rank, found.rss))

    return call


JOBS = [
    Job("Enumeration by AIC", _by_terms(jreg.subsets, 36, method="enumerate"), 200),
    Job(
        "Enumeration by 10-fold CV",
        _by_terms(jreg.subsets, 31, criterion="cv", method="enumerate"),
        200,
    ),
    Job("`average`", _by_terms(jreg.average, 31), 200),
    Job("4 terms among 1,000 channels of spectra", _few, 100),
    Job("Branch and bound", _bound, 10),
    Job("`simulate`, OLS, 5 terms", _study("ols", 5, 1.5e8), 100),
    Job("`simulate`, BIC, 10 terms", _study("bic", 10, 1.5e7), 100),
    Job("`simulate`, CV, 10 terms", _study("cv", 10, 4e5), 100),
    Job("`bootstrap`, 15 terms", _bootstrap(15, 4e5), 30),
    Job("`bootstrap`, 20 terms", _bootstrap(20, 1e4), 30),
    Job("`polynomial(by=)`", _curves, 30),
    Job("The same with its rows shuffled", functools.partial(_curves, shuffled=True), 30),
    Job("`candidates=` by AIC", _candidates("aic", 6e6), 30),
    Job("`candidates=` by 10-fold CV", _candidates("cv", 1.5e6), 30),
    Job("`top=None`", _every_model, 30),
]


def _deep_screen(program, counts, batch, shared):
    """Give the results of an accelerator's deep screen, which would take a CPU 50 times as long.

    NumPy decides the terms that it reports on, and the CPU's own screen scores the rest.
    """
    (shape, branching), (state, limits), cv = program.static, batch, bool(shared)
    assert set(shape.widths) == {1}
    rest = len(shape.widths) - branching
    inner = (
        Shape((1,) * (rest - 5), (), (1,) * 5)
        if cv
        else Shape(*((1,) * k for k in (rest - 11, 4, 7)))
    )
    groups = np.bitwise_count(np.arange(2**branching))[:, None] + np.arange(rest + 1)
    runner, slack = Runner(program.devices), np.zeros((len(limits), 2**branching), limits.dtype)
    for node in range(counts[0]):
        own = tuple(
            m[node].transpose(1, 2, 0)[..., None] for m in (state if cv else [state[:, None]])
        )
        with np.errstate(all="ignore"):
            for _ in range(branching):
                own = tuple(
                    np.concatenate(two, -1) for two in zip(skip(own, 1), take(own), strict=True)
                )
        own = tuple(m.transpose(3, 2, 0, 1) for m in own)
        given = own if cv else own[0][:, 0], limits[node][groups]
        found = runner.map(program.kernel, given, shared, (inner, 9), 2**branching)
        slack[node] = found.reshape(2**branching, -1).min(axis=1)
    return slack


class Meter(Programs):
    """Adds up the time that a real accelerator would spare the host, and the bytes moved."""

    def __init__(self):
        super().__init__()
        self.seconds, self.launches, self.bytes = 0.0, 0, 0

    def get(self, program):
        began, screens = time.perf_counter(), (lattice.least_slack, lattice.held_out_slack)
        if program.kernel in screens and len(program.static[0].widths) > 16:
            function = functools.partial(_deep_screen, program)
        else:
            function = super().get(program)

        def launch(*arguments):
            results = jax.block_until_ready(function(*arguments))
            self.seconds += time.perf_counter() - began
            self.launches += 1
            sent = [array for array in jax.tree.leaves(arguments) if isinstance(array, np.ndarray)]
            self.bytes += sum(array.nbytes for array in sent + jax.tree.leaves(results))
            return results

        return launch


@contextlib.contextmanager
def _on_one_core():
    """jreg counts its cores by this thread's affinity. XLA's own threads keep theirs."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def host_seconds(call):
    tuning, meter = Tuning(as_accelerator=True), Meter()
    hardware = Hardware(tuning=tuning)
    hardware.single = Runner(jax.devices("cpu")[:1], tuning, meter)
    hardware.single.most_bytes = tuning.device_bytes  # as on a device with 32 GB or more
    with _on_one_core():
        seconds, result = timed(call, hardware)
    return seconds - meter.seconds, meter, result


def measure(job, scale):
    call = job.prepare(scale)
    call(None)  # compiles what the host itself needs
    (usual, expected), (host, meter, found) = timed(call, None), host_seconds(call)
    if hasattr(found, "table"):
        pd.testing.assert_frame_equal(found.table, expected.table, rtol=1e-6)
    else:
        jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-6), found, expected)
    cells = [report.seconds(usual), report.seconds(host), f"{meter.launches:,}"]
    cells += [f"{report.figure(meter.bytes / 1e6)} MB", report.figure(usual / host), job.target]
    return f"| {job.name} | {' | '.join(map(str, cells))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", default="", help="run the jobs whose name matches this pattern")
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--write", action="store_true", help="rewrite their rows in the manual")
    options = parser.parse_args()
    lines = [
        "| Job | On the CPU | The host's share | Launches | Moved | Ceiling | Target |",
        "|---|--:|--:|--:|--:|--:|--:|",
    ]
    print(*lines, sep="\n")
    recorded = report.PAGE.read_text(encoding="utf-8").partition("<!-- host-share -->")[2]
    for job in JOBS:
        if re.search(options.only, job.name):
            lines.append(measure(job, options.scale))
            print(lines[-1], flush=True)
        else:
            lines += [row for row in recorded.splitlines() if row.startswith(f"| {job.name} |")]
    if options.write:
        report.replace("host-share", [*lines, "", report.machine()])


if __name__ == "__main__":
    main()
