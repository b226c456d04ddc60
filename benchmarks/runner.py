"""Measure one case. Each runs in a process of its own, so that its first call is a first call."""

import re
import statistics
from pathlib import Path

from benchmarks import enumeration, fitting, pruning, simulation
from benchmarks.case import timed

GROUPS = {
    "enumeration": enumeration.CASES,
    "pruning": pruning.SUITE,
    "pruning-unseen": pruning.UNSEEN,
    "pruning-beyond": pruning.BEYOND,
    "stepwise": pruning.STEPWISE,
    "fitting": fitting.CASES,
    "simulation": simulation.CASES,
}


def _status_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def measure(group, position):
    case = GROUPS[group][position]
    frames = [case.data(seed) for seed in case.seeds]
    # Forget the peak that making the data left.
    Path("/proc/self/clear_refs").write_text("5")
    before = _status_bytes("VmRSS")
    first, _ = timed(case.call, frames[0])
    runs = [(*timed(case.call, frame), frame) for frame in frames[1:]]
    memory = _status_bytes("VmHWM") - before
    warm = statistics.median_low(run[0] for run in runs)
    _, result, frame = next(run for run in runs if run[0] == warm)
    return {
        "name": case.name,
        "target": case.target,
        "first": first,
        "warm": warm,
        "memory": memory,
        "models": getattr(result, "n_models", None)
        if getattr(result, "method", "") != "bound"
        else None,
        "peers": case.peer(frame, result),
    }
