"""Compile every kernel for an H100, with no GPU, and report what the compiler made of it.

    .ci/install-h100-compiler            # once
    python -m benchmarks.h100            # print the table, and fail if a check does
    python -m benchmarks.h100 --write    # also rewrite it in docs/performance.md

Each job runs with an accelerator's shapes until it asks for the kernel named, whose program is then
compiled. The checks are on figures that do not depend on the machine, so not on the time.
"""

import argparse
import contextlib
import math
import os
import pkgutil
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jreg
from benchmarks import report
from benchmarks.workloads import grouped, spectra, synthetic, with_factors
from jreg import kernels
from jreg._engine.runtime.hardware import Hardware
from jreg._engine.runtime.runner import Programs, Runner
from jreg._engine.runtime.tuning import Tuning

COMPILER = Path(sys.prefix, "h100")
TOOLKIT = COMPILER / "nvidia" / "cu13"
# NVIDIA's published figures for the H100 SXM5, under the names that XLA gives them.
_H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 80 * 2**30,
    "memory_bandwidth": 3_350 * 10**9,
    "l2_cache_size": 50 * 2**20,
    "shared_memory_per_core": 228 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_block": 48 * 2**10,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{major: 9 feature_extension: ACCELERATED_FEATURES}",
}
_SOLVERS = r"@cu(?:solver|blas)\w+|stablehlo\.(?:triangular_solve|cholesky)"
# XLA may hold small arrays of its own beside those that the runner foresees.
_SPARE_BYTES = 2**22


class Job(NamedTuple):
    name: str
    kernel: str
    call: Callable  # of the hardware to run on
    models: Callable = lambda program: 1  # that one item of the batch stands for
    most_written: float = math.inf  # bytes for each model
    may_spill: bool = True
    pallas: bool = False  # whether to compile the Pallas kernel of the same name instead


def _subsets(program):
    return 2 ** len(program.static[0].widths)


def _batch_of_nodes(program):
    return program.arguments[1][0].rss.shape[1]


def _search(p, criterion, factors=0, **options):
    frame = with_factors(synthetic("collinear", p, 1), factors, 3)
    options = {"method": "enumerate"} | options
    return lambda on: jreg.subsets("y ~ .", frame, criterion, devices=on, **options)


def _spectra(on):
    jreg.subsets("y ~ .", spectra(400, 1, 100), max_size=4, devices=on)


def _pairs(program):
    return program.static[0] ** 2


def _study(estimator, p, **options):
    options = {"n": 100, "estimators": estimator, "reps": 10**8} | options
    return lambda on: jreg.simulate(np.arange(p) % 2, devices=on, **options)


def _block(program):
    return program.static[0]


def _bootstrap(on):
    jreg.bootstrap("y ~ .", synthetic("collinear", 15, 1), reps=10**6, devices=on)


def _resamples(program):
    return program.arguments[1][0].shape[1]


def _average(factors):
    frame = with_factors(synthetic("collinear", 28, 1), factors, 3)
    return lambda on: jreg.average("y ~ .", frame, devices=on)


def _by_group(on):
    jreg.polynomial("y ~ x", grouped(40_000, 1), 8, "cv", by="g", devices=on)


def _table(on):
    jreg.subsets("y ~ .", with_factors(synthetic("collinear", 16, 1), 2, 3), top=None, devices=on)


def _in_float64(call):
    def narrowed(hardware):
        hardware.dtype = np.dtype(np.float64)
        call(hardware)

    return narrowed


def _screens(name, kernel, call, most_written):
    """List a screen in each precision, by XLA and by Pallas. The targets are for Pallas."""
    return [
        Job(f"{name}, float32, Pallas", kernel, call, _subsets, most_written, False, True),
        Job(f"{name}, float64, Pallas", kernel, _in_float64(call), _subsets, math.inf, False, True),
        Job(f"{name}, float32", kernel, call, _subsets),
        Job(f"{name}, float64", kernel, _in_float64(call), _subsets),
    ]


JOBS = [
    *_screens("AIC screen", "least_slack", _search(34, "aic"), 0.5),
    *_screens("10-fold CV screen", "held_out_slack", _search(30, "cv"), 5),
    *_screens("AIC screen of factors", "least_slack", _search(30, "aic", 30), math.inf)[::2],
    Job("Averaging", "weighted_sums", _average(0), _subsets),
    Job("Averaging of factors", "weighted_sums", _average(28), _subsets),
    Job("Branch and bound", "dive", _search(70, "aic", method="bound"), _batch_of_nodes),
    Job(
        "The same under `max_vif`", "relax", _search(70, "aic", method="bound", max_vif=9, top=100)
    ),
    Job("The same under 10-fold CV", "dive", _search(40, "cv", method="bound"), _batch_of_nodes),
    Job("The test of pairs", "any_pass", _spectra, _pairs),
    Job("The same, listing those that pass", "passes", _search(1000, "aic", max_size=5), _pairs),
    Job("A replicate, OLS, 5 terms", "replicate", _study("ols", 5), _block),
    Job("A replicate, BIC, 10 terms", "replicate", _study("bic", 10), _block),
    Job("A replicate, CV, 10 terms", "replicate", _study("cv", 10), _block),
    Job("A resample, 15 terms", "resample", _bootstrap, _resamples),
    Job("Polynomials by group", "fit_padded", _by_group),
    Job("A table's rows", "measure_packed", _table),
]


def _public_kernels():
    """Yield each public kernel's name, a function that calls it, its arguments and its batch."""
    X, masks = np.zeros((200, 12)), np.zeros((4096, 12), bool)
    y, folds, many = X[:, 0], np.arange(200) % 10, np.zeros((1024, 200, 12))
    yield "least_squares", jax.vmap(kernels.least_squares), (many, many[..., 0]), len(many)
    yield "vif", jax.vmap(kernels.vif), (many,), len(many)
    yield "fit_subsets", kernels.fit_subsets, (X, y, masks), len(masks)
    yield "cv_subsets", lambda *given: kernels.cv_subsets(*given, folds), (X, y, masks), len(masks)
    yield "all_subsets", kernels.all_subsets, (np.zeros((200, 20)), y), 2**20
    wider = np.zeros((1024, 200, 16))
    yield "best_subsets", jax.vmap(kernels.best_subsets), (wider, wider[..., 0]), 2**26
    degrees = jax.vmap(lambda x, y: kernels.fit_degrees(x, y, 8))
    yield "fit_degrees", degrees, (many[..., 0], many[..., 0]), len(many)


class _AskedError(Exception):
    pass


def program_of(job):
    """Return the program that the job asks for, and the scratch that the runner predicts for it."""
    asked = []

    class Stopping(Programs):
        def get(self, program):
            if program.kernel.__name__ != job.kernel:
                return super().get(program)
            asked.append(program)
            raise _AskedError

    class Watching(Runner):
        def map(self, kernel, batch, shared, static, buffer, chunk=1, item_bytes=1):
            predicted[kernel.__name__] = item_bytes
            return super().map(kernel, batch, shared, static, buffer, chunk, item_bytes)

    predicted, tuning = {}, Tuning(as_accelerator=True, nodes_for_devices=0)
    hardware = Hardware(tuning=tuning)
    hardware.single = Watching(jax.devices("cpu")[:1], tuning, Stopping())
    hardware.single.most_bytes = tuning.device_bytes
    with contextlib.suppress(_AskedError):
        job.call(hardware)
    assert asked, f"{job.name} never gave {job.kernel} to the accelerator"
    return asked[0], predicted[job.kernel] * asked[0].chunk


class Compiled(NamedTuple):
    seconds: float
    fusions: int
    written: int  # bytes, counting the body of a loop once
    scratch: int
    registers: int
    spilled: int


class _SolverError(Exception):
    """cuSOLVER and cuBLAS take a batch one matrix at a time, so kernels must not call them."""


def compile_for_h100(function, arguments, mesh):
    everywhere = NamedSharding(mesh, PartitionSpec())
    arguments = jax.tree.map(
        lambda each: jax.ShapeDtypeStruct(each.shape, each.dtype, sharding=everywhere), arguments
    )
    with tempfile.TemporaryDirectory() as folder, jax.enable_x64(), jax.set_mesh(mesh):
        os.environ["MOSAIC_GPU_DUMP_TO"], os.environ["MOSAIC_GPU_DUMP_PTX"] = folder, "1"
        began = time.process_time()
        lowered = jax.jit(function).lower(*arguments)
        if solvers := re.findall(_SOLVERS, lowered.as_text()):
            raise _SolverError(", ".join(sorted(set(solvers))))
        compiled = lowered.compile({"xla_dump_to": folder})
        seconds = time.process_time() - began
        used = [pair for path in Path(folder).rglob("*.ptx") for pair in _registers(path)]
    text = compiled.as_text()
    results = re.findall(r"^ *(?:ROOT )?\S+ = (.*?) (?:fusion|custom-call|copy)\(", text, re.M)
    return Compiled(
        seconds,
        len(results),
        sum(map(_bytes, results)),
        compiled.memory_analysis().temp_size_in_bytes,
        max(registers for registers, _ in used),
        sum(spilled for _, spilled in used),
    )


def _bytes(types):
    return sum(
        math.prod(map(int, filter(None, lengths.split(",")))) * max(1, int(bits or 8) // 8)
        for bits, lengths in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", types)
    )


def _registers(ptx):
    """Return the registers and the spilled bytes of each GPU kernel in the file."""
    if not ptx.stat().st_size:  # XLA leaves an empty file for a module with no kernel
        return []
    command = [TOOLKIT / "bin" / "ptxas", "-v", "-arch=sm_90a", ptx, "-o", os.devnull]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    found = re.findall(r"(\d+) bytes spill stores.*\n.*Used (\d+) registers", printed)
    return [(int(registers), int(spilled)) for spilled, registers in found]


def _h100_mesh():
    # The plugin and the assembler are kept out of the environment, where JAX would look for a GPU.
    sys.path.append(str(COMPILER))
    os.environ["CUDA_ROOT"] = str(TOOLKIT)
    os.environ["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={TOOLKIT}"
    jax.config.update("jax_platforms", "cpu")
    figures = " ".join(f"{name}: {value}" for name, value in _H100.items())
    text = f'platform_name: "CUDA" dnn_version_info {{major: 9}} gpu_device_info {{{figures}}}'
    topology = topologies.get_topology_desc(platform="cuda", topology="1x1x1", target_config=text)
    return Mesh(np.array(topology.devices), "items")


def _programs(only, mesh):
    """Yield each job, its function and arguments, its models and the scratch that is predicted."""
    for job in JOBS:
        if re.search(only, job.name):
            program, predicted = program_of(job)
            if job.pallas:
                # Pallas looks for the plugin when it is imported, so that had to wait.
                rival = pkgutil.resolve_name(f"jreg.kernels._core.lattice_pallas:{job.kernel}")
                program = program._replace(kernel=rival)
            models = program.chunk * job.models(program)
            yield job, program.sharded(mesh), program.arguments, models, predicted
    for name, function, arguments, models in _public_kernels():
        if re.search(only, name):
            yield Job(f"`kernels.{name}`", name, function), function, arguments, models, math.inf


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "--only", default="", help="compile the rows whose name matches this pattern"
    )
    parser.add_argument("--write", action="store_true")
    options, failures = parser.parse_args(), []
    lines = [
        "| Kernel | Time | Fusions | Bytes written a model | Scratch | Predicted | Registers "
        "| Bytes spilled |",
        "|---|--:|--:|--:|--:|--:|--:|--:|",
    ]
    print(*lines, sep="\n")
    mesh = _h100_mesh()
    for job, function, arguments, models, predicted in _programs(options.only, mesh):
        try:
            found = compile_for_h100(function, arguments, mesh)
        except _SolverError as error:
            failures.append(f"{job.name} calls {error}")
            continue
        written = found.written / models
        cells = [job.name, f"{found.seconds:.1f} s", found.fusions, report.figure(written)]
        cells += [f"{each / 1e6:.0f} MB" * (each < math.inf) for each in (found.scratch, predicted)]
        lines.append(f"| {' | '.join(map(str, [*cells, found.registers, found.spilled]))} |")
        print(lines[-1], flush=True)
        faults = {
            "needs more scratch than predicted": found.scratch > predicted + _SPARE_BYTES,
            f"writes over {job.most_written} bytes a model": written > job.most_written,
            "spills registers": found.spilled and not job.may_spill,
        }
        failures += [f"{job.name} ({job.kernel}) {fault}" for fault in faults if faults[fault]]
    if options.write:
        report.replace("h100", [*lines, "", report.machine()])
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
