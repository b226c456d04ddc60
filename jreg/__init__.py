"""Least squares on JAX: R's numbers, for a billion models a second."""

from jreg import kernels
from jreg._api.collinearity import Conditioning, conditioning, vif
from jreg._api.comparison import anova, compare, regression_table
from jreg._api.cross_validation import cross_validate
from jreg._api.fit import Fit
from jreg._api.lm import lm
from jreg._api.polynomial import polynomial
from jreg._api.polynomial_result import Polynomial
from jreg._api.ridge import Ridge, ridge
from jreg._api.stepwise import Stepwise, stepwise
from jreg._api.subsets import subsets
from jreg._api.subsets_result import Subsets
from jreg.errors import DataError, FormulaError, InputError, JregError, TooLargeError

__all__ = [
    "Conditioning",
    "DataError",
    "Fit",
    "FormulaError",
    "InputError",
    "JregError",
    "Polynomial",
    "Ridge",
    "Stepwise",
    "Subsets",
    "TooLargeError",
    "anova",
    "compare",
    "conditioning",
    "cross_validate",
    "kernels",
    "lm",
    "polynomial",
    "regression_table",
    "ridge",
    "stepwise",
    "subsets",
    "vif",
]
