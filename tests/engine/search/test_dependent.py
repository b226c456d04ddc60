"""Exact dependencies: the search by groups equals enumeration, ties included."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jreg
from benchmarks.workloads import surveyed, with_dummies
from jreg._engine.search.dependent import search
from tests.hardware import on_hosts, tuned
from tests.problems import awkward


def random_search(rng):
    n = int(rng.choice([24, 60, 300]))
    frame = awkward(
        rng, n, 3, int(rng.integers(1, 4)), rng.choice([0, 1e-2]), scales=rng.random() < 0.2
    )
    factors = frame.select_dtypes(exclude=float)
    frame = pd.get_dummies(frame, dtype=float)
    if rng.random() < 0.3:
        frame["again"] = factors.iloc[:, 0]  # a factor beside its own dummies
    if rng.random() < 0.4:
        frame["total"] = frame.x0 / frame.x0.std() + frame.x1 / frame.x1.std()
        if rng.random() < 0.3:
            frame["total"] = frame.total.astype(np.float32).astype(float)  # rounded, so no ties
    if rng.random() < 0.2:
        frame["twin"] = 2 * frame.x2
    if rng.random() < 0.15:
        frame["constant"] = 1.5
    if rng.random() < 0.15:
        frame.loc[0, "y"] *= 50
    frame = frame[rng.permutation(frame.columns)]
    criteria = ["aic", "aicc", "bic", "ebic", "adj_r2", "rss", "cp", 0.5]
    options = {"criterion": criteria[rng.integers(8)], "top": int(rng.choice([1, 4, 40]))}
    terms = frame.columns.drop("y")
    sometimes = {"per_size": True, "include": list(terms[:2]), "min_size": 3, "max_size": 5}
    sometimes |= {"weights": rng.uniform(0.2, 5, n)}
    return frame, options | {name: value for name, value in sometimes.items() if rng.random() < 0.2}


@settings(max_examples=100)
@given(st.integers(0, 2**32))
def test_equal_to_enumeration(seed):
    frame, options = random_search(np.random.default_rng(seed))
    hardware, calls = tuned(baselines_for_groups=0, warm_start=seed % 2), []
    with pytest.MonkeyPatch.context() as patch:
        by_groups = search.search_by_groups
        patch.setattr(search, "search_by_groups", lambda *a: calls.append(1) or by_groups(*a))
        found = jreg.subsets("y ~ .", frame, method="bound", devices=hardware, **options)
    expected = jreg.subsets("y ~ .", frame, method="enumerate", **options)
    assert found.exact
    assert found.table.terms.tolist() == expected.table.terms.tolist()
    assert calls or len(frame) < 60


def test_millions_of_tied_baselines_go_to_the_earliest_terms():
    rng = np.random.default_rng(0)
    codes = rng.integers(5, size=(10, 1000))
    frame = pd.DataFrame({f"f{j}": own.astype(str) for j, own in enumerate(codes)})
    frame = with_dummies(frame.assign(y=codes.sum(axis=0) + rng.normal(size=1000) / 10))
    found = jreg.subsets("y ~ .", frame, top=3)
    missing = [sorted(set(frame.columns[:-1]) - set(terms)) for terms in found.table.terms]
    last = [f"f{j}_4" for j in range(9)]
    assert (found.exact, missing) == (True, [[*last, f"f9_{level}"] for level in (4, 3, 2)])


def test_no_choice_of_baselines_beats_the_search_of_all_the_dummies():
    frame = surveyed(0)
    found = jreg.subsets("y ~ .", with_dummies(frame), top=1)
    dummies, best = with_dummies(frame), set(found.table.terms[0])
    assert found.exact
    assert found.best.aic <= jreg.subsets("y ~ .", with_dummies(frame, True)).best.aic
    # With one of the winner's own baselines left out of each factor, the plain bound finds it too.
    absent = {name.partition("_")[0]: name for name in dummies if "_" in name and name not in best}
    again = jreg.subsets("y ~ .", dummies, top=1, exclude=absent.values())
    assert again.best.aic == pytest.approx(found.best.aic, abs=1e-8)


def test_hosts_checkpoints_and_gaps(tmp_path):
    frame = with_dummies(surveyed(1, 6, 3))

    def run(devices=None, **options):
        return jreg.subsets("y ~ .", frame, top=3, method="bound", devices=devices, **options)

    expected = run().table
    for found in on_hosts(2, run, longest_round=0):
        assert found.table.terms.equals(expected.terms)
    stops, seconds, saved = 0, 0.005, tmp_path / "saved"
    while not (found := run(tuned(longest_round=0), time_limit=seconds, checkpoint=saved)).exact:
        assert found.table.aic[0] - found.gap <= expected.aic[0] + 1e-9
        stops, seconds = stops + 1, seconds * 1.3
    assert stops
    assert found.table.terms.equals(expected.terms)
