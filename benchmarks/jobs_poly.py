"""Polynomials by group and listed models, for the ceilings, the H100's compiler and the clock.

The ceilings leave out reading the arguments and labelling the table, so their calls start and end
one layer below the verbs.
"""

import math

import numpy as np
import pandas as pd

import jreg
from benchmarks.case import Case
from benchmarks.fitting import against_chebyshev_by_group
from benchmarks.workloads import synthetic, with_factors
from jreg._api.arguments import read_hardware
from jreg._api.reduction import reduce
from jreg._api.selection.options import Options
from jreg._api.selection.search import Search
from jreg._design.folds import read_folds
from jreg._engine.linear.lists import describe, sizes
from jreg._engine.polynomial.curves import fit_curves
from jreg._engine.runtime.hardware import Run
from jreg._engine.search.candidates import score_listed
from jreg._engine.search.leaderboard import Entries, Leaderboard


def grouped(groups, seed, rows=50):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, groups * rows)
    y = np.sin(x) + rng.normal(size=len(x))
    fold = rng.permuted(np.arange(len(x)).reshape(groups, rows) % 10, axis=1).ravel()
    return pd.DataFrame({"x": x, "y": y, "g": np.repeat(np.arange(groups), rows), "fold": fold})


def _curves(scale):
    x, y, group, fold = (column.to_numpy() for _, column in grouped(int(4e5 * scale), 101).items())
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


# Each row has the fields of `host_share.Job`.
HOST_SHARE = [
    ("`polynomial(by=)`", _curves, 30),
    ("`candidates=` by AIC", _candidates("aic", 5e6), 30),
    ("`candidates=` by 10-fold CV", _candidates("cv", 1.5e6), 30),
    ("`top=None`", _every_model, 30),
]


def _by_group(on):
    jreg.polynomial("y ~ x", grouped(40_000, 1), 8, "cv", by="g", devices=on)


def _table(on):
    jreg.subsets("y ~ .", with_factors(synthetic("collinear", 16, 1), 2, 3), top=None, devices=on)


# Each row has the first fields of `h100.Job`.
H100 = [
    ("Polynomials by group", "fit_padded", _by_group),
    ("A table's rows", "measure_packed", _table),
]

CASES = [
    Case(
        "Degrees 1 to 8 by 10-fold CV, 20,000 groups of 50",
        lambda seed: grouped(20_000, seed),
        lambda frame: jreg.polynomial("y ~ x", frame, 8, "cv", "fold", by="g").table,
        against_chebyshev_by_group,
    )
]
