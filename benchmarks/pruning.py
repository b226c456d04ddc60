"""Benchmarks of branch and bound against lmSubsets, and of stepwise against R's step."""

import functools

import numpy as np
from numpy.testing import assert_allclose

import jreg
from benchmarks import r
from benchmarks.case import Case
from benchmarks.workloads import SHARED, shared, synthetic

REAL = {
    "fls_growth": {"drop": ["country"]},
    "diabetes64": {},
    "ibktemperature": {"response": "temp", "drop": ["date"]},
    "ames": {"response": "Sale_Price"},
}


def search(goal, frame, formula="y ~ ."):
    options = (
        {"criterion": "rss", "per_size": True} if goal == "size" else {"criterion": goal.lower()}
    )
    found = jreg.subsets(formula, frame, top=1, **options)
    assert found.exact
    return found


def against_lmsubsets(frame, found):
    if not r.has("lmSubsets"):
        return against_stepwise(frame, found)
    if found.criterion == "rss":
        call, ours = "lmSubsets(x, d$y)", found.table.rss[1:]
    else:
        call, ours = f"lmSelect(x, d$y, penalty = '{found.criterion.upper()}')", found.table.rss
    seconds, rss = r.run(frame, call, "na.omit(deviance(result))", "library(lmSubsets)")
    assert_allclose(ours, rss, rtol=1e-8)
    return {"lmSubsets": seconds}


def against_stepwise(frame, found):
    """Without a peer, at least no stepwise path may end better."""
    formula, column = found.best.formula.split("~")[0] + "~ .", found.criterion
    for direction in ("both", "forward"):
        end = jreg.stepwise(formula, frame, direction, column).table[column].iloc[-1]
        assert found.table[column].min() <= end + 1e-9 * abs(end)
    return {}


def against_step(frame, path):
    if not r.has("stats"):
        return {}
    seconds, rss = r.run(
        frame, "step(lm(y ~ ., d), direction = 'both', trace = 0)", "result$anova$`Resid. Dev`"
    )
    assert_allclose(path.table.rss, rss, rtol=1e-9)
    return {"R's `step`": seconds}


def case(problem, goal, seed=0, peer=against_lmsubsets, target="2×", repeats=4):
    if problem in REAL:
        data, needs = lambda _: shared(problem, **REAL[problem]), SHARED / f"{problem}.csv"
    else:
        kind = problem.rstrip("0123456789")
        data, needs = functools.partial(synthetic, kind, int(problem.removeprefix(kind))), None
    call = functools.partial(search, goal)
    return Case(f"{problem} by {goal}", data, call, peer, target, (seed,) * repeats, needs)


def ames(terms):
    def data(_):
        frame = shared("ames", **REAL["ames"])
        return frame[[*frame.columns[:terms], "y"]].assign(y=np.log(frame.y))

    call = functools.partial(search, "BIC")
    name = f"ames by BIC, {terms} terms with factors"
    return Case(name, data, call, against_stepwise, "", (0, 0), SHARED / "ames.csv")


SYNTHETIC = [
    *((name, "size") for name in "half40 half50 half60 collinear40 collinear50 noise50".split()),
    *[("collinear60", "BIC"), ("collinear60", "AIC"), ("noise60", "AIC"), ("half100", "AIC")],
]
SUITE = [*(case(*job) for job in SYNTHETIC), case("fls_growth", "size"), case("diabetes64", "BIC")]
UNSEEN = [*(case(*job, seed=101) for job in SYNTHETIC), case("ibktemperature", "size")]
BEYOND = [
    *(
        case(*job, peer=against_stepwise, target="100 s", repeats=2)
        for job in [("noise100", "AIC"), ("collinear80", "BIC"), ("diabetes64", "AIC")]
    ),
    case("half100", "BIC", peer=against_stepwise, target="0.1 s"),
    ames(45),
    ames(73),
]
STEPWISE = [
    Case(
        "`stepwise`, collinear100",
        functools.partial(synthetic, "collinear", 100),
        lambda frame: jreg.stepwise("y ~ .", frame),
        against_step,
        "100×",
    )
]
