"""Draw added-variable plots and joint confidence regions."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from jreg._api.arguments import require_result, several
from jreg._api.fit.lm import Fit, estimates_of
from jreg._design.formula.formula import INTERCEPT
from jreg.errors import InputError
from jreg.plot._canvas import ZERO, cloud, label, legend, panel, panels, shortened
from jreg.plot._diagnostics import used_rows

_MOST_PANELS = 12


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
