"""Stepwise selection: R's paths, and each step against brute force."""

import math
import pickle
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jreg
from benchmarks.workloads import synthetic
from tests.brute import Oracle
from tests.data import from_r, shared
from tests.problems import awkward, plain


def spelling(move):
    """R orders an interaction's parts its own way, and reads `a:b` in a header as `a.b`."""
    return move[0], sorted(re.split(r" \*\* |[:^.]", move[2:]))


@pytest.mark.parametrize(
    "case", from_r("steps"), ids=lambda case: f"{case['data']}-{case['direction']}"
)
def test_the_path_is_rs(case):
    data = shared(case["data"]).drop(columns=case["drop"]).dropna()
    path = jreg.stepwise(
        case["formula"], data, case["direction"], case["k"], weights=case["weights"]
    )
    assert list(map(spelling, path.table.move[1:])) == list(map(spelling, case["moves"]))
    assert_allclose(path.table.rss, case["rss"], rtol=1e-9)
    assert_allclose([path.best.aic, path.table.aic.iloc[-1]], case["aic"], rtol=1e-10)


def test_a_suppressor_hides_from_forward_selection():
    data = shared("suppressor")
    assert jreg.stepwise("y ~ .", data, "forward", 4).best.formula == "y ~ 1"
    assert jreg.stepwise("y ~ .", data, "backward", 4).best.formula == "y ~ x1 + x2"
    for method in ("enumerate", "bound"):
        assert jreg.subsets("y ~ .", data, 4, method=method).best.formula == "y ~ x1 + x2"


@settings(max_examples=60)
@given(
    st.integers(0, 2**32),
    st.sampled_from(["both", "forward", "backward"]),
    st.sampled_from(["aic", "aicc", "bic", "cp", "adj_r2", "cv"]),
)
def test_each_step_is_the_best_move(seed, direction, criterion):
    rng = np.random.default_rng(seed)
    frame = awkward(rng, 40, 7, 2, rng.choice([0, 1e-3, 1e-5]), rng.random() < 0.4, scales=True)
    options = {"weights": rng.uniform(0.5, 2, 40), "folds": np.arange(40) % 4}
    oracle = Oracle(frame, list(frame.columns[:-1]), **options)
    table = jreg.stepwise("y ~ .", frame, direction, criterion, **options).table
    assert_allclose(table.rss, [oracle.rss(terms) for terms in table.terms], rtol=1e-6)
    for terms, following in zip(table.terms, [*table.terms[1:], table.terms.iloc[-1]], strict=True):
        if not oracle.is_ranked(terms):
            assert len(following) < len(terms)
            assert oracle.rank(following) == oracle.rank(terms)
            continue
        movable = {"both": oracle.terms, "backward": terms}.get(
            direction, set(oracle.terms) - set(terms)
        )
        neighbours = [[t for t in oracle.terms if (t in terms) != (t == move)] for move in movable]
        least = min(oracle.score(model, criterion) for model in [terms, *neighbours])
        assert oracle.score(following, criterion) == pytest.approx(
            least, rel=1e-6, abs=1e-5 * (criterion != "cv")
        )


def test_nothing_matters():
    frame = plain(6).assign(y=np.random.default_rng(5).normal(size=200))
    assert jreg.stepwise("y ~ .", frame, "backward", "bic").best.formula == "y ~ 1"


@pytest.mark.parametrize("direction", ["both", "forward", "backward"])
def test_an_exact_fit_ends_at_its_terms(direction):
    frame = plain(8).assign(y=lambda f: 3 * f.x0 + f.x7)
    assert set(jreg.stepwise("y ~ .", frame, direction).table.terms.iloc[-1]) == {"x0", "x7"}


def test_a_close_fit_is_not_taken_for_an_exact_one():
    frame = plain(4).assign(y=lambda f: f.x0 + 1e-6 * f.y, x3=lambda f: f.x3 + 1e9)
    path = jreg.stepwise("y ~ .", frame, "forward")
    assert path.table.rss[1] == pytest.approx(jreg.lm("y ~ x0", frame).rss, rel=1e-6, abs=0)


def test_lower_powers_include_and_exclude():
    frame = plain(3).assign(y=lambda f: f.x0**2 + f.x1 + np.sin(np.arange(200)))

    def end(**options):
        return set(
            jreg.stepwise("y ~ . + I(x0^2)", frame, criterion="bic", **options).table.terms.iloc[-1]
        )

    assert end() == {"x1", "I(x0 ** 2)"}
    assert end(lower_powers=True) == {"x0", "x1", "I(x0 ** 2)"}
    assert end(include="x2", exclude=["x0"]) == {"x1", "x2", "I(x0 ** 2)"}


def test_more_terms_than_rows():
    frame = plain(30, n=12)
    assert jreg.stepwise("y ~ .", frame, "forward").best.df_resid >= 1
    with pytest.raises(jreg.DataError, match="direction='forward'"):
        jreg.stepwise("y ~ .", frame)


def test_the_result(cars):
    path = pickle.loads(pickle.dumps(jreg.stepwise("mpg ~ .", cars)))
    assert repr(path).startswith("Stepwise (both) by aic: mpg ~ wt + qsec + am\n7 steps on 32 rows")
    with pytest.raises(jreg.InputError, match="direction must be"):
        jreg.stepwise("mpg ~ .", cars, "up")


@pytest.mark.parametrize("direction", ["forward", "backward", "both"])
def test_max_size_against_a_loop_over_lm(direction):
    frame = synthetic("half", 12, 0, 60)
    terms = list(frame.columns[:-1])

    def ebic(model):
        bic = jreg.lm("y ~ " + " + ".join(["1", *model]), frame).bic
        return bic + 2 * math.log(math.comb(12, len(model)))

    model, expected = terms * (direction == "backward"), []
    while True:
        expected.append(ebic(model))
        moves = [[t for t in model if t != term] for term in model if direction != "forward"]
        if direction != "backward" and len(model) < 4:
            moves += [[*model, term] for term in terms if term not in model]
        if not moves or (ebic(best := min(moves, key=ebic)) >= expected[-1] and len(model) <= 4):
            break
        model = best
    path = jreg.stepwise("y ~ .", frame, direction, "ebic", max_size=4)
    np.testing.assert_allclose(path.table.ebic, expected, rtol=1e-10)
    assert (set(path.table.terms.iloc[-1]), len(model)) == (set(model), 4)


def test_max_size_lets_both_directions_take_more_terms_than_rows():
    frame = synthetic("noise", 200, 0, 40).assign(y=lambda f: 3 * (f.x5 - f.x150) + f.y)
    path = jreg.stepwise("y ~ .", frame, criterion="ebic", max_size=10)
    assert path.table.terms.iloc[-1] == ("x5", "x150")
