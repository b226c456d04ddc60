"""Long lists of models, on an accelerator's shapes and on several hosts."""

import itertools
import os
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest

import jreg
from jreg._engine.linear.exact_fit import Problem
from jreg._engine.runtime.runner import Programs
from tests.data import ROOT
from tests.hardware import on_hosts, tuned

ROWS = np.arange(40)
SPLITS = [(ROWS[:25], ROWS[25:32]), (ROWS[:32], ROWS[28:])]


def frame(flaw=None):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(40, 5)), columns=list("abcdy"))
    data = data.assign(y=data.y + data.a, f=rng.choice(list("uvw"), 40), w=ROWS % 7)
    changes = {
        "aliased": {"c": data.a + data.b},
        "nearly aliased": {"c": data.a + 2e-7 * data.c, "d": 2 * data.b},
        "one row": {"c": 1.0 * (ROWS == 8)},
        "exact": {"y": data.a - data.b},
        "nested factor": {"d": np.where(data.f == "u", "u", rng.choice(list("pq"), 40))},
    }
    return data.assign(**changes.get(flaw, {}))


def accelerator(programs):
    return tuned(jax.devices(), None, programs, as_accelerator=True, listed_entries_to_compile=0)


@pytest.fixture
def on_host(monkeypatch):
    """How many models NumPy has cross-validated."""
    counts, measure = [], Problem.measure

    def counting(problem, masks, **asked):
        counts.append(len(masks) * asked.get("cv", False))
        return measure(problem, masks, **asked)

    monkeypatch.setattr(Problem, "measure", counting)
    return counts


@pytest.fixture(scope="module")
def programs():
    return Programs()


@pytest.mark.parametrize(
    ("flaw", "options", "redone"),
    [
        (None, {"criterion": "cv", "weights": "w"}, False),
        (None, {"folds": SPLITS, "per_size": True}, False),
        (None, {"criterion": "cv", "folds": "loo"}, False),
        ("one row", {"criterion": "cv", "folds": "loo"}, True),
        ("exact", {"criterion": "bic"}, False),
        ("aliased", {}, False),
        ("nested factor", {}, False),
        ("nearly aliased", {}, True),
    ],
)
def test_an_accelerators_table_is_numpys(flaw, options, redone, programs, on_host):
    arguments, options = ("y ~ a + b + c + d + f", frame(flaw)), options | {"top": None}
    hardware = accelerator(programs)
    found = jreg.subsets(*arguments, devices=hardware, **options).table
    assert hardware.single.used
    assert sum(on_host) < 32
    assert any(on_host) == redone
    rtol = 1e-6 if flaw == "nearly aliased" else 1e-10
    pd.testing.assert_frame_equal(found, jreg.subsets(*arguments, **options).table, rtol=rtol)


def test_candidates_of_many_widths_share_two_shapes(on_host):
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.normal(size=(60, 16))).add_prefix("x")
    y = X.x3 - X.x9 + rng.normal(size=60)
    models = [X.columns[rng.uniform(size=16) < rng.uniform()] for _ in range(400)]
    programs, options = Programs(), {"top": 3, "candidates": [[], *map(list, models)]}
    hardware = tuned(programs=programs, as_accelerator=True, listed_entries_to_compile=2**15)
    found = jreg.subsets(X, y, devices=hardware, **options).table
    assert len(programs.compiled) == 2
    rows = np.column_stack([np.ones(60), X])

    def aic(model):
        own = rows[:, np.append(True, X.columns.isin(model))]
        rss = np.linalg.lstsq(own, y)[1][0]
        return 60 * np.log(2 * np.pi * np.e * rss / 60) + 2 * own.shape[1] + 2

    assert found.terms.tolist() == sorted(set(map(tuple, models)), key=aic)[:3]


@pytest.mark.parametrize("options", [{}, {"per_size": True}, {"min_size": 2, "include": ["b"]}])
@pytest.mark.parametrize("flaw", [None, "exact"])
def test_listing_every_model_gives_the_table_of_a_search(flaw, options):
    arguments = "y ~ a * f + b + c + I(c^2)", frame(flaw)
    listed, searched = (jreg.subsets(*arguments, top=top, **options) for top in (None, 999))
    pd.testing.assert_frame_equal(listed.table, searched.table, rtol=1e-11)
    assert listed.best.formula == searched.best.formula


def test_a_candidate_with_more_terms_than_rows_is_left_out():
    few = frame().drop(columns="f")[:4]
    found = jreg.subsets("y ~ .", few, folds=2, candidates=[["a"], list("abcdw")])
    assert found.table.terms.tolist() == [("a",)]


def test_hosts_share_out_a_long_table(on_host):
    models = [list(each) for each in itertools.combinations("abcdf", 2)]

    def call(hardware):
        return jreg.subsets("y ~ .", frame(), top=None, candidates=models, devices=hardware).table

    tables = on_hosts(3, call, listed_entries_to_compile=0)
    assert sum(on_host) == len(models)
    for table in tables:
        pd.testing.assert_frame_equal(table, call(None), rtol=1e-12)


def test_tables_and_curves_are_sharded_over_three_accelerators():
    tests = [
        f"{__file__}::test_an_accelerators_table_is_numpys[None-options0-False]",
        "tests/engine/polynomial/test_curves.py"
        "::test_an_accelerator_fits_uneven_groups_in_a_few_shapes[loo-30]",
    ]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    subprocess.run([sys.executable, "-m", "pytest", *tests], cwd=ROOT, env=environment, check=True)
