"""Draw the four residual plots."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from jreg._api.arguments import one_of, require_result
from jreg._api.fit.lm import Fit, estimates_of
from jreg.plot._canvas import GUIDE, LITERAL, MOST_POINTS, cloud, label, panel, panels, shortened

# As in R, three rows are named, and each local line of the smoother takes 2/3 of the points.
_NAMED, _SPAN = 3, 2 / 3
_LEADER = {"arrowstyle": "-", "color": "0.5", "lw": 0.5, "shrinkA": 0}


def diagnostics(fit: Fit, which: str | None = None, *, ax: Axes | None = None) -> Figure | Axes:
    """Draw the four panels of R's ``plot(fit)``, and name the three most extreme rows in each.

    ``which`` draws one of them: "residuals", "qq", "scale" or "leverage".
    """
    require_result("plot.diagnostics", fit, Fit)
    drawers = {"residuals": _residuals, "qq": _qq, "scale": _scale, "leverage": _leverage}
    chosen = list(drawers) if which is None else [one_of("which", which, drawers)]
    rows, used = fit.influence(), used_rows(fit)
    rows = rows.assign(fitted=fit.fitted.to_numpy()[used], residual=fit.residuals.to_numpy()[used])
    figure, axes = panels(4, ax, "which=") if which is None else (None, [panel(ax)])
    for name, each in zip(chosen, axes, strict=True):
        drawers[name](each, rows, fit.rank)
    if figure is None:
        return axes[0]
    figure.suptitle(shortened([fit.formula], 80)[0], fontsize="medium", **LITERAL)
    return figure


def used_rows(fit: Fit) -> np.ndarray:
    """Mark the fitted rows that have a positive weight."""
    return estimates_of(fit).design.row_weights > 0


def _residuals(ax: Axes, rows: pd.DataFrame, rank: int) -> None:
    _smoothed_points(ax, rows.fitted, rows.residual, rows.residual.abs())
    ax.axhline(0, **GUIDE)
    label(ax, "Fitted value", "Residual", "Residuals against fitted")


def _qq(ax: Axes, rows: pd.DataFrame, rank: int) -> None:
    label(ax, "Normal quantile", "Standardized residual", "Normal Q-Q")
    values = rows.standardized.dropna().sort_values()
    if not (count := len(values)):
        return
    offset = 3 / 8 if count <= 10 else 1 / 2  # R's ppoints does the same.
    normal = special.ndtri((np.arange(1, count + 1) - offset) / (count + 1 - 2 * offset))
    shown = np.arange(count)
    if count > MOST_POINTS:
        # Even steps along the axis keep every point of the tails.
        shown = np.unique(normal.searchsorted(np.linspace(normal[0], normal[-1], MOST_POINTS)))
    cloud(ax, normal[shown], values.to_numpy()[shown])
    quartiles = np.quantile(values, [0.25, 0.75])
    slope = np.ptp(quartiles) / (2 * special.ndtri(0.75))
    ax.axline((0, quartiles.mean()), slope=slope, **GUIDE)
    _name_extremes(ax, pd.Series(normal), values, values.abs())


def _scale(ax: Axes, rows: pd.DataFrame, rank: int) -> None:
    root = rows.standardized.abs() ** 0.5
    _smoothed_points(ax, rows.fitted, root, root)
    label(ax, "Fitted value", "√|Standardized residual|", "Scale and location")


def _leverage(ax: Axes, rows: pd.DataFrame, rank: int) -> None:
    right = 1.05 * rows.leverage.max() or 1
    ax.set_xlim(0, right)
    _smoothed_points(ax, rows.leverage, rows.standardized, rows.cooks)
    ax.axhline(0, **GUIDE)
    ax.set_ylim(ax.get_ylim())
    leverage = np.linspace(0, min(right, 1), 200)[1:]
    for distance in (0.5, 1):
        contour = np.sqrt(distance * rank * (1 - leverage) / leverage)
        for side in (contour, -contour):
            ax.plot(leverage, side, color="C3", linestyle=":", linewidth=1)
            end = leverage[-2], side[-2]
            ax.annotate(f"Cook's {distance} ", end, ha="right", color="C3", fontsize="x-small")
    ax.locator_params("x", nbins=5)
    label(ax, "Leverage", "Standardized residual", "Residuals against leverage")


def _smoothed_points(ax: Axes, x: pd.Series, y: pd.Series, extremity: pd.Series) -> None:
    known = y.notna().to_numpy()
    points = x.to_numpy()[known], y.to_numpy()[known]
    cloud(ax, *points)
    # In a balanced design, leverages differ only by rounding.
    if known.sum() >= 10 and np.ptp(points[0]) > 1e-12 * np.abs(points[0]).max():
        ax.plot(*_smooth(*points), color="C3", linewidth=1.2)
    _name_extremes(ax, x, y, extremity)


def _smooth(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit local lines with tricube weights, which is lowess without its robustness steps."""
    order = np.argsort(x)
    x, y = x[order], y[order]
    if len(x) > MOST_POINTS:
        starts = np.linspace(0, len(x), MOST_POINTS + 1).astype(int)
        x, y = (np.add.reduceat(values, starts[:-1]) / np.diff(starts) for values in (x, y))
    grid = np.unique(x[np.linspace(0, len(x) - 1, 100).round().astype(int)])
    offsets = x - grid[:, None]
    reach = np.sort(np.abs(offsets))[:, int(_SPAN * len(x)) - 1, None]
    # Where most points tie, the reach is 0 and only they count.
    offsets = np.divide(offsets, reach, out=np.sign(offsets), where=reach > 0).clip(-1, 1)
    weights = (1 - np.abs(offsets) ** 3) ** 3
    weights /= weights.sum(axis=1, keepdims=True)
    centre = np.vecdot(weights, offsets)
    offsets -= centre[:, None]
    slope = (weights * offsets) @ y / np.maximum(np.vecdot(weights, offsets**2), 1e-12)
    return grid, weights @ y - slope * centre


def _name_extremes(ax: Axes, x: pd.Series, y: pd.Series, extremity: pd.Series) -> None:
    places = extremity.reset_index(drop=True).dropna().nlargest(_NAMED).index
    middle, (bottom, top) = np.mean(ax.get_xlim()), ax.get_ylim()
    line, halfway = 0.055 * (top - bottom), (bottom + top) / 2
    named = zip(y.iloc[places], x.iloc[places], shortened(y.index[places], 20), strict=True)
    taken: list[float] = []
    # From the edges inwards, each name moves until it has a line to itself.
    for height, across, name in sorted(named, key=lambda point: -abs(point[0] - halfway)):
        level, side = height, -1 if across > middle else 1
        while any(abs(level - other) < 0.99 * line for other in taken):
            level += line / 4 * (-1 if height > halfway else 1)
        taken.append(level)
        ax.annotate(
            name,
            (across, height),
            xytext=(8 * side, level),
            textcoords=("offset points", "data"),
            ha="left" if side > 0 else "right",
            va="center",
            fontsize="x-small",
            arrowprops=_LEADER | {"relpos": (side < 0, 0.5)},
            **LITERAL,
        )
