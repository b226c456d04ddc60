"""A few terms among many: equal to the tree's enumeration, to brute force and to planted truth."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jreg
from benchmarks.workloads import packaged, planted, spectra, synthetic
from jreg._engine.search.sparse import pool, ridge
from jreg._engine.search.sparse.pairs import PairSearch
from jreg.kernels._core import pairs
from tests.brute import Oracle
from tests.hardware import on_hosts, tuned
from tests.problems import awkward

seeds = st.integers(0, 2**32)
BY_TREE = tuned(models_for_pool=math.inf)


def random_search(rng, tall):
    size = int(rng.choice([1, 2, 3, 3, 4, 4]))
    p = 8 * size + int(rng.integers(2, 6 if size > 3 else 120))
    n = p + int(rng.choice([3, 40, 200])) if tall else int(rng.choice([10, 25, 150]))
    near, exact = rng.choice([0, 0, 1e-2, 1e-5, 1e-8]), rng.random() < 0.3
    frame = awkward(rng, n, p, 0, *((1e-2 * bool(near),) if tall else (near, exact)))
    kind, terms = rng.integers(5), list(frame.columns[:-1])
    if kind == 0 and not tall:
        frame = spectra(p, int(rng.integers(2**32)), n).set_axis(frame.columns, axis=1)
    elif kind == 1:
        frame[terms] = rng.integers(2, size=(n, p)).astype(float)  # ties, and perhaps twins
    elif kind == 2:
        frame["y"] = frame[terms[0]] - frame[terms[1]] + rng.choice([0, 1e-6, 1]) * rng.random(n)
    elif kind == 3:
        frame[terms] = rng.normal(size=(n, p))
        frame.loc[0, terms[:3]] *= 100
    criteria = ["aic", "bic", "ebic", "rss", "aicc", "adj_r2", "cv"][: 6 if tall else 7]
    options = {"criterion": rng.choice(criteria), "top": int(rng.choice([1, 3, 40]))}
    sometimes = {"per_size": True, "min_size": size, "weights": rng.uniform(0.2, 5, n)}
    sometimes |= {"intercept": False, "include": ["f"]}
    if size <= 3:
        sometimes |= {"exclusive": [terms[:4]], "max_vif": 3.0}
    options |= {name: value for name, value in sometimes.items() if rng.random() < 0.2}
    if "include" in options:
        levels = rng.permutation(np.array(list("abc"))[np.arange(n) % 3])
        frame, size = frame.copy().assign(f=levels), size + 1
    return frame, options | {"max_size": size}


def assert_equal_to_the_tree(frame, options, method, **tuning):
    expected = jreg.subsets("y ~ .", frame, method="enumerate", devices=BY_TREE, **options)
    hardware = tuned(models_for_pool=0, most_terms_for_inverse=0, **tuning)
    found = jreg.subsets("y ~ .", frame, method=method, devices=hardware, **options)
    assert (found.exact, found.method) == (True, method)
    assert found.table.terms.tolist() == expected.table.terms.tolist()


@settings(max_examples=60)
@given(seeds)
def test_pairs_equal_the_tree(seed):
    frame, options = random_search(np.random.default_rng(seed), tall=False)
    assert_equal_to_the_tree(frame, options, "enumerate", warm_start=seed % 4 > 0)


@settings(max_examples=40)
@given(seeds)
def test_the_ridge_bound_equals_the_tree(seed):
    frame, options = random_search(np.random.default_rng(seed), tall=True)
    assert_equal_to_the_tree(frame, options, "bound", warm_start=seed % 4 > 0)


@pytest.mark.parametrize("accelerator", [False, True])
@pytest.mark.parametrize("frame", [synthetic("noise", 130, 0, 200), spectra(40, 0, 30)], ids=len)
def test_compiled_pairs_equal_the_tree(frame, accelerator):
    options = {"max_size": 3 if len(frame) == 200 else 4, "per_size": True, "top": 3}
    tuning = {"pair_tests_to_compile": 0, "as_accelerator": accelerator}
    assert_equal_to_the_tree(frame, options, "enumerate", **tuning)


@pytest.mark.parametrize("size", [4, 5, 6])
def test_heavy_pairs_lose_nothing_beside_every_prefix(size, monkeypatch):
    """The best subsets here owe their fit to pairs whose columns explain nothing alone."""
    rng = np.random.default_rng(size)
    frame = synthetic("noise", 60, size, 400)
    for first, second in [("x3", "x50"), ("x20", "x7")]:
        hidden = rng.normal(size=400)
        frame[second], frame["y"] = frame[first] + hidden / 20, frame.y + hidden / 3
    planned, plan = [], PairSearch._plan
    monkeypatch.setattr(PairSearch, "_plan", lambda *a: planned.append(plan(*a)) or planned[-1])
    options = {"max_size": size, "top": 20, "method": "enumerate", "criterion": "rss"}
    found = jreg.subsets("y ~ .", frame, **options)
    assert not np.isnan(max(planned, key=lambda region: region[0])[1])
    assert {"x3", "x50", "x20", "x7"} <= set(found.table.terms[0])
    options["method"] = "bound"
    assert found.table.equals(jreg.subsets("y ~ .", frame, devices=BY_TREE, **options).table)


def test_columns_too_many_to_square(monkeypatch):
    monkeypatch.setattr(pool, "_MOST_SQUARED", 0)
    for compiled in (math.inf, 0):
        frame, options = synthetic("collinear", 40, 1, 30), {"max_size": 4}
        assert_equal_to_the_tree(frame, options, "enumerate", pair_tests_to_compile=compiled)


def test_adjacent_channels_of_real_spectra_against_extended_precision():
    meats = packaged("modeldata", "meats")
    frame = meats[[*meats.columns[28:52], "fat"]].rename(columns={"fat": "y"})
    oracle = Oracle(frame, list(frame.columns[:-1]))
    expected = sorted(itertools.combinations(oracle.terms, 3), key=oracle.rss)[:5]
    found = jreg.subsets("y ~ .", frame, "rss", 5, max_size=3)
    assert found.table.terms.tolist() == expected


@settings(max_examples=50)
@given(seeds)
def test_a_subset_passes_at_its_own_rss_however_ill_conditioned(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(30, 1)) + 10.0 ** -rng.integers(7) * rng.normal(size=(30, 16))
    X /= np.linalg.norm(X, axis=0)
    y = X[:, :5] @ rng.normal(size=5) + (X[:, 0] - X[:, 3]) * 1e3 + rng.normal(size=30) / 10
    oracle = Oracle(
        synthetic("noise", 5, 0, 30).assign(**{f"x{j + 1}": X[:, j] for j in range(5)}, y=y),
        [f"x{j + 1}" for j in range(5)],
        intercept=False,
    )
    rss, prefix = oracle.rss(oracle.terms), np.array([[2, 3, 4]])

    def passes(limit):
        test = pairs.Test.at(limit, y @ X, y @ y, 30, 5)
        with np.errstate(invalid="ignore"):
            shared = X.T @ X, test, np.zeros(2, int), 1 - 1e-9
            return pairs.any_pass(prefix, np.array([2]), *shared, 16, True, True)[0]

    assert passes(rss)
    assert not passes(0.9 * rss) or np.linalg.cond(X[:, :5]) > 1e4


@settings(max_examples=20)
@given(seeds)
def test_the_ridge_is_under_the_least_eigenvalue_and_near_it(seed):
    rng = np.random.default_rng(seed)
    X = awkward(rng, 120, int(rng.integers(2, 60))).to_numpy()[:, :-1]
    gram = np.corrcoef(X.T)
    least, found = np.linalg.eigvalsh(gram)[0], ridge.least_eigenvalue(gram)
    assert least / 2 - 1e-6 <= found <= least


@pytest.mark.parametrize("rho", [0.5, 0.9])
def test_ten_planted_terms_among_more_than_the_inverse_takes(rho):
    found = jreg.subsets("y ~ .", planted(1100, rho, 0, 3000), "bic", 3, max_size=10)
    assert (found.method, found.exact, found.n_models > 10**23) == ("bound", True, True)
    assert found.table.terms[0] == tuple(f"x{j}" for j in range(110, 1101, 110))


def test_one_twin_does_not_cost_ten_of_a_hundred_their_bound():
    frame = planted(100, 0.5, 0, 500).assign(x1=lambda f: f.x2)
    found = jreg.subsets("y ~ .", frame, top=1, max_size=10, time_limit=60)
    assert (found.method, found.exact) == ("bound", True)
    assert found.table.terms[0] == tuple(f"x{j}" for j in range(10, 101, 10))


def test_exact_fits_and_twins_among_hundreds():
    frame = synthetic("noise", 300, 0, 50).assign(x2=lambda f: f.x1, y=lambda f: f.x1 - f.x200)
    table = jreg.subsets("y ~ .", frame, top=3, max_size=4).table
    assert table.terms.tolist() == [("x1", "x200"), ("x2", "x200"), ("x1", "x3", "x200")]


CASES = {
    "heavy": (synthetic("collinear", 150, 0, 60), "enumerate", 4),
    "dense": (spectra(60, 0, 40), "enumerate", 4),
    "ridge": (planted(140, 0.9, 0, 700), "bound", 10),
}


@pytest.mark.parametrize(("frame", "method", "size"), CASES.values(), ids=CASES)
def test_hosts_checkpoints_and_gaps(frame, method, size, tmp_path):
    def search(devices=None, **options):
        options |= {"max_size": size, "method": method, "devices": devices}
        return jreg.subsets("y ~ .", frame, "rss", 3, **options)

    expected, small = search().table, {"longest_round": 0, "launches_a_job": 1}
    for found in on_hosts(2, search, **small):
        assert found.table.equals(expected)
    stops, seconds = 0, 0.002
    while not (
        found := search(tuned(**small), time_limit=seconds, checkpoint=tmp_path / "c")
    ).exact:
        assert found.table.rss[0] - found.gap <= expected.rss[0] * (1 + 1e-12)
        stops, seconds = stops + 1, seconds * 1.5
    assert stops
    assert found.table.equals(expected)
