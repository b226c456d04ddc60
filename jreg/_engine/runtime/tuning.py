"""The figures that decide how work is cut up and where it runs. None of them changes a result.

Tests and benchmarks change them by passing ``devices=Hardware(tuning=Tuning(...))`` to a verb.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # NumPy finishes this much work in about the second that a compilation takes. A fit is one
    # model in one fold. The bound compiles a width of node once it has met this many at that width.
    searched_fits_to_compile: float = 2**22
    averaged_models_to_compile: float = 2**21
    replicated_fits_to_compile: float = 2**24
    nodes_to_compile: float = 200
    pair_tests_to_compile: float = 2**25
    # Starting an accelerator takes seconds, so the bound first does as much work on the host as
    # this many nodes of 32 columns need.
    nodes_for_devices: float = 2**12
    # Under a cap on VIFs, the bound looks ahead once it has visited this many nodes.
    nodes_for_inflation: float = 200
    # The bound takes at most this many steps on an accelerator before the host updates the limits.
    dive_steps: int = 512
    # Smaller jobs spend most of their time in Python, where threads only wait for each other.
    searched_fits_for_threads: float = 2**20
    averaged_models_for_threads: float = 2**18

    # A batch of nodes should stay in the cache. Each level of the tree may leave one on the stack.
    batch_bytes: int = 2**22
    stack_bytes: int = 2**27
    # A job of listed models goes through about this many array entries, which takes milliseconds.
    job_entries: int = 2**22
    # The combinations of three tiles of this many columns fit in a few megabytes.
    tile_columns: int = 64
    # A job of the search by pairs makes at most this many launches' tests.
    launches_a_job: float = 128
    # One call of a compiled screen takes at most this many folds, and the host sums the calls.
    most_folds: int = 4096
    # One call on an accelerator works in at most this much memory.
    device_bytes: int = 2**31

    # Enumeration scores this many models a second on one core, after this long a compilation.
    models_a_second: float = 2e9
    compilation_seconds: float = 0.7
    # Enumeration finishes this many models before the bound would have started.
    quickly_enumerated: float = 2**18
    # From this many models on, a few terms among many are searched from their cross-products.
    models_for_pool: float = 2**11
    # The bound that updates an inverse takes a few terms among at most this many.
    most_terms_for_inverse: int = 128
    # Dependent terms are searched by group once there are this many ways to choose baselines.
    baselines_for_groups: float = 16
    # A list of models, at one bit for each term of each, may have this many bits.
    most_listed_bits: int = 2**31
    # Whether a search first finds some good models by stepwise passes, for its first limits.
    warm_start: bool = True

    # A search pauses at least this often, in seconds, to save itself and to meet the other hosts.
    longest_round: float = 3.0
    # After a deadline, a search spends at most this long on bounding the work that is left.
    bounding_seconds: float = 0.15
    # A call may run this many seconds over its time limit, if that is needed to give any answer.
    grace_seconds: float = 0.6

    # These make any device stand in for an accelerator, or for one that has no float64.
    as_accelerator: bool = False
    without_float64: bool = False

    # An accelerator gets curves of like length, or a list of models, once NumPy would go through
    # this many array entries for them. On a CPU, NumPy is quicker than compiled code.
    curve_entries_to_compile: float = 2**25
    listed_entries_to_compile: float = 2**26
    # Replicates and resamples are compiled whole, with their draws, once NumPy would need about
    # this many nanoseconds for them.
    replicated_work_to_compile: float = 2**29
