"""Pure array functions that work inside ``jax.jit``, ``jax.vmap`` and ``jax.grad``.

They compute in the dtype that they are given: on JAX if any argument is a JAX array, and on NumPy
otherwise. Failure is data (``rank``), not an exception.
"""

from jreg.kernels.regression import (
    all_subsets,
    cv_subsets,
    fit_degrees,
    fit_subsets,
    least_squares,
    vif,
)

__all__ = ["all_subsets", "cv_subsets", "fit_degrees", "fit_subsets", "least_squares", "vif"]
