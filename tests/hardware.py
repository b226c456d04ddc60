"""Hardware with a tuning of its own, which a test passes to a verb as ``devices``."""

import threading
from concurrent.futures import ThreadPoolExecutor

from jreg._engine.runtime.hardware import Hardware
from jreg._engine.runtime.hosts import Hosts
from jreg._engine.runtime.runner import PROGRAMS
from jreg._engine.runtime.tuning import Tuning

# Even a small job is compiled and goes to the devices.
COMPILE_EARLY = {
    "searched_fits_to_compile": 0,
    "averaged_models_to_compile": 0,
    "replicated_fits_to_compile": 0,
    "replicated_work_to_compile": 0,
    "nodes_to_compile": 0,
    "pair_tests_to_compile": 2**16,
    "nodes_for_devices": 0,
}
# Jobs are small, the search pauses after each, and it has no good models to start from.
TINY_STEPS = {
    "longest_round": 0,
    "batch_bytes": 2**16,
    "job_entries": 2**13,
    "tile_columns": 4,
    "warm_start": False,
}


def tuned(devices=(), dtype=None, programs=PROGRAMS, **tuning):
    return Hardware(devices, dtype, Tuning(**tuning), programs)


def on_hosts(count, call, **tuning):
    """Return ``call(hardware)`` from each of some threads that stand for hosts."""
    barrier, messages = threading.Barrier(count, timeout=60), [None] * count

    class Threads(Hosts):
        def exchange(self, message):
            messages[self.index] = message
            barrier.wait()
            everyones = list(messages)
            barrier.wait()
            return everyones

    def host(index):
        hardware = tuned(**tuning)
        hardware.hosts = Threads(index, count)
        return call(hardware)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(host, range(count)))
