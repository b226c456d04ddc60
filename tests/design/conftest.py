"""Give tests a clean frame, and the figures that each verb computes from a frame."""

import functools

import numpy as np
import pandas as pd
import pytest

import jreg


def curves(formula, data, **options):
    """A polynomial takes no factors or products."""
    if isinstance(formula, str):
        formula = formula.replace("a:g", "a").replace("~ .", "~ . - g")
    return jreg.polynomial(formula, data, 2, **options)


VERBS = {
    **{name: getattr(jreg, name) for name in "lm subsets stepwise average ridge".split()},
    "bootstrap": functools.partial(jreg.bootstrap, reps=3),
    "polynomial": curves,
    **{name: getattr(jreg, name) for name in "vif conditioning cross_validate".split()},
}


def numbers_of(verb):
    def figures(*args, **kwargs):
        result = VERBS[verb](*args, **kwargs)
        table = result if isinstance(result, pd.DataFrame) else result.table
        return table.select_dtypes("number").to_numpy(float)

    return figures


@pytest.fixture(params=VERBS)
def figures(request):
    return numbers_of(request.param)


@pytest.fixture
def clean():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "a": rng.normal(size=40),
            "k": rng.integers(1, 50, 40).astype(float),
            "flag": rng.integers(0, 2, 40).astype(float),
            "g": np.resize(["p", "q", "r"], 40),
            "y": rng.normal(size=40),
        }
    )
    frame.loc[3, "k"] = frame.loc[7, "g"] = None
    return frame
