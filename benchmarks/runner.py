"""Measure one case. Each runs in a process of its own, so that its first call is a first call."""

import pkgutil
import re
import statistics
from pathlib import Path

from benchmarks.case import timed, topped_up

# By name, so that a case's process imports only its own group's peers.
GROUPS = {
    "enumeration": "enumeration:CASES",
    "pruning": "pruning:SUITE",
    "pruning-unseen": "pruning:UNSEEN",
    "pruning-beyond": "pruning:BEYOND",
    "reach-cv": "reach:CROSS_VALIDATED",
    "reach": "reach:CASES",
    "stepwise": "pruning:STEPWISE",
    "fitting": "fitting:CASES",
    "simulation": "simulation:CASES",
    "chunks": "chunks:CASES",
    "ceiling": "ceiling:CASES",
    "calls-models": "models:CASES",
    "calls-selection": "selection:CASES",
    "calls-arrays": "arrays:CASES",
}


def cases(group):
    return pkgutil.resolve_name(f"benchmarks.{GROUPS[group]}")


def status_bytes(field, process="self"):
    status = Path(f"/proc/{process}/status").read_text()
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", status)[1])


def measure(group, position):
    case = cases(group)[position]
    frames = [case.data(seed) for seed in case.seeds]
    # Forget the peak that making the data left.
    Path("/proc/self/clear_refs").write_text("5")
    before = status_bytes("VmRSS")
    first, *runs = [(*timed(case.call, frame), frame) for frame in frames]
    # A case with one seed is so long that its first call stands for a warm one too.
    runs = runs or [first]
    memory = status_bytes("VmHWM") - before
    seconds = [run[0] for run in runs]
    _, result, frame = runs[seconds.index(statistics.median_low(seconds))]
    warm = statistics.median_low(topped_up(seconds, case.call, frames[1:]))
    return {
        "name": case.name,
        "target": case.target,
        "first": first[0],
        "warm": warm,
        "memory": memory,
        "models": getattr(result, "n_models", None)
        if getattr(result, "method", "") != "bound"
        else None,
        "peers": case.peer(frame, result),
    }
