"""Plot coefficients and their collinearity: ellipses, partial regressions, VIFs and ridge paths."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from jreg._api.arguments import require_result, several
from jreg._api.fit import collinearity
from jreg._api.fit.lm import Fit, estimates_of
from jreg._api.fit.ridge import Ridge
from jreg._design.formula.formula import INTERCEPT
from jreg.errors import InputError
from jreg.plot._canvas import (
    GUIDE,
    ZERO,
    cloud,
    inches_for,
    label,
    largest,
    legend,
    panel,
    panels,
    shortened,
    term_panel,
)
from jreg.plot._diagnostics import used_rows

_MOST_PANELS = 12
_NAMED_TRACES = 10


def partial(fit: Fit, name: Any = None, *, ax: Axes | None = None) -> Figure | Axes:
    """Draw the added-variable plot of a coefficient, whose line has that coefficient as its slope.

    A list of names gives a Figure with a panel each. Without a name, the Figure has every
    predictor, or the 12 with the largest |t|.
    """
    require_result("plot.partial", fit, Fit)
    strengths = fit.table.t.drop([INTERCEPT, *fit.aliased], errors="ignore").abs().fillna(0)
    shown = strengths.nlargest(_MOST_PANELS) if len(strengths) > _MOST_PANELS else strengths
    names = shown.index.tolist() if name is None else several(name)
    if not names:
        raise InputError(f"There is no predictor to plot in {fit.formula!r}.")
    tables, used = [fit.partial(each) for each in names], used_rows(fit)
    residuals = fit.residuals.to_numpy()[used]
    alone = isinstance(name, str) or (len(names) == 1 and ax is not None)
    figure, axes = (None, [panel(ax)]) if alone else panels(len(names), ax, "name=")
    for table, short, each in zip(tables, shortened(names, 28), axes, strict=True):
        x, y = table.to_numpy()[used].T
        slope = x @ (y - residuals) / (x @ x)
        cloud(each, x, y)
        ends = np.array([x.min(), x.max()])
        each.plot(ends, slope * ends, color="C3")
        response = shortened(table.columns[1:], 22)[0]
        across = textwrap.fill(f"{short} | others", 36)
        label(each, across, f"{response} | others", f"Slope {slope:.4g}")
    if figure is None:
        return axes[0]
    if name is None and len(names) < len(strengths):
        figure.suptitle(f"The {len(names)} of {len(strengths):,} coefficients with the largest |t|")
    return figure


def ellipse(
    fit: Fit, first: str, second: str, level: float = 0.95, *, ax: Axes | None = None
) -> Axes:
    """Draw two coefficients' joint confidence region, the box of their own intervals, and zero."""
    require_result("plot.ellipse", fit, Fit)
    if not fit.df_resid:
        raise InputError("The fit has no residual degree of freedom, so it has no region.")
    outline = fit.ellipse(first, second, level).to_numpy()
    estimates = estimates_of(fit)
    pair = [estimates.position(first), estimates.position(second)]
    across, up = fit.confint(level).to_numpy()[estimates.kept][pair]

    ax = panel(ax)
    handles = [
        *ax.fill(*outline.T, facecolor=to_rgba("C0", 0.2), edgecolor="C0"),
        *ax.plot(
            across[[0, 1, 1, 0, 0]], up[[0, 0, 1, 1, 0]], color="C1", linestyle="--", linewidth=1
        ),
        *ax.plot(*estimates.coef[pair], "o", color="C0"),
    ]
    # The limits are fixed first, so that lines at a distant zero do not shrink the region.
    ax.margins(0.2)
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    ax.axhline(0, **ZERO)
    ax.axvline(0, **ZERO)
    legend(ax, handles, [f"Joint {level * 100:g}% region", "Separate intervals", "Estimate"])
    label(ax, *shortened([first, second], 48))
    return ax


def vif(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw each term's VIF, from a fit, a frame of predictors or the table of `jreg.vif`.

    A term of several columns counts as its GVIF^(1/df), as it does for ``max_vif``.
    """
    if isinstance(model, str):
        raise InputError("For a formula, write jreg.plot.vif(jreg.vif(formula, data)).")
    is_table = isinstance(model, pd.DataFrame) and {"vif", "df", "adjusted"} <= set(model)
    table = model if is_table else collinearity.vif(model)
    values, title = largest(table.adjusted**2)
    ax = term_panel(ax, values.index)
    edge = 2 * values[np.isfinite(values)].to_numpy().max(initial=10)
    bars = ax.barh(range(len(values)), values.clip(upper=edge), color="C0")
    for bar in bars[: np.isinf(values).sum()]:
        bar.set_color("C3")
    texts = ["∞" if np.isinf(value) else f"{value:.3g}" for value in values]
    ax.bar_label(bars, texts, padding=3, fontsize="small")
    for usual_limit in (5, 10):
        ax.axvline(usual_limit, zorder=0, **GUIDE)
    ax.set(xscale="log", xlim=(0.9, edge**1.12))
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if edge < 1000 else (1,)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.tick_params("x", which="minor", labelbottom=False)
    label(ax, "VIF" if (table.df == 1).all() else "VIF, or GVIF^(1/df)", title=title)
    return ax


def ridge(path: Ridge, *, ax: Axes | None = None) -> Axes:
    """Draw standardized coefficients against the penalty. The ten largest are named."""
    require_result("plot.ridge", path, Ridge)
    traces = path.standardized_path.sort_index()
    positive = traces[traces.index > 0]
    ax = panel(ax, 6.8 + inches_for(traces.columns))
    if positive.index.max() >= 1000 * positive.index.min():
        traces = positive
        ax.set_xscale("log")
    order = np.argsort(-traces.abs().max().to_numpy(), kind="stable")
    named, others = (traces.iloc[:, each] for each in np.split(order, [_NAMED_TRACES]))
    marker = "o" if len(traces) < 10 else ""
    if not others.empty:
        ax.plot(traces.index, others.to_numpy(), color="0.8", linewidth=0.8, marker=marker)
    lines = [ax.plot(traces.index, trace, marker=marker)[0] for _, trace in named.items()]
    ax.axhline(0, **ZERO)
    # A chosen penalty of 0 lies off a log axis, to its left.
    chosen = ax.axvline(
        max(path.penalty, traces.index[0]), color="black", linestyle="--", linewidth=1
    )
    legend(ax, [*lines, chosen], [*named, f"Least cv: {path.penalty:.3g}"], beside=True)
    label(ax, "Penalty", "Standardized coefficient")
    return ax
