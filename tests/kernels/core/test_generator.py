"""The generator against SplitMix64's known outputs, and its distributions against theory."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

from jreg.kernels._core import generator

[KEY] = generator.keys(0, 1)
# The states of a million draws of two words each.
STATES = generator.states(KEY, np.arange(1000)[:, None], 2 * np.arange(1000), 2000)


def test_the_known_outputs_of_splitmix64():
    states = generator.states(np.uint64(1234567), np.arange(1), np.arange(5), 5)
    assert generator.words(states).tolist() == [
        6457827717110365317,
        3203168211198807973,
        9817491932198370423,
        4593380528125082431,
        16408922859458223821,
    ]


@given(st.integers(0, 2**64 - 1), st.integers(0, 2**50), st.integers(1, 2**30))
def test_items_take_their_words_in_turn(key, item, each):
    states = generator.states(np.uint64(key), np.array([item]), np.array([0, each - 1]), each)
    steps = item * each + 1, (item + 1) * each
    assert states.tolist() == [(key + step * 0x9E3779B97F4A7C15) % 2**64 for step in steps]


def test_jax_draws_what_numpy_does():
    def draws(states):
        exact = generator.words(states), generator.uniform(states), generator.below(states, 10**9)
        return exact, (generator.normal_pair(states), generator.student(states, 2.5))

    with jax.enable_x64():
        exact, rounded = jax.jit(draws)(STATES[:100])
    expected = draws(STATES[:100])
    for found, truth in zip(exact, expected[0], strict=True):
        assert_array_equal(found, truth)
    for found, truth in zip(rounded, expected[1], strict=True):
        assert_allclose(found, truth, rtol=1e-13, atol=1e-13)


def test_normals_are_box_and_mullers():
    following = generator.states(KEY, np.arange(1000)[:, None], 2 * np.arange(1000) + 1, 2000)
    radius = np.sqrt(-2 * np.log(generator.uniform(STATES)))
    angle = 2 * np.pi * (generator.uniform(following) - 0.5)
    expected = radius * np.stack([np.cos(angle), np.sin(angle)])
    assert_allclose(generator.normal_pair(STATES), expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (generator.uniform, stats.uniform()),
        (generator.normal_pair, stats.norm()),
        (lambda states: generator.student(states, 2.1), stats.t(2.1)),
        (lambda states: generator.student(states, 1e9), stats.t(1e9)),
        (lambda states: generator.below(states, 7), stats.randint(0, 7)),
    ],
)
def test_distributions_with_their_tails(draw, law):
    values, tails = draw(STATES).ravel(), np.array([1e-4, 1e-3, 1e-2])
    edges = np.unique(law.ppf([*tails, *np.linspace(0.02, 0.98, 49), *(1 - tails)]))
    edges = edges[law.cdf(edges) < 1]
    counts = np.bincount(np.searchsorted(edges, values))
    expected = len(values) * np.diff([0, *law.cdf(edges), 1])
    assert stats.chisquare(counts, expected).pvalue > 1e-3


def test_draws_are_independent_within_and_across_items_and_seeds():
    first, second = generator.normal_pair(STATES)
    other = generator.normal_pair(STATES - KEY + generator.keys(1, 1)[0])[0]
    neighbours = (np.roll(first, 1, axis) for axis in (0, 1))
    for partner in (second, other, *neighbours):
        cells = (special.ndtr([first, partner]) * 16).astype(int)
        assert stats.chisquare(np.bincount((16 * cells[0] + cells[1]).ravel())).pvalue > 1e-3


@pytest.mark.parametrize("df", [1, 2, 4, 5, 11, 12, 79, 80, 10**3, 10**5, 10**5 + 1])
def test_chi_quantiles(df):
    z = np.linspace(-8.57, 8.57, 201)
    tails = special.ndtr(-np.abs(z))
    expected = np.where(z > 0, stats.chi.isf(tails, df), stats.chi.ppf(tails, df))
    assert_allclose(generator.chi(z, generator.chi_series(df)), expected, rtol=1e-11)


@pytest.mark.parametrize("z", [-8, -5, 0.5, 6])
def test_chi_quantiles_of_a_billion_rows(z):
    """SciPy's are wrong here, so this integrates the density of the distance from the mode."""
    mode = np.sqrt(10**9 - 1)

    def density(x):
        return np.exp(-(x**2) + x**3 / (3 * mode) - x**4 / (4 * mode**2))

    [x] = generator.chi(np.array([float(z)]), generator.chi_series(10**9)) - mode
    tail = integrate.quad(density, *sorted([x, np.sign(z) * 12]), epsabs=0)[0]
    assert tail / integrate.quad(density, -12, 12)[0] == pytest.approx(
        special.ndtr(-abs(z)), rel=1e-7, abs=0
    )
