"""Simulation against theory, and against jreg's own verbs on the same rows."""

import pickle
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jreg
from jreg._api.simulation.estimators import read_estimators
from jreg._engine.montecarlo import draws, estimators
from jreg._engine.montecarlo.placement import Plan
from jreg._engine.runtime import scheduler
from jreg._engine.runtime.runner import NUMPY, Programs
from tests.hardware import on_hosts, tuned

BETA = np.array([1, 0.3, 0])


def ar1(rho, p=3):
    return rho ** np.abs(np.subtract.outer(range(p), range(p)))


def assert_within_error(table, name, expected):
    assert (np.abs(table[name] - expected) < 4.5 * table[f"{name}_mcse"]).all(), table[
        [name, f"{name}_mcse"]
    ]


@pytest.mark.parametrize(
    "noise", ["normal", "t", lambda key, shape: jax.random.exponential(key, shape) - 1]
)
@pytest.mark.parametrize("extra", [[], ["cv"]], ids=["whole", "in folds"])
def test_least_squares_obeys_theory(noise, extra):
    n, p, sigma = 20, 3, 2
    study = jreg.simulate(
        BETA,
        n,
        0.8,
        sigma,
        structure="ar1",
        noise=noise,
        df=9,
        reps=40_000,
        estimators=["ols", *extra],
    )
    table, inverse = study.table[:p], np.diag(np.linalg.inv(ar1(0.8)))
    assert_within_error(table, "bias", 0)
    for name in ("sd", "rmse"):
        assert_within_error(table, name, sigma * np.sqrt(inverse / (n - p - 2)))
    # With Gaussian rows, t statistics are exact whatever the noise.
    assert_within_error(table, "coverage", 0.95)
    assert_within_error(table[2:], "power", 0.05)
    assert_within_error(table, "mean_vif", 1 + ((inverse - 1) * (n - 1) + p - 1) / (n - p - 2))
    assert_within_error(
        study.models[:1], "prediction_error", sigma**2 * (1 + 1 / n) * (n - 2) / (n - p - 2)
    )


def test_omitted_variable_bias():
    matrix = np.array([[1, 0.5, 0.2], [0.5, 1, -0.4], [0.2, -0.4, 1]])
    table = jreg.simulate([1, 2, 0.5], 50, structure=matrix, estimators="omit(x2)").table
    kept = [0, 2]
    assert_within_error(
        table.iloc[kept], "bias", 2 * np.linalg.solve(matrix[np.ix_(kept, kept)], matrix[kept, 1])
    )
    assert table.loc[1, ["bias", "sd", "coverage", "selected"]].tolist() == [-2, 0, 0, 0]


@pytest.mark.parametrize("noise", ["normal", "t"])
def test_a_fixed_design(cars, noise):
    X, beta = cars[["wt", "hp", "disp"]], np.array([-3, -0.02, 0.001])
    table = jreg.simulate(beta, X=X, sigma=3, noise=noise, df=30, reps=40_000).table
    fit = jreg.lm(X, cars.mpg)
    std_error = 3 * fit.table.std_error.to_numpy()[1:] / fit.sigma
    assert table.term.tolist() == ["wt", "hp", "disp"]
    assert_within_error(table, "sd", std_error)
    assert_within_error(table, "wrong_sign", stats.norm.cdf(-np.abs(beta) / std_error))
    critical, shift = stats.t.ppf(0.975, 28), np.abs(beta) / std_error
    assert_within_error(
        table, "power", stats.nct.sf(critical, 28, shift) + stats.nct.cdf(-critical, 28, shift)
    )
    assert_allclose(table.mean_vif, jreg.vif(X).vif)


@pytest.mark.parametrize("noise", ["normal", "t"])
def test_the_short_cut_agrees_with_drawing_rows(noise):
    rng, reps, n = np.random.default_rng(0), 4000, 9
    X = rng.multivariate_normal(np.zeros(3), ar1(0.9), (reps, n))
    errors = (
        rng.normal(size=(reps, n)) if noise == "normal" else rng.standard_t(3, (reps, n)) / 3**0.5
    )
    with jax.enable_x64():
        fits = jax.jit(jax.vmap(jreg.kernels.least_squares))(X, X @ BETA + errors)
    kept = jreg.simulate(
        BETA, n, 0.9, structure="ar1", noise=noise, df=3, reps=reps, draws=True
    ).draws
    for term in range(3):
        for ours, theirs in (("estimate", fits.coef), ("std_error", fits.std_error)):
            assert (
                stats.ks_2samp(kept[ours][term::3], np.asarray(theirs)[:, term + 1]).pvalue > 1e-3
            )


@pytest.mark.parametrize(("p", "compiled"), [(4, False), (9, True)])
@pytest.mark.parametrize("name", ["ols", "omit", "ridge", "aic", "aicc", "bic", "cv", "stepwise"])
def test_estimators_equal_the_verbs(name, p, compiled):
    rng, n, beta = np.random.default_rng(p), 25, np.resize([0.5, 0, -0.3], p)
    rows = np.dstack(
        [
            np.ones((8, n)),
            rng.multivariate_normal(np.zeros(p), ar1(0.7, p), (8, n)),
            rng.normal(size=(8, n)),
        ]
    )
    products = np.stack(
        [np.einsum("cri,crj->ijc", rows[:, k::5], rows[:, k::5]) for k in range(5)], axis=2
    )
    allowed = (np.arange(p) != 0) | (name != "omit")
    names = [f"x{j + 1}" for j in range(p)]
    [estimator] = read_estimators({"omit": "omit(x1)", "ridge": "ridge(3)"}.get(name, name), names)
    scenario = draws.Scenario(n, 0.8, beta, "gaussian", np.eye(p), None, 5)
    products = draws.Products(products[:-1, :-1], products[:-1, -1], products[-1, -1])
    plan = Plan(NUMPY, tuned().double if compiled else NUMPY, 8)
    fits = estimator.prepare(scenario, plan)(products, estimators.Truth(n, 0.8, beta[:, None]))
    for rep, each in enumerate(rows):
        X, y = each[:, 1:-1], each[:, 1:-1] @ beta + 0.8 * each[:, -1]
        if name == "ridge":
            fit = jreg.ridge(X, y, 3)
            assert fits.vif[:, rep].max() == pytest.approx(fit.table.max_vif[0])
        elif name == "stepwise":
            fit = jreg.stepwise(X, y).best
        elif isinstance(estimator, estimators.Selection):
            fit = jreg.subsets(X, y, name, folds=np.arange(n) % 5).best
        else:
            fit = jreg.lm(pd.DataFrame(X, columns=names).loc[:, allowed], y)
        assert_allclose(fits.error[:, rep] + beta, fit.coef.reindex(names).fillna(0), atol=1e-10)
        assert fits.intercept_error[rep] == pytest.approx(fit.coef["Intercept"])
        if name != "ridge":
            assert_allclose(fits.std_error[:, rep], fit.table.std_error.reindex(names).fillna(0))


def test_ridges_standard_error_is_its_spread(cars):
    table = jreg.simulate([0, 0, 0], X=cars[["wt", "hp", "disp"]], estimators="ridge(5)").table
    assert_allclose(table.mean_se, table.sd, rtol=0.03)


def test_coverage_falls_after_selection():
    study = jreg.simulate([1, 0.3, 0], 50, 0.8, estimators=["ols", "aic", "bic"])
    coverage = study.table.pivot(index="term", columns="estimator", values="coverage")
    assert coverage.bic["x2"] < coverage.aic["x2"] < 0.6 < 0.94 < coverage.ols["x2"]
    assert coverage.bic["x1"] < 0.9
    # A useless term stays if its F statistic passes AIC's threshold.
    alone = jreg.simulate([0], 30, estimators="aic")
    kept = stats.f.sf(28 * np.expm1(2 / 30), 1, 28)
    assert_within_error(alone.table, "selected", kept)
    assert_within_error(alone.models, "exact_recovery", 1 - kept)


def test_a_polynomial_truth():
    study = jreg.simulate(
        [1, 0, -1, 0, 0],
        400,
        sigma=0.1,
        structure="polynomial",
        estimators=["bic", "omit(x2, x3, x4, x5)"],
        reps=2000,
    )
    assert study.table.selected[:3].tolist() == [1, 1, 1]
    assert 0.97 < study.models.exact_recovery[0] < 0.995
    assert study.table.bias[5] == pytest.approx(0.4 - 1, abs=0.003)
    assert study.models.prediction_error[1] == pytest.approx(0.01 + 4 / 175, rel=0.01)


def test_monte_carlo_errors_match_the_spread_between_seeds():
    tables = [
        jreg.simulate([0.3, 0.2], 15, 0.5, estimators="aic", reps=500, seed=s).table[:1]
        for s in range(150)
    ]
    runs = pd.concat(tables)
    for name in runs.columns[runs.columns.str.endswith("_mcse")]:
        assert runs[name.removesuffix("_mcse")].std() == pytest.approx(
            runs[name].mean(), rel=0.22
        ), name


def test_a_seed_fixes_the_draws(monkeypatch):
    def run(reps, **options):
        return jreg.simulate(
            BETA, **{"n": 30, "rho": 0.5, **options}, reps=reps, draws=True, estimators="bic"
        )

    whole = run(20_000)
    pd.testing.assert_frame_equal(run(100).draws, whole.draws[:300], rtol=1e-12)
    assert run(20_000, rho=[0.5, 0.9]).table[:3].equals(whole.table)
    assert not run(100, seed=1).draws.equals(whole.draws[:300])
    for threads in (1, 5):
        monkeypatch.setattr(scheduler, "core_count", lambda threads=threads: threads)
        assert pickle.loads(pickle.dumps(run(20_000))).table.equals(whole.table)
    for shared in on_hosts(3, lambda hardware: run(20_000, devices=hardware)):
        assert shared.table.equals(whole.table)
        assert shared.draws.equals(whole.draws)


FIXED = np.random.default_rng(0).normal(size=(23, 3))
# Each has folds of two sizes, or rows to pad, or a last block that is not full.
ON_EVERY_DEVICE = {
    "folds": ({"n": 23, "rho": 0.7, "estimators": ["ridge(2)", "cv"], "folds": 7}, False),
    "t": ({"n": 9, "noise": "t", "estimators": ["omit(x2)", "stepwise"]}, False),
    "fixed": ({"X": FIXED, "sigma": [1, 2], "estimators": ["ridge", "bic"]}, True),
    "supplied": ({"X": FIXED, "noise": jax.random.laplace}, True),
    "polynomial": ({"n": 21, "structure": "polynomial", "estimators": "aic"}, True),
}


@pytest.mark.parametrize(("options", "wide"), ON_EVERY_DEVICE.values(), ids=ON_EVERY_DEVICE)
def test_a_compiled_study_has_the_draws_of_one_on_numpy(options, wide):
    def run(reps, **more):
        return jreg.simulate(BETA, **options, reps=reps, seed=2**70, draws=True, **more)

    programs = Programs()
    tuning = {"replicated_work_to_compile": 0, "as_accelerator": wide, "device_bytes": 2**24}
    compiled, plain = run(5001, devices=tuned(programs=programs, **tuning)), run(5001)
    assert [program.kernel.__name__ for program in programs.compiled] == ["replicate"]
    for name in ("table", "models", "draws"):
        found, expected = getattr(compiled, name), getattr(plain, name)
        pd.testing.assert_frame_equal(found, expected, rtol=1e-9, atol=1e-10)
    pd.testing.assert_frame_equal(run(50).draws[:150], compiled.draws[:150], rtol=1e-9, atol=1e-10)


def test_hosts_add_up_a_compiled_study_in_one_order():
    def run(hardware):
        return jreg.simulate([1], reps=300_000, devices=hardware).table

    alone = run(tuned(replicated_work_to_compile=0))
    assert all(each.equals(alone) for each in on_hosts(2, run, replicated_work_to_compile=0))


def test_supplied_noise_does_not_depend_on_the_size_of_a_block():
    def run(*estimators):
        X = np.random.default_rng(0).normal(size=(40, 8))
        options = {"X": X, "noise": jax.random.normal, "reps": 3000, "draws": True}
        return jreg.simulate(np.ones(8), estimators=estimators, **options).draws.estimate

    assert_allclose(run("ols", "bic")[:24_000], run("ols"))


def test_the_table_summarises_the_draws():
    study = jreg.simulate(BETA, 12, 0.5, estimators="aic", reps=9001, draws=True)
    by_term = study.draws.groupby("term")
    assert_allclose(study.table.bias + BETA, by_term.estimate.mean())
    assert_allclose(study.table.sd, by_term.estimate.std())
    assert_allclose(study.table.mean_se, by_term.std_error.mean())
    assert_allclose(study.table.selected, by_term.selected.mean())


def test_noise_that_jax_cannot_trace_stays_on_the_host():
    rng, programs = np.random.default_rng(0), Programs()
    hardware = tuned(programs=programs, replicated_work_to_compile=0, as_accelerator=True)
    for noise in (
        lambda key, shape: rng.normal(size=shape),
        lambda key, shape: stats.norm.ppf(jax.random.uniform(key, shape)),
    ):
        table = jreg.simulate([1], X=FIXED[:, 0], noise=noise, devices=hardware).table
        assert_within_error(table, "sd", 1 / (FIXED[:, 0].std() * 23**0.5))
    assert not programs.compiled


def test_a_small_study_looks_for_no_device(monkeypatch):
    monkeypatch.setattr(jax, "local_devices", None)
    assert len(jreg.simulate(BETA, noise="t", estimators=["ols", "cv"], reps=1000).table) == 6


def test_memory_and_time_are_free_of_n_and_reps(capsys):
    tracemalloc.start()
    try:
        study = jreg.simulate(BETA, 10**9, reps=10**6, progress=True)
        assert tracemalloc.get_traced_memory()[1] < 50e6 * scheduler.core_count()
    finally:
        tracemalloc.stop()
    assert_within_error(study.table, "sd", 1e-9**0.5)
    assert "1.00M/1.00M" in capsys.readouterr().err
    assert repr(study).startswith("1,000,000 replicates")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rho": [0, -0.6]}, "rho=-0.6 .* not positive definite"),
        ({"rho": 1, "structure": "ar1"}, "not positive definite"),
        (
            {"structure": [[1, 0.9, 0], [0.9, 1, 0.9], [0, 0.9, 1]]},
            "in structure is not positive definite",
        ),
        ({"structure": np.eye(2)}, "3 by 3"),
        ({"structure": np.eye(3), "rho": 0.5}, "rho applies only"),
        ({"n": [50, 4]}, "n=4 is too small for ols"),
        ({"n": 5, "estimators": "cv"}, "training fold only 4"),
        ({"structure": [["a"]]}, "structure must be"),
        ({"estimators": None}, "estimators is empty"),
        ({"sigma": 0}, "sigma must be positive"),
        ({"sigma": 1e-7, "estimators": "aic"}, "rounding noise"),
        ({"estimators": ["lasso"]}, "estimators has 'lasso'"),
        ({"estimators": ["omit(x9)"]}, "'x9', which is not a term"),
        ({"noise": "t", "df": 2}, "df must be"),
        ({"noise": lambda key, shape: np.zeros(3)}, "noise must return"),
        ({"noise": lambda key, shape: np.full(shape, np.nan)}, "must return finite"),
        ({"noise": lambda key, shape: np.full(shape, np.inf), "estimators": "stepwise"}, "finite"),
        ({"X": np.ones((9, 3))}, "constant column"),
        ({"X": np.eye(9)[:, :2]}, "X gives 2 columns"),
        ({"reps": 10**8, "draws": True}, "draws=True would keep"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(jreg.InputError, match=message):
        jreg.simulate(BETA, **options)
