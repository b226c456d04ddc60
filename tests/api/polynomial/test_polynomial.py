"""Polynomial degrees against a separate fit of each."""

import itertools
import pickle

import jax
import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.test_util import check_grads
from numpy.testing import assert_allclose
from sklearn.model_selection import RepeatedKFold

import jreg

BASES = ("raw", "standardized", "orthogonal")


def sample(seed=0, n=60):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"x": rng.uniform(1, 4, n), "z": rng.normal(size=n), "w": rng.uniform(0.5, 2, n)}
    )
    return frame.assign(y=np.sin(2 * frame.x) + frame.z**2 + rng.normal(0, 0.2, n))


def assert_rows_equal_fits(curve, frame, folds, weights):
    for degree, row in curve.table.iterrows():
        raw, standardized, orthogonal = (curve.fit(degree, basis) for basis in BASES)
        for name in ("rss", "r2", "adj_r2", "aic", "aicc", "bic", "f_pvalue"):
            assert row[name] == pytest.approx(
                getattr(raw, name), rel=1e-8, abs=1e-14, nan_ok=True
            ), name
        for fit in (standardized, orthogonal):
            assert_allclose(fit.predict(frame[:5] * 1.1), raw.predict(frame[:5] * 1.1), rtol=1e-7)
        cv = jreg.cross_validate(raw.formula, frame, folds, weights=weights).cv.iloc[0]
        assert row.cv == pytest.approx(cv, rel=1e-7)
        for basis, fit in (("raw", raw), ("standardized", standardized)):
            matrix = jreg.conditioning(fit)
            assert_allclose(
                row[[f"cond_{basis}", f"sqrt_det_{basis}"]],
                [matrix.raw, matrix.sqrt_det],
                rtol=1e-8,
            )
        assert row.max_vif == pytest.approx(max(jreg.vif(standardized).vif, default=1), rel=1e-8)


@settings(max_examples=20)
@given(
    st.integers(0, 2**32),
    st.sampled_from([3, 10, 40, "loo", "repeated"]),
    st.sampled_from([None, "w"]),
)
def test_each_row_equals_its_fit(seed, folds, weights):
    frame = sample(seed)
    if seed % 2:
        # Few distinct values, one of them only once, so some folds cannot support the top degree.
        frame["x"] = np.append(9, frame.x[1:].round())
    folds = RepeatedKFold(n_splits=3, n_repeats=2, random_state=0) if folds == "repeated" else folds
    curve = jreg.polynomial("y ~ x", frame, 6, folds=folds, weights=weights)
    assert curve.table.index.tolist() == list(range(min(7, frame.x.nunique())))
    assert_rows_equal_fits(curve, frame, folds, weights)
    tops = [curve.fit(degree).table.p.iloc[-1] for degree in curve.table.index[1:]]
    assert_allclose(curve.table.p_last[1:], tops, rtol=1e-7)
    assert curve.degree == curve.table.aic.idxmin()


def test_conditioning_far_beyond_one_over_eps():
    frame = pd.DataFrame({"x": np.arange(1990.0, 2021), "y": np.sin(np.arange(31))})
    row = jreg.polynomial("y ~ x", frame, 8).table.loc[8]
    with mpmath.workdps(150):
        X = mpmath.matrix([[mpmath.mpf(x) ** k for k in range(9)] for x in frame.x])
        values = mpmath.svd_r(X, compute_uv=False)
        expected = [float(values[0] / values[8]), float(mpmath.fprod(values))]
    assert expected[0] > 1e40
    assert_allclose([row.cond_raw, row.sqrt_det_raw], expected, rtol=1e-9)


def test_a_high_degree_on_skewed_values():
    rng = np.random.default_rng(0)
    x, y = np.exp(rng.normal(size=300)), rng.normal(size=300)
    with mpmath.workdps(200):
        X = mpmath.matrix([[mpmath.mpf(value) ** k for k in range(19)] for value in x])
        rss = float(mpmath.qr_solve(X, mpmath.matrix(y.tolist()))[1] ** 2)
    curve = jreg.polynomial("y ~ x", {"x": x, "y": y}, 18)
    assert curve.table.rss[18] == pytest.approx(rss, rel=1e-9)
    for basis in BASES:
        assert curve.fit(18, basis).rss == pytest.approx(rss, rel=1e-6), basis


def test_degrees_that_cannot_be_ranked():
    curve = jreg.polynomial("y ~ x", {"x": [1, 2, 3, 5], "y": [2, 1, 4, 3]}, 5)
    assert curve.table.index.tolist() == [0, 1, 2]
    assert ["distinct" in reason for reason in curve.unranked] == [False, True, True]
    assert repr(curve).endswith(
        "too few distinct values: 4, 5\nNot ranked, as no residual degree of freedom is left: 3"
    )
    assert_allclose(curve.fit(3).fitted, [2, 1, 4, 3])
    with pytest.raises(jreg.InputError, match="cannot support it"):
        curve.fit(4)
    assert jreg.polynomial("y ~ x", {"x": [0.1] * 3, "y": [2, 1, 4]}).table.index.tolist() == [0]


@pytest.mark.parametrize(
    "criterion", ["aic", "aicc", "bic", "cp", "adj_r2", "rss", "cv", "backward", 3]
)
def test_an_exact_polynomial_gets_its_own_degree(criterion):
    frame = sample()
    assert jreg.polynomial("y ~ x", frame.assign(y=frame.x**3 / 7), 8, criterion).degree == 3
    assert jreg.polynomial("y ~ x", frame.assign(y=0.1), 8, criterion).degree == 0


@pytest.mark.parametrize("degrees", ["total", "each"])
def test_several_predictors(degrees):
    frame = sample()
    curve = jreg.polynomial("y ~ x + z", frame, 3, "bic", degrees=degrees, weights="w")
    assert len(curve.table) == {"total": 4, "each": 16}[degrees]
    assert_rows_equal_fits(curve, frame, 10, "w")
    if degrees == "total":
        full = jreg.lm("y ~ x * z + I(x^2) + I(z^2)", frame, "w")
        p = jreg.anova(jreg.lm("y ~ x + z", frame, "w"), full).p.iloc[1]
        assert_allclose(curve.table.loc[2, ["rss", "p_last"]], [full.rss, p])
    else:
        assert curve.table.rss[3, 1] == pytest.approx(jreg.lm("y ~ poly(x, 3) + z", frame, "w").rss)
        assert (
            curve.degree
            == (3, 2)
            == jreg.polynomial("y ~ x + z", frame, [3, 5], "backward", degrees="each").degree
        )


def test_thousands_of_candidates():
    frame = sample(n=300).assign(v=np.arange(300) % 3)
    curve = jreg.polynomial("y ~ x + z + w + v", frame, 7, "bic", degrees="each")
    assert (len(curve.table), len(curve.unranked)) == (8**3 * 3, 8**3 * 5)
    assert curve.degree[1:] == (2, 0, 0)
    assert curve.best.bic == pytest.approx(curve.table.bic.min())


@pytest.mark.parametrize(
    ("formula", "folds"), [("y ~ x", "fold"), ("y ~ x", "loo"), ("y ~ x + z", "fold")]
)
def test_groups_equal_separate_calls(formula, folds):
    sizes = {"a": 40, "b": 1, "c": 9, "d": 120, "e": 37, "f": 3}
    frame = sample(n=210).assign(
        g=np.repeat(list(sizes), list(sizes.values())), fold=np.arange(210) % 4
    )
    frame.loc[0, "g"] = frame.loc[60, "y"] = None
    frame = frame.sample(frac=1, random_state=0)
    curves = pickle.loads(
        pickle.dumps(jreg.polynomial(formula, frame, 4, "bic", folds, "g", weights="w"))
    )
    assert sorted(curves.dropped_rows) == [0, 60]
    assert curves.degree.isna().tolist() == [name == "b" for name in sizes]
    assert "in 6 groups" in repr(curves)
    for name, fit in curves.best.items():
        alone = jreg.polynomial(formula, frame[frame.g == name], 4, "bic", folds, weights="w")
        assert_allclose(curves.table.loc[name], alone.table, rtol=1e-7, atol=1e-12)
        assert curves.degree[name] == alone.degree
        assert_allclose(fit.coef, alone.best.coef)


def test_thousands_of_groups_by_two_keys():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(2000), rng.integers(15, 60, 2000))
    x = rng.normal(size=len(group))
    frame = pd.DataFrame({"a": group // 4, "b": group % 4, "x": x})
    frame["y"] = x ** (group % 4) + rng.normal(0, 1e-3, len(x))
    curves = jreg.polynomial("y ~ .", frame, 5, 30, by=["a", "b"])
    assert (curves.degree == curves.degree.index.get_level_values("b")).mean() > 0.995
    assert curves.table.cv.notna().all()
    assert curves.fit(2, "raw", group=(7, 2)).coef.iloc[-1] == pytest.approx(1, abs=0.01)


def test_transforms_offsets_and_awkward_names():
    frame, shift = sample().rename(columns={"x": "a b"}), 2.0  # noqa: F841
    curve = jreg.polynomial("log(y + 5) ~ log(`a b` + shift) + offset(z)", frame, 3, min_degree=2)
    assert curve.table.index.tolist() == [2, 3]
    for degree, basis in itertools.product((2, 3), BASES):
        assert curve.fit(degree, basis).rss == pytest.approx(curve.table.rss[degree])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + I(x^2)", {}, "builds the powers"),
        ("y ~ x * z", {}, "builds the powers"),
        ("y ~ factor(x > 2)", {}, "use by="),
        ("y ~ 0 + x", {}, "needs an intercept"),
        ("y ~ x", {"max_degree": 0}, "max_degree must be"),
        ("y ~ x", {"max_degree": 500}, "limits are degree 100"),
        ("y ~ x", {"degrees": "all"}, "degrees must be"),
        ("y ~ x", {"by": "group"}, "no column 'group'"),
        ("y ~ x", {"min_degree": 11}, "No degree from 11"),
        ("y ~ x", {"criterion": "forward"}, "'backward'"),
    ],
)
def test_errors(formula, options, message):
    with pytest.raises(jreg.InputError, match=message):
        jreg.polynomial(formula, sample(), **options)


def test_the_kernel_under_jit_vmap_and_grad():
    frames = [sample(seed, 20) for seed in range(3)]
    x, y = (np.stack([frame[name] for frame in frames]) for name in "xy")

    def kernel(x, y):
        return jreg.kernels.fit_degrees(x, y, 4)

    with jax.enable_x64(), jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        batched = jax.jit(jax.vmap(kernel))(x, y)
        check_grads(jax.jit(lambda x, y: kernel(x, y)[:4]), (x[0], y[0]), order=1, eps=1e-6)
    for name in ("rss", "aic", "cond_raw", "cond_standardized"):
        assert_allclose(
            getattr(batched, name), [jreg.polynomial("y ~ x", f, 4).table[name] for f in frames]
        )
    single = jax.jit(kernel)(x[0], y[0])
    assert single.rss.dtype == np.float32
    assert_allclose(single.rss, batched.rss[0], rtol=1e-4)
    assert kernel(np.arange(9) % 3, y[0, :9]).rank.tolist() == [1, 2, 3, 3, 3]


def test_a_surface_leaves_out_the_powers_that_a_predictor_lacks(cars):
    curve = jreg.polynomial("mpg ~ wt + am + one", cars.assign(one=1.0), max_degree=3)
    expected = jreg.lm("mpg ~ (wt + I(wt^2)) * am + I(wt^3)", cars)
    np.testing.assert_allclose(curve.table.aic[3], expected.aic)
    for basis in ("raw", "standardized", "orthogonal"):
        np.testing.assert_allclose(curve.fit(3, basis).fitted, expected.fitted)
    with pytest.raises(jreg.DataError, match="'both' is a combination"):
        jreg.polynomial("mpg ~ wt + hp + both", cars.assign(both=cars.wt + cars.hp), 2)


def test_more_groups_than_sixteen_bits_can_number():
    rng = np.random.default_rng(0)
    g = rng.permutation(np.arange(140_000) // 2)
    frame = pd.DataFrame(rng.normal(size=(len(g), 2)), columns=["x", "y"])
    table = jreg.polynomial("y ~ x", frame, 1, folds=2, by=g).table
    assert_allclose(table.rss, frame.y.groupby(g).var(), rtol=1e-6)
    assert_allclose(table.cv, 2 * table.rss, rtol=1e-6)
