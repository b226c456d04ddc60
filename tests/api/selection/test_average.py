"""Model averaging against brute force."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax

import jreg
from tests.hardware import tuned
from tests.problems import awkward, plain


def assert_equals_brute_force(formula, frame, rtol=1e-7, **options):
    found = jreg.average(formula, frame, **options)
    every = jreg.subsets(formula, frame, top=None, **options)
    weights = softmax(-every.table.delta / 2)
    fits = [every.fit(row) for row in np.flatnonzero(weights > 1e-18)]
    kept = weights[weights > 1e-18]
    tables = np.array([fit.table.reindex(found.table.index).fillna(0).iloc[:, :2] for fit in fits])
    mean = kept @ tables[..., 0]
    spread = np.sqrt(kept @ (tables[..., 1] ** 2 + (tables[..., 0] - mean) ** 2))
    inclusion = [
        weights @ [term in terms for terms in every.table.terms] for term in found.inclusion.index
    ]
    assert found.n_models == every.n_models
    assert_allclose(found.inclusion, inclusion, rtol, 1e-15)
    sizes = np.bincount(every.table["size"], weights, len(found.size_distribution))
    assert_allclose(found.size_distribution, sizes, rtol, 1e-15)
    visible = spread > 0
    assert_allclose(((found.table.estimate - mean) / spread)[visible], 0, atol=10 * rtol)
    assert_allclose(found.table.std_error[visible], spread[visible], 10 * rtol)
    new = frame[:4]
    assert_allclose(found.predict(new), kept @ [fit.predict(new) for fit in fits], 10 * rtol)


@settings(max_examples=50)
@given(st.integers(0, 2**32))
def test_equal_to_brute_force(seed):
    rng = np.random.default_rng(seed)
    factors, near = int(rng.integers(3)), rng.choice([0, 0, 1e-2, 1e-5])
    frame = awkward(rng, 40, 6 - factors, factors, near, exact=rng.random() < 0.3, scales=True)
    terms = list(frame.columns[:-1])
    sometimes = {
        "include": terms[:1],
        "exclude": terms[1:2],
        "min_size": 2,
        "max_size": 4,
        "exclusive": [terms[2:5]],
        "max_vif": 4,
        "weights": rng.uniform(0.2, 5, 40),
        "intercept": bool(factors),
    }
    options = {name: value for name, value in sometimes.items() if rng.random() < 0.25}
    formula = "y ~ ." + " + x0:x1 + I(x2^2)" * (rng.random() < 0.4 and not near)
    assert_equals_brute_force(
        formula, frame, 1e-6, criterion=["aic", "aicc", "bic", 3][seed % 4], **options
    )


@pytest.mark.parametrize("factors", [0, 8])
def test_the_compiled_kernel(factors):
    frame = awkward(np.random.default_rng(1), 80, 16 - factors, factors)
    options = {"criterion": "aic", "exclusive": [frame.columns[:2]], "max_size": 12}
    expected = jreg.average("y ~ .", frame, **options)
    early = tuned(averaged_models_to_compile=0, averaged_models_for_threads=0)
    found = jreg.average("y ~ .", frame, devices=early, **options)
    for name in ("table", "inclusion", "size_distribution"):
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-9, atol=1e-15)


def test_a_million_rows_do_not_overflow():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(10**6, 5)), columns=list("abcde"))
    # Neither a nor b helps alone, so a forward pass would start far below the best weight.
    frame["b"] = frame.a + frame.b / 100
    frame["y"] = 1e6 + 100 * (frame.b - frame.a) + 0.003 * frame.c + rng.normal(size=10**6)
    assert_equals_brute_force("y ~ .", frame, 1e-5, criterion="bic")


def test_powers_of_years():
    years = pd.DataFrame({"x": np.arange(1980.0, 2021)})
    years["y"] = np.sin(years.x / 7) + np.cos(years.x * 50) / 3
    assert_equals_brute_force("y ~ x + I(x^2) + I(x^3) + I(x^4) + I(x^5)", years, criterion="aic")


def test_result_and_refusals(cars):
    found = pickle.loads(pickle.dumps(jreg.average("mpg ~ . - cyl + factor(cyl)", cars)))
    assert repr(found).startswith("Average of 1,024 models by bic, on 32 rows")
    assert_allclose(found.predict(), found.predict(cars))
    assert jreg.average("mpg ~ 1", cars).table.estimate.iloc[0] == pytest.approx(cars.mpg.mean())
    with pytest.raises(jreg.InputError, match="gives no weights"):
        jreg.average("mpg ~ .", cars, "cv")
    with pytest.raises(jreg.DataError, match="fits exactly"):
        jreg.average("mpg ~ .", cars.assign(mpg=cars.wt))
    with pytest.raises(jreg.TooLargeError, match=f"{2**50:,} models"):
        jreg.average("y ~ .", plain(50))
