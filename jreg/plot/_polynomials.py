"""Draw polynomial curves, and their conditioning."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jreg._api.arguments import require_result, several, whole_number
from jreg._api.fit.lm import lm
from jreg._api.polynomial.polynomial import Polynomial, chosen_degree
from jreg.errors import InputError
from jreg.plot._canvas import MOST_POINTS, cloud, inches_for, label, legend, panel, shortened

_MOST_GROUPS = 10


def polynomial(
    curve: Polynomial,
    degree: Any = None,
    interval: str | None = "confidence",
    level: float = 0.95,
    *,
    group: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the data, and the curve of the chosen degree, of a given one or of each in a list.

    ``interval`` is "confidence", "prediction" or None. With by=, ``group`` is one group or a list,
    by default the first ten.
    """
    require_result("plot.polynomial", curve, Polynomial)
    # A tuple is the label of one group.
    groups, title = [group] if group is None or isinstance(group, tuple) else several(group), ""
    chosen = curve.degree
    grouped = isinstance(chosen, pd.Series)
    if grouped and group is None:
        groups = chosen.dropna().index[:_MOST_GROUPS].tolist()
        title = f"{len(groups)} of {len(chosen):,} groups" * (len(groups) < len(chosen))
    samples = [curve.observations(each) for each in groups]
    if not samples or samples[0].shape[1] != 3:
        raise InputError(
            "plot.polynomial needs one predictor and at least one group. For several predictors, "
            "use plot.criterion, or plot.partial of a fit."
        )
    response, predictor, _ = samples[0].columns
    samples = [sample.set_axis(["y", "x", "w"], axis=1) for sample in samples]
    bands = []
    for each, sample in zip(groups, samples, strict=True):
        own = chosen_degree(curve, each) if degree is None else degree
        for power in several(own):
            name = f"{each}: degree {power}" if grouped else f"Degree {power}"
            bands.append((name, sample, _band(sample, power, interval, level)))

    names, beside = [name for name, _, _ in bands], len(bands) > 3
    ax = panel(ax, 6.4 + beside * inches_for(names))
    points = pd.concat(samples)
    in_colour = len(bands) == len(groups) > 1 and len(points) <= MOST_POINTS
    if not in_colour:
        cloud(ax, points.x.to_numpy(), points.y.to_numpy(), color="0.5")
    lines = []
    # A density is drawn in blue, so curves over it start from the second colour.
    for place, (_, sample, band) in enumerate(bands, len(points) > MOST_POINTS):
        if in_colour:
            cloud(ax, sample.x.to_numpy(), sample.y.to_numpy(), color=f"C{place}")
        lines += ax.plot(band.index, band.fit, color=f"C{place}")
        if interval:
            ax.fill_between(band.index, band.lower, band.upper, color=f"C{place}", alpha=0.2, lw=0)
    # A high degree swings far from the data between its last points.
    (bottom, top), span = ax.get_ylim(), np.ptp(points.y) or np.inf
    ax.set_ylim(max(bottom, points.y.min() - span / 2), min(top, points.y.max() + span / 2))
    legend(ax, lines, names, beside)
    by = f"By {', '.join(shortened(chosen.index.names, 20))}" if grouped else ""
    titles = [by, title, f"{level * 100:g}% {interval} band" if interval else ""]
    across, up = shortened([predictor, response], 48)
    label(ax, across, up, "; ".join(filter(None, titles)))
    return ax


def _band(sample: pd.DataFrame, degree: Any, interval: str | None, level: float) -> pd.DataFrame:
    """Refit the curve on the predictor's own values, so that the grid is even for log(x) too."""
    degree = whole_number("degree", degree, 0)
    if degree >= (distinct := sample.x.nunique()):
        raise InputError(
            f"degree must be below the predictor's {distinct:,} distinct values; found {degree}."
        )
    fit = lm(f"y ~ poly(x, {degree})" if degree else "y ~ 1", sample, weights="w")
    grid = np.linspace(sample.x.min(), sample.x.max(), 200)
    return pd.DataFrame(fit.predict(pd.DataFrame({"x": grid}, grid), interval, level))


def conditioning(curve: Polynomial, *, group: Any = None, ax: Axes | None = None) -> Axes:
    """Draw the condition number against degree, for powers of x and of (x - mean) / sd."""
    require_result("plot.conditioning", curve, Polynomial)
    table, _, axis = by_degree(curve, group)
    worst = table.groupby("size")[["cond_raw", "cond_standardized"]].max()
    ax = panel(ax)
    lines = ax.semilogy(worst.index, worst.to_numpy(), "o-", markersize=4)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    legend(ax, lines, ["Raw powers", "Standardized powers"])
    label(ax, axis, "Condition number")
    return ax


def by_degree(curve: Polynomial, group: Any) -> tuple[pd.DataFrame, int, str]:
    """Return one group's table with its degrees as ``size``, the chosen row, and an axis label."""
    table, chosen = curve.table, chosen_degree(curve, group)
    if group is not None:
        table = table.loc[group]
    size = table.index.to_frame().sum(axis=1)
    axis = "Degree" if table.index.nlevels == 1 else "Sum of the degrees"
    return table.assign(size=size).reset_index(drop=True), table.index.get_loc(chosen), axis
