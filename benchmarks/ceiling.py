"""How near enumeration comes to the machine's float64 arithmetic, as a matrix product shows it."""

import collections
import functools
from unittest import mock

import jax
import jax.extend
import numpy as np

from benchmarks.case import Case, timed
from benchmarks.enumeration import check, search
from benchmarks.workloads import synthetic
from jreg._engine.search.screens import plan
from jreg.kernels._core import lattice

_ORDER = 3072


def multiply_adds_a_second():
    """BLAS's best rate on every core."""
    left, right, out = np.random.default_rng(0).random((3, _ORDER, _ORDER))
    return _ORDER**3 / min(timed(np.matmul, left, right, out)[0] for _ in range(5))


def _operations(jaxpr):
    """Floating-point results by primitive, counting each loop's body once."""
    counts = collections.Counter()
    for equation in jaxpr.eqns:
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            counts += _operations(inner)
        results = (variable.aval for variable in equation.outvars)
        counts[equation.primitive.name] += sum(r.size for r in results if r.dtype.kind == "f")
    return counts


def _compiled_shape(frame, criterion):
    """The shape of the largest screen that this search makes."""
    screen = plan.LatticeScreen
    with mock.patch.object(plan, "LatticeScreen", wraps=screen) as made:
        search(criterion)(frame)
    return made.call_args.args[2]


def work_per_model(shape, cross_validated):
    """The kernel's multiply-adds and divisions for one model, in one fold."""
    terms = len(shape.widths)
    gram = np.eye(terms + 1)[None]
    if cross_validated:
        traced = jax.make_jaxpr(lattice.subset_errors, 2)((gram[None], gram[None]), 1, shape)
    else:
        traced = jax.make_jaxpr(lattice.least_slack, (2, 3))(
            gram, np.ones((1, terms + 1)), shape, 0
        )
    counts = _operations(traced.jaxpr)
    # One instruction does a multiplication, an addition or both.
    multiply_adds = max(counts["mul"], counts["add"] + counts["sub"])
    return multiply_adds / 2**terms, counts["div"] / 2**terms


def against_ceiling(frame, found):
    """The peer is the kernel's multiply-adds at BLAS's rate, so the ratio is the share reached."""
    check(frame, found)
    cross_validated = found.criterion == "cv"
    each_fold = work_per_model(_compiled_shape(frame, found.criterion), cross_validated)
    multiply_adds, divisions = np.multiply(each_fold, 10 if cross_validated else 1)
    rate = multiply_adds_a_second()
    name = (
        f"{multiply_adds:.1f} multiply-adds a model at {rate / 1e9:.0f} billion a second, "
        f"with its {divisions:.1f} divisions free"
    )
    return {name: found.n_models * multiply_adds / rate}


# On noise no branch is ruled out, so the kernel scores every model.
CASES = [
    Case(name, functools.partial(synthetic, "noise", p), search(criterion), against_ceiling)
    for name, p, criterion in [("AIC, noise32", 32, "aic"), ("10-fold CV, noise25", 25, "cv")]
]
