"""Give results their read-only members, and one layout for the terminal and for notebooks."""

import shutil
from collections.abc import Iterable, Sequence
from decimal import Decimal
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

import pandas as pd

from jreg._report.layout import line_as_html, table_as_html, table_as_text, wrap

T = TypeVar("T")
Sections: TypeAlias = Iterable[str | pd.DataFrame]
_MOST_ROWS, _LONG_MODEL = 200, 100
# Output that goes to a file has no terminal to measure, and takes the fallback size.
_LEAST_WIDTH, _FALLBACK_SIZE = 80, (120, 24)


def number(value: float) -> str:
    return f"{value:.6g}"


def counted(count: int, noun: str, exact: bool = True) -> str:
    written = f"{count:,}" if exact and count < 10**24 else f"about {Decimal(count):.2e}"
    return f"{written} {noun}{'' if count == 1 else 's'}"


def rows_used(used: int, dropped: int) -> str:
    return counted(used, "row") + (f" ({dropped:,} dropped for missing values)" if dropped else "")


def written_models(models: Iterable[Sequence[str]], best: Sequence[str]) -> list[str]:
    """Write each model's terms or, if the best model is long, its changes from that one."""

    def written(terms: Sequence[str]) -> str:
        whole = " + ".join(terms) or "(none)"
        if len(" + ".join(best)) <= _LONG_MODEL:
            return whole
        added = [f"+ {term}" for term in terms if term not in best]
        dropped = [f"- {term}" for term in best if term not in terms]
        return min(whole, " ".join(["(best)", *added, *dropped]), key=len)

    return list(map(written, models))


class Forwarded(property, Generic[T]):
    """A property that reads the attribute at a dotted path, or that calls a function."""

    def __init__(self, read: Any, doc: str | None = None) -> None:
        super().__init__(attrgetter(read) if isinstance(read, str) else read)
        self.__doc__ = doc

    if TYPE_CHECKING:

        def __get__(self, result: Any, owner: Any = None, /) -> T: ...  # type: ignore[override]


class Copied(Forwarded[T]):
    """A property ``x`` that copies the field ``_x``, so that nobody can change the result."""

    def __init__(self, doc: str | None = None) -> None:
        super().__init__(lambda result: getattr(result, self._field).copy(), doc)

    def __set_name__(self, owner: type, name: str) -> None:
        self._field = f"_{name}"


class Printable:
    """A result that prints as lines of text and tables."""

    def _sections(self) -> Sections:
        raise NotImplementedError

    def _shown(self) -> Sections:
        for section in self._sections():
            if isinstance(section, str):
                yield section
            elif section.empty:
                yield "(none)"
            else:
                yield section.head(_MOST_ROWS)
                if len(section) > _MOST_ROWS:
                    yield f"and {counted(len(section) - _MOST_ROWS, 'more row')}"

    def __repr__(self) -> str:
        width = max(shutil.get_terminal_size(_FALLBACK_SIZE).columns, _LEAST_WIDTH)
        lines = []
        for section in self._shown():
            lines += (wrap if isinstance(section, str) else table_as_text)(section, width)
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return "\n".join(
            line_as_html(section) if isinstance(section, str) else table_as_html(section)
            for section in self._shown()
            if len(section)
        )


class PrintedFrame(Printable, pd.DataFrame):
    """A DataFrame that prints all its columns. What is computed from it is a plain DataFrame."""

    def _sections(self) -> Sections:
        yield pd.DataFrame(self)
