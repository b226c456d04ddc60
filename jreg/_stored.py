"""Open the results that earlier releases pickled, which name modules that have since moved."""

import importlib
import sys
from types import ModuleType

_MOVED = {
    "_api.average": "_api.selection.average",
    "_api.bootstrap": "_api.selection.bootstrap",
    "_api.collinearity": "_api.fit.collinearity",
    "_api.degrees": "_api.polynomial.degrees",
    "_api.estimates": "_api.fit.estimates",
    "_api.fit": "_api.fit.result",
    "_api.polynomial_result": "_api.polynomial.result",
    "_api.ridge": "_api.fit.ridge",
    "_api.simulate": "_api.simulation.simulate",
    "_api.stepwise": "_api.selection.stepwise",
    "_api.subsets_result": "_api.selection.subsets_result",
    "_design.basis": "_design.columns.basis",
    "_design.chunks": "_design.chunks.source",
    "_design.coding": "_design.columns.coding",
    "_design.expression": "_design.formula.expression",
    "_design.formula": "_design.formula.formula",
    "_design.rows": "_design.checks.rows",
    "_design.span": "_design.chunks.span",
    "_design.stream": "_design.chunks.stream",
    "_design.variable": "_design.variables.variable",
    "_engine.ridge": "_engine.linear.ridge",
    "_engine.running": "_engine.linear.streaming",
    "_engine.sample": "_engine.linear.sample",
}

for _old, _new in _MOVED.items():
    _path, _home = f"jreg.{_old}", importlib.import_module(f"jreg.{_new}")
    _module = sys.modules.setdefault(_path, ModuleType(_path))
    vars(_module).update({name: kind for name, kind in vars(_home).items() if name[0].isupper()})
