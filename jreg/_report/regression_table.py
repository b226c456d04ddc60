"""Lay out fits as a paper does, side by side, and as R's ``summary`` does."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from jreg._report.page import Copied, Printable, Sections, line_as_html, table_as_html, width_of

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: "{" + character + "}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "²": r"\textsuperscript{2}",
    "\n": " ",
}
_CODES = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))


def _latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~^!#])", r"\\\1", text.replace("\n", " "))


def _on_point(cells: list[str]) -> list[str]:
    """Pad numbers to one width, with their decimal points in line."""
    points = [len(re.split(r"[.)*]", cell)[0]) for cell in cells]
    cells = [" " * (max(points) - point) + cell for cell, point in zip(cells, points, strict=True)]
    return [cell.ljust(max(map(len, cells))) for cell in cells]


@dataclass(frozen=True, repr=False, eq=False)
class RegressionTable:
    """Estimates with stars, each above its standard error, then each model's statistics."""

    _table: pd.DataFrame
    _statistics: int  # This many of the last rows are statistics of whole models.
    _note: str

    table = Copied[pd.DataFrame]("The cells, as text.")

    def _rows(self) -> list[list[str]]:
        return [["", *self._table.columns], *map(list, self._table.itertuples())]

    def to_text(self) -> str:
        labels, *columns = map(list, zip(*self._rows(), strict=True))
        for cells in columns:
            cells[1 : -self._statistics] = _on_point(cells[1 : -self._statistics])
        first, *others = (max(map(width_of, cells)) for cells in (labels, *columns))
        lines = [
            "  ".join([name + " " * (first - width_of(name)), *map(str.center, row, others)])
            for name, *row in zip(labels, *columns, strict=True)
        ]
        rule = "-" * (first + sum(others) + 2 * len(others))
        return "\n".join([*map(str.rstrip, self._ruled(lines, rule)), self._note])

    def to_html(self) -> str:
        return f"{table_as_html(self._table, 'center')}\n{line_as_html(self._note)}"

    def to_latex(self) -> str:
        lines = [" & ".join(map(_latex, row)) + r" \\" for row in self._rows()]
        count = len(self._table.columns)
        note = rf"\multicolumn{{{count + 1}}}{{l}}{{\footnotesize {_latex(self._note)}}} \\"
        opening = rf"\begin{{tabular}}{{l{'c' * count}}}"
        return "\n".join(
            [opening, r"\hline", *self._ruled(lines, r"\hline"), note, r"\end{tabular}"]
        )

    def to_markdown(self) -> str:
        header, *lines = (f"| {' | '.join(map(_markdown, row))} |" for row in self._rows())
        rule = "|---|" + ":-:|" * len(self._table.columns)
        return "\n".join([header, rule, *lines, "", _markdown(self._note)])

    def _ruled(self, lines: list[str], rule: str) -> list[str]:
        cut = len(lines) - self._statistics
        return [lines[0], rule, *lines[1:cut], rule, *lines[cut:], rule]

    __repr__, _repr_html_ = to_text, to_html


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Printable):
    _formula: str
    _residual_title: str
    _quartiles: Sequence[float]
    _table: pd.DataFrame
    _closing: Sequence[str]

    table = Copied[pd.DataFrame]()

    def _sections(self) -> Sections:
        yield f"Formula: {self._formula}"
        yield ""
        yield self._residual_title + (":" if self._quartiles else ".")
        if self._quartiles:
            yield pd.DataFrame([self._quartiles], [""], ["Min", "1Q", "Median", "3Q", "Max"])
        yield ""
        count = int(self._table.estimate.isna().sum())
        yield "Coefficients:" + f" ({count} not defined because of singularities)" * bool(count)
        table = self._table.set_axis(["Estimate", "Std. Error", "t value", "Pr(>|t|)"], axis=1)
        codes = [next((code for level, code in _CODES if p < level), "") for p in self._table.p]
        yield table.assign(**{"": codes})
        yield "Significance: " + ", ".join(f"{code} p < {level}" for level, code in _CODES)
        yield ""
        yield from self._closing
