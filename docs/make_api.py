"""Write docs/api.md from the public names' signatures and docstrings: python -m docs.make_api"""

import dataclasses
import functools
import inspect
import re
import typing
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType
from typing import Any

import jreg
from jreg._report.page import Printable

PAGE = Path(__file__).with_name("api.md")
OPENING = """\
# API reference

Every public name, from its signature and docstring; `python -m docs.make_api` rewrites this page.
The linked pages explain the arguments and the tables' columns, with examples.

Results are immutable, can be pickled, and print in a terminal or notebook."""

# The page that explains each verb and its result.
TOPICS = {
    "lm": "lm",
    "search": "subsets stepwise",
    "after-search": "average bootstrap",
    "comparing": "anova compare cross_validate regression_table",
    "collinearity": "vif conditioning ridge",
    "polynomials": "polynomial",
    "simulation": "simulate",
}
MODULES = {
    "kernels": ("Kernels", "kernels"),
    "plot": ("Plots", "plots"),
    "sklearn": ("scikit-learn", "scikit-learn"),
}
_WIDTH = 100


def signature(name: str, function: Any) -> str:
    """The call without annotations, whose text varies with the version of Python."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def wrapped(call: str) -> str:
    lines = [""]
    for piece in re.split(r"(?<=,) ", call):
        if len(lines[-1]) + len(piece) >= _WIDTH:
            lines.append("    ")
        lines[-1] += piece + " "
    return "\n".join(line.rstrip() for line in lines)


def docstring(thing: Any) -> str:
    """Without its examples, or the signature that a dataclass takes for a docstring."""
    text = inspect.cleandoc(thing.__doc__ or "").partition(">>>")[0].strip().replace("``", "`")
    return "" if inspect.isclass(thing) and text.startswith(f"{thing.__name__}(") else text


def table(headings: list[str], rows: list[tuple[str, str]]) -> str:
    cells = (
        f"| `{name}` | {' '.join(text.split()).replace('|', '&#124;')} |" for name, text in rows
    )
    return "\n".join([f"| {' | '.join(headings)} |", "|---|---|", *cells])


def prose(thing: Any) -> Iterator[str]:
    for paragraph in filter(None, docstring(thing).split("\n\n")):
        title, _, body = paragraph.partition(":\n")
        if heading := {"Args": "Argument", "Attributes": "Attribute"}.get(title):
            entries = re.findall(r"^    (\S+): (.*(?:\n {8}.*)*)", body, re.MULTILINE)
            yield table([heading, "Meaning"], entries)
        else:
            yield paragraph


def members(kind: type) -> dict[str, Any]:
    """The public fields, properties and methods that jreg defines. A field maps to None."""
    fields = dataclasses.fields(kind) if issubclass(kind, Printable) else ()
    found = dict.fromkeys(field.name for field in fields) | {
        name: member
        for base in reversed(kind.__mro__)
        if base.__module__.startswith("jreg.")
        for name, member in vars(base).items()
        if isinstance(member, FunctionType | property | functools.cached_property)
    }
    return {name: member for name, member in found.items() if not name.startswith("_")}


def member_tables(kind: type, page: str) -> Iterator[str]:
    described, others = [], []
    for name, member in members(kind).items():
        label = signature(name, member) if inspect.isfunction(member) else name
        if text := docstring(member) if member else "":
            described.append((label, text))
        else:
            others.append(f"`{label}`")
    if described:
        yield table(["Member", "Meaning"], described)
    if others:
        yield f"Also {', '.join(others)}: see [{page}.md]({page}.md)."


def result_of(function: Any) -> type | None:
    kind = typing.get_type_hints(function).get("return")
    return kind if inspect.isclass(kind) and kind.__module__.startswith("jreg.") else None


def entry(name: str, thing: Any, page: str) -> Iterator[str]:
    yield f"### `{name}`"
    yield f"```python\n{wrapped(signature(name, thing))}\n```"
    yield from prose(thing)
    if inspect.isclass(thing):
        yield from member_tables(thing, page)
    elif (kind := result_of(thing)) and issubclass(kind, tuple):
        yield f"Returns {', '.join(f'`{field}`' for field in kind._fields)}."
    elif kind:
        exported = kind.__name__ in jreg.__all__
        yield f"### `jreg.{kind.__name__}`" if exported else f"### The result of `{name}`"
        yield from prose(kind)
        yield from member_tables(kind, page)


def section(title: str, page: str) -> Iterator[str]:
    yield f"## {title}"
    yield f"See [{page}.md]({page}.md)."


def blocks() -> Iterator[str]:
    yield OPENING
    for page, names in TOPICS.items():
        heading = PAGE.with_name(f"{page}.md").read_text("utf-8").partition("\n")[0]
        yield from section(heading.removeprefix("# "), page)
        for name in names.split():
            yield from entry(f"jreg.{name}", getattr(jreg, name), page)
    for path, (title, page) in MODULES.items():
        module = getattr(jreg, path)
        yield from section(title, page)
        for name in module.__all__:
            yield from entry(f"jreg.{path}.{name}", getattr(module, name), page)
    yield "## Errors"
    errors = [
        (f"jreg.{name}", f"{docstring(kind)} Derives from {_bases(kind)}.")
        for name, kind in vars(jreg.errors).items()
        if name in jreg.__all__
    ]
    yield table(["Error", "Meaning"], errors)


def _bases(kind: type) -> str:
    return " and ".join(f"`{base.__name__}`" for base in kind.__bases__)


def render() -> str:
    return "\n\n".join(blocks()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
