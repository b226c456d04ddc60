"""Least squares on JAX: R's numbers, for a billion models a second."""

from jreg import kernels
from jreg._api.lm import Fit, lm
from jreg._api.stepwise import Stepwise, stepwise
from jreg._api.subsets import subsets
from jreg._api.subsets_result import Subsets
from jreg.errors import DataError, FormulaError, InputError, JregError, TooLargeError

__all__ = [
    "DataError",
    "Fit",
    "FormulaError",
    "InputError",
    "JregError",
    "Stepwise",
    "Subsets",
    "TooLargeError",
    "kernels",
    "lm",
    "stepwise",
    "subsets",
]
