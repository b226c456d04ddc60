"""CV at 40 to 60 terms, thousands of candidates, and full sets of dummies, each proved exact."""

import functools
import importlib.util
import math

import numpy as np

import jreg
from benchmarks.case import Case, timed
from benchmarks.pruning import against_stepwise
from benchmarks.workloads import (
    SHARED,
    packaged,
    planted,
    shared,
    surveyed,
    synthetic,
    with_dummies,
)
from jreg._engine.runtime.hardware import Hardware
from jreg._engine.runtime.tuning import Tuning


def search(frame, **options):
    found = jreg.subsets("y ~ .", frame, progress=False, **options)
    assert found.exact
    return found


def first_terms(frame, count):
    return frame[[*frame.columns[:count], "y"]]


def warm(call, frame):
    call(frame)
    return timed(call, frame)


def against_enumeration(frame, found):
    """The two agree on the first 26 terms, and enumeration's time is scaled up from those."""
    against_stepwise(frame, found)
    by_cv, part = functools.partial(search, criterion="cv", top=1), first_terms(frame, 26)
    seconds, expected = warm(functools.partial(by_cv, method="enumerate"), part)
    assert by_cv(part, method="bound").table.terms.equals(expected.table.terms)
    return {"enumeration, scaled": seconds * found.n_models / expected.n_models}


def cross_validated(name, seed, target, runs=1):
    kind = name.rstrip("0123456789")
    data, needs = lambda _: shared(name, drop=["country"]), SHARED / f"{name}.csv"
    if name != "fls_growth":
        data, needs = functools.partial(synthetic, kind, int(name.removeprefix(kind))), None
    call = functools.partial(search, criterion="cv", top=1)
    label = f"10-fold CV, {name}" + f", seed {seed}" * (not needs)
    return Case(label, data, call, against_enumeration, target, (seed,) * runs, needs)


def against_combinations(size, terms, frame, found):
    """The peer is the screen that factors still use, on the first terms and scaled up."""
    on_tree, part = Hardware(tuning=Tuning(models_for_pool=math.inf)), first_terms(frame, terms)
    call = functools.partial(search, max_size=size, method="enumerate", devices=on_tree)
    seconds, expected = warm(call, part)
    assert search(part, max_size=size).table.terms.equals(expected.table.terms)
    name = "the combination screen" + ", scaled" * (terms < frame.shape[1] - 1)
    return {name: seconds * found.n_models / expected.n_models}


def few(name, data, size, peer_terms, target, seeds=(101, 102)):
    peer = functools.partial(against_combinations, size, peer_terms)
    return Case(name, data, functools.partial(search, max_size=size), peer, target, seeds)


def wide(kind, p):
    return functools.partial(synthetic, kind, p, n=100)


def meats(_):
    frame = packaged("modeldata", "meats").drop(columns=["water", "protein"])
    return frame.rename(columns={"fat": "y"})


def against_okridge(frame, found):
    """The peer needs psutil and requests. Install it with ``--no-deps``, which keeps NumPy 2."""
    chosen = frame.columns.get_indexer(found.table.terms[0])
    np.testing.assert_array_equal(chosen, np.arange(299, 3000, 300))
    if not importlib.util.find_spec("okridge"):
        return {}
    from okridge.tree import BNBTree

    centred = (frame - frame.mean()).to_numpy()
    X, y = np.ascontiguousarray(centred[:, :-1]), centred[:, -1].copy()
    seconds, (_, coef, gap, *_) = timed(lambda: BNBTree(X, y, lambda2=1e-3).solve(10, 1e-4))
    assert gap <= 1e-4
    np.testing.assert_array_equal(chosen, np.flatnonzero(coef))
    return {"`okridge`": seconds}


def ten_of_3000(rho):
    call = functools.partial(search, criterion="rss", top=1, max_size=10)
    data = functools.partial(planted, 3000, rho, n=7000)
    return Case(
        f"10 of 3,000, n = 7,000, AR(1) at {rho}", data, call, against_okridge, "3×", (101, 102)
    )


def by_size_within_cap(frame, **options):
    return search(frame, criterion="rss", top=1, per_size=True, max_vif=3, **options)


def against_first_terms(frame, found):
    """Enumeration finishes on the first 20 terms, and no model of those may be better."""
    part = by_size_within_cap(first_terms(frame, 20), method="enumerate").table
    assert (found.table.max_vif <= 3).all()
    assert (found.table.rss[: len(part)] <= part.rss * (1 + 1e-12)).all()
    return {}


def attrition(_):
    frame = packaged("modeldata", "attrition")
    others = frame.drop(columns=["Attrition", "MonthlyIncome"])
    return others.iloc[:, :13].assign(y=np.log(frame.MonthlyIncome))


def dummies(name, data):
    def against_dropping_first(frames, found):
        seconds, narrower = warm(search, frames[1])
        assert found.table.aic[0] <= narrower.table.aic[0] + 1e-9
        return {"the same with `drop_first=True`": seconds}

    def both(seed):
        return with_dummies(data(seed)), with_dummies(data(seed), drop_first=True)

    return Case(name, both, lambda frames: search(frames[0]), against_dropping_first, "0.05×")


CROSS_VALIDATED = [
    cross_validated("collinear40", 0, "15 s"),
    cross_validated("collinear40", 101, "15 s", 2),
    cross_validated("noise40", 101, "15 s", 2),
    cross_validated("collinear50", 0, "1 minute"),
    cross_validated("collinear50", 101, "1 minute"),
    cross_validated("collinear60", 0, "10 minutes"),
    cross_validated("fls_growth", 0, "10 minutes"),
]
CASES = [
    few("4 of 1,000, n = 100, noise", wide("noise", 1000), 4, 200, "50×"),
    few("4 of 1,000, n = 100, collinear", wide("collinear", 1000), 4, 200, "50×"),
    few("5 of 1,000, n = 100, noise", wide("noise", 1000), 5, 70, "1 minute"),
    few("5 of 1,000, n = 100, collinear", wide("collinear", 1000), 5, 70, "1 minute"),
    few("5 of the 100 channels of `meats`", meats, 5, 100, "10×"),
    few("6 of the 100 channels of `meats`", meats, 6, 50, "5 s"),
    few("2 of 10,000, n = 100, noise", wide("noise", 10_000), 2, 10_000, "5×"),
    Case(
        "Each size under `max_vif=3`, collinear40",
        functools.partial(synthetic, "collinear", 40),
        by_size_within_cap,
        against_first_terms,
    ),
    ten_of_3000(0.5),
    ten_of_3000(0.9),
    dummies("`get_dummies` of 10 factors of 5 levels and 5 numbers", surveyed),
    dummies("`get_dummies` of 13 columns of `attrition`", attrition),
]
