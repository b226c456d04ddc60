import os

import pytest
from hypothesis import HealthCheck, settings

from tests import data

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def cars():
    return data.packaged("datasets", "mtcars")


@pytest.fixture
def hitters():
    return data.packaged("ISLR", "Hitters")


def pytest_sessionstart():
    if os.environ.get("CI") and not data.SHARED.is_dir():
        pytest.exit(f"CI must not skip the tests that read {data.SHARED}", returncode=1)
