"""Measure one case. Each runs in a process of its own, so that its first call is a first call."""

import resource
import statistics
import sys

from benchmarks import enumeration, pruning
from benchmarks.case import timed

GROUPS = {
    "enumeration": enumeration.CASES,
    "pruning": pruning.SUITE,
    "pruning-unseen": pruning.UNSEEN,
    "pruning-beyond": pruning.BEYOND,
    "stepwise": pruning.STEPWISE,
}


def _peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def measure(group, position):
    case = GROUPS[group][position]
    frames = [case.data(seed) for seed in case.seeds]
    before = _peak_bytes()
    first, _ = timed(case.call, frames[0])
    runs = [(*timed(case.call, frame), frame) for frame in frames[1:]]
    memory = _peak_bytes() - before
    warm = statistics.median_low(run[0] for run in runs)
    _, result, frame = next(run for run in runs if run[0] == warm)
    return {
        "name": case.name,
        "target": case.target,
        "first": first,
        "warm": warm,
        "memory": memory,
        "models": result.n_models if getattr(result, "method", None) == "enumerate" else None,
        "peers": case.peer(frame, result),
    }
