"""Try each stated limit, and one step past it, under a cap on memory. Needs Linux."""

import argparse
import math
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import jreg
from benchmarks.runner import status_bytes
from benchmarks.workloads import synthetic


class Limit(NamedTuple):
    """``call(most)`` must work within ``gigabytes``, and ``call(most + 1)`` be refused."""

    most: int
    call: Callable
    gigabytes: float = 1


def noise(p, n=300):
    return synthetic("noise", p, 0, n)


def enumerated(p, **options):
    return jreg.subsets("y ~ .", noise(p), method="enumerate", **options)


def factor(levels):
    return jreg.lm("y ~ factor(x1)", noise(1, 2 * levels).assign(x1=np.arange(2 * levels) // 2))


def every_rss(p):
    values = noise(p).to_numpy()
    return jreg.kernels.all_subsets(values[:, :-1], values[:, -1])


_FIVE_AT_A_TIME = max(p for p in range(1999) if sum(math.comb(p, k) for k in range(6)) <= 2**45)

LIMITS = {
    "terms enumerated": Limit(45, enumerated),
    "terms under 10-fold CV": Limit(39, lambda p: enumerated(p, criterion="cv")),
    "terms with max_size=5": Limit(_FIVE_AT_A_TIME, lambda p: enumerated(p, max_size=5)),
    "terms under the bound": Limit(
        128, lambda p: jreg.subsets("y ~ .", synthetic("half", p, 0), "bic", 1)
    ),
    "terms under the bound for CV": Limit(
        80, lambda p: jreg.subsets("y ~ .", synthetic("half", p, 0), "cv", 1)
    ),
    "rows in a table": Limit(2**20, lambda top: enumerated(21, top=top)),
    "rows with 1,024 terms": Limit(2**17, lambda top: enumerated(1024, top=top, max_size=2)),
    "terms averaged": Limit(42, lambda p: jreg.average("y ~ .", noise(p))),
    "terms averaged with max_vif": Limit(32, lambda p: jreg.average("y ~ .", noise(p), max_vif=5)),
    # A triangle of this order is 0.2 GB, and so are its inverse and each copy that QR makes.
    "levels": Limit(5_001, factor, 3),
    # The result is 2.1 GB, and NumPy joins it from parts.
    "columns of all_subsets": Limit(28, every_rss, 5),
    "degree": Limit(100, lambda degree: jreg.polynomial("y ~ .", noise(1), degree)),
    "degree of a surface": Limit(61, lambda top: jreg.polynomial("y ~ .", noise(2, 2500), top), 4),
    "predictors of a plane": Limit(1999, lambda p: jreg.polynomial("y ~ .", noise(p, 2500), 1), 3),
    "candidate degrees": Limit(
        19, lambda top: jreg.polynomial("y ~ .", noise(5), [top, 9, 9, 9, 9], degrees="each")
    ),
    "terms selected in a simulation": Limit(
        20, lambda p: jreg.simulate(np.ones(p), estimators="bic", reps=10)
    ),
    "degree in a simulation": Limit(
        10, lambda degree: jreg.simulate(np.ones(degree), structure="polynomial", reps=10)
    ),
    "folds in chunks": Limit(1000, lambda k: jreg.cross_validate("y ~ .", [noise(5, 999)] * 3, k)),
    "columns plotted in pairs": Limit(150, lambda p: jreg.plot.pairs(noise(p - 1))),
    "draws kept": Limit(10**6, lambda reps: jreg.simulate(np.ones(10), reps=reps, draws=True), 2),
}


def outcome(name, past):
    """Run one side of a limit in this process, under its cap, and say how the call ended."""
    limit = LIMITS[name]
    # At the first frame, Arrow's allocator reserves a gigabyte that it does not use.
    noise(1)
    cap = status_bytes("VmData") + int(limit.gigabytes * 1e9)
    resource.setrlimit(resource.RLIMIT_DATA, (cap, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    try:
        limit.call(limit.most + past)
    except jreg.TooLargeError as error:
        return f"refused: {error}"
    return "finished"


def _report(name, past):
    before, start = status_bytes("VmRSS"), time.process_time()
    ending = outcome(name, past)
    spent, memory = time.process_time() - start, status_bytes("VmHWM") - before
    print(f"{spent:.2f} s of CPU, {memory / 1e6:.0f} MB, {ending}", flush=True)
    sys.exit(not (ending.startswith("refused") and spent < 1 if past else ending == "finished"))


def holds(name, past, seconds):
    print(f"{name}, {LIMITS[name].most + past:,}: ", end="", flush=True)
    child = multiprocessing.get_context("spawn").Process(target=_report, args=(name, past))
    child.start()
    child.join(seconds)
    if child.exitcode is not None:
        return child.exitcode == 0
    print(f"running, {status_bytes('VmHWM', child.pid) / 1e6:.0f} MB with the imports", flush=True)
    child.kill()
    child.join()
    return not past


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="try the limits whose name has this")
    parser.add_argument("--seconds", type=float, default=60, help="how long a call may run")
    options = parser.parse_args()
    tried = [(name, past) for name in LIMITS if options.only in name for past in (1, 0)]
    broken = [name for name, past in tried if not holds(name, past, options.seconds)]
    sys.exit(f"Broken: {', '.join(broken)}" if broken else 0)


if __name__ == "__main__":
    main()
