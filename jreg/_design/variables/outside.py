"""The names in a formula that are not columns: the caller's variables, and jreg's own."""

import builtins
import copy
import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from jreg._design.formula.expression import Expression
from jreg._design.language.functions import FUNCTIONS, IN_PLACE_OF, OVERRIDABLE
from jreg._design.tables.conversion import unmasked
from jreg._design.tables.table import Table
from jreg._design.wording import suggestion
from jreg.errors import FormulaError


@dataclass(frozen=True)
class Module:
    """Stands for one of the caller's modules, which cannot be pickled."""

    name: str


def borrow(expression: Expression, table: Table, scope: Mapping[str, Any]) -> dict[int, Any]:
    """Copy what an expression takes from the caller, by position among its references."""
    borrowed = {}
    for position, (role, name) in enumerate(expression.references):
        if role in ("column", "labels"):
            continue
        if name in scope and _is_callers(name, role == "function", scope[name]):
            value = scope[name]
            borrowed[position] = (
                Module(value.__name__)
                if isinstance(value, ModuleType)
                else copy.copy(unmasked(value))
            )
        elif name not in FUNCTIONS and not _is_builtin(name, role == "function"):
            known, kind = (FUNCTIONS, "function") if role == "function" else (table.names, "column")
            raise FormulaError(
                f"{expression.name} uses {name!r}, which is not a {kind}. "
                + (
                    (role == "function" and IN_PLACE_OF.get(name))
                    or table.misreading([name])
                    or suggestion(name, known)
                )
            )
    return borrowed


def _is_callers(name: str, called: bool, value: Any) -> bool:
    """The caller's `c` or `T` is a value, but their `poly` or `scale` is not R's function."""
    if name not in FUNCTIONS:
        return True
    if not callable(value):
        return not called
    return name in OVERRIDABLE


def _is_builtin(name: str, called: bool) -> bool:
    return hasattr(builtins, name) if called else name in ("bool", "float", "int", "str")


def outside_value(
    name: str, position: int, borrowed: Mapping[int, Any], known: Mapping[str, Any] = FUNCTIONS
) -> Any:
    """What a reference that is not a column stands for."""
    if position not in borrowed:
        return known[name] if name in known else getattr(builtins, name)
    value = borrowed[position]
    return importlib.import_module(value.name) if isinstance(value, Module) else value
