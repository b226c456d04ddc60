"""Least squares on JAX: R's numbers, for a billion models a second."""

import importlib
from types import ModuleType

from jreg import kernels
from jreg._api.average import Average, average
from jreg._api.bootstrap import Bootstrap, bootstrap
from jreg._api.collinearity import Conditioning, conditioning, vif
from jreg._api.comparison import anova, compare, regression_table
from jreg._api.cross_validation import cross_validate
from jreg._api.fit import Fit
from jreg._api.lm import lm
from jreg._api.polynomial import polynomial
from jreg._api.polynomial_result import Polynomial
from jreg._api.ridge import Ridge, ridge
from jreg._api.simulate import Simulation, simulate
from jreg._api.stepwise import Stepwise, stepwise
from jreg._api.subsets import subsets
from jreg._api.subsets_result import Subsets
from jreg.errors import (
    CheckpointError,
    DataError,
    FormulaError,
    InputError,
    JregError,
    TooLargeError,
)

__all__ = [
    "Average",
    "Bootstrap",
    "CheckpointError",
    "Conditioning",
    "DataError",
    "Fit",
    "FormulaError",
    "InputError",
    "JregError",
    "Polynomial",
    "Ridge",
    "Simulation",
    "Stepwise",
    "Subsets",
    "TooLargeError",
    "anova",
    "average",
    "bootstrap",
    "compare",
    "conditioning",
    "cross_validate",
    "kernels",
    "lm",
    "polynomial",
    "regression_table",
    "ridge",
    "simulate",
    "stepwise",
    "subsets",
    "vif",
]


def __getattr__(name: str) -> ModuleType:
    """Import `jreg.plot` and `jreg.sklearn` on first use, since each needs an extra."""
    if name not in ("plot", "sklearn"):
        raise AttributeError(f"module 'jreg' has no attribute {name!r}")
    return importlib.import_module(f"jreg.{name}")
