"""Results that an earlier release pickled open, and still give its numbers."""

import gzip
import pickle

import numpy as np
import pandas as pd
import pytest

import jreg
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
    stored, fresh = pickle.loads(gzip.decompress(packed))[name], CALLS[name]()
    pd.testing.assert_frame_equal(stored.table, fresh.table)
    assert repr(stored) == repr(fresh)
    stored, fresh = (getattr(result, "best", result) for result in (stored, fresh))
    if hasattr(fresh, "predict"):
        pd.testing.assert_series_equal(stored.predict(FRAME[:6]), fresh.predict(FRAME[:6]))
    if isinstance(fresh, jreg.Fit):
        pd.testing.assert_frame_equal(stored.influence(), fresh.influence())
        pd.testing.assert_frame_equal(stored.anova(3), fresh.anova(3))
