"""Draw variance inflation and ridge traces."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from jreg._api.arguments import require_result
from jreg._api.fit import collinearity
from jreg._api.fit.ridge import Ridge
from jreg.errors import InputError
from jreg.plot._canvas import GUIDE, ZERO, inches_for, label, largest, legend, panel, term_panel

_NAMED_TRACES = 10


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
