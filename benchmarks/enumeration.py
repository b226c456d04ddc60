"""Benchmarks of searches that score every subset."""

import functools
import itertools

import numpy as np
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import jreg
from benchmarks import cholesky
from benchmarks.case import Case, timed
from benchmarks.workloads import packaged, synthetic, with_factors

PLAIN_TERMS = {"aic": 30, "cv": 24}


def labels(frame):
    return np.arange(len(frame)) % 10


def search(criterion, formula="y ~ .", **options):
    return lambda frame: jreg.subsets(
        formula, frame, criterion, method="enumerate", folds=labels(frame), **options
    )


def by_statsmodels(frame, response, terms):
    """A model's AIC and cross-validated error."""
    fit = smf.ols(f"{response} ~ {' + '.join(['1', *terms])}", frame).fit()
    X, y, fold = fit.model.exog, fit.model.endog, labels(frame)[frame.notna().all(axis=1)]
    errors = [
        y[fold == k] - X[fold == k] @ np.linalg.lstsq(X[fold != k], y[fold != k], rcond=None)[0]
        for k in range(10)
    ]
    return {"aic": fit.aic + 2, "cv": np.mean(np.concatenate(errors) ** 2)}


def check(frame, found, neighbours=True):
    """Every row agrees with statsmodels, and no model one term from the best was missed."""
    response, table = found.best.formula.split()[0], found.table
    for row in table.itertuples():
        expected = by_statsmodels(frame, response, row.terms)
        assert_allclose([row.aic, row.cv], [expected["aic"], expected["cv"]], rtol=1e-9)
    listed = set(map(frozenset, table.terms))
    for name in frame.columns.drop(response) if neighbours else ():
        terms = frozenset(table.terms[0]) ^ {name}
        value = by_statsmodels(frame, response, terms)[found.criterion]
        assert terms in listed or value >= table[found.criterion].iloc[-1]


def against_cholesky(frame, found):
    """The peer's time is for a sample of subsets, scaled to all of them."""
    check(frame, found)
    names = frame.columns[:-1]
    masks = np.random.default_rng(0).random((2**15, len(names))) < 0.5
    masks[: len(found.table)] = [names.isin(terms) for terms in found.table.terms]
    _, rss = cholesky.score(cholesky.masked, frame, masks, 256)
    assert_allclose(rss[: len(found.table)], found.table.rss, rtol=1e-9)
    each = cholesky.seconds_per_model(frame, masks)
    return {name: seconds * found.n_models for name, seconds in each.items()}


def against_triples(frame, found):
    """The peer scores every triple, so it also checks that the best are the best."""
    p = frame.shape[1] - 1
    triples = np.fromiter(itertools.chain.from_iterable(itertools.combinations(range(p), 3)), "i4")
    seconds, rss = cholesky.score(cholesky.gathered, frame, triples.reshape(-1, 3), 4096)
    ours = found.table.rss[found.table["size"] == 3]
    assert len(ours) > 0
    assert_allclose(np.sort(rss)[: len(ours)], ours, rtol=1e-9)
    return {"`vmap` Cholesky on 3 columns": seconds * found.n_models}


def against_plain(frame, found):
    check(frame, found, neighbours=False)
    frames = [synthetic("collinear", PLAIN_TERMS[found.criterion], seed) for seed in Case.seeds]
    seconds = [timed(search(found.criterion), frame)[0] for frame in frames]
    return {"the plain search": np.median(seconds[1:])}


def checked(frame, found):
    check(frame, found)
    return {}


def collinear(p):
    return functools.partial(synthetic, "collinear", p)


def with_options(criterion):
    p, name, target = PLAIN_TERMS[criterion], criterion.upper(), "0.25×"
    for count, levels in [(6, 4), (p // 2, 3), (p, 3)]:
        yield Case(
            f"{name}, {count} of {p} terms are factors of {levels} levels",
            lambda seed, count=count, levels=levels: with_factors(
                collinear(p)(seed), count, levels
            ),
            search(criterion),
            against_plain,
            target,
        )
    pairs = search(criterion, "y ~ . + (x1 + x2 + x3 + x4 + x5 + x6)^2")
    yield Case(
        f"{name}, 15 of {p} terms are interactions", collinear(p - 15), pairs, against_plain, target
    )
    capped = search(criterion, max_vif=5)
    yield Case(f"{name}, {p} terms, `max_vif=5`", collinear(p), capped, against_plain, target)


CASES = [
    Case("AIC, collinear30", collinear(30), search("aic"), against_cholesky, "4,000×"),
    Case("10-fold CV, collinear24", collinear(24), search("cv"), against_cholesky, "100×"),
    Case(
        "10-fold CV, noise24",
        functools.partial(synthetic, "noise", 24),
        search("cv"),
        against_cholesky,
    ),
    Case(
        "AIC, collinear500, `max_size=3`",
        collinear(500),
        search("aic", max_size=3),
        against_triples,
        "10×",
    ),
    *with_options("aic"),
    *with_options("cv"),
    Case("AIC, collinear35", collinear(35), search("aic"), checked, "under 1 GB", (101, 102)),
    Case("AIC, collinear25", collinear(25), search("aic"), checked, "first call 2 s"),
    Case("AIC, collinear10", collinear(10), search("aic"), checked, "first call 0.5 s"),
    Case(
        "10-fold CV, Hitters",
        functools.partial(packaged, "ISLR", "Hitters"),
        search("cv", "Salary ~ ."),
        lambda frame, found: check(frame, found, neighbours=False) or {},
    ),
]
