"""The compiled screens must lose no model that measuring every subset would rank."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jreg
from tests.hardware import tuned
from tests.problems import awkward


def search(*arguments, most_listed_bits=2**31, **options):
    """Compile and thread even a small search."""
    early = {"searched_fits_to_compile": 0, "searched_fits_for_threads": 0}
    hardware = tuned(most_listed_bits=most_listed_bits, **early)
    return jreg.subsets(*arguments, devices=hardware, **options)


def by_measuring_all(frame, most=None, **options):
    terms = frame.columns[:-1]
    sizes = range((len(terms) if most is None else most) + 1)
    everything = [subset for size in sizes for subset in itertools.combinations(terms, size)]
    return search("y ~ .", frame, candidates=everything, **options).table


@settings(max_examples=30)
@given(st.integers(0, 2**32))
def test_top_rss_of_each_size_among_18_terms(seed):
    rng = np.random.default_rng(seed)
    frame = awkward(rng, 60, 18, near=rng.choice([0, 1e-4, 3e-6]), scales=True)
    rss = jreg.kernels.all_subsets(frame.to_numpy()[:, :-1], frame.y.to_numpy()).rss
    sizes = np.bitwise_count(np.arange(len(rss)))
    expected = np.concatenate([np.sort(rss[sizes == size])[:3] for size in range(19)])
    found = search("y ~ .", frame, "rss", 3, per_size=True, method="enumerate")
    np.testing.assert_allclose(found.table.rss, expected, rtol=1e-6)


@pytest.mark.parametrize("criterion", ["aic", "cv"])
@pytest.mark.parametrize("flaw", ["near", "twins", "one-hot", "powers", "factors", "exact fit"])
def test_designs_where_cross_products_fail(flaw, criterion):
    rng = np.random.default_rng(1)
    frame = awkward(rng, 80, 9 if flaw == "factors" else 13, 4 * (flaw == "factors"), near=1e-8)
    names = frame.columns[:-1]
    if flaw == "twins":
        frame[names[7:]] = frame[names[:6]].to_numpy() + 1e-7 * rng.normal(size=(80, 6))
    elif flaw == "one-hot":
        frame[names] = np.eye(13)[np.arange(80) % 13]
    elif flaw == "powers":
        frame[names] = rng.uniform(0, 1, (80, 1)) ** np.arange(1, 14)
    elif flaw == "exact fit":
        frame["y"] = frame[names[3]] - frame[names[8]] + 1e-7 * rng.normal(size=80)
    options = {"criterion": criterion, "folds": np.arange(80) // 20}
    expected = by_measuring_all(frame, **options)
    found = search("y ~ .", frame, method="enumerate", **options).table
    np.testing.assert_allclose(found[criterion], expected[criterion], rtol=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"criterion": "cv", "folds": "loo"},
        {"criterion": "cv", "folds": 20, "per_size": True},
        {"criterion": "cp", "max_vif": 2.5},
        {"criterion": "adj_r2", "max_vif": 4, "per_size": True},
        {"criterion": "aicc", "exclusive": [["x1", "x2"], ["x3", "x4", "x5"]], "top": 300},
        {"criterion": "cv", "include": ["x7"], "min_size": 5, "max_size": 9},
    ],
    ids=str,
)
def test_options_on_the_compiled_lattice(options):
    frame = awkward(np.random.default_rng(2), 70, 14)
    found = search("y ~ .", frame, method="enumerate", **options).table
    assert found.terms.tolist() == by_measuring_all(frame, **options).terms.tolist()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"include": ["x1"], "min_size": 3, "exclusive": [["x2", "x3", "x1:x4"]], "criterion": "cv"},
    ],
)
def test_listing_a_large_hierarchy_equals_walking_it(options):
    frame = awkward(np.random.default_rng(5), 50, 14, 1)
    listed = search("y ~ .^2", frame, max_size=4, top=40, **options).table
    options = options | {"most_listed_bits": 0}
    assert listed.equals(search("y ~ .^2", frame, max_size=4, top=40, **options).table)


@pytest.mark.parametrize(
    ("n", "p", "factors", "most", "options"),
    [
        (30, 140, 2, 2, {"criterion": "bic"}),
        (30, 70, 0, 3, {"criterion": "aic", "per_size": True}),
        (40, 68, 2, 2, {"criterion": "cv", "folds": "loo"}),
        (60, 38, 2, 3, {"criterion": "cv", "folds": 3, "max_vif": 3}),
        (60, 20, 2, 5, {"criterion": "aic"}),
    ],
    ids=str,
)
def test_many_candidates_with_a_size_limit(n, p, factors, most, options):
    frame = awkward(np.random.default_rng(3), n, p, factors, near=1e-8, exact=True, scales=True)
    found = search("y ~ .", frame, max_size=most, method="enumerate", **options).table
    assert found.terms.tolist() == by_measuring_all(frame, most, **options).terms.tolist()
