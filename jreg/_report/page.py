"""Give results their read-only members, and print them as text of a given width or as HTML."""

import html
import re
import shutil
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd

T = TypeVar("T")
Sections: TypeAlias = Iterable[str | pd.DataFrame]
_MOST_ROWS, _LONG_MODEL = 200, 100
# Output that goes to a file has no terminal to measure, and takes the fallback size.
_LEAST_WIDTH, _FALLBACK_SIZE = 80, (120, 24)
_P_VALUES = ("p", "Pr(>|t|)", "p_last")
_MOST_DIGITS, _MOST_LINES, _LEAST_NOTE_WIDTH = 9, 20, 30
# These classes keep a notebook from typesetting what lies between two dollar signs.
_NO_MATH = "tex2jax_ignore mathjax_ignore"


class _Column(NamedTuple):
    cells: list[str]  # The first cell is the heading.
    is_text: bool

    @property
    def width(self) -> int:
        return max(map(width_of, self.cells))

    def padded(self) -> list[str]:
        width = self.width
        gaps = ((cell, " " * (width - width_of(cell))) for cell in self.cells)
        return [cell + gap if self.is_text else gap + cell for cell, gap in gaps]


def width_of(text: str) -> int:
    """Return the width in a terminal, where an East Asian character takes two cells."""
    return len(text) + sum(unicodedata.east_asian_width(each) in "WF" for each in text)


def _numbers(values: np.ndarray) -> list[str]:
    """Write numbers with common decimals: six digits of the largest, and four of the smallest."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not len(sizes):
        return [f"{value:g}" for value in values]
    low, high = np.floor(np.log10([sizes.min(), sizes.max()])).astype(int)
    decimals = max(5 - high, 3 - low, 0)
    if decimals + max(high + 1, 1) > _MOST_DIGITS:
        return [f"{value:.6g}" for value in values]
    decimals = max(len(f"{size:.{decimals}f}".partition(".")[2].rstrip("0")) for size in sizes)
    return [f"{value:.{decimals}f}" if value else "0" for value in values]


def _column(heading: object, values: pd.Series | pd.Index) -> _Column:
    if values.dtype.kind == "f":
        numbers = values.to_numpy(float)
        cells = [f"{p:#.3g}" for p in numbers] if heading in _P_VALUES else _numbers(numbers)
        cells = [cell.replace("nan", "NaN") for cell in cells]
    else:
        cells = [" ".join(str(value).splitlines()) for value in values]
    heading = "" if heading is None else " ".join(str(heading).splitlines())
    return _Column([heading, *cells], values.dtype.kind not in "fiu")


def _columns(table: pd.DataFrame) -> tuple[list[_Column], list[_Column]]:
    """Return the columns of the index, and those of the table itself."""
    index = table.index
    levels = (index.get_level_values(level) for level in range(index.nlevels))
    # A label is written in full, even if it is a float.
    labels = [_column(level.name, level.astype(object)) for level in levels]
    return labels, [_column(*item) for item in table.items()]


def wrap(text: str, width: int, indent: str = "    ") -> list[str]:
    """Break between terms and clauses, so that a name with spaces stays whole."""
    first, *pieces = re.split(r" (?=[+-] )|(?<=[,;:]) ", text)
    lines = [first]
    for piece in pieces:
        if width_of(lines[-1]) + 1 + width_of(piece) <= width:
            lines[-1] += " " + piece
        else:
            lines.append(indent + piece)
    return lines if len(lines) <= _MOST_LINES else [*lines[: _MOST_LINES - 1], indent + "..."]


def table_as_text(table: pd.DataFrame, width: int) -> list[str]:
    """Continue below with the columns that do not fit, as R does. A last column of text wraps."""
    labels, columns = _columns(table)
    notes = columns.pop() if columns[-1].is_text else None
    groups: list[list[_Column]] = [[]]
    for column in columns:
        used = sum(each.width + 2 for each in labels + groups[-1])
        if groups[-1] and used + column.width > width:
            groups.append([])
        groups[-1].append(column)
    lines: list[str] = []
    for group in groups:
        cells = (column.padded() for column in labels + group)
        rows = ["  ".join(row) for row in zip(*cells, strict=True)]
        if notes and group is groups[-1]:
            rows = _with_notes(rows, notes.cells, width)
        lines += [""] * bool(lines) + [row.rstrip() for row in rows]
    return lines


def _with_notes(rows: list[str], notes: list[str], width: int) -> list[str]:
    used = width_of(rows[0])
    return [
        f"{' ' * used if place else row}  {line}"
        for row, note in zip(rows, notes, strict=True)
        for place, line in enumerate(wrap(note, max(width - used - 2, _LEAST_NOTE_WIDTH), "  "))
    ]


def line_as_html(text: str) -> str:
    return f'<p class="{_NO_MATH}">{html.escape(text)}</p>'


def table_as_html(table: pd.DataFrame, text_side: str = "left") -> str:
    labels, columns = _columns(table)
    sides = ["left"] * len(labels) + [text_side if each.is_text else "right" for each in columns]

    def row(cells: tuple[str, ...], headings: int) -> str:
        tags = ["th"] * headings + ["td"] * (len(cells) - headings)
        written = (
            f'<{tag} style="text-align: {side}">{html.escape(cell)}</{tag}>'
            for tag, side, cell in zip(tags, sides, cells, strict=True)
        )
        return f"<tr>{''.join(written)}</tr>"

    head, *body = zip(*(column.cells for column in labels + columns), strict=True)
    opening = f'<table class="dataframe {_NO_MATH}">\n<thead>{row(head, len(head))}</thead>'
    rows = (row(cells, len(labels)) for cells in body)
    return "\n".join([opening, "<tbody>", *rows, "</tbody>", "</table>"])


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
