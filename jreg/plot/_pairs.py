"""Draw every pair of numeric columns, with its correlation."""

import textwrap
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jreg._api.arguments import several
from jreg._design.tables.table import Table, as_numbers
from jreg._design.wording import listing
from jreg._engine.linear.reduction import row_blocks
from jreg._engine.runtime import blas
from jreg.errors import DataError, TooLargeError
from jreg.plot._canvas import LITERAL, cloud, extent, inches_for, panel, shortened, term_panel

_MOST_SCATTERED, _MOST_COLUMNS = 12, 150
_COLOURS = "RdBu_r"


def pairs(data: Any, columns: Any = None) -> Figure:
    """Draw scatter plots below the diagonal, histograms on it, and correlations above it.

    ``columns`` is by default every numeric column. More than 12 give a map of the correlations
    alone. Each pair uses the rows that have both its values.
    """
    numbers = _numeric_columns(Table(data), columns)
    names, values = list(numbers), list(numbers.values())
    with blas.single_threaded():
        correlations = _correlations(values)
    if len(names) > _MOST_SCATTERED:
        return _map(names, correlations)

    count = len(names)
    side = max(5.5, 1.1 * count)
    # The layout is fixed, since solving for that of a hundred panels takes seconds.
    spacing = {"left": 0.8 / side, "bottom": 0.6 / side, "right": 0.98, "top": 0.98}
    figure = plt.figure(figsize=(side, side))
    grid = figure.add_gridspec(count, count, wspace=0.08, hspace=0.08, **spacing)
    limits = [extent(column[np.isfinite(column)], 0.07) for column in values]
    letters = int(10 * side / count)
    for row, name in enumerate(shortened(names, 3 * letters - 2)):
        for column in range(count):
            ax = figure.add_subplot(grid[row, column])
            if column < row:
                cloud(ax, values[column], values[row], small=True)
                ax.set(xlim=limits[column], ylim=limits[row])
            elif column == row:
                _histogram(ax, values[row], limits[row], textwrap.wrap(name, letters))
            else:
                r = correlations[row, column]
                ax.set_facecolor(plt.get_cmap(_COLOURS)(0.5 + 0.3 * r))
                ax.text(0.5, 0.5, f"{r:z.2f}", ha="center", va="center", transform=ax.transAxes)
            ax.locator_params(nbins=3)
            ax.tick_params(labelsize="x-small")
            ax.xaxis.set_visible(row == count - 1)
            ax.yaxis.set_visible(column == 0 < row)
    return figure


def _histogram(ax: Axes, values: np.ndarray, limits: tuple[float, float], name: list[str]) -> None:
    counts, edges = np.histogram(values[np.isfinite(values)], 20, limits)
    ax.stairs(counts, edges, fill=True, color="0.8")
    ax.set(xlim=limits, ylim=(0, (1 + 0.4 * len(name)) * counts.max(initial=1)))
    text = "\n".join(name)
    ax.text(0.5, 0.95, text, ha="center", va="top", transform=ax.transAxes, size="small", **LITERAL)


def _numeric_columns(table: Table, columns: Any) -> dict[str, np.ndarray]:
    names = table.names if columns is None else list(map(str, several(columns)))
    read = {name: as_numbers(name, table.column(name)) for name in names}
    numbers = {name: values for name, values in read.items() if values is not None}
    if columns is not None and (others := [name for name in read if name not in numbers]):
        raise DataError(f"columns names {listing(others)}, which is not numeric. Leave it out.")
    if len(numbers) < 2 or len(table.index) < 2:
        raise DataError(
            f"plot.pairs needs two rows and two numeric columns; found {len(table.index):,} and "
            f"{len(numbers)}."
        )
    if len(numbers) > _MOST_COLUMNS:
        raise TooLargeError(
            f"plot.pairs draws at most {_MOST_COLUMNS} columns; found {len(numbers):,}. Choose "
            f"some with columns=."
        )
    return numbers


def _correlations(columns: list[np.ndarray]) -> np.ndarray:
    """Return what DataFrame.corr does, by matrix products, which are faster on long data."""
    # Measured from one of its own values, a constant column is exactly zero.
    centres = np.array([column[np.isfinite(column).argmax()] for column in columns])
    centres[~np.isfinite(centres)] = 0
    totals = np.zeros((4, len(columns), len(columns)))
    for rows in row_blocks(len(columns[0]), len(columns)):
        block = np.array([column[rows] for column in columns]) - centres[:, None]
        known = np.isfinite(block)
        block, ones = np.where(known, block, 0), known.astype(float)
        totals += [ones @ ones.T, block @ ones.T, block**2 @ ones.T, block @ block.T]
    count, sums, squares, products = totals
    with np.errstate(divide="ignore", invalid="ignore"):
        spread = np.sqrt(squares - sums**2 / count)
        return (products - sums * sums.T / count) / (spread * spread.T)


def _map(names: list[str], correlations: np.ndarray) -> Figure:
    short = shortened(names)
    side = 2 + 0.15 * len(names) + inches_for(names)
    ax = term_panel(panel(None, side + 1, side), names)
    image = ax.imshow(correlations, cmap=_COLOURS, vmin=-1, vmax=1, aspect="auto")
    ax.set_xticks(range(len(names)), short, rotation=90, fontsize="small", **LITERAL)
    figure = ax.figure
    assert isinstance(figure, Figure)
    figure.colorbar(image, ax=ax, label="Correlation", shrink=0.6)
    return figure
