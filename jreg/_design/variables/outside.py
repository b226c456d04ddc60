"""Look up the names in a formula that are not columns: the caller's variables, and jreg's own."""

import builtins
import copy
import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from jreg._design import checks
from jreg._design.formula.expression import Expression
from jreg._design.language.functions import FUNCTIONS, IN_PLACE_OF, OVERRIDABLE
from jreg._design.tables.conversion import unmasked
from jreg._design.tables.table import Table
from jreg._design.wording import suggestion
from jreg.errors import FormulaError


@dataclass(frozen=True)
class Module:
    """This stands for one of the caller's modules, since a module cannot be pickled."""

    name: str


def borrow(expression: Expression, table: Table, scope: Mapping[str, Any]) -> dict[int, Any]:
    """Copy what an expression takes from the caller, by position among its references."""
    borrowed = {}
    for position, (role, name) in enumerate(expression.references):
        if role in ("column", "labels"):
            continue
        called = role == "function"
        is_builtin = hasattr(builtins, name) if called else name in ("bool", "float", "int", "str")
        if name in scope and _is_callers(name, called, value := scope[name]):
            is_module = isinstance(value, ModuleType)
            borrowed[position] = Module(value.__name__) if is_module else copy.copy(unmasked(value))
        elif name not in FUNCTIONS and not is_builtin:
            known, kind = (FUNCTIONS, "function") if called else (table.names, "column")
            hint = (called and IN_PLACE_OF.get(name)) or checks.misreading(table, name)
            raise FormulaError(
                f"{expression.name} uses {name!r}, which is not a {kind}. "
                f"{hint or suggestion(name, known)}"
            )
    return borrowed


def _is_callers(name: str, called: bool, value: Any) -> bool:
    """Tell whether the caller's name prevails. A value `c` or `T` does, but not their `poly`."""
    return name not in FUNCTIONS or (name in OVERRIDABLE if callable(value) else not called)


def outside_value(
    name: str, position: int, borrowed: Mapping[int, Any], known: Mapping[str, Any] = FUNCTIONS
) -> Any:
    """Return the value of a reference that is not a column."""
    if position not in borrowed:
        return known[name] if name in known else getattr(builtins, name)
    value = borrowed[position]
    return importlib.import_module(value.name) if isinstance(value, Module) else value
