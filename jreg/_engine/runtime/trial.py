"""Use a kernel that is written for one kind of device only once it has earned that place."""

import time
from collections.abc import Callable, Hashable
from concurrent.futures import CancelledError

import numpy as np

from jreg._engine.runtime.runner import Kernel, Programs


def by_the_faster(
    launch: Callable[[Kernel], np.ndarray],
    kernels: tuple[Kernel, Kernel],
    margin: np.ndarray,
    key: Hashable,
    programs: Programs,
) -> np.ndarray:
    """Launch the plain kernel or its rival, which a process tries out on its first batch.

    The rival wins if it runs, agrees with the plain kernel to within the margin, and is faster.
    ``key`` tells apart the shapes and devices, since each has its own trial.
    """
    plain, rival = kernels
    # Other threads wait here, so that their launches do not spoil the timing.
    with programs.trying:
        if key not in programs.winners:
            expected, seconds = _timed(launch, plain)
            try:
                found, rival_seconds = _timed(launch, rival)
            except CancelledError:
                raise
            except Exception:  # the rival has never been compiled or run on a real device
                found, rival_seconds = expected, np.inf
            # Two roundings of one number differ by at most twice the margin.
            agrees = np.isclose(found, expected, rtol=1e-3, atol=2 * margin, equal_nan=True).all()
            if not agrees or rival_seconds > seconds:
                programs.winners[key] = plain
            elif np.isfinite(expected).any():  # or else the agreement has shown nothing yet
                programs.winners[key] = rival
            return expected
    return launch(programs.winners[key])


def _timed(launch: Callable[[Kernel], np.ndarray], kernel: Kernel) -> tuple[np.ndarray, float]:
    launch(kernel)  # compiles it
    began = time.perf_counter()
    return launch(kernel), time.perf_counter() - began
