"""Lay out a result once, for the terminal and for notebooks."""

import html
from collections.abc import Sequence
from decimal import Decimal
from typing import TypeAlias

import pandas as pd

Part: TypeAlias = str | pd.DataFrame
_MOST_ROWS = 60


def number(value: float) -> str:
    return f"{value:.6g}"


def counted(count: int, noun: str, exact: bool = True) -> str:
    written = f"{count:,}" if exact and count < 10**24 else f"about {Decimal(count):.2e}"
    return f"{written} {noun}{'' if count == 1 else 's'}"


def rows_used(used: int, dropped: int) -> str:
    return counted(used, "row") + (f" ({dropped:,} dropped for missing values)" if dropped else "")


class Printable:
    """A result that prints as lines of text and tables."""

    def _parts(self) -> Sequence[Part]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join(
            part if isinstance(part, str) else _as_text(part) for part in self._parts()
        )

    def _repr_html_(self) -> str:
        return "\n".join(
            f'<p class="tex2jax_ignore mathjax_ignore">{html.escape(part)}</p>'
            if isinstance(part, str)
            else _as_html(part)
            for part in self._parts()
        )


def _as_text(table: pd.DataFrame) -> str:
    # pandas aligns text to the right, so a last column of text is added by hand.
    if table.empty or not isinstance(table.iloc[0, -1], str):
        return table.to_string(float_format=number, max_rows=_MOST_ROWS)
    lines = table.iloc[:, :-1].to_string(float_format=number).splitlines()
    texts = [table.columns[-1], *table.iloc[:, -1]]
    return "\n".join(f"{line}  {text}" for line, text in zip(lines, texts, strict=True))


def _as_html(table: pd.DataFrame) -> str:
    # The classes keep a notebook from typesetting what lies between two dollar signs.
    classes = ["tex2jax_ignore", "mathjax_ignore"]
    with pd.option_context("display.max_colwidth", None):
        return table.to_html(float_format=number, max_rows=_MOST_ROWS, border=0, classes=classes)
