"""One job of every kind that can use devices, for comparing hardware. Also a script."""

import pickle
import sys
from pathlib import Path

import jax
import numpy as np

import jreg
from benchmarks.workloads import spectra, synthetic, with_factors
from tests.hardware import COMPILE_EARLY, tuned


def results(**where):
    def frame(p):
        return synthetic("collinear", p, 3, n=200)

    searches = {
        "aic": jreg.subsets("y ~ .", frame(28), method="enumerate", **where),
        "cv": jreg.subsets("y ~ .", frame(20), "cv", folds=3, **where),
        "bound": jreg.subsets("y ~ .", frame(24), top=400, method="bound", **where),
        "triples": jreg.subsets("y ~ .", with_factors(frame(70), 1, 3), max_size=3, **where),
        "pairs": jreg.subsets("y ~ .", spectra(50, 3, 40), max_size=4, **where),
    }
    average = jreg.average("y ~ .", with_factors(frame(19), 2, 3), **where)
    estimators = ["ols", "bic", "stepwise"]
    study = jreg.simulate(np.arange(9) % 2, 30, 0.8, estimators=estimators, reps=4000, **where)
    grouped = frame(2).assign(g=np.arange(200) % 8)
    return {
        "polynomial": jreg.polynomial("y ~ x1", grouped, 4, by="g", **where).table,
        **{name: found.table for name, found in searches.items()},
        "average": average.table,
        "inclusion": average.inclusion.to_frame(),
        "bootstrap": jreg.bootstrap("y ~ .", frame(9), reps=700, **where).table,
        "simulation": study.table,
        "nested": jreg.cross_validate("y ~ .", frame(16), 2, select="aic", **where),
        "device": searches["aic"].device,
    }


def refusal(**where):
    """What a call says when each process has its own data."""
    try:
        jreg.subsets("y ~ .", synthetic("noise", 5, jax.process_index()), **where)
    except jreg.InputError as error:
        return str(error)


if __name__ == "__main__":
    path, *cluster = sys.argv[1:]
    if cluster:
        address, process = cluster
        jax.distributed.initialize(address, 2, int(process), coordinator_bind_address=address)
    found = results(devices=tuned(jax.devices(), **COMPILE_EARLY)) | {
        "refusal": refusal(devices="all")
    }
    Path(path).write_bytes(pickle.dumps(found))
