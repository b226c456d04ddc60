"""Pure array functions that work inside ``jax.jit``, ``vmap``, ``grad`` and ``shard_map``.

They compute in the dtype that they are given: on JAX if any argument is a JAX array, and on NumPy
otherwise. Failure is data (``rank``), not an exception.
"""

# The four modules below define everything that is public. Their building blocks, which the verbs
# share, are in _core.
from jreg.kernels.best import best_subsets
from jreg.kernels.degrees import fit_degrees
from jreg.kernels.model import least_squares, vif
from jreg.kernels.subsets import all_subsets, cv_subsets, fit_subsets

__all__ = [
    "all_subsets",
    "best_subsets",
    "cv_subsets",
    "fit_degrees",
    "fit_subsets",
    "least_squares",
    "vif",
]
