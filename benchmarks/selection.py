"""Every call that chooses a model or a degree, small and large."""

import functools
import itertools

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import softmax

import jreg
from benchmarks import batched
from benchmarks.models import TINY, shrinking
from benchmarks.versus import R, Shape, versus

SMALL, USUAL = Shape(500, 10), Shape(500, 20)


def best_by_aic(top):
    """lmSubsets never ranks the empty model."""
    call = f"lmSelect(x, d$y, penalty = 'AIC', nbest = {top})"
    return {"lmSubsets": R(call, "deviance(result, best = seq_len(result$nbest))", "lmSubsets")}


def best_of_each_shape(data):
    parts = shrinking(data.frame)
    return [jreg.subsets("y ~ .", part, top=1, min_size=1).best.rss for part in parts]


def column_masks(data):
    return batched.every_mask(data.term_of[-1] + 1)[:, data.term_of]


def brute_force(score):
    """The ten least of every subset's scores."""
    return {"batched NumPy": lambda d: np.sort(score(d, column_masks(d)))[:10]}


def inclusion(data):
    masks = column_masks(data)
    bic = batched.information(data.X, data.y, masks, np.log(len(data.y)))
    return (softmax(-bic / 2) @ masks)[np.unique(data.term_of, return_index=True)[1]]


def error_after_selection(data):
    masks, errors = column_masks(data), []
    for held in (data.fold == label for label in np.unique(data.fold)):
        X, y = data.X[~held], data.y[~held]
        A = data.A[:, np.append(True, masks[batched.information(X, y, masks, 2).argmin()])]
        errors.append(data.y[held] - A[held] @ np.linalg.lstsq(A[~held], y)[0])
    return np.mean(np.concatenate(errors) ** 2)


def mean_winning_size(data, reps=200):
    masks, n = column_masks(data), len(data.y)
    resamples = np.random.default_rng(0).integers(n, size=(reps, n))
    scores = (batched.information(data.X[rows], data.y[rows], masks, 2) for rows in resamples)
    return np.mean([masks[score.argmin()].sum() for score in scores])


def our_bootstrap(data):
    winners = jreg.bootstrap(data.formula, data.frame, "aic", reps=200).table
    return winners["size"] @ winners.share


def curve(data):
    """Chebyshev nodes, on which every degree is well posed."""
    x = np.cos(np.pi * np.argsort(data.X[:, 0]) / len(data.y))
    return {"x": x, "curve": data.frame.assign(x=x)}


def degrees_by_qr(data, degree, fold):
    """Each degree's held-out error, from one QR per fold, or one in all without folds."""
    V, y = chebyshev.chebvander(data.x, degree), data.y
    if fold is None:
        Q = np.linalg.qr(V)[0]
        errors = (y[:, None] - np.cumsum(Q * (y @ Q), axis=1)) / (1 - np.cumsum(Q**2, axis=1))
        return (errors**2).mean(axis=0)
    total = 0
    for held in (fold == label for label in np.unique(fold)):
        upper = np.linalg.qr(np.column_stack([V[~held], y[~held]]), mode="r")
        steps = V[held] @ np.linalg.inv(upper[:-1, :-1]) * upper[:-1, -1]
        total += ((y[held, None] - np.cumsum(steps, axis=1)) ** 2).sum(axis=0)
    return total / len(y)


def degrees(degree, shapes, loo=False):
    return versus(
        f"`polynomial` to degree {degree}" + ", leave one out" * loo,
        shapes,
        lambda d: (
            jreg.polynomial("y ~ x", d.curve, degree, "cv", "loo" if loo else d.fold).table.cv
        ),
        {"NumPy's QR": lambda d: degrees_by_qr(d, degree, None if loo else d.fold)},
        curve,
    )


def additive_rss(data, degree):
    bases = [chebyshev.chebvander(x / 4, degree)[:, 1:] for x in data.X.T]
    choices = itertools.product(range(degree + 1), repeat=len(bases))
    masks = np.array([np.arange(degree) < np.vstack(choice) for choice in choices])
    return batched.fits(np.hstack(bases), data.y, masks.reshape(len(masks), -1))[0]


def simulated_sd(data, reps=2000):
    """Least squares on a fixed design is one product for every replicate."""
    noise = np.random.default_rng(0).standard_normal((len(data.y), reps))
    return (np.linalg.pinv(data.A) @ noise)[1:].std(axis=1)


def stepping(name, shapes, code, **options):
    return versus(
        name,
        shapes,
        lambda d: jreg.stepwise(d.formula, d.frame, **options).table.rss,
        {"R's `step`": R(code, "result$anova$`Resid. Dev`")},
    )


_BY_SIZE = "summary(regsubsets(x, d$y, nbest = {}, nvmax = {}, really.big = TRUE))$rss"
_SHRINKING = """sapply(0:39, function(k) {
  rows <- (7*k+1):nrow(d)
  deviance(lmSelect(x[rows, (k%%20+1):ncol(x)], d$y[rows], penalty = 'AIC'))
})"""
_FORWARD = "step(lm(y ~ 1, d), reformulate(colnames(x)), direction = 'forward', k = 8, trace = 0)"
_SURFACES = "sapply(1:6, function(k) deviance(lm(y ~ polym(x1, x2, x3, degree = k), d)))"

SUBSETS = [
    *itertools.chain.from_iterable(
        versus(
            f"`subsets`, `top={top}`",
            shapes,
            lambda d, top=top: jreg.subsets(d.formula, d.frame, top=top, min_size=1).table.rss,
            best_by_aic(top),
        )
        for top, shapes in [
            (1, [TINY, Shape(500, 45)]),
            (10, [USUAL, Shape(20_000, 20), Shape(500, 20, ill=True)]),
            (1000, [Shape(500, 30)]),
        ]
    ),
    *versus(
        "`subsets`, `top=None`",
        [Shape(500, 14)],
        lambda d: np.sort(jreg.subsets(d.formula, d.frame, top=None).table.rss)[:-1],
        {"leaps": R(_BY_SIZE.format(3432, 14), "sort(result)", "leaps")},
    ),
    *versus(
        "`subsets`, best of each size",
        [USUAL],
        lambda d: jreg.subsets(d.formula, d.frame, "rss", 1, per_size=True).table.rss[1:],
        {"leaps": R(_BY_SIZE.format(1, 20), package="leaps")},
    ),
    *versus(
        "`subsets`, `max_size=1`",
        [Shape(200, 3000)],
        lambda d: jreg.subsets(d.formula, d.frame, "rss", max_size=1).table.r2,
        {"R's `cor`": R("sort(cor(x, d$y)^2, TRUE)[1:10]")},
    ),
    *versus(
        "`subsets` and `best` on 40 shapes in turn",
        [Shape(400, 28)],
        best_of_each_shape,
        {"lmSubsets": R(_SHRINKING, package="lmSubsets")},
    ),
    *versus(
        "`subsets`",
        [Shape(1000, 10, levels=10), Shape(1000, 8, levels=100)],
        lambda d: jreg.subsets(d.formula, d.frame).table.aic,
        brute_force(lambda d, masks: batched.information(d.X, d.y, masks, 2)),
    ),
    *versus(
        "`subsets`, `max_vif=3`",
        [Shape(500, 14)],
        lambda d: jreg.subsets(d.formula, d.frame, max_vif=3).table.aic,
        brute_force(lambda d, masks: batched.information(d.X, d.y, masks, 2, 3)),
    ),
    *versus(
        "`subsets` by CV",
        [Shape(500, 12), Shape(500, 10, folds=100), Shape(500, 10, levels=10)],
        lambda d: jreg.subsets(d.formula, d.frame, "cv", folds=d.fold).table.cv,
        brute_force(lambda d, masks: batched.k_fold(d.X, d.y, masks, d.fold)),
    ),
    *versus(
        "`subsets`, leave one out",
        [Shape(500, 14), Shape(5000, 10)],
        lambda d: jreg.subsets(d.formula, d.frame, "cv", folds="loo").table.cv,
        brute_force(lambda d, masks: batched.leave_one_out(d.X, d.y, masks)),
    ),
]
OTHER_SEARCHES = [
    *stepping("`stepwise`", [TINY, Shape(1000, 20, levels=30)], "step(lm(y ~ ., d), trace = 0)"),
    *stepping("`stepwise` forward", [Shape(500, 200)], _FORWARD, direction="forward", criterion=8),
    *versus(
        "`average`",
        [TINY, Shape(500, 14), Shape(500, 10, levels=10)],
        lambda d: jreg.average(d.formula, d.frame).inclusion,
        {"batched NumPy": inclusion},
    ),
    # The two sides draw different resamples.
    *versus(
        "`bootstrap`, 200 resamples",
        [Shape(500, 8), Shape(500, 8, ill=True)],
        our_bootstrap,
        {"batched NumPy": mean_winning_size},
        rtol=0.15,
    ),
    *versus(
        "`cross_validate(select='aic')`",
        [SMALL],
        lambda d: jreg.cross_validate(d.formula, d.frame, d.fold, select="aic").cv,
        {"batched NumPy": error_after_selection},
    ),
    *versus(
        "`simulate`, a fixed design, 2,000 replicates",
        [TINY, Shape(500, 50)],
        lambda d: jreg.simulate(np.ones(d.X.shape[1]), X=d.X, reps=2000).table.sd,
        {"NumPy, estimates only": simulated_sd},
        rtol=0.12,
    ),
]
POLYNOMIALS = [
    *degrees(2, [Shape(30, 1)]),
    *degrees(10, [Shape(2000, 1), Shape(200_000, 1), Shape(2000, 1, folds=100)]),
    *degrees(10, [Shape(2000, 1)], loo=True),
    *degrees(100, [Shape(2000, 1)]),
    *versus(
        "`polynomial`, surfaces to degree 6",
        [Shape(2000, 3)],
        lambda d: jreg.polynomial(d.formula, d.frame, 6).table.rss[1:],
        {"R's `polym`, without folds": R(_SURFACES)},
    ),
    *versus(
        "`polynomial`, `degrees='each'` to 5",
        [Shape(2000, 4)],
        lambda d: jreg.polynomial(d.formula, d.frame, 5, degrees="each").table.rss,
        {"batched NumPy, without folds": functools.partial(additive_rss, degree=5)},
    ),
    *versus(
        "A polynomial's `fit(10)`",
        [Shape(2000, 1)],
        lambda d: d.found.fit(10, "orthogonal").table,
        {"R's `lm`": R("coef(summary(lm(y ~ poly(x1, 10), d)))")},
        lambda d: {"found": jreg.polynomial("y ~ x1", d.frame)},
    ),
]
CASES = SUBSETS + OTHER_SEARCHES + POLYNOMIALS
