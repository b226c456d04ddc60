"""A new reducer or criterion works without a change to the rest of the engine."""

import itertools
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jreg
from jreg._api.reduction import reduce
from jreg._api.selection.options import Options
from jreg._api.selection.search import Search
from jreg._engine.search.order import choose_order
from jreg._engine.search.resume import Stage
from jreg._engine.search.traversal import Reducer, traverse
from jreg._engine.search.tree import Tree
from jreg.kernels._core.criteria import CRITERIA, Criterion
from tests.hardware import TINY_STEPS, on_hosts
from tests.problems import awkward, plain


class RssBySize(Reducer):
    """Sums the RSS of the models of each size, which shows a model that is missed or seen twice."""

    def __init__(self, tree):
        self.tree, self.results, self.lock = tree, self, threading.Lock()
        self.pooled = self.own = np.zeros(tree.depth + 1)

    def leaves(self, nodes):
        return (np.bincount(nodes.size, self.tree.errors(nodes), self.tree.depth + 1),)

    def merge(self, tally):
        with self.lock:
            self.own = self.own + tally[0]

    def pool(self, hosts):
        self.pooled, self.own = self.pooled + sum(hosts.gather(self.own)), 0 * self.own

    def give_up(self, nodes, level):
        raise AssertionError("There is no time limit.")


@pytest.mark.parametrize("hosts", [1, 3])
def test_a_reducer_sees_every_model_once(hosts):
    frame = awkward(np.random.default_rng(0), 60, 9, 2)
    formula, given = "y ~ . + x0:x1", {"exclusive": [["x2", "x3", "f0"]], "max_size": 7}

    def sums(hardware):
        options = Options.read(given | {"criterion": "rss", "devices": hardware})
        search, _ = Search.read(formula, frame, options, {})
        spec = search.spec(reduce(search.design))
        reducer = RssBySize(Tree(spec, choose_order(spec, True)))
        assert traverse(reducer, Stage("sums", "Summing", None, True), options.run)
        return (reducer.pooled + reducer.own) * spec.sample.total

    table = jreg.subsets(formula, frame, "rss", None, **given).table
    for found in on_hosts(hosts, sums, **TINY_STEPS):
        assert_allclose(found, np.bincount(table["size"], table.rss, len(found)))


def test_a_new_criterion_serves_every_verb(monkeypatch):
    """Hannan and Quinn's criterion equals a given penalty for any one number of rows."""
    frame, k = plain(7), 2 * np.log(np.log(200))
    hq = Criterion("hq", lambda rank, n: 2 * np.log(np.log(n)) * (rank + 1))
    monkeypatch.setitem(CRITERIA, "hq", hq)
    fits = [jreg.lm(f"y ~ {a} + {b}", frame) for a, b in itertools.pairwise(frame.columns[:4])]
    calls = [
        lambda by: jreg.subsets("y ~ .", frame, by).table,
        lambda by: jreg.subsets("y ~ .", frame, by, method="bound").table,
        lambda by: jreg.stepwise("y ~ .", frame, criterion=by).table,
        lambda by: jreg.average("y ~ .", frame, by).table,
        lambda by: jreg.bootstrap("y ~ .", frame, by, reps=20).table,
        lambda by: jreg.cross_validate("y ~ .", frame, 3, select=by),
        lambda by: jreg.polynomial("y ~ x0", frame, 4, by).table,
        lambda by: jreg.compare(*fits, criterion=by),
    ]
    for call in calls:
        found, expected = call("hq"), call(k).rename(columns={"criterion": "hq"})
        assert found.columns.equals(expected.columns)
        assert_allclose(found.select_dtypes("number"), expected.select_dtypes("number"))
    assert repr(jreg.subsets("y ~ .", frame, "hq")).startswith("Best by hq")
