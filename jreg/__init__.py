"""Least squares on JAX: R's numbers, for a billion models a second."""

import importlib
from types import ModuleType

from jreg import _stored, kernels
from jreg._api.comparison.compare import anova, compare, regression_table
from jreg._api.comparison.cross_validation import cross_validate
from jreg._api.fit.collinearity import Conditioning, conditioning, vif
from jreg._api.fit.lm import Fit, lm
from jreg._api.fit.ridge import Ridge, ridge
from jreg._api.polynomial.polynomial import Polynomial, polynomial
from jreg._api.selection.average import Average, average
from jreg._api.selection.bootstrap import Bootstrap, bootstrap
from jreg._api.selection.stepwise import Stepwise, stepwise
from jreg._api.selection.subsets import Subsets, subsets
from jreg._api.simulation.simulate import Simulation, simulate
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

_stored.register(_stored.KINDS)
_stored.answer_for_old_modules()


def __getattr__(name: str) -> ModuleType:
    """Import `jreg.plot` and `jreg.sklearn` on first use, since each needs an extra."""
    if name not in ("plot", "sklearn"):
        raise AttributeError(f"module 'jreg' has no attribute {name!r}")
    return importlib.import_module(f"jreg.{name}")
