"""Screening in float32 loses no model, and gives way to float64 where it cannot help."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jreg
from jreg._engine.runtime.runner import Runner
from jreg._engine.search.screens import precision
from jreg._engine.search.screens.products import Products
from jreg.kernels._core import lattice
from tests.data import shared
from tests.hardware import tuned
from tests.problems import awkward


@pytest.fixture
def dtypes(monkeypatch):
    """The dtype of each compiled screening, in order."""
    seen, call = [], Runner.map

    def record(runner, kernel, batch, *rest):
        screening = runner.compiled and kernel in (lattice.least_slack, lattice.held_out_slack)
        seen.extend([jax.tree.leaves(batch)[0].dtype.name] * screening)
        return call(runner, kernel, batch, *rest)

    monkeypatch.setattr(Runner, "map", record)
    return seen


def assert_same_top_ten(frame, criterion, dtypes, **options):
    def search(dtype):
        early = tuned(dtype=np.dtype(dtype), searched_fits_to_compile=0)
        return jreg.subsets("y ~ .", frame, criterion, method="enumerate", devices=early, **options)

    expected = search("float64")
    assert set(dtypes) == {"float64"}
    dtypes.clear()
    assert search("float32").table.equals(expected.table)


@pytest.mark.parametrize("criterion", ["aic", "cv"])
@pytest.mark.parametrize(
    ("name", "response", "dropped"),
    [
        ("diabetes64", "y", []),
        ("ibktemperature", "temp", ["date"]),
        ("fls_growth", "y", ["country"]),
        ("hitters", "Salary", []),
        ("uscrime", "y", []),
        ("airpollution", "mortality", []),
    ],
)
def test_the_top_ten_of_real_collinear_data(dtypes, name, response, dropped, criterion):
    data = shared(name).drop(columns=dropped).dropna()
    terms = data.drop(columns=response).select_dtypes("number")
    frame = terms.iloc[:, : 26 if criterion == "aic" else 19].assign(y=data[response])
    assert_same_top_ten(frame, criterion, dtypes)
    assert name == "ibktemperature" or "float32" in dtypes


@pytest.mark.parametrize("criterion", ["bic", "cv"])
@pytest.mark.parametrize("noise", [1, 1e-4, 1e-9])
def test_the_top_ten_when_the_fit_is_nearly_exact(dtypes, criterion, noise):
    rng = np.random.default_rng(1)
    frame = awkward(rng, 300, 18, near=1e-8, scales=True)
    terms = frame.iloc[:, :-1] / frame.iloc[:, :-1].std()
    frame["y"] = terms.iloc[:, :6].sum(axis=1) + noise * rng.normal(size=300)
    assert_same_top_ten(frame, criterion, dtypes, exclusive=[["x1", "x2"]])


def test_float64_takes_over_when_the_margin_lets_too_much_through(dtypes):
    rng = np.random.default_rng(0)
    frame = awkward(rng, 500, 22)
    frame.iloc[:, :-1] = rng.normal(size=(500, 1)) + 0.012 * rng.normal(size=(500, 22))
    frame["y"] = rng.normal(size=500)
    assert_same_top_ten(frame, "cv", dtypes)
    assert (dtypes[0], dtypes[-1]) == ("float32", "float64")


# On a GPU, a float32 division may be off by two units in the last place.
compiled_errors = jax.jit(lattice.subset_errors, static_argnums=2)


@pytest.mark.parametrize("kernel", [lattice.subset_errors, compiled_errors], ids=["numpy", "jax"])
@settings(max_examples=200)
@given(st.integers(0, 2**32), st.booleans())
def test_the_margin_is_far_above_the_error(kernel, seed, cross_validated):
    rng = np.random.default_rng(seed)
    near = rng.choice([0, 0.1, 0.02])
    rows = awkward(rng, 60, 9, near=near).to_numpy(copy=True)
    rows[:, -1] += rng.choice([0, 1e4]) * rows[:, :-1] @ rng.normal(size=9)
    # Held-out rows of high leverage make the errors most sensitive.
    rows[50:] *= rng.choice([1, 30]) ** rng.random((10, 10))
    rows /= np.linalg.norm(rows[:50], axis=0)
    gram, held = ((part.T @ part)[None, None] for part in (rows[:50], rows[50:]))
    products = Products(gram, held if cross_validated else None, gram[..., -1, -1])
    inverse = np.linalg.inv(gram[0, 0])
    bound = 1 / np.linalg.eigvalsh(gram[..., :-1, :-1])[..., 0]

    def errors(state):
        with jax.enable_x64():
            return np.asarray(kernel(state, 1, lattice.Shape((1,) * 6, (), (1,) * 3)))

    exact = errors(products.state)
    limit = np.quantile(exact, rng.choice([0.01, 1])).reshape(1, 1)
    narrowed = precision.narrow(products, limit, bound, 1 / inverse[-1:, -1])
    error = errors(narrowed.state) - (exact - products.state[-1][0, 0, -1, -1]) / narrowed.unit
    assert errors(narrowed.state).dtype == np.float32
    assert np.abs(error[exact <= limit]).max() < narrowed.margin[0] / 10
