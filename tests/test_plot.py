"""What each plot draws, against statsmodels, NumPy and brute force."""

import io
import itertools
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.nonparametric.smoothers_lowess import lowess

import jreg
from jreg import plot
from tests.figures import off_screen  # noqa: F401

AWKWARD = "_$a^$ <&> 5%"


def points(ax):
    return np.asarray(ax.collections[0].get_offsets())


def rows_of(ax):
    return [text.get_text() for text in ax.get_yticklabels()]


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def written(drawn):
    """The strings of an SVG. Typeset mathematics is not among them."""
    file = io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        drawn.figure.savefig(file, format="svg")
    texts = ElementTree.fromstring(file.getvalue()).findall(".//{*}text")
    return " ".join(text.text or "" for text in texts)


def noise(rows, columns):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(rows, columns))).add_prefix("x")


def test_matplotlib_loads_on_first_use_and_its_absence_names_the_remedy():
    script = """
import sys, jreg
assert "matplotlib" not in sys.modules and not hasattr(jreg, "plots")
sys.modules["matplotlib"] = None
try:
    jreg.plot
except jreg.JregError as error:
    print(error)
del sys.modules["matplotlib"]
print(jreg.plot.vif.__name__)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout.endswith('pip install ".[plot]"\nvif\n')


def test_diagnostics(cars):
    truth = smf.ols("mpg ~ wt + hp", cars).fit()
    influence = truth.get_influence()
    standardized = influence.resid_studentized_internal
    residuals, qq, scale, leverage = plot.diagnostics(jreg.lm("mpg ~ wt + hp", cars)).axes
    assert_allclose(points(residuals).T, [truth.fittedvalues, truth.resid])
    smooth = np.unique(lowess(truth.resid, truth.fittedvalues, it=0), axis=0)
    assert_allclose(residuals.lines[0].get_xydata(), smooth)
    assert_allclose(points(qq).T, [stats.norm.ppf(np.arange(0.5, 32) / 32), np.sort(standardized)])
    assert_allclose(qq.lines[0].get_slope(), stats.iqr(standardized, scale="normal"))
    assert_allclose(points(scale)[:, 1] ** 2, abs(standardized))
    assert_allclose(points(leverage).T, [influence.hat_matrix_diag, standardized])
    h, contour = leverage.lines[-1].get_data()
    assert_allclose(contour**2 * h / (1 - h) / 3, 1)
    farthest = cars.index[np.argsort(influence.cooks_distance[0])[-3:]]
    assert set(farthest) < {text.get_text() for text in leverage.texts}
    assert {text.get_text() for text in qq.texts} == set(truth.resid.abs().nlargest(3).index)


def test_rows_without_weight_or_value_are_not_drawn_whatever_their_labels(cars):
    cars = cars.assign(w=np.arange(32) % 4, hp=cars.hp.where(cars.hp < 300)).set_axis(["car"] * 32)
    used = cars[cars.w > 0].dropna()
    truth = smf.wls("mpg ~ wt + hp", used.reset_index(), weights=used.w.to_numpy()).fit()
    fit = jreg.lm("mpg ~ wt + hp", cars, weights="w")
    assert_allclose(points(plot.diagnostics(fit, "residuals"))[:, 1], truth.resid)
    added = plot.partial(fit, "wt")
    x, y = added.lines[0].get_data()
    assert len(points(added)) == len(used)
    assert_allclose(y / x, truth.params["wt"])


def test_many_rows_become_a_density_that_loses_none():
    data = noise(50_000, 2)
    data["x1"] += data.x0**2
    data.loc[7, "x1"] = 100
    residuals, qq, _, _ = plot.diagnostics(jreg.lm("x1 ~ x0", data)).axes
    counts = residuals.collections[0].get_array()
    assert (counts.sum(), counts[-1].sum()) == (50_000, 1)
    truth = smf.ols("x1 ~ x0", data).fit()
    grid, smooth = residuals.lines[0].get_xydata()[10:90:20].T
    assert_allclose(smooth, lowess(truth.resid, truth.fittedvalues, it=0, xvals=grid), atol=0.02)
    tail = np.sort(truth.get_influence().resid_studentized_internal)[-50:]
    assert len(points(qq)) <= 5000
    assert_allclose(points(qq)[-50:, 1], tail)


@pytest.mark.parametrize("rows", [1, 3, 30])
@pytest.mark.parametrize("formula", ["mpg ~ 1", "mpg ~ 0", "mpg ~ am", "I(2 * wt) ~ wt + hp"])
def test_degenerate_fits_draw(cars, formula, rows):
    assert len(points(plot.diagnostics(jreg.lm(formula, cars[2 : 2 + rows])).axes[0])) == rows


def test_partial(cars):
    figure = plot.partial(jreg.lm("mpg ~ wt + hp + I(2 * hp)", cars))
    assert [ax.get_xlabel() for ax in figure.axes] == ["wt | others", "hp | others"]
    truth = [smf.ols(f"{name} ~ hp", cars).fit().resid for name in ("wt", "mpg")]
    assert_allclose(points(figure.axes[0]).T, truth)


def test_ellipse(cars):
    truth = smf.ols("mpg ~ wt + disp", cars).fit()
    ax = plot.ellipse(jreg.lm("mpg ~ wt + disp", cars), "wt", "disp", 0.9)
    away = ax.patches[0].get_xy() - truth.params[1:].to_numpy()
    distance = np.vecdot(away @ np.linalg.inv(truth.cov_params().iloc[1:, 1:]), away)
    assert_allclose(distance, 2 * stats.f.ppf(0.9, 2, 29))
    assert_allclose(ax.lines[0].get_xydata()[[0, 2]].T, truth.conf_int(0.1)[1:])


def test_pairs(cars):
    data = cars[["mpg", "wt", "hp"]].assign(hp=cars.hp.where(cars.am == 1), name=cars.index)
    grid = np.reshape(plot.pairs(data).axes, (3, 3))
    assert_allclose(points(grid[1, 0]), data[["mpg", "wt"]])
    assert_allclose(points(grid[2, 1]), data[["wt", "hp"]].dropna())
    assert grid[2, 2].patches[0].get_data().values.sum() == 13
    for row, column in itertools.combinations(range(3), 2):
        r = data.iloc[:, row].corr(data.iloc[:, column])
        assert grid[row, column].texts[0].get_text() == f"{r:.2f}"


def test_many_columns_give_a_map_of_correlations():
    data = (noise(200, 14) + 1e6).mask(noise(200, 14) > 1.5).assign(same=0.1, empty=np.nan)
    drawn = plot.pairs(data).axes[0].images[0].get_array().filled(np.nan)
    assert_allclose(drawn, data.corr(), atol=1e-9)


def test_vif(cars):
    X = cars[["hp", "wt", "disp"]]
    truth = pd.Series(np.diag(np.linalg.inv(X.corr())), X.columns).nlargest(3)
    for given in (X, jreg.vif(X), jreg.lm(X, cars.mpg)):
        ax = plot.vif(given)
        assert rows_of(ax) == list(truth.index)
        assert_allclose([bar.get_width() for bar in ax.patches], truth)
    aliased = plot.vif(X.assign(twice=2 * X.hp))
    assert [text.get_text() == "∞" for text in aliased.texts] == [True, True, False, False]


@pytest.mark.parametrize(("penalties", "scale"), [(None, "log"), ([5, 0, 1], "linear")])
def test_ridge(cars, penalties, scale):
    ax = plot.ridge(jreg.ridge("mpg ~ hp + wt", cars, penalties))
    assert ax.get_xscale() == scale
    Z = stats.zscore(cars[["wt", "hp", "mpg"]].to_numpy())
    X, y = Z[:, :2], Z[:, 2]
    truth = [np.linalg.solve(X.T @ X + k * np.eye(2), X.T @ y) for k in ax.lines[0].get_xdata()]
    assert legend_of(ax)[:2] == ["wt", "hp"]
    assert_allclose([line.get_ydata() for line in ax.lines[:2]], np.transpose(truth))


def test_a_search_against_every_model(cars):
    names = ["wt", "hp", "qsec", "am"]
    models = [each for size in range(5) for each in itertools.combinations(names, size)]
    fits = [smf.ols("mpg ~ " + " + ".join(["1", *each]), cars).fit() for each in models]
    aic = pd.Series([fit.aic + 2 for fit in fits])
    members = np.array([np.isin(names, each) for each in models])
    formula, best = "mpg ~ " + " + ".join(names), aic.argsort()[:5]
    found = jreg.subsets(formula, cars, per_size=True)

    ax = plot.subsets(found, top=5)
    cells = ax.collections[0].get_array()
    assert rows_of(ax) == names
    assert (~cells.mask == members[best].T).all()
    assert_allclose(cells.max(axis=0), aic[best] - aic.min(), atol=1e-9)
    assert found.table.terms[int(ax.get_xticklabels()[1].get_text())] == models[best[1]]

    ax = plot.criterion(found)
    assert_allclose(ax.lines[0].get_ydata(), aic.groupby(members.sum(axis=1)).min())
    assert_allclose(ax.lines[1].get_xydata(), [[members[best[0]].sum(), aic.min()]])
    assert_allclose(np.sort(points(ax)[:, 1]), np.sort(aic))
    r2 = pd.Series([fit.rsquared for fit in fits]).groupby(members.sum(axis=1)).max()
    assert_allclose(plot.criterion(found, "r2").lines[0].get_ydata(), r2, atol=1e-12)
    path = plot.criterion(jreg.stepwise(formula, cars)).lines[0].get_xydata()
    assert_allclose(path, [[4, aic.iloc[-1]], [3, aic.min()]])

    weights = np.exp(-aic / 2)
    truth = pd.Series(weights.to_numpy() @ members / weights.sum(), names).nlargest(4)
    ax = plot.inclusion(jreg.average(formula, cars, "aic"))
    assert rows_of(ax) == list(truth.index)
    assert_allclose([bar.get_width() for bar in ax.patches], truth)


@pytest.mark.parametrize(("interval", "kind"), [("confidence", "mean"), ("prediction", "obs")])
def test_polynomial(cars, interval, kind):
    curve = jreg.polynomial("mpg ~ log(hp) + offset(am)", cars, 3, weights="gear")
    ax = plot.polynomial(curve, [0, 2], interval, 0.9)
    data = pd.DataFrame({"x": np.log(cars.hp), "y": cars.mpg - cars.am})
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("log(hp)", "mpg - offset(am)")
    assert_allclose(points(ax), data)
    x, y = ax.lines[1].get_data()
    fit = smf.wls("y ~ x + I(x**2)", data, weights=cars.gear).fit()
    truth = fit.get_prediction(pd.DataFrame({"x": x}), weights=1).summary_frame(0.1)
    assert_allclose(y, truth["mean"])
    band = pd.DataFrame(ax.collections[2].get_paths()[0].vertices).groupby(0)[1].agg(["min", "max"])
    assert_allclose(band, truth[[f"{kind}_ci_lower", f"{kind}_ci_upper"]])


def test_polynomials_by_group(cars):
    curve = jreg.polynomial("mpg ~ wt", cars, 2, by=["am", "vs"], min_degree=2)
    ax = plot.polynomial(curve, interval=None)
    for line, (group, rows) in zip(ax.lines, cars.groupby(["am", "vs"]), strict=True):
        x, y = line.get_data()
        assert_allclose(y, np.polyval(np.polyfit(rows.wt, rows.mpg, 2), x))
        assert_allclose(plot.polynomial(curve, group=group).lines[0].get_ydata(), y)
        rss = plot.criterion(curve, "rss", group=group).lines[1].get_xydata()
        assert_allclose(rss, [[2, np.polyfit(rows.wt, rows.mpg, 2, full=True)[1][0]]])


def test_conditioning(cars):
    lines = plot.conditioning(jreg.polynomial("mpg ~ wt", cars, 4)).lines
    for line, x in zip(lines, (cars.wt, stats.zscore(cars.wt, ddof=1)), strict=True):
        assert_allclose(line.get_ydata(), [np.linalg.cond(np.vander(x, k + 1)) for k in range(5)])
    cars = cars.rename(columns={"wt": "size"})
    surface = plot.conditioning(jreg.polynomial("mpg ~ size + hp", cars, 2, degrees="each"))
    assert surface.lines[0].get_xdata().tolist() == [0, 1, 2, 3, 4]


def test_simulation():
    study = jreg.simulate([1, 2], [50, 200], [0.9, 0, 0.5], estimators=["ols", "omit(x2)"])
    ax = plot.simulation(study, "bias")
    assert legend_of(ax) == ["ols, n=50", "ols, n=200", "omit(x2), n=50", "omit(x2), n=200"]
    # Leaving x2 out adds rho times its coefficient to that of x1.
    for bars, slope in zip(ax.containers, [0, 0, 2, 2], strict=True):
        assert_allclose(bars[0].get_xydata(), np.outer([0, 0.5, 0.9], [1, slope]), atol=0.02)
    lengths = np.ptp(ax.containers[0][2][0].get_segments()[0][:, 1])
    assert lengths == pytest.approx(4 / np.sqrt(46 * 10_000), rel=0.05)
    sizes = plot.simulation(study, "size", "estimator")
    assert rows_of(sizes) == ["ols", "omit(x2)"]
    assert sizes.containers[0][0].get_xdata().tolist() == [2, 1]


DRAWN = {
    "diagnostics": lambda X, y: plot.diagnostics(jreg.lm(X, y)),
    "partial": lambda X, y: plot.partial(jreg.lm(X, y)),
    "pairs": lambda X, y: plot.pairs(X),
    "ellipse": lambda X, y, **ax: plot.ellipse(jreg.lm(X, y), *X.columns[:2], **ax),
    "vif": lambda X, y, **ax: plot.vif(X, **ax),
    "ridge": lambda X, y, **ax: plot.ridge(jreg.ridge(X, y), **ax),
    "subsets": lambda X, y, **ax: plot.subsets(jreg.subsets(X, y, max_size=1), **ax),
    "inclusion": lambda X, y, **ax: plot.inclusion(jreg.bootstrap(X, y, reps=5, max_size=1), **ax),
    "polynomial": lambda X, y, **ax: plot.polynomial(
        jreg.polynomial(f"y ~ `{X.columns[0]}`", X.assign(y=y), by=X.index), **ax
    ),
    "simulation": lambda X, y, **ax: plot.simulation(
        jreg.simulate(np.ones(X.shape[1]), X=X, reps=5), **ax
    ),
}


@pytest.mark.parametrize("name", DRAWN)
def test_names_stay_text(cars, name):
    X = cars[["wt", "hp"]].set_axis([AWKWARD, "hp"], axis=1).set_axis([AWKWARD] * 32)
    assert AWKWARD in written(DRAWN[name](X, cars.mpg.to_numpy()))


@pytest.mark.parametrize("name", list(DRAWN)[3:])
def test_a_given_panel_is_drawn_on_and_returned(cars, name):
    _, ax = plt.subplots()
    assert DRAWN[name](cars[["wt", "hp"]].set_axis([1] * 32), cars.mpg.to_numpy(), ax=ax) is ax
    assert ax.has_data()
    assert len(plt.get_fignums()) == 1


def test_many_long_names_stay_apart():
    X = noise(300, 100).add_prefix("the first half of a long name, ").add_suffix(", and the rest")
    y = X.iloc[:, 90].to_numpy() + np.sin(np.arange(300))
    ax = plot.vif(X)
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.get_yticklabels()]
    assert len(set(rows_of(ax))) == 80
    assert ax.get_title() == "The 80 largest of 100"
    assert all(above.y0 >= below.y1 and below.x0 >= 0 for above, below in itertools.pairwise(boxes))
    assert len(rows_of(DRAWN["subsets"](X, y))) < 11
    figure = DRAWN["partial"](X, y)
    assert len(figure.axes) == 12
    assert "x90" in figure.axes[0].get_xlabel()


def test_mistakes_are_named_and_leave_no_figure(cars):
    fit, study = jreg.lm("mpg ~ wt + hp", cars), jreg.simulate([1], reps=5)
    curve = jreg.polynomial("mpg ~ wt", cars, 1, by="carb")
    mistakes = {
        "takes a jreg.Subsets; found Fit": lambda: plot.subsets(fit),
        "Did you mean 'leverage'": lambda: plot.diagnostics(fit, "leverages"),
        "Choose one with which=": lambda: plot.diagnostics(fit, ax=object()),
        "one Matplotlib Axes; found list": lambda: plot.vif(fit, ax=[]),
        "For a formula": lambda: plot.vif("mpg ~ wt"),
        "not one coefficient": lambda: plot.partial(fit, "qsec"),
        "'name', which is not numeric": lambda: plot.pairs(cars.assign(name="a"), ["wt", "name"]),
        "at most 150 columns": lambda: plot.pairs(noise(3, 151)),
        "one predictor": lambda: plot.polynomial(jreg.polynomial("mpg ~ wt + hp", cars, 2)),
        "the groups are 1, 2": lambda: plot.conditioning(curve),
        "Group 8 has too few rows": lambda: plot.polynomial(curve, group=8),
        "7 distinct values; found 7": lambda: plot.polynomial(curve, 7, group=1),
        "Did you mean 'aic'": lambda: plot.criterion(curve, "AIC", group=1),
        "of whole models": lambda: plot.simulation(study, "size", term="x1"),
    }
    for message, call in mistakes.items():
        with pytest.raises(jreg.InputError, match=message):
            call()
    assert not plt.get_fignums()
