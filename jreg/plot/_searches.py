"""Draw what a search found."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator

from jreg._api.arguments import one_of, require_result, whole_number
from jreg._api.polynomial.polynomial import Polynomial
from jreg._api.selection.average import Average
from jreg._api.selection.bootstrap import Bootstrap
from jreg._api.selection.stepwise import Stepwise
from jreg._api.selection.subsets import Subsets, design_of
from jreg.errors import InputError
from jreg.kernels._core.criteria import Criterion
from jreg.plot._canvas import MOST_TERMS, cloud, label, largest, legend, panel, term_panel
from jreg.plot._polynomials import by_degree

_SHADES = LinearSegmentedColormap.from_list("delta", ["#10355c", "#3f84bd", "#b5cde3"])
_MOST_MODELS = 1000


def subsets(found: Subsets, top: int = 30, *, ax: Axes | None = None) -> Axes:
    """Draw which terms are in the ``top`` models, with a column for each model, best first."""
    require_result("plot.subsets", found, Subsets)
    top = min(whole_number("top", top, 1), _MOST_MODELS)
    models = found.table.sort_values("delta", kind="stable").head(top)
    names = [term.name for term in design_of(found).formula.terms]
    if not names:
        raise InputError("The search has no terms to plot.")
    members = pd.DataFrame([np.isin(names, terms) for terms in models.terms], columns=names).T
    title = f"The best {len(models)} kept, by {Criterion.of(found.criterion)}"
    if len(names) > MOST_TERMS:
        uses = members.sum(axis=1)
        members = members[uses.index.isin(uses[uses > 0].nlargest(MOST_TERMS).index)]
        title += f": the {len(members)} most used of {len(names):,} terms"

    ax = term_panel(ax, members.index, 6.2)
    # Beside an exact fit, every other model is infinitely far.
    worst = models.delta[np.isfinite(models.delta)].to_numpy().max(initial=0) or 1
    cells = np.where(members, models.delta.clip(upper=worst), np.nan)
    edges = (np.arange(count + 1) - 0.5 for count in cells.shape[::-1])
    mesh = ax.pcolormesh(*edges, cells, cmap=_SHADES, vmin=0, vmax=worst)
    mesh.set(edgecolor="0.92", linewidth=0.5 * (len(models) <= 100))
    ticks = range(0, len(models), math.ceil(len(models) / 30))
    upright = len(ticks) * len(str(models.index.max())) > 40
    ax.set_xticks(ticks, models.index[ticks], fontsize="small", rotation=90 * upright)
    column = Criterion.of(found.criterion).column
    ax.figure.colorbar(mesh, ax=ax, label=f"Distance from the best {column}", aspect=30)
    label(ax, "Row of the table, best first", title=title)
    return ax


def criterion(
    result: Subsets | Stepwise | Polynomial,
    criterion: str | None = None,
    *,
    group: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a criterion against size or degree, with a star on the chosen model.

    ``criterion`` is a numeric column of the table, by default the one that chose. The line joins
    the best of each size, or the steps of a stepwise path. ``group`` is for polynomials with by=.
    """
    require_result("plot.criterion", result, Subsets, Stepwise, Polynomial)
    if isinstance(result, Polynomial):
        table, chosen, axis = by_degree(result, group)
    elif group is not None:
        raise InputError(f"group is {group!r}, but only a polynomial with by= has groups.")
    else:
        table, axis = result.table, "Number of terms"
        chosen = table.delta.argmin() if isinstance(result, Subsets) else len(table) - 1
    own = Criterion.of(result.criterion).column
    figures = table.select_dtypes("float").columns
    column = one_of("criterion", own if criterion is None else criterion, figures)
    size, values = table["size"], table[column].where(np.isfinite(table[column]))

    ax = panel(ax)
    if isinstance(result, Stepwise):
        line = values.set_axis(size)
    else:
        line = values.groupby(size).agg("max" if column in ("r2", "adj_r2") else "min")
    if len(line) < len(table):
        cloud(ax, size.to_numpy(float), values.to_numpy(), color="0.6")
    elif values.min() > 0 and values.max() > 30 * values.min() and "r2" not in column:
        ax.set_yscale("log")
    ax.plot(line.index, line.to_numpy(), "o-", color="C0", markersize=4)
    star = ax.plot(size.iloc[chosen], values.iloc[chosen], "*", color="C3", markersize=14)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    legend(ax, star, [f"Chosen by {Criterion.of(result.criterion)}"])
    label(ax, axis, column)
    return ax


def inclusion(result: Average | Bootstrap, *, ax: Axes | None = None) -> Axes:
    """Draw each term's weight in an average, or its share of a bootstrap's winners."""
    require_result("plot.inclusion", result, Average, Bootstrap)
    shares, title = largest(result.inclusion)
    ax = term_panel(ax, shares.index)
    ax.barh(range(len(shares)), shares, color="C0")
    ax.set(xlim=(0, 1), axisbelow=True)
    ax.grid(axis="x", color="0.9")
    kind = "Weight of the models" if isinstance(result, Average) else "Share of the winners"
    label(ax, f"{kind} with the term, by {Criterion.of(result.criterion)}", title=title)
    return ax
