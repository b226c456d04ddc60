"""Decide where replicates or resamples run, and how many of them a launch takes.

A small job runs on NumPy. If only its searches are large, they alone are compiled. A large job is
compiled whole, from its draws to its sums. So is one that would give an accelerator its searches.
"""

from typing import NamedTuple

from jreg._engine.runtime.hardware import Hardware
from jreg._engine.runtime.runner import NUMPY, Runner, round_down, round_up

_LEAST_COMPILED_TERMS = 9
# A fit in a search costs NumPy about this much work.
_FIT_WORK = 10
# A kernel with a search in it takes about this many times as long to compile.
_SEARCH_COMPILATION = 4
# A CPU's compiled block fits in its cache. It needs enough items to fill the vector registers.
_CACHE_BYTES, _CPU_BLOCKS = 2**23, 128
_LEAST_CPU_BLOCK, _MOST_CPU_BLOCK = 16, 512
# An accelerator works on at least this many blocks at once, and a launch does so this many times.
_BLOCKS_AT_ONCE, _ROUNDS, _MOST_WIDE_BLOCK = 16, 32, 2**16


class Plan(NamedTuple):
    runner: Runner
    searcher: Runner | None  # launches the searches of a kernel on NumPy
    block: int  # replicates or resamples in one item of the runner's batch
    blocks: int = 1  # that a device takes in one launch
    block_bytes: int = 1

    @property
    def span(self) -> int:
        """The items that one device takes in a launch, which is the same on every host."""
        return self.block * self.blocks


class Load(NamedTuple):
    """What one replicate or resample takes."""

    work: float  # outside its search, in about nanoseconds on NumPy
    fits: int  # in its search
    bytes: int  # when compiled
    numpy_block: int
    gains_on_cpu: bool  # whether a CPU is faster with all of it compiled
    least_block: int = 1  # when compiled


def searcher(terms: int, fits: float, hardware: Hardware) -> Runner:
    """Return the runner of a job's searches, which make so many fits in all."""
    large = terms >= _LEAST_COMPILED_TERMS and fits > hardware.tuning.replicated_fits_to_compile
    return hardware.double if large else NUMPY


def plan(load: Load, reps: int, runs: int, searches: Runner, hardware: Hardware) -> Plan:
    """Plan for some ``runs`` of ``reps`` items each, which would share a compilation."""
    tuning, on_numpy = hardware.tuning, Plan(NUMPY, searches, load.numpy_block)
    work = reps * runs * (load.work + _FIT_WORK * load.fits * (not searches.compiled))
    large = work > tuning.replicated_work_to_compile * (_SEARCH_COMPILATION if load.fits else 1)
    if not (large or searches.compiled):
        return on_numpy
    runner = hardware.double
    if runner.wide and load.least_block * load.bytes <= tuning.device_bytes:
        at_once = round_down(tuning.device_bytes // load.bytes)
        block = min(round_down(at_once // _BLOCKS_AT_ONCE), _MOST_WIDE_BLOCK, round_up(reps, 1, 2))
        block = max(block, load.least_block)
        blocks = min(_ROUNDS * at_once // block, round_up(-(-reps // block), 1, 2))
        return Plan(runner, None, block, blocks, block * load.bytes)
    block = min(round_down(_CACHE_BYTES // load.bytes), _MOST_CPU_BLOCK)
    if large and runner.compiled and load.gains_on_cpu and block >= _LEAST_CPU_BLOCK:
        return Plan(runner, None, block, _CPU_BLOCKS)
    return on_numpy
