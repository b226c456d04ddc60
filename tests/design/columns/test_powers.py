"""Raw powers of calendar years in every verb, against rational arithmetic."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jreg
from jreg._engine.montecarlo.resampling import resampled_rows
from tests.exact import every_subset, exactly, rational, sweep

N = 62
_rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"year": np.repeat(np.arange(1990, 2021), 2), "z": _rng.integers(-9, 9, N) / 4}
)
FRAME = FRAME.assign(
    g=np.resize(list("abc"), N), w=_rng.integers(4, 9, N) / 4, fold=np.arange(N) % 3
)
FRAME["t"] = FRAME.year - 1990
FRAME["y"] = np.round(64 * (np.sin(FRAME.year / 3) + FRAME.z / 9 + _rng.normal(0, 0.1, N))) / 64
X, Z, Y = (rational(FRAME[name]) for name in ("year", "z", "y"))
IN = {level: rational(FRAME.g == level) for level in "abc"}
ONES = np.ones(N)


def power(k):
    return "year" if k == 1 else f"I(year ** {k})"


def written(powers):
    return " + ".join(map(power, powers))


COLUMNS = {"z": Z, **{power(k): X**k for k in range(1, 7)}}
FORMULA = "y ~ " + " + ".join(COLUMNS)


def chunks():
    return (FRAME[start : start + 20] for start in range(0, N, 20))


@functools.cache
def swept():
    return every_subset(COLUMNS, Y)


def rss(terms):
    return float(swept()[tuple(terms)][-1, -1])


def max_vif(terms):
    places = [1 + list(COLUMNS).index(term) for term in terms]
    return max((float(-swept()[terms][k, k] * swept()[()][k, k]) for k in places), default=1)


def aic(terms, penalty=2):
    return N * (np.log(2 * np.pi * rss(terms) / N) + 1) + penalty * (len(terms) + 2)


@functools.cache
def cv(terms):
    total = 0
    for fold in range(3):
        held = (FRAME.fold == fold).to_numpy()
        rows = np.array([X**0, *(COLUMNS[term] for term in terms), Y])
        products = functools.reduce(sweep, range(len(rows) - 1), rows[:, ~held] @ rows[:, ~held].T)
        total += ((Y[held] - products[-1, :-1] @ rows[:-1, held]) ** 2).sum()
    return float(total / N)


def assert_exact(formula, columns, data=FRAME):
    fit = jreg.lm(formula, data, "w")
    coef, expected, inverse = exactly(columns, Y, FRAME.w)
    assert fit.rss == pytest.approx(expected, rel=1e-9)
    assert_allclose(fit.coef.dropna(), coef, rtol=1e-7)
    assert_allclose(fit.table.std_error.dropna(), np.sqrt(inverse * expected / fit.df_resid), 1e-7)
    errors = FRAME.y - fit.predict(FRAME)
    assert FRAME.w @ errors**2 == pytest.approx(expected, rel=1e-9)
    return fit


@settings(max_examples=30)
@given(
    st.lists(st.integers(1, 9), min_size=2, max_size=7, unique=True), st.booleans(), st.booleans()
)
def test_any_powers_in_any_order(powers, intercept, in_chunks):
    formula = f"y ~ {int(intercept)} + {written(powers)} + z"
    columns = [X**0] * intercept + [X**k for k in powers] + [Z]
    assert_exact(formula, columns, chunks() if in_chunks else FRAME)


@pytest.mark.parametrize("data", [lambda: FRAME, chunks], ids=["memory", "chunks"])
def test_interactions_that_lack_lower_powers(data):
    powers = range(1, 6)
    within = [IN[level] * X**k for k in powers for level in "abc"]
    assert_exact(f"y ~ g/({written(powers)})", [X**0, IN["b"], IN["c"], *within], data())
    assert_exact(f"y ~ 0 + g + {written(powers)}", [*IN.values(), *(X**k for k in powers)], data())
    assert_exact(f"y ~ g:({written(powers)})", [X**0, *within], data())
    assert_exact("y ~ z:poly(year, 6, raw=TRUE)", [X**0, *(Z * X**k for k in range(1, 7))], data())


@pytest.mark.parametrize("data", [lambda: FRAME, chunks], ids=["memory", "chunks"])
@pytest.mark.parametrize(
    "terms",
    [
        " + ".join(f"I({'*'.join(['year'] * k)})" for k in range(1, 6)),
        " + ".join(f"np.power(year, {k})" for k in range(1, 6)),
        " + ".join(f"I(year^{k})" for k in range(1, 6)),
        "poly(year, 3, raw=TRUE) + np.square(year**2) + I(year * year^4)",
    ],
)
def test_other_ways_to_write_a_power(terms, data):
    assert_exact(f"y ~ {terms}", [X**k for k in range(6)], data())


def test_an_aliased_lower_power_has_no_coefficient():
    columns = [X**0, X - 1990, *(X**k for k in range(2, 7))]
    assert assert_exact(f"y ~ t + {written(range(1, 7))}", columns).aliased == ("year",)


def test_even_powers_of_negative_years():
    frame = FRAME.assign(year=-FRAME.year)
    for data in (frame, [frame[:30], frame[30:]]):
        found = jreg.subsets(FORMULA, data, candidates=[map(power, [2, 4, 6])])
        assert found.best.rss == pytest.approx(rss(map(power, [2, 4, 6])), rel=1e-9)
        assert ((frame.y - found.best.predict(frame)) ** 2).sum() == pytest.approx(found.best.rss)


def test_diagnostics_of_a_model_that_lacks_lower_powers():
    terms = ("z", *map(power, [2, 3, 5, 6]))
    fit = pickle.loads(pickle.dumps(jreg.lm("y ~ " + " + ".join(terms), FRAME)))
    assert jreg.vif(fit).vif.max() == pytest.approx(max_vif(terms), rel=1e-8)
    added = [rss(t for t in terms if t != term) - rss(terms) for term in terms]
    assert_allclose(fit.anova(2).sum_sq[:-1], added, rtol=1e-7)
    assert_allclose(fit.anova().sum_sq[:-1], -np.diff([rss(terms[:k]) for k in range(6)]), 1e-7)
    assert fit.influence().leverage.sum() == pytest.approx(6)
    assert jreg.anova(fit, jreg.lm(FORMULA, FRAME)).df.iloc[1] == 2
    assert np.isfinite(jreg.conditioning(fit).sqrt_det)
    assert jreg.cross_validate(fit.formula, FRAME, "fold").cv.item() == pytest.approx(cv(terms))


@pytest.mark.parametrize("data", [lambda: FRAME, chunks], ids=["memory", "chunks"])
@pytest.mark.parametrize("hierarchy", [False, True])
def test_every_figure_of_every_subset(data, hierarchy):
    table = jreg.subsets(FORMULA, data(), top=None, hierarchy=hierarchy, folds="fold").table
    assert len(table) == (14 if hierarchy else 128)
    assert_allclose(table.rss, list(map(rss, table.terms)), rtol=1e-9)
    assert_allclose(table.max_vif, list(map(max_vif, table.terms)), rtol=1e-7)
    assert_allclose(table.cv[:12], list(map(cv, table.terms[:12])), rtol=1e-8)


@pytest.mark.parametrize("method", ["enumerate", "bound"])
@pytest.mark.parametrize(
    "options",
    [{}, {"max_size": 3}, {"include": [power(4)]}, {"max_vif": 1e17}, {"max_vif": 5}],
    ids=str,
)
def test_the_best_subsets(method, options):
    found = jreg.subsets(FORMULA, FRAME, hierarchy=False, top=5, method=method, **options)
    allowed = [
        terms
        for terms in swept()
        if len(terms) <= options.get("max_size", 9)
        and set(options.get("include", ())) <= set(terms)
        and max_vif(terms) <= options.get("max_vif", np.inf)
    ]
    assert found.table.terms.tolist() == sorted(allowed, key=aic)[:5]
    assert found.best.aic == pytest.approx(found.table.aic[0])


@pytest.mark.parametrize(
    "options",
    [
        {"method": "bound", "per_size": True, "top": 1},
        {"criterion": "cv", "folds": "fold"},
        {"criterion": "cv", "folds": "loo"},
        {"max_size": 3, "max_vif": 1e7},
    ],
    ids=str,
)
def test_screens_below_the_powers(options):
    rng = np.random.default_rng(1)
    frame = FRAME.assign(**{f"x{j}": rng.normal(size=N) + FRAME.y / 2 for j in range(8)})
    formula = f"y ~ x0 + x1 + {written([1, 3, 4, 6])} + x2 + x3 + x4 + x5 + x6 + x7"
    found = jreg.subsets(formula, frame, hierarchy=False, **options).table
    everything = jreg.subsets(
        formula, frame, hierarchy=False, **options | {"top": None, "method": "auto"}
    ).table
    expected = everything.groupby("size").head(1) if "per_size" in options else everything[:10]
    assert found.terms.tolist() == expected.terms.tolist()


def test_a_term_of_several_powers_under_max_vif():
    formula = "y ~ poly(year, 6, raw=TRUE) + z"
    found = jreg.subsets(formula, FRAME, max_vif=2)
    assert found.table.rss[0] == pytest.approx(rss(COLUMNS), rel=1e-9)
    assert found.table.max_vif[0] == pytest.approx(
        jreg.vif("y ~ poly(year, 6) + z", FRAME).vif.max()
    )
    assert_allclose(jreg.vif(formula, FRAME).vif, jreg.vif("y ~ poly(year, 6) + z", FRAME).vif)


@pytest.mark.parametrize("direction", ["both", "forward", "backward"])
@pytest.mark.parametrize("penalty", [2, 150])
def test_stepwise(direction, penalty):
    path = jreg.stepwise(FORMULA, FRAME, direction, penalty)
    assert_allclose(path.table.rss, list(map(rss, path.table.terms)), rtol=1e-9)
    steps = path.table.terms.tolist()
    for terms, following in zip(steps, steps[1:] + steps[-1:], strict=True):
        movable = {"both": COLUMNS, "backward": terms}.get(direction, set(COLUMNS) - set(terms))
        near = [[t for t in COLUMNS if (t in terms) != (t == move)] for move in [None, *movable]]
        assert list(following) == min(near, key=lambda model: aic(model, penalty))
    assert path.best.rss == pytest.approx(rss(steps[-1]), rel=1e-9)


@pytest.mark.parametrize("max_size", [2, 7])
def test_average(max_size):
    found = jreg.average(FORMULA, FRAME, "aic", hierarchy=False, max_size=max_size)
    models = [terms for terms in swept() if len(terms) <= max_size]
    weights = np.exp(-np.array([aic(terms) for terms in models]) / 2)
    weights /= weights.sum()
    masks = np.array([[True, *(term in terms for term in COLUMNS)] for terms in models])
    coef = np.array([swept()[terms][-1, :-1] for terms in models]) * masks
    own = [-np.diag(swept()[terms])[:-1] * rss(terms) / (N - len(terms) - 1) for terms in models]
    mean = rational(weights) @ coef
    variance = weights @ (np.array(own) * masks + (coef - mean) ** 2)
    assert_allclose(found.inclusion, weights @ masks[:, 1:], rtol=1e-7)
    assert_allclose(found.table.estimate, mean.astype(float), rtol=1e-6)
    assert_allclose(found.table.std_error, np.sqrt(variance.astype(float)), rtol=1e-6)
    fitted = mean @ np.array([X**0, *COLUMNS.values()])
    assert_allclose(found.predict(FRAME), fitted.astype(float), atol=1e-8)


def test_resampling_searches_as_subsets_does():
    options = {"hierarchy": False, "min_size": 5, "max_size": 5}
    winners = [
        jreg.subsets(FORMULA, FRAME.iloc[rows], "bic", 1, **options).table.terms[0]
        for rows in resampled_rows(0, 5, N)
    ]
    assert set(jreg.bootstrap(FORMULA, FRAME, reps=5, **options).table.terms) == set(winners)
    errors = [
        own.y - jreg.subsets(FORMULA, FRAME.drop(own.index), **options).best.predict(own)
        for _, own in FRAME.groupby("fold")
    ]
    found = jreg.cross_validate(FORMULA, FRAME, "fold", select="aic", **options)
    assert found.cv.item() == pytest.approx((pd.concat(errors) ** 2).mean(), rel=1e-8)


@pytest.mark.parametrize("data", [lambda: FRAME, chunks], ids=["memory", "chunks"])
def test_ridge(data):
    penalties = [0, 1e-24, 1e-16, 1e-8, 1]
    found = jreg.ridge(FORMULA, data(), penalties, "fold")
    assert found.table.cv[0] == pytest.approx(cv(tuple(COLUMNS)), rel=1e-8)
    rows = np.array([X**0, *COLUMNS.values(), Y])
    variances = np.diag(swept()[()]) * np.array([0, *[1] * len(COLUMNS), 0], dtype=object) / N
    for place, penalty in enumerate(rational(penalties)):
        products = rows @ rows.T + np.diag(variances * penalty)
        coef = functools.reduce(sweep, range(len(rows) - 1), products)[-1, :-1]
        fitted = (coef @ rows[:-1]).astype(float)
        assert_allclose(found.path.iloc[place], coef.astype(float), rtol=1e-6)
        assert_allclose(found.predict(FRAME, float(penalty)), fitted, atol=1e-9)
        assert found.table.rss[place] == pytest.approx(((FRAME.y - fitted) ** 2).sum(), rel=1e-9)


def test_ridge_leaving_one_out():
    found = jreg.ridge(FORMULA, FRAME, [0], "loo")
    assert found.table.cv[0] == pytest.approx(jreg.lm(FORMULA, FRAME).press / N)
