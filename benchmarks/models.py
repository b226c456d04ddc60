"""Every call on given models, small and large: `lm`, a fit's methods, comparison, collinearity."""

import numpy as np

import jreg
from benchmarks import batched
from benchmarks.versus import R, Shape, lazy, versus

TINY, USUAL, LONG, WIDE = Shape(30, 3), Shape(2000, 20), Shape(20_000, 20), Shape(2000, 200)
FACTOR, LEVELS = Shape(2000, 20, levels=30), Shape(2000, 20, levels=300)
ILL = Shape(2000, 20, ill=True)
PENALTIES = np.geomspace(0.01, 1e4, 100)
_FITS = "m <- lm(y ~ ., d); s <- lm(y ~ x1 + x2, d); one <- d[1, ]"
_CONTRASTS = "options(contrasts = c('contr.sum', 'contr.poly')); "


def fits(data):
    return {"fit": jreg.lm(data.formula, data.frame), "small": jreg.lm("y ~ x1 + x2", data.frame)}


def ols(formula, frame):
    return lazy("statsmodels.regression.linear_model:OLS").from_formula(formula, frame).fit()


def both_fits(data):
    return fits(data) | {"ols": [ols(each, data.frame) for each in ("y ~ x1 + x2", data.formula)]}


def on_fit(name, shapes, call, code, answer="result", package="stats", setup=""):
    """Both sides start from their fits: in R, ``m`` of every term and ``s`` of two."""
    label = "R" if package == "stats" else package
    return versus(name, shapes, call, {label: R(code, answer, package, setup + _FITS)}, fits)


def statsmodels_table(data):
    fit = ols(data.formula, data.frame)
    return np.transpose([fit.params, fit.bse, fit.tvalues, fit.pvalues])


def shrinking(frame):
    """Data sets of forty shapes."""
    return (frame.iloc[7 * k :, k % 20 :] for k in range(40))


def numbers_in(text):
    """The first coefficient's two estimates, from a table as text."""
    line = next(line for line in text.splitlines() if "Intercept" in line)
    return [float(cell.rstrip("*")) for cell in line.split()[1:]]


def side_by_side(data):
    return numbers_in(lazy("statsmodels.iolib.summary2:summary_col")(data.ols).as_text())


def summary_sigma(data):
    return float(str(data.fit.summary()).split("standard error: ")[1].split()[0])


def scikit_ridge(data):
    scaled = data.X / data.X.std(axis=0)
    ridge = lazy("sklearn.linear_model:RidgeCV")(PENALTIES, store_cv_results=True)
    return ridge.fit(scaled, data.y).cv_results_.mean(axis=0)


def condition_numbers(data):
    return [np.linalg.cond(A) for A in (data.A, data.A / np.linalg.norm(data.A, axis=0))]


def our_condition_numbers(data):
    found = jreg.conditioning(data.fit)
    return found.raw, found.scaled


R_LM = {"R's `lm`": R("coef(summary(lm(y ~ ., d)))")}
_SHRINKING = "sapply(0:39, function(k) deviance(lm(y ~ ., d[(7*k+1):nrow(d), (k%%20+1):ncol(d)])))"
_ELLIPSE = "confidenceEllipse(m, 2:3, draw = FALSE, segments = 200)"
_INFLUENCE = "cbind(hatvalues(m, i <- lm.influence(m, FALSE)), rstandard(m, i), rstudent(m, i))"

LM = [
    *versus(
        "`lm` with its table",
        [TINY, USUAL, LONG, WIDE, Shape(2000, 20, levels=3), FACTOR, LEVELS, ILL],
        lambda d: jreg.lm(d.formula, d.frame).table,
        {"statsmodels": statsmodels_table, **R_LM},
    ),
    *versus(
        "`lm`, a formula of 2,000 names",
        [Shape(50, 2000)],
        lambda d: jreg.lm(d.formula, d.frame).rank,
        {"R's `lm`": R("lm(f, d)", "result$rank", setup="f <- reformulate(colnames(x), 'y')")},
    ),
    *versus(
        "`lm` of `y ~ .^2`",
        [USUAL],
        lambda d: jreg.lm("y ~ .^2", d.frame).coef,
        {"R's `lm`": R("coef(lm(y ~ .^2, d))")},
    ),
    *versus(
        "`lm` on 40 shapes in turn",
        [Shape(400, 22)],
        lambda d: [jreg.lm("y ~ .", part).rss for part in shrinking(d.frame)],
        {"R's `lm`": R(_SHRINKING)},
    ),
]
METHODS = [
    *versus(
        "`summary` as text",
        [USUAL],
        summary_sigma,
        {"R's `summary`": R("capture.output(print(summary(m)))", "sigma(m)", setup=_FITS)},
        fits,
        rtol=1e-3,
    ),
    *on_fit("`confint`", [USUAL], lambda d: d.fit.confint(), "confint(m)"),
    *on_fit("`vcov`", [WIDE], lambda d: d.fit.vcov, "vcov(m)"),
    *on_fit(
        "`fitted` and `residuals`",
        [LONG],
        lambda d: np.append(d.fit.fitted, d.fit.residuals),
        "c(fitted(m), residuals(m))",
    ),
    *on_fit("`predict`", [LONG, LEVELS], lambda d: d.fit.predict(d.frame), "predict(m, d)"),
    *on_fit("`predict` one row", [USUAL], lambda d: d.fit.predict(d.frame[:1]), "predict(m, one)"),
    *on_fit(
        "`predict` with intervals",
        [USUAL],
        lambda d: d.fit.predict(d.frame, "prediction"),
        "predict(m, d, interval = 'prediction')",
    ),
    *on_fit("`anova`", [FACTOR, WIDE], lambda d: d.fit.anova().sum_sq, "anova(m)", "result[, 2]"),
    *on_fit(
        "`anova(2)`",
        [FACTOR, WIDE],
        lambda d: d.fit.anova(2).sum_sq,
        "Anova(m)",
        "result[, 1]",
        "car",
    ),
    *on_fit(
        "`anova(3)`",
        [FACTOR],
        lambda d: d.fit.anova(3).sum_sq,
        "Anova(m, type = 3)",
        "result[-1, 1]",
        "car",
        _CONTRASTS,
    ),
    *on_fit("`influence`", [TINY, LONG], lambda d: d.fit.influence().iloc[:, :3], _INFLUENCE),
    *on_fit(
        "`press`", [USUAL], lambda d: d.fit.press, "rstandard(m, type = 'pred')", "sum(result^2)"
    ),
    *on_fit(
        "`partial`",
        [USUAL],
        lambda d: d.fit.partial("x1"),
        "lsfit(x[, -1], cbind(d$x1, d$y))",
        "result$residuals",
    ),
    *versus(
        "`ellipse`",
        [USUAL],
        lambda d: np.ptp(d.fit.ellipse("x1", "x2").to_numpy(), axis=0),
        {"car": R(_ELLIPSE, "diff(apply(result, 2, range))", "car", _FITS)},
        fits,
        rtol=1e-3,
    ),
]
SEVERAL = [
    *on_fit(
        "`jreg.anova`",
        [TINY, LONG],
        lambda d: jreg.anova(d.small, d.fit).f.iloc[1],
        "anova(s, m)",
        "result$F[2]",
    ),
    *on_fit(
        "`compare`", [USUAL], lambda d: jreg.compare(d.small, d.fit).aic, "AIC(s, m)", "result$AIC"
    ),
    *versus(
        "`regression_table`",
        [USUAL],
        lambda d: numbers_in(jreg.regression_table(d.small, d.fit, digits=4).to_text()),
        {"statsmodels": side_by_side},
        both_fits,
    ),
    *versus(
        "`cross_validate`",
        [Shape(30, 3, folds=2), USUAL, WIDE, Shape(2000, 20, folds=100), ILL],
        lambda d: jreg.cross_validate(d.formula, d.frame, d.fold).cv,
        {"a loop of `lstsq`": lambda d: batched.refitted(d.A, d.y, d.fold)},
    ),
    *versus(
        "`cross_validate`, leave one out",
        [LONG, LEVELS],
        lambda d: jreg.cross_validate(d.formula, d.frame, "loo").cv,
        {"R's `rstandard`": R("mean(rstandard(lm(y ~ ., d), type = 'pred')^2)")},
    ),
]
COLLINEARITY = [
    *on_fit(
        "`vif`",
        [TINY, WIDE, FACTOR, ILL],
        lambda d: jreg.vif(d.fit).vif,
        "vif(m)",
        "as.matrix(result)[, 1]",
        "car",
    ),
    *versus(
        "`conditioning`",
        [USUAL, WIDE],
        our_condition_numbers,
        {"`numpy.linalg.cond`": condition_numbers},
        fits,
    ),
    *versus(
        "`ridge`, 100 penalties, leave one out",
        [TINY, LONG, WIDE],
        lambda d: jreg.ridge(d.X, d.y, PENALTIES, "loo").table.cv,
        {"`RidgeCV`": scikit_ridge},
    ),
    *versus(
        "`ridge`, 10 folds, with its `path`",
        [USUAL, WIDE],
        lambda d: jreg.ridge(d.formula, d.frame, np.arange(100)).path,
        {"MASS, without folds": R("coef(lm.ridge(y ~ ., d, lambda = 0:99))", package="MASS")},
    ),
]
CASES = LM + METHODS + SEVERAL + COLLINEARITY
