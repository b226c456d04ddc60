"""A fixture for the tests that draw."""

import matplotlib.pyplot as plt
import pytest


@pytest.fixture(autouse=True)
def off_screen():
    plt.switch_backend("agg")
    yield
    plt.close("all")
