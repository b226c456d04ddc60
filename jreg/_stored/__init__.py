"""Pickle results as a versioned plain state, which stays valid when modules and classes move.

Each of jreg's objects is stored as a call of `restore` with a version, a kind and its fields. To
change a stored class's fields, add a step to `migration.STEPS`.
"""

import copyreg
import functools
import pkgutil
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import pandas as pd
from formulaic.transforms import contrasts
from formulaic.utils.sentinels import UNSET

from jreg._stored.kinds import ESTIMATORS, KINDS, OWN_NUMBERS
from jreg._stored.migration import OLD_MODULES, STEPS, Fields, old_kind
from jreg.errors import InputError

VERSION = len(STEPS)


def restore(version: int, kind: str, fields: Fields) -> Any:
    """Rebuild a stored object. Every pickle names this function, so it must never move."""
    if version > VERSION:
        raise InputError(
            f"This result was stored by a later release of jreg, in format {version}; this release "
            f"reads formats up to {VERSION}. Upgrade jreg to open it."
        )
    if isinstance(fields.get("contrasts"), tuple):
        name, options = fields["contrasts"]
        fields = fields | {"contrasts": _build(getattr(contrasts, name), options)}
    kind, fields = _migrate(version, kind, fields)
    return _build(_class_of(kind), fields)


def register(kinds: Iterable[str]) -> None:
    """Make these kinds pickle through `restore`, and open their pickles that have no version."""
    for kind in kinds:
        cls = _class_of(kind)
        copyreg.pickle(cls, functools.partial(_reduce, kind))
        # Only a pickle without a version sets an object's state in this way.
        cls.__setstate__ = functools.partialmethod(_set_old_state, kind)


def answer_for_old_modules() -> None:
    """Let a pickle without a version find its classes where they were when it was made.

    Python imports jreg before any module inside it and then looks in `sys.modules` again, so an
    entry there serves even an interpreter that had not imported jreg.
    """
    for path in (f"jreg.{module}" for module in OLD_MODULES):
        vars(sys.modules.setdefault(path, ModuleType(path)))["__getattr__"] = _old_class


def _old_class(name: str) -> type:
    if old_kind(name) not in KINDS:
        raise AttributeError(f"The module has no attribute {name!r}")
    return _class_of(old_kind(name))


def _set_old_state(value: Any, kind: str, fields: Fields) -> None:
    new_kind, fields = _migrate(0, kind, fields)
    if new_kind != kind:
        object.__setattr__(value, "__class__", _class_of(new_kind))
    _fill(value, fields)


@functools.cache
def _class_of(kind: str) -> Any:
    return pkgutil.resolve_name((KINDS | ESTIMATORS)[kind])


@functools.cache
def _left_out(kind: str) -> set[str]:
    members = vars(_class_of(kind)).items()
    cached = {name for name, member in members if isinstance(member, functools.cached_property)}
    return cached - OWN_NUMBERS.get(kind, set())


def _reduce(kind: str, value: Any) -> tuple[Any, ...]:
    state = value._asdict() if hasattr(type(value), "_asdict") else value.__getstate__()
    left_out = _left_out(kind)
    fields = {name: field for name, field in state.items() if name not in left_out}
    # formulaic's contrasts go by their public names, without its marker for an unset option.
    if type(own := fields.get("contrasts")).__module__ == contrasts.__name__:
        options = {name: option for name, option in vars(own).items() if option is not UNSET}
        fields["contrasts"] = (type(own).__name__, options)
    return restore, (VERSION, kind, fields)


def _migrate(version: int, kind: str, fields: Fields) -> tuple[str, Fields]:
    for step in STEPS[version:]:
        kind, fields = step(kind, fields)
    return kind, fields


def _build(cls: Any, fields: Fields) -> Any:
    return cls(**fields) if issubclass(cls, tuple) else _fill(cls.__new__(cls), fields)


def _fill(value: Any, fields: Fields) -> Any:
    if isinstance(value, pd.DataFrame):
        pd.DataFrame.__setstate__(value, fields)
    else:
        vars(value).update(fields)
    return value
