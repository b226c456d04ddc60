"""The kernel for the degrees of a polynomial."""

import jax
import numpy as np
from numpy.testing import assert_allclose

from jreg import kernels
from tests.kernels.inputs import arrays


def test_the_program_does_not_grow_with_the_degree():
    def length(degree):
        return str(jax.make_jaxpr(kernels.fit_degrees, 2)(*arrays()[0].T[:2], degree)).count(" = ")

    assert length(20) <= length(3)


def test_condition_numbers_of_high_degrees():
    # On Chebyshev nodes, the standardized powers stay within the reach of an SVD.
    x = np.cos(np.pi * (np.arange(200) + 0.5) / 200)
    powers = np.vander(x / x.std(ddof=1), 28, increasing=True)
    expected = [np.linalg.cond(powers[:, :columns]) for columns in range(1, 29)]
    assert_allclose(kernels.fit_degrees(x, x, 27).cond_standardized, expected, rtol=1e-4)
