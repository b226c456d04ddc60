"""Branch and bound: equal to enumeration, and to known optima beyond it."""

import functools
import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jreg
from benchmarks.workloads import synthetic
from jreg._engine.search.bound.branch import BranchAndBound
from jreg._engine.search.space import Space
from jreg.kernels._core import bound, branching
from tests.brute import Oracle
from tests.data import shared
from tests.hardware import tuned
from tests.problems import awkward, plain


def random_search(rng):
    n, p = int(rng.choice([16, 30, 80])), int(rng.integers(8, 15))
    near, factors = rng.choice([0, 0, 1e-2, 1e-3, 1e-5, 1e-8]), int(rng.choice([0, 0, 1, 4]))
    frame = awkward(rng, n, p, factors, near, exact=rng.random() < 0.25, scales=rng.random() < 0.3)
    terms, formula = list(frame.columns[:-1]), "y ~ ."
    if factors and rng.random() < 0.3:
        frame["f0"] = frame.f0.where(frame[f"f{factors - 1}"] != "a", "shared")
    if rng.random() < 0.3:
        formula += f" + (x0 + x1 + {'f0' if factors else 'x2'})^2 + I(x3^2)"
    options = {
        "criterion": ["aic", "aicc", "bic", "adj_r2", "rss", 0.5, 12, "ebic", "cp"][
            rng.integers(8 + (n > 30))
        ],
        "top": int(rng.choice([1, 1, 3, 20])),
    }
    sometimes = {
        "per_size": True,
        "include": [terms[0]],
        "exclude": [terms[1]],
        "min_size": 3,
        "max_size": int(rng.integers(4, 8)),
        "exclusive": [list(rng.choice(terms, 3, replace=False)) for _ in range(2)],
        "max_vif": float(rng.choice([2.5, 5, 20])),
        "weights": rng.uniform(0.2, 5, n),
        "intercept": False,
        "hierarchy": False,
    }
    options |= {name: value for name, value in sometimes.items() if rng.random() < 0.22}
    return formula, frame, options


def random_cross_validation(rng):
    """Outliers give rows of high leverage, and a rare level is lost to one training fold."""
    formula, frame, options = random_search(rng)
    n, numeric = len(frame), frame.select_dtypes(float).columns
    for name in rng.choice(numeric, rng.choice([0, 0, 3])):
        frame.loc[rng.integers(n), name] *= 30
    if rng.random() < 0.4:
        frame["rare"] = rng.permutation(np.array(list("abc"))[np.digitize(range(n), [1, n // 2])])
    if rng.random() < 0.2:
        # Outside one row, this column is within the alias tolerance of another, or just beyond it.
        near = frame.x4 * (1 + rng.choice([1e-8, 1e-7, 1e-6]) * rng.normal(size=n))
        frame["twin"] = near.where(np.arange(n) != 3, 0.0)
    folds = [2, 5, 10, "loo", rng.integers(4, size=n)][rng.integers(5)]
    return formula, frame, options | {"criterion": "cv", "folds": folds}


def assert_methods_agree(formula, frame, options):
    expected = jreg.subsets(formula, frame, method="enumerate", **options)
    found = jreg.subsets(formula, frame, method="bound", **options)
    assert (found.method, found.exact, found.gap) == ("bound", True, 0)
    assert found.n_models == expected.n_models
    assert found.table.terms.tolist() == expected.table.terms.tolist()


@settings(max_examples=300)
@given(st.integers(0, 2**32))
def test_equal_to_enumeration(seed):
    assert_methods_agree(*random_search(np.random.default_rng(seed)))


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_equal_to_enumeration_when_compiled_and_unseeded(seed):
    formula, frame, options = random_search(np.random.default_rng(seed))
    hardware = tuned(nodes_to_compile=0, searched_fits_for_threads=0, warm_start=False)
    assert_methods_agree(formula, frame, options | {"devices": hardware})


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_equal_to_enumeration_under_a_tight_cap_on_vifs(seed):
    rng = np.random.default_rng(seed)
    formula, frame, options = random_search(rng)
    options |= {"max_vif": rng.choice([1.3, 2, 4]), "per_size": seed % 4 > 0, "min_size": 0}
    assert_methods_agree(formula, frame, options | {"devices": tuned(nodes_for_inflation=-1)})


@settings(max_examples=50)
@given(st.integers(0, 2**32))
def test_equal_to_enumeration_under_cross_validation(seed):
    formula, frame, options = random_cross_validation(np.random.default_rng(seed))
    assert_methods_agree(formula, frame, options | {"devices": tuned(warm_start=seed % 2)})


@pytest.mark.parametrize("folds", [5, "loo"])
def test_equal_to_enumeration_under_cross_validation_when_diving(folds):
    frame = awkward(np.random.default_rng(0), 50, 9, 2)
    hardware = tuned(as_accelerator=True, nodes_for_devices=0, dive_steps=3, warm_start=False)
    options = {"criterion": "cv", "folds": folds, "top": 3, "devices": hardware}
    assert_methods_agree("y ~ .", frame, options)


@settings(max_examples=8)
@given(st.integers(0, 2**32))
def test_equal_to_enumeration_when_diving_on_an_accelerator(seed):
    formula, frame, options = random_search(np.random.default_rng(seed))
    # So few steps leave nodes on the device's stack, which the host must take back.
    hardware = tuned(as_accelerator=True, nodes_for_devices=0, dive_steps=3, warm_start=seed % 2)
    assert_methods_agree(formula, frame, options | {"devices": hardware, "max_vif": None})


@pytest.mark.parametrize("options", [{"criterion": "bic"}, {"criterion": "rss", "per_size": True}])
def test_ties_in_an_orthogonal_design(options):
    corners = np.array(list(itertools.product([-1.0, 1.0], repeat=10)))
    y = corners @ np.repeat([1, 0.05, 0], [3, 5, 2]) + corners[:, :3].prod(axis=1)
    assert_methods_agree(corners, y, options | {"top": 4})
    table = jreg.subsets(corners, y, "rss", 2, min_size=5, max_size=5, method="bound").table
    assert [terms[3:] for terms in table.terms] == [("x4", "x5"), ("x4", "x6")]


@pytest.mark.parametrize("factors", [0, 12])
def test_equal_to_enumeration_on_27_terms(factors):
    frame = awkward(np.random.default_rng(0), 90, 27 - factors, factors, near=1e-3)
    for options in ({"criterion": "aic"}, {"criterion": "bic", "per_size": True, "top": 2}):
        assert_methods_agree("y ~ .", frame, options)


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.booleans())
def test_the_relaxation_never_exceeds_a_true_cost(seed, grouped):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(8, 9)) + rng.choice([0, 30]) * rng.normal(size=9)
    inverse, coef, rss = (root @ root.T)[None], rng.normal(size=(1, 8)), np.ones(1)
    term = np.array([[0, 0, 0, 1, 2, 2, 3, 4]] if grouped else [range(8)])
    every = np.ones((1, 8), dtype=bool)
    node = bound.Node(inverse, coef, rss, bound.cold_dual(inverse, rss))
    columns = bound.Columns(~every, every, every, term)
    _, bounds = bound.relax(node, columns, np.array([[1.0, 3, 5, 8]]), 60, grouped)
    tightest = 0
    for chosen in itertools.product([False, True], repeat=term.max() + 1):
        if (A := np.array(chosen)[term[0]]).any():
            cost = coef[0, A] @ np.linalg.solve(inverse[0][np.ix_(A, A)], coef[0, A])
            relaxed = (bounds.costs[0][:, A].sum(axis=1) - bounds.offset[0]).max()
            assert max(relaxed, bounds.alone[0, A].max()) <= cost * (1 + 1e-9)
            tightest = max(tightest, relaxed / cost)
    assert tightest > 0


@settings(max_examples=25)
@given(st.integers(0, 2**32))
def test_no_bound_under_cross_validation_exceeds_a_true_error(seed):
    """Each node's bound for each model below it is checked against extended precision."""
    rng, n, nodes = np.random.default_rng(seed), 24, []
    frame = awkward(rng, n, 6, 0, rng.choice([0, 1e-2]))
    frame.loc[0, rng.choice(frame.columns)] *= rng.choice([1, 30])
    frame["x5"] = frame.x5 if seed % 3 else (np.arange(n) == 1) * 1.0  # one fold lacks this
    folds = rng.permutation(n) % rng.choice([2, 4, n])
    oracle, branch = Oracle(frame, list(frame.columns[:-1]), folds=folds), branching.branch
    expand = BranchAndBound._expand
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BranchAndBound, "_expand", lambda *a: nodes.append(a[0].tree) or expand(*a))
        patch.setattr(branching, "branch", lambda *a: nodes.append(a[:4]) or branch(*a))
        jreg.subsets("y ~ .", frame, "cv", 30, folds=folds, method="bound")
    names, tightest = np.array(oracle.terms)[nodes[0].terms], 0
    error = functools.cache(lambda terms: oracle.cv(terms) * n / oracle.total)
    for rss, bounds, columns, branches in nodes[1::2]:
        for node, status in enumerate(branches.status[:, :-1]):
            places = np.flatnonzero(columns.open[node])
            for dropped in map(np.array, itertools.product([False, True], repeat=len(places))):
                out, inside = places[dropped.astype(bool)], status != branching.DROPPED
                inside[columns.term[node, out]] = False
                added = (bounds.costs[node][:, out].sum(axis=1) - bounds.offset[node]).max()
                kept = bounds.if_kept[node, np.setdiff1d(places, out)].max(initial=0)
                lower = rss[node] + max(added, kept, bounds.alone[node, out].max(initial=0))
                true = error(tuple(t for t in oracle.terms if t in names[inside]))
                assert lower <= true * branches.margin[node]
                tightest = max(tightest, lower / true)
    assert tightest > 0.1


@pytest.mark.parametrize(
    ("kind", "p", "rss"),
    [("half", 40, 9906.071311), ("half", 60, 16838.94086), ("collinear", 50, 4000.845275)],
)
def test_lmsubsets_best_of_ten_terms(kind, p, rss):
    found = jreg.subsets("y ~ .", synthetic(kind, p, 0), "rss", 1, per_size=True)
    assert (found.method, found.n_models) == ("bound", 2**p)
    assert found.table.rss[10] == pytest.approx(rss, rel=1e-9)


@pytest.mark.parametrize(
    ("data", "criterion", "size", "value"),
    [
        (lambda: synthetic("collinear", 60, 0), "aic", 15, 4181.092729),
        (lambda: synthetic("noise", 60, 0), "aic", 15, 2754.708242),
        (lambda: synthetic("half", 100, 0), "aic", 58, 2850.609151),
        (lambda: shared("diabetes64"), "bic", 7, 4811.633216),
    ],
)
def test_lmsubsets_optimum(data, criterion, size, value):
    best = jreg.subsets("y ~ .", data(), criterion).table.iloc[0]
    assert (best["size"], best[criterion]) == (size, pytest.approx(value, abs=1e-6))


def test_forty_five_terms_of_ames_with_aliased_factors():
    ames = shared("ames")
    ames = ames[[*ames.columns[:45], "Sale_Price"]]
    found = jreg.subsets("log(Sale_Price) ~ .", ames, "bic")
    assert found.exact
    assert found.best.bic == pytest.approx(found.table.bic[0])
    assert (
        found.best.bic
        <= jreg.stepwise("log(Sale_Price) ~ .", ames, criterion="bic").best.bic + 1e-6
    )
    # Around the winner, enumeration can check it.
    winner = found.table.terms[0]
    others = [name for name in ames.columns[:45] if name not in winner]
    near = jreg.subsets(
        "log(Sale_Price) ~ .",
        ames,
        "bic",
        1,
        include=winner[8:],
        exclude=others[8:],
        method="enumerate",
    )
    assert near.table.terms[0] == winner


def test_an_estimated_count_rules_out_no_size(monkeypatch):
    count = Space.count
    frame = plain(8).assign(y=lambda f: f.x0 + np.sin(np.arange(200)))
    expected = jreg.subsets("y ~ .^2", frame, "bic", max_size=5)
    monkeypatch.setattr(Space, "count", lambda space, most_states: count(space, 4))
    found = jreg.subsets("y ~ .^2", frame, "bic", max_size=5)
    assert found.n_models != expected.n_models
    assert found.table.equals(expected.table)


def test_all_interactions_of_twelve_terms():
    found = jreg.subsets("y ~ .^2", plain(12).assign(y=lambda f: f.x0 + np.sin(np.arange(200))), 12)
    assert found.n_models == sum(math.comb(12, k) * 2 ** math.comb(k, 2) for k in range(13))
    assert (found.method, found.table.terms[0]) == ("bound", ("x0",))


def test_auto_picks_by_the_job():
    def method(p, **options):
        return jreg.subsets("y ~ .", plain(p), **options).method

    assert method(10) == method(20, criterion="cv") == method(90, max_size=3) == "enumerate"
    assert method(45, criterion="bic") == method(32, criterion="cv") == "bound"


def test_auto_falls_back_when_the_bound_is_slow():
    found = jreg.subsets("y ~ .", plain(21), devices=tuned(compilation_seconds=-1))
    assert (found.method, found.exact) == ("enumerate", True)
    assert found.table.equals(jreg.subsets("y ~ .", plain(21), method="enumerate").table)


class Clock:
    """Advances a millisecond each time that it is read, so a time limit is a count of steps."""

    def __init__(self, monkeypatch):
        self.ticks = itertools.count()
        monkeypatch.setattr("jreg._api.selection.options.time", self)
        for module in (
            "runtime.scheduler",
            "search.warm_start",
            "search.strategy",
            "search.resume",
        ):
            monkeypatch.setattr(f"jreg._engine.{module}.time", self)

    def monotonic(self):
        return next(self.ticks) / 1000


@pytest.mark.parametrize(
    "options",
    [
        {"method": "bound"},
        {"method": "bound", "criterion": "rss", "per_size": True},
        {"method": "bound", "criterion": "adj_r2"},
        {"method": "bound", "criterion": "cv", "folds": 5},
        {"method": "bound", "criterion": "ebic"},
        {"method": "enumerate", "criterion": "bic"},
        {"method": "enumerate", "max_size": 4},
        {"method": "enumerate", "criterion": "cv", "max_size": 5},
    ],
    ids=str,
)
def test_the_gap_covers_the_optimum(monkeypatch, options):
    frame = awkward(np.random.default_rng(4), 40, 20, 2, near=1e-2)
    optimum = jreg.subsets("y ~ .", frame, top=1, **options).table
    column, stopped = options.get("criterion", "aic"), 0
    Clock(monkeypatch)
    for ticks in (1, 10, 40, 70, 100, 160):
        found = jreg.subsets("y ~ .", frame, top=1, time_limit=ticks / 1000, **options)
        rows = found.table["size"] if options.get("per_size") else [0]
        behind = np.abs(found.table[column].to_numpy() - optimum[column][rows].to_numpy())
        assert behind.max() <= found.gap + 1e-9
        assert ("No unseen model is better by more than" in repr(found)) != found.exact
        assert math.isfinite(found.gap) or options.get("per_size")
        stopped += not found.exact
    assert stopped


def test_a_time_limit_admits_any_size():
    frame = synthetic("collinear", 150, 0, n=300)
    with pytest.raises(jreg.TooLargeError, match="Past 128 terms"):
        jreg.subsets("y ~ .", frame)
    found = jreg.subsets("y ~ .", frame, time_limit=1)
    assert not found.exact
    assert 0 < found.gap < 2 * 150
    assert found.best.aic <= jreg.stepwise("y ~ .", frame, "forward").best.aic + 10


def test_progress_shows_the_share_settled(capsys):
    jreg.subsets("y ~ .", plain(30), method="bound", progress=True)
    assert "100.0% settled" in capsys.readouterr().err.split("\r")[-1]


def test_refusals():
    forward = [(np.arange(100), np.arange(100, 150)), (np.arange(150), np.arange(150, 200))]
    with pytest.raises(jreg.TooLargeError, match=r"candidates=shortlist\.table\.terms"):
        jreg.subsets("y ~ .", plain(60), "cv", folds=forward)
    with pytest.raises(jreg.TooLargeError, match="Past 80 terms"):
        jreg.subsets("y ~ .", plain(81), "cv")
    with pytest.raises(jreg.TooLargeError, match="more rows than"):
        jreg.subsets("y ~ .", plain(80, n=50))
    for options, message in [
        ({"criterion": "cv", "folds": forward}, "hold each row out once"),
        ({"top": None}, "nothing for method='bound'"),
        ({"time_limit": 0}, "time_limit must be"),
    ]:
        with pytest.raises(jreg.InputError, match=message):
            jreg.subsets("y ~ .", plain(5), method="bound", **options)
