"""Results that an earlier release pickled open, and still give its numbers."""

import functools
import gzip
import pickle

import numpy as np
import pandas as pd
import pytest

import jreg
from tests import stored
from tests.data import ROOT

FRAME = pd.DataFrame(np.sin(np.arange(64.0) ** 2).reshape(16, 4), columns=list("yxzw"))
FRAME = FRAME.assign(g=list("ab") * 8, x=FRAME.x.where(FRAME.index != 3))
FORMULA = "y ~ x + I(x^2) + I(z - mean(z)) + g"
# reference/results-0.1.0.pickle.gz is a dict of these calls' results. Never remake it.
CALLS = {
    "lm": lambda: jreg.lm(f"{FORMULA} + offset(w)", FRAME, weights=np.arange(16)),
    "subsets": lambda: jreg.subsets(FORMULA, FRAME, include=["g", "I(z - mean(z))"]),
    "stepwise": lambda: jreg.stepwise(FORMULA, FRAME),
    "average": lambda: jreg.average(FORMULA, FRAME),
    "ridge": lambda: jreg.ridge(FORMULA, FRAME, [1, 2]),
    "polynomial": lambda: jreg.polynomial("y ~ x", FRAME, 3),
    "bootstrap": lambda: jreg.bootstrap(FORMULA, FRAME, reps=9),
    "simulate": lambda: jreg.simulate([1], reps=9),
    "conditioning": lambda: jreg.conditioning(FORMULA, FRAME),
}


@pytest.mark.parametrize("name", CALLS)
def test_release_0_1_0(name):
    packed = (ROOT / "tests" / "reference" / "results-0.1.0.pickle.gz").read_bytes()
    old, fresh = pickle.loads(gzip.decompress(packed))[name], CALLS[name]()
    pd.testing.assert_frame_equal(old.table, fresh.table)
    assert repr(old) == repr(fresh)
    old, fresh = (getattr(result, "best", result) for result in (old, fresh))
    if hasattr(fresh, "predict"):
        pd.testing.assert_series_equal(old.predict(FRAME[:6]), fresh.predict(FRAME[:6]))
    if isinstance(fresh, jreg.Fit):
        pd.testing.assert_frame_equal(old.influence(), fresh.influence())
        pd.testing.assert_frame_equal(old.anova(3), fresh.anova(3))


@functools.cache
def records():
    packed = (ROOT / "tests" / "reference" / "results-0.2.0.pickle.gz").read_bytes()
    return pickle.loads(gzip.decompress(packed))


def assert_holds(found, recorded, where=""):
    """Everything recorded is found. A later release may add members and columns."""
    if isinstance(recorded, dict):
        for key, value in recorded.items():
            assert_holds(found[key], value, f"{where}/{key}")
    elif isinstance(recorded, list):
        assert len(found) == len(recorded), where
        for own, value in zip(found, recorded, strict=True):
            assert_holds(own, value, where)
    elif isinstance(recorded, float):
        assert found == pytest.approx(recorded, rel=1e-9, abs=1e-12, nan_ok=True), where
    else:
        assert found == recorded, where


@pytest.mark.parametrize("name", [*stored.CALLS, *stored.CHANGED_TERMS])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_release_0_2_0(name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")  # the width that the results were printed at
    record = records()[name]
    result = pickle.loads(record["pickle"])
    assert repr(result) == record["repr"]
    for part, model in stored.models(result).items():
        assert_holds(stored.figures(model), record["figures"][part], part)
        try:
            predicted = stored.predictions(model)
        except jreg.JregError as error:
            terms = model.formula.partition(" ~ ")[2].split(" + ")
            names_a_term = any(len(term) > 1 and term in str(error) for term in terms)
            if not (name in stored.CHANGED_TERMS and names_a_term):
                raise
        else:
            assert_holds(predicted, record["predictions"][part], part)
