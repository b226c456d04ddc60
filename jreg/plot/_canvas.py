"""Make panels, write names as literal text, and draw any number of points."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure

from jreg.errors import InputError

# Without these, Matplotlib typesets what lies between two dollar signs.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
GUIDE: dict[str, Any] = {"color": "0.5", "linewidth": 0.8, "linestyle": "--"}
ZERO: dict[str, Any] = GUIDE | {"linestyle": "-"}
MOST_POINTS, MOST_TERMS = 5000, 80
_DENSITY = LinearSegmentedColormap.from_list("density", ["#b5cde3", "#10355c"])


def panel(ax: Axes | None, width: float = 6.4, height: float = 4.2) -> Axes:
    if ax is None:
        return plt.subplots(figsize=(width, height), layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise InputError(f"ax must be one Matplotlib Axes; found {type(ax).__name__}.")
    return ax


def panels(count: int, ax: Axes | None, hint: str) -> tuple[Figure, list[Axes]]:
    if ax is not None:
        raise InputError(f"ax holds one panel, but this plot has {count}. Choose one with {hint}.")
    columns = min(math.ceil(math.sqrt(count)), 4)
    rows = math.ceil(count / columns)
    figure = plt.figure(figsize=(1 + 3.4 * columns, 0.6 + 2.8 * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def inches_for(names: Iterable[object]) -> float:
    """Return the inches that the longest name takes, in a legend or beside an axis."""
    return 0.07 * max(map(len, shortened(names)), default=0)


def term_panel(ax: Axes | None, terms: Sequence[str], width: float = 5.6) -> Axes:
    """Make a panel with a named row per term, from the top down."""
    names = shortened(terms)
    ax = panel(ax, width + inches_for(terms), max(2.8, 1.2 + 0.18 * len(names)))
    ax.set_yticks(range(len(names)), names, fontsize="small", **LITERAL)
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
    return ax


def shortened(names: Iterable[object], most: int = 36) -> list[str]:
    """Cut the middle out of long names, unless that would make two of them alike."""
    whole = [" ".join(str(name).splitlines()) for name in names]
    half = most // 2
    cut = [name if len(name) <= most else f"{name[:half]}…{name[1 - half :]}" for name in whole]
    return cut if len(set(cut)) == len(set(whole)) else shortened(whole, most + 8)


def largest(values: pd.Series) -> tuple[pd.Series, str]:
    """Return the largest values that fit in a panel, and a title that says if there are more."""
    shown = values.sort_values(ascending=False, kind="stable").head(MOST_TERMS)
    return shown, f"The {len(shown)} largest of {len(values):,}" if len(shown) < len(values) else ""


def label(ax: Axes, x: str = "", y: str = "", title: str = "") -> None:
    ax.set_xlabel(x, **LITERAL)
    ax.set_ylabel(y, **LITERAL)
    ax.set_title(title, fontsize="medium", **LITERAL)


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], beside: bool = False) -> None:
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {}
    # The names go in afterwards, since Matplotlib 3.9 hides one that starts with an underscore.
    drawn = ax.legend(handles, ["name"] * len(names), fontsize="small", frameon=False, **place)
    for text, name in zip(drawn.get_texts(), shortened(names), strict=True):
        text.set(text=name, **LITERAL)


def cloud(ax: Axes, x: np.ndarray, y: np.ndarray, color: str = "C0", small: bool = False) -> None:
    """Draw points, or their density if they are many. A cell with a single point still shows."""
    finite = np.isfinite(x) & np.isfinite(y)
    x, y = (x, y) if finite.all() else (x[finite], y[finite])
    if len(x) <= MOST_POINTS:
        size, alpha = (16, 0.7) if len(x) <= 500 else (8, 0.35)
        ax.scatter(x, y, s=size / 2 if small else size, color=color, alpha=alpha, linewidths=0)
        return
    bins = 32 if small else 90  # More would make a cell smaller than a pixel.
    (column, x_edges), (row, y_edges) = _binned(x, bins), _binned(y, bins)
    counts = np.bincount(row * bins + column, minlength=bins**2).reshape(bins, bins)
    ax.use_sticky_edges = False
    shown = np.ma.masked_equal(counts, 0)
    ax.pcolormesh(x_edges, y_edges, shown, cmap=_DENSITY, norm=LogNorm(1), rasterized=True)


def extent(values: np.ndarray, share: float = 0) -> tuple[float, float]:
    """Return the range of finite values, widened by a share of itself. It is never empty."""
    low, high = (values.min(), values.max()) if len(values) else (0, 0)
    padding = share * (high - low) if high > low else abs(high) / 20 or 0.5
    return low - padding, high + padding


def _binned(values: np.ndarray, bins: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each value's bin and the edges, several times faster than numpy.histogram2d."""
    low, high = extent(values)
    places = ((values - low) * (bins / (high - low))).astype(np.intp)
    return np.minimum(places, bins - 1), np.linspace(low, high, bins + 1)
