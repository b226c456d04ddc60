"""Solving with triangles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jreg.kernels._core.solve import back_substitute


@pytest.mark.parametrize("shape", [(0, 0), (1, 1), (130, 130), (2, 100, 100), (10, 20, 7, 7)])
def test_back_substitution_by_rows_and_by_blocks(shape):
    rng = np.random.default_rng(0)
    upper = np.triu(rng.normal(size=shape)) + 20 * np.eye(shape[-1])
    right = rng.normal(size=(*shape[:-1], 3))
    assert_allclose(upper @ back_substitute(upper, right), right, atol=1e-12)
