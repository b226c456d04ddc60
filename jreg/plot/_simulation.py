"""Draw the curves of a simulation study."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jreg._api.arguments import one_of, require_result
from jreg._api.simulation.simulate import Simulation
from jreg.errors import InputError
from jreg.plot._canvas import MOST_TERMS, inches_for, label, legend, panel, shortened, term_panel

_AXES = ("rho", "n", "sigma")
_MARKERS, _DASHES = "os^DvPX", ("-", "--", ":", "-.")


def simulation(
    study: Simulation,
    y: str = "coverage",
    x: str | None = None,
    term: str | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw a summary across the scenarios, with bars of two Monte Carlo standard errors.

    Args:
        study: The simulation. Each estimator and each value of the other settings has a line.
        y: A summary of ``study.table`` or ``study.models``.
        x: "rho", "n", "sigma", "estimator" or "term". By default, the setting with the most values.
        term: The term to draw, by default the first.
        ax: Where to draw.
    """
    require_result("plot.simulation", study, Simulation)
    terms, models = study.table, study.models
    y = one_of("y", y, [name[:-5] for name in (*terms, *models) if name.endswith("_mcse")])
    table = terms if y in terms else models
    keys = [key for key in ("estimator", *_AXES, "term") if key in table]
    counts = table[keys].nunique()
    if x is None:
        settings = counts[list(_AXES)]
        x = settings.idxmax() if settings.max() > 1 else "term" if y in terms else "estimator"
    x, title = one_of("x", x, keys), ""
    if y in terms and (x != "term" or term is not None):
        term = one_of("term", terms.term[0] if term is None else term, terms.term.unique())
        table = table[table.term == term]
        title = f"{shortened([term])[0]}, whose true coefficient is {table.beta.iloc[0]:g}"
    elif term is not None:
        raise InputError(f"term is {term!r}, but {y} is of whole models. Leave term out.")

    # The first setting that varies sets the colour, and the others the marker and dashes.
    others = [key for key in keys if key != x and table[key].nunique() > 1]
    hue, style = (
        table.groupby(by, sort=False).ngroup() if by else 0 for by in (others[:1], others[1:])
    )
    table = table.assign(hue=hue, style=style, value=table[y], bar=2 * table[f"{y}_mcse"])
    lines = [line for _, line in table.groupby(["hue", "style"])]
    names = [", ".join(_setting(line, key) for key in others) for line in lines]
    width = 6.2 + inches_for(names)
    if x in _AXES:
        ax = panel(ax, width)
        lines = [line.sort_values(x) for line in lines]
        handles = [ax.errorbar(line[x], line.value, line.bar, **_looks(line))[0] for line in lines]
        if x != "rho" and table[x].max() >= 20 * table[x].min() > 0:
            ax.set_xscale("log")
        label(ax, x, y, title)
    else:
        rows = table[x].unique()
        ax = term_panel(ax, rows[:MOST_TERMS], width)
        shifts = np.linspace(-0.4, 0.4, len(lines) + 2)[1:-1]
        handles = [_dots(ax, *each) for each in zip(lines, shifts, strict=True)]
        cut = f"The first {MOST_TERMS} of {len(rows):,}"
        label(ax, y, title=cut if len(rows) > MOST_TERMS else title)
    if others:
        legend(ax, handles, names, beside=True)
    return ax


def _setting(line: pd.DataFrame, key: str) -> str:
    value = line[key].iloc[0]
    return value if key == "estimator" else f"{key}={value:.10g}"


def _looks(line: pd.DataFrame) -> dict[str, Any]:
    hue, style = line[["hue", "style"]].iloc[0]
    marker, dashes = _MARKERS[style % len(_MARKERS)], _DASHES[style % len(_DASHES)]
    return {"color": f"C{hue}", "marker": marker, "linestyle": dashes, "markersize": 4}


def _dots(ax: Axes, line: pd.DataFrame, shift: float) -> Line2D:
    """Draw a row for each name, since names read best down the side."""
    line, looks = line.head(MOST_TERMS), _looks(line)
    looks["linestyle"] = ""
    return ax.errorbar(line.value, np.arange(len(line)) + shift, xerr=line.bar, **looks)[0]
