"""Write lines and tables as text of a given width, or as HTML."""

import html
import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd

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
